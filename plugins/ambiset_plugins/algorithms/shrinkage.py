"""The Wasserstein shrinkage estimator (Nguyen, Kuhn and Mohajerin Esfahani, 2022)."""

import math

import numpy as np

from ambiset import Array


def shrink_eigenvalues(eigenvalues: Array, radius: float) -> Array:
    """Return the eigenvalues of the worst-case covariance within `radius` of the sample's.

    With f(a) = 4/(√(a + 4) + √a)², the multiplier γ solves radius²·γ = Σ f(λᵢγ), and the precision
    has the eigenvalues γ·f(λᵢγ). This form of the published equations has no cancellation.
    """
    from scipy.optimize import brentq

    def compute_factors(multiplier: float) -> Array:
        products = eigenvalues * multiplier
        return np.asarray(4 / (np.sqrt(products + 4) + np.sqrt(products)) ** 2)

    def compute_excess(log_multiplier: float) -> float:
        factors = compute_factors(math.exp(log_multiplier))
        return log_multiplier + 2 * math.log(radius) - math.log(factors.sum())

    # 1/(a + 2) ≤ f(a) ≤ 1 brackets the root.
    upper = math.log(2 * len(eigenvalues)) - 2 * math.log(radius)
    lower = -math.log(4 * radius * (radius + math.sqrt(eigenvalues.max())))
    multiplier = math.exp(brentq(compute_excess, lower, upper, xtol=1e-14))
    return np.asarray(1 / (multiplier * compute_factors(multiplier)))
