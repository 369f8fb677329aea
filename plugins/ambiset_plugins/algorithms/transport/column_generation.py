"""Column generation: solve on a pool of arcs, price every pair, add the best, and repeat."""

from dataclasses import replace

import numpy as np

from ambiset import Array, Solution
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.transport.arcs import (
    compute_group_minima,
    estimate_median,
    estimate_scale,
    zero_infinities,
)
from ambiset_plugins.algorithms.transport.assignment import AssignmentMaster
from ambiset_plugins.algorithms.transport.network import Network
from ambiset_plugins.algorithms.transport.penalized_master import PenalizedMaster
from ambiset_plugins.algorithms.transport.pricing.dense import DensePricer
from ambiset_plugins.algorithms.transport.pricing.partial import DualEstimate, PartialPricer

_PENALTY_MARGIN = 200.0
_COARSE_TOLERANCE = 0.05
"""Both are multiples of the cost scale: the median range of a node's candidate reduced costs."""
_MAX_RESTARTS = 10
_POTENTIAL_ERROR = 2.0**-50


class ColumnGeneration:
    """The solve of one problem. Without an `estimate`, its matrix of costs must be small."""

    def __init__(
        self, network: Network, estimate: DualEstimate | None, as_assignment: bool = False
    ) -> None:
        self._network = network
        self._pricer: PartialPricer | DensePricer
        if estimate:
            row_count, column_count = network.problem.shape
            f, g = _center_potentials(*network.add_dummy_potentials(estimate.f, estimate.g))
            self._pricer = PartialPricer(network.problem, estimate)
            arcs, f, g = self._pricer.find_initial_arcs(f[:row_count], g[:column_count])
            self._cost_scale = estimate_scale(np.concatenate(self._pricer.limits))
        else:
            self._pricer = DensePricer(network)
            arcs, f, g = self._pricer.find_initial_arcs()
            self._cost_scale = estimate_scale(arcs.compute_reduced_costs(f, g))
        network.add_arcs(arcs)
        f, g = network.add_dummy_potentials(f, g)
        self._master = PenalizedMaster(network, f, g, _PENALTY_MARGIN * self._cost_scale)
        self._assignment_master = AssignmentMaster(network, g) if as_assignment else None

    def solve_approximately(self) -> tuple[Plan, DualEstimate]:
        """Return a plan and potentials that are accurate enough to start a finer problem from."""
        plan, _ = self._generate_columns(0.0, _COARSE_TOLERANCE * self._cost_scale)
        if isinstance(self._pricer, PartialPricer):
            return plan, DualEstimate(*plan.duals, self._pricer.limits)
        return plan, DualEstimate.from_costs(self._network.problem.block(), *plan.duals)

    def solve(self, tolerance: float) -> Solution[Plan]:
        """Return a plan whose relative gap is within `tolerance`."""
        problem = self._network.problem
        for _ in range(_MAX_RESTARTS):
            plan, cost = self._generate_columns(tolerance / 100, 0.0)
            solution = Solution(plan, cost, problem.dual_value(*plan.duals))
            if is_certified(problem, solution, tolerance):
                break
            # The potentials are so large that their rounding error matters: restart from below.
            f, g = self._reduce_rows_and_columns()
            self._assignment_master = None
            self._master.set_penalties(f, g, abs(cost) or self._cost_scale)
        return solution

    def _solve_master(self) -> tuple[Plan, Array, Array, Array]:
        if self._assignment_master and (solution := self._assignment_master.solve()):
            return solution
        self._assignment_master = None
        return self._master.solve()

    def _reduce_rows_and_columns(self) -> tuple[Array, Array]:
        """Return each row's minimum cost in the pool as f, and its c-transform as g."""
        pool, (row_count, column_count) = self._network.pool, self._network.shape
        f = compute_group_minima(pool.rows, pool.costs, row_count, np.inf)
        f = _round_down(zero_infinities(f))
        reduced_costs = pool.compute_reduced_costs(f, np.zeros(column_count))
        g = compute_group_minima(pool.columns, reduced_costs, column_count, np.inf)
        return f, zero_infinities(g)

    def _generate_columns(
        self, relative_tolerance: float, absolute_tolerance: float
    ) -> tuple[Plan, float]:
        """Return a plan with feasible potentials, and its cost, optimal within the tolerances."""
        network, problem = self._network, self._network.problem
        row_count, column_count = problem.shape
        while True:
            plan, costs, f, g = self._solve_master()
            f, g = _center_potentials(f, g)
            cost = float(plan.mass @ costs)
            if cost == 0 and (
                problem.has_norm_costs if problem.matrix is None else problem.matrix.min() >= 0
            ):
                return _attach_potentials(plan, np.zeros(row_count), np.zeros(column_count)), cost
            pool_violations = network.pool.compute_violations(f, g)[:row_count]
            f, g = f[:row_count], g[:column_count]
            arcs = self._pricer.find_arcs(f, g)
            violations = np.minimum(pool_violations, arcs.compute_violations(f, g))
            max_saving = -network.supply[:row_count] @ violations
            is_rounding_error = violations.min() >= 2 * pool_violations.min()
            if (
                max_saving <= absolute_tolerance + relative_tolerance * abs(cost)
                or is_rounding_error
            ):
                return _attach_potentials(plan, f + violations, g), cost
            network.add_arcs(arcs)


def is_certified(problem: TransportProblem, solution: Solution[Plan], tolerance: float) -> bool:
    """Whether the gap, with the rounding error of the potentials, is well within `tolerance`."""
    assert solution.bound is not None
    gap = abs(solution.objective - solution.bound) + problem.rounding(solution.point)
    return gap <= tolerance / 2 * abs(solution.objective)


def _round_down(potentials: Array) -> Array:
    """Subtract the rounding error, so that a large potential cannot violate a small one's arcs."""
    return np.asarray(potentials - _POTENTIAL_ERROR * np.abs(potentials))


def _center_potentials(f: Array, g: Array) -> tuple[Array, Array]:
    """Return f − s and g + s, rounded down, for the shift s that makes their medians equal."""
    shift = (estimate_median(f) - estimate_median(g)) / 2
    return _round_down(f - shift), _round_down(g + shift)


def _attach_potentials(plan: Plan, f: Array, g: Array) -> Plan:
    return replace(plan, potentials=f, reference_potentials=g)
