"""The first rule whose assumptions hold."""

import math
from dataclasses import replace
from typing import Any

from ambiset import (
    Context,
    FitProblem,
    Radius,
    RadiusRule,
    StochasticProblem,
    compute_conjugate_exponent,
)
from ambiset_plugins.losses.smooth import Logistic
from ambiset_plugins.radius_rules.base import get_transport_metric
from ambiset_plugins.radius_rules.cross_validation import CrossValidation
from ambiset_plugins.radius_rules.high_dimensional import HighDimensional
from ambiset_plugins.radius_rules.profile import (
    check_smoothness,
    compute_profile_radius,
    minimize_empirical_risk,
)
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import DegenerateError
from ambiset_plugins.statistics.inference.score import Score

_MIN_ROWS_PER_COEFFICIENT = 2
_MAX_SPARSE_COLUMNS = 200
_MAX_CANCELLATION = 100.0


class AutoRadius(RadiusRule):
    """`profile` where its assumptions hold, else `high_dimensional`, else `cross_validation`."""

    name = "auto"
    default_confidence = 0.5

    def objections(self, problem: Any) -> list[str]:
        return CrossValidation.model_construct().objections(problem)

    def choose(self, problem: StochasticProblem, confidence: float, context: Context) -> Radius:
        rule: RadiusRule = CrossValidation.model_construct()
        if (metric := get_transport_metric(problem)) is None:
            return rule.choose(problem, confidence, context)
        if not metric.movable.any():
            if math.isinf(metric.label):
                return Radius(0.0, self.name, "no feature can move")
            return rule.choose(problem, confidence, context)
        if isinstance(problem, FitProblem) and problem.loss.counts_errors:
            surrogate = replace(problem, loss=Logistic.model_construct())
            chosen = self.choose(surrogate, confidence, context)
            reason = f"for the logistic loss, a smooth surrogate of the error rate: {chosen.reason}"
            return Radius(chosen.value, chosen.rule, reason)
        if not (obstacle := check_smoothness(problem) or _check_dimensions(problem)):
            try:
                minimizer = minimize_empirical_risk(problem, context)
                if isinstance(problem, FitProblem):
                    _check_cancellation(minimizer.score)
            except DegenerateError as error:
                obstacle = error.cause
            else:
                chosen = compute_profile_radius(
                    problem, minimizer, confidence, context, frees_fixed_columns=True
                )
                return _rescale_for_order(problem, chosen, minimizer.score)
        if not HighDimensional.model_construct().objections(problem):
            rule = HighDimensional.model_construct()
        chosen = rule.choose(problem, confidence, context)
        return replace(chosen, reason=f"{chosen.reason}; not 'profile', as {obstacle}")


def _rescale_for_order(problem: StochasticProblem, chosen: Radius, score: Score) -> Radius:
    """Below order 2 the same radius shrinks a fit far more, so match order 2's sensitivity."""
    reason = f"{chosen.reason}; chosen as the loss is smooth and the rows are ample"
    power = compute_conjugate_exponent(score.metric.order)
    if power <= 2 or not isinstance(problem, FitProblem):
        return replace(chosen, reason=reason)
    steepest = problem.loss.lipschitz if math.isinf(power) else score.compute_power_mean(power)
    factor = score.compute_power_mean(2) / steepest
    reason += f"; times {factor:.2g}, to shrink as much as order 2 would"
    return replace(chosen, value=factor * chosen.value, reason=reason)


def _check_cancellation(score: Score) -> None:
    """Raise DegenerateError if Σ θⱼ²Hⱼⱼ far exceeds θᵀHθ, which it equals for orthogonal columns.

    The profile radius falls as 1/‖θ‖, so slopes that collinearity inflates would remove the ball.
    """
    slopes = score.slopes
    hessian = score.hessian[: len(slopes), : len(slopes)]
    if slopes**2 @ hessian.diagonal() > _MAX_CANCELLATION * (slopes @ hessian @ slopes):
        raise DegenerateError("nearly collinear columns have large slopes that cancel")


def _check_dimensions(problem: StochasticProblem) -> str | None:
    """Return a clause that says why the columns are too many for `profile`, if they are."""
    size, column_count = problem.sample.effective_size, problem.sample.x.shape[1]
    if size < _MIN_ROWS_PER_COEFFICIENT * (column_count + 1) + 0.5:
        return f"{size:,.0f} rows are few for {column_count:,} columns"
    is_sparse = isinstance(problem, FitProblem) and problem.design.operator.is_sparse
    if is_sparse and column_count > _MAX_SPARSE_COLUMNS:
        return f"its covariance matrix would be dense in {column_count:,} sparse columns"
    return None
