"""`level: auto` for a covariance."""

import math

import numpy as np

from ambiset import Array, Context, Level
from ambiset.problems.covariance import CovarianceProblem, compute_squared_distances
from ambiset_plugins.level_rules.readmission import (
    MIN_SIZE_FOR_TAILS,
    compute_observation_counts,
    get_trimming,
    make_level,
    readmit_rows,
)
from ambiset_plugins.statistics.outliers.cutoff import (
    are_outliers_separated,
    find_inliers,
    measure_isolation,
)
from ambiset_plugins.statistics.outliers.normal import (
    compute_consistency_factor,
    compute_deleted_distances,
    compute_prediction_cutoff,
)

_WIDE_LEVEL = 0.25
_RESTART_LEVELS = (0.2, 0.1)
_MIN_RESTART_RATIO = 1.25
_MAX_ISOLATION = 0.35
_MAX_ISOLATED_MASS = 1 / 3
_REWEIGHTING_PROBABILITY = 0.975
_CUTOFF_PROBABILITY = 0.999


def choose_covariance_level(problem: CovarianceProblem, context: Context) -> Level:
    """Take the minimum covariance determinant at its highest breakdown point, and readmit rows.

    Half of a curved or skewed sample can lie near a hyperplane. So if many rows stay outside with
    no gap to the others, and close to each other, the search starts again from a larger subset.
    """
    counts = compute_observation_counts(problem)
    size, dimension = counts.sum(), problem.sample.x.shape[1]
    is_wide = size < 2 * dimension + 2
    level = _WIDE_LEVEL if is_wide else 1 - math.floor((size + dimension + 1) / 2 + 1e-9) / size
    is_inlier, point, distances = _readmit_from_level(problem, level, is_wide, context)
    for level in _RESTART_LEVELS if size >= MIN_SIZE_FOR_TAILS else ():
        mass = problem.row_mass @ ~is_inlier
        if mass <= _MIN_RESTART_RATIO * level or are_outliers_separated(
            distances, counts, is_inlier
        ):
            continue
        outliers = (problem.sample.x[~is_inlier] - point[0]) @ point[1:]
        if mass > _MAX_ISOLATED_MASS or measure_isolation(outliers) < _MAX_ISOLATION:
            is_inlier, point, distances = _readmit_from_level(problem, level, is_wide, context)
    return make_level(problem, is_inlier, point)


def _readmit_from_level(
    problem: CovarianceProblem, level: float, is_wide: bool, context: Context
) -> tuple[Array, Array, Array]:
    """Return the mask of inliers, the estimate from them, and every row's distance.

    Rows are first tested against a normal distribution, and from 50 observations up also against
    the tail of the distances themselves. With few rows for each column, only the latter applies.
    """
    x, counts = problem.sample.x, compute_observation_counts(problem)
    size, dimension = counts.sum(), x.shape[1]
    trimming = get_trimming(problem).with_size(level)
    pilot = problem.over(trimming)
    point = context.solve(pilot).point
    is_inlier = trimming.compute_kept(pilot, point) > 0

    def compute_distances(point: Array, is_inlier: Array) -> Array:
        distances = compute_squared_distances(x, point[None])[0]
        return compute_deleted_distances(distances, is_inlier, counts[is_inlier].sum())

    def find_normal_rows(
        point: Array, is_inlier: Array, probability: float, factor: float
    ) -> Array:
        cutoff = compute_prediction_cutoff(probability, counts[is_inlier].sum(), dimension)
        return np.asarray(compute_distances(point, is_inlier) <= factor * cutoff)

    def find_core_rows(point: Array, is_inlier: Array) -> Array:
        factor = compute_consistency_factor(_REWEIGHTING_PROBABILITY, dimension)
        return find_normal_rows(point, is_inlier, _REWEIGHTING_PROBABILITY, factor)

    def find_plausible(point: Array, is_inlier: Array) -> Array:
        if size < MIN_SIZE_FOR_TAILS and not is_wide:
            return find_normal_rows(point, is_inlier, _CUTOFF_PROBABILITY, 1.0)
        distances = np.sqrt(compute_distances(point, is_inlier))
        return find_inliers(distances, counts, None if is_wide else is_inlier)

    if not is_wide:
        factor = compute_consistency_factor(1 - level, dimension)
        is_inlier |= find_normal_rows(point, is_inlier, _REWEIGHTING_PROBABILITY, factor)
        is_inlier, point = readmit_rows(pilot, is_inlier, point, find_core_rows, context)
        is_inlier |= find_normal_rows(point, is_inlier, _CUTOFF_PROBABILITY, 1.0)
    is_inlier, point = readmit_rows(pilot, is_inlier, point, find_plausible, context)
    return is_inlier, point, np.sqrt(compute_distances(point, is_inlier))
