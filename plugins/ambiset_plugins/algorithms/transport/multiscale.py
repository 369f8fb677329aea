"""Exact transport, started from the solution of a coarser problem or of a similar one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, Solution, check_time_limit, row_blocks
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.transport.arcs import zero_infinities
from ambiset_plugins.algorithms.transport.assignment import is_assignment, solve_dense_assignment
from ambiset_plugins.algorithms.transport.bottleneck import solve_bottleneck
from ambiset_plugins.algorithms.transport.coarsening import (
    Clustering,
    build_corner_plan,
    coarsen_problem,
    refine_plan,
)
from ambiset_plugins.algorithms.transport.column_generation import ColumnGeneration, is_certified
from ambiset_plugins.algorithms.transport.network import FlowSolverFactory, Network
from ambiset_plugins.algorithms.transport.pricing.partial import DualEstimate
from ambiset_plugins.algorithms.transport.pricing.screening import has_norm_screen
from ambiset_plugins.algorithms.transport.pricing.search import (
    compute_column_potentials,
    compute_row_potentials,
)

_MAX_DENSE_PAIRS = 100_000
"""Up to this size, the problem is priced from its matrix, and is not coarsened."""
_MAX_STORED_PAIRS = 1 << 25
_MAX_DENSE_ASSIGNMENT_SIZE = 400
_MIN_DISTINCT = 0.5
"""Above this fraction of distinct points, merging equal ones is not worth losing the assignment."""
_CLUSTER_SIZE = 6
_MAX_COARSENED_ASPECT_RATIO = 4
_LANDMARK_COUNT = 12
_MAX_START_LEVEL_CHANGE_PER_DIMENSION = 0.015
_MAX_START_COST_CHANGE = 0.1


@dataclass(frozen=True)
class MultiscaleSolver:
    create_flow_solver: FlowSolverFactory
    tolerance: float
    uses_assignment: bool = False
    """Whether an assignment problem goes to the primal-dual method first."""

    def solve(self, problem: TransportProblem, start: Plan | None = None) -> Solution[Plan]:
        if not (problem.mass.all() and problem.reference_mass.all()):
            return self._solve_on_support(problem)
        is_square = self._is_assignment(problem)
        if is_square and (solution := self._solve_small_assignment(problem)):
            return solution
        start = start if start and _is_close_start(start, problem) else None
        if problem.matrix is not None or _is_small(problem):
            return self._solve_exactly(_store_costs(problem), start)
        # This merges equal points, and gives nearby points nearby indices.
        rows = Clustering.from_points(problem.x, problem.mass, 1)
        columns = Clustering.from_points(problem.y, problem.reference_mass, 1)
        if is_square and min(len(rows.starts), len(columns.starts)) > _MIN_DISTINCT * len(
            problem.x
        ):
            rows, columns = rows.split_clusters(), columns.split_clusters()
        if start:
            potentials = _take_potentials(start, rows.representatives, columns.representatives)
            endpoints = rows.labels[start.rows], columns.labels[start.reference_rows]
            start = Plan(*endpoints, start.mass, *potentials)
        solution = self._solve_exactly(_store_costs(coarsen_problem(problem, rows, columns)), start)
        plan = refine_plan(solution.point, rows, columns)
        f, g = _take_potentials(solution.point, rows.labels, columns.labels)
        return replace(solution, point=Plan(plan.rows, plan.reference_rows, plan.mass, f, g))

    def _is_assignment(self, problem: TransportProblem) -> bool:
        return self.uses_assignment and is_assignment(problem)

    def _solve_small_assignment(self, problem: TransportProblem) -> Solution[Plan] | None:
        """Return the solution from the whole matrix, if that is small and gives a precise one."""
        if len(problem.x) > _MAX_DENSE_ASSIGNMENT_SIZE:
            return None
        costs = np.asarray(problem.block(), float)
        if (plan := solve_dense_assignment(costs, problem.mass)) is None:
            return None
        cost = float(plan.mass @ costs[plan.rows, plan.reference_rows])
        solution = Solution(plan, cost, problem.dual_value(*plan.duals))
        return solution if is_certified(problem, solution, self.tolerance) else None

    def _solve_on_support(self, problem: TransportProblem) -> Solution[Plan]:
        """Solve on the points of positive mass, and give the others feasible potentials."""
        rows, columns = np.flatnonzero(problem.mass), np.flatnonzero(problem.reference_mass)
        solution = self.solve(problem.between(rows, columns))
        inner = solution.point
        plan = Plan(rows[inner.rows], columns[inner.reference_rows], inner.mass)
        if not problem.is_bottleneck:
            to_all_columns = problem.between(rows, np.arange(len(problem.y)))
            g = zero_infinities(compute_column_potentials(to_all_columns, inner.duals[0]))
            g[columns] = inner.duals[1]
            f = zero_infinities(compute_row_potentials(problem, g))
            f[rows] = inner.duals[0]
            plan = replace(plan, potentials=f, reference_potentials=g)
        return replace(solution, point=plan)

    def _solve_exactly(self, problem: TransportProblem, start: Plan | None) -> Solution[Plan]:
        network = Network(problem, self.create_flow_solver)
        estimate = self._initialize_pool(network, start)
        if problem.is_bottleneck:
            return solve_bottleneck(network)
        return ColumnGeneration(network, estimate, self._is_assignment(problem)).solve(
            self.tolerance
        )

    def _initialize_pool(self, network: Network, start: Plan | None = None) -> DualEstimate | None:
        """Add a plan's arcs to the pool, and estimate the potentials of a large problem."""
        problem = network.problem
        if _is_small(problem):
            network.add_plan(build_corner_plan(problem))
            return None
        if start:
            network.add_plan(start)
            return DualEstimate.without_limits(*start.duals)
        rows, columns = _cluster_sides(problem)
        coarse = _allow_all_pairs(_store_costs(coarsen_problem(problem, rows, columns)))
        coarse_network = Network(coarse, self.create_flow_solver)
        estimate = self._initialize_pool(coarse_network)
        if problem.is_bottleneck:
            network.add_plan(refine_plan(solve_bottleneck(coarse_network).point, rows, columns))
            return None
        plan, estimate = ColumnGeneration(coarse_network, estimate).solve_approximately()
        network.add_plan(refine_plan(plan, rows, columns))
        f = compute_row_potentials(coarsen_problem(problem, None, columns), estimate.g)
        g = compute_column_potentials(coarsen_problem(problem, rows, None), estimate.f)
        limits = estimate.limits[0][rows.labels], estimate.limits[1][columns.labels]
        return DualEstimate(zero_infinities(f), zero_infinities(g), limits)


