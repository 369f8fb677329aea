"""The worst case over a ball whose mass stays on a finite support, as a linear program."""

from ambiset import Context, Solution, TransportBall
from ambiset.problems.worst_case import Stress, WorstCaseProblem

SOLVES = (WorstCaseProblem,)


def objections(problem: WorstCaseProblem) -> list[str]:
    reasons = []
    if problem.support is None:
        reasons.append("needs a finite support: task.support, or task.losses")
    if not isinstance(problem.ambiguity, TransportBall):
        reasons.append("needs a Wasserstein ball, with no trimming")
    return reasons


def solve(
    problem: WorstCaseProblem, context: Context, start: Solution[Stress] | None, tolerance: float
) -> Solution[Stress]:
    from ambiset_plugins.algorithms.wasserstein.finite_support import solve_finite_support
    from ambiset_plugins.algorithms.wasserstein.support_program import solve_pool_program

    return solve_finite_support(
        problem, tolerance, lambda pool, mass, _: solve_pool_program(pool, mass, context)
    )
