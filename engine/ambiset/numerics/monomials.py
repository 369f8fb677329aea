"""Sparse vectors of polynomials that are affine in the symbols and affine in the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset.numerics.arrays import Array


def match_keys(keys: Array, sorted_keys: Array) -> tuple[Array, Array]:
    """Return all index pairs (i, j) with keys[i] == sorted_keys[j], ordered by i."""
    starts = np.searchsorted(sorted_keys, keys)
    counts = np.searchsorted(sorted_keys, keys, side="right") - starts
    left = np.repeat(np.arange(len(keys)), counts)
    return left, np.arange(len(left)) + np.repeat(starts + counts - np.cumsum(counts), counts)


@dataclass(frozen=True, eq=False)
class Monomials:
    """Entry k adds coefficients[k] · z[symbols[k]] · x[columns[k]] to element rows[k] of a vector.

    Symbol 0 and column 0 both stand for the number 1.
    """

    rows: Array
    symbols: Array
    columns: Array
    coefficients: Array

    @classmethod
    def build(
        cls,
        rows: Array | int,
        symbols: Array | int = 0,
        columns: Array | int = 0,
        coefficients: Array | float = 1.0,
    ) -> Self:
        """Return the entries given by four arrays that broadcast against each other."""
        shape = np.broadcast(rows, symbols, columns, coefficients).shape
        indices, values = np.empty((3, *shape), np.intp), np.empty(shape)
        indices[0], indices[1], indices[2], values[...] = rows, symbols, columns, coefficients
        indices = indices.reshape(3, values.size)
        return cls(indices[0], indices[1], indices[2], values.ravel())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the sum of the vectors `parts`, without merging entries."""
        if not parts:
            return cls.build(np.empty(0))
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.symbols for part in parts]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.coefficients for part in parts]),
        )

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Return the vectors `parts` one after another."""
        offsets = np.cumsum([0, *(part.rows.max(initial=-1) + 1 for part in parts)])
        return cls.concatenate(
            [p.with_rows(p.rows + o) for p, o in zip(parts, offsets, strict=False)]
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, entries: Array | slice) -> Self:
        """Return the entries that an index array, a mask or a slice selects."""
        rows, symbols, columns = self.rows[entries], self.symbols[entries], self.columns[entries]
        return type(self)(rows, symbols, columns, self.coefficients[entries])

    def with_rows(self, rows: Array | int) -> Self:
        return type(self)(rows + 0 * self.rows, self.symbols, self.columns, self.coefficients)

    def scale(self, factors: Array | float) -> Self:
        return type(self)(self.rows, self.symbols, self.columns, self.coefficients * factors)

    def coalesce(self) -> Self:
        """Return the entries sorted by row, with duplicates summed and zeros removed."""
        if not len(self):
            return self
        keys = self.rows * (self.symbols.max() + 1) + self.symbols
        keys = keys * (self.columns.max() + 1) + self.columns
        order = np.argsort(keys, kind="stable")
        keys, is_first = keys[order], np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        starts = is_first.nonzero()[0]
        sums = np.add.reduceat(self.coefficients[order], starts)
        return replace(self[order[starts[sums != 0]]], coefficients=sums[sums != 0])

    def take_rows(self, rows: Array) -> Self:
        """Return the vector whose element i is element rows[i] of this one, which is sorted."""
        new_rows, entries = match_keys(rows, self.rows)
        return self[entries].with_rows(new_rows)

    def evaluate(self, symbol_values: Array, row_count: int) -> Array:
        """Return the vector at the given values of the symbols, and with every column at 1."""
        products = self.coefficients * symbol_values[self.symbols]
        return np.bincount(self.rows, products, row_count).astype(float)
