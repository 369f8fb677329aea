"""Test coefficients, a mean, an equation's parameters, or any moment condition."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    INTERCEPT_NAME,
    Answer,
    Array,
    Context,
    DataError,
    EstimatingEquation,
    Needs,
    Slot,
    Solution,
    SolveError,
    Spec,
    SpecError,
    TimeLimitError,
)
from ambiset.problems.projection import Linearization, Moment, ProjectionProblem, Relocation
from ambiset_plugins.moments.coefficients import (
    Coefficients,
    check_loss_has_hessian,
    is_projectable,
)
from ambiset_plugins.moments.feature_values import build_partial_vector
from ambiset_plugins.moments.mean import Mean, Means
from ambiset_plugins.moments.stationarity import Stationarity
from ambiset_plugins.statistics.inference.coefficient_hypothesis import CoefficientHypothesis
from ambiset_plugins.statistics.inference.coefficient_test import run_coefficient_test
from ambiset_plugins.statistics.inference.estimating_equations import solve_equation
from ambiset_plugins.statistics.inference.limit import NullDistribution, estimate_limit
from ambiset_plugins.statistics.inference.sampling import CLUSTER_KEY, SamplingScheme
from ambiset_plugins.statistics.inference.score_test import run_score_test
from ambiset_plugins.tasks.equation_options import complete_equation_spec, get_equation_needs
from ambiset_plugins.tasks.linear_model import MODEL_KEYS
from ambiset_plugins.tasks.profile_test.report import build_answer
from ambiset_plugins.tasks.profile_test.stored_model import (
    compute_variance_factor,
    get_training_gradient,
)
from ambiset_plugins.tasks.projection_report import Verdict
from ambiset_plugins.tasks.projection_test import ProjectionTest


class ProfileTest(ProjectionTest):
    """Test coefficients or a mean, and find the nearest data that agree with them."""

    name = "profile_test"
    reads = MODEL_KEYS | {"cost", "transforms", CLUSTER_KEY}

    coefficients: dict[str, float] | None = Field(
        None, description="The slopes to test, in the data's units. Those left out are free."
    )
    intercept: float | None = Field(None, description="With `coefficients`. Left out, it is free.")
    mean: Means | None = Field(
        None, description="The mean to test: {feature: number}, or numbers in the features' order."
    )
    moment: Slot[Moment] | None = Field(None, description="A plugin's moment condition to test.")
    equation: Slot[EstimatingEquation] | None = Field(
        None, description="In place of `loss`: the equation whose parameters `coefficients` gives."
    )
    calibration: Literal["auto", "studentized", "profile"] = Field(
        "auto",
        description="studentized weighs each direction by its sampling noise, as a χ² test does. "
        "profile weighs them by the cost. auto is studentized for norm 2, and otherwise profile.",
    )

    @model_validator(mode="after")
    def _check_single_claim(self) -> Self:
        if self.has_model + (self.mean is not None) + (self.moment is not None) != 1:
            raise ValueError("give exactly one of `coefficients`, `model`, `mean` and `moment`")
        if self.coefficients is None and (self.intercept is not None or self.equation):
            option = "equation" if self.equation else "intercept"
            raise ValueError(f"`{option}` goes with `coefficients`")
        return self

    @cached_property
    def claim(self) -> Moment:
        if self.mean is not None:
            return Mean.model_construct(of=self.mean)
        slopes, intercept = self.coefficients or {}, self.intercept
        if model := self.stored_model:
            slopes = dict(zip(model.encoding.features, model.coefficients.tolist(), strict=True))
            intercept = model.intercept
        return self.moment or Coefficients.model_construct(slopes=slopes, intercept=intercept)

    def complete(self, spec: Spec) -> Spec:
        if self.equation:
            return complete_equation_spec(self.equation, spec)
        if self.model and spec.transforms:
            raise SpecError("a stored model has its own", "transforms", hint="remove this key")
        spec = super().complete(spec)
        given = {
            "loss": spec.loss,
            "data.target": spec.data.target,
            "data.positive": spec.data.positive,
            "data.exposure": spec.data.exposure,
        }
        for key, value in given.items():
            if value is not None and key not in self.claim.reads:
                cause = f"a test of '{self.claim.name}' does not use it"
                raise SpecError(cause, key, hint="remove it")
        self.needs(spec)  # reports a missing key before any data is read
        return spec

    def needs(self, spec: Spec) -> Needs:
        if self.equation:
            return get_equation_needs(self.equation, spec)
        if self.model is None:
            return self.claim.needs(spec)
        assert spec.loss is not None
        check_loss_has_hessian(spec.loss, "a test of a model")
        return super().needs(spec)

    def pose(self, context: Context) -> ProjectionProblem | None:
        """Return the projection, unless it is known only to first order."""
        sample, metric, loss, claim = context.sample, context.metric, context.spec.loss, self.claim
        if self.equation:
            self._build_given_parameters(self.equation, context)
            return None
        if not sample.features:
            raise DataError("there is no feature to move", location=sample.origin)
        if isinstance(claim, Mean) and self.moment is None:
            return ProjectionProblem(
                claim.build_condition(sample, metric, "task.mean"), claim.describe()
            )
        if self.moment:
            return ProjectionProblem(
                claim.condition(context.spec, sample, metric), claim.describe()
            )
        hypothesis = self._build_hypothesis(context)
        if loss is None or not is_projectable(loss):
            return None
        condition = Stationarity(sample, metric, hypothesis.fit_free_smooth())
        return ProjectionProblem(condition, self._describe_claim())

    def _describe_claim(self) -> str:
        if self.equation:
            return f"the given parameters solve the equation '{self.equation.name}'"
        if self.model:
            return "the model fits these rows as it fitted its training rows"
        return self.claim.describe()

    def _build_hypothesis(self, context: Context) -> CoefficientHypothesis:
        assert isinstance(self.claim, Coefficients) and context.spec.loss is not None
        keys = ("task.model",) * 2 if self.model else ("task.coefficients", "task.intercept")
        return self.claim.build_hypothesis(context.sample, context.metric, context.spec.loss, *keys)

    def _build_given_parameters(self, equation: EstimatingEquation, context: Context) -> Array:
        given = dict(self.coefficients or {})
        if self.intercept is not None:
            given[INTERCEPT_NAME] = self.intercept
        if not given:
            raise SpecError("is empty", "task.coefficients", hint="give a parameter to test")
        names = equation.get_parameter_names(context.sample)
        return build_partial_vector(given, names, context.sample, "task.coefficients")

    def answer(self, problem: ProjectionProblem | None, context: Context) -> Answer:
        scheme = SamplingScheme.from_sample(context.sample)
        hypothesis = self._fit_hypothesis(problem, context)
        if problem and isinstance(problem.condition, Stationarity) and self.stored_model:
            assert hypothesis is not None
            problem = replace(problem, condition=replace(problem.condition, hypothesis=hypothesis))
        if source := hypothesis or (problem and problem.condition):
            linear = source.linearize_hypothesis()
        else:
            linear = self._linearize_equation(scheme, context)
        if not linear.influences.shape[1]:
            raise DataError(
                "the tested features are constant or follow from the free ones",
                location=context.sample.origin,
                hint="exclude the redundant columns, or test their slopes too",
            )
        size, factor = scheme.effective_size, 1.0
        if self.stored_model:
            factor = compute_variance_factor(self.stored_model, size)
        null: NullDistribution
        if hypothesis and not self.stored_model:
            pivot, null = run_coefficient_test(hypothesis, scheme)
        else:
            pivot, null = run_score_test(linear.influences, scheme, linear.nuisance_count)
        if solution := problem and self._solve_projection(problem, context):
            projection = solution.objective
            if math.sqrt(projection) <= solution.point.condition.rounding_distance:
                pivot = 0.0
        else:
            projection = linear.profile_norm.compute_dual_norm(scheme.mass @ linear.influences) ** 2
        is_euclidean = context.metric.cost.lp_norm == 2
        if self.calibration == "profile" or (self.calibration == "auto" and not is_euclidean):
            blocks, _ = scheme.estimate_mean_covariance(
                linear.influences, linear.nuisance_count or 1
            )
            level, rng = 1 - self.significance, context.rng("profile limit")
            null = estimate_limit(linear.profile_norm, size * blocks.covariance, level, rng)
            pivot = size * projection if pivot else 0.0
        verdict = Verdict(projection, size, pivot / factor, null, self.significance)
        return build_answer(verdict, self._describe_claim(), solution or None)

    def _fit_hypothesis(
        self, problem: ProjectionProblem | None, context: Context
    ) -> CoefficientHypothesis | None:
        """Return the claim with its free coefficients fitted, if it is about a linear model."""
        if problem and isinstance(problem.condition, Stationarity):
            hypothesis = problem.condition.hypothesis
        elif problem or self.equation:
            return None
        else:
            hypothesis = self._build_hypothesis(context).fit_free(context.solve)
        if self.stored_model is None:
            return hypothesis
        return hypothesis.with_mean_gradient(get_training_gradient(self.stored_model, context))

    def _linearize_equation(self, scheme: SamplingScheme, context: Context) -> Linearization:
        assert self.equation is not None
        given = self._build_given_parameters(self.equation, context)
        solution = solve_equation(self.equation, context.sample, context.metric, given)
        return solution.linearize_test(np.isnan(given), scheme)

    def _solve_projection(
        self, problem: ProjectionProblem, context: Context
    ) -> Solution[Relocation] | None:
        """Solve `problem`. If its search over free slopes fails, the first-order form serves."""
        try:
            return context.solve(problem)
        except TimeLimitError:
            raise
        except SolveError:
            if self.coefficients is None or len(self.coefficients) >= len(context.sample.features):
                raise
        context.note("The nearest data were not found, so the distance is a first-order estimate.")
        return None
