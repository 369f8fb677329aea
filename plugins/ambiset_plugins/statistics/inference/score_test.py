"""The studentised test that a vector of influences has mean 0."""

from dataclasses import dataclass

import numpy as np

from ambiset import Array, DataError
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.sampling import SamplingScheme

_RELATIVE_RIDGE = 1e-9
_RELATIVE_ROUNDING_ERROR = 1e-10


@dataclass(frozen=True)
class HotellingDistribution:
    """T² in `dimension` variables, whose covariance is estimated with `degrees_of_freedom`."""

    dimension: int
    degrees_of_freedom: float
    monte_carlo_error: float = 0.0

    @property
    def _f_parameters(self) -> tuple[float, float]:
        """The denominator degrees of freedom of F, and the ratio T² / F."""
        denominator = self.degrees_of_freedom - self.dimension + 1
        return denominator, self.dimension * self.degrees_of_freedom / denominator

    def compute_tail(self, value: float) -> float:
        from scipy.special import fdtrc

        denominator, ratio = self._f_parameters
        return float(fdtrc(self.dimension, denominator, value / ratio))

    def compute_quantile(self, level: float) -> float:
        from scipy.special import fdtri

        denominator, ratio = self._f_parameters
        return float(ratio * fdtri(self.dimension, denominator, level))


def run_score_test(
    influences: Array, scheme: SamplingScheme, nuisance_count: int = 0
) -> tuple[float, HotellingDistribution]:
    """Return Hotelling's T² for the weighted mean of `influences`, and its null distribution.

    Redundant columns do not count toward the dimension. A combination of columns that is constant,
    and not 0, makes T² enormous.
    """
    blocks, degrees_of_freedom = scheme.estimate_mean_covariance(influences, max(nuisance_count, 1))
    mean, covariance = scheme.mass @ influences, blocks.covariance
    dimension = max(compute_inverse_root(covariance).shape[1], 1)
    column_count = compute_inverse_root(influences.T @ influences).shape[1]
    if degrees_of_freedom < column_count + 0.5 or scheme.effective_size < nuisance_count + 1.5:
        units = "rows" if scheme.clusters is None else "clusters"
        raise DataError(
            f"a test of {column_count:,} equations needs at least "
            f"{max(column_count, nuisance_count) + 2:,} {units}, got {scheme.unit_count:,.0f}",
            hint=f"use more {units}, or test fewer coefficients",
        )
    statistic = compute_squared_distance(mean, covariance)
    return statistic, HotellingDistribution(dimension, degrees_of_freedom)


def compute_squared_distance(mean: Array, covariance: Array) -> float:
    """Return meanᵀ·covariance⁻¹·mean, which is enormous along a direction with no variance."""
    ridge = _RELATIVE_RIDGE * covariance.diagonal() + (_RELATIVE_ROUNDING_ERROR * mean) ** 2
    whitened = mean @ compute_inverse_root(covariance + np.diag(ridge))
    return float(whitened @ whitened)
