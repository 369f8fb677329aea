"""The task `optimize`: choose a decision against a piecewise linear loss, or evaluate one."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    Answer,
    Array,
    Context,
    DataError,
    DecisionLoss,
    Evaluation,
    Needs,
    Scale,
    SolveError,
    Spec,
    SpecError,
    TrimmingSet,
    WeightedSample,
    format_names,
)
from ambiset.problems.decision import DecisionModel, DecisionProblem
from ambiset_plugins.tasks.base import BuiltinTask, Formulas
from ambiset_plugins.tasks.optimize.model import ModelBuilder, broadcast_option
from ambiset_plugins.tasks.optimize.options import (
    ChanceConstraint,
    Name,
    Numbers,
    Parameter,
    RecourseVariable,
    Variable,
)

_DEFAULT_TAIL = 0.05


class Optimize(BuiltinTask):
    """Choose variables that minimise the worst-case risk of a formula, under constraints."""

    name = "optimize"
    reads = frozenset({"loss", "cost", "ambiguity"})
    requires = frozenset({"loss"})

    parameters: dict[Name, Parameter] = Field(
        {},
        description="{name: a number, nested lists, {column: number}, or a file's path}: constants "
        "for formulas.",
    )
    variables: dict[Name, Variable] = Field(
        {}, description="{name: {size, min, max, integer}}: what is chosen before `x` is seen."
    )
    recourse: dict[Name, RecourseVariable] = Field(
        {}, description="{name: {size, min, max}}: what is chosen after `x` is seen."
    )
    constraints: Formulas = Field(
        (),
        description="Formulas with <=, >= or ==. One that has `x` or a recourse variable applies "
        "to every outcome.",
    )
    chance_constraints: tuple[ChanceConstraint, ...] = Field(
        (), description="[{constraint, probability}]: each must hold for every distribution."
    )
    risk: Literal["mean", "cvar"] = Field(
        "mean", description="What to minimise: the worst-case mean of the loss, or its CVaR."
    )
    tail: float | None = Field(
        None,
        gt=0,
        le=1,
        description="With `risk: cvar`, the fraction of worst outcomes to average. Default: 0.05.",
    )
    decision: dict[str, Numbers] | None = Field(
        None, description="{variable: value}: evaluate this decision, and choose nothing."
    )

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if not self.variables:
            raise ValueError("declare what to choose, as in `variables: {order: {min: 0}}`")
        if self.tail and self.risk != "cvar":
            raise ValueError("`tail` is for `risk: cvar`; set that, or remove it")
        if self.decision is not None and self.decision.keys() != self.variables.keys():
            raise ValueError(f"`decision` needs exactly the keys {format_names(self.variables)}")
        return self

    def default_scale(self, spec: Spec) -> Scale:
        return "none"

    def complete(self, spec: Spec) -> Spec:
        if spec.loss and not isinstance(spec.loss, DecisionLoss):
            raise SpecError(
                f"'{spec.loss.name}' is a loss of a model's predictions",
                "loss",
                hint="use `{type: formula, expression: ...}`",
            )
        if self.chance_constraints and isinstance(trimming := spec.ambiguity, TrimmingSet):
            if trimming.size is None:
                raise SpecError(
                    "chance constraints need a given level", "ambiguity.level", hint="give a number"
                )
            if trimming.then and not trimming.then.ball:
                raise SpecError(
                    "with chance constraints, only a Wasserstein ball can follow a trimming",
                    "ambiguity.then",
                )
        return spec

    def needs(self, spec: Spec) -> Needs:
        return Needs(infers_time=True, accepts_imputation=False)

    def pose(self, context: Context) -> DecisionProblem:
        from ambiset_plugins.algorithms.decisions.evaluator import ModelEvaluator

        sample, ambiguity = context.sample, context.spec.ambiguity
        if text_columns := list(sample.encoding.levels):
            raise DataError(
                f"{format_names(text_columns)} holds text, and `x` takes only numbers",
                location=sample.origin,
                hint="name it as data.time or data.id, or exclude it",
            )
        model = self._build_model(context)
        rows = WeightedSample(sample.x, sample.mass, sample.counts)
        ball = ambiguity.ball if ambiguity else None
        problem = DecisionProblem(
            model,
            ModelEvaluator(model, sample.x),
            rows,
            sample.features,
            context.metric,
            tail=1.0 if self.risk == "mean" else self.tail or _DEFAULT_TAIL,
            box=ball.resolve_bounds(sample)[:, :-1] if ball and ball.bounds else None,
        ).over(ambiguity)
        if self.chance_constraints and isinstance(ambiguity, TrimmingSet):
            problem = replace(problem, chance_trimming=(rows, ambiguity.alpha))
        problem.check()
        self._read_given_decision(problem)
        return problem

    def _build_model(self, context: Context) -> DecisionModel:
        assert isinstance(context.spec.loss, DecisionLoss)
        builder = ModelBuilder(self.parameters, context.sample)
        for name, options in (*self.variables.items(), *self.recourse.items()):
            builder.declare_variable(name, options)
        return builder.build_model(context.spec.loss, self.constraints, self.chance_constraints)

    def _read_given_decision(self, problem: DecisionProblem) -> Array | None:
        if self.decision is None:
            return None
        variables = problem.model.variables
        parts = [
            broadcast_option(self.decision[name], variables[name].shape, f"task.decision.{name}")
            for name in self.variables
        ]
        if not np.isfinite(point := np.concatenate(parts)).all():
            raise SpecError("expected finite numbers", "task.decision")
        return point

    def answer(self, problem: DecisionProblem, context: Context) -> Answer:
        from ambiset_plugins.algorithms.decisions.evaluator import get_evaluator
        from ambiset_plugins.tasks.optimize.report import DecisionReport

        values: dict[str, Any] = {"radius": 0.0}
        start = None
        if ambiguity := context.spec.ambiguity:
            settled = ambiguity.settle(problem, context)
            problem, start = problem.over(settled.ambiguity), settled.start
            values |= settled.values
        if (point := self._read_given_decision(problem)) is None:
            solution = context.solve(problem, start)
            return DecisionReport(problem, solution.point, solution, context).make_answer(values)
        if violations := get_evaluator(problem).list_violations(problem, point, False):
            raise SolveError(
                f"task.decision violates {'; '.join(violations)}",
                hint="change the decision, or remove the constraint",
            )
        return DecisionReport(problem, point, None, context).make_answer(values)

    def evaluate_answer(self, problem: Any, answer: Answer, held_out: Context) -> Evaluation:
        from ambiset_plugins.tasks.optimize.held_out import evaluate_decision

        point = answer.solution.point if answer.solution else self._read_given_decision(problem)
        assert point is not None
        return evaluate_decision(self.pose(held_out), point, bool(self.recourse))

    def compute_metrics(self, evaluation: Evaluation, mass: Array, spec: Spec) -> dict[str, float]:
        return {key: float(mass @ holds) for key, holds in evaluation.outputs.items()}
