"""Bins of sorted distinct values. An edge e lies between the values e − 1 and e."""

import numpy as np

from ambiset import Array

_CENTRAL_BIN_COUNT = 16
_MAX_UNMERGED_VALUES = 24
_GAP_EDGE_COUNT = 3
_DISCARDED_BITS = 8


def round_mantissas(values: Array) -> Array:
    """Round to about 13 digits, so that values equal but for floating-point error are equal."""
    bits = (values + 0.0).view(np.int64) + (1 << (_DISCARDED_BITS - 1))
    return np.asarray((bits & (-1 << _DISCARDED_BITS)).view(float))


def select_rank_edges(counts: Array, min_tail_count: int) -> Array:
    """Return edges at even quantiles, and in each tail at counts that halve to `min_tail_count`.

    The first edge is 0 and the last is `len(counts)`. A frequent value has a bin to itself.
    """
    if len(counts) <= _MAX_UNMERGED_VALUES:
        return np.arange(len(counts) + 1)
    cumulative = np.r_[0, np.cumsum(counts)]
    total = cumulative[-1]
    doublings = np.arange(np.log2(total / _CENTRAL_BIN_COUNT / min_tail_count) - 0.5)
    tail = min_tail_count * 2**doublings
    targets = np.r_[np.linspace(0, total, _CENTRAL_BIN_COUNT + 1), tail, total - tail]
    nearest = np.searchsorted((cumulative[:-1] + cumulative[1:]) / 2, targets)
    frequent = np.flatnonzero(counts >= total / _CENTRAL_BIN_COUNT)
    return np.unique(np.r_[nearest, frequent, frequent + 1])


def select_gap_edges(values: Array, counts: Array, min_tail_count: int) -> Array:
    """Return the edges in the widest gaps with `min_tail_count` rows on each side, widest first."""
    first, last = (
        np.searchsorted(np.cumsum(tail[:min_tail_count]), min_tail_count)
        for tail in (counts, counts[::-1])
    )
    widths = np.diff(values[first : len(values) - last])
    edges: list[int] = []
    while len(edges) < _GAP_EDGE_COUNT and widths.any():
        # Gaps on a grid are equal but for rounding error, which must not choose among them.
        index = np.argmax(widths >= widths.max() * (1 - 1e-6))
        edges.append(int(first + index) + 1)
        widths[index] = 0
    return np.array(edges, dtype=int)


def get_value_bins(edges: Array) -> Array:
    """Return the bin of each value."""
    return np.repeat(np.arange(len(edges) - 1, dtype=np.int16), np.diff(edges))


def maximize_over_intervals(scores: Array) -> Array:
    """Return for each bin b the largest `scores[i, j]` with i ≤ b < j, for edges i and j."""
    ending_after = np.maximum.accumulate(scores[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(np.diagonal(np.maximum.accumulate(ending_after, axis=0), 1))


def bound_count_below(counts: Array) -> Array:
    """Return a Poisson mean two standard errors below each count."""
    return np.asarray(np.maximum(np.sqrt(np.maximum(counts, 0)) - 1, 1e-3) ** 2)


def compute_bin_features(shares: Array) -> Array:
    """Return rank scores of ordered bins: normal, squared normal, uniform, sign and Cauchy."""
    from scipy.special import ndtri

    ranks = ((np.cumsum(shares) - shares / 2) / shares.sum()).clip(1e-9, 1 - 1e-9)
    normal = ndtri(ranks)
    signs = np.sign((ranks - 0.5).round(9))
    return np.column_stack([normal, normal**2, ranks - 0.5, signs, np.sin(2 * np.pi * ranks)])


BIN_FEATURE_WEIGHTS = (0.22, 0.13, 0.35, 0.17, 0.13)
"""The share of a column's significance that each of `compute_bin_features` takes."""
