"""Correct a regression's long-run covariance by a bootstrap with AR(1) errors.

A fit absorbs the low frequencies of the errors, most where the features are persistent too. With
the features fixed, the bootstrap measures that bias in every direction. The AR(1) model determines
only the correction: the covariance itself still comes from the observed scores.
"""

import math
from collections.abc import Callable

import numpy as np

from ambiset import Array, check_time_limit
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.sampling import estimate_autocorrelation

_COCHRANE_ORCUTT_ITERATIONS = 5


def estimate_series_correction(
    columns: Array, residuals: Array, estimate_covariance: Callable[[Array], Array], draw_count: int
) -> tuple[Array, float]:
    """Return the symmetric A for which A·E[estimate]·A is the covariance of columnsᵀ·errors.

    Also return the degrees of freedom of a Wishart matrix that varies as much as the estimate.
    `columns` are orthonormal, and `estimate_covariance` maps residuals to the estimate. The draws
    are fixed, so the result does not depend on the seed.
    """
    from scipy.linalg import solve_banded

    rho = _estimate_error_autocorrelation(columns, residuals)
    diagonal, off_diagonal = np.ones(len(columns)), np.full(len(columns), -rho)
    diagonal[0] = math.sqrt(1 - rho**2)
    innovations = np.random.default_rng(0).standard_normal((len(columns), draw_count))
    errors = solve_banded((1, 0), np.array([diagonal, off_diagonal]), innovations)
    loadings = solve_banded((0, 1), np.array([off_diagonal, diagonal]), columns)
    estimates = []
    for draw in (errors - columns @ (columns.T @ errors)).T:
        check_time_limit()
        estimates.append(estimate_covariance(draw))
    expected = np.mean(estimates, axis=0)
    root = compute_inverse_root(expected)
    _, singular_values, axes = np.linalg.svd(loadings @ (expected @ root), full_matrices=False)
    rank, deviations = root.shape[1], root.T @ (estimates - expected) @ root
    freedom = rank * (rank + 1) * (draw_count - 1) / (np.square(deviations).sum() or 1.0)
    return root @ (axes.T * singular_values) @ axes @ root.T, float(freedom)


def _estimate_error_autocorrelation(columns: Array, residuals: Array) -> float:
    """Refit on quasi-differences, as the residuals of least squares understate the persistence."""
    errors, ones = residuals, np.ones(len(residuals))
    for _ in range(_COCHRANE_ORCUTT_ITERATIONS):
        rho = float(estimate_autocorrelation(errors[:, None], ones)[0])
        differences = columns[1:] - rho * columns[:-1]
        root = compute_inverse_root(differences.T @ differences)
        step = root @ ((residuals[1:] - rho * residuals[:-1]) @ differences @ root)
        errors = residuals - columns @ step
    return rho
