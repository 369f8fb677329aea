"""Norms and power means that do not overflow at large exponents."""

import math

import numpy as np

from ambiset.numerics.arrays import Array


def compute_lp_norm(vectors: Array, exponent: float, weights: Array | None = None) -> Array:
    """Return (Σⱼ wⱼ|vⱼ|^exponent)^(1/exponent) along the last axis, with w = 1 by default.

    With `weights` that sum to 1, this is the power mean. An infinite `exponent` gives max |vⱼ|,
    whatever the weights.
    """
    if exponent == 2 and weights is None:
        return np.asarray(np.sqrt(np.einsum("...j,...j->...", vectors, vectors)))
    magnitudes = np.abs(vectors)
    if exponent == 1:
        return np.asarray(magnitudes.sum(axis=-1) if weights is None else magnitudes @ weights)
    largest = magnitudes.max(axis=-1, initial=0.0)
    if math.isinf(exponent):
        return np.asarray(largest)
    powers = (magnitudes / np.where(largest > 0, largest, 1.0)[..., None]) ** exponent
    total = powers.sum(axis=-1) if weights is None else powers @ weights
    return np.asarray(largest * total ** (1 / exponent))
