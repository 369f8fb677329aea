"""Newton's method for the multinomial objective, along a path of decreasing μ if it has kinks.

The lower bound is the value less the squared Newton decrement and the error of the smoothing.
"""

import math
from functools import partial

import numpy as np

from ambiset import Array, Solution, UnboundedError, check_time_limit, require_memory
from ambiset_plugins.algorithms.convex.dispatch import MIN_LOOSE_TOLERANCE
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.line_search import search_line
from ambiset_plugins.algorithms.convex.smoothing import clip_duals
from ambiset_plugins.algorithms.multinomial.envelope import compute_centered_norm
from ambiset_plugins.algorithms.multinomial.objective import MultinomialObjective, MultinomialPoint
from ambiset_plugins.algorithms.multinomial.problem import MultinomialProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_MAX_CENTERING_STEPS = 100
_MAX_SHORT_STEPS = 2
_SHORT_STEP_SIZE = 0.3
_MAX_STEP_TO_BOUNDARY = 0.95
_INITIAL_MU = 1e-2
"""As a fraction of the initial objective."""
_MU_REDUCTION = 0.1
_FINAL_MU_FACTOR = 1e-2
"""The last μ, as a fraction of the absolute tolerance."""
_DUAL_TOLERANCE = 1e-9
_SMOOTH_DECREMENT_FACTOR = 1e-2
"""A reused Hessian converges linearly, so the coefficients need a smaller decrement."""
_MIN_VALUE = 1e-12
_DAMPING = 1e-13
_MAX_STALE_SCORE_CHANGE = 0.15
"""The rows' Hessian is reused until the scores have changed by this root mean square."""
_MIN_FLOPS_FOR_REUSE = 1e7
_MIN_MEAN_CURVATURE_DECREMENT = 1e-2
_MEAN_CURVATURE_STEPS = 4
"""The first steps from zero slopes give every row the mean curvature: one Gram matrix in all."""
_MIN_CLASS_MASS = 1e-12
_MIN_DIVERGING_MARGIN = 0.1
_MARGIN_TOLERANCE = 1e-4
_THRESHOLD_FACTORS = 1e5, 1e3, 10


@np.errstate(all="ignore")  # the line search rejects trial points that overflow
def solve_multinomial(
    problem: MultinomialProblem, start: Array | None, tolerance: float
) -> Solution[Array]:
    """Minimise an untrimmed multinomial fit to a relative `tolerance`."""
    design, class_count = problem.design, problem.class_count
    size = class_count * (design.length + class_count)
    require_memory(
        64.0 * (size**2 + len(design.y) * class_count**2),
        f"a multinomial fit of {class_count:,} classes and {design.width:,} features",
        "use fewer features or classes, or fit each class against the rest",
    )
    objective = MultinomialObjective(problem)
    method = _NewtonMethod(objective, _make_initial_variables(objective, start), tolerance)
    if objective.has_norms or objective.lasso:
        method.follow_path(_INITIAL_MU * (problem.objective(method.z[: objective.length]) or 1.0))
    elif not method.run_without_path():
        mu = min(abs(method.decrement), _INITIAL_MU * method.point.value)
        smoothed = MultinomialObjective(problem, smooths_rows=True)
        method = _NewtonMethod(smoothed, method.point.z, tolerance)
        method.follow_path(mu if mu > 0 else _INITIAL_MU)
    return method.build_solution()


