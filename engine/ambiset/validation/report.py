"""The values, text, tables and figure of a validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ambiset.data.sample import Sample
from ambiset.numerics.arrays import Array
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.problems.base import Problem
from ambiset.problems.stochastic import StochasticProblem
from ambiset.result.result import tabulate_values
from ambiset.result.serialization import to_json_compatible
from ambiset.result.summary import format_value
from ambiset.spec.requirements import flatten_values
from ambiset.task import Answer, Evaluation, Exhibit, Figure
from ambiset.validation.splits import SplitOutcome, Validation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINE_PREFIX = "baseline_"
_SIZE_KEYS = ("radius", "level")
_UNLISTED_KEYS = ("model", "scales", "trimmed_rows")
_MAX_TICK_COUNT = 8


def add_validation(answer: Answer, validation: Validation, problem: Problem[Any] | None) -> Answer:
    """Return `answer` with `values.validation`, and the validation's tables and text."""
    measure = problem.risk_measure if isinstance(problem, StochasticProblem) else RiskMeasure()
    outcomes = validation.outcomes
    scores = _compute_scores(validation, outcomes, measure)
    values = scores | _estimate_standard_errors(validation, measure)
    values["split_count"] = len(outcomes)
    values["rows_scored"] = len(np.unique(np.concatenate([o.held_out for o in outcomes])))
    tables = {
        "splits": partial(_build_splits_table, validation, measure),
        "split_values": partial(_build_split_values_table, outcomes),
        "held_out": partial(_build_held_out_table, validation),
    }
    has_baseline = bool(validation.spec.ambiguity) and values["baseline_mean_loss"] is not None
    figure = Figure("Held-out loss in each split", partial(_draw_splits, outcomes, has_baseline))
    return replace(
        answer,
        headline=f"{answer.headline} {_format_sentence(values, has_baseline, measure)}",
        values=answer.values | {"validation": values},
        exhibits=[
            *(answer.exhibits or [tabulate_values(answer.values)]),
            _build_exhibit(scores, has_baseline, measure),
        ],
        tables={**answer.tables, **tables},
        figures=[*answer.figures, figure] if len(outcomes) > 1 else answer.figures,
    )


def _pool_evaluations(evaluations: Sequence[Evaluation | None]) -> Evaluation | None:
    present = [evaluation for evaluation in evaluations if evaluation]
    if len(present) < len(evaluations):
        return None
    outputs = {key: np.concatenate([e.outputs[key] for e in present]) for key in present[0].outputs}
    return Evaluation(np.concatenate([evaluation.losses for evaluation in present]), outputs)


def _pool_mass(outcomes: Sequence[SplitOutcome]) -> Array:
    mass = np.concatenate([outcome.held_out_mass for outcome in outcomes])
    return np.asarray(mass / mass.sum())


def _compute_scores(
    validation: Validation, outcomes: Sequence[SplitOutcome], measure: RiskMeasure
) -> dict[str, Any]:
    """Score the pooled held-out rows of `outcomes`, for the spec and then for its baseline."""
    mass, spec = _pool_mass(outcomes), validation.spec

    def score_rows(evaluation: Evaluation | None) -> dict[str, Any]:
        if evaluation is None:
            return {}
        scores = {"mean_loss": float(mass @ evaluation.losses)}
        if measure.has_threshold:
            is_finite = np.isfinite(evaluation.losses).all()
            scores["risk"] = measure.compute_risk(evaluation.losses, mass) if is_finite else np.inf
        return scores | dict(spec.task.compute_metrics(evaluation, mass, spec))

    scores = score_rows(_pool_evaluations([outcome.evaluation for outcome in outcomes]))
    baseline = score_rows(_pool_evaluations([outcome.baseline for outcome in outcomes]))
    return scores | {f"{_BASELINE_PREFIX}{key}": baseline.get(key) for key in scores}


def _estimate_standard_errors(validation: Validation, measure: RiskMeasure) -> dict[str, Any]:
    """Return each paired difference from the baseline, and its standard error.

    The risk is the mean of its terms at the optimal threshold, whose own error is second order.
    """
    outcomes, splitter = validation.outcomes, validation.spec.validation
    robust = _pool_evaluations([outcome.evaluation for outcome in outcomes])
    baseline = _pool_evaluations([outcome.baseline for outcome in outcomes])
    assert splitter and robust
    sample = _pool_samples(validation)
    split_indices = np.repeat(np.arange(len(outcomes)), [len(o.held_out) for o in outcomes])
    measures = {"": RiskMeasure()} | ({"risk_": measure} if measure.has_threshold else {})
    values: dict[str, float | None] = {}
    for prefix, each in measures.items():
        values |= {f"{prefix}difference": None, f"{prefix}standard_error": None}
        if baseline and np.isfinite([robust.losses, baseline.losses]).all():
            terms, baseline_terms = (
                each.compute_terms(losses, each.compute_threshold(losses, sample.mass))
                for losses in (robust.losses, baseline.losses)
            )
            values[f"{prefix}difference"] = float(sample.mass @ (terms - baseline_terms))
            values[f"{prefix}standard_error"] = splitter.estimate_standard_error(
                terms - baseline_terms, sample, split_indices
            )
    return values


