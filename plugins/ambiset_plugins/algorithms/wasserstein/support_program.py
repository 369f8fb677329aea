"""The worst case on a pool of moves, as a linear program on HiGHS."""

import numpy as np

from ambiset import Array, Context, SolveError
from ambiset_plugins.algorithms.highs import create_model, solve_model
from ambiset_plugins.algorithms.wasserstein.finite_support import Pool

_MAX_GAIN = 1e5
"""HiGHS's tolerances are absolute, so the gains are scaled up to this."""
_MAX_UNINTERRUPTIBLE_COLUMNS = 5000
_FRACTION_TOLERANCE = 1e-13


def solve_pool_program(pool: Pool, mass: Array, context: Context) -> tuple[Array, float]:
    """Return each move's optimal mass, and the multiplier of the budget.

    Each row starts at its nearest move, and a variable is the fraction that takes another.
    """
    row_count, rows = len(mass), pool.rows[len(mass) :]
    if not len(rows):
        return mass, 0.0
    gains, costs = (mass[rows] * (side[row_count:] - side[rows]) for side in pool[2:])
    budget = max(1 - float(mass @ pool.costs[:row_count]), 0.0)
    # Each variable is scaled by the largest fraction that the budget can move.
    units = 1 / np.maximum(costs, 1.0)
    gain_unit = (gains * units).max() / _MAX_GAIN
    model = create_model(primal_feasibility_tolerance=1e-10, small_matrix_value=1e-12)
    limits = np.append(np.ones(row_count), budget * row_count)
    model.addRows(len(limits), np.full(len(limits), -np.inf), limits, 0, [], [], [])
    count, zeros = len(rows), np.zeros(len(rows))
    entries = np.column_stack([rows, np.full(count, row_count)]).ravel()
    values = np.column_stack([units, costs * units * row_count]).ravel()
    objective, starts = -gains * units / gain_unit, 2 * np.arange(count)
    model.addCols(count, objective, zeros, zeros + 2, 2 * count, starts, entries, values)
    if not solve_model(model, context, interruptible=count > _MAX_UNINTERRUPTIBLE_COLUMNS):
        raise SolveError("HiGHS failed on this worst case", hint="use `solver: price_search`")

    solution = model.getSolution()
    fractions = np.maximum(solution.col_value, 0.0) * units
    fractions /= np.maximum(np.bincount(rows, fractions, row_count), 1.0)[rows]
    if (total_cost := float(fractions @ costs)) > budget:
        fractions *= budget / total_cost
    remainders = 1 - np.bincount(rows, fractions, row_count)
    fractions = np.append(np.where(remainders > _FRACTION_TOLERANCE, remainders, 0.0), fractions)
    multiplier = max(-solution.row_dual[row_count] * row_count * gain_unit, 0.0)
    return mass[pool.rows] * fractions, multiplier
