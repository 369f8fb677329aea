"""A Monte Carlo test of no change, from many standardised score statistics at once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit

_MAX_NORMAL_SCORE = 30.0


class ScoreGroup(NamedTuple):
    """Statistics whose squares are summed into one test."""

    indices: Sequence[int] | Array
    weight: float
    column: int = -1
    """The column to which a rejection is attributed, or −1 for none."""


def compute_score_p_values(
    observed: Array, null_batches: Iterable[Array], groups: Sequence[ScoreGroup], column_count: int
) -> tuple[float, Array]:
    """Return the overall p-value, and each column's p-value adjusted for multiplicity.

    Each group's sum of squares gets a rough p-value from a scaled χ² distribution, and the
    statistic is Σ weight / p. Its null distribution comes from the rows of `null_batches`, so the
    approximation affects only the power. A column's own terms are compared with the same null.
    """
    from scipy.sparse import csr_array

    if not groups:
        return 1.0, np.ones(column_count)
    sizes = np.array([len(group.indices) for group in groups])
    indices = np.concatenate([group.indices for group in groups])
    membership = csr_array(
        (np.ones(len(indices)), indices, np.r_[0, np.cumsum(sizes)]), (len(groups), len(observed))
    )
    weights = np.array([group.weight for group in groups])
    totals, moments = [], None
    for batch in null_batches:
        check_time_limit()
        squares = (membership @ batch.T**2).T
        if moments is None:
            means, variances = squares.mean(axis=0) + 1e-9, squares.var(axis=0) + 1e-9
            moments = np.where(sizes > 1, means, 1.0), np.where(sizes > 1, variances, 2.0)
        totals.append(_invert_p_values(squares, *moments) @ weights)
    assert moments is not None
    terms = _invert_p_values(membership @ observed**2, *moments) * weights
    by_column = np.bincount([group.column + 1 for group in groups], terms, column_count + 1)[1:]
    p_values = _compute_tail(np.sort(np.concatenate(totals)), np.r_[terms.sum(), by_column])
    return float(p_values[0]), p_values[1:]


def _invert_p_values(squares: Array, means: Array, variances: Array) -> Array:
    """Return about 1 / p, by Wilson and Hilferty's cube root and a bound on Mills' ratio."""
    spread = variances / means**2 / 9
    scores = ((np.cbrt(squares / means) - 1 + spread) / np.sqrt(spread)).clip(-3, _MAX_NORMAL_SCORE)
    positive = np.maximum(scores, 0)
    return np.asarray(np.exp(positive**2 / 2) * (4 + scores + 3 * positive))


def _compute_tail(null: Array, statistics: Array) -> Array:
    """Return Monte Carlo p-values. Beyond the largest draw they fall as a square root.

    The true tail falls about as 1 / statistic, so the extrapolation errs high.
    """
    exceedances = len(null) - np.searchsorted(null, statistics * (1 - 1e-6))
    excess = np.maximum(statistics / null[-1], 1.0)
    return np.asarray((exceedances + 1) / (len(null) + 1) / np.sqrt(excess))
