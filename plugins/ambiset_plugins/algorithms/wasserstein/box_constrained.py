"""Adversaries whose rows stay within a box: for piecewise linear losses, and for error counts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.wasserstein.box import (
    BoxSupportFunction,
    compute_bound_slack,
    compute_target_slack,
)
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)
from ambiset_plugins.algorithms.wasserstein.risk import Adversary, compute_flip_cost

_UNBOUNDED_SLACK = 1e10
"""In radii, the slack of a column without a bound. A supremum is underestimated by its inverse."""
_MAX_ROW_COST = 1e30


@dataclass(frozen=True)
class BoxConstrainedAdversary(Adversary):
    """Maximises each piece of the loss over the moves within the box, less the cost of the move.

    An evaluation's `moves` holds two signed distances for each row: of its features and its target.
    """

    box: Array | None = None

    @cached_property
    def _support_functions(self) -> dict[int, list[BoxSupportFunction]]:
        """By the sign of the shift of u: that of the features, and of a target that can move."""
        design, box = self.design, self.box
        assert box is not None
        slopes = design.metric.gradient(self.beta[: design.width])
        (lower_slack, upper_slack), functions = compute_bound_slack(design, box), {}
        max_slack, norm = _UNBOUNDED_SLACK * self.radius, design.metric.cost.lp_norm or 2.0
        for sign in (-1, 1):
            moves_up = sign * design.sign[:, None] * slopes > 0
            slack = np.where(moves_up, upper_slack, lower_slack) * (slopes != 0)
            parts = [(np.append(np.abs(slopes), 0.0), np.pad(slack, ((0, 0), (0, 1))))]
            if design.label_reach:
                slack = compute_target_slack(design, box)[int(sign > 0)]
                parts.append((np.array([design.label_reach]), slack))
            functions[sign] = [
                BoxSupportFunction(gradient, np.minimum(slack, max_slack), norm)
                for gradient, slack in parts
            ]
        return functions

    def bracket_multiplier(self, tolerance: float = 1e-12) -> tuple[DualEvaluation, DualEvaluation]:
        if math.isinf(self.design.metric.order):
            optimum = self.evaluate_dual(0.0)
            return optimum, optimum
        initial = self.loss.lipschitz * self.scaled_dual_norm if self.loss.convex else 0.0
        return search_dual_multiplier(self.evaluate_dual, initial or 1.0, 0.0, 2.0, tolerance)

    def maximize_piece(self, slope: float, multiplier: float) -> tuple[Array, Array]:
        """Return each row's gain net of cost, and its moves, for a loss of this `slope` in u."""
        gain, moves = np.zeros(len(self.u)), np.zeros((len(self.u), 2))
        sign = 1 if slope > 0 else -1
        for index, function in enumerate(self._support_functions[sign] if slope else ()):
            distance, shift = function.maximize_gain(
                multiplier / abs(slope), self.radius, self.design.metric.order
            )
            gain += abs(slope) * shift
            moves[:, index] = sign * distance
        return gain - multiplier * self.compute_costs(moves), moves

    def compute_costs(self, moves: Array) -> Array:
        """Return the cost of each row's `moves`, in units of the budget."""
        order = self.design.metric.order
        if math.isinf(order):
            return np.zeros(len(moves))
        return np.asarray((np.abs(moves / self.radius) ** order).sum(axis=1))

    def list_candidates(self, side: int, multiplier: float) -> list[tuple[Array, Array]]:
        """Return the rows' candidate terms and moves, unflipped (`side` 1) or flipped (−1)."""
        pieces = self.loss.pieces()
        assert pieces is not None
        maxima = [self.maximize_piece(side * slope, multiplier) for slope in pieces[0]]
        return [
            (side * slope * self.u + intercept + gain, moves)
            for slope, intercept, (gain, moves) in zip(*pieces, maxima, strict=True)
        ]

    def evaluate_dual(self, multiplier: float, tau: float | None = None) -> DualEvaluation:
        candidates = self.list_candidates(1, multiplier)
        unflipped_count, flip_cost = len(candidates), compute_flip_cost(self.design, self.radius)
        if math.isfinite(flip_cost):
            candidates += [
                (terms - multiplier * flip_cost, -moves)
                for terms, moves in self.list_candidates(-1, multiplier)
            ]
        terms, moves = (np.array(part) for part in zip(*candidates, strict=True))
        best, rows = terms.argmax(axis=0), np.arange(len(self.u))
        flipped, moves = best >= unflipped_count, moves[best, rows]
        costs = self.compute_costs(moves) + np.where(flipped, flip_cost, 0.0)
        return self.make_evaluation(multiplier, terms[best, rows], costs, moves, flipped)

    def compute_displacements(
        self, rows: Array, moves: Array, signs: Array
    ) -> tuple[Array, Array, Array]:
        design, steps = self.design, np.zeros((len(rows), self.design.width))
        shift_signs = np.sign(moves[:, 0]) * signs * design.sign[rows]
        for sign, (function, *_) in self._support_functions.items():
            mask = shift_signs == sign
            subset = replace(function, slack=function.slack[rows[mask]])
            steps[mask] = subset.compute_moves(np.abs(moves[mask, 0]))[:, :-1]
        steps *= np.sign(moves[:, :1] * signs[:, None] * self.beta[: design.width])
        return np.ones(len(rows)), design.metric.displace(steps), moves[:, 1] * design.label_reach


@dataclass(frozen=True)
class ZeroOneAdversary(BoxConstrainedAdversary):
    """Maximises the error rate, with or without a box, by moving rows across the boundary."""

    @cached_property
    def _boundary_distances(self) -> dict[int, Array]:
        """By side: the distance that each row must move to be misclassified."""
        design, kappa, distances = self.design, self.design.kappa(self.beta), {}
        # Overshoot by the rounding error, so that a moved row is an error in the data's units too.
        slopes = self.beta[: design.width]
        epsilon = 1e-14 * np.abs(slopes) @ np.abs(design.center / design.spread)
        epsilon += 1e-12 * (np.abs(self.beta).sum() + np.abs(self.u))
        for side in (1, -1):
            margins = np.where(side * self.u > 0, side * self.u + epsilon, 0.0)
            if self.box is not None:
                distances[side] = self._support_functions[-side][0].compute_distance(margins)
            else:
                distances[side] = margins / kappa if kappa else np.where(margins, math.inf, 0.0)
        return distances

    def list_candidates(self, side: int, multiplier: float) -> list[tuple[Array, Array]]:
        distance, order = self._boundary_distances[side], self.design.metric.order
        max_radii = 1 + 1e-10 if math.isinf(order) else _MAX_ROW_COST ** (1 / order)
        can_cross = distance <= max_radii * self.radius
        moves = np.column_stack([np.where(can_cross, -side * distance, 0.0), 0 * self.u])
        unmoved = self.loss.value(side * self.u), 0 * moves
        return [unmoved, (can_cross - multiplier * self.compute_costs(moves), moves)]

    def compute_displacements(
        self, rows: Array, moves: Array, signs: Array
    ) -> tuple[Array, Array, Array]:
        if self.box is None:
            return Adversary.compute_displacements(self, rows, moves[:, 0], signs)
        return super().compute_displacements(rows, moves, signs)
