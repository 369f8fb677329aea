"""Ambiguity sets that have a radius, and the rules that choose it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset.data.sample import Sample
from ambiset.errors import DataError, SolveError, SpecError
from ambiset.model.ambiguity import Ambiguity, Perturbation, Settled
from ambiset.model.design import Design
from ambiset.model.linear_loss import LinearLoss
from ambiset.model.loss import Loss
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component
from ambiset.plugin.options import Number, Probability
from ambiset.plugin.slot import Slot

MEMBERSHIP_TOLERANCE = 1e-6
"""The relative amount by which a distribution may lie outside a set, and still count as inside."""


@dataclass(frozen=True)
class Radius:
    """A chosen radius, with the name of the rule that chose it and the reason."""

    value: float
    rule: str
    reason: str
    start: Any = None
    """A `Solution` found while choosing, from which the main solve can start."""


class RadiusRule(Component):
    """A method that chooses the radius of a ball from the data."""

    kind = "radius_rule"

    default_confidence: ClassVar[float | None] = 0.95
    """None for a rule that does not use `confidence`."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        is_number = isinstance(value, Real) or (
            isinstance(value, str) and (value in ("inf", "nan") or not value[:1].isalpha())
        )
        return {"type": FixedRadius.name, "value": value} if is_number else super().long_form(value)

    def objections(self, problem: Any) -> list[str]:
        """Return every reason that the rule cannot serve `problem`, without solving it."""
        return []

    def choose(self, problem: Any, confidence: float, context: Any) -> Radius:
        """Return the radius for `problem`, whose `ambiguity` is the ball that is not settled."""
        raise NotImplementedError


class FixedRadius(RadiusRule):
    """The given number: `radius: 0.1` is short for this rule."""

    name = "fixed"
    default_confidence = None

    value: float = Field(ge=0, description="The radius, in units of the cost's scale.")

    def dump(self) -> Any:
        return self.value

    def choose(self, problem: Any, confidence: float, context: Any) -> Radius:
        return Radius(self.value, self.name, "as given")


class Ball(Ambiguity):
    """A set whose size is a `radius`: a number, or a `RadiusRule` that `settle` resolves."""

    radius: Slot[RadiusRule]

    @property
    def size(self) -> float | None:
        return self.radius.value if isinstance(self.radius, FixedRadius) else None

    @property
    def epsilon(self) -> float:
        """The settled radius. `objections` must not read it, as `explain` settles nothing."""
        if self.size is None:
            raise SolveError(
                f"the radius of '{self.name}' is still the rule '{self.radius.name}'",
                hint="the task must call `ambiguity.settle` before `context.solve`",
            )
        return self.size

    def with_size(self, size: float) -> Self:
        return self.model_copy(update={"radius": FixedRadius.model_construct(value=float(size))})

    def describe_radius(self) -> str:
        """Return 'of radius 0.1', or a clause that names the rule."""
        if self.size is None:
            return f"whose radius the rule '{self.radius.name}' chooses"
        return f"of radius {self.size:.4g}"

    def get_confidence(self) -> float | None:
        """Return the confidence level for the radius rule, if the rule uses one."""
        return self.radius.default_confidence

    def check(self, problem: Any) -> None:
        if objections := self.radius.objections(problem):
            raise SpecError(f"'{self.radius.name}' {'; '.join(objections)}", "ambiguity.radius")

    def settle(self, problem: Any, context: Any) -> Settled:
        chosen = self.radius.choose(problem, self.get_confidence() or 0.5, context)
        values = {"radius": chosen.value, "radius_rule": chosen.rule}
        values["radius_reason"] = chosen.reason
        return Settled(self.with_size(chosen.value), values, chosen.start)