def _pool_samples(validation: Validation) -> Sample:
    """Return the held-out rows of every split, without their features."""
    sample, outcomes = validation.sample, validation.outcomes
    indices = np.concatenate([outcome.held_out for outcome in outcomes])
    pooled = replace(sample, x=sample.x[:, :0]).take(indices)
    fractions = np.concatenate([o.held_out_mass for o in outcomes]) / sample.mass[indices]
    counts = None if pooled.counts is None else pooled.counts * fractions
    return replace(pooled, mass=_pool_mass(outcomes), counts=counts)


def _format_sentence(values: dict[str, Any], has_baseline: bool, measure: RiskMeasure) -> str:
    key, prefix = ("risk", "risk_") if "risk" in values else ("mean_loss", "")
    name = measure.describe() if prefix else "mean loss"
    splits = f" in {values['split_count']:,} splits" if values["split_count"] > 1 else ""
    sentence = (
        f"On {values['rows_scored']:,} held-out rows{splits}, the {name} is "
        f"{format_value(values[key])}"
    )
    if has_baseline:
        sentence += f", against {format_value(values[_BASELINE_PREFIX + key])} with no ambiguity"
    if has_baseline and (error := values[f"{prefix}standard_error"]) is not None:
        difference = format_value(values[f"{prefix}difference"])
        sentence += f" (difference {difference}, standard error {format_value(error)})"
    return f"{sentence}."


def _build_exhibit(scores: dict[str, Any], has_baseline: bool, measure: RiskMeasure) -> Exhibit:
    labels = {key: key.replace("_", " ") for key in scores}
    labels["risk"] = f"risk ({measure.describe()})"
    column_count = 3 if has_baseline else 2
    rows = [
        (labels[key], score, scores[_BASELINE_PREFIX + key])[:column_count]
        for key, score in scores.items()
        if not key.startswith(_BASELINE_PREFIX)
    ]
    return Exhibit(rows, ("held-out score", "this spec", "no ambiguity")[:column_count])


def _build_splits_table(validation: Validation, measure: RiskMeasure) -> pl.DataFrame:
    rows = [
        {
            "split": outcome.name,
            "training_rows": outcome.training_row_count,
            "held_out_rows": len(outcome.held_out),
            **{key: outcome.values[key] for key in _SIZE_KEYS if key in outcome.values},
            **_compute_scores(validation, [outcome], measure),
        }
        for outcome in validation.outcomes
    ]
    return pl.DataFrame(to_json_compatible(rows), infer_schema_length=None)


def _build_split_values_table(outcomes: Sequence[SplitOutcome]) -> pl.DataFrame:
    """List every number that each split fitted, such as its coefficients, by dotted path."""
    rows = []
    for outcome in outcomes:
        values = {key: value for key, value in outcome.values.items() if key not in _UNLISTED_KEYS}
        flattened = flatten_values(to_json_compatible(values)).items()
        rows += [(outcome.name, key, float(x)) for key, x in flattened if isinstance(x, Real)]
    schema = {"split": pl.String, "key": pl.String, "value": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _build_held_out_table(validation: Validation) -> pl.DataFrame:
    outcomes = validation.outcomes
    columns: dict[str, Any] = {
        "split": np.repeat([o.name for o in outcomes], [len(o.held_out) for o in outcomes])
    }
    if builders := [o.evaluation.build_table for o in outcomes if o.evaluation.build_table]:
        columns |= pl.concat([build() for build in builders], how="diagonal_relaxed").to_dict()
    columns["loss"] = np.concatenate([outcome.evaluation.losses for outcome in outcomes])
    if baseline := _pool_evaluations([outcome.baseline for outcome in outcomes]):
        columns["baseline_loss"] = baseline.losses
    return _pool_samples(validation).table(columns)


def _draw_splits(outcomes: Sequence[SplitOutcome], has_baseline: bool, axes: Axes) -> None:
    series: dict[str, list[Any]] = {"this spec": [outcome.evaluation for outcome in outcomes]}
    if has_baseline:
        series["no ambiguity"] = [outcome.baseline for outcome in outcomes]
    for (label, evaluations), marker in zip(series.items(), "ox", strict=False):
        means = [_pool_mass([o]) @ e.losses for o, e in zip(outcomes, evaluations, strict=True)]
        axes.plot(means, marker, label=label)
    ticks = range(0, len(outcomes), -(-len(outcomes) // _MAX_TICK_COUNT))
    axes.set_xticks(ticks, [format_value(outcomes[index].name)[:12] for index in ticks])
    axes.set(xlabel="split", ylabel="mean held-out loss")
    axes.legend()
