"""The worst case on a finite support: max Σ πᵢⱼℓᵢⱼ subject to Σⱼ πᵢⱼ = pᵢ and Σ πᵢⱼcᵢⱼ ≤ 1.

Costs are in units of the budget εʳ. For any multiplier λ ≥ 0, λ + Σ pᵢ maxⱼ (ℓᵢⱼ − λcᵢⱼ) is an
upper bound. Column generation solves the problem on a pool of moves, which gives a λ, and adds the
best moves at that λ of the rows whose pool may lack them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ambiset import Array, Solution, SolveError, TransportBall
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)
from ambiset_plugins.algorithms.wasserstein.support_oracle import RADIUS_TOLERANCE, SupportOracle

_MOVES_PER_ROW = 8
_PILOT_ROWS = 400
_MAX_ROUNDS = 200
_MIN_RELATIVE_MULTIPLIER = 1e-18
_GAP_FRACTION = 1e-3


class Pool(NamedTuple):
    """Moves from rows to support points. Move i, for each row i, is that row's nearest."""

    rows: Array
    indices: Array
    losses: Array
    costs: Array


PoolSolver = Callable[[Pool, Array, float], tuple[Array, float]]
"""Maps a pool, the rows' masses and an estimate of λ to each move's optimal mass, and λ."""


def search_pool_multiplier(pool: Pool, mass: Array, multiplier: float) -> tuple[Array, float]:
    """Solve the pool's problem, a multiple-choice knapsack relaxation, by a search in λ."""
    budget = max(1.0, float(mass @ pool.costs[: len(mass)]) * (1 + 1e-14))

    def evaluate_dual(trial: float) -> DualEvaluation:
        moves, terms = _select_best_moves(pool.rows, pool.losses, pool.costs, trial, len(mass))
        return DualEvaluation(trial, terms, pool.costs[moves] / budget, mass, moves)

    lower, upper = search_dual_multiplier(evaluate_dual, multiplier)
    cost_range = lower.total_cost - upper.total_cost
    fraction = (1 - upper.total_cost) / cost_range if cost_range else 0.0
    move_mass = np.bincount(lower.moves, fraction * mass, len(pool.rows))
    move_mass += np.bincount(upper.moves, (1 - fraction) * mass, len(pool.rows))
    return move_mass, min(lower, upper, key=lambda dual: dual.bound).multiplier


def solve_finite_support(
    problem: WorstCaseProblem, tolerance: float, solve_pool: PoolSolver = search_pool_multiplier
) -> Solution[Stress]:
    assert isinstance(problem.ambiguity, TransportBall)
    mass, radius = problem.mass, problem.ambiguity.epsilon
    oracle = SupportOracle(problem, radius)
    pool = _find_nearest_moves(problem, oracle, radius)
    loss_scale = float(mass @ np.abs(problem.losses - mass @ problem.losses)) or 1.0
    multiplier, generator = loss_scale, _ColumnGenerator(oracle, pool, mass, loss_scale)
    if len(mass) > 4 * _PILOT_ROWS:
        # A subsample estimates λ, so that most rows are searched only once.
        levels = (np.arange(_PILOT_ROWS) + 0.5) / _PILOT_ROWS
        rows = np.searchsorted(np.cumsum(mass)[:-1], levels)
        pilot_mass = np.full(_PILOT_ROWS, 1 / _PILOT_ROWS)
        if pilot_mass @ pool.costs[rows] < 1:
            pilot_pool = Pool(*(column[rows] for column in pool))
            pilot = _ColumnGenerator(oracle, pilot_pool, pilot_mass, loss_scale)
            multiplier = pilot.solve(search_pool_multiplier, multiplier, 1e-2)[1]
    move_mass, _, bound = generator.solve(solve_pool, multiplier, tolerance)

    pool, used = generator.pool, np.flatnonzero(move_mass)
    used = used[np.argsort(pool.rows[used], kind="stable")]
    stress = Stress(pool.rows[used], move_mass[used], pool.indices[used])
    return Solution(stress, problem.compute_mean_loss(stress), bound)


