"""A linear model's data, centred and scaled for solvers, and the map back to the data's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset.data.sample import Sample
from ambiset.errors import SpecError, UnboundedError
from ambiset.model.cost import Metric, compute_conjugate_exponent
from ambiset.model.design_matrix import DenseMatrix, DesignMatrix, standardize_matrix
from ambiset.model.loss import Loss, ScoreLoss
from ambiset.numerics.arrays import Array, weighted_median
from ambiset.numerics.weighted_sample import compute_effective_size, take_weights


@dataclass(frozen=True, eq=False)
class Design:
    """The rows for a model β, which holds the slopes and then the intercept, if there is one.

    A row's loss is `loss.compute_losses(y, compute_scores(β))`. It depends on β through
    u = offset + sign·(x @ β): the residual, the margin or, for a `ScoreLoss`, the score.
    """

    matrix: Array | DesignMatrix
    """The standardised features, then a column of ones if there is an intercept."""
    y: Array
    """Classes as ±1 or as indices, or the target; for a residual loss, less `shift`."""
    mass: Array
    counts: Array | None
    """How often each row was observed, where the data say so."""
    is_margin: bool
    has_intercept: bool
    metric: Metric
    """The cost on the standardised features."""
    features: tuple[str, ...]
    center: Array
    spread: Array
    """Each feature's scale: x = (raw − center) / spread."""
    shift: float
    """The part of the intercept that is not in β."""
    target: str | None = None
    score_offset: Array | None = None
    """For a `ScoreLoss`: each row's score at β = 0, which is `shift` plus the link of exposure."""

    @classmethod
    def of(
        cls,
        sample: Sample,
        metric: Metric,
        intercept: bool = True,
        robust: bool = False,
        loss: Loss | None = None,
    ) -> Self:
        """Standardise `sample`; with `robust`, by medians, so that outliers cost no precision.

        `loss` decides how the target is centred. It is required if it is a `ScoreLoss`.
        """
        assert sample.y is not None
        is_margin = bool(sample.encoding.classes)
        center, spread = sample.robust_moments if robust else sample.moments
        if not intercept:
            center, spread = np.zeros_like(center), np.hypot(center, spread)
        factor = np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)
        spread = np.where(spread > 0, spread, 1.0)
        shift, score_offset, exposure_offset = 0.0, None, compute_exposure_offset(sample, loss)
        if isinstance(loss, ScoreLoss):
            shift = _compute_null_score(sample, loss) if intercept else 0.0
            score_offset = np.full(len(sample.y), shift) + exposure_offset
        elif intercept and not is_margin:
            uses_median = robust or (loss is not None and math.isfinite(loss.lipschitz))
            shift = (
                weighted_median(sample.y, sample.mass)
                if uses_median
                else sample.target_moments(robust=False)[0]
            )
        return cls(
            standardize_matrix(sample.x, center, factor, intercept),
            sample.y - shift if score_offset is None else sample.y,
            sample.mass,
            sample.counts,
            is_margin,
            intercept,
            metric.per(spread),
            sample.features,
            center,
            spread,
            shift,
            sample.target,
            score_offset,
        )

    @cached_property
    def operator(self) -> DesignMatrix:
        """`matrix`, with the products that need no dense copy of a sparse one."""
        return self.matrix if isinstance(self.matrix, DesignMatrix) else DenseMatrix(self.matrix)

    @property
    def x(self) -> Array:
        """`matrix` as a dense array."""
        return self.operator.dense

    def columns(self, mask: Array) -> Array:
        """Return x[:, mask] without computing the other columns."""
        return self.operator.get_columns(mask)

    def products(self, weights: Array) -> Array:
        """Return weights @ x without computing x."""
        return self.operator.multiply_transposed(weights)

    @property
    def length(self) -> int:
        """The length of β."""
        return self.width + self.has_intercept

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.features)

    @property
    def size(self) -> float:
        """The effective number of observations."""
        return compute_effective_size(self.mass, self.counts)

    @property
    def is_residual(self) -> bool:
        return not self.is_margin and self.score_offset is None

    @cached_property
    def gram(self) -> Array:
        """Σ pᵢxᵢxᵢᵀ, cached because a radius rule and the fit both need it."""
        return self.operator.compute_gram(self.mass)

    @cached_property
    def offset(self) -> Array:
        """Each row's u at β = 0."""
        if self.score_offset is not None:
            return self.score_offset
        return np.zeros(len(self.y)) if self.is_margin else self.y

    @cached_property
    def sign(self) -> Array:
        """Each row's derivative of u in the score."""
        return self.y if self.is_margin else np.full(len(self.y), -1.0 if self.is_residual else 1.0)

    @property
    def flip_price(self) -> float:
        """The cost of flipping a class: infinite in regression, or where classes cannot flip."""
        return self.metric.label if self.is_margin else math.inf

    @property
    def label_reach(self) -> float:
        """How far the target moves at a cost of 1; 0 where it cannot move."""
        return self.metric.label_reach if self.is_residual else 0.0

    def compute_scores(self, beta: Array) -> Array:
        """Return each row's score, on the scale of `y`."""
        scores = self.operator.multiply(beta)
        return scores if self.score_offset is None else scores + self.score_offset

    def argument(self, beta: Array) -> Array:
        """Return each row's u."""
        scores = self.compute_scores(beta)
        if self.is_margin:
            return np.asarray(self.y * scores)
        return self.y - scores if self.is_residual else scores

    def kappa(self, beta: Array) -> float:
        """Return the largest change of u per unit of distance, including a move of the target."""
        parts = self.metric.kappa(beta[: self.width]), self.label_reach
        largest = max(parts)
        if not min(parts):
            return largest
        exponent = compute_conjugate_exponent(self.metric.order)
        return largest * float(np.linalg.norm(np.divide(parts, largest), exponent))

    def take(self, rows: Array, mass: Array | None = None) -> Self:
        """Return the design of `rows` in the same units, with their own masses or with `mass`."""
        mass, counts = take_weights(self.mass, self.counts, rows, mass)
        return replace(
            self,
            matrix=self.operator.take_rows(rows),
            y=self.y[rows],
            mass=mass,
            counts=counts,
            score_offset=None if self.score_offset is None else self.score_offset[rows],
        )

    def restore(self, beta: Array) -> tuple[Array, float]:
        """Return the slopes and the intercept of `beta` in the data's units."""
        slopes = beta[: self.width] / self.spread + 0.0  # adding 0 turns −0 into 0
        if not self.has_intercept:
            return slopes, 0.0
        return slopes, float(beta[-1] + self.shift - slopes @ self.center)

    def express(self, slopes: Array, intercept: float = 0.0) -> Array:
        """Return the β of a model that is given in the data's units."""
        if not self.has_intercept:
            return np.asarray(slopes * self.spread)
        return np.append(slopes * self.spread, intercept - self.shift + slopes @ self.center)


def compute_exposure_offset(sample: Sample, loss: Loss | None) -> Array | float:
    """Return what `data.exposure` adds to each row's score."""
    if "data.exposure" not in sample.roles:
        return 0.0
    if not isinstance(loss, ScoreLoss):
        raise SpecError(
            "needs a loss with a log link",
            "data.exposure",
            hint="use `poisson` or `gamma`, or remove this key",
        )
    return loss.compute_link(sample.roles["data.exposure"])


def _compute_null_score(sample: Sample, loss: ScoreLoss) -> float:
    """Return the link of the mean target per unit of exposure."""
    assert sample.y is not None
    mean = sample.mass @ sample.y
    if "data.exposure" in sample.roles:
        mean /= sample.mass @ sample.roles["data.exposure"]
    with np.errstate(divide="ignore"):
        score = float(loss.compute_link(np.asarray(mean)))
    if not math.isfinite(score):
        raise UnboundedError(
            f"the mean of '{sample.target}' is {mean:g}, so the {loss.name} loss has no finite "
            "optimum",
            hint="include rows with other values of the target",
        )
    return score
