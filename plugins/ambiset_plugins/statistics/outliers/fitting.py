"""Fit an `OutlierModel` to a table that contains outliers."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from ambiset import Array, check_time_limit, compute_trimming_threshold
from ambiset_plugins.statistics.outliers.categorical import (
    count_effects,
    fit_atoms,
    fit_effects,
    fit_text_column,
)
from ambiset_plugins.statistics.outliers.conditional import Conditional, run_em_step
from ambiset_plugins.statistics.outliers.cutoff import (
    are_outliers_separated,
    compute_quantile,
    find_inliers,
    measure_isolation,
)
from ambiset_plugins.statistics.outliers.model import CodedTable, EncodedRows, OutlierModel
from ambiset_plugins.statistics.outliers.normal import compute_deleted_distances
from ambiset_plugins.statistics.outliers.numeric import fit_numeric_column

CoreFinder = Callable[[Array, Array, Array], Array]
"""From complete rows, their counts and a ridge for each column, returns a mask of central rows."""

_MAX_FITTED_ROWS = 20_000
_MIN_JOINT_FRACTION = 0.5
_MIN_JOINT_SIZE = 10
_MIN_ROWS_PER_EFFECT = 8
_MAX_FITTED_SCORE = 5.0
"""A cell beyond it counts as missing in the fit, so that the rest of its row can be used."""
_MIN_RIDGE = 4e-4
_INITIAL_EM_STEPS = 3
_MAX_READMISSIONS = 20
_EXCESSIVE_LEVEL = 0.15
_MAX_ISOLATION = 0.2
_MIN_CURVE_DISTANCE_RATIO = 1.5
_NEGLIGIBLE_FRACTION = 1e-3
_TAIL_PROBABILITY = 0.975
_FALSE_POSITIVE_RATE = 1e-3


def fit_outlier_model(
    table: CodedTable, counts: Array, find_core: CoreFinder, rng: np.random.Generator
) -> OutlierModel:
    """Return the model, without its cutoff. Only level frequencies use more than 20,000 rows."""
    row_count = len(counts)
    rows = np.sort(rng.choice(row_count, min(row_count, _MAX_FITTED_ROWS), replace=False))
    numeric, categorical = [], []
    for name in table.names:
        check_time_limit()
        values = table.get_column(name)
        if name in table.levels:
            categorical.append(fit_text_column(name, values, table.levels[name], counts))
        else:
            numeric.append(fit_numeric_column(name, values[rows], counts[rows]))
            if numeric[-1].atoms:
                categorical.append(fit_atoms(name, values, numeric[-1].atoms, counts))
    model = OutlierModel(numeric, categorical, [], [], [], [], np.inf)
    subsample = replace(table, x=table.x[rows])
    encoded = EncodedRows(model.standardize_rows(table, rows), model.encode_categories(subsample))
    encoded.scores[:, [_is_row_counter(table.get_column(c.name)) for c in numeric]] = np.nan
    return _fit_joint_model(model, encoded, counts[rows], find_core)


def _is_row_counter(values: Array) -> bool:
    """Return whether `values` number the rows, so that they measure nothing about them."""
    return bool(np.ptp(values) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all())


def _fit_joint_model(
    model: OutlierModel, rows: EncodedRows, counts: Array, find_core: CoreFinder
) -> OutlierModel:
    size = counts.sum()
    rows = replace(rows, scores=np.where(abs(rows.scores) > _MAX_FITTED_SCORE, np.nan, rows.scores))
    sizes = counts @ ~np.isnan(rows.scores)
    joint = np.flatnonzero(sizes >= max(_MIN_JOINT_FRACTION * size, _MIN_JOINT_SIZE)).tolist()
    if not (dimension := len(joint)):
        return model
    mean, precision = np.zeros(dimension), np.eye(dimension)
    model = replace(model, joint=joint, mean=mean.tolist(), precision=precision.tolist())
    model = _add_effects(model, rows, counts)
    # With few rows for each parameter, the ridge discounts correlations that are only noise.
    parameter_count = dimension + sum(len(column.effects) for column in model.categorical)
    ridge = _MIN_RIDGE + min(2 * parameter_count / size, 1.0) ** 2
    ridge += np.array([_compute_rounding_variance(rows.scores[:, index]) for index in joint])
    x = model.remove_effects(rows)
    for _ in range(_INITIAL_EM_STEPS):
        mean, precision = run_em_step(x, counts, mean, precision, ridge)
    conditional = Conditional.from_rows(x - mean, precision, counts / size)
    ridges = ridge + conditional.missing_covariance.diagonal()
    is_inlier = find_core(conditional.deviations, counts, ridges)
    for iteration in range(_MAX_READMISSIONS):
        mean, precision = run_em_step(x[is_inlier], counts[is_inlier], mean, precision, ridge)
        model = replace(model, mean=mean.tolist(), precision=precision.tolist())
        x = model.remove_effects(rows)
        conditional = Conditional.from_rows(x - mean, precision)
        distances = conditional.squared_distances / np.maximum((~np.isnan(x)).sum(axis=1), 1)
        distances = compute_deleted_distances(
            distances * dimension, is_inlier, counts[is_inlier].sum()
        )
        is_added = find_inliers(np.sqrt(distances), counts) & ~is_inlier
        is_inlier = is_inlier | is_added
        if iteration and counts @ is_added < _NEGLIGIBLE_FRACTION * size:
            outliers = conditional.deviations[~is_inlier] @ np.linalg.cholesky(precision)
            if not _is_continuation(outliers, np.sqrt(distances), counts, is_inlier):
                break
            is_inlier |= distances <= np.median(distances[~is_inlier])
    return replace(model, residual_scales=_fit_residual_scales(conditional, counts, is_inlier))


def _is_continuation(outliers: Array, distances: Array, counts: Array, is_inlier: Array) -> bool:
    """Return whether many outliers continue the inliers along a curve, as a second era does."""
    if counts @ ~is_inlier <= _EXCESSIVE_LEVEL * counts.sum():
        return False
    near, far = np.quantile(distances[~is_inlier], [0.15, 0.85])
    return bool(
        far > _MIN_CURVE_DISTANCE_RATIO * near
        and not are_outliers_separated(distances, counts, is_inlier)
        and measure_isolation(outliers) < _MAX_ISOLATION
    )


def _compute_rounding_variance(scores: Array) -> float:
    """Return the variance of rounding to the median gap. Few values lie on a plane by chance."""
    gaps = np.diff(np.unique(scores[~np.isnan(scores)]))
    return float(np.median(gaps) ** 2 / 12) if len(gaps) else 0.0


def _add_effects(model: OutlierModel, rows: EncodedRows, counts: Array) -> OutlierModel:
    """Give effects to the categorical columns with the fewest levels, as the rows allow."""
    columns = model.categorical
    sizes = np.array([count_effects(c, rows.codes[k], counts) for k, c in enumerate(columns)], int)
    order = np.argsort(sizes, kind="stable")
    sizes[order[_MIN_ROWS_PER_EFFECT * np.cumsum(sizes[order]) > counts.sum()]] = 0
    effects = fit_effects(rows.scores[:, model.joint], counts, rows.codes, sizes.tolist())
    columns = [replace(c, effects=e.tolist()) for c, e in zip(columns, effects, strict=True)]
    return replace(model, categorical=columns)


def _fit_residual_scales(conditional: Conditional, counts: Array, is_inlier: Array) -> list[float]:
    """Return each column's tail quantile of the inliers' residuals, over the normal's."""
    normal_quantile, scales = NormalDist().inv_cdf((1 + _TAIL_PROBABILITY) / 2), []
    for residuals, precisions in zip(
        conditional.residuals.T, conditional.precisions.T, strict=True
    ):
        rows = is_inlier & np.isfinite(precisions)
        tail = (
            compute_quantile(residuals[rows], counts[rows], _TAIL_PROBABILITY) if rows.any() else 0
        )
        scales.append(max(tail / normal_quantile, 1.0))
    return scales


def choose_cutoff(
    outlyingness: Array, counts: Array, column_count: int, level: float | None
) -> float:
    """Return the outlyingness that `level` of the mass exceeds.

    Without a level, return the end of the inliers' own tail, or the score that one normal row in
    a thousand exceeds if that is higher.
    """
    if level is not None:
        return float(compute_trimming_threshold(outlyingness, counts, level))
    from scipy.special import stdtrit

    # Robust estimates of scale are about half as efficient as the standard deviation.
    normal_cutoff = float(stdtrit(counts.sum() / 2, 1 - _FALSE_POSITIVE_RATE / (4 * column_count)))
    is_inlier = find_inliers(outlyingness, counts)
    is_inlier = find_inliers(outlyingness, counts, is_inlier | (outlyingness <= normal_cutoff))
    return max(normal_cutoff, float(outlyingness[is_inlier].max()))
