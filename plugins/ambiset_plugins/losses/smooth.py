"""Losses with a continuous derivative."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from ambiset import Array, MarginLoss, Positive, ResidualLoss, Sample, allow_keywords
from ambiset_plugins.losses.auto_options import require_resolved
from ambiset_plugins.losses.residual_scale import HUBER_TUNING_CONSTANT, estimate_residual_scale

_MAX_EXPONENT = 700.0


class Squared(ResidualLoss):
    """u², for least squares."""

    name = "squared"
    convex = True
    quadratic = True
    lipschitz = math.inf
    curvature = 2.0

    def value(self, u: Array) -> Array:
        return np.asarray(u * u)

    def derivative(self, u: Array) -> Array:
        return 2.0 * u

    def second_derivative(self, u: Array) -> Array:
        return np.full(np.shape(u), 2.0)

    def expression(self, u: Any) -> Any:
        return u**2


class Huber(ResidualLoss):
    """u²/2 up to a threshold, and linear beyond it."""

    name = "huber"
    convex = True
    curvature = 1.0

    threshold: Annotated[Literal["auto"] | float, allow_keywords(Positive, "auto")] = Field(
        "auto",
        description="Where the loss turns linear, in the target's units. auto is 1.345 robust "
        "residual standard deviations.",
    )

    def resolve(self, sample: Sample) -> Self:
        if self.threshold != "auto":
            return self
        threshold = HUBER_TUNING_CONSTANT * estimate_residual_scale(sample)
        return self.model_copy(update={"threshold": threshold})

    @property
    def lipschitz(self) -> float:  # type: ignore[override]
        return require_resolved(self.threshold, "threshold")

    def value(self, u: Array) -> Array:
        slope = self.derivative(u)
        return np.asarray(slope * (u - slope / 2))

    def derivative(self, u: Array) -> Array:
        return np.clip(u, -self.lipschitz, self.lipschitz)

    def second_derivative(self, u: Array) -> Array:
        return np.where(np.abs(u) <= self.lipschitz, 1.0, 0.0)

    def expression(self, u: Any) -> Any:
        import cvxpy as cp

        # In units of the threshold, the cone's auxiliary variables do not depend on the target's.
        return self.lipschitz**2 / 2 * cp.huber(u / self.lipschitz, 1.0)


class Logistic(MarginLoss):
    """ln(1 + exp(−u)), for logistic regression."""

    name = "logistic"
    convex = True
    lipschitz = 1.0
    curvature = 0.25

    def value(self, u: Array) -> Array:
        return np.asarray(np.log1p(np.exp(-np.abs(u))) - np.minimum(u, 0.0))

    def derivative(self, u: Array) -> Array:
        return np.asarray(-1 / (1 + np.exp(np.minimum(u, _MAX_EXPONENT))))

    def second_derivative(self, u: Array) -> Array:
        tail = np.exp(-np.abs(u))
        return np.asarray(tail / (1 + tail) ** 2)

    def expression(self, u: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(-u)

    def probability(self, score: Array) -> Array:
        return -self.derivative(-score)


class SquaredHinge(MarginLoss):
    """max(1 − u, 0)², for a smooth support vector machine."""

    name = "squared_hinge"
    convex = True
    lipschitz = math.inf
    curvature = 2.0

    def value(self, u: Array) -> Array:
        return np.asarray(np.maximum(1 - u, 0.0) ** 2)

    def derivative(self, u: Array) -> Array:
        return np.asarray(2 * np.minimum(u - 1, 0.0))

    def second_derivative(self, u: Array) -> Array:
        return np.where(u < 1, 2.0, 0.0)

    def expression(self, u: Any) -> Any:
        import cvxpy as cp

        return cp.pos(1 - u) ** 2
