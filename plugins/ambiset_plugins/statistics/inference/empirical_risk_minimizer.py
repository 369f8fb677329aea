"""The empirical risk minimiser of a fit or a portfolio, and its sampling distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ambiset import (
    Array,
    FitProblem,
    Solution,
    SolveError,
    StochasticProblem,
    UnboundedError,
    mean_and_sd,
    require_memory,
)
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from ambiset_plugins.statistics.inference.score import Score

Solve = Callable[[StochasticProblem], Solution[Array]]

_EXACT_FIT_TOLERANCE = 1e-20
_ACTIVE_CONSTRAINT_TOLERANCE = 1e-6


class DegenerateError(SolveError):
    """The minimiser gives no estimate of its own sampling error. The cause is a clause."""


@dataclass(frozen=True)
class EmpiricalMinimizer:
    """The solution with no ambiguity set and no penalty."""

    solution: Solution[Array]
    score: Score
    sandwich: Sandwich


def minimize_fit(problem: FitProblem, scheme: SamplingScheme, solve: Solve) -> EmpiricalMinimizer:
    design, loss = problem.design, problem.loss
    if design.size < design.length + 0.5:
        raise DegenerateError(
            f"{design.size:,.0f} rows cannot determine {design.length:,} coefficients"
        )
    if not loss.smooth and (pieces := loss.pieces()):
        tail_size = design.size * min(-pieces[0][0], pieces[0][-1]) / np.ptp(pieces[0])
        if 0 < tail_size < design.length:
            raise DegenerateError(
                f"about {tail_size:,.0f} rows lie beyond the quantile, which is fewer than the "
                f"{design.length:,} coefficients"
            )
    require_memory(100.0 * design.length**2, "the profile's covariance", "use fewer features")
    try:
        solution = solve(FitProblem(design, loss))
    except UnboundedError:
        cause = "the classes are separable" if design.is_margin else "the loss has no minimum"
        raise DegenerateError(cause) from None
    arguments = design.argument(solution.point)
    if design.is_margin and (arguments > 0).all():
        raise DegenerateError("the classes are separable")
    score = Score.from_design(design, loss, solution.point)
    is_exact = design.mass @ arguments**2 <= _EXACT_FIT_TOLERANCE * (design.mass @ design.y**2)
    if (design.is_residual and is_exact) or not score.gradients.any():
        raise DegenerateError("the ordinary fit leaves no residual")
    if not score.curvatures.any():
        raise DegenerateError("the loss has no curvature at any row of the ordinary fit")
    return EmpiricalMinimizer(solution, score, Sandwich.from_score(score, scheme))


def minimize_portfolio(
    problem: PortfolioProblem, scheme: SamplingScheme, solve: Solve
) -> EmpiricalMinimizer:
    """Return the least-variance holdings. Variance is a squared loss with a free intercept."""
    solution = solve(problem.over(None))
    holdings, mass = solution.point, problem.mass
    means, deviations = mean_and_sd(problem.returns, mass)
    unit = deviations.max()
    variance = float(mass @ ((problem.returns - means) @ holdings) ** 2)
    if variance <= 1e-10 * (np.abs(holdings) @ deviations) ** 2 + 1e-12 * unit**2:
        raise DegenerateError("the ordinary portfolio has no variance on these rows")
    x = np.column_stack([(problem.returns - means) / unit, np.ones(len(mass))])
    metric = problem.metric.per(np.full(len(holdings), unit))
    gradients, curvatures = 2 * x[:, :-1] @ holdings, np.full(len(mass), 2.0)
    score = Score(
        x, mass, scheme.effective_size, gradients, curvatures, curvatures, holdings, metric
    )
    free = _find_free_directions(problem, holdings)
    directions = np.pad(free, ((0, 1), (0, 1)))
    directions[-1, -1] = 1.0
    return EmpiricalMinimizer(solution, score, Sandwich.from_score(score, scheme, directions))


def _find_free_directions(problem: PortfolioProblem, holdings: Array) -> Array:
    """Return a basis of the changes of the holdings that keep every active constraint active."""
    free = np.flatnonzero(~problem.on_limits(holdings))
    values, gradients = problem.over(None).linearize_constraints(holdings)
    active = gradients[values >= -_ACTIVE_CONSTRAINT_TOLERANCE][:, free]
    normals = np.vstack([np.ones(len(free)), active[active.any(axis=1)]])
    rank = np.linalg.matrix_rank(normals) if len(free) else 0
    if rank == len(free):
        raise DegenerateError("the constraints alone decide the ordinary holdings")
    directions = np.zeros((len(holdings), len(free) - rank))
    directions[free] = np.linalg.svd(normals)[2][rank:].T
    return directions
