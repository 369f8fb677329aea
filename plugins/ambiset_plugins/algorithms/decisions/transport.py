"""A row's best move under a linear loss: the maximum over Δ of a·Δ − ν·cost(Δ).

Costs are fractions of the budget εʳ, so the multiplier ν is in the units of the loss.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, Metric
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.algorithms.wasserstein.box import BoxSupportFunction

_UNBOUNDED_SLACK = 1e10
"""In radii, the slack that stands for no bound in `BoxSupportFunction`."""
_MAX_STEP = 1e100


class Coupling(Enum):
    """Which parts of a loss can be maximised separately."""

    BY_COLUMN = auto()
    """The cost is a sum over columns, or at order inf their maximum."""
    BY_TERM = auto()
    """Order 1 with no bounds: rows stay, and only the steepest slope of the loss matters."""
    JOINT = auto()


@dataclass(frozen=True, eq=False)
class Transport:
    """The moves that a ball of `radius` allows. `box` holds each column's two bounds."""

    metric: Metric
    radius: float
    box: Array
    features: tuple[str, ...]
    order: float
    norm: float | None
    """The q of the ℓq norm on the scaled columns; None for any other cost."""

    @classmethod
    def from_problem(cls, problem: DecisionProblem, radius: float) -> Self:
        metric, box = problem.metric, problem.box
        if box is None:
            box = np.tile([[-math.inf], [math.inf]], len(metric.scales))
        norm = metric.cost.lp_norm if metric.whitening is None else None
        if norm and metric.movable.sum() == 1:  # all ℓq norms agree on one column
            norm = metric.order
        return cls(metric, radius, box, problem.features, metric.order, norm)

    def to_support(self) -> Self:
        """Return a transport whose moves, at ν = 0, reach every point that has mass in the ball."""
        return self if math.isinf(self.order) else replace(self, order=1.0, norm=1.0)

    @cached_property
    def is_bounded(self) -> Array:
        """Whether each movable column has a lower bound, and whether it has an upper bound."""
        return np.asarray(np.isfinite(self.box) & self.metric.movable)

    @cached_property
    def coupling(self) -> Coupling:
        if self.norm == self.order:
            return Coupling.BY_COLUMN
        if self.norm and self.order == 1 and not self.is_bounded.any():
            return Coupling.BY_TERM
        return Coupling.JOINT

    @cached_property
    def steps(self) -> Array:
        """The change of each column alone that costs the whole budget; 0 if it is fixed."""
        return np.asarray(self.radius * self.metric.scales * self.metric.movable)

    def scale_slopes(self, slopes: Array, columns: Array) -> Array:
        """Return slopes of shape (terms, pieces, columns) for each radius of the cost's axes."""
        if self.metric.whitening is None:
            return np.asarray(slopes * self.steps[columns][:, None])
        return self.radius * self.metric.gradient(slopes)

    def unscale_moves(self, moves: Array, columns: Array) -> Array:
        """Return moves in radii of the cost's axes, of the same shape, in the data's units."""
        if self.metric.whitening is None:
            return self.scale_slopes(moves, columns)
        return self.radius * self.metric.displace(moves)

    def find_moves(
        self, slopes: Array, columns: Array, points: Array, multiplier: float
    ) -> tuple[Array, Array] | None:
        """Return each piece's best move from each point, and its cost; None if no point moves.

        `slopes` has the shape (terms, pieces, columns) and `points` (terms, columns, rows). Moves
        have the shape (terms, pieces, columns, rows), with one row if all rows move alike. At
        order 1, unbounded directions are left out: the caller keeps ν above their slopes.
        """
        has_bounds = self.is_bounded[:, columns].any()
        if not columns.size or (self.order == 1 and not has_bounds):
            return None
        gradients = self.scale_slopes(slopes, columns)
        if self.coupling is Coupling.BY_COLUMN:
            return self._move_columns(
                gradients, columns, points if has_bounds else None, multiplier
            )
        if has_bounds:
            return self._move_in_box(gradients[0], columns[0], points[0].T, multiplier)
        lengths = self._compute_lengths(self.metric.cost.dual_norm(gradients), multiplier)
        moves = lengths[..., None] * self.metric.cost.direction(gradients)
        return self.unscale_moves(moves, columns)[..., None], self._to_costs(lengths)[..., None]

    def _compute_lengths(self, slopes: Array, multiplier: float) -> Array:
        """Return the t ≥ 0 that maximises slope·t − ν·tʳ, for an order r above 1."""
        if math.isinf(self.order):
            return np.asarray(slopes > 0, float)
        with np.errstate(over="ignore"):
            lengths = (slopes / (self.order * multiplier)) ** (1 / (self.order - 1))
        return np.asarray(np.minimum(lengths, _MAX_STEP ** (1 / self.order)))

    def _to_costs(self, lengths: Array) -> Array:
        if math.isinf(self.order):
            return np.zeros(lengths.shape)
        return lengths if self.order == 1 else lengths**self.order

    def _move_columns(
        self, gradients: Array, columns: Array, points: Array | None, multiplier: float
    ) -> tuple[Array, Array] | None:
        steps = self.steps[columns][:, None]
        if self.order == 1:
            has_bound = np.where(gradients > 0, *self.is_bounded[::-1, columns][:, :, None])
            lengths = np.where(has_bound & (np.abs(gradients) > multiplier), _MAX_STEP, 0.0)
            if not lengths.any():
                return None
        else:
            lengths = self._compute_lengths(np.abs(gradients), multiplier)
        moves = (np.sign(gradients) * lengths * steps)[..., None]
        if points is not None:
            lower, upper = self.box[:, columns, None]
            moves = np.maximum(moves, (lower - points)[:, None])
            np.minimum(moves, (upper - points)[:, None], out=moves)
        lengths = np.abs(moves)
        lengths /= np.where(steps > 0, steps, 1.0)[..., None]
        costs = self._to_costs(lengths)
        return moves, costs[:, :, 0] if columns.shape[1] == 1 else costs.sum(axis=2)

    def build_support_function(
        self, gradient: Array, columns: Array, points: Array
    ) -> BoxSupportFunction:
        """Return the largest gain along a scaled `gradient` at each distance, for rows `points`."""
        assert self.norm
        (lower, upper), steps = self.box[:, columns], self.steps[columns]
        slack = np.where(gradient > 0, upper - points, points - lower) / np.where(steps, steps, 1.0)
        slack = np.where(gradient != 0, slack.clip(0, _UNBOUNDED_SLACK), 0.0)
        return BoxSupportFunction(np.abs(gradient), slack, self.norm)

    def _move_in_box(
        self, gradients: Array, columns: Array, points: Array, multiplier: float
    ) -> tuple[Array, Array]:
        moves = np.zeros((*gradients.shape, len(points)))
        lengths = np.zeros((len(gradients), len(points)))
        for piece in np.flatnonzero(gradients.any(axis=1)):
            support = self.build_support_function(gradients[piece], columns, points)
            lengths[piece] = support.maximize_gain(multiplier, 1.0, self.order)[0]
            signed_steps = np.sign(gradients[piece]) * self.steps[columns]
            moves[piece] = (support.compute_moves(lengths[piece]) * signed_steps).T
        return moves[None], self._to_costs(lengths)[None]
