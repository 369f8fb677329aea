"""The task `worst_case`: stress-test a fixed model."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    Ambiguity,
    Answer,
    Context,
    Design,
    FitProblem,
    Label,
    Needs,
    Problem,
    ReweightingSet,
    Scale,
    Settled,
    Source,
    Spec,
    SpecError,
    TrimmingSet,
)
from ambiset.problems.worst_case import Model, Stress, Support, WorstCaseProblem
from ambiset_plugins.tasks.base import Formulas
from ambiset_plugins.tasks.linear_model import MODEL_KEYS, ModelTask
from ambiset_plugins.tasks.worst_case.event import parse_event
from ambiset_plugins.tasks.worst_case.report import make_answer
from ambiset_plugins.tasks.worst_case.results import WorstCaseResult
from ambiset_plugins.tasks.worst_case.segments import add_segments

_LOSSES_KEY = "task.losses"


class WorstCase(ModelTask):
    """Find a given model's largest mean loss, or an event's largest probability, over the set."""

    name = "worst_case"
    reads = MODEL_KEYS | {"cost", "ambiguity"}

    losses: Label | None = Field(
        None, description="In place of a linear model: the column that holds each row's loss."
    )
    event: Formulas = Field(
        (),
        description='In place of a model: an inequality, "bread + 2 * milk >= 300", whose largest '
        "probability to find. A list means any of several.",
    )
    support: Source | None = Field(
        None,
        description="A table of the only points that a ball may move mass to. With `losses`, it "
        "defaults to the data's own rows.",
    )

    @model_validator(mode="after")
    def _check_one_loss_source(self) -> Self:
        has_model = self.has_model or self.intercept is not None
        if sum(map(bool, (has_model, self.losses, self.event))) > 1:
            raise ValueError("give only one of a model, `losses` and `event`")
        return self

    def complete(self, spec: Spec) -> Spec:
        spec = self._complete_loss(spec)
        if isinstance(trimming := spec.ambiguity, TrimmingSet):
            if trimming.size is None:
                raise SpecError(
                    "only a fit can choose its own level", "ambiguity.level", hint="give a number"
                )
            if trimming.reference_level:
                raise SpecError(
                    "this task has no reference",
                    "ambiguity.reference_level",
                    hint="remove this key",
                )
            if self.support or (self.losses and trimming.ball):
                key = "task.support" if self.support else "ambiguity.then"
                raise SpecError("a finite support goes with a ball alone, not with trimming", key)
        elif self.support and isinstance(spec.ambiguity, ReweightingSet | None):
            raise SpecError(
                "only a transport ball moves mass to other points",
                "task.support",
                hint="set `ambiguity` to wasserstein, or remove this key",
            )
        return spec

    def _complete_loss(self, spec: Spec) -> Spec:
        if self.losses or self.event:
            data = spec.data
            unused = {"loss": spec.loss, "data.target": data.target, "data.positive": data.positive}
            for key in (key for key, value in unused.items() if value):
                raise SpecError(
                    f"`{'event' if self.event else 'losses'}` already gives each row's loss",
                    key,
                    hint="remove it, and exclude the target or list it under cost.fixed",
                )
            return spec
        if not self.has_model:
            raise SpecError(
                "give `model` (a fit's result.json), `coefficients`, `losses` or `event`", "task"
            )
        spec = super().complete(spec)
        if spec.loss is None:
            raise SpecError("`coefficients` need a loss, which says what they predict", "loss")
        if not (self.model or spec.data.target):
            raise SpecError("a model's loss needs the target; name its column", "data.target")
        return spec

    def default_scale(self, spec: Spec) -> Scale:
        return "none" if self.event else super().default_scale(spec)

    def needs(self, spec: Spec) -> Needs:
        if self.event:
            return Needs()
        if not self.losses:
            return super().needs(spec)
        needs = Needs(features="none", numbers={_LOSSES_KEY: self.losses})
        if _only_reweights(spec.ambiguity):
            return needs
        assert spec.ambiguity
        return replace(needs, features="required" if spec.ambiguity.ball else "optional")

    def pose(self, context: Context) -> WorstCaseProblem:
        spec, sample, metric = context.spec, context.sample, context.metric
        ambiguity = spec.ambiguity
        model, event = None, None
        if self.event:
            event = parse_event(self.event, sample.features)
            losses = event.compute_indicators(sample.x)
        elif self.losses:
            losses = sample.roles[_LOSSES_KEY]
        else:
            assert spec.loss is not None
            design = Design.of(
                sample, metric, robust=bool(ambiguity and ambiguity.trims), loss=spec.loss
            )
            model = Model(design, spec.loss, design.express(*self.get_coefficients(sample)))
            losses = FitProblem(design, spec.loss).compute_losses(model.beta)
        problem = WorstCaseProblem(
            sample.x, sample.y, sample.mass, losses, metric, ambiguity, model, event=event
        )
        problem = replace(problem, support=self._read_support(problem, context))
        if untrimmed := _get_untrimmed_set(ambiguity):
            untrimmed.check(_make_radius_problem(problem, untrimmed))
        if ambiguity and ambiguity.ball and ambiguity.ball.bounds:
            problem = replace(problem, box=ambiguity.ball.resolve_bounds(sample))
        return problem.over(ambiguity)

    def _read_support(self, problem: WorstCaseProblem, context: Context) -> Support | None:
        if self.support is None:
            uses_own_rows = self.losses and not _only_reweights(problem.ambiguity)
            return Support(problem.x, losses=problem.losses) if uses_own_rows else None
        needs = replace(
            self.needs(context.spec), encoding=context.sample.encoding, target_is_optional=True
        )
        points = context.inputs.read("task.support", self.support, needs)
        if points.y is not None and np.isnan(points.y).any():
            raise SpecError("give every point a target, or leave that column out", "task.support")
        if problem.event:
            return Support(points.x, losses=problem.event.compute_indicators(points.x))
        return Support(points.x, points.y, points.roles.get(_LOSSES_KEY))

    def answer(self, problem: WorstCaseProblem, context: Context) -> Answer:
        settled = _settle_ambiguity(problem, context)
        ambiguity = settled.ambiguity if settled else None
        problem = problem.over(ambiguity)
        result = WorstCaseResult(problem, context.solve(problem), context.sample, ambiguity)
        answer = make_answer(result, settled.values if settled else {}, context)
        return add_segments(answer, result, context)


def _get_untrimmed_set(ambiguity: Ambiguity | None) -> Ambiguity | None:
    return ambiguity.then if isinstance(ambiguity, TrimmingSet) else ambiguity


def _only_reweights(ambiguity: Ambiguity | None) -> bool:
    return isinstance(_get_untrimmed_set(ambiguity), ReweightingSet | None)


def _make_radius_problem(
    problem: WorstCaseProblem, ambiguity: Ambiguity
) -> FitProblem | Problem[Stress]:
    """Return the problem that a radius rule sees: the fit, if the model could be fitted."""
    model = problem.model
    if model is None or problem.support or not (model.loss.convex or model.loss.counts_errors):
        return replace(problem, ambiguity=ambiguity)
    return FitProblem(model.design, model.loss, ambiguity)


def _settle_ambiguity(problem: WorstCaseProblem, context: Context) -> Settled | None:
    ambiguity, settled = context.spec.ambiguity, None
    if untrimmed := _get_untrimmed_set(ambiguity):
        settled = untrimmed.settle(_make_radius_problem(problem, untrimmed), context)
    if not isinstance(ambiguity, TrimmingSet):
        return settled
    trimming = ambiguity.with_inner(settled.ambiguity if settled else None)
    return Settled(trimming, {"level": trimming.alpha} | (settled.values if settled else {}))
