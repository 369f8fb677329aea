"""The value and a subgradient of the worst-case risk over a reweighting set."""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, ReweightingSet, SolveError, StochasticProblem, check_time_limit

_MASS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Cut:
    """The objective's `value` and a subgradient at `point`, which give a linear minorant."""

    point: Array
    value: float
    gradient: Array


@dataclass(frozen=True)
class RiskOracle:
    """F(θ, η) = max over q of Σ qᵢ φ(ℓᵢ(θ), η), plus the penalty.

    φ is that of the problem's risk measure, and the point holds η last if φ depends on it. The
    subgradient is that of the sum at the maximising q (Danskin's theorem).
    """

    problem: StochasticProblem
    ambiguity: ReweightingSet

    def make_point(self, decision: Array) -> Array:
        """Return `decision`, with the threshold η of its worst weights if the measure has one."""
        problem, measure = self.problem, self.problem.risk_measure
        if not measure.has_threshold:
            return decision
        losses = problem.compute_losses(decision)
        _, weights = self.ambiguity.compute_worst_case(losses, problem.row_mass, measure)
        return np.append(decision, measure.compute_threshold(losses, weights))

    def get_decision(self, point: Array) -> Array:
        return point[:-1] if self.problem.risk_measure.has_threshold else point

    def compute_value(self, decision: Array) -> float:
        """Return the minimum of F over η."""
        return (
            self.ambiguity.risk(self.problem, decision) + self.problem.compute_penalty(decision)[0]
        )

    def compute_weights(self, point: Array) -> Array:
        """Return the maximising q."""
        terms = self._compute_terms(self.problem.compute_losses(self.get_decision(point)), point)
        return self.ambiguity.compute_worst_weights(terms, self.problem.row_mass)

    def _compute_terms(self, losses: Array, point: Array) -> Array:
        return self.problem.risk_measure.compute_terms(losses, point[-1])

    @np.errstate(over="ignore", invalid="ignore")  # a trial point may overflow, and is rejected
    def compute_cut(self, point: Array) -> Cut:
        check_time_limit()
        problem, measure, decision = (
            self.problem,
            self.problem.risk_measure,
            self.get_decision(point),
        )
        losses = problem.compute_losses(decision)
        terms = self._compute_terms(losses, point)
        if not np.isfinite(terms).all():
            return Cut(point, math.inf, np.zeros(len(point)))
        weights = self.ambiguity.compute_worst_weights(terms, problem.row_mass)
        if abs(weights.sum() - 1) > _MASS_TOLERANCE:
            raise SolveError(
                f"the worst weights of '{self.ambiguity.name}' sum to {weights.sum():g}, not 1",
                hint="test the set with ambiset.testing.check_ambiguity",
            )
        penalty, gradient = problem.compute_penalty(decision)
        if measure.has_threshold:
            loss_slopes, threshold_slopes = measure.compute_slopes(losses, point[-1])
            gradient = gradient + problem.compute_gradient(decision, weights * loss_slopes)
            gradient = np.append(gradient, weights @ threshold_slopes)
        else:
            gradient = gradient + problem.compute_gradient(decision, measure.mean_weight * weights)
        return Cut(point, float(weights @ terms) + penalty, gradient)
