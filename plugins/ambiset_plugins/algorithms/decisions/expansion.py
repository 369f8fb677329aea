"""Multiply out a sum of nested maxima into one maximum of affine pieces."""

import math

import numpy as np

from ambiset import Array
from ambiset.problems.decision import Maxima, Monomials, SymbolKind, SymbolTable

MAX_PIECE_COUNT = 1024
"""The most pieces into which a sum of maxima is multiplied out."""

type Expansion = tuple[Monomials, int]
"""Affine pieces, one in each row, and their number."""


class Expander:
    """Expand the maxima of `table` that depend on the row. Other maxima stay as symbols."""

    def __init__(self, table: SymbolTable) -> None:
        self.table, self.is_random = table, table.find_outcome_symbols()
        self._expansions: dict[int, Expansion | None] = {}

    def list_maxima(self, symbols: Array) -> Array:
        """Return the row-dependent maxima that `symbols` use, directly or through others."""
        is_used = np.zeros(len(self.is_random), bool)
        is_used[symbols] = True
        for block in reversed(self.table.maxima):
            owners = block.symbols[block.pieces.rows // block.piece_count]
            is_used[block.pieces.symbols[is_used[owners]]] = True
        return np.flatnonzero(is_used & (self.table.kinds == SymbolKind.MAXIMUM) & self.is_random)

    def expand_expression(
        self, entries: Monomials, maxima: Array, limit: int = MAX_PIECE_COUNT
    ) -> Expansion | None:
        """Return the sum of `entries`, which use `maxima`; None if it has over `limit` pieces."""
        for symbol in map(int, maxima):  # in increasing order, so inner maxima come first
            if symbol not in self._expansions:
                self._expansions[symbol] = self._expand_maximum(symbol, limit)
        return self._expand_sum(entries, limit)

    def expand_single_maxima(self, sums: Monomials, block: Maxima) -> Monomials:
        """Return piece k of sum t as row t·pieces + k. Each sum has one maximum, from `block`."""
        count, is_maximum = block.piece_count, self.is_random[sums.symbols]
        maxima, others, offsets = sums[is_maximum], sums[~is_maximum], np.arange(count)
        first_rows = (maxima.symbols - block.symbols[0]) * count
        pieces = block.pieces.take_rows((first_rows[:, None] + offsets).ravel())
        owners = pieces.rows // count
        pieces = pieces.scale(maxima.coefficients[owners])
        pieces = pieces.with_rows(maxima.rows[owners] * count + pieces.rows % count)
        rows = others.rows * count + offsets[:, None]
        repeated = Monomials.build(rows, others.symbols, others.columns, others.coefficients)
        return Monomials.concatenate([pieces, repeated]).coalesce()

    def _expand_maximum(self, symbol: int, limit: int) -> Expansion | None:
        block = next(b for b in self.table.maxima if b.symbols[-1] >= symbol)
        first_row = (symbol - block.symbols[0]) * block.piece_count
        pieces = block.pieces.take_rows(first_row + np.arange(block.piece_count))
        if not self.is_random[pieces.symbols].any():
            return pieces, block.piece_count
        parts, count = [], 0
        for row in range(block.piece_count):
            if not (expansion := self._expand_sum(pieces[pieces.rows == row], limit)):
                return None
            parts.append(expansion[0].with_rows(expansion[0].rows + count))
            count += expansion[1]
        return (Monomials.concatenate(parts), count) if count <= limit + block.piece_count else None

    def _expand_sum(self, entries: Monomials, limit: int) -> Expansion | None:
        """Multiply out a sum of maxima: a piece of the result takes one piece of each."""
        is_maximum = self.is_random[entries.symbols]
        factors = [(entries[~is_maximum].with_rows(0), 1)]
        maxima = entries[is_maximum]
        for symbol, coefficient in zip(maxima.symbols, maxima.coefficients, strict=True):
            if not (expansion := self._expansions[symbol]):
                return None
            factors.append((expansion[0].scale(coefficient), expansion[1]))
        count = math.prod(size for _, size in factors)
        if count > limit and len(factors) > 2:
            return None
        parts, stride = [], 1
        for pieces, size in factors:
            parts.append(pieces.take_rows(np.arange(count) // stride % size))
            stride *= size
        return Monomials.concatenate(parts).coalesce(), count
