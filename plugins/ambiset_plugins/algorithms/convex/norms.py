"""Smoothed ℓp norms of a linear image of the variables, as jets."""

import math

import numpy as np

from ambiset import Array, compute_lp_norm
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.jets import Jet
from ambiset_plugins.algorithms.convex.smoothing import Barrier, SmoothedMaximum

_SIGNS = np.array([[1.0], [-1.0]])


class LinearOperator:
    """z ↦ Rz, for a matrix R on the leading variables, or a diagonal R without its zero rows."""

    def __init__(self, factor: Array, size: int) -> None:
        self.size = size
        self.is_diagonal = factor.ndim == 1
        self.columns = np.flatnonzero(factor if self.is_diagonal else factor.any(axis=0))
        self.factor = factor[..., self.columns]

    def __bool__(self) -> bool:
        return bool(len(self.columns))

    def __call__(self, z: Array) -> Array:
        if self.is_diagonal:
            return np.asarray(self.factor * z[self.columns])
        return np.asarray(self.factor @ z[self.columns])

    def apply_transpose(self, vector: Array) -> Array:
        """Return Rᵀv."""
        result = np.zeros(self.size)
        result[self.columns] = self.factor * vector if self.is_diagonal else vector @ self.factor
        return result

    def apply_inverse(self, vector: Array) -> Array:
        """Return R⁻¹v, for a square R."""
        result = np.zeros(self.size)
        result[self.columns] = (
            vector / self.factor if self.is_diagonal else np.linalg.solve(self.factor, vector)
        )
        return result

    def apply_inverse_transpose(self, gradient: Array) -> Array:
        """Return R⁻ᵀg, for a square R."""
        used = gradient[self.columns]
        return used / self.factor if self.is_diagonal else np.linalg.solve(self.factor.T, used)

    def add_quadratic(self, hessian: Hessian, diagonal: Array | float) -> None:
        """Add Rᵀ diag(`diagonal`) R to `hessian`."""
        if self.is_diagonal:
            hessian.add_diagonal(self.columns, self.factor * diagonal * self.factor)
        else:
            hessian.add_low_rank(self.to_matrix(), np.zeros(len(self.factor)) + diagonal)

    def to_matrix(self) -> Array:
        matrix = np.zeros((len(self.factor), self.size))
        matrix[:, self.columns] = np.diag(self.factor) if self.is_diagonal else self.factor
        return matrix


def differentiate_norm(sizes: Array, exponent: float) -> tuple[float, Array, Array]:
    """Return the ℓp norm N of nonnegative `sizes`, its gradient g, and a vector d.

    The Hessian is (p − 1)/N·(diag(d) − ggᵀ).
    """
    if not (norm := float(compute_lp_norm(sizes / (sizes.max() or 1.0), exponent) * sizes.max())):
        return 0.0, 0 * sizes, 0 * sizes
    fractions = np.maximum(sizes / norm, 1e-100)
    gradient = fractions ** (exponent - 1)
    return norm, gradient, gradient / fractions


def build_norm(
    operator: LinearOperator, z: Array, exponent: float, mu: float, barriers: list[Barrier]
) -> Jet:
    """Return ‖Rz‖ for an `exponent` from 1 to inf, smoothed so that it is about μ too large.

    At μ = 0 the jet has no Hessian: a proximal step handles the norm itself.
    """
    image = operator(z)
    if not mu:
        norm, partials, _ = differentiate_norm(np.abs(image), exponent)
        return Jet(norm, operator.apply_transpose(partials * np.sign(image)))
    if math.isinf(exponent):
        return _build_maximum_norm(operator, image, mu, barriers)
    sizes = SmoothedMaximum(
        _SIGNS * image, mu / len(image) ** (1 / exponent), lambda step: _SIGNS * operator(step)
    )
    barriers.append(sizes)
    norm, partials, diagonal = differentiate_norm(sizes.value + sizes.mu, exponent)
    signs = sizes.weights[0] - sizes.weights[1]
    gradient = operator.apply_transpose(partials * signs)

    def add_hessian(hessian: Hessian, weight: float) -> None:
        outer = weight * (exponent - 1) / norm
        inner = weight * partials * 4 / (1 / sizes.curvatures).sum(axis=0)
        operator.add_quadratic(hessian, inner + outer * diagonal * signs**2)
        if exponent > 1:
            hessian.add_low_rank(gradient[None], np.array([-outer]))

    return Jet(norm, gradient, add_hessian)


def _build_maximum_norm(
    operator: LinearOperator, image: Array, mu: float, barriers: list[Barrier]
) -> Jet:
    def stack_signs(vector: Array) -> Array:
        return np.concatenate([vector, -vector])[:, None]

    entry_count = 2 * len(image)
    maximum = SmoothedMaximum(
        stack_signs(image), mu / entry_count, lambda step: stack_signs(operator(step))
    )
    barriers.append(maximum)

    def add_hessian(hessian: Hessian, weight: float) -> None:
        # Centring before squaring avoids the cancellation of a diagonal less a rank-one term.
        matrix = operator.to_matrix()
        centered = maximum.center_changes(np.concatenate([matrix, -matrix]))
        hessian.add_low_rank(centered, weight * maximum.curvatures[:, 0])

    # The smoothed maximum is least at Rz = 0, where this offset makes it μ.
    offset = mu * (math.log(entry_count) + 1 / entry_count)
    gradient = operator.apply_transpose(np.subtract(*maximum.weights.reshape(2, -1)))
    return Jet(float(maximum.value[0]) + offset, gradient, add_hessian)
