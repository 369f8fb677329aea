"""The hypothesis that given coefficients minimise the expected loss."""

import math

import numpy as np
from pydantic import Field

from ambiset import Design, Loss, Metric, Needs, Sample, Spec, SpecError, require_memory
from ambiset.problems.projection import Condition, Moment
from ambiset_plugins.moments.feature_values import build_partial_vector
from ambiset_plugins.moments.stationarity import Stationarity
from ambiset_plugins.statistics.inference.coefficient_hypothesis import CoefficientHypothesis
from ambiset_plugins.statistics.inference.derivatives import has_hessian


class Coefficients(Moment):
    """These coefficients are the best for the spec's loss: its gradient has mean 0."""

    name = "coefficients"
    reads = frozenset({"loss", "data.target", "data.positive", "data.exposure"})

    slopes: dict[str, float] = Field(
        description="Slopes by feature, in the data's units. Those left out are free."
    )
    intercept: float | None = Field(None, description="The intercept. Left out, it is free.")

    def describe(self) -> str:
        given = "slopes" if self.intercept is None else "slopes and intercept"
        return f"the given {given} minimise the expected loss"

    def needs(self, spec: Spec) -> Needs:
        if spec.loss is None or spec.data.target is None:
            key = "loss" if spec.loss is None else "data.target"
            raise SpecError("a test of coefficients needs this key", key)
        check_loss_has_hessian(spec.loss, "a test of coefficients")
        return Needs(spec.loss.target_kind, baseline=True)

    def condition(self, spec: Spec, sample: Sample, metric: Metric) -> Condition:
        assert spec.loss is not None
        if not is_projectable(spec.loss):
            cause = (
                f"a projection needs a bounded second derivative, and '{spec.loss.name}' has none"
            )
            raise SpecError(cause, "loss", hint="use task.coefficients, which tests to first order")
        keys = "task.moment.slopes", "task.moment.intercept"
        hypothesis = self.build_hypothesis(sample, metric, spec.loss, *keys)
        return Stationarity(sample, metric, hypothesis.fit_free_smooth())

    def build_hypothesis(
        self, sample: Sample, metric: Metric, loss: Loss, slopes_key: str, intercept_key: str
    ) -> CoefficientHypothesis:
        """Return the hypothesis with unfitted free coefficients. Errors name the given keys."""
        if math.isfinite(metric.label) and not loss.is_residual:
            cause = f"the test cannot move the target of '{loss.name}'"
            raise SpecError(cause, "cost.label", hint="remove it")
        slopes = build_partial_vector(self.slopes, sample.features, sample, slopes_key)
        if np.isnan(slopes).all() and self.intercept is None:
            raise SpecError("is empty", slopes_key, hint="give a slope or an intercept to test")
        require_memory(100.0 * len(slopes) ** 2, "the test's covariance", "use fewer features")
        design = Design.of(sample, metric, loss=loss)
        intercept = math.nan if self.intercept is None else self.intercept
        hypothesis = CoefficientHypothesis.from_values(design, loss, slopes, intercept)
        if hypothesis.is_given.all() and not design.kappa(hypothesis.beta):
            raise SpecError(
                "no feature that can move has a slope, so moving rows cannot test the intercept",
                intercept_key,
                hint="leave it out, or set cost.label" if loss.is_residual else "leave it out",
            )
        return hypothesis


def is_projectable(loss: Loss) -> bool:
    """Return whether `Stationarity` can find each row's best move under `loss`."""
    return loss.smooth and math.isfinite(loss.curvature) and (loss.is_margin or loss.is_residual)


def check_loss_has_hessian(loss: Loss, subject: str) -> None:
    """Raise SpecError unless the limit theory covers `loss`. `subject` names what needs it."""
    if not has_hessian(loss):
        alternatives = "squared, huber or quantile" if loss.is_residual else "logistic"
        raise SpecError(
            f"{subject} needs a smooth convex loss of one score, or a piecewise linear loss of "
            f"the residual, and '{loss.name}' is neither",
            "loss",
            hint=f"use {alternatives}",
        )
