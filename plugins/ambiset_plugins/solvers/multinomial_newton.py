"""Multinomial fits."""

from ambiset import Array, Context, Solution, Solver
from ambiset_plugins.algorithms.multinomial.problem import MultinomialProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import list_ambiguity_objections


class MultinomialNewton(Solver):
    """Newton's method for the multinomial loss, with no ambiguity or over a Wasserstein ball.

    It minimises the dual form of the worst-case risk jointly in every class's coefficients and the
    budget's multiplier. Kinks are smoothed, along a path of decreasing smoothing. The bound is the
    Newton decrement plus the error of the smoothing.
    """

    name = "multinomial_newton"
    solves = (MultinomialProblem,)
    rank = 100

    def objections(self, problem: MultinomialProblem) -> list[str]:
        return list_ambiguity_objections(problem.ambiguity)

    def solve(
        self, problem: MultinomialProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        from ambiset_plugins.algorithms.multinomial.newton import solve_multinomial

        point = start.point if start and start.point.shape == (problem.parameter_count,) else None
        return solve_multinomial(problem, point, self.tolerance_for(problem))
