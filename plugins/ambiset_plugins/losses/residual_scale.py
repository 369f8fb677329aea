"""A robust estimate of the residual standard deviation of a linear regression."""

import math
from collections.abc import Callable

import numpy as np

from ambiset import Array, Sample, check_time_limit, weighted_gram, weighted_median

HUBER_TUNING_CONSTANT = 1.345
"""In standard deviations, the threshold at which Huber's estimator is 95% efficient."""

MAD_TO_SD = 1.4826
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-3
_MIN_RELATIVE_SCALE = 1e-6
_MIN_ROWS_PER_COEFFICIENT = 2
_MAX_CG_ITERATIONS = 500
_MIN_RELATIVE_EIGENVALUE = 1e-11


def estimate_residual_scale(sample: Sample) -> float:
    """Return 1.4826 × the median absolute residual of Huber's M-estimate, which is positive.

    The estimate starts from least squares and regresses the clipped residuals on the features until
    convergence (Huber and Dutter's modified residuals). If at least half of the targets are equal,
    that median converges to 0, so the least-squares residual s.d. is returned. With under two rows
    for each coefficient, the model has an intercept only. Rows without a target are ignored.
    """
    if sample.y is None or not (is_known := ~np.isnan(sample.y)).any():
        return 1.0
    sample = sample if is_known.all() else sample.take(np.flatnonzero(is_known))
    assert sample.y is not None
    mass, target = sample.mass, sample.y - weighted_median(sample.y, sample.mass)
    if not target.any():
        return 1.0
    project, rank = _build_projection(sample)
    correction = math.sqrt(sample.size / max(sample.size - rank, 1.0))
    residuals = target - project(target)
    if not (target_scale := weighted_median(np.abs(target), mass)):
        scale = correction * math.sqrt(mass @ residuals**2)
        return max(scale, _MIN_RELATIVE_SCALE * math.sqrt(mass @ target**2))
    min_scale = _MIN_RELATIVE_SCALE * target_scale
    for _ in range(_MAX_ITERATIONS):
        check_time_limit()
        scale = max(correction * MAD_TO_SD * weighted_median(np.abs(residuals), mass), min_scale)
        threshold = HUBER_TUNING_CONSTANT * scale
        step = project(np.clip(residuals, -threshold, threshold))
        if mass @ (step / scale) ** 2 <= _TOLERANCE**2:
            break
        residuals = residuals - step
    return scale


def _build_projection(sample: Sample) -> tuple[Callable[[Array], Array], int]:
    """Return the map from a vector to its weighted least-squares fitted values, and its rank."""
    mass = sample.mass
    if sample.size < _MIN_ROWS_PER_COEFFICIENT * (len(sample.features) + 1):
        return lambda values: np.full(len(mass), mass @ values), 1
    if not isinstance(sample.x, np.ndarray):
        return _build_sparse_projection(sample), 1 + len(sample.features)
    center, scale = sample.moments
    x = (sample.x - center) / np.where(scale > 0, scale, np.inf)
    eigenvalues, eigenvectors = np.linalg.eigh(weighted_gram(x, mass))
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0.0)
    whitening = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])

    def compute_fitted_values(values: Array) -> Array:
        return np.asarray(x @ (whitening @ ((mass * values) @ x @ whitening)) + mass @ values)

    return compute_fitted_values, 1 + int(is_kept.sum())


def _build_sparse_projection(sample: Sample) -> Callable[[Array], Array]:
    """Solve the normal equations by conjugate gradients, with the columns centred implicitly."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    x, mass, (center, scale) = sample.x, sample.mass, sample.moments
    preconditioner = diags_array(1 / np.where(scale > 0, scale, 1.0) ** 2)

    def compute_scores(slopes: Array) -> Array:
        return np.asarray(x @ slopes - center @ slopes)

    def compute_covariances(values: Array) -> Array:
        check_time_limit()
        return np.asarray((mass * (values - mass @ values)) @ x * (scale > 0))

    covariance = LinearOperator(
        preconditioner.shape,
        lambda slopes: compute_covariances(compute_scores(slopes)),
        dtype=float,
    )

    def compute_fitted_values(values: Array) -> Array:
        right = compute_covariances(values)
        slopes, _ = cg(covariance, right, rtol=1e-5, maxiter=_MAX_CG_ITERATIONS, M=preconditioner)
        return compute_scores(slopes) + float(mass @ values)

    return compute_fitted_values
