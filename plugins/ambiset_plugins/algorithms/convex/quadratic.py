"""Minimisers of a quadratic model plus a Euclidean or a weighted ℓ1 norm."""

import math

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.algorithms.convex.hessian import Hessian, solve_semidefinite
from ambiset_plugins.algorithms.convex.norms import LinearOperator

_MAX_SECULAR_ITERATIONS = 50
_SECULAR_TOLERANCE = 1e-9
_MIN_RELATIVE_RIDGE = 1e-16
_MIN_RIDGE_FACTOR = 0.1
_ACTIVATION_TOLERANCE = 1e-10


def compute_euclidean_step(
    hessian: Hessian,
    gradient: Array,
    z: Array,
    operator: LinearOperator,
    weight: float,
    max_decrease: float,
) -> Array:
    """Return the Δ that minimises g·Δ + ΔᵀHΔ/2 + weight·‖R(z + Δ)‖₂.

    Unless R(z + Δ) = 0, it is a ridge step whose λ solves λ‖R(z + Δ)‖ = weight. Newton's method
    on the concave 1/‖R(z + Δ)‖ decreases to that λ (Moré and Sorensen, 1983). It stops early if the
    first-order decrease exceeds `max_decrease`, since the model may be unbounded.
    """
    is_free = np.ones(len(z), dtype=bool)
    is_free[operator.columns] = False
    step = np.where(is_free, 0.0, -z)
    step -= hessian.solve_system(gradient + hessian.multiply(step), is_free)
    subgradient = operator.apply_inverse_transpose(gradient + hessian.multiply(step))
    if (subgradient_norm := math.sqrt(subgradient @ subgradient)) <= weight:
        return step
    direction = operator.apply_inverse(subgradient / subgradient_norm)
    direction -= hessian.solve_system(hessian.multiply(direction), is_free)
    curvature = max(float(direction @ hessian.multiply(direction)), 1e-100)
    ridge = curvature * weight / (subgradient_norm - weight)
    min_ridge, initial_norm = _MIN_RELATIVE_RIDGE * ridge, np.linalg.norm(operator(z))
    tolerance = max(_SECULAR_TOLERANCE, hessian.tolerance)
    for _ in range(_MAX_SECULAR_ITERATIONS):
        check_time_limit()
        system = hessian.make_copy()
        operator.add_quadratic(system, ridge)
        step = -system.solve_system(gradient + ridge * operator.apply_transpose(operator(z)))
        image = operator(z + step)
        norm = np.sqrt(image @ image)
        decrease = weight * (initial_norm - norm) - gradient @ step
        if decrease > max_decrease or not abs(ridge * norm - weight) > tolerance * weight:
            break
        half_gradient = operator.apply_transpose(image)
        derivative = half_gradient @ system.solve_system(half_gradient) / norm**3 - 1 / weight
        next_ridge = ridge - (1 / norm - ridge / weight) / min(derivative, -1e-12 / weight)
        # λ decreases in exact arithmetic, so any other change is rounding error.
        if not next_ridge < ridge or ridge < min_ridge:
            break
        ridge = max(float(next_ridge), _MIN_RIDGE_FACTOR * ridge)
    return step


def compute_lasso_step(
    hessian: Array, gradient: Array, z: Array, weights: Array, max_rank: int
) -> Array:
    """Return the Δ that minimises g·Δ + ΔᵀHΔ/2 + Σ weightⱼ|zⱼ + Δⱼ|, by an active-set method.

    Return NaN if more than `max_rank` entries would be nonzero: the fit then interpolates.
    """

    def evaluate_model(x: Array) -> float:
        return float((gradient + hessian @ (x - z) / 2) @ (x - z) + weights @ np.abs(x))

    x, is_free, is_stationary = z.copy(), weights == 0, False
    for _ in range(100 + 20 * len(z)):
        check_time_limit()
        slope, signs = gradient + hessian @ (x - z), np.sign(x)
        if is_stationary:
            violations = np.abs(slope) - weights * (1 + _ACTIVATION_TOLERANCE)
            violations[is_free | (x != 0)] = 0.0
            entering_count = min((violations > 0).sum(), 4 + np.count_nonzero(x))
            if not entering_count:
                break
            if (vacancy_count := max_rank - np.count_nonzero(is_free | (x != 0))) <= 0:
                return np.full(len(z), np.nan)
            entering = np.argsort(-violations)[: min(entering_count, vacancy_count)]
            signs[entering] = -np.sign(slope[entering])
        while True:
            active, step = np.flatnonzero(is_free | (signs != 0)), np.zeros(len(z))
            right = (slope + weights * signs)[active]
            step[active] = -solve_semidefinite(hessian[active][:, active], right)
            has_wrong_sign = ~is_free & (x == 0) & (step * signs < 0)
            if not has_wrong_sign.any():
                break
            signs[has_wrong_sign] = 0.0
        if is_stationary and not signs[entering].any():
            break
        crosses_zero = ~is_free & ((x + step) * signs < 0)
        is_stationary = not crosses_zero.any()
        candidate = np.where(crosses_zero, 0.0, x + step)
        if not is_stationary:
            step_sizes = np.where(crosses_zero, x, 1.0) / np.where(crosses_zero, -step, 1.0)
            is_first = crosses_zero & (step_sizes == step_sizes.min())
            truncated = np.where(is_first, 0.0, x + step_sizes.min() * step)
            candidate = min(candidate, truncated, key=evaluate_model)
        x = candidate
    return x - z