def _find_nearest_moves(problem: WorstCaseProblem, oracle: SupportOracle, radius: float) -> Pool:
    """Return each row's move of least cost. Raise SolveError if they exceed the budget."""
    assert problem.support
    rows = np.arange(len(problem.x))
    if problem.support.x is problem.x and problem.support.y is None:
        return Pool(rows, rows, problem.losses_at(rows, rows), np.zeros(len(rows)))
    pool = Pool(rows, *(side[:, 0] for side in oracle.find_best_moves(rows, math.inf, 1)[:3]))
    if (total_cost := float(problem.mass @ pool.costs)) <= 1 + RADIUS_TOLERANCE:
        return pool
    reason = "the radius, cost.fixed and cost.label allow some row no move to it"
    if math.isfinite(total_cost):
        reason = f"that takes a radius of {radius * total_cost ** (1 / problem.metric.order):.6g}"
    raise SolveError(
        f"no distribution on task.support is within ambiguity.radius of the data: {reason}",
        hint="raise the radius, or add the data's own rows to the support",
    )


class _ColumnGenerator:
    """Column generation for the rows of `nearest`. Its own pool numbers them from 0."""

    def __init__(
        self, oracle: SupportOracle, nearest: Pool, mass: Array, loss_scale: float
    ) -> None:
        self._oracle, self._data_rows, self._mass = oracle, nearest.rows, mass
        self._min_multiplier = _MIN_RELATIVE_MULTIPLIER * loss_scale
        self.pool = nearest._replace(rows=np.arange(len(mass)))
        # From each row's last search: its λ, and upper bounds for the moves that it left out.
        self._multipliers, self._max_terms, self._max_losses = np.empty((3, len(mass)))

    def solve(
        self, solve_pool: PoolSolver, multiplier: float, tolerance: float
    ) -> tuple[Array, float, float]:
        """Return the mass of each move in the pool, the multiplier, and an upper bound."""
        mass = self._mass
        self._add_moves(np.arange(len(mass)), multiplier)
        bound = float(mass @ self._max_losses)
        for _ in range(_MAX_ROUNDS):
            move_mass, multiplier = solve_pool(self.pool, mass, multiplier)
            multiplier = max(multiplier, self._min_multiplier)
            value = float(move_mass @ self.pool.losses)
            if len(rows := self._select_incomplete_rows(multiplier)):
                self._add_moves(rows, multiplier)
            bound = min(bound, multiplier + float(mass @ self._compute_terms(multiplier)))
            if not len(rows) or bound - value <= _GAP_FRACTION * tolerance * abs(value):
                break
        return move_mass, multiplier, bound

    def _compute_terms(self, multiplier: float) -> Array:
        rows, _, losses, costs = self.pool
        return _select_best_moves(rows, losses, costs, multiplier, len(self._mass))[1]

    def _select_incomplete_rows(self, multiplier: float) -> Array:
        """Return the rows whose best move at `multiplier` may be missing from the pool.

        A move's ℓ − λc is linear and decreasing in λ. So above the λ of a row's last search, a
        move left out is at most `_max_terms`, and below it at most the line to `_max_losses` at 0.
        """
        ratios = np.minimum(multiplier / self._multipliers, 1.0)
        limits = ratios * self._max_terms + (1 - ratios) * self._max_losses
        return np.flatnonzero(self._compute_terms(multiplier) < limits)

    def _add_moves(self, rows: Array, multiplier: float) -> None:
        best = self._oracle.find_best_moves(self._data_rows[rows], multiplier, _MOVES_PER_ROW)
        self._multipliers[rows], self._max_losses[rows] = multiplier, best.max_losses
        self._max_terms[rows] = (best.losses - multiplier * best.costs).min(axis=1)
        is_useful = (best.losses > self.pool.losses[rows, None]) & (best.costs < np.inf)
        columns = np.broadcast_to(rows[:, None], is_useful.shape), *best[:3]
        pairs = zip(self.pool, columns, strict=True)
        self.pool = Pool(*(np.append(old, new[is_useful]) for old, new in pairs))


@kernel()
def _select_best_moves(
    rows: Array, losses: Array, costs: Array, multiplier: float, row_count: int
) -> tuple[Array, Array]:
    """Return each row's move of the largest ℓ − λc, of least cost among ties, and that value."""
    moves, terms = np.arange(row_count), np.full(row_count, -np.inf)
    for move, row in enumerate(rows):
        term = losses[move] - multiplier * costs[move]
        if term > terms[row] or (term == terms[row] and costs[move] < costs[moves[row]]):
            moves[row], terms[row] = move, term
    return moves, terms
