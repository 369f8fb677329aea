"""The largest probability of a union of half-spaces over a transport ball.

Each row's cost of entering the event is that of its projection, so the problem is a fractional
knapsack: move the cheapest rows until the budget is spent (Blanchet and Murthy, 2019).
"""

import math

import numpy as np

from ambiset import Array, Solution, check_time_limit
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset_plugins.algorithms.wasserstein.box import BoxSupportFunction

_MARGIN = 4e-13
"""How far past the boundary a row moves, relative to its terms, so that rounding leaves it in."""
_UNBOUNDED_SLACK = 1e10


def solve_event(problem: WorstCaseProblem, radius: float, level: float) -> Solution[Stress]:
    """Maximise the probability over a ball of `radius` around any trimming at `level`."""
    distances, moves = _project_rows(problem, radius)
    order, ranking = problem.metric.order, np.argsort(distances, kind="stable")
    ratios, capacities = distances[ranking] / radius, problem.mass[ranking] / (1 - level)
    mass = np.clip(1 - (np.cumsum(capacities) - capacities), 0.0, capacities)
    if math.isinf(order):
        moved_mass = mass * (ratios <= 1 + 1e-9)
    else:
        with np.errstate(over="ignore"):
            costs = np.minimum(ratios**order, 1e200)
        remaining = 1 - np.append(0.0, np.cumsum(mass * costs)[:-1])
        moved_mass = np.clip(remaining / np.maximum(costs, 1e-200), 0.0, mass) * np.isfinite(ratios)
    rows, mass = np.append(ranking, ranking), np.append(mass - moved_mass, moved_mass)
    atoms = np.flatnonzero(mass > 0)
    atoms = atoms[np.argsort(rows[atoms], kind="stable")]
    lengths = (atoms >= len(ranking)).astype(float)
    stress = Stress(rows[atoms], mass[atoms], None, lengths, moves[rows[atoms]])
    return Solution(stress, problem.compute_mean_loss(stress), float(moved_mass.sum()))


def _project_rows(problem: WorstCaseProblem, radius: float) -> tuple[Array, Array]:
    """Return each row's distance to the event within the bounds, and the move that attains it."""
    event, x = problem.event, problem.x
    assert event
    distances, moves = np.where(problem.losses > 0, 0.0, np.inf), np.zeros(x.shape)
    for slopes, intercept, is_strict in zip(
        event.slopes, event.intercepts, event.is_strict, strict=True
    ):
        check_time_limit()
        if not problem.metric.kappa(slopes):
            continue
        margins = _MARGIN * (
            np.abs(x) @ np.abs(slopes) + abs(intercept) + radius * problem.metric.kappa(slopes)
        )
        gaps = np.maximum(-(x @ slopes + intercept), 0.0)
        lengths, own_moves = _move_by(problem, slopes, gaps + margins, radius)
        if not is_strict and (is_blocked := np.isinf(lengths)).any():
            # The boundary itself may lie on a bound.
            exact_lengths, exact_moves = _move_by(problem, slopes, gaps * (1 - 1e-15), radius)
            lengths[is_blocked], own_moves[is_blocked] = (
                exact_lengths[is_blocked],
                exact_moves[is_blocked],
            )
        is_nearer = lengths < distances
        distances[is_nearer], moves[is_nearer] = lengths[is_nearer], own_moves[is_nearer]
    return distances, moves


def _move_by(
    problem: WorstCaseProblem, slopes: Array, gains: Array, radius: float
) -> tuple[Array, Array]:
    """Return the length of the shortest move that adds `gains` to slopes·x, and that move."""
    metric = problem.metric
    if problem.box is None:
        lengths = gains / metric.kappa(slopes)
        return lengths, np.outer(lengths, metric.steepest_move(slopes))
    (lower, upper), gradient = problem.box[:, :-1], metric.gradient(slopes)
    slack = np.where(gradient > 0, upper - problem.x, problem.x - lower) / metric.scales
    slack = np.where(gradient != 0, slack.clip(0, _UNBOUNDED_SLACK * radius), 0.0)
    support = BoxSupportFunction(np.abs(gradient), slack, metric.cost.lp_norm or 2.0)
    lengths = support.compute_distance(gains)
    moves = support.compute_moves(np.where(np.isfinite(lengths), lengths, 0.0))
    return lengths, metric.displace(moves * np.sign(gradient))