class TransportBall(Ball):
    """The distributions to which the sample can be moved at a mean cost of radius ^ order.

    How a loss responds when its row moves is the problem's knowledge: `risk` and `check` call the
    problem, which may use the methods here for linear models.
    """

    radius: Slot[RadiusRule] = Field(
        "auto",
        validate_default=True,
        description="A distance in units of the cost's scale, or the rule that chooses one.",
    )
    confidence: Probability | None = Field(
        None, description="The level of the radius rule: 0.5 for auto, and 0.95 for a named rule."
    )
    bounds: dict[str, tuple[Number, Number]] = Field(
        {}, description="{column: [low, high]}: limits that moved rows stay within."
    )

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.confidence and self.radius.default_confidence is None:
            raise ValueError(f"the radius rule '{self.radius.name}' has no use for `confidence`")
        for column, (low, high) in self.bounds.items():
            if low > high:
                raise ValueError(f"the bounds of '{column}' must be in the order [low, high]")
        return self

    @property
    def ball(self) -> Self:
        return self

    def with_size(self, size: float) -> Self:
        ball = super().with_size(size)
        return ball.model_copy(update={"confidence": None}) if self.confidence else ball

    def get_confidence(self) -> float | None:
        return self.confidence or self.radius.default_confidence

    def dump(self) -> Any:
        confidence = self.get_confidence()
        return super().dump() | ({"confidence": confidence} if confidence else {})

    def check(self, problem: Any) -> None:
        problem.check_ball(self)
        super().check(problem)

    def settle(self, problem: Any, context: Any) -> Settled:
        if self.bounds:
            self.check_rows_in_bounds(context.sample)
        settled = super().settle(problem, context)
        radius, order = settled.values["radius"], context.metric.order
        with np.errstate(over="ignore"):
            budget = radius if math.isinf(order) else float(np.float64(radius) ** order)
        values = {"radius": radius, "budget": budget} | settled.values
        return Settled(settled.ambiguity, values, settled.start)

    def resolve_bounds(self, sample: Sample) -> Array:
        """Return the lower and the upper bound of each feature of `sample`, and then its target."""
        box = np.tile([[-math.inf], [math.inf]], len(sample.features) + 1)
        for column, limits in self.bounds.items():
            indices = [-1]
            if sample.y is None or column.casefold() != str(sample.target).casefold():
                indices = sample.positions(column, f"ambiguity.bounds.{column}")
            box[:, indices] = np.array(limits)[:, None]
        return box

    def check_rows_in_bounds(self, sample: Sample) -> None:
        """Raise DataError for a row that is outside `bounds` before it has moved."""
        lower, upper = self.resolve_bounds(sample)[:, :-1]
        if sample.y is None and ((lower <= sample.x) & (sample.x <= upper)).all():
            return
        for column, (low, high) in self.bounds.items():
            if sample.y is not None and column.casefold() == str(sample.target).casefold():
                values = sample.y[:, None]
            else:
                values = sample.x[:, sample.positions(column, f"ambiguity.bounds.{column}")]
            if len(outside := np.argwhere((values < low) | (values > high))):
                row, index = outside[0]
                raise DataError(
                    f"{values[row, index]:.6g} is outside [{low:g}, {high:g}]",
                    location=f"{sample.origin}, row {sample.rows[row]}, column '{column}'",
                    hint="widen ambiguity.bounds, or leave the row out with data.where",
                )

    def contains(self, perturbation: Perturbation) -> bool:
        """Check the masses and the distance. The caller, which has the rows, checks `bounds`."""
        mass_error = np.abs(perturbation.new_weights - perturbation.weights).sum()
        is_near = perturbation.distance <= self.epsilon * (1 + MEMBERSHIP_TOLERANCE)
        return bool(is_near and mass_error <= MEMBERSHIP_TOLERANCE)

    def risk(self, problem: Any, point: Array) -> float | None:
        if self.is_trivial:
            return float(problem.empirical_risk(point))
        risk: float | None = problem.compute_ball_risk(self, point)
        return risk

    def compute_row_terms(self, problem: Any, point: Array) -> Array | None:
        terms: Array | None = None if self.is_trivial else problem.compute_ball_terms(self, point)
        return terms

    def check_model(self, design: Design, loss: Loss) -> None:
        """Raise SpecError if the worst case of a linear model is infinite or not computable."""
        raise NotImplementedError

    def compute_model_risk(self, design: Design, loss: Loss, beta: Array) -> float | None:
        """Return the worst-case mean loss of the linear model `beta`."""
        raise NotImplementedError

    def compute_model_terms(self, design: Design, loss: Loss, beta: Array) -> Array:
        """Return each row's term in the dual form of `compute_model_risk`."""
        raise NotImplementedError

    def check_linear(self, linear: LinearLoss) -> None:
        """Raise SpecError if the worst case of a linear loss is infinite or not computable."""
        raise NotImplementedError

    def compute_linear_risk(self, linear: LinearLoss, holdings: Array) -> float:
        """Return the worst-case risk of the loss −holdings·x."""
        raise NotImplementedError
