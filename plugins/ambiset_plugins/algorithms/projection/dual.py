"""Maximise a projection's dual by BFGS, and recover the moves.

The dual is D(λ) = Σ pᵢ minᵥ {cost(v) − λ·h(xᵢ + v)}. It has a kink wherever a row has two best
moves. BFGS with a weak Wolfe search still converges there (Lewis and Overton, 2013), and visits
each side, so that a mixture of the last iterates' moves satisfies the condition.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ambiset import Array, Solution, SolveError, check_time_limit
from ambiset.problems.projection import Condition, ExactCondition, Relocation

_BASE_ITERATIONS = 300
_ITERATIONS_PER_EQUATION = 100
_MAX_RESTARTS = 3
_FIRST_MIXING_ITERATION = 12
_MIXING_INTERVAL = 4
_MAX_LINE_SEARCH_STEPS = 60
_ARMIJO_FRACTION = 1e-4
_WOLFE_FRACTION = 0.9
_RELATIVE_ROUNDING_ERROR = 1e-12
_IMMOVABLE_TOLERANCE = 1e-5
_MAX_LOCAL_STEPS = 300
_LOCAL_TOLERANCE = 1e-10
_LOOSE_LOCAL_TOLERANCE = 1e-3
_DIVERGENCE_FACTOR = 1e4


@dataclass(frozen=True)
class _Cut:
    """The mean cost and E[h] of the best moves for a multiplier, in whitened coordinates."""

    multiplier: Array
    cost: float
    mean: Array

    def compute_bound(self, multiplier: Array) -> float:
        """Return an upper bound on the dual at `multiplier`, which is exact at the cut's own."""
        return self.cost - float(multiplier @ self.mean)

    @property
    def value(self) -> float:
        return self.compute_bound(self.multiplier)


_Oracle = Callable[[Array], _Cut | None]


def project_sample(
    condition: Condition, tolerance: float, start: Array | None = None
) -> Solution[Relocation]:
    """Return the projection at the condition's free parameters. `start` is a multiplier."""
    whitening, mass = condition.profile_norm.whitening, condition.sample.mass
    cuts: list[_Cut] = []
    moves = condition.make_zero_moves()
    _check_immovable_part(condition, mass @ condition.compute_moments(moves))

    def find_moves(whitened: Array) -> Array | None:
        check_time_limit()
        if not whitened.any():
            return condition.make_zero_moves()
        if isinstance(condition, ExactCondition):
            return condition.reply(whitening @ whitened)
        return _find_local_moves(condition, whitening @ whitened)

    def evaluate_dual(whitened: Array) -> _Cut | None:
        nonlocal moves
        if (best_moves := find_moves(whitened)) is None:
            return None
        moves = best_moves
        cost, mean = mass @ condition.compute_costs(moves), mass @ condition.compute_moments(moves)
        cuts.append(_Cut(whitened, float(cost), mean @ whitening))
        return cuts[-1]

    first = None
    if start is not None:
        first = evaluate_dual(start @ condition.profile_norm.matrix @ whitening)
    if first is None or first.value < 0:
        first = evaluate_dual(np.zeros(whitening.shape[1]))
    assert first is not None
    for iteration, (cut, has_stalled) in enumerate(_iterate_bfgs(evaluate_dual, first)):
        multiplier, rounding = whitening @ cut.multiplier, condition.rounding_distance
        slack = tolerance * math.sqrt(cut.cost) + rounding
        if np.linalg.norm(cut.mean) <= slack / 50 + rounding / 2 and cut is cuts[-1]:
            point = Relocation(condition, np.ones(1), [moves], multiplier)
            return Solution(point, cut.cost, cut.value)
        is_due = iteration >= _FIRST_MIXING_ITERATION and iteration % _MIXING_INTERVAL == 0
        if has_stalled or is_due:
            limit = cut.value * (1 + tolerance / 10)
            active = [each for each in cuts if each.compute_bound(cut.multiplier) <= limit]
            if (weights := _find_mixture(active, slack / 10)) is not None:
                replies = [find_moves(active[i].multiplier) for i in np.flatnonzero(weights)]
                components = [reply for reply in replies if reply is not None]
                point = Relocation(condition, weights[weights > 0], components, multiplier)
                point = _merge_moves(point, cut.value * (1 + tolerance / 2), slack / 2)
                return Solution(point, point.cost, cut.value)
    raise SolveError(
        "found no moves of the rows that satisfy the condition, which may be infeasible",
        hint="test a claim nearer the data, or relax cost.fixed or cost.label",
    )


def _check_immovable_part(condition: Condition, mean: Array) -> None:
    """Raise SolveError if a component of E[h] that no move changes is not 0."""
    norm = condition.profile_norm
    if norm.whitening.shape[1] == len(mean):
        return
    immovable = mean - norm.matrix @ norm.whitening @ (mean @ norm.whitening)
    if (np.abs(immovable) > _IMMOVABLE_TOLERANCE * condition.magnitudes).any():
        raise SolveError(
            "no small move of the rows changes some of the condition's equations",
            hint="free a column in cost.fixed, set cost.label, or test another claim",
        )


