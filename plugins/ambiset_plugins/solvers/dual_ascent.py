"""The projection onto any moment condition, through its dual."""

from typing import Any

from ambiset import Context, Guarantee, Solution, Solver
from ambiset.problems.projection import ExactCondition, ProjectionProblem, Relocation
from ambiset_plugins.algorithms.projection.dual import project_sample
from ambiset_plugins.algorithms.projection.nuisance import minimize_over_nuisance


class DualAscent(Solver):
    """Project a sample onto E[h] = 0 by quasi-Newton steps on the dual.

    It maximises D(λ) = Σ pᵢ minᵥ {cost(v) − λ·h(xᵢ + v)} (Blanchet, Murthy and Nguyen,
    Proposition 3.1). The minimising moves at the best λ, mixed where a row has several, satisfy
    the condition at the cost D(λ). That is exact where the condition finds each row's global
    minimum, and local where rows only descend, or where free parameters are searched as well.
    """

    name = "dual_ascent"
    solves = (ProjectionProblem,)
    rank = 20

    def guarantee(self, problem: ProjectionProblem) -> Guarantee:
        is_exact = isinstance(problem.condition, ExactCondition)
        return "exact" if is_exact and not problem.condition.has_nuisance else "local"

    def solve(
        self, problem: ProjectionProblem, context: Context, start: Solution[Any] | None = None
    ) -> Solution[Relocation]:
        tolerance = min(self.tolerance_for(problem), problem.tolerance)
        solution = project_sample(problem.condition, tolerance)
        if problem.condition.has_nuisance:
            solution = minimize_over_nuisance(solution, tolerance)
        if self.guarantee(problem) == "exact":
            return solution
        return Solution(solution.point, solution.objective)
