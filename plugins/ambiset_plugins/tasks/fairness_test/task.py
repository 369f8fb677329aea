"""Test whether a model treats groups alike, from its coefficients or a column of its scores."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import Answer, Context, Needs, Spec, SpecError
from ambiset.problems.projection import ProjectionProblem
from ambiset_plugins.moments.fairness import (
    Fairness,
    ParityCondition,
    build_parity_needs,
    describe_parity,
    get_link,
)
from ambiset_plugins.moments.group_comparison import (
    CRITERION_DESCRIPTION,
    Criterion,
    GroupComparison,
)
from ambiset_plugins.statistics.inference.parity import run_parity_test
from ambiset_plugins.statistics.inference.sampling import CLUSTER_KEY, SamplingScheme
from ambiset_plugins.tasks.fairness_test.fair_data import (
    build_model_data,
    project_model_decisions,
    project_scores,
)
from ambiset_plugins.tasks.fairness_test.report import FairnessReport
from ambiset_plugins.tasks.projection_report import Verdict
from ambiset_plugins.tasks.projection_test import ProjectionTest

_SENSITIVE_KEY = "task.sensitive"
_SCORES_KEY = "task.scores"
_USUAL_THRESHOLD = 0.5


class FairnessTest(ProjectionTest):
    """Test whether any model treats groups alike, and find the nearest data on which it would."""

    name = "fairness_test"
    reads = Fairness.reads | {"cost", CLUSTER_KEY}

    sensitive: str = Field(description="The column that names the groups. It is not a feature.")
    scores: str | None = Field(
        None, description="In place of a model: the column of any model's probabilities or scores."
    )
    threshold: float | None = Field(
        None,
        description="Compare the rates of positive decisions, where the probability or score is at "
        "least this. Left out, the means are compared.",
    )
    criterion: Criterion = Field("equal_opportunity", description=CRITERION_DESCRIPTION)

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.has_model == (self.scores is not None) or (self.scores and self.intercept):
            raise ValueError(
                "give exactly one of `scores` (a column), `model` (a classifier's result.json) and "
                "`coefficients`"
            )
        if self.has_model and self.threshold is not None and not 0 < self.threshold < 1:
            raise ValueError(
                f"`threshold` is a probability between 0 and 1, got {self.threshold:g}"
            )
        return self

    def complete(self, spec: Spec) -> Spec:
        if self.scores is not None:
            has_cost = spec.cost and spec.cost.model_dump(exclude_defaults=True)
            if spec.loss or has_cost:
                key = "loss" if spec.loss else "cost"
                raise SpecError("a test of `scores` does not use this key", key, hint="remove it")
            return spec
        spec = super().complete(spec)
        get_link(spec.loss, "task.model" if self.model else "loss")
        column = self.sensitive.casefold()
        names = (
            self.stored_model.encoding.source_columns
            if self.stored_model
            else self.coefficients or {}
        )
        if any(name.casefold().partition("=")[0] == column for name in names):
            raise SpecError(
                f"'{self.sensitive}' is a feature of the model",
                _SENSITIVE_KEY,
                hint="refit with it under data.exclude, or test its predictions as `scores`",
            )
        return spec

    def needs(self, spec: Spec) -> Needs:
        labels = {_SENSITIVE_KEY: self.sensitive}
        if self.model:
            is_optional = self.criterion == "demographic_parity"
            return replace(super().needs(spec), labels=labels, target_is_optional=is_optional)
        needs = build_parity_needs(spec, self.criterion, labels)
        if self.scores is None:
            return needs
        return replace(needs, features="none", numbers={_SCORES_KEY: self.scores})

    def pose(self, context: Context) -> ProjectionProblem | None:
        """Return the projection of a linear model's mean probabilities. Others need no solver."""
        if self.scores is not None:
            self._compare_groups(context)
            return None
        condition = self._build_condition(context)
        claim = describe_parity(self.criterion, self.sensitive)
        return ProjectionProblem(condition, claim) if self.threshold is None else None

    def _compare_groups(self, context: Context) -> GroupComparison:
        return GroupComparison.from_sample(
            context.sample, _SENSITIVE_KEY, self.sensitive, self.criterion
        )

    def _build_condition(self, context: Context) -> ParityCondition:
        slopes, intercept = self.get_coefficients(context.sample)
        link = get_link(context.spec.loss, "loss")
        if (model := self.stored_model) and model.calibration:
            slopes = model.calibration["slope"] * slopes
            intercept = float(model.calibrate_scores(np.asarray(intercept)))
        comparison = self._compare_groups(context)
        return ParityCondition(context.sample, context.metric, comparison, slopes, intercept, link)

    def answer(self, problem: ProjectionProblem | None, context: Context) -> Answer:
        sample = context.sample
        if problem is not None:
            fair = build_model_data(context.solve(problem))
        elif self.scores is not None:
            comparison = self._compare_groups(context)
            fair = project_scores(sample, sample.roles[_SCORES_KEY], comparison, self.threshold)
        else:
            assert self.threshold is not None
            fair = project_model_decisions(self._build_condition(context), self.threshold)
        if self.threshold is not None and not np.ptp(fair.outcomes):
            context.note(
                f"Every row gets the same decision: the scores run from {fair.scores.min():.4g} to "
                f"{fair.scores.max():.4g}, and task.threshold is {self.threshold:g}."
            )
        scheme, strata = SamplingScheme.from_sample(sample), fair.comparison.strata
        pivot, null = run_parity_test(fair.outcomes, strata, scheme, context.rng("parity"))
        pivot = pivot if fair.projection else 0.0
        verdict = Verdict(fair.projection, scheme.effective_size, pivot, null, self.significance)
        if self.threshold is None and not verdict.values["reject"] and fair.has_probabilities:
            decisions = 1.0 * (fair.scores >= _USUAL_THRESHOLD)
            pivot, null = run_parity_test(decisions, strata, scheme, context.rng("parity"))
            if (p_value := null.compute_tail(pivot)) < self.significance / 5:
                context.note(
                    f"The means agree, but decisions at a probability of {_USUAL_THRESHOLD} do not "
                    f"(p = {p_value:.2g}). Set task.threshold to the cut-off that you use."
                )
        report = FairnessReport(
            fair, verdict, scheme, self.sensitive, sample.roles[_SENSITIVE_KEY], self.scores
        )
        return report.build_answer(describe_parity(self.criterion, self.sensitive))
