"""The two-sample test when rows with a missing cell are dropped."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ambiset_plugins.statistics.contamination.evidence import (
    MIN_P_VALUE,
    ContaminationResult,
    Settings,
    Verdict,
)
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.two_sample import compare_samples

_MISSING_WEIGHT = 0.2
"""The fraction of the significance that the shares of missing cells take."""


def compare_complete_rows(
    samples: Sequence[Observations],
    is_categorical: Sequence[bool],
    settings: Settings,
    rng: np.random.Generator,
) -> ContaminationResult:
    """Compare the values of the complete rows, and which cells are missing in all rows."""
    masks = [np.isnan(sample.x) for sample in samples]
    incomplete = np.flatnonzero(masks[0].any(axis=0) | masks[1].any(axis=0))
    is_complete = [~mask.any(axis=1) for mask in masks]
    if not len(incomplete) or not all(rows.any() for rows in is_complete):
        return compare_samples(samples, is_categorical, settings, rng)

    def compare_parts(
        parts: list[Observations], kinds: Sequence[bool], weight: float
    ) -> ContaminationResult:
        own = settings._replace(significance=settings.significance * weight)
        result = compare_samples(parts, kinds, own, rng)
        overall, *columns = (_divide_p_value(v, weight) for v in (result.overall, *result.columns))
        return replace(result, overall=overall, columns=columns)

    complete = [s.take_rows(rows) for s, rows in zip(samples, is_complete, strict=True)]
    values = compare_parts(complete, is_categorical, 1 - _MISSING_WEIGHT)
    patterns = [replace(s, x=1.0 * m[:, incomplete]) for s, m in zip(samples, masks, strict=True)]
    missing = compare_parts(patterns, [True] * len(incomplete), _MISSING_WEIGHT)
    columns = list(values.columns)
    for index, verdict in zip(incomplete, missing.columns, strict=True):
        columns[index] = _merge_verdicts(columns[index], verdict)
    for scores, own, rows in zip(
        missing.outlyingness, values.outlyingness, is_complete, strict=True
    ):
        scores[rows] = np.maximum(scores[rows], own)
    overall = _merge_verdicts(values.overall, missing.overall)
    return replace(values, overall=overall, columns=columns, outlyingness=missing.outlyingness)


def _divide_p_value(verdict: Verdict, weight: float) -> Verdict:
    if verdict.p_value <= MIN_P_VALUE:
        return verdict
    return replace(verdict, p_value=min(verdict.p_value / weight, 1.0))


def _merge_verdicts(first: Verdict, second: Verdict) -> Verdict:
    return Verdict(
        max(first.level, second.level),
        max(first.lower_bound, second.lower_bound),
        min(first.p_value, second.p_value),
    )
