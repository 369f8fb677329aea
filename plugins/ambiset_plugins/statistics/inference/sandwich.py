"""The sandwich covariance of a linear model's coefficients, with small-sample corrections."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.sampling import (
    Blocks,
    SamplingScheme,
    compute_squared_norms,
)
from ambiset_plugins.statistics.inference.score import Score
from ambiset_plugins.statistics.inference.series_bootstrap import estimate_series_correction

_MAX_LEVERAGE = 0.99
_MAX_EXPANDED_LEVERAGE = 0.02
"""Below this total leverage, a cluster's correction uses its first-order expansion."""
_MAX_BOOTSTRAP_ROWS_PER_COEFFICIENT = 500
_BOOTSTRAP_BLOCK_COUNT = 1500
_DRAW_COUNT_RANGE = 8, 64


@dataclass(frozen=True)
class Sandwich:
    """C⁻¹·Cov(Σ pᵢgᵢxᵢ)·C⁻¹ at a fitted model, with C = Σ pᵢwᵢxᵢxᵢᵀ.

    g and w are the first and second derivatives of the loss in the score. Fitting shrinks g.
    HC2 undoes that for independent rows, a jackknife for clusters, and a bootstrap for a series.
    """

    x: Array
    gradients: Array
    curvatures: Array
    hessian: Array
    scheme: SamplingScheme
    directions: Array | None = None
    """Columns that span the directions in which the model was fitted; by default, all."""

    @classmethod
    def from_score(
        cls, score: Score, scheme: SamplingScheme, directions: Array | None = None
    ) -> Self:
        return cls(score.x, score.gradients, score.curvatures, score.hessian, scheme, directions)

    @cached_property
    def whitening(self) -> Array:
        if (directions := self.directions) is None:
            return compute_inverse_root(self.hessian)
        return np.asarray(
            directions @ compute_inverse_root(directions.T @ self.hessian @ directions)
        )

    @cached_property
    def blocks(self) -> Blocks:
        """The corrected blocks of the mean gradient Σ pᵢgᵢxᵢ."""
        scheme = self.scheme
        if scheme.clusters is not None:
            return self._run_cluster_jackknife()
        blocks = scheme.build_blocks(self.x, self.corrected_gradients)
        if scheme.is_independent:
            return blocks
        count = self.whitening.shape[1]
        if self.directions is None and len(self.x) <= _MAX_BOOTSTRAP_ROWS_PER_COEFFICIENT * count:
            return self._run_series_bootstrap(blocks)
        bias = scheme.estimate_fitting_bias(blocks, self.x, self.corrected_gradients, count - 1)
        return blocks.scale_covariance(bias)

    @cached_property
    def _leverage_densities(self) -> Array:
        """Each row's leverage per unit of mass."""
        return np.asarray(self.curvatures * compute_squared_norms(self.x, self.whitening))

    @cached_property
    def corrected_gradients(self) -> Array:
        return self._correct_for_leverage(self.gradients)

    def _correct_for_leverage(self, gradients: Array) -> Array:
        mass, leverages = self.scheme.mass, self.scheme.observation_mass * self._leverage_densities
        corrected = gradients / np.sqrt(1 - np.minimum(leverages, _MAX_LEVERAGE))
        if (is_interpolated := leverages > _MAX_LEVERAGE).any():
            # Such a row, like the only one of a level, shows no noise: assume the average.
            dispersion = (mass @ corrected**2) / (mass @ self.curvatures)
            corrected[is_interpolated] = np.sqrt(dispersion * self.curvatures[is_interpolated])
        return np.asarray(corrected)

    @cached_property
    def _orthonormal_columns(self) -> Array:
        roots = np.sqrt(self.scheme.mass * self.curvatures)
        return np.asarray((self.x @ self.whitening) * roots[:, None])

    def _restore_blocks(self, blocks: Blocks, whitened: Array) -> Blocks:
        return replace(blocks, vectors=whitened @ self.whitening.T @ self.hessian)

    def _run_cluster_jackknife(self) -> Blocks:
        """Multiply each cluster's whitened sum by (I − M)⁻¹, with M its part of C.

        The product is the effect of deleting the cluster. Under any dependence within clusters,
        its covariance exceeds the sum's only by the error of the other clusters' fit. Dividing by
        ΣM(I − M)⁻¹ removes that excess, exactly so for independent rows of equal noise.
        """
        scheme, clusters, rows = self.scheme, self.scheme.clusters, self._orthonormal_columns
        assert clusters is not None
        blocks, count = scheme.build_blocks(self.x, self.gradients), rows.shape[1]
        sums = blocks.vectors @ self.whitening
        projections = np.einsum("ij,ij->i", rows, sums[clusters])
        corrected = sums + scheme.sum_by_cluster(rows * projections[:, None])
        leverages = np.bincount(clusters, scheme.mass * self._leverage_densities)
        is_large = leverages > _MAX_EXPANDED_LEVERAGE
        inflation = np.eye(count) * (1 + ((leverages[~is_large] / count) ** 2).sum())
        members = np.split(np.argsort(clusters), np.cumsum(np.bincount(clusters)))
        for cluster in np.flatnonzero(is_large):
            check_time_limit()
            _, singular_values, axes = np.linalg.svd(rows[members[cluster]], full_matrices=False)
            shares = np.where(singular_values**2 > _MAX_LEVERAGE, 0.0, singular_values**2)
            gains = shares / (1 - shares)
            corrected[cluster] = sums[cluster] + (gains * (axes @ sums[cluster])) @ axes
            inflation += (axes.T * shares * gains) @ axes
        eigenvalues, axes = np.linalg.eigh(inflation)
        return self._restore_blocks(blocks, corrected @ (axes / np.sqrt(eigenvalues)) @ axes.T)

    def _run_series_bootstrap(self, blocks: Blocks) -> Blocks:
        scheme, whitening = self.scheme, self.whitening
        scales = np.sqrt(self.curvatures / scheme.mass)

        def estimate_covariance(residuals: Array) -> Array:
            drawn = scheme.build_blocks(self.x, self._correct_for_leverage(scales * residuals))
            return np.asarray(whitening.T @ drawn.covariance @ whitening)

        residuals = np.divide(self.gradients, scales, out=0 * scales, where=scales > 0)
        draw_count = int(np.clip(_BOOTSTRAP_BLOCK_COUNT / blocks.count, *_DRAW_COUNT_RANGE))
        correction, freedom = estimate_series_correction(
            self._orthonormal_columns, residuals, estimate_covariance, draw_count
        )
        blocks = replace(blocks, max_degrees_of_freedom=freedom)
        return self._restore_blocks(blocks, blocks.vectors @ whitening @ correction)

    @cached_property
    def dispersion(self) -> float:
        """φ in the model-based variance φ·w of g."""
        mass = self.scheme.mass
        return float(mass @ self.corrected_gradients**2 / (mass @ self.curvatures))

    @cached_property
    def dispersion_noise(self) -> float:
        """The variance of g² relative to (φ·w)², pooled over the rows: 2 for normal noise."""
        mass, modeled = self.scheme.mass, self.dispersion * self.curvatures
        return float(mass @ (self.corrected_gradients**2 - modeled) ** 2 / (mass @ modeled**2 or 1))

    def compute_row_dispersions(self) -> Array:
        """Return the variance of each row's fitted score, over its model-based value."""
        inverse = self.whitening @ self.whitening.T
        eigenvalues, axes = np.linalg.eigh(inverse @ self.blocks.covariance @ inverse)
        variances = compute_squared_norms(self.x, axes * np.sqrt(eigenvalues.clip(0)))
        modeled = self.scheme.observation_mass * compute_squared_norms(self.x, self.whitening)
        return np.asarray(variances / np.maximum(modeled, 1e-300))

    def compute_covariance(self, contrasts: Array) -> tuple[Array, Array]:
        """Return the covariance of contrasts @ β, and each contrast's degrees of freedom."""
        influence = self.whitening @ (contrasts @ self.whitening).T
        covariance = influence.T @ self.blocks.covariance @ influence
        if self.scheme.is_series:
            return covariance, np.full(len(contrasts), self.blocks.degrees_of_freedom)
        observed = self.blocks.estimate_degrees_of_freedom(influence) - 1
        return covariance, np.minimum(self._compute_degrees_of_freedom(influence), observed).clip(1)

    def _compute_degrees_of_freedom(self, influence: Array) -> Array:
        """Approximate Bell and McCaffrey's degrees of freedom by (Σa)² / Σa².

        a is a block's variance if the rows have equal, independent noise. The fitted coefficients
        lower the result, as they take the degrees of freedom of a t test from n to n − p. Outside
        least squares, g² may vary less than under normal noise, which raises the result.
        """
        scheme = self.scheme
        weights = scheme.mass * scheme.observation_mass * self.curvatures
        if scheme.clusters is None:
            first, second = np.zeros((2, influence.shape[1]))
            for rows in row_blocks(*self.x.shape):
                squares = (self.x[rows] @ influence) ** 2
                first += weights[rows] @ squares
                second += (weights**2 / scheme.multiplicities)[rows] @ squares**2
            if np.ptp(self.curvatures):
                second *= min(self.dispersion_noise / 2, 1.0)
        else:
            variances = scheme.sum_by_cluster(weights[:, None] * (self.x @ influence) ** 2)
            first, second = variances.sum(axis=0), (variances**2).sum(axis=0)
        size = scheme.effective_size
        fitting_term = 1 / max(size - len(self.hessian), 1.0) - 1 / size
        return np.asarray(1 / (np.maximum(second / first**2, 1 / size) + fitting_term) - 1)