class _NewtonMethod:
    def __init__(self, objective: MultinomialObjective, z: Array, tolerance: float) -> None:
        self.objective, self.z, self.tolerance = objective, z, tolerance
        self.decrement, self.step = math.inf, np.zeros(objective.size)
        self._is_loose = tolerance >= MIN_LOOSE_TOLERANCE
        has_slopes = (
            z[: objective.length].reshape(objective.shape)[:, : objective.design.width].any()
        )
        self._remaining_mean_steps = 0 if has_slopes else _MEAN_CURVATURE_STEPS
        self._duals: list[Array] = []
        self._row_curvature: tuple[Array, Array] | None = None
        """The scores at which the rows' Hessian was computed, and that Hessian."""

    def run_without_path(self) -> bool:
        """Minimise at the final μ, and return whether that converged."""
        self.point = MultinomialPoint(self.objective, self.z, _FINAL_MU_FACTOR * self.tolerance)
        while self._center_point(_MAX_SHORT_STEPS):
            if self.point.mu <= 2 * self._final_mu:
                return True
            self._reduce_mu(self._final_mu)
        return False

    def follow_path(self, mu: float) -> None:
        self.point = MultinomialPoint(self.objective, self.z, mu)
        while True:
            self._center_point(_MAX_CENTERING_STEPS)
            if self.point.mu <= 1.2 * self._final_mu:
                return
            self._reduce_mu(max(_MU_REDUCTION * self.point.mu, self._final_mu))

    def build_solution(self) -> Solution[Array]:
        objective, point = self.objective, self.point
        problem, value = objective.problem, point.value
        self._raise_if_separable(self.step, _MARGIN_TOLERANCE)
        if objective.has_multiplier:
            value += point.mu * math.log(point.z[-1])
        smoothing_error = point.mu * (5 + math.log(problem.class_count))
        bound = max(value - 2 * abs(self.decrement) - smoothing_error, 0.0)
        beta = point.z[: objective.length]
        # The last step doubles the correct digits, unless it crosses a kink of a row.
        if abs(self.decrement) <= point.mu and point.coupling_norm <= 1:
            beta = beta + self.step[: objective.length]
        is_slope = np.tile(np.arange(objective.shape[1]) < objective.design.width, len(point.beta))
        for factor in _THRESHOLD_FACTORS if objective.ball or objective.lasso else ():
            is_small = is_slope & (np.abs(beta) <= min(factor * point.mu, 1e-3))
            if objective.has_multiplier and not objective.lasso and (is_small != is_slope).any():
                break  # a Euclidean norm sets all slopes to 0, or none
            candidate = np.where(is_small, 0.0, beta)
            max_value = bound + 0.5 * self.tolerance * value
            if is_small.any() and (exact := problem.objective(candidate) or 0.0) <= max_value:
                return Solution(candidate, exact, bound)
        if objective.has_norms or objective.lasso:
            value = problem.objective(beta) or 0.0
        elif objective.smooths_rows:
            value += point.compute_row_smoothing()
        return Solution(beta, value, bound)

    @property
    def _final_mu(self) -> float:
        return _FINAL_MU_FACTOR * self.tolerance * max(self.point.value, _MIN_VALUE)

    def _center_point(self, max_short_steps: int) -> bool:
        """Take Newton steps until the decrement is below μ, and return whether that succeeded."""
        short_step_count = 0
        for _ in range(_MAX_CENTERING_STEPS):
            check_time_limit()
            point = self.point
            for barrier, duals in zip(point.barriers, self._duals, strict=False):
                barrier.duals = duals
            self._compute_step(self._compute_hessian())
            predicted = point.predict_duals(self.step)
            self._duals = clip_duals(point.barriers, predicted)
            is_dual_feasible = all(duals.min() >= -_DUAL_TOLERANCE for duals in predicted)
            max_decrement = point.mu * (
                1.0 if predicted or self._is_loose else _SMOOTH_DECREMENT_FACTOR
            )
            if abs(self.decrement) <= max_decrement and is_dual_feasible:
                return True
            step_size = self._take_step()
            if not (self.objective.ball or self.objective.problem.penalty):
                self._raise_if_separable(self.point.z, 0.0)
            if step_size < _SHORT_STEP_SIZE:  # without concavity, almost surely at a row's kink
                short_step_count += 1 + _MAX_SHORT_STEPS * (self.point.coupling_norm > 1)
            if not step_size or short_step_count > max_short_steps:
                break
        return False

    def _reduce_mu(self, mu: float) -> None:
        self.point = MultinomialPoint(self.objective, self.point.z, mu, self.point.maxima)

    def _compute_hessian(self) -> Hessian:
        hessian = self.point.compute_hessian(self._get_row_curvature())
        hessian.add_diagonal(np.arange(len(self.z)), np.full(len(self.z), _DAMPING))
        return hessian

    def _get_row_curvature(self) -> Array:
        """Return the rows' Hessian; for a large problem, an approximation where one is enough."""
        point, mass = self.point, self.objective.design.mass
        is_small_problem = len(mass) * self.objective.length**2 < _MIN_FLOPS_FOR_REUSE
        if is_small_problem or self.objective.smooths_rows:
            return point.compute_row_curvature()
        self._remaining_mean_steps -= 1
        is_far = not self.decrement < _MIN_MEAN_CURVATURE_DECREMENT * point.value
        if self._remaining_mean_steps >= 0 and is_far and point.coupling_norm <= 1:
            return point.compute_mean_curvature()
        if self._row_curvature:
            changes = np.square(point.scores - self._row_curvature[0])
            if max(changes.mean(axis=0) @ mass, changes.max() / 50) <= _MAX_STALE_SCORE_CHANGE**2:
                return self._row_curvature[1]
        self._row_curvature = point.scores, point.compute_row_curvature()
        return self._row_curvature[1]

    def _compute_step(self, hessian: Hessian) -> None:
        point, mask = self.point, None
        if self.objective.has_multiplier and not point.beta[:, : self.objective.design.width].any():
            mask = np.arange(len(point.z)) < self.objective.length  # ν has no optimum yet
        self.step = -hessian.solve_system(point.gradient, mask)
        if mask is not None and -point.gradient @ self.step <= point.mu:
            self.step = -hessian.solve_system(point.gradient)
        self.decrement = -float(point.gradient @ self.step)

    def _take_step(self) -> float:
        point, step, max_step_size = self.point, self.step, 1.0
        if not self.decrement > 0:
            return 0.0
        if self.objective.has_multiplier:
            relative_decrease = float(-step[-1] / point.z[-1])
            max_step_size = _MAX_STEP_TO_BOUNDARY / max(relative_decrease, _MAX_STEP_TO_BOUNDARY)
        evaluate = partial(_evaluate_step, point, step)
        self.point, step_size = search_line(evaluate, point, step, -self.decrement, max_step_size)
        return step_size

    def _raise_if_separable(self, direction: Array, tolerance: float) -> None:
        """Raise UnboundedError if `direction` increases some margins and decreases none."""
        problem = self.objective.problem
        is_present = problem.indicators.any(axis=1)
        beta = problem.reshape_point(direction[: self.objective.length])
        if problem.penalty or is_present.sum() < 2:
            return
        differences = (beta[is_present] - beta[is_present][0])[:, self.objective.ball.columns]
        is_regularized = np.abs(differences).max(initial=0.0) > _MARGIN_TOLERANCE
        if is_regularized or np.ptp(beta[is_present], axis=0).sum() < 1e-3:
            return
        scores = beta @ problem.design.x.T if tolerance else self.point.scores
        margins = np.einsum("kn,kn->n", scores, problem.indicators) - scores[is_present]
        largest = margins.max()
        if largest >= _MIN_DIVERGING_MARGIN and margins.min() >= -tolerance * largest:
            hint = "give a Wasserstein radius (`ambiguity: wasserstein` finds one)"
            raise UnboundedError(
                f"some classes are separable, so the {problem.loss.name} loss has no minimum",
                hint=f"{'remove columns from cost.fixed' if self.objective.ball else hint}, "
                "or add task.penalty",
            )


