"""Marginal and simultaneous intervals for an estimate that is approximately normal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array

_IMPORTANCE_SAMPLE_COUNT = 4096
_FIXED_POINT_ITERATIONS = 4


@dataclass(frozen=True)
class Estimate:
    """Parameter estimates whose standardised errors have Student's t distributions."""

    values: Array
    covariance: Array
    degrees_of_freedom: Array

    @cached_property
    def standard_errors(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.covariance.diagonal(), 0.0)))

    @property
    def p_values(self) -> Array:
        """The two-sided p-value of each parameter against 0."""
        from scipy.special import stdtr

        ratios = np.abs(self.values) / np.maximum(self.standard_errors, 1e-300)
        return np.asarray(2 * stdtr(self.degrees_of_freedom, -ratios))

    def take(self, indices: Array) -> Self:
        return replace(
            self,
            values=self.values[indices],
            covariance=self.covariance[np.ix_(indices, indices)],
            degrees_of_freedom=self.degrees_of_freedom[indices],
        )

    def compute_marginal_intervals(self, confidence: float) -> Array:
        """Return [low, high] for each parameter, which covers it with probability `confidence`."""
        from scipy.special import stdtrit

        margins = -stdtrit(self.degrees_of_freedom, (1 - confidence) / 2) * self.standard_errors
        return np.column_stack([self.values - margins, self.values + margins])

    def compute_simultaneous_intervals(self, confidence: float) -> Array:
        """Return sup-t intervals, which cover all the parameters with probability `confidence`."""
        scales = np.maximum(self.standard_errors, 1e-150)
        correlation = self.covariance / np.outer(scales, scales)
        np.fill_diagonal(correlation, 1.0)
        return self.compute_marginal_intervals(1 - adjust_significance(correlation, 1 - confidence))


def adjust_significance(correlation: Array, significance: float) -> float:
    """Return the level a at which some of d correlated z tests rejects with `significance`.

    That probability is d·a·E[1/S], where S counts the rejections given that a random one of the
    tests rejects (Owen, Maximov and Chertkov, 2019). The draws are fixed and the coordinates are
    sorted, so the result depends on neither the seed nor the order of the columns. The relative
    error of a is about 1%.
    """
    from scipy.special import ndtri

    dimension = len(correlation)
    order = np.argsort(np.abs(correlation).sum(axis=1).round(9), kind="stable")
    correlation = correlation[np.ix_(order, order)]
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))) @ eigenvectors.T
    draw_count = dimension * -(-_IMPORTANCE_SAMPLE_COUNT // dimension)
    draws, conditioned = np.arange(draw_count), np.arange(draw_count) % dimension
    normals = np.random.default_rng(0).standard_normal((draw_count, dimension)) @ root
    regression = correlation[conditioned]
    residuals = normals - regression * normals[draws, conditioned, None]
    level = significance / dimension
    for _ in range(_FIXED_POINT_ITERATIONS):
        exceedances = -ndtri((draws + 0.5) / draw_count * level / 2)
        is_rejected = np.abs(residuals + regression * exceedances[:, None]) >= -ndtri(level / 2)
        level = significance / (dimension * np.mean(1 / np.maximum(is_rejected.sum(axis=1), 1)))
    return float(level)
