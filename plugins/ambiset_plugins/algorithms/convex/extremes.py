"""Equivalent problems without the extreme values that would exhaust a relative tolerance."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ambiset import Array, FitProblem, Solution, SolveError
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius
from ambiset_plugins.algorithms.wasserstein.risk import scale_by_radius

_EXTREME_TARGET = 1e3
_CLIPPED_TARGET = 1e2
"""Both are multiples of the median nonzero |target|."""
_MAX_RADIUS = 1e9
"""In standard deviations of a feature."""


def solve_with_clipped_extremes(
    problem: FitProblem, solve: Callable[[FitProblem], Solution[Array]]
) -> Solution[Array]:
    """Solve a clipped problem if its solution is also that of `problem`, and else `problem`."""
    return _clip_radius(problem, solve) or _clip_targets(problem, solve) or solve(problem)


def _clip_radius(
    problem: FitProblem, solve: Callable[[FitProblem], Solution[Array]]
) -> Solution[Array] | None:
    """If no movable feature has a slope at some radius, the same β is optimal at larger radii."""
    design, metric, radius = problem.design, problem.design.metric, get_radius(problem)
    target_shift = scale_by_radius(design.label_reach, radius)
    if radius <= _MAX_RADIUS or target_shift or not metric.movable.any():
        return None
    max_radius = _MAX_RADIUS * max(1.0, 1 / metric.scales[metric.movable].min())
    if radius <= max_radius:
        return None
    assert problem.ambiguity is not None
    solution = solve(problem.over(problem.ambiguity.with_size(max_radius)))
    return None if design.kappa(solution.point) else solution


def _clip_targets(
    problem: FitProblem, solve: Callable[[FitProblem], Solution[Array]]
) -> Solution[Array] | None:
    """Moving a target along a linear tail of the loss changes the objective by a constant.

    Without that, one target of 1e12 makes the objective so large that any β is within tolerance.
    """
    design, loss = problem.design, problem.loss
    if not (design.is_residual and math.isfinite(loss.lipschitz)):
        return None
    sizes = np.abs(design.y)
    if 2 * np.count_nonzero(sizes > sizes.max() / _EXTREME_TARGET) > np.count_nonzero(sizes) - 1:
        return None
    limit = _CLIPPED_TARGET * float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    clipped = replace(design, y=np.clip(design.y, -limit, limit))
    try:
        solution = solve(replace(problem, design=clipped))
    except SolveError:
        return None
    beta, is_clipped = solution.point, sizes > limit
    u, clipped_u = design.argument(beta)[is_clipped], clipped.argument(beta)[is_clipped]
    shift = get_radius(problem) * design.kappa(beta)
    is_on_tail = loss.derivative(clipped_u - np.sign(u) * (limit / 2 + shift)) == loss.derivative(u)
    if solution.bound is None or not is_on_tail.all():
        return None
    constant = float(design.mass[is_clipped] @ (loss.value(u) - loss.value(clipped_u)))
    return Solution(beta, solution.objective + constant, solution.bound + constant)
