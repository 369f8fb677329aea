"""Solve a portfolio, and explain a failure in terms of the task's options."""

import math
from dataclasses import replace

import numpy as np

from ambiset import Array, Ball, Context, Expression, Solution, UnboundedError
from ambiset.problems.decision import Constraint, DecisionModel, Monomials
from ambiset.problems.portfolio import PortfolioProblem, UnreachableError

_RADIUS_PRECISION = 1e-4
_MIN_RELATIVE_RADIUS = 1e-8


def check_feasibility(problem: PortfolioProblem, context: Context) -> None:
    """Raise SolveError, naming the constraints that conflict, if no holdings satisfy them all."""
    from ambiset_plugins.algorithms.decisions.master import MasterProblem

    table, count = problem.constraints[0].expression.table, len(problem.assets)
    holdings = Expression(table, (count,), Monomials.build(np.arange(count), np.arange(count) + 1))
    constraints = [*problem.constraints, Constraint(holdings.sum() - 1, "sum(holdings) == 1", True)]
    if problem.long_only:
        constraints.append(Constraint(-holdings, "long_only: true"))
    for sign in (-1, 1) if problem.max_holding else ():
        excess = sign * holdings - problem.max_holding
        constraints.append(Constraint(excess, f"max_holding: {problem.max_holding:g}"))
    unlimited = np.full(count + 1, np.inf)
    model = DecisionModel(
        {"holdings": holdings}, -unlimited, unlimited, np.zeros(count + 1, bool), table.convert(0)
    )
    master = MasterProblem(model, constraints, np.ones(len(table.kinds)), context)
    if master.solve() == "infeasible":
        raise master.make_infeasibility_error()


def solve_with_diagnosis(
    problem: PortfolioProblem, radius_rule: str, context: Context
) -> Solution[Array]:
    """Solve. If a rule's radius puts the target out of reach, name a radius that does not."""
    try:
        return context.solve(problem)
    except UnboundedError:
        raise UnboundedError(
            "with unlimited short sales the objective has no lower bound",
            hint="set task.max_holding, task.max_leverage or task.long_only, or raise the radius "
            "or task.risk_aversion",
        ) from None
    except UnreachableError as error:
        if radius_rule == "fixed" or not isinstance(ball := problem.ambiguity, Ball):
            raise
        if not (max_radius := _find_max_radius(problem, ball, context)):
            context.solve(problem.over(None))  # raises, with the sample's highest return
            raise
        raise UnreachableError(
            f"at the radius {ball.epsilon:.4g} that '{radius_rule}' chose, {error.cause}. The "
            f"largest ambiguity.radius that reaches the target is {max_radius:.4g}",
            error.highest,
        ) from None


def _find_max_radius(problem: PortfolioProblem, ball: Ball, context: Context) -> float:
    """Return the largest radius at which the target is feasible, rounded down to four digits.

    Bisection keeps the lower end feasible, which a general root finder does not.
    """
    mean_loss, target = problem.weighing(1, 0), problem.target_return or 0.0
    low, high = 0.0, ball.epsilon
    while high - low > _RADIUS_PRECISION * high and high > _MIN_RELATIVE_RADIUS * ball.epsilon:
        middle = (low + high) / 2
        try:
            solution = context.solve(replace(mean_loss, ambiguity=ball.with_size(middle)))
            is_feasible = -solution.objective >= target
        except UnboundedError:
            is_feasible = True
        low, high = (middle, high) if is_feasible else (low, middle)
    last_digit = 10.0 ** (math.floor(math.log10(low or 1.0)) - 3)
    return math.floor(low / last_digit) * last_digit
