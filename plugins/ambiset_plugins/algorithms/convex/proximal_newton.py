"""Proximal Newton steps, for a smooth loss with at most one kind of norm beside it.

The lower bound is the value less the squared Newton decrement (Lee, Sun and Saunders, 2014).
"""

import math

import numpy as np

from ambiset import Array, Solution, check_time_limit
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.line_search import SolverState, take_step
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.convex.quadratic import compute_euclidean_step, compute_lasso_step
from ambiset_plugins.algorithms.convex.unboundedness import raise_if_separable

_MAX_ITERATIONS = 60
_MIN_ROWS_PER_COEFFICIENT = 50
_ROW_KINK_TOLERANCE_FACTOR = 10.0
"""The tolerance of the central path, over that of Newton steps."""
_MAX_SHORT_STEPS = 3
_MIN_DECREMENT_REDUCTION = 0.3
_SHORT_STEP_SIZE = 0.1
_MIN_KINK_TOLERANCE = 1e-4
"""At a tighter tolerance β matters too, and the central path finds it more accurately."""
_MAX_TAU_FRACTION = 0.999999
_MIN_NORM_FRACTION = 0.5
"""A plain Newton step is taken if it keeps this fraction of Rβ along its own direction."""


def supports_proximal_steps(objective: Objective) -> bool:
    """Return whether a proximal step handles every kink exactly, except those of the rows.

    The kinks of very many rows average out, so the steps come close to the optimum.
    """
    loss, ball, exponent = objective.problem.loss, objective.ball, objective.dual_exponent
    is_tall = len(objective.design.y) > _MIN_ROWS_PER_COEFFICIENT * objective.length
    if objective.can_flip:
        return False
    if loss.smooth and _has_row_kinks(objective) and not (is_tall and math.isinf(objective.order)):
        return False
    if not ball:
        return True
    if objective.target_shift and (objective.order != 2 or exponent != 2):
        return False
    return ball.is_diagonal if exponent == 1 else exponent == 2 and not objective.lasso


def run_proximal_newton(
    objective: Objective, beta: Array, tolerance: float, kink_tolerance: float
) -> SolverState | None:
    """Return a point within the relative `tolerance` or, at a kink, within `kink_tolerance`.

    Return None if the steps stall further away, or where there is no curvature.
    """
    point, short_step_count = objective.make_initial_point(beta), 0
    envelope, max_tau = objective.envelope, _MAX_TAU_FRACTION * objective.max_tau
    previous_decrement, bound = math.inf, -math.inf
    if _has_row_kinks(objective):
        tolerance = min(_ROW_KINK_TOLERANCE_FACTOR * tolerance, kink_tolerance)
    if envelope.is_huber:
        max_tau = envelope.max_unimodal_tau
    for _ in range(_MAX_ITERATIONS):
        check_time_limit()
        if not math.isfinite(point.value) or point.tau > max_tau:
            break
        step, decrement = compute_proximal_step(point)
        if not math.isfinite(decrement):
            break
        bound = point.value - decrement
        raise_if_separable(objective, point.beta)
        if abs(decrement) <= tolerance * abs(point.value) or _is_rounding_error(point, decrement):
            raise_if_separable(objective, step[: objective.length], is_last_step=True)
            return _take_last_step(point, step, decrement)
        if _has_row_kinks(objective) and point.rho.value:
            is_close = decrement < _MIN_KINK_TOLERANCE * abs(point.value)
            if is_close and decrement > _MIN_DECREMENT_REDUCTION * previous_decrement:
                break
        previous_decrement = decrement
        had_zero_norm = not point.rho.value
        point, step_size = take_step(point, step, -decrement)
        if objective.has_tau and (had_zero_norm or not point.rho.value):  # η is arbitrary there
            point = min(objective.make_initial_point(point.beta), point, key=lambda p: p.value)
        if step_size < _SHORT_STEP_SIZE:
            is_close = abs(point.value - bound) <= kink_tolerance * abs(point.value)
            if is_close and kink_tolerance >= _MIN_KINK_TOLERANCE:
                return SolverState(Solution(point.beta, point.value, bound), point)
            # Where a row has two local maxima, a short step has almost surely met their kink.
            short_step_count += 1 + _MAX_SHORT_STEPS * (point.tau > envelope.max_unimodal_tau)
        if not step_size or short_step_count > _MAX_SHORT_STEPS:
            break
    if math.isfinite(point.value):
        objective.stalled_iterate = point.beta, point.tau
        objective.stalled_gap = abs(point.value - bound)
    return None


