"""Exact transport in one dimension."""

from typing import Any

from ambiset import Context, Solution, Solver
from ambiset.problems.matchings import MatchingsProblem
from ambiset.problems.semidiscrete import SemidiscreteProblem
from ambiset.problems.transport import TransportProblem

LineProblem = TransportProblem | SemidiscreteProblem | MatchingsProblem


class Line(Solver):
    """Exact transport in one dimension, to a sample or a distribution, trimmed on either side.

    It minimises Σ πᵢⱼ|xᵢ − yⱼ|ʳ, r ≥ 1, under the trimmings' capacities. The cost is convex, so the
    kept masses are matched in order, and only they are unknown. They follow from an isotonic
    problem, solved by bisecting on its values. When both sides are trimmed, it also searches for
    the penalty on unmoved mass. Order inf bisects on the longest move.
    """

    name = "line"
    solves = (TransportProblem, SemidiscreteProblem, MatchingsProblem)
    rank = 10
    is_thread_safe = True

    def objections(self, problem: LineProblem) -> list[str]:
        if problem.is_on_line:
            return []
        if not isinstance(problem, MatchingsProblem) and problem.x.shape[1] != 1:
            return [f"needs one feature, but there are {problem.x.shape[1]}"]
        return ["needs a cost that is a multiple of |x − y| ^ order"]

    def solve(
        self, problem: LineProblem, context: Context, start: Solution[Any] | None = None
    ) -> Solution[Any]:
        if isinstance(problem, SemidiscreteProblem):
            from ambiset_plugins.algorithms.transport.univariate.semidiscrete import (
                solve_semidiscrete,
            )

            return solve_semidiscrete(problem)
        from ambiset_plugins.algorithms.transport.univariate.discrete import (
            solve_matchings,
            solve_samples,
        )

        if isinstance(problem, MatchingsProblem):
            return solve_matchings(problem)
        return solve_samples(problem, start.point if start else None)
