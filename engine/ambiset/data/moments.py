"""Location and scale of each column of a dense or sparse matrix."""

from typing import Any

import numpy as np

from ambiset.numerics.arrays import Array, mean_and_sd, weighted_median

_MAD_TO_SD = 1.4826
_CONSTANT_TOLERANCE = 1e-12


def compute_moments(x: Any, mass: Array) -> tuple[Array, Array]:
    """Return each column's weighted mean and population s.d., which is exactly 0 for a constant."""
    if isinstance(x, np.ndarray):
        return mean_and_sd(x, mass)
    cells, column_count = x.tocoo(), x.shape[1]
    mean, cell_mass = mass @ x, mass[cells.row]
    is_full = np.bincount(cells.col, minlength=column_count) == len(mass)
    zero_mass = np.where(is_full, 0, 1 - np.bincount(cells.col, cell_mass, column_count))
    deviations = cell_mass * (cells.data - mean[cells.col]) ** 2
    sd = np.sqrt(np.bincount(cells.col, deviations, column_count) + zero_mass.clip(0) * mean**2)
    return mean, np.where(sd > _CONSTANT_TOLERANCE * np.abs(mean), sd, 0.0)


def compute_robust_moments(x: Any, mass: Array) -> tuple[Array, Array]:
    """Return each column's weighted median and 1.4826 × MAD, or its s.d. where the MAD is 0."""
    center, scale = np.zeros((2, x.shape[1]))
    is_dense = isinstance(x, np.ndarray)
    x = x if is_dense else x.tocsc()
    # Both are 0 in a column that is 0 on over half of the mass.
    for index in range(x.shape[1]) if is_dense else np.flatnonzero(mass @ (x != 0) > 0.499):
        column = np.ascontiguousarray(x[:, index]) if is_dense else x[:, [index]].toarray().ravel()
        center[index] = weighted_median(column, mass)
        scale[index] = _MAD_TO_SD * weighted_median(np.abs(column - center[index]), mass)
    if len(flat := np.flatnonzero(scale == 0)):
        scale[flat] = compute_moments(x[:, flat], mass)[1]
    return center, scale
