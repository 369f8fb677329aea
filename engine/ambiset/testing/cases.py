"""Small runs on which the checks exercise a component."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ambiset.context import Context
from ambiset.errors import SpecError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import Ball, TransportBall
from ambiset.model.loss import Loss, ScoreLoss
from ambiset.plugin.registry import Registry
from ambiset.problems.base import Problem, Solution
from ambiset.runner import load_context, resolve_spec
from ambiset.spec.document import Document
from ambiset.task import Task
from ambiset.testing.assertions import build_registry


@dataclass(frozen=True)
class Case:
    document: Document
    in_memory: tuple[Any, Any] = (None, None)

    def make_context(self, registry: Registry, kind: type[Context] = Context) -> Context:
        in_memory = dict(zip(("data", "reference"), self.in_memory, strict=True))
        spec = resolve_spec(self.document, registry, in_memory)
        return load_context(spec, registry, in_memory, kind)


def make_fit_case(loss: Loss, rows: int = 40, **entries: Any) -> Case:
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, 3)) * [1.0, 5.0, 0.2] + [0.0, 10.0, 1.0]
    y = x @ [1.0, -0.2, 0.0] + 2 + 1.5 * rng.normal(size=rows)
    columns = {f"x{j}": column for j, column in enumerate(x.T)}
    if loss.target_kind == "classes":
        columns["y"] = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    elif isinstance(loss, ScoreLoss):
        columns["y"] = loss.compute_predictions(y / 4)
    else:
        columns["y"] = y > 0 if loss.is_margin else y
    if isinstance(ambiguity := entries.get("ambiguity"), Ambiguity):
        columns |= dict.fromkeys(ambiguity.label_columns.values(), np.arange(rows) % 3)
    spec = {"task": "fit", "data": {"target": "y"}, "loss": loss, **entries}
    return Case(Document(spec), (columns, None))


def resolve_on_example(loss: Loss) -> Loss:
    """Return the loss with its data-dependent options resolved on the sample of `make_fit_case`."""
    return make_fit_case(loss).make_context(build_registry(loss)).spec.loss or loss


def build_default_components(registry: Registry, kind: type[Any]) -> list[Any]:
    """Return an instance of each component of `kind` that has no required option."""
    return [
        cls.model_validate({}, context={"registry": registry})
        for cls in registry.of_kind(kind)
        if not any(option.is_required() for option in cls.model_fields.values())
    ]


def iter_decision_cases(reweighting_sets: list[Ambiguity]) -> Iterator[Case]:
    """Yield a newsvendor and its variants over each kind of set, and portfolios."""
    rng = np.random.default_rng(3)
    demand, returns = rng.uniform(5, 95, (12, 2)), rng.normal(0.005, [0.01, 0.02, 0.04], (30, 3))
    ball = {"type": "wasserstein", "radius": 8}
    boxed = ball | {"bounds": {"x0": [0, 100], "x1": [0, 100]}}
    newsvendor = "sum(order) - [3, 4] @ minimum(order, x)"
    two_stage = {
        "recourse": {"sold": {"size": 2}},
        "constraints": ["sold <= order", "sold <= x", "sum(sold) <= 110"],
    }
    chance = {"chance_constraints": [{"constraint": "order >= x", "probability": 0.5}]}
    variants: list[tuple[dict[str, Any], str, Any, tuple[float, float]]] = [
        ({}, newsvendor, None, (2, 2)),
        ({"constraints": ["sum(order) <= 90"]}, newsvendor, ball, (2, 2)),
        ({}, newsvendor, boxed | {"radius": 60}, (1, 1)),
        ({"risk": "cvar", "tail": 0.25}, newsvendor, ball, (np.inf, np.inf)),
        ({"variables": {"order": {"size": 2, "integer": True}}}, newsvendor, ball, (1, 1)),
        (two_stage, "sum(order) - [3, 4] @ sold", boxed, (1, 1)),
        (chance, "sum(order)", ball, (1, 1)),
        *(({}, newsvendor, ambiguity, (2, 2)) for ambiguity in reweighting_sets[:1]),
    ]
    for options, expression, ambiguity, (norm, order) in variants:
        spec = {
            "task": {"type": "optimize", "variables": {"order": {"size": 2, "min": 0}}, **options},
            "loss": {"type": "formula", "expression": expression},
            "cost": {"norm": norm, "order": order} if isinstance(ambiguity, dict) else None,
            "ambiguity": ambiguity,
        }
        yield Case(Document(spec), (demand, None))
    for risk, ambiguity in product(("variance", "cvar"), (None, ball | {"radius": 0.002})):
        spec = {"task": {"type": "portfolio", "risk": risk}, "ambiguity": ambiguity}
        yield Case(Document(spec), (returns, None))


def iter_standard_cases(registry: Registry) -> Iterator[Case]:
    """Yield fits with every loss and set, transport, a test, decisions, and each task's example."""
    ball, trimming = {"type": "wasserstein", "radius": 0.1}, {"type": "trimming", "level": 0.125}
    others = [
        a.with_size(0.1) if isinstance(a, Ball) else a
        for a in build_default_components(registry, Ambiguity)
        if not (a.trims or isinstance(a, TransportBall))
    ]
    for loss in build_default_components(registry, Loss):
        yield from (make_fit_case(loss, ambiguity=ambiguity) for ambiguity in (None, *others))
        yield make_fit_case(loss, rows=8, ambiguity=trimming)
        for norm, order in ((2.0, 2.0), (2.0, 1.0), (np.inf, 2.0), (1.0, np.inf)):
            yield make_fit_case(loss, cost={"norm": norm, "order": order}, ambiguity=ball)
    rng = np.random.default_rng(2)
    for width, order, ambiguity in product((1, 3), (1, 2, np.inf), (None, trimming)):
        spec = {"task": "distance", "cost": {"order": order}, "ambiguity": ambiguity}
        yield Case(Document(spec), (rng.normal(size=(20, width)), rng.normal(size=(13, width))))
        yield Case(
            Document(spec | {"reference": {"distribution": "normal", "mean": 0, "sd": 1}}),
            (rng.normal(size=(9, width)), None),
        )
    mean_test = {"task": {"type": "profile_test", "mean": [0.0, 0.0]}}
    yield Case(Document(mean_test), (rng.normal(size=(20, 2)), None))
    yield from iter_decision_cases(others)
    for task in registry.of_kind(Task):
        if example := task.example():
            yield Case(Document.open(example))


class _ProblemCaptured(BaseException):
    """Ends a run early. It is not an Exception, so that no handler in the run catches it."""


class _CapturingContext(Context):
    """A context that stops its run at the first problem of one of `problem_classes`."""

    problem_classes: tuple[type, ...] = ()

    def solve[Point](self, problem: Problem[Point], *options: Any, **named: Any) -> Solution[Point]:
        if isinstance(problem, self.problem_classes):
            raise _ProblemCaptured(problem)
        return super().solve(problem, *options, **named)


def capture_problem(
    case: Case, registry: Registry, kinds: tuple[type, ...], search: bool
) -> tuple[Any, Context] | None:
    """Return the first such problem: the main one or, with `search`, any that the run solves."""
    try:
        context = case.make_context(registry, _CapturingContext)
        assert isinstance(context, _CapturingContext)
        context.problem_classes = kinds
        main = context.spec.task.pose(context)
        if search or isinstance(main, kinds):
            context.spec.task.answer(main, context)
    except _ProblemCaptured as captured:
        return captured.args[0], case.make_context(registry)
    except SpecError:  # a combination that makes no sense, such as a loss too steep for the order
        pass
    return None
