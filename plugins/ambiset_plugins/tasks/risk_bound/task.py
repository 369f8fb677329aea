"""Bound a model's risk on new data."""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from ambiset import (
    Answer,
    Array,
    Context,
    DataError,
    Design,
    Loss,
    Positive,
    Probability,
    Sample,
    Share,
    Spec,
    SpecError,
)
from ambiset_plugins.statistics.inference.risk_bounds import (
    Bound,
    SupportLimits,
    TailConstants,
    compute_excess_risk_bound,
    compute_generalization_bound,
    compute_holdout_bound,
    compute_trimmed_bound,
    compute_vc_bound,
)
from ambiset_plugins.tasks.linear_model import MODEL_KEYS, ModelTask
from ambiset_plugins.tasks.risk_bound.report import build_answer

_SAME_RISK_TOLERANCE = 1e-9


class RiskBound(ModelTask):
    """Bound a model's risk on new data, at any sample size, and say what each bound assumes."""

    name = "risk_bound"
    reads = MODEL_KEYS | {"cost"}

    confidence: Probability = Field(0.95, description="The chance that each bound holds.")
    loss_bound: Positive | None = Field(
        None, description="The largest loss that a row can have, for the holdout bound on the loss."
    )
    level: Share | None = Field(
        None, description="Also bound the error rate trimmed at this level. Default: the model's."
    )
    feature_bound: Positive | None = Field(
        None, description="For excess_risk: the greatest length of a scaled row, from the origin."
    )
    target_bound: Positive | None = Field(
        None, description="For excess_risk in regression: the largest size of the target."
    )
    coefficient_bound: Positive | None = Field(
        None,
        description="For excess_risk: the largest dual norm of the scaled slopes, and the largest "
        "size of the intercept.",
    )
    radius: Positive | None = Field(
        None, description="For excess_risk: the radius of the fit. Default: the model's."
    )
    generalization: TailConstants | None = Field(
        None, description="The constants of the generalization bound."
    )

    def complete(self, spec: Spec) -> Spec:
        spec = super().complete(spec)
        if spec.loss is None or not (self.model or spec.data.target):
            raise SpecError("`coefficients` need this key", "data.target" if spec.loss else "loss")
        unused = "target_bound" if spec.loss.is_margin else "level"
        if getattr(self, unused) is not None:
            cause = f"has no use with '{spec.loss.name}'"
            raise SpecError(cause, f"task.{unused}", hint="remove it")
        if self.generalization and not math.isfinite(spec.loss.lipschitz):
            raise SpecError(
                f"needs a loss of bounded slope, and '{spec.loss.name}' has none",
                "task.generalization",
            )
        options = self.feature_bound, self.target_bound, self.coefficient_bound, self.radius
        if any(options) and (missing := self._list_excess_risk_requirements(spec)):
            raise SpecError(f"the bound excess_risk needs {missing}", "task")
        return spec

    @property
    def _fit_radius(self) -> float | None:
        return self.radius or (self.stored_model.training.radius if self.stored_model else None)

    def _list_excess_risk_requirements(self, spec: Spec) -> str:
        """Return what the bound `excess_risk` needs and the spec lacks; empty if nothing."""
        loss, order = spec.loss, spec.cost.order if spec.cost else 2.0
        assert loss is not None
        if not (loss.convex and (loss.is_margin or loss.is_residual)) or math.isinf(order):
            return "a convex loss of the residual or the margin, and a finite cost.order"
        given = {
            "feature_bound": self.feature_bound,
            "target_bound": self.target_bound or loss.is_margin,
            "coefficient_bound": self.coefficient_bound,
            "radius": self._fit_radius or order == 1,
        }
        return ", ".join(f"task.{key}" for key, value in given.items() if not value)

    def pose(self, context: Context) -> None:
        self.get_coefficients(context.sample)

    def answer(self, problem: None, context: Context) -> Answer:
        sample, loss, alpha = context.sample, context.spec.loss, 1 - self.confidence
        assert loss is not None
        design = Design.of(sample, context.metric, loss=loss)
        beta = design.express(*self.get_coefficients(sample))
        losses = loss.compute_losses(design.y, design.compute_scores(beta))
        observed, bounds = {"empirical_risk": float(design.mass @ losses)}, {}
        if design.is_margin:
            errors = 1.0 * (design.argument(beta) <= 0)
            observed["error_rate"] = float(design.mass @ errors)
            bounds["holdout"] = compute_holdout_bound(errors, design, alpha)
            bounds["vc"] = compute_vc_bound(
                observed["error_rate"], design.size, design.width, alpha
            )
            stored_level = self.stored_model.training.level if self.stored_model else None
            if level := stored_level if self.level is None else self.level:
                bounds["vc_trimmed"] = compute_trimmed_bound(bounds["vc"], level)
        if self.loss_bound:
            _check_range(losses, self.loss_bound, "loss", "loss_bound", sample)
            name = "holdout_loss" if design.is_margin else "holdout"
            bounds[name] = compute_holdout_bound(losses, design, alpha, self.loss_bound)
        elif not design.is_margin:
            bounds["holdout"] = _make_unavailable("mean loss", "task.loss_bound")
        bounds["excess_risk"] = self._bound_excess_risk(design, loss, context)
        bounds["generalization"] = (
            compute_generalization_bound(design, loss, beta, self.generalization, alpha)
            if self.generalization
            else _make_unavailable("mean loss", "task.generalization")
        )
        if sample.is_timed:
            context.note("Rows in time order are seldom independent, which every bound assumes.")
        is_training = self._is_training_sample(len(losses), observed["empirical_risk"])
        inapplicable = {"holdout", "holdout_loss"} if is_training else set()
        return build_answer(observed, bounds, inapplicable, self.confidence)

    def _is_training_sample(self, row_count: int, risk: float) -> bool:
        """Only the training rows reproduce the fit's own risk to the last digits."""
        training = self.stored_model.training if self.stored_model else None
        if training is None or training.empirical_risk is None or training.rows_used != row_count:
            return False
        return math.isclose(risk, training.empirical_risk, rel_tol=_SAME_RISK_TOLERANCE)

    def _bound_excess_risk(self, design: Design, loss: Loss, context: Context) -> Bound:
        if missing := self._list_excess_risk_requirements(context.spec):
            return _make_unavailable("excess worst-case risk", missing)
        sample, metric = context.sample, context.metric
        assert self.feature_bound and self.coefficient_bound and sample.y is not None
        lengths = metric.cost.length(metric.embed(sample.x))
        _check_range(lengths, self.feature_bound, "scaled length", "feature_bound", sample)
        if self.target_bound:
            _check_range(np.abs(sample.y), self.target_bound, "|target|", "target_bound", sample)
        slopes, intercept = self.get_coefficients(sample)
        all_movable = replace(metric, movable=np.ones_like(metric.movable))
        if (norm := max(all_movable.kappa(slopes), abs(intercept))) > self.coefficient_bound:
            raise SpecError(
                f"the model's own is {norm:.4g}", "task.coefficient_bound", hint="raise it"
            )
        limits = SupportLimits(self.feature_bound, self.target_bound or 0.0, self.coefficient_bound)
        radius = self._fit_radius or 0.0
        return compute_excess_risk_bound(design, loss, radius, limits, 1 - self.confidence)


def _make_unavailable(quantity: str, keys: str) -> Bound:
    assumptions = [f"constants that were not given: {keys}"]
    return Bound(quantity, math.inf, assumptions, unavailable_reason=f"needs {keys}")


def _check_range(values: Array, maximum: float, quantity: str, key: str, sample: Sample) -> None:
    """Raise DataError if one of `values` is outside [0, `maximum`], which the option `key` gave."""
    farthest = int(np.argmax(np.abs(values - maximum / 2)))
    if not 0 <= values[farthest] <= maximum:
        raise DataError(
            f"the {quantity} is {values[farthest]:.6g}, outside 0 to {maximum:g}",
            location=f"{sample.origin}, row {sample.rows[farthest]}",
            hint=f"task.{key} must hold for any row",
        )
