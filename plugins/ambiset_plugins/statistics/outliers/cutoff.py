"""Where the upper tail of the inliers ends, and the outliers begin."""

import math

import numpy as np

from ambiset import Array

_INITIAL_CUTOFF = 3.0
_NORMAL_QUARTILE = 0.6745
_MAX_EXTENSIONS = 50
_GAP_RATIO_RANGE = (2.5, 4.0)
_MIN_GAP_TO_OUTLIERS = 0.6
_MIN_EMPTY_GAP_TO_OUTLIERS = 0.12
_MIN_COMPACT_GROUP_SIZE = 15
"""Fewer rows can lie close together by chance."""
_MAX_COMPARED_ROWS = 500
_TAIL_PROBABILITY = 0.9
_WINDOW_WIDTHS = (1.0, 2.0, 4.0)
"""In units of the tail's scale."""
_WINDOW_STEPS = 4
_MIN_MODE_Z_SCORE = 2.5
_MIN_MODE_RATIO = 2.5
_ROUNDING_OFFSETS = np.linspace(1 / 16, 15 / 16, 8)


def convert_to_counts(mass: Array, effective_size: float) -> Array:
    """Return each row's number of observations, rounded so that 50 rows sum to exactly 50."""
    return np.asarray(np.maximum(np.round(effective_size * mass, 10), 1e-10))


def compute_quantile(values: Array, counts: Array, probability: float) -> float:
    """Return the least value at which the cumulative share of `counts` reaches `probability`."""
    weights = None if (counts == counts[0]).all() else counts
    return float(np.quantile(values, probability - 1e-12, weights=weights, method="inverted_cdf"))


def find_inliers(
    values: Array, counts: Array, is_inlier: Array | None = None, intervals: Array | None = None
) -> Array:
    """Return a mask of the values that are not outliers in the upper tail.

    The mask grows from `is_inlier` until `compute_tail_cutoff` adds no row. By default it starts
    three normal s.d. above the median, with the s.d. taken from the lower half.
    """
    if is_inlier is None:
        quartile, median = (compute_quantile(values, counts, p) for p in (0.25, 0.5))
        start = median + _INITIAL_CUTOFF * (median - quartile) / _NORMAL_QUARTILE
        # Where the lower half is tied, the nearer half of the other values is admitted.
        tied_fraction = counts @ (values <= median) / counts.sum()
        is_inlier = values <= max(start, compute_quantile(values, counts, (1 + tied_fraction) / 2))
    for _ in range(_MAX_EXTENSIONS):
        is_added = ~is_inlier & (
            values <= compute_tail_cutoff(values, counts, is_inlier, intervals)
        )
        if not is_added.any():
            break
        is_inlier = is_inlier | is_added
    return is_inlier


def are_outliers_separated(values: Array, counts: Array, is_inlier: Array) -> bool:
    """Return whether most outliers lie beyond a gap that is wide for them or for the inliers.

    `values` are distances from a fit. Without a gap, many outliers suggest a wrong model instead.
    """
    outliers, outlier_counts = values[~is_inlier], counts[~is_inlier]
    near, far = (compute_quantile(outliers, outlier_counts, p) for p in (0.15, 0.85))
    # The very nearest may be inliers that the cutoff rejected by chance.
    nearest = compute_quantile(
        outliers, outlier_counts, min(max(0.03, 2 / outlier_counts.sum()), 0.15)
    )
    edge = values[is_inlier].max()
    is_compact = outlier_counts.sum() >= _MIN_COMPACT_GROUP_SIZE and (
        near - edge > _MIN_GAP_TO_OUTLIERS * (far - near)
        and nearest - edge > _MIN_EMPTY_GAP_TO_OUTLIERS * (far - near)
    )
    # Outliers that range over several multiples need a wider gap, as a curve's values do too.
    is_distant = nearest > edge * np.clip(far / max(near, 1e-300), *_GAP_RATIO_RANGE)
    return bool(is_compact or is_distant)


