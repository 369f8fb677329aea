"""Classifiers that make few errors, by local search."""

from ambiset import Array, Context, FitProblem, Guarantee, Solution, Solver
from ambiset_plugins.ambiguities.trimming import Trimming

_START_LEVEL = 0.2


def list_error_count_objections(problem: FitProblem) -> list[str]:
    if not problem.loss.counts_errors:
        return [f"needs a loss that counts errors, but '{problem.loss.name}' does not"]
    return []


class LocalSearch(Solver):
    """The zero_one loss, by exact line searches from hinge fits.

    It minimises the error rate: trimmed, or at its worst over a ball, if the spec says so. That is
    NP-hard, so the answer is the best found. Along a line the rate is a step function, which one
    sort minimises.
    """

    name = "local_search"
    solves = (FitProblem,)
    rank = 310
    delegates = True

    def objections(self, problem: FitProblem) -> list[str]:
        return list_error_count_objections(problem)

    def guarantee(self, problem: FitProblem) -> Guarantee:
        return "local"

    def solve(
        self, problem: FitProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        from ambiset_plugins.algorithms.zero_one.local_search import minimize_errors_locally

        return minimize_errors_locally(problem, context, start, Trimming(level=_START_LEVEL))
