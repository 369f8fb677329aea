"""Worst cases that need no mathematical program: a search in one multiplier, or a sort."""

from ambiset import (
    Context,
    Guarantee,
    ReweightingSet,
    Solution,
    Solver,
    TransportBall,
    TrimmingSet,
)
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import list_ball_objections


class PriceSearch(Solver):
    """The worst case over a ball, trimmings or reweightings, of a linear model or given losses.

    Over a ball it minimises λεʳ + Σ pᵢ maxₓ {ℓ(x) − λ·c(xᵢ, x)} in λ (Blanchet and Murthy, 2019).
    That gives the bound, and the rows' best moves at the λ on either side give the distribution.
    Over the trimmings it keeps the rows of highest loss, which is CVaR. A reweighting set computes
    its own worst weights.
    """

    name = "price_search"
    solves = (WorstCaseProblem,)
    rank = 100

    def objections(self, problem: WorstCaseProblem) -> list[str]:
        ambiguity = problem.ambiguity
        inner = ambiguity.inner if isinstance(ambiguity, TrimmingSet) else ambiguity
        if inner is None or isinstance(inner, ReweightingSet):
            return []
        if not isinstance(inner, TransportBall):
            return [f"needs a transport ball, trimming or a reweighting set, not '{inner.name}'"]
        if problem.event and not problem.support:
            return []
        if problem.support or not problem.model:
            return (
                []
                if problem.support and inner is ambiguity
                else ["takes no trimming of a ball on a finite support"]
            )
        if problem.model.loss.counts_errors:
            return []
        return list_ball_objections(problem.model.loss, problem.metric.order)

    def guarantee(self, problem: WorstCaseProblem) -> Guarantee:
        """Trimming the lowest losses need not be worst if the inner set reads more than losses."""
        ambiguity = problem.ambiguity
        return "bound" if ambiguity and ambiguity.trims and ambiguity.label_columns else "exact"

    def solve(
        self, problem: WorstCaseProblem, context: Context, start: Solution[Stress] | None = None
    ) -> Solution[Stress]:
        if problem.support and isinstance(problem.ambiguity, TransportBall):
            from ambiset_plugins.algorithms.wasserstein.finite_support import solve_finite_support

            return solve_finite_support(problem, self.tolerance_for(problem))
        from ambiset_plugins.algorithms.wasserstein.worst_distribution import solve_worst_case

        return solve_worst_case(problem, self.tolerance_for(problem))
