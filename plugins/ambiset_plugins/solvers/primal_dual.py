"""Portfolios whose worst case has a closed form. It needs only NumPy, and compiles nothing."""

import math

from ambiset import Array, Context, Solution, Solver, TransportBall
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import list_ambiguity_objections

_MAX_FORMULA_SYMBOLS = 2000


class PrimalDual(Solver):
    """Portfolios under a norm of 1, 2 or inf, with any constraints and trading costs.

    The variance under norm 2 uses an active-set method that starts from the last solution. Other
    problems are cone programs, solved by Mehrotra's predictor-corrector method on a working set
    of a CVaR's rows. The bound is the dual value. A problem on which neither converges, such as an
    infeasible or unbounded one, goes to the method of `interior_point` or of `cvxpy`.
    """

    name = "primal_dual"
    solves = (PortfolioProblem,)
    rank = 150

    def objections(self, problem: PortfolioProblem) -> list[str]:
        reasons = list_ambiguity_objections(problem.ambiguity)
        if isinstance(problem.ambiguity, TransportBall):
            if problem.ambiguity.bounds:
                reasons.append("takes no bounds")
            if problem.metric.cost.lp_norm not in (1, 2, math.inf):
                reasons.append("needs a norm of 1, 2 or inf")
            if problem.risk == "variance" and problem.metric.order != 2:
                reasons.append("takes the variance only at order 2")
        if any(len(c.expression.table.kinds) > _MAX_FORMULA_SYMBOLS for c in problem.constraints):
            reasons.append(f"is slow with over {_MAX_FORMULA_SYMBOLS:,} holdings and maxima")
        return reasons

    def solve(
        self, problem: PortfolioProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        from ambiset_plugins.algorithms.convex.portfolio_dispatch import solve_closed_form

        if solution := solve_closed_form(problem, start, self.tolerance_for(problem)):
            return solution
        if problem.is_basic:
            from ambiset_plugins.algorithms.convex.portfolio import solve_portfolio
        else:
            from ambiset_plugins.algorithms.conic.portfolio import solve_portfolio
        return solve_portfolio(problem, context, self.tolerance_for(problem))
