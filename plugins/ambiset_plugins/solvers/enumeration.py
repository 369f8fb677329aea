"""Trimmed problems of a few rows, by solving every trimming."""

from ambiset import Array, Context, Guarantee, Solution, Solver, StochasticProblem, TrimmingSet
from ambiset.problems.cluster import ClusterProblem
from ambiset.problems.covariance import CovarianceProblem
from ambiset.problems.stochastic import InfeasibleError
from ambiset_plugins.algorithms.concentration.vertices import (
    estimate_vertex_count,
    iter_trimming_vertices,
)
from ambiset_plugins.solvers.concentration import list_refit_objections

_MAX_TRIMMINGS = 300


class Enumeration(Solver):
    """Trimmed problems with at most 300 ways to trim, exactly, by solving each.

    The least risk is concave in the kept masses, so it is attained at a vertex of the set of
    trimmings: whole rows are dropped, and at most one row of each class is split.
    """

    name = "enumeration"
    solves = (StochasticProblem,)
    rank = 290
    delegates = True

    def objections(self, problem: StochasticProblem) -> list[str]:
        if objections := list_refit_objections(problem):
            return objections
        trimming = problem.ambiguity
        assert isinstance(trimming, TrimmingSet)
        if isinstance(problem, ClusterProblem | CovarianceProblem):
            return ["takes neither clusters nor a covariance"]
        if trimming.size is None:
            return ["needs the level to be known"]
        if trimming.inner and trimming.size:
            # Verification finds such a point's trimming by descent, which proves nothing.
            return ["needs a trimming with no `then`"]
        if problem.risk_measure.variance_weight and trimming.size:
            return ["needs a risk that increases with every loss, which a variance does not"]
        mass, classes = problem.row_mass, trimming.select_classes(problem.classes)
        is_large = trimming.size and (
            len(mass) > _MAX_TRIMMINGS
            or estimate_vertex_count(mass, trimming.size, classes) > _MAX_TRIMMINGS
        )
        if is_large or len(_list_trimmings(problem, trimming)) > _MAX_TRIMMINGS:
            return [f"needs at most {_MAX_TRIMMINGS} ways to trim"]
        return []

    def guarantee(self, problem: StochasticProblem) -> Guarantee:
        return "exact" if problem.has_gradient else "local"

    def solve(
        self, problem: StochasticProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        trimming = problem.ambiguity
        assert isinstance(trimming, TrimmingSet)
        solutions, errors = [], []
        for kept in _list_trimmings(problem, trimming):
            try:
                solutions.append(context.solve(trimming.restrict(problem, kept), start))
            except InfeasibleError as error:  # another trimming may discard the rows at fault
                errors.append(error)
        if not solutions:
            raise errors[0]
        context.guarantees.update(solution.guarantee for solution in solutions)
        best = min(solutions, key=lambda solution: solution.objective)
        bound = min(each.objective - (each.gap or 0.0) * abs(each.objective) for each in solutions)
        return Solution(best.point, best.objective, bound)


def _list_trimmings(problem: StochasticProblem, trimming: TrimmingSet) -> list[Array]:
    """Return the kept fractions at each vertex, or at one more vertex than the limit."""
    classes = trimming.select_classes(problem.classes)
    return list(
        iter_trimming_vertices(problem.row_mass, trimming.alpha, classes, _MAX_TRIMMINGS + 1)
    )
