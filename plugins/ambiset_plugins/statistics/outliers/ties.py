"""The repeated values of a column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array

_MIN_TIES_PER_VALUE = 5
_MAX_INSPECTED_ROWS = 2000
_MIN_TIED_ROWS = 10
_MIN_MODAL_FRACTION = 0.25


@dataclass(frozen=True)
class Ties:
    mode: float
    """The most common value."""
    modal_fraction: float
    resolution: float
    """The distance from the mode to the next, or 0 if the column is continuous."""
    offsets: Array | None
    """Shape (2, rows): from each value to the midpoints with its neighbours, if it is discrete."""

    @classmethod
    def from_values(cls, values: Array, counts: Array) -> Self:
        distinct, codes = np.unique(values, return_inverse=True)
        totals = np.bincount(codes, counts)
        mode = int(totals.argmax())
        modal_fraction = float(totals[mode] / totals.sum())
        if len(distinct) == 1 or totals.sum() < _MIN_TIES_PER_VALUE * len(distinct):
            return cls(float(distinct[mode]), modal_fraction, 0.0, None)
        gaps = np.diff(distinct)
        below, above = np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]
        # A value beside a wide gap, such as the last before a sentinel, does not fill the gap.
        nearest = np.minimum(below, above)
        offsets = np.array([-np.minimum(below, 2 * nearest), np.minimum(above, 2 * nearest)]) / 2
        return cls(float(distinct[mode]), modal_fraction, float(nearest[mode]), offsets[:, codes])


def compute_tie_ridge(x: Array, mass: Array) -> Array:
    """Return, for each column with a common value, a variance at which its others are typical.

    Added to a covariance, it stops a trimming from discarding every row that lacks that value.
    """
    ridge = np.zeros(x.shape[1])
    some = slice(None, None, 1 + len(x) // _MAX_INSPECTED_ROWS)
    for index in range(x.shape[1] if len(x) >= _MIN_TIED_ROWS else 0):
        distinct, codes = np.unique(x[some, index], return_inverse=True)
        totals = np.bincount(codes, mass[some])
        if totals.max() >= _MIN_MODAL_FRACTION * totals.sum():
            deviations = np.abs(x[:, index] - distinct[totals.argmax()])
            if deviations.any():
                ridge[index] = (np.median(deviations[deviations > 0]) / 2) ** 2
    return ridge
