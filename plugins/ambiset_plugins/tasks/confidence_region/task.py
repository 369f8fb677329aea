"""Intervals and a joint confidence region for a linear model or an estimating equation."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    INTERCEPT_NAME,
    Answer,
    Array,
    Context,
    DataError,
    Design,
    EstimatingEquation,
    FitProblem,
    Needs,
    Probability,
    Slot,
    SolveError,
    Spec,
    SpecError,
    format_names,
)
from ambiset_plugins.ambiguities.wasserstein import Wasserstein
from ambiset_plugins.moments.coefficients import check_loss_has_hessian
from ambiset_plugins.moments.feature_values import build_partial_vector
from ambiset_plugins.radius_rules.profile import Profile
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import (
    DegenerateError,
    minimize_fit,
)
from ambiset_plugins.statistics.inference.estimating_equations import solve_equation
from ambiset_plugins.statistics.inference.parameter_inference import (
    check_full_rank,
    infer_coefficients,
    infer_parameters,
)
from ambiset_plugins.statistics.inference.region import compute_robust_bias
from ambiset_plugins.statistics.inference.sampling import CLUSTER_KEY, SamplingScheme
from ambiset_plugins.statistics.inference.score_test import run_score_test
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.confidence_region.report import RegionReport, RobustFit
from ambiset_plugins.tasks.equation_options import complete_equation_spec, get_equation_needs
from ambiset_plugins.tasks.linear_model import MODEL_KEYS


class ConfidenceRegion(BuiltinTask):
    """Intervals, p-values and a joint confidence region for a model's coefficients."""

    name = "confidence_region"
    reads = MODEL_KEYS | {"cost", "transforms", CLUSTER_KEY}

    confidence: Probability = Field(0.95, description="The chance of covering the true values.")
    fit_intercept: bool = Field(True, description="Whether the loss's model has an intercept.")
    point: dict[str, float] | None = Field(
        None, description="Slopes by name. The result says whether the region contains them."
    )
    equation: Slot[EstimatingEquation] | None = Field(
        None, description="In place of `loss`: an estimating equation that defines the parameters."
    )

    @model_validator(mode="after")
    def _check_intercept(self) -> Self:
        if self.equation and not self.fit_intercept:
            raise ValueError("an `equation` defines its own parameters; remove `fit_intercept`")
        return self

    def complete(self, spec: Spec) -> Spec:
        if self.equation:
            return complete_equation_spec(self.equation, spec)
        if spec.loss is None or spec.data.target is None:
            cause = f"the task '{self.name}' needs this key"
            raise SpecError(cause, "data.target" if spec.loss else "loss")
        check_loss_has_hessian(spec.loss, "a region")
        return spec

    def needs(self, spec: Spec) -> Needs:
        return get_equation_needs(self.equation, spec) if self.equation else super().needs(spec)

    def pose(self, context: Context) -> FitProblem | None:
        sample, loss = context.sample, context.spec.loss
        self._build_point(context)
        if loss is None:
            return None
        design = Design.of(sample, context.metric, self.fit_intercept, loss=loss)
        if not (design.metric.movable.any() or design.label_reach):
            cause = "lists every column, and a region needs one that can move"
            raise SpecError(cause, "cost.fixed", hint="remove one")
        if design.size <= design.length:
            raise DataError(
                f"{design.size:,.0f} rows cannot determine {design.length:,} coefficients",
                location=sample.origin,
                hint="use more rows or fewer features",
            )
        if not (loss.is_margin or loss.is_residual or np.isinf(design.metric.order)):
            return FitProblem(design, loss)  # the worst case is infinite, so there is no robust fit
        ball = Wasserstein.model_construct(radius=Profile.model_construct())
        problem = FitProblem(design, loss, ball)
        ball.check(problem)
        return problem

    def _build_point(self, context: Context) -> Array | None:
        sample = context.sample
        names = self.equation.get_parameter_names(sample) if self.equation else sample.features
        if self.point is None:
            return None
        names = tuple(name for name in names if name != INTERCEPT_NAME)
        point = build_partial_vector(self.point, names, sample, "task.point")
        if missing := [names[index] for index in np.flatnonzero(np.isnan(point))]:
            raise SpecError(
                f"has no number for {format_names(missing)}",
                "task.point",
                hint="add one, or test only some slopes with the task profile_test",
            )
        return point

    def answer(self, problem: FitProblem | None, context: Context) -> Answer:
        scheme = SamplingScheme.from_sample(context.sample)
        if problem is None:
            report = self._solve_equation(scheme, context)
        else:
            report = self._fit_model(problem, scheme, context)
        return report.build_answer(self._build_point(context), context.rng("halfspaces"))

    def _fit_model(
        self, problem: FitProblem, scheme: SamplingScheme, context: Context
    ) -> RegionReport:
        design, rng = problem.design, context.rng("profile limit")
        check_full_rank(design.gram, design.features)
        try:
            minimizer = minimize_fit(problem, scheme, context.solve)
        except DegenerateError as error:
            cause = f"there is no confidence region, as {error.cause}"
            raise SolveError(cause, hint="use more rows or fewer features") from None
        inference = infer_coefficients(problem, minimizer, self.confidence, rng)
        solution, region, robust = minimizer.solution, inference.region, None
        if problem.ambiguity:
            bias = compute_robust_bias(
                region, minimizer.score, design, problem.loss, solution.point
            )
            sized = problem.over(problem.ambiguity.with_size(region.radius))
            solution = context.solve(sized, solution)
            robust = RobustFit(*design.restore(solution.point), bias)
        return RegionReport(inference, self.confidence, scheme, solution, robust)

    def _solve_equation(self, scheme: SamplingScheme, context: Context) -> RegionReport:
        assert self.equation is not None
        solution = solve_equation(self.equation, context.sample, context.metric)
        for note in self.equation.list_notes(context.sample):
            context.note(note)
        rng = context.rng("profile limit")
        inference = infer_parameters(solution, scheme, self.confidence, rng)
        extra_values: dict[str, Any] = {}
        surplus = solution.linearize_overidentification()
        if 0 < surplus.influences.shape[1] < scheme.unit_count - 1.5:
            statistic, null = run_score_test(surplus.influences, scheme, surplus.nuisance_count)
            extra_values["overidentification_p_value"] = null.compute_tail(statistic)
        return RegionReport(inference, self.confidence, scheme, extra_values=extra_values)
