"""The line search, and the state in which a method ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ambiset import Array, Solution, check_time_limit
from ambiset_plugins.algorithms.convex.objective import Point

_MAX_TRIALS = 40
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE_CONDITION = 0.5
_MAX_CENTERING_STEPS = 8


class Evaluation(Protocol):
    value: float
    gradient: Array
    """Read only where `value` is finite."""


def search_line[P: Evaluation](
    evaluate: Callable[[float], P], point: P, step: Array, slope: float, step_size: float
) -> tuple[P, float]:
    """Return a lower point of a convex function along `step`, and its step size; 0 on failure.

    `slope` is the derivative at `point`, and `evaluate` maps a step size to a point. The initial
    `step_size` is accepted under Armijo's condition. Otherwise the search narrows a bracket at the
    intersection of its two tangents until the strong Wolfe conditions hold.
    """
    best, best_step_size = point, 0.0
    low, low_value, low_slope = 0.0, point.value, slope
    high, high_value, high_slope = math.inf, math.inf, math.inf
    rounding_error = 1e-15 * abs(point.value)
    for _ in range(_MAX_TRIALS):
        check_time_limit()
        trial = evaluate(step_size)
        is_finite = math.isfinite(trial.value) and np.isfinite(trial.gradient).all()
        trial_slope = float(trial.gradient @ step) if is_finite else math.inf
        max_value = point.value + _SUFFICIENT_DECREASE * step_size * slope + rounding_error
        has_decreased = is_finite and trial.value <= max_value
        if has_decreased and trial.value <= best.value + rounding_error:
            best, best_step_size = trial, step_size
            if math.isinf(high) or abs(trial_slope) <= -_CURVATURE_CONDITION * slope:
                break
        if has_decreased and trial_slope < 0:
            low, low_value, low_slope = step_size, trial.value, trial_slope
        else:
            high, high_value, high_slope = step_size, trial.value, trial_slope
        length = high - low
        if length <= 0.1 * low or -slope * high <= rounding_error or math.isinf(high):
            break
        step_size = low + 0.3 * length
        if math.isfinite(high_slope) and high_slope > low_slope:
            crossing = (low_value - high_value + high_slope * length) / (high_slope - low_slope)
            step_size = low + min(max(crossing, (0.1 if low else 1e-4) * length), 0.8 * length)
    return best, best_step_size


def take_step(point: Point, step: Array, slope: float) -> tuple[Point, float]:
    """Apply `search_line` to a fit's objective. A `slope` that is not negative takes no step."""
    objective = point.objective
    if not slope < 0:
        return point, 0.0
    return search_line(
        lambda step_size: Point(objective, point.z + step_size * step, point.mu),
        point,
        step,
        slope,
        objective.compute_max_step_size(point, step),
    )


@dataclass(frozen=True)
class SolverState:
    solution: Solution[Array]
    point: Point
    """The last iterate."""

    def compute_score_multipliers(self) -> Array:
        """Return the optimal multiplier of each row's score. A smoothed point is centred first."""
        point = self.point
        for _ in range(_MAX_CENTERING_STEPS if point.mu else 0):
            step = point.objective.compute_newton_step(point)
            if not (slope := float(point.gradient @ step)) <= -1e-8 * point.mu:
                break
            point = take_step(point, step, slope)[0]
        return point.data_term.score_gradient
