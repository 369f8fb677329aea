"""The terms that add up to a loss, each a maximum of functions affine in decision and data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset.problems.decision import Monomials
from ambiset_plugins.algorithms.decisions.transport import Transport

SIGNS = np.array([-1.0, 1.0])
"""The directions along a column, in the order of its bounds."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """The affine pieces of terms that have equally many pieces, and equally many columns.

    Row t·`piece_count` + k of `monomials` is piece k of term t, and its column j + 1 is the data's
    column `columns[t, j]`. The entries are sorted by term and then by symbol.
    """

    columns: Array
    piece_count: int
    monomials: Monomials

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.columns), self.piece_count, self.columns.shape[1] + 1

    @cached_property
    def terms(self) -> Array:
        """Each entry's term."""
        return self.monomials.rows // self.piece_count

    @cached_property
    def slots(self) -> Array:
        """Each entry's index in the flattened result of `compute_coefficients`."""
        return np.asarray(self.monomials.rows * self.shape[2] + self.monomials.columns)

    @cached_property
    def data_columns(self) -> Array:
        """Each entry's column of the data; −1 if it has none."""
        padded = np.column_stack([np.full(len(self.columns), -1), self.columns])
        return np.asarray(padded[self.terms, self.monomials.columns])

    @cached_property
    def _symbol_starts(self) -> Array:
        keys = self.terms * (self.monomials.symbols.max(initial=0) + 1) + self.monomials.symbols
        return np.flatnonzero(np.diff(keys, prepend=-1))

    @cached_property
    def max_symbol_count(self) -> int:
        """The most symbols in one term, counting the constant whether or not it occurs."""
        starts = self._symbol_starts
        return 1 + int(
            np.bincount(self.terms[starts], self.monomials.symbols[starts] > 0).max(initial=0)
        )

    def compute_coefficients(self, symbol_values: Array) -> Array:
        """Return each piece's intercept and slopes, as an array of `shape`."""
        products = self.monomials.coefficients * symbol_values[self.monomials.symbols]
        return np.bincount(self.slots, products, math.prod(self.shape)).reshape(self.shape) + 0.0

    def combine_entries(self, entry_weights: Array) -> Monomials:
        """Return, as row g·terms + t, the sum of term t's entries times `entry_weights[g]`."""
        if not len(starts := self._symbol_starts):
            return self.monomials
        sums = np.add.reduceat(entry_weights * self.monomials.coefficients, starts, axis=1)
        rows = np.arange(len(sums))[:, None] * len(self.columns) + self.terms[starts]
        return Monomials.build(rows, self.monomials.symbols[starts], 0, sums)


@dataclass(frozen=True)
class Maximizers:
    """For each term and row, the move that maximises the term minus ν times the move's cost."""

    values: Array
    """That maximum, with the shape (terms, rows)."""
    costs: Array
    moves: Array | None
    """The shape is (terms, columns, rows). None if no row moves."""
    duals: Array
    """What identifies the active affine function after the move."""
    feasibility_cuts: Cuts | None = None


@dataclass(frozen=True)
class Cuts:
    """Affine functions of the symbols, each of which is at most 0 at every feasible point."""

    monomials: Monomials
    causes: Sequence[frozenset[str]] = ()
    """For each row, the descriptions of the constraints that imply it, if there are any."""
    unit: float | None = None
    """The magnitude to which violations are relative. By default, a row's largest term."""


