"""Attribute the cost of a transport plan to the columns."""

import numpy as np

from ambiset import Array, Metric, row_blocks
from ambiset.problems.transport import Plan, TransportProblem


def compute_cost_shares(problem: TransportProblem, plan: Plan, metric: Metric) -> Array:
    """Return each column's fraction of the cost of `plan`, or zeros if nothing moves.

    The cost of a move is divided among the columns in proportion to the cost of moving each one
    alone. For an ℓq norm the proportions are |Δⱼ|^q, which is the move's exact decomposition.
    At order inf only the longest moves count. `metric` is the one that embedded the points.
    """
    costs = np.abs(problem.paired(plan.rows, plan.reference_rows))
    weights = 1.0 * (costs == costs.max()) if problem.is_bottleneck else plan.mass * costs
    totals = np.zeros(problem.x.shape[1])
    for block in row_blocks(len(weights), len(totals)):
        sources, targets = problem.x[plan.rows[block]], problem.y[plan.reference_rows[block]]
        contributions = _compute_contributions(sources, targets, metric)
        sums = contributions @ np.ones(len(totals))
        totals += (weights[block] / np.where(sums > 0, sums, 1.0)) @ contributions
    return np.asarray(totals / (totals.sum() or 1.0))


def _compute_contributions(sources: Array, targets: Array, metric: Metric) -> Array:
    """Return, for each move, non-negative numbers proportional to the columns' shares of it."""
    cost = metric.cost
    if cost.lp_norm is None:
        contributions = np.empty(sources.shape)
        for column in range(sources.shape[1]):
            partial_targets = sources.copy()
            partial_targets[:, column] = targets[:, column]
            contributions[:, column] = np.abs(cost.paired(sources, partial_targets))
        # A cost may be undefined or infinite at the point that differs in one column alone.
        return np.where(np.isfinite(contributions), contributions, 0.0)
    moves = targets - sources
    if metric.whitening is not None:
        moves = metric.displace(moves) * cost.length(metric.embed(np.eye(moves.shape[1])))
    if cost.lp_norm == 2:
        return np.asarray(np.square(moves))
    lengths = np.abs(moves)
    largest = lengths.max(axis=1, keepdims=True)
    return np.asarray((lengths / np.where(largest > 0, largest, 1.0)) ** cost.lp_norm)
