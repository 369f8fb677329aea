"""The limit distribution of n times a projection's cost: that of N*(H)², for H ~ N(0, Σ)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ambiset import Array
from ambiset.problems.projection import ProfileNorm
from ambiset_plugins.statistics.inference.chi_square import ChiSquareSum
from ambiset_plugins.statistics.inference.sampling import Blocks

_BATCH_SIZE = 256
_MAX_DRAW_COUNT = 40 * _BATCH_SIZE
_TARGET_ERROR = 0.005
_MIN_ERROR = 1e-6


class NullDistribution(Protocol):
    """The distribution of a test statistic under its hypothesis."""

    @property
    def monte_carlo_error(self) -> float:
        """The relative standard error of a quantile's square root; 0 unless it is simulated."""

    def compute_tail(self, value: float) -> float:
        """Return the probability of a statistic of at least `value`."""

    def compute_quantile(self, level: float) -> float: ...


@dataclass(frozen=True)
class ChiSquareScaleMixture:
    """A χ² variable times one of `scales`. Only H's direction is drawn; its length integrates."""

    scales: Array
    degrees_of_freedom: int
    monte_carlo_error: float = 0.0

    def _compute_tails(self, value: float) -> Array:
        from scipy.special import chdtrc

        return np.asarray(chdtrc(self.degrees_of_freedom, value / self.scales))

    def compute_tail(self, value: float) -> float:
        return float(self._compute_tails(value).mean())

    def compute_quantile(self, level: float) -> float:
        from scipy.optimize import brentq
        from scipy.special import chdtri

        unscaled = chdtri(self.degrees_of_freedom, 1 - level)
        low, high = unscaled * self.scales.min() / 2, 2 * unscaled * self.scales.max()
        return float(
            brentq(lambda v: self.compute_tail(v) + level - 1, low, high, xtol=1e-12 * low)
        )

    def compute_influences(self, level: float) -> tuple[float, Array]:
        """Return the quantile, and each draw's relative effect on its square root."""
        quantile = self.compute_quantile(level)
        slope = (self.compute_tail(0.99 * quantile) - self.compute_tail(1.01 * quantile)) / 0.01
        return quantile, self._compute_tails(quantile) / slope


@dataclass(frozen=True)
class CovarianceCorrection:
    """The sampling error of an estimated Σ, in the profile norm's whitened coordinates."""

    diagonal_terms: float
    """The part of ‖Σ‖² that comes from each block's product with itself."""
    block_count: float
    fitted_count: int
    scale_variance: float = 0.0
    """A further relative variance of the sum of the eigenvalues."""

    def correct_eigenvalues(self, variances: Array, level: float) -> Array:
        """Shrink the eigenvalues, which noise spreads apart, and widen them for their sum's error.

        The shrunk sum of squares is the unbiased estimate. The widening takes a χ² quantile at
        `level` to about the F quantile, with Satterthwaite's degrees of freedom.
        """
        total, squares, count = variances.sum(), variances @ variances, self.block_count
        min_squares = total**2 / len(variances)
        unbiased = (squares - self.diagonal_terms) * count / max(count - 1, 1.0)
        fraction = (unbiased - min_squares) / (squares - min_squares + 1e-12 * min_squares)
        deviations = np.sqrt(np.clip(fraction, 0.0, 1.0)) * (variances - variances.mean())
        variances = variances.mean() + deviations
        dimension = total**2 / (variances @ variances)
        excess = dimension * (ChiSquareSum(variances).compute_quantile(level) / total - 1) + 2
        relative_variance = max(count * self.diagonal_terms / total**2 - 1, 1e-9)
        relative_variance /= max(count - self.fitted_count, 1e-9)
        degrees_of_freedom = 2 / (relative_variance + self.scale_variance)
        return np.asarray(variances * np.exp(excess / (2 * max(degrees_of_freedom, 1.0))))


def estimate_corrected_limit(
    norm: ProfileNorm,
    blocks: Blocks,
    transform: Array,
    size: float,
    fitted_count: int,
    level: float,
    rng: np.random.Generator,
    scale_variance: float = 0.0,
) -> NullDistribution:
    """Return the limit for H = √size·(the sum of `blocks`) @ transform, allowing for Σ's error."""
    diagonal_terms = size**2 * blocks.sum_fourth_powers(transform @ norm.whitening)
    correction = CovarianceCorrection(diagonal_terms, blocks.count, fitted_count, scale_variance)
    covariance = size * transform.T @ blocks.covariance @ transform
    return estimate_limit(norm, covariance, level, rng, correction)


def estimate_limit(
    norm: ProfileNorm,
    covariance: Array,
    level: float,
    rng: np.random.Generator,
    correction: CovarianceCorrection | None = None,
) -> NullDistribution:
    """Return the distribution of N*(H)². A simulation or correction is accurate at `level`."""
    whitening = norm.whitening
    variances, axes = np.linalg.eigh(whitening.T @ covariance @ whitening)
    variances = np.maximum(variances, 0.0)
    if correction and variances.any():
        variances = correction.correct_eigenvalues(variances, level)
    if norm.is_quadratic or not variances.any():
        return ChiSquareSum(variances)
    # A symmetric root does not depend on the signs of the eigenvectors.
    factor = (axes * np.sqrt(variances)) @ axes.T @ (whitening.T @ norm.matrix)
    basis = whitening * np.sqrt(norm.matrix.diagonal())[:, None]
    basis /= np.linalg.norm(basis, axis=0)
    exact_quantile = ChiSquareSum(variances).compute_quantile(level)
    draws = np.empty((2, 0))
    while True:
        directions = rng.standard_normal((_BATCH_SIZE, len(basis))) @ basis
        errors = directions / np.linalg.norm(directions, axis=1, keepdims=True) @ factor
        lengths = norm.estimate_dual_norms(errors), np.linalg.norm(errors @ whitening, axis=1)
        draws = np.hstack([draws, np.square(lengths)])
        # The Euclidean distribution is known, so the same draws serve as a control variate.
        mixture, control = (ChiSquareScaleMixture(scales, len(variances)) for scales in draws)
        influences = mixture.compute_influences(level)[1]
        control_quantile, control_influences = control.compute_influences(level)
        error = float((influences - control_influences).std() / np.sqrt(len(influences)))
        if error <= _TARGET_ERROR or len(influences) >= _MAX_DRAW_COUNT:
            scales = mixture.scales * exact_quantile / control_quantile
            return ChiSquareScaleMixture(scales, len(variances), error + _MIN_ERROR)
