"""A linear model's score h = g·x at given coefficients, and its sampling distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, Design, Loss, Metric, compute_lp_norm, weighted_gram
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.derivatives import compute_derivatives


@dataclass(frozen=True)
class Score:
    """The equations Σ pᵢgᵢxᵢ = 0, with g and w the derivatives of the loss in a row's score."""

    x: Array
    """The standardised features, then a column of ones if there is an intercept."""
    mass: Array
    effective_size: float
    gradients: Array
    curvatures: Array
    responses: Array
    """g, w and the responses of `compute_derivatives`."""
    slopes: Array
    metric: Metric
    target_reach: float = 0.0
    """How far the target moves at a cost of 1."""
    gram: Array | None = None
    """Σ pᵢxᵢxᵢᵀ, if it is known."""
    scale_variance: float = 0.0
    """The relative variance that the noise of w adds to a sandwich covariance."""

    @classmethod
    def from_design(
        cls, design: Design, loss: Loss, beta: Array, free: Array | None = None
    ) -> Self:
        """Return the score at `beta`, which minimises the loss along the columns of `free`."""
        gradients, curvatures, responses, variance = compute_derivatives(design, loss, beta, free)
        return cls(
            design.x,
            design.mass,
            design.size,
            gradients,
            curvatures,
            responses,
            beta[: design.width],
            design.metric,
            design.label_reach,
            design.gram if loss.quadratic else None,
            variance,
        )

    def compute_gram(self, weights: Array) -> Array:
        """Return Σ pᵢ·weightᵢ·xᵢxᵢᵀ."""
        if self.gram is not None and (weights == weights[0]).all():
            return np.asarray(weights[0] * self.gram)
        return weighted_gram(self.x, self.mass * weights)

    @cached_property
    def hessian(self) -> Array:
        return self.compute_gram(self.curvatures)

    def compute_power_mean(self, power: float) -> float:
        """Return the power mean of |g|."""
        return float(compute_lp_norm(self.gradients, power, self.mass))

    def orthogonalize_directions(self, directions: Array, free: Array) -> Array:
        """Return the combinations of equations that test `directions` while `free` adjusts.

        They are the columns of `directions`, made orthogonal to those of `free` under the Hessian.
        """
        root = free @ compute_inverse_root(free.T @ self.hessian @ free)
        return np.asarray(directions - root @ (root.T @ self.hessian @ directions))

    def build_slope_basis(self, is_selected: Array | None = None) -> Array:
        """Return the equations of the selected slopes, with the other coefficients left free."""
        mask = np.zeros(self.x.shape[1], dtype=bool)
        mask[: len(self.slopes)] = True if is_selected is None else is_selected
        identity = np.eye(len(mask))
        return self.orthogonalize_directions(identity[:, mask], identity[:, ~mask])
