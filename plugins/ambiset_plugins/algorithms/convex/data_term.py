"""The rows' part of the objective: a function of each uᵢ, and of the shared τ and ν."""

from functools import cached_property, partial

import numpy as np

from ambiset import Array, Design, compute_conjugate_exponent
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.jets import Jet
from ambiset_plugins.algorithms.convex.smoothing import QuadraticMaximum, SmoothedMaximum
from ambiset_plugins.algorithms.wasserstein.envelope import Envelope, LocalMaxima

_MIN_STATIONARITY_SLOPE = 1e-14


class DataTerm:
    """Σ pᵢ·(the smoothed maximum of row i's local maxima, flipped or not), with derivatives."""

    def __init__(
        self,
        design: Design,
        envelope: Envelope,
        sides: list[LocalMaxima],
        tau: Jet | None,
        flip_cost: Jet | None,
        mu: Array | float,
        kink_width: float,
    ) -> None:
        """`sides` holds the maxima at u and, if classes can flip at `flip_cost`, those at −u."""
        self.design, self.envelope, self.tau = design, envelope, tau
        self.maxima = maxima = sides[0] if flip_cost is None else sides[0].concatenate(sides[1])
        self.slopes = envelope.compute_slopes(maxima)
        self.shared = [jet for jet in (tau, flip_cost) if jet]
        self.entries, self.signs = maxima.value, np.ones((1, 1))
        self.derivatives = [self.slopes]
        """Each entry's derivative in u, and then in each of `shared`."""
        if tau:
            exponent = compute_conjugate_exponent(envelope.order)
            self.derivatives.append(self.slopes * maxima.normalized_shift / exponent)
        if flip_cost:
            flipped = np.repeat([0.0, 1.0], [len(side.value) for side in sides])[:, None]
            self.entries, self.signs = maxima.value - flipped * flip_cost.value, 1 - 2 * flipped
            self.derivatives = [self.slopes * self.signs, *self.derivatives[1:], -flipped]
        # A bound method would make a reference cycle, which keeps the rows' arrays alive.
        differentiate = partial(_differentiate_entries, design, self.derivatives, self.shared)
        row_mu = mu / max(len(self.entries) - 1, 1)
        self.maximum = (
            QuadraticMaximum(self.entries, kink_width)
            if kink_width
            else SmoothedMaximum(self.entries, row_mu, differentiate)
        )
        slopes, *others = (_sum_entries(self.maximum.weights, d) for d in self.derivatives)
        self.score_gradient: Array = design.mass * design.sign * slopes
        self.partials = [float((design.mass * other).sum()) for other in others]
        """The derivative in each of `shared`."""

    def build_jet(self, size: int) -> Jet:
        gradient = np.zeros(size)
        gradient[: self.design.length] = self.design.products(self.score_gradient)
        for jet, partial_derivative in zip(self.shared, self.partials, strict=True):
            gradient += partial_derivative * jet.gradient
        return Jet(float(self.design.mass @ self.maximum.value), gradient, self._add_hessian)

    def compute_dual_gap(self, duals: Array) -> float:
        """Return the smoothed term less its lower bound, the entries weighted by `duals`."""
        excess = np.where(np.isfinite(self.entries), self.maximum.value - self.entries, 0.0)
        return float(self.design.mass @ _sum_entries(duals, excess))

    @cached_property
    def _second_derivatives(self) -> Array | None:
        """Each entry's second derivative in u; None for a piecewise linear loss."""
        envelope, shifted = self.envelope, self.maxima.shifted_argument
        if shifted is None:
            return None
        second = envelope.loss.second_derivative(shifted.ravel()).reshape(shifted.shape)
        if self.maxima.is_tangent is not None:
            second = np.where(self.maxima.is_tangent, 0.0, second)
        if not self.tau or envelope.order == np.inf:
            return second
        slope = 1 - self.tau.value * envelope.differentiate_normalized_shift(self.slopes, second)
        return np.asarray(second / np.maximum(slope, _MIN_STATIONARITY_SLOPE))

    def _add_hessian(self, hessian: Hessian, weight: float) -> None:
        design, maximum = self.design, self.maximum
        centered = [maximum.center_changes(d) for d in self.derivatives if maximum.is_smoothed]
        factors = [self.signs, self.maxima.normalized_shift] if self.tau else [self.signs]

        def compute_second(a: int, b: int) -> Array:
            """Return each row's mass times its second derivative in a ≤ b of (u, τ, ν)."""
            total = np.zeros(1)
            if centered:
                total = _sum_entries(maximum.curvatures, centered[a] * centered[b])
            if self._second_derivatives is not None and b < len(factors):
                own = self._second_derivatives * (factors[a] * factors[b])
                total = total + _sum_entries(maximum.duals, own)
            return np.asarray(weight * design.mass * total)

        hessian.add_gram(design, np.maximum(compute_second(0, 0), 0.0))
        for b, jet in enumerate(self.shared, start=1):
            jet.add_hessian(hessian, weight * max(self.partials[b - 1], 0.0))
            cross = np.zeros(len(jet.gradient))
            cross[: design.length] = design.products(design.sign * compute_second(0, b))
            for a, other in enumerate(self.shared[:b], start=1):
                cross += compute_second(a, b).sum() / (1 + (a == b)) * other.gradient
            hessian.add_low_rank(np.array([cross, jet.gradient]), 1 - np.eye(2))


def _differentiate_entries(
    design: Design, derivatives: list[Array], shared: list[Jet], step: Array
) -> Array:
    change = derivatives[0] * (design.sign * design.operator.multiply(step[: design.length]))
    for jet, derivative in zip(shared, derivatives[1:], strict=True):
        change += derivative * (jet.gradient @ step)
    return np.asarray(change)


def _sum_entries(weights: Array, values: Array) -> Array:
    """Return each row's weighted sum over its entries. A single entry has weight 1."""
    return np.asarray(values[0] if len(weights) == 1 else np.einsum("kn,kn->n", weights, values))
