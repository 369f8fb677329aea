"""Piecewise linear convex losses."""

import math
from functools import reduce
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import Array, Loss, MarginLoss, Probability, ResidualLoss, Sample, allow_keywords
from ambiset_plugins.losses.auto_options import require_resolved
from ambiset_plugins.losses.residual_scale import estimate_residual_scale

_EFFICIENT_EPSILON = 0.612
"""In standard deviations, the ε that maximises the efficiency 2φ(ε)²/Φ(−ε) under normal noise."""


class MaxAffineLoss(Loss):
    """ℓ(u) = maxₖ aₖu + bₖ. A subclass defines its `pieces`."""

    convex = True
    curvature = math.inf

    def pieces(self) -> tuple[Array, Array]:
        raise NotImplementedError

    @property
    def lipschitz(self) -> float:  # type: ignore[override]
        return float(np.abs(self.pieces()[0]).max())

    def value(self, u: Array) -> Array:
        return np.asarray(
            reduce(np.maximum, (a * u + b for a, b in zip(*self.pieces(), strict=True)))
        )

    def derivative(self, u: Array) -> Array:
        slopes, intercepts = self.pieces()
        return np.asarray(slopes[np.searchsorted(-np.diff(intercepts) / np.diff(slopes), u)])

    def expression(self, u: Any) -> Any:
        import cvxpy as cp

        lines = [a * u + b for a, b in zip(*self.pieces(), strict=True)]
        return cp.maximum(*lines) if len(lines) > 1 else lines[0]


class Absolute(ResidualLoss, MaxAffineLoss):
    """|u|, for median regression."""

    name = "absolute"

    def pieces(self) -> tuple[Array, Array]:
        return np.array([-1.0, 1.0]), np.zeros(2)


class Quantile(ResidualLoss, MaxAffineLoss):
    """The pinball loss, for quantile regression and the newsvendor."""

    name = "quantile"

    level: Probability = Field(0.5, description="The quantile to predict.")

    def pieces(self) -> tuple[Array, Array]:
        return np.array([self.level - 1, self.level]), np.zeros(2)


class EpsilonInsensitive(ResidualLoss, MaxAffineLoss):
    """max(|u| − epsilon, 0), for support vector regression."""

    name = "epsilon_insensitive"

    epsilon: Annotated[
        Literal["auto"] | float,
        allow_keywords(Annotated[float, Field(ge=0, allow_inf_nan=False)], "auto"),
    ] = Field(
        "auto",
        description="The largest residual of zero loss, in the target's units. auto is 0.612 "
        "robust residual standard deviations.",
    )

    def resolve(self, sample: Sample) -> Self:
        if self.epsilon != "auto":
            return self
        epsilon = _EFFICIENT_EPSILON * estimate_residual_scale(sample)
        return self.model_copy(update={"epsilon": epsilon})

    def pieces(self) -> tuple[Array, Array]:
        epsilon = require_resolved(self.epsilon, "epsilon")
        return _compute_upper_envelope((-1, 0, 1), (-epsilon, 0, -epsilon))


class Hinge(MarginLoss, MaxAffineLoss):
    """max(1 − u, 0), for a support vector machine."""

    name = "hinge"

    def pieces(self) -> tuple[Array, Array]:
        return np.array([-1.0, 0.0]), np.array([1.0, 0.0])


class PiecewiseLinear(MaxAffineLoss):
    """The maximum of the lines slope·u + intercept."""

    name = "piecewise_linear"

    slopes: tuple[float, ...] = Field(min_length=1, description="Each line's slope.")
    intercepts: tuple[float, ...] = Field(description="Each line's value at u = 0.")
    of: Literal["residual", "margin"] = Field("residual", description="What u is.")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.slopes) != len(self.intercepts):
            raise ValueError(
                f"expected as many `intercepts` as `slopes` ({len(self.slopes)}), "
                f"got {len(self.intercepts)}"
            )
        return self

    @property
    def is_margin(self) -> bool:
        return self.of == "margin"

    def pieces(self) -> tuple[Array, Array]:
        return _compute_upper_envelope(self.slopes, self.intercepts)


def _compute_upper_envelope(
    slopes: tuple[float, ...], intercepts: tuple[float, ...]
) -> tuple[Array, Array]:
    """Return the slopes and intercepts of the lines that attain the maximum, sorted by slope."""
    envelope: list[tuple[float, float]] = []
    for a, b in dict(sorted(zip(slopes, intercepts, strict=True))).items():
        while len(envelope) > 1:
            (a0, b0), (a1, b1) = envelope[-2:]
            if (b1 - b0) * (a - a0) > (b - b0) * (a1 - a0):
                break
            envelope.pop()
        envelope.append((a, b))
    lines = np.array(envelope, dtype=float)
    return lines[:, 0], lines[:, 1]
