"""Fit a linear model."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from ambiset import (
    Answer,
    Array,
    Context,
    Design,
    Evaluation,
    FitProblem,
    FittedModel,
    Names,
    Needs,
    Penalty,
    ReweightingSet,
    Spec,
    SpecError,
    TransportBall,
    TrimmingSet,
)
from ambiset.problems.fit import SEPARABLE_RIDGE, LinearModelProblem
from ambiset_plugins.algorithms.multinomial.problem import MultinomialProblem
from ambiset_plugins.costs.norm import Norm
from ambiset_plugins.level_rules.penalised import choose_feature_set
from ambiset_plugins.radius_rules.auto import AutoRadius
from ambiset_plugins.radius_rules.cross_validation import CrossValidation
from ambiset_plugins.statistics.metrics import Metrics
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.fit.held_out import compute_prediction_metrics, evaluate_model
from ambiset_plugins.tasks.fit.notes import iter_notes
from ambiset_plugins.tasks.fit.report import build_exhibits, build_figures, format_headline
from ambiset_plugins.tasks.fit.results import FitResult
from ambiset_plugins.tasks.linear_model import MODEL_KEYS


class Fit(BuiltinTask):
    """Fit a linear model that holds up over the ambiguity set."""

    name = "fit"
    reads = MODEL_KEYS | {"cost", "ambiguity", "data.cluster", "transforms"}
    requires = frozenset({"loss", "data.target"})
    accepts_multiclass = True

    fit_intercept: bool = Field(True, description="Whether the model has an intercept.")
    penalty: Penalty = Field(
        default_factory=Penalty,
        description="{l1, l2}: adds l1·‖s∘θ‖₁ + l2·‖s∘θ‖₂², with s the cost's scales.",
    )
    feature_sets: tuple[Names, ...] | None = Field(
        None, min_length=1, description="Lists of columns, of which `level: penalised` picks one."
    )

    def complete(self, spec: Spec) -> Spec:
        assert spec.loss is not None
        if spec.loss.counts_errors and self.penalty:
            raise SpecError(
                f"'{spec.loss.name}' does not depend on the slopes' size, so a penalty would only "
                "shrink them to 0",
                "task.penalty",
                hint="remove it",
            )
        if spec.loss.target_kind == "classes" and _is_penalised(spec):
            raise SpecError(
                "'penalised' needs two classes", "ambiguity.level", hint="use 'auto' or a number"
            )
        if self.feature_sets and not _is_penalised(spec):
            raise SpecError(
                "only `level: penalised` chooses among them",
                "task.feature_sets",
                hint="add `ambiguity: {type: trimming, level: penalised}`, or sweep data.features",
            )
        if self.feature_sets and spec.data.features is None and not spec.data.exclude:
            union = tuple(dict.fromkeys(name for names in self.feature_sets for name in names))
            data = spec.data.model_copy(update={"features": union})
            spec = spec.model_copy(update={"data": data})
        if _may_become_separable(spec) and not self.penalty:
            task = self.model_copy(update={"penalty": SEPARABLE_RIDGE})
            return spec.model_copy(update={"task": task})
        return spec

    def needs(self, spec: Spec) -> Needs:
        return replace(
            super().needs(spec),
            features="optional" if self.fit_intercept else "required",
            accepts_sparse=_has_sparse_method(spec),
        )

    def pose(self, context: Context) -> LinearModelProblem:
        loss, ambiguity = context.spec.loss, context.spec.ambiguity
        assert loss is not None
        is_robust = loss.counts_errors or bool(ambiguity and ambiguity.trims)
        design = Design.of(context.sample, context.metric, self.fit_intercept, is_robust, loss)
        problem: LinearModelProblem = FitProblem(design, loss, penalty=self.penalty)
        if loss.target_kind == "classes":
            class_count = len(context.sample.encoding.classes)
            problem = MultinomialProblem(
                design, loss, penalty=self.penalty, class_count=class_count
            )
        problem = problem.over(ambiguity)
        problem.check()
        return problem

    def answer(self, problem: LinearModelProblem, context: Context) -> Answer:
        sample, metric, ambiguity = context.sample, context.metric, context.spec.ambiguity
        values: dict[str, Any] = {}
        start = None
        if _is_penalised(context.spec):
            assert isinstance(problem, FitProblem)
            selection = choose_feature_set(problem, self.feature_sets, context)
            sample, metric, problem = selection.sample, selection.metric, selection.problem
            ambiguity, values, start = problem.ambiguity, selection.values, selection.start
        if ambiguity:
            settled = ambiguity.settle(problem, context)
            ambiguity, values = settled.ambiguity, settled.values | values
            start = start or settled.start
        problem = problem.over(ambiguity)
        solution = context.solve(problem, start)
        result = FitResult(problem, solution, ambiguity, sample, metric, context)
        for note in iter_notes(result):
            context.note(note)
        if _may_become_separable(context.spec) and self.penalty == SEPARABLE_RIDGE:
            context.note(
                "Trimming can leave the classes separable, so the fit has the penalty "
                f"l2: {SEPARABLE_RIDGE.l2:g}."
            )
        values = result.build_values(values)
        return Answer(
            format_headline(result),
            values,
            solution,
            build_exhibits(result, values),
            {"rows": result.build_rows_table},
            build_figures(result),
            problem.assess_risk(solution.point),
        )

    def evaluate_answer(self, problem: Any, answer: Answer, held_out: Context) -> Evaluation:
        assert held_out.spec.loss is not None
        model = FittedModel.from_values(answer.values, self.dump())
        return evaluate_model(model, held_out.spec.loss, held_out.sample)

    def compute_metrics(self, evaluation: Evaluation, mass: Array, spec: Spec) -> Metrics:
        assert spec.loss is not None
        return compute_prediction_metrics(evaluation, mass, spec.loss)


def _has_sparse_method(spec: Spec) -> bool:
    """Return whether every step of this fit can work on a sparse matrix of features."""
    loss, ambiguity = spec.loss, spec.ambiguity
    if not (loss and loss.convex and loss.target_kind != "classes" and isinstance(spec.cost, Norm)):
        return False
    if isinstance(ambiguity, TransportBall):
        is_sparse_rule = isinstance(ambiguity.radius, AutoRadius | CrossValidation)
        return not ambiguity.bounds and (ambiguity.size is not None or is_sparse_rule)
    return ambiguity is None or isinstance(ambiguity, ReweightingSet)


def _is_penalised(spec: Spec) -> bool:
    return isinstance(spec.ambiguity, TrimmingSet) and spec.ambiguity.level == "penalised"


def _may_become_separable(spec: Spec) -> bool:
    trimming, loss = spec.ambiguity, spec.loss
    is_trimmed = isinstance(trimming, TrimmingSet) and trimming.level != 0 and not trimming.ball
    return bool(is_trimmed and loss and loss.is_margin and not loss.counts_errors)
