"""The ℓq norms."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Array, Cost, Number, ScaledCost, compute_conjugate_exponent, compute_lp_norm


class LpCost(Cost):
    """A cost that is an ℓq norm in its own coordinates."""

    @property
    def lp_norm(self) -> float:
        raise NotImplementedError

    def length(self, moves: Array) -> Array:
        return compute_lp_norm(moves, self.lp_norm)

    def dual_norm(self, gradients: Array) -> Array:
        return compute_lp_norm(gradients, compute_conjugate_exponent(self.lp_norm))

    def direction(self, gradients: Array) -> Array:
        magnitudes = np.abs(gradients)
        largest = magnitudes.max(axis=-1, keepdims=True, initial=0.0)
        ratios = magnitudes / np.where(largest > 0, largest, 1.0)
        moves = np.sign(gradients) * ratios ** (compute_conjugate_exponent(self.lp_norm) - 1)
        lengths = self.length(moves)[..., None]
        return np.asarray(moves / np.where(lengths > 0, lengths, 1.0))

    def dual_expression(self, gradient: Any) -> Any:
        import cvxpy as cp

        return cp.norm(gradient, compute_conjugate_exponent(self.lp_norm))

    def pairwise(self, a: Array, b: Array) -> Array:
        from scipy.spatial.distance import cdist

        if self.lp_norm == self.order == 2:
            return np.asarray(cdist(a, b, "sqeuclidean"))
        metric_name = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}.get(self.lp_norm)
        lengths = (
            cdist(a, b, metric_name) if metric_name else cdist(a, b, "minkowski", p=self.lp_norm)
        )
        return np.asarray(lengths if self.order in (1, math.inf) else lengths**self.order)


class Norm(LpCost, ScaledCost):
    """Moving a row by Δ costs ‖Δ / scale‖ ^ order."""

    name = "norm"

    norm: Number = Field(2.0, ge=1, description="The norm of a move: from 1 up, or inf.")

    @classmethod
    def long_form(cls, value: Any) -> Any:
        """Claim a `cost` that has no `type`."""
        is_mapping = isinstance(value, Mapping)
        return {"type": Norm.name, **value} if is_mapping else super().long_form(value)

    @property
    def lp_norm(self) -> float:
        return self.norm
