"""A primal-dual interior-point method for a smooth fit over the weights q ≤ cap.

With fᵢ = qᵢ / capᵢ in (0, 1), the optimality conditions are

    Σ qᵢ∇ℓᵢ(β) + ∇penalty = 0,   Σ qᵢ = 1,   ℓᵢ(β) − η + aᵢ − bᵢ = 0,   aᵢfᵢ = bᵢ(1 − fᵢ) = μ.

Eliminating f, a and b leaves one system in (β, η), so a step costs one weighted Gram matrix. The
steps are those of Mehrotra (1992).
"""

from functools import cached_property

import numpy as np

from ambiset import Array, FitProblem, check_time_limit, weighted_gram

_MAX_STEPS = 50
_BOUNDARY_FRACTION = 0.99


class _NewtonSystem:
    """The conditions, linearised at (β, η), `primal` = (f, 1 − f) and `dual` = (a, b)."""

    def __init__(
        self, problem: FitProblem, caps: Array, point: Array, primal: Array, dual: Array
    ) -> None:
        design, loss, beta = problem.design, problem.loss, point[:-1]
        self._design, self._caps, self._primal, self._dual = design, caps, primal, dual
        scores = design.compute_scores(beta)
        self.weights, self.losses = caps * primal[0], loss.compute_losses(design.y, scores)
        self._excess = self.losses - point[-1]
        self._slopes = loss.compute_gradients(design.y, scores)
        self._penalty_gradient = problem.compute_penalty(beta)[1]
        self._sensitivity = 1 / (dual / primal).sum(axis=0)
        rates = caps * self._sensitivity
        curvatures = self.weights * loss.compute_hessians(design.y, scores)
        hessian = weighted_gram(design.x, curvatures + rates * self._slopes**2)
        hessian[np.diag_indices(design.width)] += 2 * problem.penalty.l2 * design.metric.scales**2
        coupling = -design.products(rates * self._slopes)
        self.matrix = np.block([[hessian, coupling[:, None]], [coupling, rates.sum()]])

    @cached_property
    def _inverse(self) -> Array:
        """The pseudo-inverse, after equilibration."""
        scales = np.sqrt(np.outer(self.matrix.diagonal(), self.matrix.diagonal()))
        scales[scales == 0] = 1.0
        return np.asarray(np.linalg.pinv(self.matrix / scales, rtol=1e-14, hermitian=True) / scales)

    @property
    def residual(self) -> float:
        """The weighted violation of ℓ − η + a − b = 0."""
        return float(self._caps @ np.abs(self._excess + self._dual[0] - self._dual[1]))

    def solve(self, products: Array | float) -> tuple[Array, Array, Array, float]:
        """Return the steps of (β, η), `primal` and `dual` towards `primal * dual = products`, and
        the largest step size that keeps both positive."""
        design, primal, dual = self._design, self._primal, self._dual
        targets = products / primal
        shift = self._sensitivity * (self._excess + targets[0] - targets[1])
        weights = self.weights + self._caps * shift
        gradient = design.products(weights * self._slopes) + self._penalty_gradient
        step = -self._inverse @ np.append(gradient, 1 - weights.sum())
        change = shift + self._sensitivity * (self._slopes * (design.x @ step[:-1]) - step[-1])
        primal_step = np.array([change, -change])
        dual_step = targets - dual - dual / primal * primal_step
        rate = max(-(primal_step / primal).min(), -(dual_step / dual).min(), _BOUNDARY_FRACTION)
        return step, primal_step, dual_step, _BOUNDARY_FRACTION / rate


@np.errstate(all="ignore")  # a diverging iteration is detected, and returns None
def find_saddle_point(
    problem: FitProblem, caps: Array, start: Array, tolerance: float
) -> tuple[Array, Array] | None:
    """Return β and the worst weights q, or None if the iteration does not converge."""
    losses = problem.compute_losses(start)
    point = np.append(start, problem.row_mass @ losses)
    excess = losses - point[-1]
    primal = np.outer([1, caps.sum() - 1], np.full(len(caps), 1 / caps.sum()))
    dual = np.maximum([-excess, excess], 0) + problem.row_mass @ np.abs(excess)
    for _ in range(_MAX_STEPS):
        check_time_limit()
        system = _NewtonSystem(problem, caps, point, primal, dual)
        if not np.isfinite(system.matrix).all():
            return None
        gap = float(caps @ (primal * dual).sum(axis=0))
        step, primal_step, dual_step, size = system.solve(0.0)
        error = gap + system.residual + abs(step @ system.matrix @ step)
        if error <= tolerance * abs(system.weights @ system.losses):
            return point[:-1], system.weights / system.weights.sum()
        predicted = caps @ ((primal + size * primal_step) * (dual + size * dual_step)).sum(axis=0)
        barrier = gap * max((predicted / gap) ** 3, 1e-3) / (2 * caps.sum())
        step, primal_step, dual_step, size = system.solve(barrier - size * primal_step * dual_step)
        point, primal, dual = (
            point + size * step,
            primal + size * primal_step,
            dual + size * dual_step,
        )
    return None
