"""Verify a solution independently of its solver."""

import math
from dataclasses import replace

import numpy as np

from ambiset.errors import SolveError
from ambiset.problems.base import Problem, Solution
from ambiset.solving.solver import Solver

_OTHER_SOLVER = "set `solver` to another solver"


def verify_solution[Point](
    solver: Solver, problem: Problem[Point], solution: Solution[Point]
) -> Solution[Point]:
    """Return `solution` with its objective recomputed and its gap set.

    Raise SolveError if the point is infeasible, if the reported objective is wrong, or if an
    exact solution has no bound within the tolerance.
    """
    guarantee, tolerance = solver.guarantee(problem), solver.tolerance_for(problem)
    if isinstance(solution.point, np.ndarray) and not np.isfinite(solution.point).all():
        raise SolveError(
            f"solver '{solver.name}' gave a point that is not finite", hint=_OTHER_SOLVER
        )
    recomputed = problem.objective(solution.point)
    objective = solution.objective if recomputed is None else recomputed

    def compute_relative_error(other: float) -> float:
        error = abs(objective - other)
        if not math.isfinite(error):
            return math.inf
        if error <= tolerance * abs(objective):
            return error / abs(objective) if error else 0.0
        if error <= problem.rounding(solution.point):
            return 0.0
        return error / max(abs(objective), abs(other))

    if compute_relative_error(solution.objective) > max(tolerance, problem.tolerance):
        raise SolveError(
            f"solver '{solver.name}' reported an objective of {solution.objective:.10g}, but its "
            f"point gives {objective:.10g}",
            hint=_OTHER_SOLVER,
        )
    gap = None if solution.bound is None else compute_relative_error(solution.bound)
    if guarantee == "exact":
        if solution.bound is None or gap is None:
            raise SolveError(
                f"solver '{solver.name}' claims to be exact, but gave no `bound`",
                hint=_OTHER_SOLVER,
            )
        if gap > tolerance:
            raise SolveError(
                f"solver '{solver.name}' stopped at a gap of {gap:.2g}, above the tolerance "
                f"{tolerance:.2g}",
                hint=f"raise solver.tolerance, or {_OTHER_SOLVER}",
            )
    if solution.bound is not None:
        problem.verify_bound(solution.point, solution.bound)
    return replace(solution, objective=objective, solver=solver.name, guarantee=guarantee, gap=gap)
