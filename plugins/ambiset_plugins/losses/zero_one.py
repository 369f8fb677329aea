"""The error rate."""

import math

import numpy as np

from ambiset import Array, MarginLoss


class ZeroOne(MarginLoss):
    """1 for a misclassified row (u ≤ 0), else 0."""

    name = "zero_one"
    convex = False
    counts_errors = True
    lipschitz = math.inf
    curvature = math.inf

    def value(self, u: Array) -> Array:
        return np.where(u <= 0, 1.0, 0.0)
