"""The least worst-case variance under a Euclidean cost, by a primal-dual active-set method."""

import math
from functools import partial

import numpy as np

from ambiset import Array, check_time_limit, require_memory
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.convex.hessian import factorize_semidefinite
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_MAX_ITERATIONS = 40
_MAX_LOG_STEP = 2.0
_BYTES_PER_ENTRY = 48.0


def compute_covariance(problem: PortfolioProblem) -> Array:
    """Return the population covariance Σ of the returns."""
    size = _BYTES_PER_ENTRY * len(problem.assets) ** 2
    require_memory(size, "the covariance matrix", "use fewer assets")
    deviations = np.sqrt(problem.mass)[:, None] * (problem.returns - problem.means)
    return np.asarray(deviations.T @ deviations)


@np.errstate(all="ignore")
def minimize_variance(
    problem: PortfolioProblem, covariance: Array, start: Array | None, tolerance: float
) -> tuple[Array, float] | None:
    """Return holdings and a lower bound under the budget and the bounds alone; None on a cycle.

    With σ² = θᵀΣθ and κ² = θᵀMθ, the minimiser of σ + εκ also minimises θᵀ(Σ + λM)θ at λ = εσ/κ.
    Each iteration solves that quadratic program on the free holdings, exchanges every bound whose
    holding or multiplier has the wrong sign (Hintermüller, Ito and Kunisch, 2002), and takes a
    Newton step in ln λ. By Cauchy–Schwarz, (σ² + λκ²)·min(1/σ, ε/λκ) at the quadratic program's
    optimum is a lower bound on σ + εκ.
    """
    (lower, upper), radius, count = problem.limits, get_radius(problem), len(problem.assets)
    reach = problem.metric.reach
    metric = reach.T @ reach if reach.ndim == 2 else reach**2
    apply_metric = partial(np.matmul if metric.ndim == 2 else np.multiply, metric)
    holdings = np.full(count, 1 / count) if start is None else start
    at_lower, at_upper = holdings <= lower, holdings >= upper
    ridge = radius * np.sqrt(holdings @ covariance @ holdings / (holdings @ apply_metric(holdings)))
    for _ in range(_MAX_ITERATIONS):
        check_time_limit()
        if not (len(free := np.flatnonzero(~(at_lower | at_upper))) and math.isfinite(ridge)):
            break
        hessian = covariance[free].take(free, axis=1)
        if metric.ndim == 2:
            hessian += ridge * metric[np.ix_(free, free)]
        else:
            hessian.flat[:: len(free) + 1] += ridge * metric[free]
        solve = factorize_semidefinite(hessian)
        holdings = np.where(at_lower, lower, np.where(at_upper, upper, 0.0))
        try:
            budget_direction = solve(np.ones(len(free)))
        except np.linalg.LinAlgError:
            break
        if holdings.any():
            holdings[free] = -solve((covariance @ holdings + ridge * apply_metric(holdings))[free])
        budget_multiplier = (1 - holdings.sum()) / budget_direction.sum()
        holdings[free] += budget_multiplier * budget_direction
        covariances, slopes = covariance @ holdings, apply_metric(holdings)
        sigma, kappa = np.sqrt(np.abs([holdings @ covariances, holdings @ slopes]))
        multipliers = covariances + ridge * slopes - budget_multiplier
        at_lower = (holdings < lower) | (at_lower & (multipliers > 0))
        at_upper = (holdings > upper) | (at_upper & (multipliers < 0))
        if lower <= holdings.min() and holdings.max() <= upper:
            residual = np.abs(multipliers[~(at_lower | at_upper)]).max()
            bound = max(sigma**2 + ridge * kappa**2 - 2 * residual * np.abs(holdings).sum(), 0.0)
            bound /= max(sigma, ridge * kappa / radius if radius else 0.0)
            if bound >= (1 - tolerance) * (sigma + radius * kappa):
                return holdings, float(problem.risk_aversion * bound**2)
        if radius:
            direction = solve(slopes[free])
            curvature = slopes[free] @ direction - direction.sum() ** 2 / budget_direction.sum()
            derivative = 1 - ridge * curvature * (ridge / sigma**2 + 1 / kappa**2)
            log_step = np.log(radius * sigma / (ridge * kappa)) / max(derivative, tolerance)
            ridge *= np.exp(np.clip(log_step, -_MAX_LOG_STEP, _MAX_LOG_STEP))
    return None
