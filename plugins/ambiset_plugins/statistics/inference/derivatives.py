"""The derivatives of a loss at each row, estimated by a kernel where the loss has kinks."""

import math
from statistics import NormalDist

import numpy as np

from ambiset import Array, Design, Loss

_KINK_TOLERANCE = 1e-6
"""A residual within this fraction of the mean absolute residual from a kink lies on it."""
_NORMAL_IQR = 1.349
_BANDWIDTH_FACTOR = 0.5
_SHRINKAGE_ROWS_PER_COEFFICIENT = 5.0
_MIN_CURVATURE_FACTOR = 0.25
_SCALE_ITERATIONS = 6


def has_hessian(loss: Loss) -> bool:
    """Return whether the expected loss has a Hessian that `compute_derivatives` can estimate."""
    is_kinked = loss.is_residual and (pieces := loss.pieces()) is not None and len(pieces[0]) > 1
    return loss.convex and loss.target_kind != "classes" and (loss.smooth or is_kinked)


def compute_derivatives(
    design: Design, loss: Loss, beta: Array, free: Array | None = None
) -> tuple[Array, Array, Array, float]:
    """Return each row's g, w and response, and the variance that w's noise adds to log(g²/w²).

    g and w are the derivatives of the loss in the row's score. Σ pᵢwᵢxᵢxᵢᵀ estimates the Hessian of
    the expected loss, so a second derivative that varies with the residual is smoothed. The
    response is the change of g when the row's score moves. At a kink it is the mean of w: rows then
    move regardless of their residuals, which overstates distances.
    `beta` minimises the loss along the columns of `free`; by default, in every direction.
    """
    scores, mass = design.compute_scores(beta), design.mass
    if loss.smooth:
        gradients = loss.compute_gradients(design.y, scores)
        curvatures = responses = loss.compute_hessians(design.y, scores)
        if loss.is_residual and np.ptp(curvatures):
            # Fitting draws about one row for each coefficient into the loss's curved part.
            remaining = 1 - design.length / _count_curved_rows(curvatures, mass, design.size)
            factor = remaining / max(1 - design.length / design.size, _MIN_CURVATURE_FACTOR)
            curvatures = curvatures * max(factor, _MIN_CURVATURE_FACTOR)
    else:
        pieces, x = loss.pieces(), design.x if free is None else design.x @ free
        assert pieces is not None
        gradients, curvatures = _compute_kinked_derivatives(
            pieces, design.y - scores, x, mass, design.size
        )
        responses = np.full(len(mass), mass @ curvatures)
    if not (loss.is_residual and np.ptp(curvatures)):
        return gradients, curvatures, responses, 0.0
    # The delta method for 2·log(mean w), and its covariance with log(mean g²).
    influences = 2 * (curvatures / (mass @ curvatures) - 1)
    squares = gradients**2 / (mass @ gradients**2 or 1.0)
    variance = float(mass @ (influences * (influences - 2 * squares)))
    variance = max(variance, 0.0) / max(design.size - design.length, 1.0)
    curvatures = shrink_curvatures(curvatures, mass, design.size, design.length)
    return gradients, curvatures, responses, variance


