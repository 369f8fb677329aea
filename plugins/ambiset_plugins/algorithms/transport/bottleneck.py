"""Transport on the arcs whose cost is within a limit: feasibility, and the problem at order inf.

If a maximum flow on the pool is not saturated, its prices mark a set of rows and a set of columns
with no pool arc within the limit between them. By Hall's theorem every plan uses a pair between
the two sets. So their minimum cost bounds the longest move from below, and their pairs of least
cost are the ones to add.
"""

import math

import numpy as np

from ambiset import Solution, SolveError
from ambiset.problems.transport import Plan
from ambiset_plugins.algorithms.transport.network import Flows, FlowSolver, Network
from ambiset_plugins.algorithms.transport.pricing.partial import DualEstimate, price_subproblem

_CANDIDATE_COUNT = 8


def _route_within_limit(
    network: Network, solver: FlowSolver, limit: float
) -> tuple[Flows | None, float]:
    """Return saturated flows within `limit`, or None, and a lower bound on the longest move."""
    row_count, column_count = network.problem.shape
    zero = DualEstimate.without_limits(np.zeros(row_count), np.zeros(column_count))
    bound = -math.inf
    while bound <= limit and bound < math.inf:
        pool = network.pool
        is_allowed = (pool.costs <= limit) | ~network.is_real(pool)
        flows = solver.solve(pool.rows, pool.columns, np.where(is_allowed, 1.0, -1.0))
        if network.is_saturated(flows):
            return flows, bound
        masks = flows.row_prices[:row_count] < 0.5, flows.column_prices[:column_count] < 0.5
        arcs = price_subproblem(network.problem, masks, zero, _CANDIDATE_COUNT)
        network.add_arcs(arcs)
        bound = max(bound, arcs.costs.min(initial=math.inf))
    return None, bound


def find_feasible_flows(network: Network, solver: FlowSolver) -> tuple[Flows, float]:
    """Grow the pool until it carries all the mass. Return the flows, and the bound found."""
    flows, bound = _route_within_limit(network, solver, math.inf)
    if flows is None:
        raise SolveError(
            "no plan avoids every forbidden pair (those of infinite cost)",
            hint="allow more pairs, or set more aside with "
            "`ambiguity: {type: trimming, level: ..., reference_level: ...}`",
        )
    return flows, bound


def solve_bottleneck(network: Network) -> Solution[Plan]:
    """Minimize the longest move by bisection. Both bounds are costs of pairs, so they meet."""
    solver = network.create_flow_solver()
    initial_flows, lower = find_feasible_flows(network, solver)
    plan, costs = network.extract_plan(initial_flows)
    while lower < (upper := float(costs.max())):
        pool_costs = network.pool.costs
        limits = pool_costs[(lower <= pool_costs) & (pool_costs < upper)]
        limit = np.median(limits) if len(limits) else np.nextafter(upper, -np.inf)
        flows, bound = _route_within_limit(network, solver, float(limit))
        lower = max(lower, bound)
        if flows is not None:
            plan, costs = network.extract_plan(flows)
    return Solution(plan, upper, upper)
