"""The test of the share of a sample that does not follow a model, by witness sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, track_progress
from ambiset_plugins.statistics.contamination.cells import Cells
from ambiset_plugins.statistics.contamination.evidence import (
    ContaminationResult,
    Settings,
    combine_evidence,
    compute_kept_shares,
)
from ambiset_plugins.statistics.contamination.model_variable import ModelVariable
from ambiset_plugins.statistics.contamination.multivariate_normal import MultivariateNormal
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.parametric_family import Family, Parameters
from ambiset_plugins.statistics.contamination.score_test import ScoreGroup, compute_score_p_values
from ambiset_plugins.statistics.contamination.smooth_test import SmoothTest
from ambiset_plugins.statistics.location_scatter import AffineTransform

_JOINT_WEIGHT = 0.4
_SCORE_WEIGHT = 0.85
_MEAN_WEIGHT = 0.6
_BATCH_SIZE = 1000
_TIE_BREAK_SCALE = 1e-3


@dataclass(frozen=True)
class ModelComparison:
    result: ContaminationResult
    parameters: Sequence[Parameters]
    """Those of each column's family, at its own level."""
    cells: Sequence[Cells]
    frame: AffineTransform | None
    """For several columns, the moments of the rows that are kept."""


def _make_cells(sample: Observations, column: int, family: Family, step: float | None) -> Cells:
    """Return a column's cells. A `step` of None is inferred from the repeated values."""
    values = sample.x[:, column]
    if family.is_discrete:
        offsets = values - family.fixed["loc"]
        values = np.where(np.abs(offsets - offsets.round()) < 1e-9, values, np.nan)
    cells = Cells.from_rows(values, sample.mass, sample.counts)
    if family.is_discrete or step is not None:
        return cells.with_step(1.0 if step is None or family.is_discrete else step)
    if set(family.free) - {"loc"}:
        return cells.infer_rounding(None)
    one_sd = family.compute_quantiles(np.array([0.1587, 0.8413]), {**family.fixed, "loc": 0.0})
    return cells.infer_rounding(float(np.ptp(one_sd)) / 2)


def compare_with_model(
    sample: Observations,
    families: Sequence[Family],
    moments: tuple[Array | None, Array | None],
    step: float | None,
    settings: Settings,
    rng: np.random.Generator,
) -> ModelComparison:
    """Test the claim that all but `settings.claim` of the rows follow the model.

    Several columns are jointly normal, and `moments` holds their mean and the Cholesky factor of
    their covariance, each if it is given. `step` is the resolution, or None to infer it.
    """
    column_count, joint = len(families), None
    marginals = [_make_cells(sample, j, family, step) for j, family in enumerate(families)]
    if column_count > 1:
        widths = np.array([np.median((c.upper - c.lower)[c.codes]) for c in marginals])
        joint = MultivariateNormal(sample, *moments, widths)
    weight = (1 - _JOINT_WEIGHT if joint else 1.0) / column_count
    variables = [
        ModelVariable((index,), cells, family, sample, weight, settings)
        for index, (cells, family) in enumerate(zip(marginals, families, strict=True))
    ]
    scored = list(range(column_count))
    for derived in joint.iter_variables(_JOINT_WEIGHT) if joint else ():
        cells = Cells.from_rows(derived.values, sample.mass, sample.counts).infer_rounding(None)
        # The score test cannot charge for the choice of a pair, nor allow for a margin.
        if not derived.columns and not derived.margin:
            scored.append(len(variables))
        variables.append(
            ModelVariable(
                derived.columns,
                cells.widen_bounds(derived.margin),
                derived.family,
                sample,
                derived.weight,
                settings,
            )
        )
    null_weight = 1 - _SCORE_WEIGHT if sample.is_exchangeable else 1.0
    evidence = [
        v.compute_evidence(null_weight) for v in track_progress(variables, "Testing columns")
    ]
    other_p_value = 1.0
    if sample.is_exchangeable:
        tests = [SmoothTest.from_variable(variables[k], k) for k in scored]
        means = joint.compute_mean_statistics() if joint else np.empty(0)
        other_p_value, p_values = _run_smooth_tests(tests, means, settings.draw_count, rng)
        for k in scored:
            null_p_value = min(evidence[k].null_p_value, p_values[k] / _SCORE_WEIGHT)
            evidence[k] = replace(evidence[k], null_p_value=null_p_value)
    result = combine_evidence(
        evidence[:column_count],
        evidence[column_count:],
        other_p_value / _SCORE_WEIGHT,
        [_TIE_BREAK_SCALE * np.mean([_score_extremes(cells) for cells in marginals], axis=0)],
        settings,
    )
    verdicts = zip(variables, result.columns, strict=False)
    parameters = [v.trimmed_fit if verdict.level else v.plain_fit for v, verdict in verdicts]
    if joint is None:
        return ModelComparison(result, parameters, marginals, None)
    level = max(min(result.overall.level, 1 - (column_count + 1) / sample.count), 0.0)
    kept = compute_kept_shares(result.outlyingness[0], sample.mass, sample.order, level)
    return ModelComparison(result, parameters, marginals, joint.fit(kept))


def _run_smooth_tests(
    tests: Sequence[SmoothTest], means: Array, draw_count: int, rng: np.random.Generator
) -> tuple[float, Array]:
    """Combine the variables' statistics with `means`, which are standard normal under the model.

    The null draws each variable by itself: the tail of the combined statistic hardly depends on
    how they are correlated.
    """
    groups = [ScoreGroup(np.arange(len(means)), _MEAN_WEIGHT)] if len(means) else []
    offset = len(means)
    for test in tests:
        groups += [g._replace(indices=np.add(g.indices, offset)) for g in test.groups]
        offset += test.features.shape[1]

    def iter_batches() -> Iterator[Array]:
        for start in range(0, draw_count, _BATCH_SIZE):
            size = min(_BATCH_SIZE, draw_count - start)
            normal = rng.standard_normal((size, len(means)))
            yield np.hstack([normal, *(test.draw_statistics(size, rng) for test in tests)])

    observed = np.concatenate([means, *(test.compute_statistics(test.counts) for test in tests)])
    return compute_score_p_values(observed, iter_batches(), groups, len(tests))


def _score_extremes(cells: Cells) -> Array:
    """Return each row's distance from the median, on a logarithmic scale free of units."""
    low, median, high = np.quantile(
        cells.values, [0.1, 0.5, 0.9], weights=cells.mass, method="inverted_cdf"
    )
    scores = np.log1p(np.abs(cells.values - median) / (high - low or np.ptp(cells.values) or 1.0))
    return np.append(scores, scores.max())[cells.codes]
