"""Reduce a fit to its smallest equivalent form, and select the method that solves it."""

from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, FitProblem, Solution
from ambiset_plugins.algorithms.convex.extremes import solve_with_clipped_extremes
from ambiset_plugins.algorithms.convex.factorizations import compress_design
from ambiset_plugins.algorithms.convex.interior_point import follow_central_path
from ambiset_plugins.algorithms.convex.least_squares import solve_closed_form
from ambiset_plugins.algorithms.convex.line_search import SolverState
from ambiset_plugins.algorithms.convex.objective import Objective
from ambiset_plugins.algorithms.convex.proximal_newton import (
    run_proximal_newton,
    supports_proximal_steps,
)
from ambiset_plugins.algorithms.convex.rotation import find_rotation
from ambiset_plugins.algorithms.convex.row_aggregation import (
    solve_by_aggregation,
    supports_aggregation,
)
from ambiset_plugins.algorithms.convex.working_set import has_sparse_solution, solve_by_working_set
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_NEWTON_TOLERANCE_FACTOR = 1e-3
_PATH_TOLERANCE_FACTOR = 1e-2
"""Both methods exceed a tight tolerance, so that β has about as many digits as the objective."""
_LOOSE_NEWTON_TOLERANCE_FACTOR = 0.1
_LOOSE_PATH_TOLERANCE_FACTOR = 0.9
MIN_LOOSE_TOLERANCE = 1e-3
_WORKING_SET_TOLERANCE = 1e-2


@np.errstate(all="ignore")  # the line search rejects trial points that overflow
def solve_fit(
    problem: FitProblem, start: Array | None, tolerance: float, uses_proximal_steps: bool
) -> Solution[Array]:
    """Minimise an untrimmed convex fit to a relative `tolerance`, from `start` or from 0."""
    beta = np.zeros(problem.design.length) if start is None else start
    return solve_with_clipped_extremes(
        problem, _Dispatcher(beta, tolerance, uses_proximal_steps).reduce_and_solve
    )


@dataclass(frozen=True)
class _Dispatcher:
    start: Array
    tolerance: float
    uses_proximal_steps: bool

    def reduce_and_solve(self, problem: FitProblem) -> Solution[Array]:
        is_dense = not problem.design.operator.is_sparse
        if problem.loss.quadratic and is_dense:
            if not get_radius(problem) or problem.design.metric.order == 2:
                problem = replace(problem, design=compress_design(problem.design))
            if self.uses_proximal_steps and (solution := solve_closed_form(problem)):
                return solution
        if has_sparse_solution(problem):
            is_loosened = self.uses_proximal_steps and not self._is_loose
            loose = replace(self, tolerance=_WORKING_SET_TOLERANCE) if is_loosened else self
            return solve_by_working_set(problem, self.start, self.run_method, loose.run_method)
        if is_dense and (rotation := find_rotation(problem)):
            return rotation.solve(problem, self.start, self.run_method)
        if (
            is_dense
            and problem.loss.pieces()
            and supports_aggregation(objective := Objective(problem))
            and (solution := solve_by_aggregation(objective, self.start, self._path_tolerance))
        ):
            return solution
        return self.run_method(problem, self.start).solution

    def run_method(self, problem: FitProblem, beta: Array) -> SolverState:
        objective = Objective(problem, self._is_loose)
        if not (self.uses_proximal_steps and supports_proximal_steps(objective)):
            return follow_central_path(objective, beta, self._path_tolerance)
        factor = _LOOSE_NEWTON_TOLERANCE_FACTOR if self._is_loose else _NEWTON_TOLERANCE_FACTOR
        state = run_proximal_newton(objective, beta, factor * self.tolerance, self.tolerance / 2)
        return state or follow_central_path(objective, 0 * beta, self._path_tolerance)

    @property
    def _path_tolerance(self) -> float:
        factor = _LOOSE_PATH_TOLERANCE_FACTOR if self._is_loose else _PATH_TOLERANCE_FACTOR
        return factor * self.tolerance

    @property
    def _is_loose(self) -> bool:
        return self.tolerance >= MIN_LOOSE_TOLERANCE
