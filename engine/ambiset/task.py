"""Tasks, which pose problems and present their solutions in the user's terms.

A `Spec` holds a task and a `Context` holds a spec, so this module imports neither: those
parameters are annotated `Any` here, and with their real classes in a subclass.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl

from ambiset.data.overview import TableOverview
from ambiset.data.sample import Needs, Sample, Scale
from ambiset.errors import SpecError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.design import compute_exposure_offset
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component
from ambiset.problems.base import Guarantee, Problem, Solution
from ambiset.problems.fit import LinearModelProblem
from ambiset.problems.stochastic import StochasticProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Exhibit:
    """A small table of the summary. Without a header, each row is a label and a value."""

    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()
    title: str = ""
    follows_figures: bool = False
    """Whether the report shows it after the figures."""


@dataclass(frozen=True)
class Figure:
    """A figure of the report, drawn only if a report is written."""

    title: str
    draw: Callable[[Axes], object]
    height: float = 4.0
    """In inches."""


@dataclass(frozen=True)
class Answer:
    """A task's output. The engine adds row counts, scales, the positive class and provenance."""

    headline: str
    """The answer, in a sentence."""
    values: dict[str, Any]
    solution: Solution[Any] | None = None
    """That of the main problem."""
    exhibits: Sequence[Exhibit | Callable[[], Exhibit]] = ()
    """A function is called only if the summary is shown."""
    tables: Mapping[str, Callable[[], pl.DataFrame]] = field(default_factory=dict)
    """Each is built on first access."""
    figures: Sequence[Figure] = ()
    guarantee: Guarantee = "exact"
    """That of the task's own steps. The result has the weakest of this and the solutions'."""


@dataclass(frozen=True)
class Evaluation:
    """How an answer performs on the held-out rows of one split. Each array has a value per row."""

    losses: Array
    outputs: Mapping[str, Array] = field(default_factory=dict)
    """What `Task.compute_metrics` needs besides the losses, such as predictions."""
    build_table: Callable[[], pl.DataFrame] | None = None
    """Builds the task's columns of the table `held_out`, such as `prediction`."""


class Task(Component):
    """A run calls `complete`, `needs`, `pose` and `answer`.

    The commands `validate` and `explain` skip `answer`. With `validation`, the engine calls `pose`
    and `answer` again on each split's training rows, and then `evaluate_answer`.
    """

    kind = "task"

    reads: ClassVar[frozenset[str]] = frozenset()
    """The optional keys that the task uses, of `loss`, `cost`, `ambiguity`, `reference`,
    `validation`, `data.target`, `data.positive`, `data.group`, `data.cluster` and
    `data.exposure`. A spec that gives another is refused. A task that reads `ambiguity` and poses
    a `StochasticProblem` takes `validation` without listing it."""
    requires: ClassVar[frozenset[str]] = frozenset()
    """The dotted keys that a spec must give. `cost` has a default."""
    ambiguities: ClassVar[tuple[type[Ambiguity], ...]] = (Ambiguity,)
    accepts_multiclass: ClassVar[bool] = False
    """Whether it takes a loss with a score for each class."""

    @classmethod
    def example(cls) -> Path | None:
        """Return a commented spec that runs. `ambiset init` copies it and the files it names."""
        return None

    @classmethod
    def suggest_spec(cls, table: TableOverview) -> dict[str, Any]:
        """Return the entries of a spec for a user's table, for `ambiset init --data`.

        A `Commented` value is written with its comment. The default gives each column a role, and
        leaves any other required key, such as `loss`, for the user to add.
        """
        target = None
        if "data.target" in cls.requires or (table.target and "data.target" in cls.reads):
            target = table.select_target()
        entries = {"task": cls.name, "data": table.build_data_entry(target=target)}
        if table.reference_path or "reference" in cls.requires:
            entries["reference"] = {"path": table.reference_path or table.path, "missing": "drop"}
        return entries

    def complete(self, spec: Any) -> Any:
        """Return the spec with this task's defaults. Raise SpecError if its keys conflict."""
        return spec

    def needs(self, spec: Any) -> Needs:
        """Return how to read `context.sample`. By default, the loss determines the target."""
        if spec.loss is None:
            return Needs()
        if spec.data.positive and not spec.loss.is_margin:
            raise SpecError(
                f"'{spec.loss.name}' is a regression loss, with no classes", "data.positive"
            )
        if spec.loss.target_kind == "classes" and not self.accepts_multiclass:
            raise SpecError(
                f"'{self.name}' needs one score for each row, and '{spec.loss.name}' has several",
                "loss",
                hint="use `logistic` with data.positive",
            )
        if spec.loss.target_kind == "classes" and spec.data.positive:
            raise SpecError(
                f"'{spec.loss.name}' fits every class", "data.positive", hint="remove this key"
            )
        return Needs(target=spec.loss.target_kind, baseline=True)

    def prepare_sample(self, sample: Sample) -> Sample:
        """Convert the loaded rows to `context.sample`, such as prices to returns.

        A row of the output may depend only on itself and the `lookback_rows` before it.
        """
        return sample

    @property
    def lookback_rows(self) -> int:
        """How many preceding rows `prepare_sample` needs to produce a row."""
        return 0

    def default_scale(self, spec: Any) -> Scale:
        """Return the meaning of `scale: auto`."""
        return "robust" if spec.ambiguity and spec.ambiguity.trims else "standard"

    def pose(self, context: Any) -> Problem[Any] | None:
        """Check the data and return the main problem, without solving or any heavy import."""
        return None

    def answer(self, problem: Any, context: Any) -> Answer:
        """Solve what `pose` returned, through `context.solve`."""
        raise NotImplementedError

    def evaluate_answer(self, problem: Any, answer: Answer, held_out: Any) -> Evaluation:
        """Evaluate `answer`, which solved `problem`, on the rows of the context `held_out`.

        The default poses the problem on those rows and takes its losses at the solution. Override
        it if the meaning of a point depends on the rows, as standardised coefficients do.
        """
        if answer.solution is None or not isinstance(problem, StochasticProblem):
            raise SpecError(
                f"the task '{self.name}' chose nothing that held-out rows could score",
                "validation",
                hint="remove this key",
            )
        point = answer.solution.point
        if isinstance(problem, LinearModelProblem):
            (slopes, intercept), sample = problem.restore_point(point), held_out.sample
            scores = sample.x @ slopes.T + intercept + compute_exposure_offset(sample, problem.loss)
            return Evaluation(problem.loss.compute_losses(sample.y, scores))
        held_out_problem = self.pose(held_out)
        assert isinstance(held_out_problem, StochasticProblem)
        return Evaluation(held_out_problem.compute_losses(point))

    def compute_metrics(
        self, evaluation: Evaluation, mass: Array, spec: Any
    ) -> Mapping[str, float | None]:
        """Return the task's own scores of held-out rows, of one split or of all of them."""
        return {}

    def continue_from(self, answer: Answer) -> Self:
        """Return the task for the next split of a backtest, such as with the holdings so far."""
        return self