def update_inverse_hessian(inverse: Array, step: Array, change: Array) -> Array:
    """Return the BFGS update of `inverse` for a `step` and the `change` of the gradient."""
    curvature, product = float(step @ change), inverse @ change
    cross = np.outer(step, step * (1 + change @ product / curvature) / 2 - product)
    return np.asarray(inverse + (cross + cross.T) / curvature)


def _iterate_bfgs(oracle: _Oracle, cut: _Cut) -> Iterator[tuple[_Cut, bool]]:
    """Yield each iterate, and whether the search stalled. The whitened Hessian is nearly −I/2."""
    dimension = len(cut.multiplier)
    inverse, restart_count = 2 * np.eye(dimension), 0
    for _ in range(_BASE_ITERATIONS + _ITERATIONS_PER_EQUATION * dimension):
        yield cut, False
        new, is_wolfe = _search_line(oracle, cut, -inverse @ cut.mean)
        step, change, cut = new.multiplier - cut.multiplier, new.mean - cut.mean, new
        if is_wolfe and step @ change > 0:
            inverse = update_inverse_hessian(inverse, step, change)
        elif (restart_count := restart_count + 1) <= _MAX_RESTARTS:
            yield cut, True
            inverse = 2 * np.eye(dimension)
        else:
            break
    yield cut, True


def _search_line(oracle: _Oracle, cut: _Cut, direction: Array) -> tuple[_Cut, bool]:
    """Return the best cut found along `direction`, and whether it meets the Wolfe conditions."""
    slope = float(-cut.mean @ direction)
    best, low, high, step_size = cut, 0.0, math.inf, 1.0
    for _ in range(_MAX_LINE_SEARCH_STEPS if slope > 0 else 0):
        trial = oracle(cut.multiplier + step_size * direction)
        new_slope = -math.inf if trial is None else float(-trial.mean @ direction)
        # The dual is concave, so a positive slope proves an increase that rounding may hide.
        required = cut.value + _ARMIJO_FRACTION * step_size * slope
        required -= _RELATIVE_ROUNDING_ERROR * abs(cut.value)
        if trial is None or (new_slope < 0 and trial.value < required):
            high = step_size
        elif new_slope > _WOLFE_FRACTION * slope:
            best, low = trial, step_size
        else:
            return trial, True
        step_size = 4 * low if math.isinf(high) else (low + high) / 2 if low else high / 4
        if high - low < _RELATIVE_ROUNDING_ERROR * low:
            break
    return best, False


def _find_mixture(cuts: list[_Cut], slack: float) -> Array | None:
    """Return convex weights that mix the cuts' means to within `slack` of 0, if there are any."""
    means = np.array([cut.mean for cut in cuts]).T
    if len(cuts) < 2:
        return np.ones(1) if cuts and np.linalg.norm(means) <= slack else None
    from scipy.optimize import nnls

    system = np.vstack([means / np.abs(means).max(), np.ones(len(cuts))])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=50 * sum(system.shape))[0]
    weights /= weights.sum()
    return np.asarray(weights) if np.linalg.norm(means @ weights) <= slack else None


def _merge_moves(point: Relocation, max_cost: float, slack: float) -> Relocation:
    """Replace by their average the moves of every row that need not be split."""
    condition = point.condition
    average = np.tensordot(point.shares, point.moves, 1)
    deviations = np.max([condition.compute_costs(moves - average) for moves in point.moves], axis=0)
    for limit in np.array([math.inf, 1e-4, 1e-6, 1e-8]) * max_cost:
        moves = [np.where((deviations <= limit)[:, None], average, each) for each in point.moves]
        merged = Relocation(condition, point.shares, moves, point.multiplier)
        if merged.cost <= max_cost and condition.estimate_distance(merged.mean) <= slack:
            return merged
    return point


def _find_local_moves(condition: Condition, multiplier: Array) -> Array | None:
    """Return locally best moves, or None if they diverge.

    Each row steps toward the best move for its present gradient, and halves a step that fails.
    """
    moves = condition.make_zero_moves()
    step_sizes, gains = np.ones(len(moves)), condition.compute_moments(moves) @ multiplier
    rounding, first_length = _RELATIVE_ROUNDING_ERROR / 10 * np.abs(gains).max(), 0.0
    for _ in range(_MAX_LOCAL_STEPS):
        check_time_limit()
        steps = condition.compute_best_moves(condition.compute_gradients(moves, multiplier)) - moves
        length = float((step_sizes * np.abs(steps).max(axis=1)).max())
        first_length = first_length or length
        if length <= _LOCAL_TOLERANCE * first_length:
            return moves
        if not length < _DIVERGENCE_FACTOR * first_length:
            return None
        trial = moves + step_sizes[:, None] * steps
        with np.errstate(all="ignore"):
            new_gains = condition.compute_moments(trial) @ multiplier
            new_gains -= condition.compute_costs(trial)
        is_better = new_gains > gains + step_sizes * condition.compute_costs(steps) / 10 - rounding
        moves[is_better], gains[is_better] = trial[is_better], new_gains[is_better]
        step_sizes[~is_better] /= 2
    return moves if length < _LOOSE_LOCAL_TOLERANCE * first_length else None
