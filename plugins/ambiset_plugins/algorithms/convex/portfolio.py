"""A portfolio as a fit, with a barrier on its bounds and an exact penalty on its target."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ambiset import Array, Context, Solution, UnboundedError
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.convex.factorizations import compress_design
from ambiset_plugins.algorithms.convex.hessian import solve_semidefinite
from ambiset_plugins.algorithms.convex.interior_point import follow_central_path
from ambiset_plugins.algorithms.convex.jets import Jet, compose_jets
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.convex.portfolio_constraints import (
    SNAP_MARGINS,
    FeasibleTarget,
    snap_to_bounds,
)
from ambiset_plugins.algorithms.convex.smoothing import build_maximum
from ambiset_plugins.algorithms.wasserstein.portfolio_risk import make_threshold_fit

_MAX_STEP_TO_BOUNDARY = 0.99


@np.errstate(all="ignore")
def solve_portfolio(
    problem: PortfolioProblem, context: Context, tolerance: float
) -> Solution[Array]:
    """Follow the central path from equal holdings, or from a point that reaches the target."""
    asset_count = len(problem.assets)
    holdings = np.full(asset_count, 1 / asset_count)
    target = FeasibleTarget.from_problem(problem, context)
    if asset_count == 1 or asset_count * problem.limits[1] <= 1 + 1e-9:
        value = problem.compute_objective(holdings)
        return Solution(holdings, value, value)
    if target and (shortfall := target.compute_shortfall(holdings)) > 0:
        # The worst-case mean is concave, so this point of the segment is strictly feasible.
        surplus = max(-target.compute_shortfall(target.holdings), 1e-12 * shortfall)
        fraction = surplus / (2 * (surplus + shortfall))
        holdings = target.holdings + fraction * (holdings - target.holdings)
    start = np.append(holdings, -problem.means @ holdings)
    solution = follow_central_path(
        _PortfolioObjective(problem, target), start, tolerance / 100
    ).solution
    return replace(solution, point=solution.point[:asset_count])


class _PortfolioObjective(Objective):
    """The objective of `make_threshold_fit`, in the holdings and the threshold."""

    def __init__(self, portfolio: PortfolioProblem, target: FeasibleTarget | None) -> None:
        fit = make_threshold_fit(portfolio)
        if fit.loss.quadratic and (portfolio.metric.order == 2 or not fit.ambiguity):
            fit = replace(fit, design=compress_design(fit.design))
        super().__init__(fit)
        self.portfolio, self.target, self.asset_count = portfolio, target, len(portfolio.assets)
        (lower, upper), identity = portfolio.limits, np.eye(self.asset_count, self.size)
        sides = [s for s in ((identity, lower), (-identity, -upper)) if math.isfinite(s[1])]
        # The bounds are `bound_matrix @ z >= bound_offsets`.
        self.bound_matrix = np.array([matrix for matrix, _ in sides]).reshape(-1, self.size)
        self.bound_offsets = np.repeat([offset for _, offset in sides], self.asset_count)

    @cached_property
    def argument_scale(self) -> float:
        return float(np.abs(self.design.x[:, : self.asset_count]).mean()) or 1.0

    @cached_property
    def min_value(self) -> float:
        return 0.0 if self.portfolio.risk == "variance" else -math.inf

    @property
    def rho_slope_scale(self) -> float:
        return super().rho_slope_scale + (self._target_penalty if self.target else 0.0)

    def compute_exact_value(self, beta: Array) -> float:
        holdings = beta[: self.asset_count]
        if self.target and self.target.compute_shortfall(holdings) > 1e-8 * self.argument_scale:
            return math.inf
        return self.portfolio.compute_objective(holdings)

    def compute_rounding_error(self, beta: Array) -> float:
        return self.portfolio.rounding(beta[: self.asset_count])

    def iter_thresholded_candidates(self, beta: Array, mu: float) -> Iterator[Array]:
        holdings = beta[: self.asset_count]
        for margin in SNAP_MARGINS:
            yield np.append(snap_to_bounds(self.portfolio, holdings, margin), beta[-1])

    def list_extra_terms(self, point: Point) -> list[Jet]:
        z, portfolio, measure = point.z, self.portfolio, self.portfolio.risk_measure
        threshold_gradient = np.zeros(self.size)
        threshold_gradient[self.asset_count] = measure.mean_weight + measure.cvar_weight
        terms = [Jet(float(threshold_gradient @ z), threshold_gradient)]
        if len(self.bound_offsets):
            max_slack = 2 * portfolio.max_holding if portfolio.max_holding else 1.0
            slack = (self.bound_matrix @ z - self.bound_offsets) / max_slack
            terms.append(point.add_constraints(slack, self.bound_matrix / max_slack))
        if self.target:
            weight, shift = self._target_penalty, point.rho
            means = np.append(portfolio.means, np.zeros(self.size - self.asset_count))
            shortfall = Jet(self.target.target - float(means @ z), -means)
            value = weight * (shortfall.value + shift.value)
            penalty = compose_jets(value, (shortfall, shift), (weight, weight))
            terms.append(build_maximum((penalty, Jet(0.0, 0 * z)), point.mu, point.barriers))
        return terms

    @cached_property
    def _target_penalty(self) -> float:
        """A weight above Slater's bound on the target's multiplier, so the penalty is exact."""
        assert self.target
        surplus = -self.target.compute_shortfall(self.target.holdings)
        risk = self.portfolio.compute_objective(self.target.holdings)
        return 10 * (abs(risk) + self.value_scale) / max(surplus, 1e-9 * self.argument_scale)

    def compute_newton_step(self, point: Point) -> Array:
        """Eliminate the budget constraint through the holding with the least curvature."""
        hessian = point.compute_hessian().matrix
        pivot = int(hessian.diagonal()[: self.asset_count].argmin())
        basis = np.eye(self.size)
        basis[pivot, : self.asset_count] = -1.0
        basis = np.delete(basis, pivot, axis=1)
        step = -basis @ solve_semidefinite(basis.T @ hessian @ basis, point.gradient @ basis)
        if self.portfolio.risk == "cvar" and not len(self.bound_offsets):
            self._raise_if_unbounded(step[: self.asset_count])
        return np.asarray(step)

    def _raise_if_unbounded(self, trade: Array) -> None:
        """Mean-CVaR is positively homogeneous, so a `trade` of negative risk is a descent ray."""
        if self.portfolio.compute_objective(trade) >= -self.portfolio.rounding(trade):
            return
        if not self.target or self.target.mean_loss.compute_objective(trade) <= 0:
            raise UnboundedError("with unlimited short sales, the objective has no lower bound")

    def compute_max_step_size(self, point: Point, step: Array) -> float:
        rates = -(self.bound_matrix @ step) / (self.bound_matrix @ point.z - self.bound_offsets)
        limit = _MAX_STEP_TO_BOUNDARY / rates.max(initial=_MAX_STEP_TO_BOUNDARY)
        return min(super().compute_max_step_size(point, step), limit)