def measure_isolation(rows: Array) -> float:
    """Return the median distance to a nearest neighbour, relative to that from the origin.

    `rows` are the whitened deviations of outliers. Those of a curve or a second era lie close to
    each other, and independent errors do not.
    """
    rows = np.unique(rows, axis=0)
    rows = rows[:: 1 + len(rows) // _MAX_COMPARED_ROWS]
    squared_norms = np.vecdot(rows, rows)
    pairs = np.abs(squared_norms + squared_norms[:, None] - 2 * rows @ rows.T)
    np.fill_diagonal(pairs, np.inf)
    return math.sqrt(np.median(pairs.min(axis=1) / np.maximum(squared_norms, 1e-300)))


def compute_tail_cutoff(
    values: Array, counts: Array, is_inlier: Array, intervals: Array | None = None
) -> float:
    """Return the largest value that the upper tail of the current inliers makes plausible.

    Let u be the inliers' 0.9 quantile, k their number beyond it, and β their median excess over
    ln 2. An exponential tail has half an observation beyond u + β·ln(2k). If the density of all
    the `values` rises again before that, the cutoff is the antimode instead.

    `counts` are each row's number of observations. `intervals`, of shape (2, rows), are the
    ranges that rounded `values` stand for, without which each repeated value is a mode.
    """
    inliers, inlier_counts = values[is_inlier], counts[is_inlier]
    threshold = compute_quantile(inliers, inlier_counts, _TAIL_PROBABILITY)
    is_in_tail = inliers > threshold
    if not is_in_tail.any():
        return threshold
    tail_counts = inlier_counts[is_in_tail]
    scale = (compute_quantile(inliers[is_in_tail], tail_counts, 0.5) - threshold) / math.log(2)
    tail_size = max(tail_counts.sum(), 1.0)
    cutoff = threshold + scale * math.log(2 * tail_size)
    is_candidate = values > threshold
    values, counts = values[is_candidate], counts[is_candidate]
    if intervals is not None:
        lower, upper = intervals[:, is_candidate, None]
        values = (lower + (upper - lower) * _ROUNDING_OFFSETS).ravel()
        counts = np.repeat(counts / len(_ROUNDING_OFFSETS), len(_ROUNDING_OFFSETS))
    first_outlier = max(inliers.max(), threshold)
    for width in _WINDOW_WIDTHS:
        antimode = _find_antimode(values, counts, threshold, cutoff, width * scale, first_outlier)
        cutoff = min(cutoff, antimode)
    return cutoff


def _find_antimode(
    values: Array, counts: Array, start: float, stop: float, width: float, first_outlier: float
) -> float:
    """Return the centre of the emptiest window before a significant mode, or infinity.

    Windows of the given `width` slide from `start` to beyond `stop`. A mode is a window, centred
    beyond `first_outlier`, with significantly more observations than an earlier, disjoint one.
    """
    step = width / _WINDOW_STEPS
    bin_count = int((stop - start) / step) + 3 * _WINDOW_STEPS
    positions = (values - start) / step
    is_in_range = (positions >= 0) & (positions < bin_count)
    histogram = np.bincount(positions[is_in_range].astype(int), counts[is_in_range], bin_count)
    windows = np.convolve(histogram, np.ones(_WINDOW_STEPS), "valid")
    centers = start + step * np.arange(len(windows)) + width / 2
    earlier, later = np.minimum.accumulate(windows)[:-_WINDOW_STEPS], windows[_WINDOW_STEPS:]
    # The square root of a Poisson count has variance 1/4.
    z_scores = math.sqrt(2) * (np.sqrt(later) - np.sqrt(earlier))
    is_mode = (z_scores > _MIN_MODE_Z_SCORE) & (later > _MIN_MODE_RATIO * earlier)
    is_mode &= centers[_WINDOW_STEPS:] > first_outlier
    if not is_mode.any():
        return math.inf
    before_mode = windows[: is_mode.argmax() + 1]
    return float(centers[np.flatnonzero(before_mode == before_mode.min())[-1]])