def _evaluate_step(point: MultinomialPoint, step: Array, step_size: float) -> MultinomialPoint:
    return MultinomialPoint(point.objective, point.z + step_size * step, point.mu, point.maxima)


def _make_initial_variables(objective: MultinomialObjective, start: Array | None) -> Array:
    """Return `start`, or the model without slopes, followed at order 2 by an estimate of ν."""
    problem, design = objective.problem, objective.design
    beta = np.zeros(objective.shape)
    if start is not None:
        beta += problem.reshape_point(start)
    elif design.has_intercept:
        beta[:, -1] = np.log(np.maximum(problem.indicators @ design.mass, _MIN_CLASS_MASS))
    beta -= objective.gauge_weights * beta.mean(axis=0)
    if not objective.has_multiplier:
        return beta.ravel()
    gram = beta @ objective.ball_gram @ beta.T
    if not gram.any():  # assume slopes of unit norm
        return np.append(beta, math.sqrt(objective.ball_gram.diagonal().max()) / 2)
    multiplier = problem.estimate_multiplier(get_radius(problem), beta.ravel())
    if 4 * multiplier < compute_centered_norm(gram):  # rows move too far for a first-order estimate
        multiplier = problem.solve_dual(get_radius(problem), beta.ravel(), _INITIAL_MU).multiplier
    return np.append(beta, multiplier)