def _compute_kinked_derivatives(
    pieces: tuple[Array, Array], residuals: Array, x: Array, mass: Array, size: float
) -> tuple[Array, Array]:
    """Return the derivatives g and w, in the score, of maxₖ aₖu + bₖ at fitted residuals u.

    `x` has the columns that were fitted, and `size` is the effective number of observations. A row
    on a kink gets the subgradient that makes Σ pᵢgᵢxᵢ = 0: its regression rank score. w is Powell's
    (1991) kernel estimate, so that Σ pᵢwᵢxᵢxᵢᵀ estimates the Hessian of the expected loss.
    """
    slopes, intercepts = pieces
    kinks = -np.diff(intercepts) / np.diff(slopes)
    nearest = np.abs(residuals[:, None] - kinks).argmin(axis=1)
    tolerance = _KINK_TOLERANCE * float(mass @ np.abs(residuals))
    is_on_kink = np.abs(residuals - kinks[nearest]) <= tolerance
    lower, upper = -slopes[nearest[is_on_kink] + 1], -slopes[nearest[is_on_kink]]
    gradients = -slopes[np.searchsorted(kinks, residuals)]
    gradients[is_on_kink] = (lower + upper) / 2
    roots = np.sqrt(mass[is_on_kink])
    change = np.linalg.lstsq(x[is_on_kink].T * roots, -(mass * gradients) @ x)[0] / roots
    gradients[is_on_kink] = np.clip(gradients[is_on_kink] + change, lower, upper)
    # A fit interpolates one row for each coefficient, and those rows say nothing of the density.
    fitted_mass = min(x.shape[1] / size, mass[is_on_kink].sum())
    interpolated = is_on_kink * fitted_mass / (mass[is_on_kink].sum() or 1.0)
    curvatures = np.zeros(len(residuals))
    for index, (kink, jump) in enumerate(zip(kinks, np.diff(slopes), strict=True)):
        is_on = is_on_kink & (nearest == index)
        level = float(mass @ ((residuals < kink - tolerance) + is_on / 2))
        gap = float(mass @ (interpolated * is_on))
        informative = mass * (1 - interpolated)
        curvatures += jump * _evaluate_kernel(residuals - kink, informative, level, gap, size)
    return gradients, curvatures * (1 - interpolated) / (1 - fitted_mass)


def _evaluate_kernel(offsets: Array, mass: Array, level: float, gap: float, size: float) -> Array:
    """Return a Gaussian kernel at `offsets`, whose sum with `mass` is the density at `level`.

    The bandwidth is that of Hall and Sheather (1988), converted to the residuals' units. Fitting
    collapses the leave-one-out residuals of an interval of probability `gap` onto the kink, and
    the mean density over that interval is required. The kernel is scaled to give it without bias
    under normal noise.
    """
    normal = NormalDist()
    level, low, high = np.clip(level + np.array([0, -gap, gap]) / 2, 0.5 / size, 1 - 0.5 / size)
    z, z_low, z_high = map(normal.inv_cdf, (level, low, high))
    step = (1.96**2 * 1.5 * normal.pdf(z) ** 2 / (2 * z**2 + 1) / size) ** (1 / 3)
    step = min(step, 0.9 * min(level, 1 - level))
    quartiles = np.quantile(offsets, [0.25, 0.75], weights=mass, method="inverted_cdf")
    deviation = math.sqrt(float(np.cov(offsets, aweights=mass, ddof=0)))
    scale = min(deviation, float(np.ptp(quartiles)) / _NORMAL_IQR) or deviation or 1.0
    ratio = _BANDWIDTH_FACTOR * (normal.inv_cdf(level + step) - normal.inv_cdf(level - step))
    bandwidth = ratio * scale
    kernel = np.exp(-((offsets / bandwidth) ** 2) / 2)
    total = float(mass @ kernel) or 1.0
    for _ in range(_SCALE_ITERATIONS):  # find the bandwidth / σ at which normal noise gives `total`
        inflation = math.hypot(1.0, ratio)
        edges = z_high / inflation, -z_low / inflation
        expected = sum(math.exp(-(edge**2) / 2) * normal.cdf(-edge * ratio) for edge in edges)
        ratio = total * inflation / expected
    is_wide = z_high - z_low > _KINK_TOLERANCE
    density = (high - low) / (z_high - z_low) if is_wide else normal.pdf(z)
    return np.asarray(kernel / total * density * ratio / bandwidth)


def _count_curved_rows(curvatures: Array, mass: Array, size: float) -> float:
    """Return the effective number of observations that carry the curvature."""
    return size * float(mass @ curvatures) ** 2 / float(mass @ curvatures**2)


def shrink_curvatures(curvatures: Array, mass: Array, size: float, coefficient_count: int) -> Array:
    """Shrink toward a constant where few rows for each coefficient carry the curvature."""
    mean, curved_size = float(mass @ curvatures), _count_curved_rows(curvatures, mass, size)
    weight = curved_size / (curved_size + _SHRINKAGE_ROWS_PER_COEFFICIENT * coefficient_count)
    return np.asarray(mean + weight * (curvatures - mean))
