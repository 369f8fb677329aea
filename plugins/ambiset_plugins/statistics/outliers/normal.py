"""The distribution of squared Mahalanobis distances under a normal model."""

import numpy as np

from ambiset import Array

_MAX_LEVERAGE = 0.99


def compute_chi_square_quantile(probability: float, dimension: int) -> float:
    from scipy.special import chdtri

    return float(chdtri(dimension, 1 - probability))


def compute_consistency_factor(kept_fraction: float, dimension: int) -> float:
    """Return a normal distribution's covariance over that of its central `kept_fraction`."""
    from scipy.special import chdtr

    if kept_fraction >= 1:
        return 1.0
    cutoff = compute_chi_square_quantile(kept_fraction, dimension)
    return float(kept_fraction / chdtr(dimension + 2, cutoff))


def compute_prediction_cutoff(probability: float, size: float, dimension: int) -> float:
    """Return a quantile of a new row's squared distance from a fit to `size` others (Hotelling)."""
    from scipy.special import fdtri

    degrees_of_freedom = max(size - dimension, 1.0)
    quantile = fdtri(dimension, degrees_of_freedom, probability)
    return float((size + 1) * dimension / degrees_of_freedom * quantile)


def compute_deleted_distances(distances: Array, is_fitted: Array, size: float) -> Array:
    """Return squared `distances` as they would be if each row were left out of the fit."""
    leverages = np.minimum((1 + distances) / size, _MAX_LEVERAGE)
    return np.asarray(distances / (1 - leverages * is_fitted))
