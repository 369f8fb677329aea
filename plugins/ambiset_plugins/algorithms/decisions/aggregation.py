"""Evaluate the mean of one-column terms in a time that does not grow with the rows.

Where each piece's value after its best move is affine in the column, the term is affine between
the crossings of its pieces. The rows of such an interval then act as two masses at the ends of the
column's range, which prefix sums over the sorted column give.
"""

from typing import NamedTuple, Self

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.decisions.terms import MaxAffineTerms

_MAX_PIECE_COUNT = 8


class TermMeans(NamedTuple):
    value: float
    """The sum of the terms, less ν times the costs."""
    costs: Array
    """That of each term's moves."""
    moments: Array
    """For each term and piece, the mass on which it is largest, and that times the moved column."""


class RowAggregator:
    """The sorted rows of `block`."""

    def __init__(self, block: MaxAffineTerms, mass: Array) -> None:
        self.block = block
        order = np.argsort(block.points[:, 0])
        values, masses = np.take_along_axis(block.points[:, 0], order, 1), mass[order]
        self.ends, spans = values[:, None, [0, -1]], values[:, -1:] - values[:, :1]
        positions = (values - values[:, :1]) / np.where(spans > 0, spans, 1.0)
        # Term t occupies [2t, 2t + 1] of one sorted array, so one search serves all terms.
        self.terms = np.arange(len(values))[:, None]
        self.keys = (positions + 2 * self.terms).ravel()
        sums = np.zeros((len(values), len(mass) + 1, 2))
        np.cumsum(masses * (1 - positions), axis=1, out=sums[:, 1:, 0])
        np.cumsum(masses * positions, axis=1, out=sums[:, 1:, 1])
        self.prefix_sums = sums.reshape(-1, 2)
        self.piece_indices = np.arange(block.pieces.piece_count)[:, None]
        self.pairs = np.triu_indices(block.pieces.piece_count, 1)
        self.edges = (len(mass) + 1) * self.terms + np.zeros(len(self.pairs[0]) + 2, np.intp)
        self.edges[:, -1] += len(mass)

    @classmethod
    def from_block(cls, block: object, mass: Array) -> Self | None:
        """Return None unless each piece's value after its best move is affine in one column."""
        if not isinstance(block, MaxAffineTerms):
            return None
        pieces, transport = block.pieces, block.transport
        if pieces.columns.shape[1] != 1 or pieces.piece_count > _MAX_PIECE_COUNT:
            return None
        is_clipped = (
            transport and transport.order > 1 and transport.is_bounded[:, pieces.columns].any()
        )
        return None if is_clipped else cls(block, mass)

    def compute_means(self, symbol_values: Array, multiplier: float) -> TermMeans:
        """Return the means over the rows, after their best moves at `multiplier`."""
        block = self.block
        coefficients = block.pieces.compute_coefficients(symbol_values)
        at_ends, best = block.evaluate_pieces(coefficients, self.ends, multiplier)
        weights = self._weigh_ends(at_ends)
        points, costs = self.ends, np.zeros(len(weights))
        if best:
            points, costs = points + best[0][:, :, 0], (weights * best[1]).sum(axis=(1, 2))
        moments = np.empty(coefficients.shape)
        moments[..., 0], moments[..., 1] = weights.sum(axis=2), (weights * points).sum(axis=2)
        return TermMeans(float(np.vdot(weights, at_ends)), costs, moments)

    def _weigh_ends(self, at_ends: Array) -> Array:
        """Return each piece's mass of the rows where it is largest, split between the two ends."""
        first, last = (at_ends[:, self.pairs[0]] - at_ends[:, self.pairs[1]]).transpose(2, 0, 1)
        crossings = first / np.where(first == last, np.inf, first - last)
        crossings = np.minimum(np.maximum(np.sort(crossings), 0.0), 1.0)
        edges = self.edges.copy()
        edges[:, 1:-1] = self.keys.searchsorted(crossings + 2 * self.terms) + self.terms
        sums = self.prefix_sums[edges]
        shares = sums[:, 1:] - sums[:, :-1]
        largest = (at_ends @ shares.swapaxes(1, 2)).argmax(axis=1)
        return np.asarray((largest[:, None] == self.piece_indices) @ shares)
