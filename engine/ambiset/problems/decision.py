"""Choose variables under linear constraints, against a piecewise linear loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ambiset.errors import SolveError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import TransportBall
from ambiset.model.constraint import Constraint
from ambiset.model.cost import Metric
from ambiset.model.expression import Expression, Maxima, SymbolKind, SymbolTable
from ambiset.numerics.arrays import Array
from ambiset.numerics.monomials import Monomials
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.problems.base import Guarantee
from ambiset.problems.stochastic import StochasticProblem

__all__ = [
    "Constraint",
    "DecisionEvaluator",
    "DecisionModel",
    "DecisionProblem",
    "Expression",
    "Maxima",
    "Monomials",
    "SymbolKind",
    "SymbolTable",
]


@dataclass(frozen=True, eq=False)
class DecisionModel:
    """Variables, a loss and constraints, apart from any data.

    Symbols 1 to `variable_count` of the table are the decision, and the recourse variables follow.
    A row's loss is the minimum of `loss` over the recourse variables that satisfy the constraints.
    """

    variables: Mapping[str, Expression]
    """The decision variables and the recourse variables, by name."""
    lower: Array
    """The lower bound of symbol 0 and of each variable's symbol."""
    upper: Array
    is_integer: Array
    loss: Expression
    constraints: tuple[Constraint, ...] = ()
    """One that has a column or a recourse variable applies to every outcome."""
    chance_constraints: tuple[tuple[Constraint, float], ...] = ()
    """Each constraint, whose expression is one number, with the probability that it must hold."""

    @property
    def table(self) -> SymbolTable:
        return self.loss.table

    @cached_property
    def variable_count(self) -> int:
        return int((self.table.kinds == SymbolKind.DECISION).sum())

    def name_symbol(self, symbol: int) -> str:
        """Return a variable's symbol as a formula writes it: 'ship[0, 2]', or 'order["rye"]'."""
        for name, variable in self.variables.items():
            if 0 <= (offset := symbol - variable.monomials.symbols[0]) < variable.size:
                if variable.labels:
                    return f'{name}["{variable.labels[offset]}"]'
                index = np.unravel_index(offset, variable.shape)
                return f"{name}[{', '.join(map(str, index))}]" if index else name
        raise KeyError(symbol)

    def unpack_point(self, point: Array) -> dict[str, Any]:
        """Return each decision variable's value, as a number or a nested list."""
        return {
            name: (point[symbols - 1] + 0.0).reshape(variable.shape).tolist()
            for name, variable in self.variables.items()
            if (symbols := variable.monomials.symbols)[0] <= self.variable_count
        }


class DecisionEvaluator(Protocol):
    """The algorithms that evaluate a fixed decision. The task supplies them."""

    def compute_losses(self, problem: DecisionProblem, point: Array) -> Array:
        """Return each row's loss; a very large one where the row violates a constraint."""

    def compute_chance_outcomes(self, problem: DecisionProblem, point: Array) -> Array:
        """Return whether each chance constraint holds at each row."""

    def compute_ball_risk(self, problem: DecisionProblem, point: Array) -> tuple[float, Array]:
        """Return the worst case over the problem's ball, and each row's term in its dual."""

    def check_ball(self, problem: DecisionProblem, ball: TransportBall) -> None:
        """Raise SpecError if the worst case over `ball` cannot be computed exactly."""

    def list_violations(self, problem: DecisionProblem, point: Array) -> list[str]:
        """Return a description of each constraint that `point` violates."""

    def estimate_magnitude(self, problem: DecisionProblem, point: Array) -> float:
        """Return the typical absolute size of the terms that add up to the loss."""


@dataclass(frozen=True)
class DecisionProblem(StochasticProblem):
    """Minimise the worst-case CVaR of the model's loss. The point is the decision, flattened."""

    model: DecisionModel
    evaluator: DecisionEvaluator
    sample: WeightedSample = field()
    features: tuple[str, ...]
    metric: Metric
    ambiguity: Ambiguity | None = None
    tail: float = 1.0
    """The fraction of the highest losses that the risk averages. At 1 it is the mean."""
    box: Array | None = None
    """The ball's lower and upper bound on each feature, if it has any."""
    chance_trimming: tuple[WeightedSample, float] | None = None
    """A sample and a level. If given, the chance constraints hold over all its trimmings, whichever
    rows the objective keeps."""

    @property
    def guarantee(self) -> Guarantee:
        """That of an optimum, where each chance constraint is replaced by a bound on its CVaR."""
        return "bound" if self.model.chance_constraints else "exact"

    @property
    def risk_name(self) -> str:
        return "mean loss" if self.tail == 1 else f"CVaR of the worst {100 * self.tail:g}%"

    @property
    def sample_metric(self) -> Metric:
        return self.metric

    @property
    def risk_measure(self) -> RiskMeasure:
        return RiskMeasure.from_tail(self.tail)

    def describe(self) -> str:
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        return (
            f"Choose {self.model.variable_count:,} variables from {len(self.row_mass):,} rows of "
            f"{len(self.features):,} columns, minimising the {self.risk_name}{over}."
        )

    def compute_losses(self, point: Array) -> Array:
        return self.evaluator.compute_losses(self, point)

    def compute_constraint_terms(self, point: Array) -> Array:
        probabilities = np.array([probability for _, probability in self.model.chance_constraints])
        return np.asarray(
            probabilities[:, None] - self.evaluator.compute_chance_outcomes(self, point)
        )

    def check_ball(self, ball: TransportBall) -> None:
        self.evaluator.check_ball(self, ball)

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float:
        return self.evaluator.compute_ball_risk(self._with_ball(ball), point)[0]

    def compute_ball_terms(self, ball: TransportBall, point: Array) -> Array:
        return self.evaluator.compute_ball_risk(self._with_ball(ball), point)[1]

    def _with_ball(self, ball: TransportBall) -> DecisionProblem:
        return self if ball is self.ambiguity else self.over(ball)

    def objective(self, point: Array) -> float | None:
        if violations := self.evaluator.list_violations(self, point):
            raise SolveError(
                f"the solver's decision breaks a constraint: {violations[0]}",
                hint="set `solver` to another solver",
            )
        return self.worst_risk(point)

    def rounding(self, point: Array) -> float:
        """Return an absolute tolerance, since costs and revenues can cancel to a risk of 0."""
        return 1e-9 * self.evaluator.estimate_magnitude(self, point)
