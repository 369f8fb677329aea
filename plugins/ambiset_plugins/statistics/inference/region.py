"""A joint confidence region for parameters, from the limit of the profile function."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, Design, Loss, compute_conjugate_exponent
from ambiset.problems.projection import ProfileNorm, compute_inverse_root
from ambiset_plugins.statistics.inference.score import Score

_RANDOM_HALFSPACE_COUNT = 200
_RELATIVE_STEP = 1e-7


@dataclass(frozen=True)
class Region:
    """The θ with N*(C·(scales∘(θ − center))) ≤ radius (Blanchet, Murthy and Nguyen, 2021)."""

    center: Array
    scales: Array
    hessian: Array
    """C."""
    norm: ProfileNorm
    radius: float

    @cached_property
    def response(self) -> Array:
        """The change of θ for a change of the equations."""
        root = compute_inverse_root(self.hessian)
        return np.asarray(root @ root.T / self.scales[:, None])

    def compute_support(self, directions: Array) -> Array:
        """Return the maximum of direction·(θ − center) over the region, for each row."""
        return self.radius * self.norm.compute_norms(directions @ self.response)

    @property
    def shape(self) -> Array | None:
        """S, if the region is the ellipsoid (θ − center)ᵀS⁻¹(θ − center) ≤ 1."""
        if not self.norm.is_quadratic:
            return None
        shape = self.radius**2 * self.response @ self.norm.matrix @ self.response.T
        return np.asarray((shape + shape.T) / 2)

    def contains_point(self, point: Array) -> bool:
        error = self.hessian @ ((point - self.center) * self.scales)
        return self.norm.compute_dual_norm(error) <= self.radius

    def sample_halfspaces(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return unit normals u and bounds on u·θ: the axes, then random tangent directions."""
        dimension = len(self.center)
        draws = rng.standard_normal((_RANDOM_HALFSPACE_COUNT if dimension > 1 else 0, dimension))
        tangents = draws @ self.norm.whitening.T @ self.hessian * self.scales
        normals = np.vstack([np.eye(dimension), tangents])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        support, offsets = self.compute_support(normals), normals @ self.center
        bounds = np.concatenate([support + offsets, support - offsets])
        return np.vstack([normals, 0 - normals]), bounds


def compute_robust_bias(
    region: Region, score: Score, design: Design, loss: Loss, beta: Array
) -> Array | None:
    """Return −radius·C⁻¹∇(sensitivity): the robust fit less the ordinary one, to first order.

    The sensitivity is κ times a power mean of the rows' |g|. The result is None where it is not
    of that form: for a loss with kinks or a link, and at order 1 where classes can flip.
    """
    basis, power = score.build_slope_basis(), compute_conjugate_exponent(design.metric.order)
    has_form = loss.smooth and (loss.is_margin or loss.is_residual)
    if not has_form or (math.isinf(power) and math.isfinite(design.flip_price)):
        return None
    step = _RELATIVE_STEP * (np.abs(beta).max() or 1.0)
    changes = [design.kappa(beta + s) - design.kappa(beta - s) for s in step * basis.T]
    kappa_gradient = np.array(changes) / (2 * step)
    if math.isinf(power):
        gradient = loss.lipschitz * kappa_gradient
    else:
        mean, g = score.compute_power_mean(power), score.gradients
        weights = score.mass * np.sign(g) * np.abs(g / mean) ** (power - 1)
        mean_gradient = (weights * score.responses) @ score.x @ basis
        gradient = mean * kappa_gradient + design.kappa(beta) * mean_gradient
    return np.asarray(-region.radius * region.response @ gradient)
