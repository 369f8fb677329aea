"""Bounds that no worst case reaches can be dropped, so that the faster solvers apply."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ambiset import Array, FitProblem, Solution, TransportBall
from ambiset.problems.portfolio import PortfolioProblem, UnreachableError
from ambiset_plugins.algorithms.wasserstein.box import (
    build_box,
    compute_bound_slack,
    compute_target_slack,
)
from ambiset_plugins.algorithms.wasserstein.portfolio_risk import make_threshold_fit

_KINK_TOLERANCE = 1e-6
_SLACK_SAFETY_FACTOR = 1.01


def solve_relaxation(
    problem: FitProblem | PortfolioProblem, solve: Callable[[Any], Solution[Array]]
) -> Solution[Array] | None:
    """Return the optimum without the bounds, if they are inactive in a neighbourhood of it."""
    ball = problem.ambiguity
    if not (isinstance(ball, TransportBall) and ball.bounds):
        return None
    try:
        solution = solve(replace(problem, ambiguity=ball.model_copy(update={"bounds": {}})))
    except UnreachableError:
        return None
    if isinstance(problem, FitProblem):
        return solution if _has_inactive_bounds(problem, solution.point) else None
    beta, parts = np.append(solution.point, problem.value_at_risk(solution.point)), [problem]
    if problem.target_return is not None:
        parts.append(problem.weighing(1, 0))
    is_valid = all(_has_inactive_bounds(make_threshold_fit(part), beta) for part in parts)
    return solution if is_valid else None


def _has_inactive_bounds(problem: FitProblem, beta: Array) -> bool:
    """Return whether a worst case fits within the bounds, for every β near `beta`."""
    design, ball, loss = problem.design, problem.ambiguity, problem.loss
    pieces = loss.pieces()
    assert isinstance(ball, TransportBall) and pieces
    if np.isfinite(design.flip_price):
        return False
    box, u, slopes = build_box(design, ball.bounds), design.argument(beta), beta[: design.width]
    margin = _KINK_TOLERANCE * float(design.mass @ np.abs(u))
    left, right = loss.derivative(u - margin), loss.derivative(u + margin)
    is_steepest = (left == right) & (np.abs(left) == loss.lipschitz)
    required, order = _SLACK_SAFETY_FACTOR * ball.epsilon, design.metric.order
    if not len(mass := design.mass[is_steepest]):
        return False
    if order == 1:  # only these rows move
        design = design.take(np.flatnonzero(is_steepest))
    lower, upper = np.where(design.metric.movable, compute_bound_slack(design, box), np.inf)

    def compute_min_slack(signs: Array) -> Array:
        """Return how far each row can move so as to shift its u in the direction of `signs`."""
        gradients = (signs * design.sign)[:, None] * slopes
        slack = np.minimum(
            np.where(gradients <= 0, lower, np.inf), np.where(gradients >= 0, upper, np.inf)
        )
        if design.label_reach:
            target_slack = np.where(signs[:, None] > 0, *compute_target_slack(design, box)[::-1])
            slack = np.column_stack([slack, target_slack])
        return np.asarray(slack.min(axis=1, initial=np.inf))

    if order == 1:
        return bool(mass @ compute_min_slack(np.sign(left[is_steepest])) >= required)
    signs = [sign for sign in np.sign(pieces[0]) if sign]
    min_slack = min(compute_min_slack(np.full(len(u), sign)).min() for sign in signs)
    return bool(min_slack * mass.sum() ** (1 / order) >= required)
