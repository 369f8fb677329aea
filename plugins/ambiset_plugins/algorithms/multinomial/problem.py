"""The problem of fitting one coefficient vector for each class."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ambiset import Array, Guarantee, SpecError, StochasticProblem, TransportBall
from ambiset.problems.fit import LinearModelProblem
from ambiset_plugins.algorithms.multinomial.envelope import compute_centered_norm, find_row_maxima
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)
from ambiset_plugins.losses.multinomial import compute_softmax

_DUAL_TOLERANCE = 1e-10
_ROUNDING_ERROR = 1e-13


@dataclass(frozen=True)
class MultinomialProblem(LinearModelProblem, StochasticProblem):
    """Minimise the multinomial risk. The point is the β of each class, concatenated."""

    class_count: int = field(kw_only=True)

    @property
    def parameter_count(self) -> int:
        return self.class_count * self.design.length

    @cached_property
    def indicators(self) -> Array:
        """The one-hot classes, with a row for each class."""
        return np.equal.outer(np.arange(self.class_count), self.design.y).astype(float)

    def reshape_point(self, point: Array) -> Array:
        return point.reshape(self.class_count, self.design.length)

    def restore_point(self, point: Array) -> tuple[Array, Array]:
        """The intercepts sum to 0, since only their differences matter."""
        slopes, intercepts = zip(*map(self.design.restore, self.reshape_point(point)), strict=True)
        return np.array(slopes), np.array(intercepts) - np.mean(intercepts)

    def compute_scores(self, point: Array) -> Array:
        return (self.reshape_point(point) @ self.design.x.T).T

    def check_ball(self, ball: TransportBall) -> None:
        metric, name = self.design.metric, self.loss.name
        alternative = "or fit one class against the rest with `logistic`"
        if ball.bounds:
            raise SpecError(f"'{name}' takes no bounds", "ambiguity.bounds", hint="remove them")
        if math.isfinite(metric.label):
            raise SpecError(
                f"'{name}' cannot flip classes", "cost.label", hint=f"remove it, {alternative}"
            )
        norm = metric.cost.lp_norm
        if not ((metric.order == 1 and norm) or metric.order == norm == 2):
            raise SpecError(
                f"the worst case of '{name}' is not computable at order {metric.order:g} with "
                "this norm",
                "cost.order",
                hint=f"use order 1 with any `norm`, or order 2 with norm 2, {alternative}",
            )
        if ball.size and not metric.movable.any():
            raise SpecError(
                f"the radius {ball.size:g} has no effect, because no column can move",
                "ambiguity.radius",
                hint="remove a column from cost.fixed, or remove `ambiguity`",
            )

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float:
        return self.solve_dual(ball.epsilon, point).bound

    def compute_ball_terms(self, ball: TransportBall, point: Array) -> Array:
        return self.solve_dual(ball.epsilon, point).terms

    def assess_risk(self, point: Array) -> Guarantee:
        """Where a row's maximisation is not concave, its search is exhaustive for two classes."""
        ball = self.ambiguity.ball if self.ambiguity else None
        if not ball or self.class_count == 2 or self.design.metric.order != 2:
            return "exact"
        slopes = self._scale_slopes(ball.epsilon, point)
        min_multiplier = compute_centered_norm(slopes @ slopes.T) / 4
        is_concave = (
            min_multiplier <= self.estimate_multiplier(ball.epsilon, point)
            or min_multiplier <= self.solve_dual(ball.epsilon, point).multiplier
        )
        return "exact" if is_concave else "local"

    def estimate_multiplier(self, radius: float, point: Array) -> float:
        """Return the optimal ν to first order in the radius, which is a lower bound on it."""
        slopes, scores = self._scale_slopes(radius, point), self.compute_scores(point).T
        return _estimate_multiplier(scores, self.indicators, slopes @ slopes.T, self.design.mass)

    def rounding(self, point: Array) -> float:
        return _ROUNDING_ERROR * (1 + float(np.abs(point).sum()))

    def _scale_slopes(self, radius: float, point: Array) -> Array:
        """Return the centred slopes of the classes in the cost's coordinates, times `radius`."""
        design = self.design
        slopes = radius * design.metric.gradient(self.reshape_point(point)[:, : design.width])
        return np.asarray(slopes - slopes.mean(axis=0))

    def solve_dual(
        self, radius: float, point: Array, tolerance: float = _DUAL_TOLERANCE
    ) -> DualEvaluation:
        """At order 1, the risk is the mean loss plus the radius times max ‖θₖ − θₗ‖∗."""
        design, metric = self.design, self.design.metric
        slopes = self._scale_slopes(radius, point)
        if metric.order == 1 or not slopes.any():
            norms = metric.cost.dual_norm(slopes[:, None] - slopes) if slopes.any() else np.zeros(1)
            losses = self.compute_losses(point)
            return DualEvaluation(float(norms.max()), losses, 0 * losses, design.mass, 0 * losses)
        scores, gram = self.compute_scores(point).T, slopes @ slopes.T
        maxima = None

        def evaluate_dual(multiplier: float) -> DualEvaluation:
            nonlocal maxima
            maxima = find_row_maxima(scores, self.indicators, gram / (4 * multiplier), maxima)
            residuals = maxima.residuals[:, 0]
            costs = np.einsum("kn,kn->n", gram @ residuals, residuals) / (2 * multiplier) ** 2
            return DualEvaluation(multiplier, maxima.values[0], costs, design.mass, residuals)

        initial = _estimate_multiplier(scores, self.indicators, gram, design.mass)
        bracket = search_dual_multiplier(evaluate_dual, initial, 0.0, 2.0, tolerance)
        return min(bracket, key=lambda evaluation: evaluation.bound)


def _estimate_multiplier(scores: Array, indicators: Array, gram: Array, mass: Array) -> float:
    residuals = compute_softmax(scores)[0] - indicators
    mean_square = float(mass @ np.einsum("kn,kn->n", gram @ residuals, residuals))
    return math.sqrt(max(mean_square, 1e-6 * float(gram.trace()))) / 2
