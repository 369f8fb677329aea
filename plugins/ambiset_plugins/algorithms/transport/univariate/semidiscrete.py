"""Univariate transport to a distribution: the method of `offsets`, with quantiles for y."""

import math

import numpy as np

from ambiset import Array, Quantiles, Solution, check_time_limit
from ambiset.problems.semidiscrete import Partition, SemidiscreteProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.univariate.potentials import raise_duals
from ambiset_plugins.algorithms.transport.univariate.sorted_sample import (
    FixedPointScale,
    SortedSample,
    compute_move_cost,
)


def solve_semidiscrete(problem: SemidiscreteProblem) -> Solution[Partition]:
    quantiles, order = problem.quantiles, float(problem.metric.order)
    quantiles.require_moment(order)
    scale = FixedPointScale.from_levels(problem.level)
    x = SortedSample.from_points(
        quantiles.standardize(problem.x[:, 0]), problem.mass, problem.level, scale
    )
    points, edges = x.merged
    total = min(scale.one, int(edges[-1])) if problem.level else int(edges[-1])

    def evaluate_quantiles(positions: Array) -> Array:
        """Return the quantile in the middle of each unit of mass."""
        return quantiles.evaluate_masses(
            (positions + 0.5) / total, (total - positions - 0.5) / total
        )

    if math.isinf(order):
        levels, lower_bound = _solve_bottleneck(points, edges / total, quantiles)
        ends = np.minimum((levels * total).astype(np.int64), total)
    else:
        low, high = np.zeros(len(points) - 1, np.int64), np.full(len(points) - 1, edges[-1] - total)
        while len(open_edges := np.flatnonzero(low < high)):
            check_time_limit()
            positions = edges[open_edges + 1] - (low[open_edges] + high[open_edges]) // 2 - 1
            midpoints = evaluate_quantiles(positions.clip(0, total - 1))
            _bisect_offsets(low, high, open_edges, points, positions, total, midpoints, order)
        ends = np.maximum.accumulate(np.r_[0, (edges[1:-1] - low).clip(0, total), total])
    kept = x.distribute_mass(np.diff(ends))
    rows = np.flatnonzero(kept > scale.tolerance)
    mass = x.restore_order(np.where(kept > scale.tolerance, kept / total, 0.0))
    cost = problem.line_cost(mass)
    if math.isinf(order):
        return Solution(Partition(mass), cost, problem.unit_cost * lower_bound)

    cell_ends = np.cumsum(kept)[rows]
    partners = evaluate_quantiles(np.column_stack([cell_ends - kept[rows], cell_ends - 1]).ravel())
    duals = np.zeros(len(kept))
    raise_duals(duals, x.points, np.repeat(rows, 2), partners, order)
    # These potentials induce exactly the rows' cells, so only unused capacity makes a gap.
    slack = x.capacities - kept
    gap = problem.unit_cost * float(duals @ np.where(slack > scale.tolerance, slack, 0)) / total
    potentials = x.restore_order(0.0 - problem.unit_cost * duals)
    return Solution(Partition(mass, potentials), cost, cost - gap)


@kernel()
def _bisect_offsets(
    low: Array,
    high: Array,
    edges: Array,
    x: Array,
    positions: Array,
    total: int,
    quantiles: Array,
    order: float,
) -> None:
    """Halve, in place, the range of each open edge's offset. Offsets never decrease."""
    first = 0
    while first < len(edges):
        lower = low[edges[first]]
        trial = (lower + high[edges[first]]) // 2
        stop, split, dual = first, first, 0.0
        while stop < len(edges) and low[edges[stop]] == lower:
            i, y = edges[stop], quantiles[stop]
            dual += compute_move_cost(x[i], y, order) - compute_move_cost(x[i + 1], y, order)
            if positions[stop] < 0 or (dual < 0 and positions[stop] < total):
                split, dual = stop + 1, 0.0
            stop += 1
        for k in range(first, split):
            high[edges[k]] = trial
        for k in range(split, stop):
            low[edges[k]] = trial + 1
        first = stop


def _solve_bottleneck(x: Array, edges: Array, quantiles: Quantiles) -> tuple[Array, float]:
    """Bisect on the longest move. Each point in turn takes all the mass within that radius."""

    def find_cell_ends(radius: float) -> Array | None:
        ends = edges + np.minimum.accumulate(np.r_[0, quantiles.compute_cdf(x + radius)] - edges)
        min_ends = np.r_[quantiles.compute_cdf(x - radius), 1.0]
        return ends if (ends >= min_ends - 1e-15).all() else None

    support_start, support_end = quantiles.support
    low, high = 0.0, 2 * max(x[-1] - support_start, support_end - x[0])
    while high - low > 1e-14 * high:
        check_time_limit()
        middle = (low + high) / 2
        low, high = (middle, high) if find_cell_ends(middle) is None else (low, middle)
    ends = find_cell_ends(high)
    assert ends is not None
    return ends, low
