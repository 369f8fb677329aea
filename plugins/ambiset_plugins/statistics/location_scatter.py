"""Location and scatter as an affine transform: from moments, and from the moments of inliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array, Sample, compute_trimming_weights, mean_and_sd, weighted_median

_RIDGE = 1e-12
_MIN_EIGENVALUE = 1e-13
_MIN_SINGULAR_VALUE = 1e-4
_INLIER_TAIL_PROBABILITY = 0.001
_CONCENTRATION_STEPS = 5
_REWEIGHTING_STEPS = 3


@dataclass(frozen=True)
class AffineTransform:
    """x = location + z @ factorᵀ, from standardized points z."""

    location: Array
    factor: Array

    @classmethod
    def make_identity(cls, dimension: int) -> Self:
        return cls(np.zeros(dimension), np.eye(dimension))

    @property
    def scales(self) -> Array:
        """The standard deviation of each column of x, if z has the identity as its covariance."""
        return np.asarray(np.linalg.norm(self.factor, axis=1))

    def standardize(self, x: Array) -> Array:
        offsets = np.atleast_2d(x - self.location)
        if len(self.location) == 1:
            return np.asarray(offsets / self.factor)
        return np.asarray(offsets @ np.linalg.inv(self.factor).T)

    def transform(self, z: Array) -> Array:
        return np.asarray(self.location + z @ self.factor.T)

    def compose(self, inner: Self) -> Self:
        """Return the transform that applies `inner`, and then this one."""
        return type(self)(self.transform(inner.location), self.factor @ inner.factor)

    def compute_radii(self, x: Array) -> Array:
        """Return the Mahalanobis distances of `x` from the location."""
        return np.asarray(np.linalg.norm(self.standardize(x), axis=1))


def _fit_scaled_moments(z: Array, weights: Array) -> AffineTransform:
    """Return the mean and the Cholesky factor of the covariance, of points on a scale near 1."""
    mass = weights / weights.sum()
    offsets = z - (mean := mass @ z)
    covariance = offsets.T * mass @ offsets
    ridge = np.diag(_RIDGE * (1 + covariance.diagonal()))
    return AffineTransform(mean, np.linalg.cholesky(covariance + ridge))


def fit_moments(points: Array, mass: Array) -> AffineTransform:
    """Return the mean and a square root of the covariance, of points in any units."""
    mean, sd = mean_and_sd(points[mass > 0], mass[mass > 0])
    scaling = AffineTransform(mean, np.diag(np.where(sd > 0, sd, 1.0)))
    return scaling.compose(_fit_scaled_moments(scaling.standardize(points), mass))


def _fit_medians(points: Array, mass: Array) -> AffineTransform:
    """Return each column's median, and the median of its nonzero deviations from that."""
    medians, scales = np.zeros(points.shape[1]), np.ones(points.shape[1])
    for j, column in enumerate(points.T):
        medians[j] = weighted_median(column, mass)
        if (differs := column != medians[j]).any():
            scales[j] = weighted_median(np.abs(column - medians[j])[differs], mass[differs])
    return AffineTransform(medians, np.diag(scales))


def fit_inlier_moments(points: Array, mass: Array) -> AffineTransform:
    """Return robust moments: concentration steps on half of the mass, and then reweighting."""
    from scipy.special import chdtri

    scaling = _fit_medians(points, mass)
    z, dimension = scaling.standardize(points), points.shape[1]
    radii = np.linalg.norm(z, axis=1)
    step_count = _REWEIGHTING_STEPS
    for _ in range(_CONCENTRATION_STEPS):
        moments = _fit_scaled_moments(z, mass * compute_trimming_weights(radii, mass, 0.5))
        if np.linalg.svd(moments.factor, compute_uv=False)[-1] < _MIN_SINGULAR_VALUE:
            # Half of the mass lies on a hyperplane, onto which further steps would collapse.
            step_count = 1
            break
        radii = moments.compute_radii(z)
    if (is_positive := radii > 0).any():
        median_radius = weighted_median(radii[is_positive], mass[is_positive])
        radii *= np.sqrt(chdtri(dimension, 0.5)) / median_radius
    for _ in range(step_count):
        moments = _fit_scaled_moments(z, mass * is_inlier(radii, dimension))
        radii = moments.compute_radii(z)
    return scaling.compose(moments)


def is_inlier(radii: Array, dimension: int) -> Array:
    """Return which Mahalanobis `radii` are within the 0.999 quantile of a normal distribution's."""
    from scipy.special import chdtri

    return np.asarray(radii**2 <= chdtri(dimension, _INLIER_TAIL_PROBABILITY))


def find_degenerate_column(sample: Sample, allows_collinearity: bool = False) -> str | None:
    """Return the name of a column that is constant, or a linear function of the others."""
    center, scales = sample.robust_moments
    if not scales.all():
        return sample.features[scales.argmin()]
    if allows_collinearity:
        return None
    # Rows are normalized, so that an outlier cannot dominate the Gram matrix.
    rows = np.column_stack([(sample.x - center) / scales, np.ones(len(sample.x))])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows / len(rows))
    if eigenvalues[0] < _MIN_EIGENVALUE:
        return sample.features[np.abs(eigenvectors[:-1, 0]).argmax()]
    return None
