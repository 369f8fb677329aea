"""Each row's best moves on a finite support: the largest ℓᵢⱼ − λcᵢⱼ at a multiplier λ.

Costs are in units of the budget εʳ, and are never stored.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset.problems.transport import TransportProblem
from ambiset.problems.worst_case import WorstCaseProblem
from ambiset_plugins.algorithms.transport.pricing.search import create_pricer, find_best_columns

_BLOCK_PAIRS = 1 << 17
_MIN_PRICER_PAIRS = 1 << 18
RADIUS_TOLERANCE = 1e-12


class BestMoves(NamedTuple):
    """The first three have a row for each data row, and a column for each of its best moves."""

    indices: Array
    losses: Array
    costs: Array
    """inf for a move that is not allowed."""
    max_losses: Array
    """For each row, an upper bound on the loss of every allowed move."""


class SupportOracle:
    def __init__(self, problem: WorstCaseProblem, radius: float) -> None:
        assert problem.support
        self._problem, self._support, self._radius = problem, problem.support, radius
        metric, sides = problem.metric, (problem.x, problem.support.x)
        # A norm is homogeneous and translation invariant, so this scaling is exact and safe.
        center, unit = (problem.x[0], radius) if metric.cost.lp_norm else (0.0, 1.0)
        self._x, self._y = (metric.embed(side - center) / unit for side in sides)
        self._cost_unit = (radius / unit) ** (1 if math.isinf(metric.order) else metric.order)

    def find_best_moves(self, rows: Array, multiplier: float, count: int) -> BestMoves:
        """Return `count` moves for each of `rows`. An infinite `multiplier` gives the nearest."""
        count = min(count, len(self._y))
        problem, metric, losses = self._problem, self._problem.metric, self._support.losses
        is_plain_transport = (
            metric.cost.lp_norm
            and math.isfinite(metric.order)
            and metric.movable.all()
            and (self._support.y is None or problem.model is None)
        )
        if losses is None or not is_plain_transport or len(rows) * len(losses) < _MIN_PRICER_PAIRS:
            blocks = row_blocks(len(rows), len(self._y), _BLOCK_PAIRS)
            parts = (self._search_block(rows[block], multiplier, count) for block in blocks)
            return BestMoves(*map(np.concatenate, zip(*parts, strict=True)))
        # Maximizing ℓⱼ − λcᵢⱼ is pricing with the potentials ℓ / λ.
        masses = np.ones(len(rows)), np.ones(len(losses))
        transport = TransportProblem(self._x[rows], masses[0], self._y, masses[1], metric.cost)
        potentials = (losses - losses.max()) / multiplier
        lists = find_best_columns(create_pricer(transport), len(rows), potentials, count)
        indices = lists["partner"]
        costs = np.where(indices < 0, np.inf, lists["cost"])
        return BestMoves(indices, losses[indices], costs, np.full(len(rows), losses.max()))

    def _search_block(self, rows: Array, multiplier: float, count: int) -> BestMoves:
        check_time_limit()
        costs = self._compute_costs(rows)
        losses = self._problem.losses_at(rows[:, None], np.arange(len(self._y)))
        losses = np.broadcast_to(losses, costs.shape)
        scores = costs if math.isinf(multiplier) else multiplier * costs - losses
        indices = np.argpartition(scores, count - 1)[:, :count]
        return BestMoves(
            indices,
            np.take_along_axis(losses, indices, 1),
            np.take_along_axis(costs, indices, 1),
            losses.max(axis=1, where=costs < np.inf, initial=-np.inf),
        )

    @cached_property
    def _fixed_codes(self) -> list[Array]:
        """Codes of the rows and the support, equal where every column that cannot move is."""
        is_fixed = ~self._problem.metric.movable
        fixed = np.concatenate([self._problem.x[:, is_fixed], self._support.x[:, is_fixed]])
        return np.split(np.unique(fixed, axis=0, return_inverse=True)[1].ravel(), [len(self._x)])

    def _compute_costs(self, rows: Array) -> Array:
        problem, metric, targets = self._problem, self._problem.metric, self._support.y
        costs = np.zeros((len(rows), len(self._y)))
        if self._y.shape[1]:
            costs = metric.cost.pairwise(self._x[rows], self._y) / self._cost_unit
        if math.isinf(metric.order):
            costs = np.where(costs <= 1 + RADIUS_TOLERANCE, 0.0, math.inf)
        if not metric.movable.all():
            costs[self._fixed_codes[0][rows, None] != self._fixed_codes[1]] = math.inf
        if targets is not None and problem.y is not None and problem.model:
            changes = np.abs(problem.y[rows, None] - targets)
            changes = changes / metric.target_scale if problem.classes is None else np.sign(changes)
            with np.errstate(all="ignore"):
                label_costs = metric.label * (changes / self._radius) ** metric.order
            costs += np.where(changes > 0, math.inf if math.isinf(metric.label) else label_costs, 0)
        return costs
