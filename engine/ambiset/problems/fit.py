"""The problems of fitting a linear model: one score for each row, or one for each class."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import TransportBall
from ambiset.model.cost import Metric
from ambiset.model.design import Design
from ambiset.model.design_matrix import SparseMatrix
from ambiset.model.loss import Loss
from ambiset.numerics.arrays import Array
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.plugin.options import Options
from ambiset.problems.base import Guarantee
from ambiset.problems.stochastic import StochasticProblem

_RELATIVE_SCORE_ERROR = 1e-13
_NEGLIGIBLE_MARGIN_LOSS = 1e-14
"""A margin has a natural unit, so this fraction of the loss at 0 is indistinguishable from 0."""


class Penalty(Options):
    """l1·‖s∘θ‖₁ + l2·‖s∘θ‖₂², with s the cost's scales."""

    l1: float = Field(0.0, ge=0, description="The weight of the scaled slopes' absolute sum.")
    l2: float = Field(0.0, ge=0, description="The weight of the scaled slopes' sum of squares.")

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)

    def value(self, design: Design, beta: Array) -> float:
        """Return the penalty of `beta`; of a matrix with a row for each class, their sum."""
        scaled = (design.metric.scales * beta[..., : design.width]).ravel()
        return float(self.l1 * np.abs(scaled).sum() + self.l2 * scaled @ scaled)


SEPARABLE_RIDGE = Penalty(l2=0.01)
"""Keeps a classifier finite when trimming makes its classes separable."""


@dataclass(frozen=True)
class LinearModelProblem(StochasticProblem):
    """Minimise the risk of a linear model over the ambiguity set, plus the penalty.

    A concrete subclass also names `StochasticProblem` as a base, so that its solvers take it.
    """

    design: Design
    loss: Loss
    ambiguity: Ambiguity | None = None
    penalty: Penalty = field(default_factory=Penalty)

    @property
    def sample(self) -> WeightedSample:
        """The standardised rows. Those of a sparse design stay sparse, and so are not centred."""
        design, matrix = self.design, self.design.operator
        x = matrix.scaled if isinstance(matrix, SparseMatrix) else design.x
        return WeightedSample(x[:, : design.width], design.mass, design.counts, design.y)

    @property
    def parameter_count(self) -> int:
        return self.design.length

    @property
    def row_mass(self) -> Array:
        return self.design.mass

    @property
    def classes(self) -> Array | None:
        return self.design.y if self.design.is_margin else None

    @property
    def sample_metric(self) -> Metric:
        return self.design.metric

    @property
    def has_gradient(self) -> bool:
        return self.loss.convex and self.loss.has_derivative

    def describe(self) -> str:
        design = self.design
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        penalty = ", plus a penalty" if self.penalty else ""
        return (
            f"Fit a linear model to {len(design.y):,} rows and {design.width:,} features, "
            f"minimising the {self.loss.name} loss{over}{penalty}."
        )

    def assess_risk(self, point: Array) -> Guarantee:
        """Return `exact` if the worst case of `point` is computed with proof, else `local`."""
        return "exact"

    def reshape_point(self, point: Array) -> Array:
        """Return `point` as β, or as a matrix with the β of each class as a row."""
        return point

    def restore_point(self, point: Array) -> tuple[Array, Any]:
        """Return the slopes and the intercept of `point` in the data's units."""
        return self.design.restore(point)

    def compute_scores(self, point: Array) -> Array:
        return self.design.compute_scores(self.reshape_point(point).T)

    def compute_losses(self, point: Array) -> Array:
        return self.loss.compute_losses(self.design.y, self.compute_scores(point))

    def compute_gradient(self, point: Array, weights: Array) -> Array:
        gradients = self.loss.compute_gradients(self.design.y, self.compute_scores(point))
        return self.design.products(weights * gradients.T).ravel()

    def compute_penalty(self, point: Array) -> tuple[float, Array]:
        design, beta = self.design, self.reshape_point(point)
        scales, slopes = design.metric.scales, beta[..., : design.width]
        gradient = np.zeros(beta.shape)
        gradient[..., : design.width] = scales * (
            self.penalty.l1 * np.sign(slopes) + 2 * self.penalty.l2 * scales * slopes
        )
        return self.penalty.value(design, beta), gradient.ravel()

    def take_sample(self, rows: Array, mass: Array | None) -> Self:
        return replace(self, design=self.design.take(rows, mass))

    def make_pilot(self, trimming: Ambiguity) -> Self:
        may_separate = self.loss.is_margin and self.loss.convex and not self.penalty
        pilot = replace(self, penalty=SEPARABLE_RIDGE) if may_separate else self
        return pilot.over(trimming)

    def empirical_risk(self, point: Array) -> float:
        return float(self.design.mass @ self.compute_losses(point))


@dataclass(frozen=True)
class FitProblem(LinearModelProblem, StochasticProblem):
    """A linear model with one score for each row. The point is β."""

    def __post_init__(self) -> None:
        if self.design.score_offset is None and not (self.loss.is_margin or self.loss.is_residual):
            raise ValueError(f"the loss '{self.loss.name}' needs `Design.of(..., loss=loss)`")

    @property
    def row_loss(self) -> Loss:
        """`loss` as a function of `design.argument(β)`."""
        return self.loss.bind_target(self.design.y)

    def compute_tie_breakers(self, point: Array) -> Array | float:
        """Of equal losses, such as the zeros of the hinge, trim the lowest margin first."""
        if not self.design.is_margin:
            return 0.0
        margins = self.design.argument(point)
        return np.asarray(-1e-12 * margins / (1 + np.abs(margins)))

    def check_ball(self, ball: TransportBall) -> None:
        ball.check_model(self.design, self.loss)

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float | None:
        return ball.compute_model_risk(self.design, self.loss, point)

    def compute_ball_terms(self, ball: TransportBall, point: Array) -> Array | None:
        if self.loss.quadratic and not ball.bounds:
            return None
        return ball.compute_model_terms(self.design, self.loss, point)

    def rounding(self, point: Array) -> float:
        """Return the change of the mean loss when each u is perturbed in its last digits."""
        design, loss = self.design, self.row_loss
        if loss.counts_errors:
            return 0.0
        error = _RELATIVE_SCORE_ERROR * (np.abs(point).sum() + np.abs(design.offset))
        if np.isfinite(loss.lipschitz):
            return 2 * loss.lipschitz * float(design.mass @ error)
        if design.score_offset is not None:
            error += _RELATIVE_SCORE_ERROR
        u = design.argument(point)
        upper = loss.value(u + error)
        change = np.abs(upper - loss.value(u - error)) + np.abs(upper - loss.value(u))
        if design.is_margin:
            change += _NEGLIGIBLE_MARGIN_LOSS * abs(loss.value(np.zeros(1))[0])
        return float(design.mass @ change)
