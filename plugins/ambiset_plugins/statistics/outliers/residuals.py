"""Which residuals of a regression are plausible, when noise is skewed, unequal or rounded."""

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.outliers.cutoff import compute_quantile, compute_tail_cutoff

_MIN_BIN_SIZE = 100
_MAX_BIN_COUNT = 10
_SCALE_PROBABILITY = 0.8


def find_plausible_residuals(
    residuals: Array,
    fitted: Array,
    counts: Array,
    is_inlier: Array,
    min_scale: float,
    offsets: Array | None = None,
) -> Array:
    """Return a mask of the residuals that lie within both tails of the current inliers.

    Residuals are standardised by a location and a scale, of at least `min_scale`, that depend on
    the `fitted` value. `offsets` are those of the target's `Ties`.
    """
    location, scale = _estimate_noise(residuals, fitted, counts, is_inlier)
    scale = np.maximum(scale, min_scale)
    values = (residuals - location) / scale
    intervals = None if offsets is None else values + offsets / scale
    upper = compute_tail_cutoff(values, counts, is_inlier, intervals)
    lower = -compute_tail_cutoff(
        -values, counts, is_inlier, None if intervals is None else -intervals
    )
    return np.asarray((lower <= values) & (values <= upper))


def _estimate_noise(
    residuals: Array, fitted: Array, counts: Array, is_inlier: Array
) -> tuple[Array, Array]:
    """Return each row's median residual and scale, interpolated between bins of fitted values."""
    residuals, positions, counts = residuals[is_inlier], fitted[is_inlier], counts[is_inlier]
    bin_count = int(np.clip(counts.sum() // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT))
    edges = [compute_quantile(positions, counts, k / bin_count) for k in range(1, bin_count)]
    bins = np.searchsorted(edges, positions)
    summaries = []
    for index in range(bin_count):
        rows = np.flatnonzero(bins == index)
        if counts[rows].sum() < counts.sum() / (3 * bin_count):  # emptied by tied fitted values
            continue
        median = compute_quantile(residuals[rows], counts[rows], 0.5)
        scale = compute_quantile(np.abs(residuals[rows] - median), counts[rows], _SCALE_PROBABILITY)
        summaries.append((compute_quantile(positions[rows], counts[rows], 0.5), median, scale))
    centers, medians, scales = np.transpose(summaries)
    return np.interp(fitted, centers, medians), np.interp(fitted, centers, scales)
