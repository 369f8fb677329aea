"""Moves within `bounds`: the largest shift of a row's score at each distance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import (
    Array,
    Design,
    SpecError,
    compute_conjugate_exponent,
    require_memory,
    suggest_match,
)

Bounds = Mapping[str, tuple[float, float]]

_BYTES_PER_CELL = 160.0
_BISECTION_STEPS = 56
_MIN_DISTANCE = 1e-18
"""In radii. Bisection is on a log scale, and a shorter move counts as none."""
_TINY = 1e-300


def build_box(design: Design, bounds: Bounds) -> Array:
    """Return the lower and upper bounds of each feature and then the target, standardised."""
    names = [*design.features, design.target or ""]
    box = np.tile([[-math.inf], [math.inf]], len(names))
    exact_indices = {name: [j] for j, name in enumerate(names)}
    for column, limits in bounds.items():
        key = f"ambiguity.bounds.{column}"
        indices = exact_indices.get(column) or [
            j for j, name in enumerate(names) if _matches_column(name, column)
        ]
        if not indices:
            raise SpecError("is not a feature", key, hint=suggest_match(column, design.features))
        if indices == [design.width] and not design.label_reach:
            hint = "remove it" if design.is_margin else "set cost.label"
            raise SpecError("is the target, which cannot move within bounds", key, hint=hint)
        for index in indices:
            box[:, index] = limits
    box -= np.append(design.center, design.shift)
    return np.asarray(box / np.append(design.spread, 1.0))


def _matches_column(feature: str, column: str) -> bool:
    """Return whether `feature` is `column` in any case, or one of its indicators."""
    return column.casefold() in (feature.casefold(), feature.partition("=")[0].casefold())


def compute_bound_slack(design: Design, box: Array) -> Array:
    """Return each cell's distances to its lower and upper bound, in the cost's coordinates."""
    require_memory(_BYTES_PER_CELL * design.x.size, "moving rows within bounds", "use fewer rows")
    x, metric = design.x[:, : design.width], design.metric
    slack = np.maximum([x - box[0, :-1], box[1, :-1] - x], 0.0) / metric.scales
    return np.where(metric.movable, slack, 0.0)


def compute_target_slack(design: Design, box: Array) -> Array:
    """Return the same for a numeric target that can move, as a single column."""
    slack = np.maximum([design.y - box[0, -1], box[1, -1] - design.y], 0.0)
    return np.asarray(slack[..., None] / design.label_reach)


@dataclass(frozen=True)
class BoxSupportFunction:
    """For each row, G(D) = max g·Δ over ‖Δ‖_q ≤ D and 0 ≤ Δ ≤ slack, for a gradient g ≥ 0.

    G is concave, and columns reach their bounds one at a time as D grows. With m of them at their
    bounds, G = A + K·(D^q − C)^(1/q), where A and C are the gain and the length^q of those m
    columns, and K is the dual norm of the rest of g.
    """

    gradient: Array
    slack: Array
    """Finite, with a row for each row of the sample."""
    norm: float

    def compute_gain(self, distance: Array) -> Array:
        """Return G(D)."""
        segment = self._select_segment(self._segments[3] < distance[:, None])
        return self._evaluate_segment(segment, np.minimum(distance, segment[3]))[0]

    def compute_distance(self, gain: Array) -> Array:
        """Return the least D with G(D) = `gain`, or inf if there is none."""
        end_gains = self._end_values[0]
        fixed_gain, fixed_length, dual_norm, _ = self._select_segment(end_gains < gain[:, None])
        free_length = np.maximum(gain - fixed_gain, 0.0) / np.maximum(dual_norm, _TINY)
        is_attained = gain <= end_gains[:, -1]
        parts = np.stack([fixed_length, np.where(is_attained, free_length, 0)], axis=-1)
        return np.where(is_attained, _accumulate_norm(parts, self.norm)[:, -1], math.inf)

    def maximize_gain(self, multiplier: float, radius: float, order: float) -> tuple[Array, Array]:
        """Return the D that maximises G(D) − multiplier·(D/radius)^order, and G(D)."""
        ends = self._segments[3]
        if math.isinf(order):
            distance = np.minimum(ends[:, -1], radius)
            return distance, self.compute_gain(distance)

        def is_increasing(slope: Array, distance: Array) -> Array:
            marginal_cost = multiplier * order * (distance / radius) ** (order - 1)
            return np.asarray(slope * radius > marginal_cost)

        is_passed = is_increasing(self._end_values[1], ends)
        segment = self._select_segment(is_passed)
        low = np.maximum(np.where(is_passed, ends, 0.0).max(axis=1), _MIN_DISTANCE * radius)
        high = np.maximum(segment[3], low)
        is_piecewise_linear = order == 1 and self.norm in (1, math.inf)
        for _ in range(0 if is_piecewise_linear else _BISECTION_STEPS):
            middle = np.sqrt(low) * np.sqrt(high)
            is_below = is_increasing(self._evaluate_segment(segment, middle)[1], middle)
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        distance = np.where(low > _MIN_DISTANCE * radius, low, 0.0)
        return distance, self._evaluate_segment(segment, distance)[0]

    def compute_moves(self, distance: Array) -> Array:
        """Return the Δ that attains G(D)."""
        if self.norm == 1:
            starts = np.empty(self.slack.shape)
            np.put_along_axis(starts, self._order, self._segments[1], 1)
            return np.asarray(np.clip(distance[:, None] - starts, 0.0, self.slack))
        is_passed = self._segments[3] <= distance[:, None]
        is_at_bound = np.empty(self.slack.shape, dtype=bool)
        np.put_along_axis(is_at_bound, self._order, is_passed, 1)
        fixed_gain, _, dual_norm, _ = self._select_segment(is_passed)
        free_length = (self.compute_gain(distance) - fixed_gain) / np.maximum(dual_norm, _TINY)
        direction = np.where(is_at_bound, 0.0, self._direction)
        length = np.maximum(_accumulate_norm(direction, self.norm)[:, -1], _TINY)
        free_moves = np.minimum(direction * (free_length / length)[:, None], self.slack)
        return np.where(is_at_bound, self.slack, free_moves)

    @cached_property
    def _direction(self) -> Array:
        """The optimal move without bounds, up to a factor."""
        if self.norm == 1:
            return np.ones(len(self.gradient))
        relative = self.gradient / (self.gradient.max() or 1.0)
        return np.maximum(relative ** (compute_conjugate_exponent(self.norm) - 1), 1e-100)

    @cached_property
    def _order(self) -> Array:
        """For each row, the order in which the columns reach their bounds."""
        keys = 0 * self.slack - self.gradient if self.norm == 1 else self.slack / self._direction
        return np.argsort(keys, axis=1, kind="stable")

    @cached_property
    def _segments(self) -> Array:
        """A, C^(1/q), K, and the D at which the segment ends, with a column for each m."""
        norm, dual_exponent = self.norm, compute_conjugate_exponent(self.norm)
        slack, gradient = np.take_along_axis(self.slack, self._order, 1), self.gradient[self._order]
        fixed_gain, fixed_length, dual_norm = np.zeros((3, *slack.shape))
        fixed_gain[:, 1:] = np.cumsum(slack * gradient, axis=1)[:, :-1]
        if math.isfinite(norm):
            fixed_length[:, 1:] = _accumulate_norm(slack, norm)[:, :-1]
        dual_norm[:, ::-1] = _accumulate_norm(gradient[:, ::-1], dual_exponent)
        if norm == 1:
            return np.array([fixed_gain, fixed_length, dual_norm, fixed_length + slack])
        direction = self._direction[self._order]
        free_length = slack / direction * _accumulate_norm(direction[:, ::-1], norm)[:, ::-1]
        ends = _accumulate_norm(np.stack([fixed_length, free_length], axis=-1), norm)[..., -1]
        return np.array([fixed_gain, fixed_length, dual_norm, ends])

    @cached_property
    def _end_values(self) -> tuple[Array, Array]:
        """G and its left derivative at the end of each segment."""
        return self._evaluate_segment(self._segments, self._segments[3])

    def _select_segment(self, is_passed: Array) -> Array:
        """Return each row's first segment that is not passed, or else its last."""
        index = np.minimum(is_passed.sum(axis=1), is_passed.shape[1] - 1)
        return np.asarray(self._segments[:, np.arange(len(index)), index])

    def _evaluate_segment(self, segment: Array, distance: Array) -> tuple[Array, Array]:
        """Return G(D) and G′(D) by the formula of `segment`."""
        fixed_gain, fixed_length, dual_norm, _ = segment
        if self.norm == 1 or math.isinf(self.norm):
            return fixed_gain + dual_norm * (distance - fixed_length), dual_norm
        fixed_fraction = np.minimum(fixed_length / np.maximum(distance, _TINY), 1.0)
        free_fraction = np.maximum(1 - fixed_fraction**self.norm, _TINY) ** (1 / self.norm)
        gain = fixed_gain + dual_norm * distance * free_fraction
        return gain, dual_norm * free_fraction ** (1 - self.norm)


def _accumulate_norm(sizes: Array, exponent: float) -> Array:
    """Return the ℓp norm of each prefix of the last axis, without overflow."""
    if math.isinf(exponent):
        return np.maximum.accumulate(sizes, axis=-1)
    if exponent == 1:
        return np.cumsum(sizes, axis=-1)
    with np.errstate(divide="ignore"):
        log_sums = np.logaddexp.accumulate(exponent * np.log(sizes), axis=-1)
    return np.asarray(np.exp(log_sums / exponent))
