"""The distance of each row from a fitted model, in robust standard deviations."""

import math

import numpy as np

from ambiset import Array, weighted_median
from ambiset_plugins.losses.residual_scale import MAD_TO_SD

_REWEIGHTING_STEPS = 3
_INLIER_LIMIT = 3.0


def compute_residual_outlyingness(residuals: Array, mass: Array, min_scale: float) -> Array:
    """Return |residual| over a robust scale that is at least `min_scale`."""
    sizes = np.abs(residuals)
    return np.asarray(sizes / _estimate_scale(sizes, mass, min_scale))


def compute_margin_outlyingness(margins: Array, mass: Array, min_scale: float) -> Array:
    """Return how far each margin is below the median margin, over the same kind of scale."""
    deviations = margins - weighted_median(margins, mass)
    return np.maximum(-deviations, 0.0) / _estimate_scale(np.abs(deviations), mass, min_scale)


def _estimate_scale(sizes: Array, mass: Array, min_scale: float) -> float:
    """Return the root mean square of the inliers. The median alone is inflated by outliers."""
    scale = max(MAD_TO_SD * weighted_median(sizes, mass), min_scale)
    for _ in range(_REWEIGHTING_STEPS):
        is_inlier = sizes <= _INLIER_LIMIT * scale
        mean_square = np.average(sizes[is_inlier] ** 2, weights=mass[is_inlier])
        scale = max(math.sqrt(mean_square), min_scale)
    return scale