class MaxAffineTerms:
    """Terms max over k of aₖ(θ)·x + bₖ(θ), on the rows whose transpose is `x_transposed`."""

    def __init__(self, pieces: Pieces, x_transposed: Array, transport: Transport | None) -> None:
        self.pieces, self.transport = pieces, transport
        self.points = x_transposed[pieces.columns]

    def evaluate_pieces(
        self, coefficients: Array, points: Array, multiplier: float
    ) -> tuple[Array, tuple[Array, Array] | None]:
        """Return each piece's net value after its best move from each point, and `find_moves`."""
        intercepts, slopes, best = coefficients[..., :1], coefficients[..., 1:], None
        values = (slopes * points if slopes.shape[2] == 1 else slopes @ points) + intercepts
        if self.transport and math.isfinite(multiplier):
            best = self.transport.find_moves(slopes, self.pieces.columns, points, multiplier)
        if best:
            values += np.einsum("tkj,tkjn->tkn", slopes, best[0]) - multiplier * best[1]
        return values, best

    def find_maximizers(self, symbol_values: Array, multiplier: float) -> Maximizers:
        """Return the rows' best moves. At an infinite `multiplier` no row moves."""
        coefficients = self.pieces.compute_coefficients(symbol_values)
        term_count, _, row_count = self.points.shape
        values, costs = np.zeros((2, term_count, row_count))
        active, all_moves = np.zeros((term_count, row_count), np.intp), None
        for rows in row_blocks(row_count, coefficients.size, 1 << 17):
            check_time_limit()
            piece_values, best = self.evaluate_pieces(
                coefficients, self.points[..., rows], multiplier
            )
            values[:, rows] = piece_values.max(axis=1)
            active[:, rows] = chosen = _find_largest_piece(piece_values)
            if best:
                moves, piece_costs = best
                all_moves = np.zeros(self.points.shape) if all_moves is None else all_moves
                all_moves[..., rows] = _take_piece(moves, chosen[:, None])
                costs[:, rows] = _take_piece(piece_costs, chosen)
        return Maximizers(values, costs, all_moves, active)

    def build_minorants(self, maximizers: Maximizers, weights: Array, groups: Array) -> Monomials:
        """Return, as row g·terms + t, a minorant of the weighted sum of term t over group g.

        It holds the moves fixed, leaves their costs out, and is exact where they were found.
        """
        (term_count, piece_count, width), group_count = self.pieces.shape, groups[-1] + 1
        points = self.points if maximizers.moves is None else self.points + maximizers.moves
        indices = (groups * term_count + np.arange(term_count)[:, None]) * piece_count
        indices = (indices + maximizers.duals).ravel()
        moments = np.empty((group_count * term_count * piece_count, width))
        moments[:, 0] = np.bincount(indices, np.tile(weights, term_count), len(moments))
        for j in range(1, width):
            moments[:, j] = np.bincount(indices, (points[:, j - 1] * weights).ravel(), len(moments))
        return self.pieces.combine_entries(moments.reshape(group_count, -1)[:, self.pieces.slots])

    def weigh_axis_rays(self, symbol_values: Array) -> tuple[Array, dict[int, frozenset[str]]]:
        """Return, for each sign, each entry's weight in the asymptotic slope along its column.

        The mapping lists the infeasible directions, of which there are none.
        """
        pieces, coefficients = self.pieces, self.pieces.compute_coefficients(symbol_values)
        steepest = np.stack([coefficients.argmin(axis=1), coefficients.argmax(axis=1)])
        own_pieces = pieces.monomials.rows % pieces.piece_count
        return 1.0 * (steepest[:, pieces.terms, pieces.monomials.columns] == own_pieces), {}

    def refine_moves(self, symbol_values: Array, multiplier: float) -> bool:
        """Return whether `find_maximizers` had missed a better move, which it never does."""
        return False


def _find_largest_piece(piece_values: Array) -> Array:
    if piece_values.shape[1] == 2:  # ten times as fast as argmax on so short an axis
        return np.asarray(piece_values[:, 1] > piece_values[:, 0], np.intp)
    return np.asarray(piece_values.argmax(axis=1))


def _take_piece(array: Array, indices: Array) -> Array:
    """Index axis 1 of `array` by `indices`, which lacks that axis."""
    if array.shape[1] == 2:
        return np.where(indices, array[:, 1], array[:, 0])
    return np.take_along_axis(array, indices[:, None], 1)[:, 0]
