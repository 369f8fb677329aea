"""Try the primal-dual methods for a portfolio, fastest first."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from ambiset import Array, Solution, SolveError
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.convex.cone_program import ConeSolution
from ambiset_plugins.algorithms.convex.portfolio_active_set import (
    compute_covariance,
    minimize_variance,
)
from ambiset_plugins.algorithms.convex.portfolio_constraints import SNAP_MARGINS, snap_to_bounds
from ambiset_plugins.algorithms.convex.portfolio_program import solve_portfolio_program
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius


@dataclass(frozen=True, kw_only=True)
class _VarianceSolution(Solution[Array]):
    """A solution with its problem's covariance, which the next radius of a path reuses."""

    problem: PortfolioProblem
    covariance: Array


@dataclass(frozen=True, kw_only=True)
class _ProgramSolution(Solution[Array]):
    """A solution with its primal-dual point, from which the next radius of a path starts."""

    cone_solution: ConeSolution


def solve_closed_form(
    problem: PortfolioProblem, start: Solution[Array] | None, tolerance: float
) -> Solution[Array] | None:
    """Return a feasible solution within the relative gap `tolerance`; None if none is found."""
    is_euclidean = problem.metric.cost.lp_norm == 2 or not get_radius(problem)
    is_quadratic = problem.risk == "variance" and not problem.mean_weight and is_euclidean
    if is_quadratic and (solution := _solve_by_active_set(problem, start, tolerance)):
        return solution
    previous = start.cone_solution if isinstance(start, _ProgramSolution) else None
    if (candidate := solve_portfolio_program(problem, tolerance / 100, previous)) is None:
        return None
    holdings, bound, cone_solution = candidate
    snapped = (snap_to_bounds(problem, holdings, margin) for margin in SNAP_MARGINS)
    for point in chain(snapped, [np.clip(holdings, *problem.limits)]):
        if solution := _certify_holdings(problem, point, bound, tolerance):
            return _ProgramSolution(**vars(solution), cone_solution=cone_solution)
    return None


def _solve_by_active_set(
    problem: PortfolioProblem, start: Solution[Array] | None, tolerance: float
) -> Solution[Array] | None:
    """Solve without the target and the formulas. The solution stands if it satisfies them."""
    if (
        isinstance(start, _VarianceSolution)
        and start.problem.returns is problem.returns
        and start.problem.mass is problem.mass
    ):
        covariance = start.covariance
    else:
        covariance = compute_covariance(problem)
    holdings = start.point if start and start.point.shape == (len(problem.assets),) else None
    candidate = minimize_variance(problem, covariance, holdings, tolerance / 4)
    if not (candidate and (solution := _certify_holdings(problem, *candidate, tolerance))):
        return None
    return _VarianceSolution(**vars(solution), problem=problem, covariance=covariance)


def _certify_holdings(
    problem: PortfolioProblem, holdings: Array, bound: float, tolerance: float
) -> Solution[Array] | None:
    """Return `holdings` as a solution, if they are feasible and within `tolerance` of `bound`."""
    try:
        value = problem.objective(holdings)
    except SolveError:
        return None
    assert value is not None
    gap = abs(value - bound)
    is_optimal = gap <= tolerance * abs(value) or gap <= problem.rounding(holdings)
    return Solution(holdings, value, min(bound, value)) if is_optimal else None