def _has_row_kinks(objective: Objective) -> bool:
    """Return whether a row's optimal shift jumps, as it does at a residual of 0 above order 2."""
    return objective.order > 2 and not objective.design.is_margin


def _is_rounding_error(point: Point, decrement: float) -> bool:
    objective = point.objective
    is_small = abs(point.value) < 1e-6 * objective.value_scale
    return is_small and abs(decrement) <= 0.1 * objective.compute_rounding_error(point.beta)


def _take_last_step(point: Point, step: Array, decrement: float) -> SolverState:
    """The last step doubles the correct digits of β, although the value no longer shows it."""
    last = Point(point.objective, point.z + step)
    best = last if last.value <= point.value + 1e-14 * abs(point.value) else point
    bound = min(point.value - abs(decrement), best.value)
    return SolverState(Solution(best.beta, best.value, bound), best)


def compute_proximal_step(point: Point) -> tuple[Array, float]:
    """Return the step and the squared Newton decrement, which is NaN if the model is unbounded."""
    objective, z, hessian = point.objective, point.z, point.compute_hessian()
    ball, lasso, weight = objective.ball, objective.lasso, point.rho_derivative
    is_euclidean = bool(ball) and objective.dual_exponent == 2 and weight > 0
    l1_weights = lasso.apply_transpose(np.ones(len(lasso.columns)))
    if ball and objective.dual_exponent == 1:
        l1_weights += ball.apply_transpose(np.full(len(ball.columns), weight))
    if objective.has_linear_direction(hessian, point.gradient):
        return z, math.nan
    if is_euclidean and objective.target_shift:  # ρ is smooth, as the target moves too
        _add_norm_curvature(hessian, point, weight)
    elif is_euclidean:
        return _compute_euclidean_step(hessian, point, weight)
    if not l1_weights.any():
        step = -hessian.solve_system(point.gradient)
        return step, -float(point.gradient @ step)
    gradient = point.gradient - l1_weights * np.sign(z)
    max_rank = len(z) if objective.ridge else len(point.u) + objective.has_tau
    step = compute_lasso_step(hessian.matrix, gradient, z, l1_weights, max_rank)
    return step, -float(gradient @ step + l1_weights @ (np.abs(z + step) - np.abs(z)))


def _compute_euclidean_step(hessian: Hessian, point: Point, weight: float) -> tuple[Array, float]:
    """Away from Rβ = 0 the norm is smooth, and one linear solve replaces the secular equation."""
    ball, z, rho = point.objective.ball, point.z, point.rho
    if rho.value:
        smooth_hessian = hessian.make_copy()
        _add_norm_curvature(smooth_hessian, point, weight)
        step = -smooth_hessian.solve_system(point.gradient)
        if abs(rho.gradient @ step) <= (1 - _MIN_NORM_FRACTION) * rho.value:
            return step, -float(point.gradient @ step)
    gradient = point.gradient - weight * rho.gradient
    max_decrease = 2 * (point.value - point.objective.min_value)
    step = compute_euclidean_step(hessian, gradient, z, ball, weight, max_decrease)
    return step, -float(gradient @ step + weight * (np.linalg.norm(ball(z + step)) - rho.value))


def _add_norm_curvature(hessian: Hessian, point: Point, weight: float) -> None:
    """Add `weight` times the Hessian of a Euclidean ρ."""
    curvature = weight / point.rho.value
    point.objective.ball.add_quadratic(hessian, curvature)
    hessian.add_low_rank(point.rho.gradient[None], np.array([-curvature]))
