"""Transport costs, and their binding to the columns of a sample."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset.data.sample import Sample, Scale
from ambiset.errors import SpecError
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.plugin.component import Component
from ambiset.plugin.options import Names, Number, Positive, allow_keywords

_NORM_CHECK_POINTS = 32


def compute_conjugate_exponent(exponent: float) -> float:
    """Return the t for which 1/exponent + 1/t = 1."""
    if exponent == 1:
        return math.inf
    return 1.0 if math.isinf(exponent) else exponent / (exponent - 1)


class Cost(Component):
    """The cost of moving a point to another: by default, length(difference) ^ order.

    Every method works in the cost's own coordinates (`Metric.embed`). A cost that is not a norm of
    the difference sets `is_norm = False`, and defines `length` or `paired`.
    """

    kind = "cost"

    is_norm: ClassVar[bool] = True
    """Whether the cost is length(a − b) ^ order for a norm, which has a `dual_norm`."""
    is_precomputed: ClassVar[bool] = False
    """Whether the costs come from `read_matrix`, and not from the points."""

    order: Number = Field(2.0, ge=1, description="The power of the distance: from 1 up, or inf.")

    @property
    def lp_norm(self) -> float | None:
        """The exponent q, if `length` is the ℓq norm. The compiled solvers require it."""
        return None

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        """The names of the columns that cannot move."""
        return ()

    def with_fixed_target(self) -> Self:
        """Return a copy under which the target cannot change."""
        return self

    def metric(self, sample: Sample, default_scale: Scale) -> Metric:
        """Bind this cost to the columns of `sample`: by default, in the data's own units."""
        feature_count = len(sample.features)
        return Metric(self, np.ones(feature_count), np.ones(feature_count, dtype=bool))

    def as_fitted(self, metric: Metric, sample: Sample) -> Cost:
        """Return a cost that gives the same `metric` on any new data."""
        return self

    def read_matrix(self) -> Array:
        """Return the cost from each row to each reference row, if `is_precomputed`."""
        raise NotImplementedError

    def length(self, moves: Array) -> Array:
        """Return the norm along the last axis."""
        raise self._make_missing_method_error("length")

    def dual_norm(self, gradients: Array) -> Array:
        """Return the maximum of g·v over moves v of length 1, along the last axis."""
        raise self._make_missing_method_error("dual_norm")

    def direction(self, gradients: Array) -> Array:
        """Return a move of length 1 that attains the dual norm, or 0 where g is 0."""
        raise self._make_missing_method_error("direction")

    def dual_expression(self, gradient: Any) -> Any | None:
        """Return the dual norm of a CVXPY vector, if it has a conic form."""
        return None

    def paired(self, a: Array, b: Array) -> Array:
        """Return the costs from `a` to `b`, which broadcast. At order inf they are distances."""
        lengths = self.length(a - b)
        return lengths if math.isinf(self.order) else lengths**self.order

    def pairwise(self, a: Array, b: Array) -> Array:
        """Return the costs from every row of `a` to every row of `b`. Callers pass blocks."""
        costs = np.empty((len(a), len(b)))
        for rows in row_blocks(len(a), b.size):
            costs[rows] = self.paired(*np.broadcast_arrays(a[rows, None], b[None]))
        return costs

    def as_distance(self, cost: Any) -> Any:
        """Return the length of a move of this `cost`, a number or an array."""
        return cost if self.order in (1, math.inf) else np.maximum(cost, 0) ** (1 / self.order)

    def is_univariate_norm(self, *samples: Array) -> bool:
        """Whether the `samples` have one column, on which the cost is k·|x − y| ^ order.

        Only then is matching in sort order optimal. Unless `lp_norm` is set, the declaration
        `is_norm` is also tested, on the pairs among each sample's extremes and some quantiles.
        """
        if not self.is_norm or samples[0].shape[1:] != (1,):
            return False
        if self.lp_norm:
            return True
        levels = np.linspace(0, 1, _NORM_CHECK_POINTS)
        points = np.r_[0, 1, *(np.quantile(sample, levels) for sample in samples)][:, None]
        with np.errstate(all="ignore"):
            lengths = self.as_distance(self.pairwise(points, points))
            expected = lengths[0, 1] * np.abs(points - points.T)
            return bool(np.allclose(lengths, expected, rtol=1e-11, atol=0))

    def _make_missing_method_error(self, method: str) -> SpecError:
        return SpecError(
            f"this task needs a norm, and the cost '{self.name}' does not define `{method}`",
            "cost",
            hint="use a cost such as `norm`",
        )


