"""HiGHS as the flow solver of column generation."""

import math

import numpy as np

from ambiset import Array, Context, SolveError
from ambiset_plugins.algorithms.highs import create_model, solve_model
from ambiset_plugins.algorithms.transport.network import Flows

# HiGHS's tolerances are absolute, so masses and gains are scaled up to these sizes.
_TOTAL_MASS = 2.0**20
_MAX_GAIN = 2.0**14
_MAX_UNINTERRUPTIBLE_ARCS = 20_000


class HighsFlowSolver:
    """One model to which columns are added, so that each solve starts from the last basis."""

    def __init__(self, supply: Array, demand: Array, context: Context) -> None:
        self._context = context
        self._shape = len(supply), len(demand)
        self._mass_unit = math.ldexp(1 / _TOTAL_MASS, math.frexp(supply.sum())[1])
        self._keys = np.empty(0, np.int64)
        self._model = create_model(
            presolve="off",
            primal_feasibility_tolerance=1e-9,
            dual_feasibility_tolerance=1e-9,
        )
        masses = np.concatenate([supply, demand]) / self._mass_unit
        self._model.addRows(len(masses), np.full(len(masses), -np.inf), masses, 0, [], [], [])

    def solve(self, rows: Array, columns: Array, gains: Array) -> Flows:
        indices = self._add_columns(rows, columns)
        gain_unit = math.ldexp(1 / _MAX_GAIN, math.frexp(gains.max(initial=0.0))[1])
        self._model.changeColsCost(len(indices), indices, np.minimum(-gains / gain_unit, _MAX_GAIN))
        if len(indices) and not solve_model(
            self._model, self._context, interruptible=len(indices) > _MAX_UNINTERRUPTIBLE_ARCS
        ):
            raise SolveError(
                "HiGHS failed on this transport problem", hint="use `solver: network_simplex`"
            )
        if not len(indices):
            return Flows(np.empty(0), *map(np.zeros, self._shape))
        solution = self._model.getSolution()
        prices = np.array(solution.row_dual) * -gain_unit
        amounts = np.array(solution.col_value)[indices] * self._mass_unit
        return Flows(amounts, *np.split(prices, self._shape[:1]))

    def _add_columns(self, rows: Array, columns: Array) -> Array:
        """Add the arcs that the model lacks, and return each arc's column index in the model."""
        row_count, column_count = self._shape
        keys = rows * column_count + columns
        new = np.flatnonzero(~np.isin(keys, self._keys, assume_unique=True))
        count = len(new)
        entries = np.column_stack([rows[new], row_count + columns[new]]).ravel()
        zeros, starts = np.zeros(count), 2 * np.arange(count)
        self._model.addCols(
            count, zeros, zeros, zeros + np.inf, 2 * count, starts, entries, np.ones(2 * count)
        )
        self._keys = np.append(self._keys, keys[new])
        order = np.argsort(self._keys)
        return np.asarray(order[np.searchsorted(self._keys, keys, sorter=order)])
