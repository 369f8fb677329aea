"""Array types, and the few array routines that every layer needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CELLS_IN_CACHE = 1 << 16


def row_blocks(rows: int, width: int, cells: int = _CELLS_IN_CACHE) -> Iterator[slice]:
    """Slices that cover `rows`, each small enough for its temporaries to stay in cache."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def weighted_gram(x: Array, weights: Array) -> Array:
    """xᵀ diag(weights) x for weights that are not negative, without a copy of x."""
    if len(x) and (weights == weights[0]).all():
        return np.asarray(weights[0] * (x.T @ x))
    width = x.shape[1]
    roots = np.sqrt(weights)
    gram = np.zeros((width, width))
    for rows in row_blocks(len(x), width, max(_CELLS_IN_CACHE, 4 * width * width)):
        block = x[rows] * roots[rows, None]
        gram += block.T @ block
    return gram


def mean_and_sd(x: Array, mass: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and population s.d., which is exactly 0 for a constant."""
    mean = mass @ x
    square = _mean_square(x, mass)
    variance = square - mean**2
    # Digits have cancelled in columns that lie far from 0, so centre those and go again.
    if len(far := np.flatnonzero(~(variance > 1e-3 * square))):
        drift, square = np.zeros((2, len(far)))
        for rows in row_blocks(len(x), len(far)):
            block = x[rows, far] - mean[far]
            drift += mass[rows] @ block
            square += mass[rows] @ np.square(block, out=block)
        mean[far] += drift
        variance[far] = np.where(square - drift**2 > 1e-9 * square, square - drift**2, 0.0)
    return mean, np.sqrt(variance)


def _mean_square(x: Array, mass: Array) -> Array:
    if (mass == mass[0]).all():
        return np.asarray(mass[0] * np.einsum("ij,ij->j", x, x))
    return np.asarray(sum(mass[rows] @ np.square(x[rows]) for rows in row_blocks(*x.shape)))


def weighted_median(values: Array, mass: Array) -> float:
    """The median, taken midway where half the mass lies on either side of a gap."""
    if (mass == mass[0]).all():
        middle = len(values) // 2
        parted = np.partition(values, middle)
        return float(
            parted[middle] if len(values) % 2 else (parted[:middle].max() + parted[middle]) / 2
        )
    order = np.argsort(values)
    below = np.cumsum(mass[order]) / mass.sum()
    return float(values[order[np.searchsorted(below, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())
