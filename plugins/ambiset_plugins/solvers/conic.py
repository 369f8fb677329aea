"""Fits, portfolios and decision problems as conic programs."""

import math

from ambiset import Array, Context, Cost, FitProblem, Guarantee, Solution, Solver, TransportBall
from ambiset.problems.decision import DecisionProblem
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import list_ambiguity_objections
from ambiset_plugins.algorithms.wasserstein.portfolio_risk import make_threshold_fit

type ConicProblem = FitProblem | PortfolioProblem | DecisionProblem


class Cvxpy(Solver):
    """Any fit, portfolio or decision problem that has a conic form, on CVXPY and Clarabel.

    The program is the dual of Mohajerin Esfahani and Kuhn (2018), with a power cone for orders
    between 1 and inf. With bounds it first solves without them, and is done if they are inactive.
    The bound is Clarabel's dual value.
    """

    name = "cvxpy"
    solves = (FitProblem, PortfolioProblem, DecisionProblem)
    rank = 800

    def objections(self, problem: ConicProblem) -> list[str]:
        if isinstance(problem, DecisionProblem):
            return list_decision_objections(problem)
        fit = (
            problem
            if isinstance(problem, FitProblem)
            else make_threshold_fit(problem, has_rows=False)
        )
        loss, metric = fit.loss, fit.design.metric
        reasons = list_ambiguity_objections(fit.ambiguity)
        if not (loss.convex and loss.has_expression):
            reasons.append(f"needs a convex loss with a conic form, but '{loss.name}' has none")
        elif isinstance(fit.ambiguity, TransportBall):
            has_form = loss.pieces() or (loss.quadratic and metric.order == 2)
            if 1 < metric.order < math.inf and not has_form:
                reasons.append(f"has no conic form for '{loss.name}' at order {metric.order:g}")
            if type(metric.cost).dual_expression is Cost.dual_expression:
                reasons.append(f"needs a cost with a conic form, but '{metric.cost.name}' has none")
        return reasons

    def guarantee(self, problem: ConicProblem) -> Guarantee:
        return problem.guarantee if isinstance(problem, DecisionProblem) else "exact"

    def solve(
        self,
        problem: ConicProblem,
        context: Context,
        start: Solution[Array] | None = None,
    ) -> Solution[Array]:
        if isinstance(problem, DecisionProblem):
            from ambiset_plugins.algorithms.decisions.conic import solve_decision

            return solve_decision(problem, self.tolerance_for(problem))
        from ambiset_plugins.algorithms.conic.relaxation import solve_relaxation

        if solution := solve_relaxation(problem, context.solve):
            return solution
        from ambiset_plugins.algorithms.conic.portfolio import solve_portfolio
        from ambiset_plugins.algorithms.conic.programs import solve_conic_fit

        if isinstance(problem, FitProblem):
            return solve_conic_fit(problem, self.tolerance_for(problem))
        return solve_portfolio(problem, context, self.tolerance_for(problem))


def list_decision_objections(problem: DecisionProblem) -> list[str]:
    """Return the reasons that a decision problem has no explicit program for CVXPY."""
    reasons, cost = list_ambiguity_objections(problem.ambiguity), problem.metric.cost
    if isinstance(problem.ambiguity, TransportBall):
        if type(cost).dual_expression is Cost.dual_expression:
            reasons.append(f"needs a cost with a conic form, but '{cost.name}' has none")
        if problem.model.is_integer.any() and not {cost.lp_norm, cost.order} <= {1, math.inf}:
            reasons.append("takes integer variables only where the norm and the order are 1 or inf")
    return reasons
