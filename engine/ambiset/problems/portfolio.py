"""Divide a unit of wealth among assets."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ambiset.errors import SolveError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import TransportBall
from ambiset.model.constraint import Constraint
from ambiset.model.cost import Metric
from ambiset.model.linear_loss import LinearLoss
from ambiset.model.reweighting import ReweightingSet
from ambiset.numerics.arrays import Array
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.problems.stochastic import InfeasibleError, StochasticProblem

_FEASIBILITY_TOLERANCE = 1e-7
"""The largest constraint violation that is accepted, relative to Σ|holdings|."""


class UnreachableError(InfeasibleError):
    """No holdings meet the target return. `highest` is the best worst-case mean."""

    def __init__(self, message: str, highest: float) -> None:
        super().__init__(message)
        self.highest = highest


@dataclass(frozen=True)
class PortfolioProblem(StochasticProblem):
    """Minimise the worst-case risk of the return θ·x over holdings θ that sum to 1.

    The risk is mean_weight·E[−θ·x] plus risk_aversion times the variance or the CVaR of −θ·x.
    Trading costs lower the mean return. The worst-case mean must reach `target_return`, or the
    solver raises UnreachableError. The point is θ.
    """

    returns: Array
    """A row for each period or scenario, in time order if `is_timed`."""
    mass: Array
    counts: Array | None
    assets: tuple[str, ...]
    metric: Metric
    ambiguity: Ambiguity | None = None
    risk: Literal["variance", "cvar"] = "variance"
    tail: float = 0.05
    risk_aversion: float = 1.0
    mean_weight: float = math.nan
    """By default, 0 for the variance and 1 for CVaR."""
    target_return: float | None = None
    long_only: bool = True
    max_holding: float | None = None
    """The upper bound on the absolute value of each holding."""
    is_timed: bool = False
    constraints: tuple[Constraint, ...] = ()
    """Further constraints, on one table whose decision symbols are the holdings."""
    previous: Array | None = None
    trading_cost: float = 0.0
    """The cost of each unit of Σ|θ − previous|."""

    def __post_init__(self) -> None:
        if math.isnan(self.mean_weight):
            object.__setattr__(self, "mean_weight", float(self.risk == "cvar"))

    @property
    def is_basic(self) -> bool:
        """Whether it has no `constraints` or trading cost, and any variance stands alone."""
        is_weighted = self.risk == "variance" and (self.mean_weight, self.risk_aversion) != (0, 1)
        return not (self.constraints or self.trading_cost or is_weighted)

    @property
    def objective_name(self) -> str:
        if self.risk == "cvar":
            return "mean-CVaR"
        is_plain = (self.mean_weight, self.risk_aversion) == (0, 1)
        return "variance" if is_plain else "mean-variance objective"

    @property
    def size(self) -> float:
        """The effective number of observations."""
        return self.sample.effective_size

    @property
    def limits(self) -> tuple[float, float]:
        """The lower and the upper bound of each holding."""
        upper = self.max_holding or math.inf
        return 0.0 if self.long_only else -upper, upper

    @cached_property
    def means(self) -> Array:
        return np.asarray(self.mass @ self.returns)

    def on_limits(self, holdings: Array) -> Array:
        """Return a mask of the holdings whose lower or upper bound is active."""
        lower, upper = self.limits
        slack = np.minimum(holdings - lower, upper - holdings)
        return np.asarray(slack <= _FEASIBILITY_TOLERANCE)

    @property
    def sample(self) -> WeightedSample:
        return WeightedSample(self.returns, self.mass, self.counts)

    @property
    def sample_metric(self) -> Metric:
        return self.metric

    @property
    def risk_measure(self) -> RiskMeasure:
        if self.risk == "variance":
            return RiskMeasure(self.mean_weight, 0.0, self.risk_aversion, self.tail)
        return RiskMeasure(self.mean_weight, self.risk_aversion, tail=self.tail)

    @property
    def linear_loss(self) -> LinearLoss:
        return LinearLoss(self.sample, self.assets, self.metric, self.risk_measure)

    @property
    def has_gradient(self) -> bool:
        return True

    def compute_losses(self, point: Array) -> Array:
        return np.asarray(-(self.returns @ point))

    def compute_gradient(self, point: Array, weights: Array) -> Array:
        return np.asarray(-(weights @ self.returns))

    def compute_penalty(self, point: Array) -> tuple[float, Array]:
        """Return the trading cost, weighted as the mean loss is, and its subgradient."""
        trades = point - (point if self.previous is None else self.previous)
        price = self.mean_weight * self.trading_cost
        return price * float(np.abs(trades).sum()), price * np.sign(trades)

    def compute_objective(self, point: Array) -> float:
        """Return the worst-case risk plus the trading cost, without checking the constraints."""
        if (risk := self.worst_risk(point)) is None:
            raise SolveError("the ambiguity set cannot compute the risk of a portfolio")
        return risk + self.compute_penalty(point)[0]

    def linearize_constraints(self, point: Array) -> tuple[Array, Array]:
        """The subgradient of the target is that over the sample or over a reweighting set."""
        (lower, upper), identity = self.limits, np.eye(len(point))
        budget = np.array([1.0, -1.0])
        parts = [(budget * (point.sum() - 1), np.outer(budget, np.ones(len(point))))]
        if math.isfinite(lower):
            parts.append((lower - point, -identity))
        if math.isfinite(upper):
            parts.append((point - upper, identity))
        if self.target_return is not None:
            losses, weights = self.compute_losses(point), self.mass
            if isinstance(self.ambiguity, ReweightingSet):
                weights = self.ambiguity.compute_worst_weights(losses, weights)
            cost, cost_gradient = self.weighing(1, 0).compute_penalty(point)
            shortfall = np.array([self.target_return + weights @ losses + cost])
            gradient = self.compute_gradient(point, weights) + cost_gradient
            unit = self.mean_absolute_return or 1.0
            parts.append((shortfall / unit, gradient[None] / unit))
        parts += [constraint.linearize(point) for constraint in self.constraints]
        values, gradients = zip(*parts, strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def take_sample(self, rows: Array, mass: Array | None) -> Self:
        sample = self.sample.take(rows, mass)
        return replace(self, returns=sample.x, mass=sample.mass, counts=sample.counts)

    def check_ball(self, ball: TransportBall) -> None:
        ball.check_linear(self.linear_loss)

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float:
        return ball.compute_linear_risk(self.linear_loss, point)

    def weighing(self, mean: float, cvar: float) -> Self:
        """Return the problem whose risk is mean·E[−θ·x] + cvar·CVaR(−θ·x), with no target."""
        return replace(self, risk="cvar", mean_weight=mean, risk_aversion=cvar, target_return=None)

    def describe(self) -> str:
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        return (
            f"Choose holdings of {len(self.assets):,} assets from {len(self.mass):,} rows of "
            f"returns, minimising the {self.objective_name}{over}."
        )

    def value_at_risk(self, holdings: Array) -> float:
        """Return the loss that is exceeded with a probability of at most `tail`."""
        measure = RiskMeasure(cvar_weight=1.0, tail=self.tail)
        return measure.compute_threshold(self.compute_losses(holdings), self.mass)

    def objective(self, point: Array) -> float | None:
        lower, upper = self.limits
        violations = {
            "the budget (holdings sum to 1)": abs(point.sum() - 1),
            f"the lower bound {lower:g}": lower - point.min(),
            f"the upper bound {upper:g}": point.max() - upper,
        }
        if self.target_return is not None and self.mean_absolute_return:
            mean_loss = self.weighing(1, 0)
            if (worst_loss := mean_loss.worst_risk(point)) is not None:
                shortfall = self.target_return + worst_loss + mean_loss.compute_penalty(point)[0]
                violations["target_return"] = shortfall / self.mean_absolute_return
        for index, each in enumerate(self.constraints):
            violations[f"`{each.text}` ({index})"] = each.linearize(point)[0].max(initial=0.0)
        for constraint, violation in violations.items():
            if not violation <= _FEASIBILITY_TOLERANCE * np.abs(point).sum():
                raise SolveError(
                    f"the solver's holdings break a constraint: {constraint}, by {violation:.3g}; "
                    "set `solver` to another solver"
                )
        return super().objective(point)

    @cached_property
    def mean_absolute_return(self) -> float:
        return float(self.mass @ np.abs(self.returns).mean(axis=1))

    def rounding(self, point: Array) -> float:
        """Return an absolute tolerance, since gains and losses can cancel to a risk of 0."""
        magnitude = self.mean_absolute_return * float(np.abs(point).sum())
        if self.risk == "variance":
            return (
                self.risk_aversion * (1e-8 * magnitude) ** 2 + 1e-9 * self.mean_weight * magnitude
            )
        return 1e-9 * magnitude * (self.mean_weight + self.risk_aversion)
