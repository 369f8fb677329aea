"""BFGS for a convex function that need not be smooth (Lewis and Overton, 2013)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.reweighting.oracle import Cut

_MAX_LINE_SEARCH_STEPS = 60
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE_FRACTION = 0.9


def iter_bfgs_steps(
    evaluate: Callable[[Array], Cut], start: Cut, inverse_curvature: float
) -> Iterator[tuple[Cut, float]]:
    """Yield each iterate and the decrease that its quadratic model predicts, until a stall.

    The inverse Hessian starts as `inverse_curvature` times the identity.
    """
    current, inverse_hessian = start, inverse_curvature * np.eye(len(start.point))
    while True:
        direction = -inverse_hessian @ current.gradient
        slope = float(current.gradient @ direction)
        yield current, -slope / 2
        if not slope < 0 or not (trial := _search_line(evaluate, current, direction, slope)):
            return
        step, change = trial.point - current.point, trial.gradient - current.gradient
        if not (curvature := step @ change) > 0:
            return
        image = inverse_hessian @ change
        factor = ((1 + change @ image / curvature) / 2 * step - image) / curvature
        inverse_hessian += np.column_stack([factor, step]) @ np.array([step, factor])
        current = trial


def _search_line(
    evaluate: Callable[[Array], Cut], origin: Cut, direction: Array, slope: float
) -> Cut | None:
    """Return a point that satisfies the weak Wolfe conditions, by doubling and bisection."""
    low, high, step_size = 0.0, math.inf, 1.0
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        trial = evaluate(origin.point + step_size * direction)
        if not trial.value < origin.value + _SUFFICIENT_DECREASE * step_size * slope:
            high = step_size
        elif trial.gradient @ direction < _CURVATURE_FRACTION * slope:
            low = step_size
        else:
            return trial
        step_size = 2 * low if math.isinf(high) else (low + high) / 2
    return None
