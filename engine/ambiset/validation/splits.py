"""Run a task again on each split's training rows, and evaluate it on the held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ambiset.context import Context
from ambiset.data.sample import Sample
from ambiset.errors import AmbisetError, SolveError, SpecError, TimeLimitError
from ambiset.numerics.arrays import Array
from ambiset.problems.base import Problem
from ambiset.problems.stochastic import StochasticProblem
from ambiset.runtime.progress import track_progress
from ambiset.solving.splitter import Split, SplitInput
from ambiset.spec.model import Spec
from ambiset.task import Evaluation


@dataclass(frozen=True)
class SplitOutcome:
    name: str
    training_row_count: int
    held_out: Array
    """Indices into the sample."""
    held_out_mass: Array
    """Each held-out row's mass in the whole sample."""
    values: dict[str, Any]
    """Those of the answer on the training rows."""
    evaluation: Evaluation
    baseline: Evaluation | None
    """None if the spec with no ambiguity has no solution."""


@dataclass(frozen=True)
class Validation:
    spec: Spec
    sample: Sample
    outcomes: list[SplitOutcome]


def list_validation_splits(problem: Problem[Any] | None, context: Context) -> list[Split]:
    """Return the splits of the spec's `validation`, or raise SpecError if the task has none."""
    task, splitter = context.spec.task, context.spec.validation
    if splitter is None:
        return []
    is_robust_optimization = isinstance(problem, StochasticProblem) and "ambiguity" in task.reads
    if len(context.samples) > 1 or not (is_robust_optimization or "validation" in task.reads):
        raise SpecError(
            f"the task '{task.name}' does not use this key", "validation", hint="remove it"
        )
    return context.list_splits(splitter, "validation")


def evaluate_splits(spec: Spec, context: Context, splits: list[Split]) -> Validation:
    """`spec` is not bound to the data, so each split resolves its own thresholds and radii."""
    robust = _SplitRunner(spec, context)
    baseline = _SplitRunner(spec.model_copy(update={"ambiguity": None}), context)
    assert context.dataset is not None
    rows = SplitInput(context.sample, context.dataset, "validation")
    outcomes = []
    has_baseline = True
    for split in track_progress(splits, "Validating"):
        try:
            training, held_out = _build_samples(split, rows, spec)
            values, evaluation = robust.run_split(training, held_out)
        except TimeLimitError:
            raise
        except AmbisetError as error:
            raise error.with_outer_location(f"validation, split '{split.name}'") from None
        baseline_evaluation = evaluation
        if spec.ambiguity and has_baseline:
            try:
                _, baseline_evaluation = baseline.run_split(training, held_out)
            except TimeLimitError:
                raise
            except (SolveError, SpecError) as error:
                has_baseline = False
                context.note(
                    f"There is no baseline, as the spec with no ambiguity fails in the split "
                    f"'{split.name}': {error.cause}."
                )
        mass = split.held_out_mass
        outcomes.append(
            SplitOutcome(
                split.name,
                len(training.rows),
                split.held_out,
                context.sample.mass[split.held_out] if mass is None else mass,
                values,
                evaluation,
                baseline_evaluation if has_baseline else None,
            )
        )
    return Validation(spec, context.sample, outcomes)


@dataclass
class _SplitRunner:
    """Runs one spec on each split. In a backtest, its task continues from the previous answer."""

    spec: Spec
    main_context: Context

    def run_split(self, training: Sample, held_out: Sample) -> tuple[dict[str, Any], Evaluation]:
        spec, main = self.spec, self.main_context
        context = Context(
            spec, main.registry, inputs=main.inputs, dataset=main.dataset, samples=[training]
        )
        context.guarantees, context.solvers_used = main.guarantees, main.solvers_used
        problem = spec.task.pose(context)
        answer = spec.task.answer(problem, context)
        context.guarantees.add(answer.guarantee)
        held_out_context = context.with_sample(held_out)
        held_out_context.spec = context.spec.model_copy(update={"ambiguity": None})
        evaluation = spec.task.evaluate_answer(problem, answer, held_out_context)
        if spec.validation and spec.validation.is_sequential:
            self.spec = spec.model_copy(update={"task": spec.task.continue_from(answer)})
        return answer.values, evaluation


def _build_samples(split: Split, rows: SplitInput, spec: Spec) -> tuple[Sample, Sample]:
    """Encode both sets from the raw table, with everything fitted on the training rows alone."""
    training, held_out = rows.table_indices[split.training], rows.table_indices[split.held_out]
    lookback = spec.task.lookback_rows
    # A training row whose predecessor is held out is lost, since it would depend on that row.
    training_sources = np.union1d(
        training, np.setdiff1d(_add_lookback(training, lookback), held_out)
    )
    samples = rows.dataset.split(training_sources, _add_lookback(held_out, lookback))
    training_sample, held_out_sample = map(spec.task.prepare_sample, samples)
    return (
        _select_rows(training_sample, rows.sample, split.training, split.training_mass),
        _select_rows(held_out_sample, rows.sample, split.held_out, split.held_out_mass),
    )


def _add_lookback(indices: Array, lookback: int) -> Array:
    return np.unique(np.maximum(np.subtract.outer(indices, np.arange(lookback + 1)), 0))


def _select_rows(sample: Sample, whole: Sample, indices: Array, mass: Array | None) -> Sample:
    """Keep the rows of `sample` that are `indices` of `whole`, with the part `mass` of each."""
    is_selected = np.isin(sample.rows, whole.rows[indices])
    if not is_selected.all():
        sample = sample.take(np.flatnonzero(is_selected))
    if mass is None or sample.counts is None:
        return sample
    fractions = (mass / whole.mass[indices])[np.isin(whole.rows[indices], sample.rows)]
    counts = sample.counts * fractions
    return replace(sample, counts=counts, mass=counts / counts.sum())
