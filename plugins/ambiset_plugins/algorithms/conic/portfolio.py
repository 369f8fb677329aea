"""A portfolio as a conic program."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from ambiset import Array, Context, Solution
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.conic.polyhedron import state_constraints
from ambiset_plugins.algorithms.conic.programs import solve_program
from ambiset_plugins.algorithms.conic.risk import Risk
from ambiset_plugins.algorithms.convex.portfolio_constraints import FeasibleTarget, snap_to_bounds
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius
from ambiset_plugins.algorithms.wasserstein.portfolio_risk import make_threshold_fit

_SNAP_MARGIN = 1e-9


def solve_portfolio(
    problem: PortfolioProblem, context: Context, tolerance: float
) -> Solution[Array]:
    """Minimise the worst-case risk plus the trading cost, under every constraint."""
    target = FeasibleTarget.from_problem(problem, context)
    holdings = cp.Variable(len(problem.assets))
    objective, constraints = _state_objective(problem, holdings)
    constraints += _state_feasible_set(problem, holdings)
    unit = float(np.abs(problem.returns).mean()) or 1.0
    if target:
        mean_loss, mean_constraints = _state_objective(target.mean_loss, holdings)
        constraints += [(mean_loss + target.target) / unit <= 0, *mean_constraints]
    measure = problem.risk_measure
    scale = (measure.mean_weight + measure.cvar_weight + measure.variance_weight * unit) * unit

    def read_solution() -> tuple[Array, float]:
        snapped = snap_to_bounds(problem, np.asarray(holdings.value), _SNAP_MARGIN)
        return snapped, problem.compute_objective(snapped)

    program = cp.Problem(cp.Minimize(objective / scale), constraints)
    return solve_program(program, scale, read_solution, tolerance, -math.inf)


def _state_feasible_set(problem: PortfolioProblem, holdings: Any) -> list[Any]:
    (lower, upper), constraints = problem.limits, [cp.sum(holdings) == 1]
    if math.isfinite(lower):
        constraints.append(holdings >= lower)
    if math.isfinite(upper):
        constraints.append(holdings <= upper)
    if problem.constraints:
        table = problem.constraints[0].expression.table
        symbols = cp.Variable(len(table.kinds))
        constraints += [symbols[0] == 1, symbols[1 : holdings.size + 1] == holdings]
        constraints += state_constraints(table, problem.constraints, symbols)
    return constraints


def _state_objective(problem: PortfolioProblem, holdings: Any) -> tuple[Any, list[Any]]:
    """Return an expression whose minimum over its own variables is the objective."""
    is_closed_form = problem.metric.order == 2 or not get_radius(problem)
    if problem.risk == "variance" and is_closed_form:
        risk, constraints = _state_mean_variance(problem, holdings), []
    else:
        measure, threshold = problem.risk_measure, cp.Variable()
        fit = Risk(make_threshold_fit(problem), cp.hstack([holdings, threshold]))
        risk = (measure.variance_weight or 1.0) * fit.expression
        risk += (measure.mean_weight + measure.cvar_weight) * threshold
        if measure.variance_weight:
            risk += measure.mean_weight**2 / (4 * measure.variance_weight)
        constraints = list(fit.constraints)
    if problem.trading_cost:
        risk += problem.mean_weight * problem.trading_cost * cp.norm1(holdings - problem.previous)
    return risk, constraints


def _state_mean_variance(problem: PortfolioProblem, holdings: Any) -> Any:
    """Return wμ + γσ²/(1 − γτ) + w²τ/4 + ρ²/τ, the dual of `compute_mean_variance`."""
    mean_weight, variance_weight = problem.mean_weight, problem.risk_aversion
    deviations = np.sqrt(problem.mass)[:, None] * (problem.returns - problem.means)
    unit = float(np.linalg.norm(deviations)) / math.sqrt(holdings.size) or 1.0
    factors = np.linalg.qr(deviations / unit, mode="r") @ holdings
    mean_term = -mean_weight * (problem.means @ holdings)
    if not (radius := get_radius(problem)):
        return mean_term + variance_weight * unit**2 * cp.sum_squares(factors)
    reach = problem.metric.reach
    slopes = reach @ holdings if reach.ndim == 2 else cp.multiply(reach, holdings)
    shift_unit = float(np.abs(reach).max()) or 1.0
    dual_norm = problem.metric.cost.dual_expression(slopes / shift_unit)
    shift_unit *= radius
    tau_unit = shift_unit / (mean_weight / 2 + variance_weight * (unit + shift_unit))
    tau = cp.Variable(nonneg=True)
    variance = unit**2 * cp.quad_over_lin(factors, 1 - variance_weight * tau_unit * tau)
    shift_term = shift_unit**2 / tau_unit * cp.quad_over_lin(dual_norm, tau)
    return mean_term + variance_weight * variance + mean_weight**2 * tau_unit * tau / 4 + shift_term
