"""The projection onto a given mean."""

from typing import Any

import numpy as np

from ambiset import Context, Solution, Solver
from ambiset.problems.projection import ProjectionProblem, Relocation


class Translation(Solver):
    """Satisfy a condition on the mean by translating every row.

    It minimises E[cost(v)] subject to E[v] = shift. The cost is convex, so by Jensen's inequality
    v = shift is optimal, and its cost is also the bound.
    """

    name = "translation"
    solves = (ProjectionProblem,)
    rank = 10

    def objections(self, problem: ProjectionProblem) -> list[str]:
        return ["needs a condition on the mean"] if problem.condition.translation is None else []

    def solve(
        self, problem: ProjectionProblem, context: Context, start: Solution[Any] | None = None
    ) -> Solution[Relocation]:
        condition = problem.condition
        assert condition.translation is not None
        cost = float(condition.compute_costs(condition.translation[None])[0])
        moves = condition.make_zero_moves() + condition.translation
        return Solution(Relocation(condition, np.ones(1), [moves]), cost, cost)
