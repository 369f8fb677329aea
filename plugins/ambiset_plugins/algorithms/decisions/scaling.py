"""Typical magnitudes of a model's symbols, which make every tolerance independent of units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array
from ambiset.problems.decision import DecisionModel, Monomials


@dataclass(frozen=True)
class Scaling:
    symbols: Array
    """A typical absolute value of each symbol."""
    columns: Array
    """The same for the number 1 and each column."""

    @classmethod
    def from_model(cls, model: DecisionModel, x: Array) -> Self:
        """Propagate magnitudes from the data and the constants, along constraints and pieces.

        A symbol's magnitude is the value at which its term equals the largest known term of the
        same row, as a geometric mean over its rows. The data take precedence over constants, which
        may be arbitrarily loose limits.
        """
        sizes = np.abs(x[:: max(1, len(x) // 1000)])
        medians = np.median(sizes, axis=0)
        columns = np.append(1.0, np.where(medians > 0, medians, sizes.mean(axis=0)))
        columns[columns == 0] = 1.0
        vectors = [model.table.build_epigraph(np.arange(len(model.table.kinds)))]
        vectors += [c.expression.monomials for c in model.constraints]
        vectors += [c.expression.monomials for c, _ in model.chance_constraints]
        rows = Monomials.stack(vectors)
        rows = rows.scale(np.sign(rows.coefficients) * columns[rows.columns])
        units = np.zeros(len(model.table.kinds))
        units[0] = 1.0
        _propagate_magnitudes(rows[(rows.symbols > 0) | (rows.columns > 0)], units)
        _propagate_magnitudes(rows, units)
        bounds = np.abs([model.lower, model.upper])
        variables = units[: bounds.shape[1]]
        finite_bounds = np.where(np.isfinite(bounds), bounds, 0.0).max(axis=0)
        variables[variables == 0] = finite_bounds[variables == 0]
        np.minimum(variables, bounds.max(axis=0), out=variables, where=bounds.max(axis=0) > 0)
        variables[variables == 0] = 1.0
        _propagate_magnitudes(rows, units)
        return cls(np.where(units > 0, units, 1.0), columns)

    def measure_terms(self, monomials: Monomials) -> float:
        """Return the sum of the typical absolute values of `monomials`, or 1 if there are none."""
        sizes = self.symbols[monomials.symbols] * self.columns[monomials.columns]
        return float(np.abs(monomials.coefficients) @ sizes) or 1.0


def _propagate_magnitudes(rows: Monomials, units: Array) -> None:
    """Fill in each 0 of `units` that `rows`, with positive coefficients, link to a known one."""
    while len(rows):
        row_sizes = np.zeros(rows.rows.max() + 1)
        np.maximum.at(row_sizes, rows.rows, rows.coefficients * units[rows.symbols])
        unknown = rows[(units[rows.symbols] == 0) & (row_sizes[rows.rows] > 0)]
        if not len(unknown):
            return
        symbols, inverse = np.unique(unknown.symbols, return_inverse=True)
        logarithms = np.log(row_sizes[unknown.rows]) - np.log(unknown.coefficients)
        units[symbols] = np.exp(
            (np.bincount(inverse, logarithms) / np.bincount(inverse)).clip(-600, 600)
        )
