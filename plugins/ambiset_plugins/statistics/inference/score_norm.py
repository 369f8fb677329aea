"""The profile norm of a linear model's score, and the limit distribution of its profile."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, check_time_limit, compute_conjugate_exponent, row_blocks
from ambiset.problems.projection import ProfileNorm, run_subgradient_ascent
from ambiset_plugins.statistics.inference.limit import (
    NullDistribution,
    estimate_corrected_limit,
    estimate_limit,
)
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from ambiset_plugins.statistics.inference.score import Score

_ANGLES = (np.arange(8) + 0.5) * math.pi / 8
_MAX_CHECKED_CELLS = 1e7
_LARGE_SAMPLE_ROWS = 10_000
_LARGE_SAMPLE_ROWS_PER_COEFFICIENT = 100


@dataclass(frozen=True)
class ScoreProfileNorm(ProfileNorm):
    """N for the equations E[g·x] @ basis = 0. With s = response·ξᵀx and label price a,

    N(ξ)² = Σ pᵢ [‖gᵢξ + sᵢθ‖*² + sᵢ²/a].

    Above order 2, the mean square becomes a power mean (Blanchet, Murthy and Nguyen, section 3).
    """

    score: Score
    basis: Array

    @cached_property
    def power(self) -> float:
        """Below order 2 the order-2 limit serves, as those balls contain the order-2 ball."""
        return min(2.0, compute_conjugate_exponent(self.score.metric.order))

    @property
    def is_quadratic(self) -> bool:
        norm = self.score.metric.cost.lp_norm
        return self.power == 2 and (norm == 2 or (norm is not None and len(self.score.slopes) == 1))

    @cached_property
    def _equation_gradients(self) -> Array:
        """Each equation's slopes, in the cost's coordinates."""
        return self.score.metric.gradient(self.basis[: len(self.score.slopes)].T)

    @cached_property
    def _scaled_slopes(self) -> Array:
        """θ in the cost's coordinates."""
        return self.score.metric.gradient(self.score.slopes)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """L, V and M. A row's gradient g·ξ + s·θ has the second moments of
        Z₁·ξL + Z₂·√(ξᵀVξ)·θ for standard normal Z₁ and Z₂, and E[s²] = ξᵀMξ."""
        score, basis = self.score, self.basis
        rms = math.sqrt(score.mass @ score.gradients**2)
        shared = (score.mass * score.gradients * score.responses) @ score.x @ basis / (rms or 1.0)
        second = basis.T @ score.compute_gram(score.responses**2) @ basis
        linear = rms * self._equation_gradients + np.outer(shared, self._scaled_slopes)
        return linear, second - np.outer(shared, shared), second

    @cached_property
    def matrix(self) -> Array:
        linear, residual, second = self._moments
        slope_term = (self._scaled_slopes @ self._scaled_slopes) * residual
        return np.asarray(linear @ linear.T + slope_term + self.score.target_reach**2 * second)

    def evaluate_norms(self, multipliers: Array) -> tuple[Array, Array]:
        score, theta = self.score, self._scaled_slopes
        cost, reach = score.metric.cost, score.target_reach
        scaled, full = multipliers @ self._equation_gradients, self.basis @ multipliers.T
        total, by_scaled, by_full = np.zeros(len(scaled)), 0 * scaled, 0 * full
        for rows in row_blocks(len(score.mass), scaled.size):
            check_time_limit()
            g, w = score.gradients[rows, None], score.responses[rows, None]
            s = w * (score.x[rows] @ full)
            gradients = g[..., None] * scaled + s[..., None] * theta
            dual_norms = cost.dual_norm(gradients)
            moves = cost.direction(gradients) * dual_norms[..., None]
            joint_norms = np.hypot(dual_norms, reach * s) + 1e-150
            weights = score.mass[rows, None] * joint_norms ** (self.power - 2)
            total += (weights * joint_norms**2).sum(axis=0)
            by_scaled += np.einsum("ik,ikj->kj", weights * g, moves)
            by_full += score.x[rows].T @ (weights * w * (moves @ theta + reach**2 * s))
        norms = total ** (1 / self.power)
        gradient = by_scaled @ self._equation_gradients.T + by_full.T @ self.basis
        return norms, gradient * (norms / total)[:, None]

    def _evaluate_gaussian_norms(self, multipliers: Array) -> tuple[Array, Array]:
        """Return `evaluate_norms` for normal (g, s) and order 2, without a pass over the rows."""
        linear, residual, second = self._moments
        cost, theta = self.score.metric.cost, self._scaled_slopes
        cosines, sines = np.cos(_ANGLES), np.sin(_ANGLES)
        by_residual = multipliers @ residual
        deviations = np.sqrt(np.maximum((by_residual * multipliers).sum(axis=1), 1e-300))[:, None]
        gradients = np.multiply.outer(cosines, multipliers @ linear)
        gradients += np.multiply.outer(sines, deviations * theta)
        weights = np.stack([cosines, sines])[..., None] * cost.dual_norm(gradients)
        first, other = np.einsum("wak,akj->wkj", 2 * weights, cost.direction(gradients))
        half_gradients = first @ linear.T + (other @ theta)[:, None] * by_residual / deviations
        half_gradients /= len(_ANGLES)
        half_gradients += self.score.target_reach**2 * multipliers @ second
        norms = np.sqrt((half_gradients * multipliers).sum(axis=1))
        return norms, half_gradients / norms[:, None]

    def estimate_dual_norms(self, errors: Array) -> Array:
        """Maximise under the Gaussian approximation, and evaluate each ξ on the rows.

        An inexact ξ has only a second-order effect. On large data, a few ξ correct the rest.
        """
        oracle, score = self._evaluate_gaussian_norms, self.score
        dual_norms, multipliers = run_subgradient_ascent(oracle, self.whitening, errors)
        cell_count = score.x.shape[1] * max(score.effective_size, len(score.mass))
        checked = multipliers[: 4 + int(_MAX_CHECKED_CELLS / cell_count)]
        ratios = oracle(checked)[0] / self.evaluate_norms(checked)[0]
        padding = np.full(len(dual_norms) - len(ratios), ratios.mean())
        return np.asarray(dual_norms * np.append(ratios, padding))


def estimate_profile_limit(
    norm: ScoreProfileNorm,
    sandwich: Sandwich,
    level: float,
    rng: np.random.Generator,
    transform: Array | None = None,
) -> NullDistribution:
    """Return the limit distribution at a fitted model, with corrections for a small sample.

    By default the error H is the mean gradient in `norm.basis`. A region's is the mean gradient
    times `transform`, and varies with the estimated Hessian too.
    """
    scheme, size = sandwich.scheme, sandwich.scheme.effective_size
    scale_variance = 0.0 if transform is None else norm.score.scale_variance
    transform = norm.basis if transform is None else transform
    directions = sandwich.hessian if sandwich.directions is None else sandwich.directions
    fitted_count = directions.shape[1]
    large_size = max(_LARGE_SAMPLE_ROWS, _LARGE_SAMPLE_ROWS_PER_COEFFICIENT * fitted_count)
    if scheme.is_independent and size > large_size + 0.5:  # the mean leverage is accurate enough
        blocks = scheme.build_blocks(sandwich.x, sandwich.gradients)
        covariance = size**2 / (size - fitted_count) * transform.T @ blocks.covariance @ transform
        return estimate_limit(norm, covariance, level, rng)
    blocks = sandwich.blocks
    fitted_count = scheme.count_fitted_blocks(blocks, fitted_count)
    return estimate_corrected_limit(
        norm, blocks, transform, size, fitted_count, level, rng, scale_variance
    )
