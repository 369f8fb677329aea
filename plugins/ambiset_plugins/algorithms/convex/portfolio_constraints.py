"""The handling of a portfolio's target return and bounds that its solvers share."""

from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR
from decimal import Context as DecimalContext
from typing import Self

import numpy as np

from ambiset import Array, Context, UnboundedError
from ambiset.problems.portfolio import PortfolioProblem, UnreachableError

SNAP_MARGINS = 1e-5, 1e-7, 1e-9
"""The margins of `snap_to_bounds` that are tried in turn on an interior point."""
_HOLDING_LIMITS = np.geomspace(2, 2e8, 9)
"""The limits that are tried in turn where short sales make the mean return unbounded."""


@dataclass(frozen=True)
class FeasibleTarget:
    """A target return, with holdings that reach it."""

    mean_loss: PortfolioProblem
    target: float
    holdings: Array

    @classmethod
    def from_problem(cls, problem: PortfolioProblem, context: Context) -> Self | None:
        """Return None without a target. Raise UnreachableError if no holdings reach it."""
        if (target := problem.target_return) is None:
            return None
        mean_loss = problem.weighing(1, 0)
        try:
            best = context.solve(mean_loss)
        except UnboundedError:
            return cls(mean_loss, target, _find_leveraged_holdings(mean_loss, target, context))
        if (highest := -best.objective) < target - mean_loss.rounding(best.point):
            rounded_down = float(DecimalContext(6, rounding=ROUND_FLOOR).create_decimal(highest))
            mean, options = "mean", "the target"
            if problem.ambiguity:
                mean, options = "worst-case mean", "the target or the radius"
            raise UnreachableError(
                f"no holdings reach task.target_return {target:g}: the highest {mean} return is "
                f"{rounded_down:.6g}. Lower {options}",
                highest,
            )
        return cls(mean_loss, target, best.point)

    def compute_shortfall(self, holdings: Array) -> float:
        """Return the target minus the worst-case mean return of `holdings`."""
        return self.target + self.mean_loss.compute_objective(holdings)


def _find_leveraged_holdings(mean_loss: PortfolioProblem, target: float, context: Context) -> Array:
    for limit in _HOLDING_LIMITS:
        best = context.solve(replace(mean_loss, max_holding=float(limit)))
        if -best.objective > target + abs(target):
            break
    return best.point


def snap_to_bounds(problem: PortfolioProblem, holdings: Array, margin: float) -> Array:
    """Set holdings within `margin` of a bound to it, and adjust the others to keep the sum at 1."""
    lower, upper = problem.limits
    snapped = np.where(holdings < lower + margin, lower, holdings)
    snapped = np.where(snapped > upper - margin, upper, snapped)
    slack = np.minimum(np.minimum(snapped - lower, upper - snapped), 1.0)
    if slack.any():
        snapped += (1 - snapped.sum()) * slack / slack.sum()
    return snapped
