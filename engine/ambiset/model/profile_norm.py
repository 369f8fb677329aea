"""The profile norm: how fast transport can change a vector of moments.

Moving the rows a distance of 1 changes ξ·E[h] by at most N(ξ), to first order. Cancelling a small
error H in E[h] therefore takes the distance N*(H) = max ξ·H / N(ξ). In the notation of Blanchet,
Murthy and Nguyen (2021), φ = N²/4 and φ* = N*².
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset.model.cost import Cost
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.runtime.time_limit import check_time_limit

Oracle = Callable[[Array], tuple[Array, Array]]
"""Returns a norm and its gradient at each row of its argument."""

_RANK_TOLERANCE = 1e-11
_SIMULATION_STEP_COUNT = 80
_ACCURATE_STEP_COUNT = 600
_INITIAL_STEP_SIZE = 0.15
_MOMENTUM = 0.8


def compute_inverse_root(matrix: Array) -> Array:
    """Return W with WᵀMW = I, which has a column for each dimension of the semidefinite M's range.

    The rank is that of M scaled to a unit diagonal, so it does not depend on the columns' units.
    """
    scales = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
    scales[scales == 0] = np.inf
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    is_kept = eigenvalues > _RANK_TOLERANCE * eigenvalues.max(initial=0.0)
    return np.asarray(eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]) / scales[:, None])


class ProfileNorm:
    """The norm N. A subclass defines `matrix`, and `evaluate_norms` unless N is quadratic."""

    @property
    def matrix(self) -> Array:
        """A, for which N(ξ)² = ξᵀAξ under a Euclidean cost of order 2."""
        raise NotImplementedError

    @property
    def is_quadratic(self) -> bool:
        """Whether N(ξ)² = ξᵀAξ under the actual cost."""
        return True

    def evaluate_norms(self, multipliers: Array) -> tuple[Array, Array]:
        """Return N and its gradient at each row of `multipliers`."""
        raise NotImplementedError

    @cached_property
    def whitening(self) -> Array:
        return compute_inverse_root(self.matrix)

    def compute_norms(self, multipliers: Array) -> Array:
        if self.is_quadratic:
            return np.asarray(np.sqrt(((multipliers @ self.matrix) * multipliers).sum(axis=1)))
        return self.evaluate_norms(multipliers)[0]

    def compute_dual_norm(self, error: Array) -> float:
        """Return N* of one error."""
        if self.is_quadratic or not error.any():
            return float(np.linalg.norm(error @ self.whitening))
        dual_norms, _ = run_subgradient_ascent(
            self.evaluate_norms, self.whitening, error[None], _ACCURATE_STEP_COUNT
        )
        return float(dual_norms[0])

    def estimate_dual_norms(self, errors: Array) -> Array:
        """Return N* of each row, to the accuracy that a simulation needs."""
        return run_subgradient_ascent(self.evaluate_norms, self.whitening, errors)[0]


@dataclass(frozen=True)
class QuadraticProfileNorm(ProfileNorm):
    """N(ξ)² = ξᵀ·form·ξ."""

    form: Array

    @property
    def matrix(self) -> Array:
        return self.form


@dataclass(frozen=True)
class JacobianProfileNorm(ProfileNorm):
    """The profile norm of any moments, from their Jacobians in the cost's coordinates."""

    jacobians: Array
    """Rows × moments × coordinates."""
    mass: Array
    cost: Cost

    @cached_property
    def matrix(self) -> Array:
        jacobians = self.jacobians
        if jacobians.shape[1] == 1:
            return np.array(self.mass @ self.cost.dual_norm(jacobians) ** 2, ndmin=2)
        return np.tensordot(jacobians * self.mass[:, None, None], jacobians, ([0, 2], [0, 2]))

    @property
    def is_quadratic(self) -> bool:
        return self.cost.lp_norm == 2 or self.jacobians.shape[1] == 1

    def evaluate_norms(self, multipliers: Array) -> tuple[Array, Array]:
        half_gradients = np.zeros_like(multipliers)  # of N²
        for rows in row_blocks(len(self.mass), len(multipliers) * self.jacobians.shape[2]):
            check_time_limit()
            gradients = multipliers @ self.jacobians[rows]
            weights = self.mass[rows, None] * self.cost.dual_norm(gradients)
            moves = weights[..., None] * self.cost.direction(gradients)
            half_gradients += np.tensordot(moves, self.jacobians[rows], ([0, 2], [0, 2]))
        norms = np.sqrt((half_gradients * multipliers).sum(axis=1))
        return norms, half_gradients / norms[:, None]


def run_subgradient_ascent(
    oracle: Oracle, whitening: Array, errors: Array, step_count: int = _SIMULATION_STEP_COUNT
) -> tuple[Array, Array]:
    """Return max ξ·H / N(ξ) for each row H of `errors`, and the maximising ξ.

    N may have kinks, so this is subgradient ascent on the unit sphere of the whitened coordinates,
    with momentum and geometrically decreasing step sizes.
    """
    targets = errors @ whitening
    points, velocities = _normalize_rows(targets), np.zeros_like(targets)
    best_ratios, best_points = np.zeros(len(errors)), points.copy()
    step_sizes = np.geomspace(_INITIAL_STEP_SIZE, 0.2 / step_count, step_count)
    for step_size in step_sizes if whitening.shape[1] > 1 else step_sizes[:1]:
        check_time_limit()
        norms, gradients = oracle(points @ whitening.T)
        ratios = (points * targets).sum(axis=1) / norms
        is_better = ratios > best_ratios
        best_ratios[is_better], best_points[is_better] = ratios[is_better], points[is_better]
        ascents = _normalize_rows(targets - ratios[:, None] * gradients @ whitening)
        velocities = _MOMENTUM * velocities + step_size * ascents
        points = _normalize_rows(points + velocities)
    return best_ratios, best_points @ whitening.T


def _normalize_rows(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))
