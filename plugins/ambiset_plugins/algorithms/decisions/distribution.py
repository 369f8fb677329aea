"""The distribution under which a fixed decision has its worst-case risk."""

from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, RiskMeasure
from ambiset_plugins.algorithms.decisions.evaluator import Risk
from ambiset_plugins.algorithms.decisions.random_function import Rays
from ambiset_plugins.algorithms.decisions.transport import Coupling
from ambiset_plugins.algorithms.wasserstein.dual_search import DualEvaluation

_MERGE_TOLERANCE = 1e-4
"""Two moves of a row that differ by less than this fraction become one."""
_ATTAINMENT_TOLERANCE = 1e-8
_MAX_TIED_RAYS = 8
_MAX_ATTAINED_COST = 1e7
"""In budgets. A costlier move within a box stands for an unbounded one."""


@dataclass(frozen=True)
class MovedRows:
    """A distribution whose atom k has `mass[k]`, and lies at row `rows[k]` plus `moves[k]`."""

    rows: Array
    mass: Array
    moves: Array
    attained: bool = True
    """False if the worst case is a limit, which this distribution approaches."""


def find_worst_distribution(risk: Risk, symbol_values: Array) -> MovedRows:
    """Return a maximiser of `risk`, with its atoms in the order of the rows."""
    function, mass = risk.function, risk.mass
    if risk.reweighting:
        losses, measure = function.compute_values(symbol_values), RiskMeasure.from_tail(risk.tail)
        mass = risk.reweighting.compute_worst_case(losses, mass, measure)[1]
    row_count, column_count = function.x.shape
    moved = MovedRows(np.empty(0, np.intp), np.empty(0), np.empty((0, column_count)))
    if function.transport:
        lower, upper = function.search_multiplier(symbol_values, mass, risk.tail, risk.unit)
        moved = _mix_moves(risk, symbol_values, lower, upper)
        rays = function.find_rays(symbol_values)
        required_gain = upper.multiplier * (1 - upper.total_cost)
        if rays and lower is upper and required_gain > 1e-12 * risk.unit:
            moved = _move_along_ray(risk, symbol_values, moved, rays, upper)
    is_moved = moved.moves.any(axis=1) & (moved.mass > 0)
    staying = mass - np.bincount(moved.rows[is_moved], moved.mass[is_moved], row_count)
    stays = np.flatnonzero(staying > 1e-12 * mass)
    rows = np.append(stays, moved.rows[is_moved])
    order = np.argsort(rows, kind="stable")
    moves = np.concatenate([np.zeros((len(stays), column_count)), moved.moves[is_moved]])
    mass = np.append(staying[stays], moved.mass[is_moved])
    return MovedRows(rows[order], mass[order], moves[order], moved.attained)


def _mix_moves(
    risk: Risk, symbol_values: Array, lower: DualEvaluation, upper: DualEvaluation
) -> MovedRows:
    """Mix the tail's moves at two multipliers, in the ratio that spends exactly the budget."""
    function, rows = risk.function, np.arange(len(risk.mass))
    moves = function.add_moves(
        function.find_maximizers(symbol_values, risk.tail * upper.multiplier)
    )
    if lower is upper:
        return MovedRows(rows, risk.tail * upper.mass, moves)
    fraction = (1 - upper.total_cost) / (lower.total_cost - upper.total_cost)
    mass, far_mass = risk.tail * (1 - fraction) * upper.mass, risk.tail * fraction * lower.mass
    far_moves = function.add_moves(
        function.find_maximizers(symbol_values, risk.tail * lower.multiplier)
    )
    is_close = (np.abs(far_moves - moves) <= _MERGE_TOLERANCE * np.abs(moves)).all(axis=1)
    merged = np.flatnonzero(is_close & (far_mass > 0))
    mass[merged] += far_mass[merged]
    moves[merged] += (far_mass[merged] / mass[merged])[:, None] * (far_moves - moves)[merged]
    split = np.flatnonzero(~is_close & (far_mass > 0))
    is_exact = function.transport and function.transport.coupling is not Coupling.JOINT
    return MovedRows(
        np.append(rows, split),
        np.append(mass, far_mass[split]),
        np.concatenate([moves, far_moves[split]]),
        bool(lower.costs[split].max(initial=0.0) < _MAX_ATTAINED_COST or is_exact),
    )


def _move_along_ray(
    risk: Risk, symbol_values: Array, moved: MovedRows, rays: Rays, evaluation: DualEvaluation
) -> MovedRows:
    """Spend the remaining budget along a steepest unbounded direction, at order 1.

    Atoms at which the loss already has that slope attain the worst case. If there is none, a
    fraction of one atom moves far enough to come within the tolerance.
    """
    function, remaining = risk.function, 1 - evaluation.total_cost
    atoms = np.flatnonzero(moved.mass > 0)
    points = function.x[moved.rows[atoms]] + moved.moves[atoms]
    losses, slopes = (
        function.compute_values(symbol_values, points),
        rays.compute_slopes(symbol_values),
    )
    steepest = np.flatnonzero(slopes >= slopes.max() * (1 - 1e-9))[:_MAX_TIED_RAYS]
    for ray in steepest:
        entries, direction = rays.directions[rays.directions.rows == ray], np.zeros(points.shape[1])
        direction[entries.columns] = entries.coefficients
        gains = function.compute_values(symbol_values, points + direction) - losses
        on_asymptote = atoms[gains >= slopes[ray] * (1 - 1e-9) - 1e-14 * np.abs(losses)]
        if len(on_asymptote):
            moves = moved.moves.copy()
            moves[on_asymptote] += remaining / moved.mass[on_asymptote].sum() * direction
            return replace(moved, moves=moves)
    tolerance = _ATTAINMENT_TOLERANCE * risk.tail * (abs(evaluation.bound) + 1e-3 * risk.unit)
    for mass in np.geomspace(1, 1e-14, 8) * moved.mass.max():
        gains = (
            function.compute_values(symbol_values, points + remaining / mass * direction) - losses
        )
        best = np.where(moved.mass[atoms] >= mass, gains, -np.inf).argmax()
        if remaining * slopes[ray] - mass * gains[best] <= tolerance:
            break
    atom, masses = atoms[best], np.append(moved.mass, mass)
    masses[atom] -= mass
    moves = np.vstack([moved.moves, moved.moves[atom] + remaining / mass * direction])
    return MovedRows(np.append(moved.rows, moved.rows[atom]), masses, moves, attained=False)
