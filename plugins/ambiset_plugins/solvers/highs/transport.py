"""Transport by column generation, with HiGHS solving each pool of arcs."""

from functools import partial

from ambiset import Context, Solution
from ambiset.problems.transport import Plan, TransportProblem

SOLVES = (TransportProblem,)


def objections(problem: TransportProblem) -> list[str]:
    return []


def solve(
    problem: TransportProblem, context: Context, start: Solution[Plan] | None, tolerance: float
) -> Solution[Plan]:
    from ambiset_plugins.algorithms.transport.highs_flows import HighsFlowSolver
    from ambiset_plugins.algorithms.transport.multiscale import MultiscaleSolver

    return MultiscaleSolver(partial(HighsFlowSolver, context=context), tolerance).solve(
        problem, start.point if start else None
    )