class ScaledCost(Cost):
    """A cost on scaled columns. For a norm, define `length`, `dual_norm` and `direction`."""

    scale: Annotated[
        Literal["auto"] | Scale | dict[str, float],
        allow_keywords(dict[str, Positive], "auto", "none", "standard", "robust"),
    ] = Field(
        "auto",
        description="A unit of movement in each column: none (the data's units), standard (the "
        "s.d.), robust (1.4826 × MAD), or {column: number}. auto lets the task choose.",
    )
    label: Number = Field(math.inf, gt=0, description="The price of changing the target.")
    fixed: Names = Field((), description="Columns that cannot move.")

    @model_validator(mode="after")
    def _check_label_order(self) -> Self:
        if math.isinf(self.order) and math.isfinite(self.label):
            raise ValueError("a label price has no meaning at order inf; remove `label`")
        return self

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        return tuple(self.fixed)

    def with_fixed_target(self) -> Self:
        return self.model_copy(update={"label": math.inf})

    def metric(self, sample: Sample, default_scale: Scale) -> Metric:
        if math.isfinite(self.label) and sample.y is None:
            raise SpecError("this task has no target to change", "cost.label", hint="remove it")
        scales, target_scale = sample.scales(default_scale if self.scale == "auto" else self.scale)
        movable = np.ones(len(scales), dtype=bool)
        for column in self.fixed:
            movable[sample.positions(column, "cost.fixed")] = False
        return Metric(self, scales, movable, label=self.label, target_scale=target_scale)

    def as_fitted(self, metric: Metric, sample: Sample) -> Cost:
        fixed = tuple(sample.features[j] for j in np.flatnonzero(~metric.movable))
        return self.model_copy(update={"scale": metric.named_scales(sample), "fixed": fixed})


@dataclass(frozen=True)
class Metric:
    """A cost on particular columns. The cost's coordinates are (x / scales) @ whitening."""

    cost: Cost
    scales: Array
    movable: Array
    whitening: Array | None = None
    label: float = math.inf
    target_scale: float = 1.0

    @property
    def order(self) -> float:
        return self.cost.order

    @property
    def label_reach(self) -> float:
        """How far a numeric target moves for a cost of 1; 0 where it cannot move."""
        return 0.0 if math.isinf(self.label) else self.target_scale / self.label ** (1 / self.order)

    @cached_property
    def reach(self) -> Array:
        """R in κ(θ) = dual_norm(Rθ): a matrix, or its diagonal where nothing is whitened."""
        diagonal = self.scales * self.movable
        return diagonal if self.whitening is None else np.linalg.inv(self.whitening) * diagonal

    def embed(self, x: Array) -> Array:
        """Return points or moves in the cost's coordinates."""
        return x / self.scales if self.whitening is None else (x / self.scales) @ self.whitening

    def displace(self, moves: Array) -> Array:
        """Convert moves in the cost's coordinates to changes of the columns."""
        return moves * self.reach if self.whitening is None else moves @ self.reach

    def gradient(self, slopes: Array) -> Array:
        """Convert slopes in the columns to the cost's coordinates, along the last axis."""
        return slopes * self.reach if self.whitening is None else slopes @ self.reach.T

    def kappa(self, slopes: Array) -> float:
        """Return κ(θ): the maximum change of θ·x over moves of length 1."""
        return float(self.cost.dual_norm(self.gradient(slopes))) if len(slopes) else 0.0

    def steepest_move(self, slopes: Array) -> Array:
        """Return the change of the columns, of length 1, that raises θ·x by κ."""
        return self.displace(self.cost.direction(self.gradient(slopes)))

    def per(self, units: Array) -> Metric:
        """Return the same metric for columns that have been divided by `units`."""
        return replace(self, scales=self.scales / units)

    def named_scales(self, sample: Sample) -> dict[str, float]:
        """Return each column's scale by name, and the target's if it can move."""
        scales = dict(zip(sample.features, self.scales.tolist(), strict=True))
        if math.isfinite(self.label) and sample.target and not sample.encoding.classes:
            scales[sample.target] = self.target_scale
        return scales