def _is_small(problem: TransportProblem) -> bool:
    return math.prod(problem.shape) <= _MAX_DENSE_PAIRS


def _store_costs(problem: TransportProblem) -> TransportProblem:
    """Return the problem with its matrix of costs, unless recomputing them is faster or needed."""
    max_pairs = _MAX_DENSE_PAIRS if has_norm_screen(problem) else _MAX_STORED_PAIRS
    if problem.matrix is not None or math.prod(problem.shape) > max_pairs:
        return problem
    matrix = np.empty(problem.shape)
    for rows in row_blocks(*problem.shape):
        check_time_limit()
        matrix[rows] = problem.block(rows)
    return replace(problem, matrix=matrix)


def _take_potentials(plan: Plan, rows: Array, columns: Array) -> tuple[Array | None, Array | None]:
    if plan.potentials is None:
        return None, None
    return plan.duals[0][rows], plan.duals[1][columns]


def _is_close_start(start: Plan, problem: TransportProblem) -> bool:
    """Whether `start` is a better initial plan than the solution of a coarser problem."""
    if problem.is_bottleneck or start.potentials is None:
        return False
    if tuple(map(len, start.duals)) != problem.shape:
        return False
    max_level_change = _MAX_START_LEVEL_CHANGE_PER_DIMENSION * max(problem.x.shape[1], 2)
    sides = (problem.mass, problem.level), (problem.reference_mass, problem.reference_level)
    for marginal, (mass, level) in zip(problem.kept(start), sides, strict=True):
        start_level = 1 - 1 / (marginal / mass).max()
        if abs(start_level - level) > max_level_change:
            return False
    f, g = _take_potentials(start, start.rows, start.reference_rows)
    costs = problem.paired(start.rows, start.reference_rows)
    cost_change = start.mass @ np.abs(costs - f - g)
    return bool(cost_change < _MAX_START_COST_CHANGE * (start.mass @ np.abs(costs)))


def _cluster_sides(problem: TransportProblem) -> tuple[Clustering, Clustering]:
    """Cluster the points of both sides, except a side that is much smaller than the other."""
    x, y = problem.x, problem.y
    if problem.matrix is not None and not x.shape[1]:
        # The coordinates of a matrix's row are its costs to a few landmark columns.
        x = zero_infinities(problem.matrix[:, :: 1 + len(y) // _LANDMARK_COUNT])
        y = zero_infinities(problem.matrix[:: 1 + len(x) // _LANDMARK_COUNT].T)

    def cluster_side(points: Array, mass: Array) -> Clustering:
        is_large = _MAX_COARSENED_ASPECT_RATIO * len(points) > max(problem.shape)
        return Clustering.from_points(points, mass, _CLUSTER_SIZE if is_large else 1)

    return cluster_side(x, problem.mass), cluster_side(y, problem.reference_mass)


def _allow_all_pairs(coarse: TransportProblem) -> TransportProblem:
    """Give forbidden pairs the largest finite cost: other members of their clusters may pair."""
    if coarse.matrix is None or coarse.matrix.max() < np.inf:
        return coarse
    return replace(coarse, matrix=np.minimum(coarse.matrix, zero_infinities(coarse.matrix).max()))
