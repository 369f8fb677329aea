"""Losses ℓ(y, z) of a target y and a linear model's score z."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ambiset.data.sample import Sample
from ambiset.errors import DataError, SolveError
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component


class Loss(Component):
    """A loss. Solvers select by its capabilities, never by its name.

    Subclass `ResidualLoss` or `MarginLoss` for a function ℓ(u) of one argument, and `ScoreLoss` for
    one of both target and score. Set `convex`, `lipschitz` (the largest slope) and `curvature` (the
    largest second derivative), using `math.inf` where there is none. A smooth loss defines both
    derivatives, and a piecewise linear one its `pieces`.

    `compute_losses`, `compute_gradients` and `compute_hessians` evaluate a loss of any kind.
    """

    kind = "loss"
    required_attributes = ("convex", "lipschitz", "curvature")

    convex: ClassVar[bool]
    lipschitz: ClassVar[float]
    """May be a property, where it depends on an option."""
    curvature: ClassVar[float]
    quadratic: ClassVar[bool] = False
    """Whether the loss is u², which has closed forms."""
    counts_errors: ClassVar[bool] = False
    """Whether the loss is 1 for u ≤ 0 and 0 elsewhere."""

    @property
    def is_margin(self) -> bool:
        """Whether u is the margin y·z of classes ±1."""
        raise NotImplementedError

    @property
    def is_residual(self) -> bool:
        """Whether u is the residual y − z, so that the target may be centred."""
        return not self.is_margin

    @property
    def target_kind(self) -> Literal["number", "class", "classes"]:
        """How the target is read: as numbers, as two classes ±1, or as class indices."""
        return "class" if self.is_margin else "number"

    @property
    def smooth(self) -> bool:
        """Whether the loss defines its second derivative."""
        return type(self).second_derivative is not Loss.second_derivative

    @property
    def has_derivative(self) -> bool:
        return type(self).derivative is not Loss.derivative

    @property
    def has_expression(self) -> bool:
        return type(self).expression is not Loss.expression

    def resolve(self, sample: Sample) -> Self:
        """Return the loss with each option that depends on the data replaced by a number.

        The engine calls this before any task poses its problem, and a fit stores the result. In
        `predict`, `sample.y` may be None or contain NaN. `sample.x` may be a SciPy sparse array.
        """
        return self

    def value(self, u: Array) -> Array:
        raise NotImplementedError

    def derivative(self, u: Array) -> Array:
        """Return ℓ′(u); at a kink, any subgradient."""
        raise NotImplementedError

    def second_derivative(self, u: Array) -> Array:
        raise NotImplementedError

    def pieces(self) -> tuple[Array, Array] | None:
        """Return increasing slopes a and intercepts b, if ℓ(u) = maxₖ aₖu + bₖ with each active."""
        return None

    def expression(self, u: Any) -> Any | None:
        """Return the elementwise loss of a CVXPY expression, if it has a conic form."""
        return None

    def probability(self, score: Array) -> Array | None:
        """Return the probability of the positive class at each score, if the loss implies one."""
        return None

    def compute_losses(self, target: Array, score: Array) -> Array:
        """Return ℓ(y, z) elementwise. The arguments broadcast."""
        return self.value(self._compute_argument(target, score))

    def compute_gradients(self, target: Array, score: Array) -> Array:
        """Return ∂ℓ/∂z elementwise."""
        derivative = self.derivative(self._compute_argument(target, score))
        return np.asarray(target * derivative if self.is_margin else -derivative)

    def compute_hessians(self, target: Array, score: Array) -> Array:
        """Return ∂²ℓ/∂z² elementwise."""
        return self.second_derivative(self._compute_argument(target, score))

    def build_expression(self, target: Array, score: Any) -> Any:
        """Return ℓ(y, z) for a CVXPY vector z. It requires `has_expression`."""
        import cvxpy as cp

        return self.expression(cp.multiply(target, score) if self.is_margin else target - score)

    def compute_predictions(self, score: Array) -> Array:
        """Return a regression's predictions in the target's units: the inverse link of `score`."""
        return score

    def bind_target(self, target: Array) -> Loss:
        """Return the loss as a function of `Design.argument` alone, for rows with this target."""
        return self

    def _compute_argument(self, target: Array, score: Array) -> Array:
        return np.asarray(target * score if self.is_margin else target - score)


class ResidualLoss(Loss):
    """A loss of the residual u = y − z, for regression."""

    @property
    def is_margin(self) -> bool:
        return False


class MarginLoss(Loss):
    """A loss of the margin u = y·z with y = ±1, for classification."""

    @property
    def is_margin(self) -> bool:
        return True


class ScoreLoss(Loss):
    """A smooth, nonnegative regression loss of both target and score, such as a deviance.

    A subclass defines `compute_losses`, `compute_gradients` and `compute_hessians`, and with a link
    function also `compute_predictions` and its inverse `compute_link`. The target is not centred,
    and the link of `data.exposure` is added to the score. The worst case over a Wasserstein ball is
    available at order inf.
    """

    lipschitz = math.inf
    curvature = math.inf
    target_domain: ClassVar[str] = "a finite number"
    """The targets that `is_valid_target` accepts, for error messages."""

    @property
    def is_margin(self) -> bool:
        return False

    @property
    def is_residual(self) -> bool:
        return False

    @property
    def smooth(self) -> bool:
        return True

    @property
    def has_derivative(self) -> bool:
        return True

    @property
    def has_expression(self) -> bool:
        return type(self).build_expression is not Loss.build_expression

    def value(self, u: Array) -> Array:
        raise SolveError(
            f"the solver needs a loss of one argument, and '{self.name}' also reads the target",
            hint="use another loss, or let the solver read `FitProblem.row_loss`",
        )

    def is_valid_target(self, target: Array) -> Array:
        return np.asarray(np.isfinite(target))

    def compute_link(self, prediction: Array) -> Array:
        """Return the scores that give these predictions."""
        return prediction

    def resolve(self, sample: Sample) -> Self:
        """Raise DataError for a target outside the loss's domain."""
        if sample.y is None:
            return self
        if len(invalid := np.flatnonzero(~self.is_valid_target(sample.y) & ~np.isnan(sample.y))):
            raise DataError(
                f"expected {self.target_domain} for the {self.name} loss, "
                f"got {sample.y[invalid[0]]:g}",
                location=f"{sample.origin}, row {sample.rows[invalid[0]]}, "
                f"column '{sample.target}'",
                hint="filter such rows with data.where, or use another loss",
            )
        return self

    def bind_target(self, target: Array) -> Loss:
        return _BoundScoreLoss.model_construct(loss=self, target=target)


class _BoundScoreLoss(ScoreLoss):
    """A `ScoreLoss` as a function of u = z, where u holds one or more scores for every row."""

    loss: ScoreLoss
    target: Any

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self.loss.convex

    def value(self, u: Array) -> Array:
        return self.loss.compute_losses(self.target, self._by_row(u)).reshape(u.shape)

    def derivative(self, u: Array) -> Array:
        return self.loss.compute_gradients(self.target, self._by_row(u)).reshape(u.shape)

    def second_derivative(self, u: Array) -> Array:
        return self.loss.compute_hessians(self.target, self._by_row(u)).reshape(u.shape)

    def _by_row(self, u: Array) -> Array:
        return u.reshape(-1, len(self.target))
