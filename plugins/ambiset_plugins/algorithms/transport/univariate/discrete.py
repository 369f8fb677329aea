"""Univariate transport between two samples: trim, match in order, and compute the potentials."""

import math
from dataclasses import replace

import numpy as np

from ambiset import MASS_TOLERANCE, Array, Cost, Solution, SolveError
from ambiset.problems.matchings import MatchingsProblem
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.univariate.offsets import solve_penalized
from ambiset_plugins.algorithms.transport.univariate.potentials import (
    compute_c_transform,
    raise_duals,
)
from ambiset_plugins.algorithms.transport.univariate.sorted_sample import (
    FixedPointScale,
    SortedSample,
    compute_move_cost,
)
from ambiset_plugins.algorithms.transport.univariate.trimming import (
    trim_both_sides,
    trim_to_bottleneck,
)

_MAX_COST = 1e280


def _compute_unit_cost(cost: Cost) -> float:
    return float(cost.paired(np.ones((1, 1)), np.zeros((1, 1)))[0])


def solve_samples(problem: TransportProblem, start: Plan | None = None) -> Solution[Plan]:
    if problem.reference_level and not problem.level:
        return _solve_swapped(problem)
    order, unit = float(problem.cost.order), _compute_unit_cost(problem.cost)
    scale = FixedPointScale.from_levels(problem.level, problem.reference_level)
    x = SortedSample.from_points(problem.x[:, 0], problem.mass, problem.level, scale)
    y = SortedSample.from_points(
        problem.y[:, 0], problem.reference_mass, problem.reference_level, scale
    )
    span = max(x.points[-1], y.points[-1]) - min(x.points[0], y.points[0])
    if not problem.is_bottleneck and span > _MAX_COST ** (1 / order):
        raise SolveError("the costs overflow", hint="set cost.scale, or lower cost.order")

    kept, reference_kept, lower_bound = x.capacities, y.capacities, math.inf
    if problem.level:
        if problem.is_bottleneck:
            *merged_kept, lower_bound = trim_to_bottleneck(x.merged, y.merged, scale)
        elif problem.reference_level:
            penalty = _get_penalty(start) / unit
            merged_kept = list(trim_both_sides(x.merged, y.merged, order, scale, penalty))
        else:
            merged_kept = list(solve_penalized(x.merged, y.merged, order, math.inf)[:2])
        kept, reference_kept = x.distribute_mass(merged_kept[0]), y.distribute_mass(merged_kept[1])
    rows, columns, moved = _match_in_order(kept, reference_kept, scale.tolerance)
    plan = Plan(x.order[rows], y.order[columns], moved / scale.one)
    partners = y.points[columns]
    lengths = np.abs(x.points[rows] - partners)
    if problem.is_bottleneck:
        return Solution(plan, unit * lengths.max(), unit * min(lower_bound, lengths.max()))

    costs = lengths**order
    duals = np.zeros(len(kept))
    raise_duals(duals, x.points, rows, partners, order)
    if problem.reference_level and len(
        unsaturated := y.points[y.capacities - reference_kept > scale.tolerance]
    ):
        penalty = (duals[rows] + costs).max()
        nearest = compute_c_transform(unsaturated, np.zeros(len(unsaturated)), x.points, order)
        duals = np.maximum(duals, penalty - nearest)
        raise_duals(duals, x.points, rows, partners, order)
    f = x.restore_order(0.0 - unit * duals)
    g = y.restore_order(unit * compute_c_transform(x.points, duals, y.points, order))
    plan = replace(plan, potentials=f, reference_potentials=g)
    return Solution(plan, unit * float(plan.mass @ costs), problem.dual_value(f, g))


def _get_penalty(plan: Plan | None) -> float:
    """Return the penalty on unmoved mass that the potentials of `plan` imply, or 0 without them."""
    if plan is None or plan.potentials is None:
        return 0.0
    f, g = plan.duals
    return max(float(f[plan.rows].max() + g[plan.reference_rows].max()), 0.0)


def _solve_swapped(problem: TransportProblem) -> Solution[Plan]:
    swapped = TransportProblem(
        problem.y,
        problem.reference_mass,
        problem.x,
        problem.mass,
        problem.cost,
        problem.reference_level,
    )
    solution = solve_samples(swapped)
    p = solution.point
    plan = Plan(p.reference_rows, p.rows, p.mass, p.reference_potentials, p.potentials)
    return replace(solution, point=plan)


@kernel()
def _match_in_order(
    kept: Array, reference_kept: Array, tolerance: int
) -> tuple[Array, Array, Array]:
    """Return the moves of the north-west corner rule that exceed `tolerance`."""
    moves = np.empty((3, len(kept) + len(reference_kept)), np.int64)
    count, j, demand = 0, 0, reference_kept[0]
    for i in range(len(kept)):
        supply = kept[i]
        while supply and (demand or j + 1 < len(reference_kept)):
            if not demand:
                j += 1
                demand = reference_kept[j]
            moved = min(supply, demand)
            moves[0, count], moves[1, count], moves[2, count] = i, j, moved
            count += moved > tolerance
            supply, demand = supply - moved, demand - moved
    return moves[0, :count], moves[1, :count], moves[2, :count]


def solve_matchings(problem: MatchingsProblem) -> Solution[Array]:
    arrays = (problem.x, problem.mass, problem.y, problem.reference_mass)
    x, p, y, q = (np.require(array, float, ["C", "W"]) for array in arrays)
    costs = _compute_unit_cost(problem.cost) * _compute_matching_costs(
        x, p, y, q, float(problem.cost.order)
    )
    total = float(costs.sum())
    return Solution(costs, total, total)


@kernel()
def _compute_matching_costs(xs: Array, ps: Array, ys: Array, qs: Array, order: float) -> Array:
    costs = np.zeros(max(len(xs), len(ps), len(ys), len(qs)))
    for k in range(len(costs)):
        x, p, y, q = xs[k % len(xs)], ps[k % len(ps)], ys[k % len(ys)], qs[k % len(qs)]
        i = j = 0
        supply, demand, total = p[0], q[0], 0.0
        while True:
            moved = min(supply, demand)
            if moved > MASS_TOLERANCE:
                if order == np.inf:
                    total = max(total, abs(x[i] - y[j]))
                else:
                    total += moved * compute_move_cost(x[i], y[j], order)
            is_exhausted = supply <= demand
            i, j = i + is_exhausted, j + (not is_exhausted)
            if i == len(x) or j == len(y):
                break
            supply, demand = (p[i], demand - moved) if is_exhausted else (supply - moved, q[j])
        costs[k] = total
    return costs
