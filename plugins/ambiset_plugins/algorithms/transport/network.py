"""A trimmed transport problem as a balanced network, with a pool of candidate arcs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ambiset import MASS_TOLERANCE, Array, compute_trimming_threshold
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.transport.arcs import Arcs, concatenate_arcs, deduplicate_arcs

MASS_UNITS = 2.0**61
"""A flow solver may round masses to integer multiples of their total divided by this."""

_MIN_FLOW_FRACTION = 1e-3
"""A flow above this fraction of its lighter endpoint's mass is never treated as rounding error."""


class Flows(NamedTuple):
    amounts: Array
    row_prices: Array
    column_prices: Array


class FlowSolver(Protocol):
    def solve(self, rows: Array, columns: Array, gains: Array) -> Flows:
        """Maximize Σ gain × flow over the arcs, with no row or column above its mass.

        The prices u, v ≥ 0 are the duals: uᵢ + vⱼ ≥ gain on each arc. Every call includes the arcs
        of the previous one, in any order, and may start from its basis.
        """


FlowSolverFactory = Callable[[Array, Array], FlowSolver]
"""Builds a flow solver from the supplies of the rows and the demands of the columns."""


class Network:
    """A last dummy column absorbs the mass trimmed from the rows, and a dummy row likewise."""

    def __init__(self, problem: TransportProblem, create_solver: FlowSolverFactory) -> None:
        self.problem, self._create_solver = problem, create_solver
        row_count, column_count = problem.shape
        supply = np.minimum(problem.mass / (1 - problem.level), 1)
        demand = np.minimum(problem.reference_mass / (1 - problem.reference_level), 1)
        dummy_row = [max(demand.sum() - 1, 0)] if problem.reference_level else []
        dummy_column = [max(supply.sum() - 1, 0)] if problem.level else []
        self.supply, self.demand = np.append(supply, dummy_row), np.append(demand, dummy_column)
        self.shape = len(self.supply), len(self.demand)
        self._total_mass = float(min(self.supply.sum(), self.demand.sum()))
        self._mass_tolerance = self._total_mass * (MASS_TOLERANCE + sum(self.shape) / MASS_UNITS)

        rows = np.arange(row_count * len(dummy_column))
        columns = np.arange(column_count * len(dummy_row))
        self.pool = Arcs(
            np.concatenate([rows, np.full_like(columns, row_count)]),
            np.concatenate([np.full_like(rows, column_count), columns]),
            np.zeros(len(rows) + len(columns)),
        )

    def create_flow_solver(self) -> FlowSolver:
        return self._create_solver(self.supply, self.demand)

    def add_arcs(self, arcs: Arcs) -> None:
        self.pool = deduplicate_arcs(concatenate_arcs([self.pool, arcs]), self.shape)

    def add_plan(self, plan: Plan) -> None:
        endpoints = plan.rows, plan.reference_rows
        arcs = Arcs(*endpoints, self.problem.paired(*endpoints))
        self.add_arcs(arcs.take(arcs.costs < np.inf))

    def is_real(self, arcs: Arcs) -> Array:
        """Return which `arcs` touch neither dummy node."""
        row_count, column_count = self.problem.shape
        return np.asarray((arcs.rows < row_count) & (arcs.columns < column_count))

    def is_saturated(self, flows: Flows) -> bool:
        """Whether `flows` move all the mass, up to rounding error."""
        return bool(self._total_mass - flows.amounts.sum() <= self._mass_tolerance)

    def extract_plan(self, flows: Flows) -> tuple[Plan, Array]:
        """Return the flows on real arcs that exceed rounding error, and those arcs' costs."""
        used = np.flatnonzero(flows.amounts > 0)
        arcs, amounts = self.pool.take(used), flows.amounts[used]
        endpoint_mass = np.minimum(self.supply[arcs.rows], self.demand[arcs.columns])
        min_amounts = np.minimum(self._mass_tolerance, _MIN_FLOW_FRACTION * endpoint_mass)
        is_kept = self.is_real(arcs) & (amounts > min_amounts)
        arcs = arcs.take(is_kept)
        return Plan(arcs.rows, arcs.columns, amounts[is_kept]), arcs.costs

    def add_dummy_potentials(self, f: Array, g: Array) -> tuple[Array, Array]:
        """Extend f and g to the dummy nodes, whose arcs are tight for trimmed nodes."""
        problem = self.problem
        f_limit, g_limit = (
            float(compute_trimming_threshold(potentials, mass, level)) if level else np.inf
            for potentials, mass, level in (
                (f, problem.mass, problem.level),
                (g, problem.reference_mass, problem.reference_level),
            )
        )
        return (
            np.append(np.minimum(f, f_limit), -g_limit)[: self.shape[0]],
            np.append(np.minimum(g, g_limit), -f_limit)[: self.shape[1]],
        )
