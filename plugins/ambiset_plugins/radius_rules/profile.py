"""The radius at which the ball contains a distribution whose best model is the true one."""

import math
from typing import Any

import numpy as np

from ambiset import Context, FitProblem, Radius, RadiusRule, SolveError, StochasticProblem
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.radius_rules.base import (
    get_sampling_scheme,
    list_transport_objections,
    mark_seed_dependent,
)
from ambiset_plugins.statistics.inference.derivatives import has_hessian
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import (
    DegenerateError,
    EmpiricalMinimizer,
    minimize_fit,
    minimize_portfolio,
)
from ambiset_plugins.statistics.inference.score_norm import ScoreProfileNorm, estimate_profile_limit


class Profile(RadiusRule):
    """The least radius that reaches a distribution for which the true coefficients are best."""

    name = "profile"

    def objections(self, problem: Any) -> list[str]:
        if objections := list_transport_objections(problem):
            return objections
        if reason := check_smoothness(problem, allows_kinks=True):
            return [f"needs a smooth convex loss or a quantile loss, but {reason}; use `auto`"]
        return []

    def choose(self, problem: StochasticProblem, confidence: float, context: Context) -> Radius:
        try:
            minimizer = minimize_empirical_risk(problem, context)
        except DegenerateError as error:
            raise SolveError(
                f"the radius rule 'profile' does not apply, as {error.cause}",
                hint="set ambiguity.radius to `auto` or a number",
            ) from None
        return compute_profile_radius(problem, minimizer, confidence, context)


def check_smoothness(problem: StochasticProblem, allows_kinks: bool = False) -> str | None:
    """Return a clause that says why the limit theory does not cover `problem`, if it does not."""
    if isinstance(problem, PortfolioProblem):
        if problem.risk != "variance":
            return "CVaR is not smooth"
        extensions = "formula constraints, a trading cost or a weighted variance"
        return None if problem.is_basic else f"the portfolio has {extensions}"
    if not isinstance(problem, FitProblem):
        return "the problem is neither a linear model with one score nor a portfolio"
    loss = problem.loss
    if has_hessian(loss) and (loss.smooth or allows_kinks):
        return None
    return f"the loss '{loss.name}' is not {'smooth' if loss.convex else 'convex'}"


def minimize_empirical_risk(problem: StochasticProblem, context: Context) -> EmpiricalMinimizer:
    """Solve `problem` without its ball. Raise DegenerateError if that gives no profile."""
    if isinstance(problem, PortfolioProblem):
        return minimize_portfolio(problem, get_sampling_scheme(problem, context), context.solve)
    assert isinstance(problem, FitProblem)
    return minimize_fit(problem, get_sampling_scheme(problem.design, context), context.solve)


def compute_profile_radius(
    problem: StochasticProblem,
    minimizer: EmpiricalMinimizer,
    confidence: float,
    context: Context,
    frees_fixed_columns: bool = False,
) -> Radius:
    """Return √(η/n), where η is the quantile `confidence` of the profile's limit.

    With `frees_fixed_columns`, the slope of a column that cannot move adjusts like an intercept.
    """
    score, sandwich = minimizer.score, minimizer.sandwich
    if sandwich.directions is not None:
        basis = sandwich.directions[:, :-1]
    elif not len(score.slopes):  # the intercept is the only coefficient
        basis = np.eye(1)
    else:
        basis = score.build_slope_basis(score.metric.movable if frees_fixed_columns else None)
    norm, rng = ScoreProfileNorm(score, basis), context.rng("profile limit")
    limit = estimate_profile_limit(norm, sandwich, confidence, rng)
    subject = "coefficients" if isinstance(problem, FitProblem) else "holdings"
    reason = f"covers the sampling error of the {subject} at {100 * confidence:g}% confidence"
    if limit.monte_carlo_error:
        mark_seed_dependent(context)
        reason += f" (simulated, to a standard error of {limit.monte_carlo_error:.1%})"
    radius = math.sqrt(limit.compute_quantile(confidence) / score.effective_size)
    has_penalty = isinstance(problem, FitProblem) and problem.penalty
    return Radius(radius, Profile.name, reason, None if has_penalty else minimizer.solution)
