"""A smooth loss. Its two derivatives are all that the built-in solvers and tasks need."""

import numpy as np

from ambiset import Array, ResidualLoss


class LogCosh(ResidualLoss):
    """ln cosh u: like u²/2 near 0, and like |u| far out."""

    name = "log_cosh"
    convex = True
    lipschitz = 1.0
    curvature = 1.0

    def value(self, u: Array) -> Array:
        return np.asarray(np.logaddexp(u, -u) - np.log(2))  # cosh itself would overflow

    def derivative(self, u: Array) -> Array:
        return np.asarray(np.tanh(u))

    def second_derivative(self, u: Array) -> Array:
        return np.asarray(1 - np.tanh(u) ** 2)
