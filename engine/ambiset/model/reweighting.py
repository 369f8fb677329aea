"""Ambiguity sets that move mass among the rows of the sample."""

from typing import Any

import numpy as np
from pydantic import Field

from ambiset.model.ambiguity import Ambiguity, Perturbation
from ambiset.model.ball import MEMBERSHIP_TOLERANCE, Ball, RadiusRule
from ambiset.numerics.arrays import Array
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.plugin.slot import Slot

_BISECTION_STEPS = 60
_SEPARATION_STEPS = 20


class ReweightingSet(Ambiguity):
    """A convex set of weights q on the sample's rows, whose own weights are p.

    A subclass defines `compute_worst_weights`. The built-in solvers need nothing else.
    """

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        """Return the q in the set that maximises q @ losses, given p as `weights`."""
        raise NotImplementedError(f"'{self.name}' does not define `compute_worst_weights`")

    @property
    def max_ratio(self) -> float | None:
        """c, if the set is exactly the weights q ≤ c·p. A faster solver then applies."""
        return None

    def contains_weights(self, candidate: Array, weights: Array) -> bool:
        """Return whether the distribution `candidate` is in the set.

        The default searches for a separating hyperplane by Frank-Wolfe steps, so it can accept a
        point that is slightly outside. Override it with the set's definition.
        """
        nearest = weights
        for _ in range(_SEPARATION_STEPS):
            normal = (candidate - nearest) / weights
            vertex = self.compute_worst_weights(normal, weights)
            if (candidate - vertex) @ normal > MEMBERSHIP_TOLERANCE * max(np.abs(normal).max(), 1):
                return False
            if not (squared_length := (vertex - nearest) ** 2 @ (1 / weights)):
                break
            step_size = np.clip((vertex - nearest) @ normal / squared_length, 0, 1)
            nearest = nearest + step_size * (vertex - nearest)
        return True

    def contains(self, perturbation: Perturbation) -> bool:
        return not perturbation.distance and self.contains_weights(
            perturbation.new_weights, perturbation.weights
        )

    def compute_worst_case(
        self, losses: Array, weights: Array, measure: RiskMeasure
    ) -> tuple[float, Array]:
        """Return the maximum of `measure` over the set, and the weights that attain it.

        By the minimax theorem it is the minimum over the threshold η of the worst mean of
        φ(L, η), which is convex in η. Bisection brackets the optimal η, and the mixture of the two
        ends' weights whose slope in η is 0 is a saddle point.
        """
        if not measure.has_threshold:
            worst = self.compute_worst_weights(losses, weights)
            return measure.compute_risk(losses, worst), worst

        def evaluate_threshold(threshold: float) -> tuple[float, float, Array]:
            worst = self.compute_worst_weights(measure.compute_terms(losses, threshold), weights)
            return threshold, float(worst @ measure.compute_slopes(losses, threshold)[1]), worst

        low = evaluate_threshold(np.nextafter(losses.min(), -np.inf))
        high = evaluate_threshold(losses.max())
        for _ in range(_BISECTION_STEPS):
            middle = evaluate_threshold((low[0] + high[0]) / 2)
            low, high = (middle, high) if middle[1] < 0 else (low, middle)
        fraction = high[1] / (high[1] - low[1]) if low[1] < 0 < high[1] else 0.0
        worst = fraction * low[2] + (1 - fraction) * high[2]
        return measure.compute_risk(losses, worst), worst

    def risk(self, problem: Any, point: Array) -> float:
        losses = problem.compute_losses(point)
        return self.compute_worst_case(losses, problem.row_mass, problem.risk_measure)[0]


class DivergenceBall(Ball, ReweightingSet):
    """A reweighting set whose size is a `radius`, which cross-validation can choose.

    `compute_worst_weights` reads the settled radius as `epsilon`.
    """

    radius: Slot[RadiusRule] = Field(
        "cross_validation",
        validate_default=True,
        description="The largest divergence from the sample's weights, or cross_validation.",
    )

    def list_radii(self, effective_size: float) -> list[float]:
        """Return the radii that cross-validation tries by default, in decreasing order."""
        return np.geomspace(1.0, min(0.25 / effective_size, 0.01), 8).tolist()
