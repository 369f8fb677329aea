"""The pooled normal scores of two samples' columns, and the correlations between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.pooled_column import PooledColumn

_MAX_SCORE_COUNT = 400
_MAX_PAIR_COUNT = 400
_BLOCK_CELLS = 1 << 19


class Score(NamedTuple):
    column: int
    table: Array
    """Each bin's score, with a pooled mean of 0 and variance of 1. Missing cells score 0."""


@dataclass(frozen=True)
class NormalScores:
    columns: Sequence[PooledColumn]

    @cached_property
    def scores(self) -> list[Score]:
        """The normal score of each ordered or binary column, then the magnitudes of the former."""
        signed, magnitudes = [], []
        for index, column in enumerate(self.columns):
            counts = column.bin_counts
            if len(counts) == 3 or (column.is_ordered and len(counts) > 3):
                normal = binning.compute_bin_features(counts[:-1])[:, 0]
                signed.append(Score(index, _make_score_table(normal, counts)))
                if len(counts) > 4:
                    magnitudes.append(Score(index, _make_score_table(np.abs(normal), counts)))
        return [*signed, *magnitudes][:_MAX_SCORE_COUNT]

    def get_values(self, score: Score, side: int, rows: Array | slice = slice(None)) -> Array:
        return score.table.take(self.columns[score.column].bins[side][rows])

    def get_rows(self, side: int, rows: Array | slice) -> Array:
        """Return a matrix with a row for each of `scores`."""
        return np.array([self.get_values(score, side, rows) for score in self.scores], ndmin=2)

    @cached_property
    def products(self) -> Array:
        """For each sample, the mean product of each two scores."""
        products = np.zeros((2, len(self.scores), len(self.scores)))
        for side, rows, block in self._iter_blocks():
            block *= np.sqrt(self.columns[0].samples[side].mass[rows])
            products[side] += block @ block.T
        return products

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """Indices into `scores`, of different columns, and their correlations, strongest first."""
        owners = np.array([score.column for score in self.scores])
        first, second = np.nonzero(np.triu(owners[:, None] != owners))
        counts = [sample.count for sample in self.columns[0].samples]
        correlations = np.tensordot(counts, self.products[:, first, second], 1) / sum(counts)
        order = np.argsort(-np.abs(correlations).round(9), kind="stable")[:_MAX_PAIR_COUNT]
        return first[order], second[order], correlations[order]

    def compute_product_variances(self) -> Array:
        """Return the pooled variance of each pair's product."""
        first, second, correlations = self.pairs
        samples, moments = self.columns[0].samples, np.zeros(self.products.shape[1:])
        for side, rows, block in self._iter_blocks():
            block *= block * np.sqrt(samples[side].counts[rows])
            moments += block @ block.T
        return np.asarray(moments[first, second] / sum(s.count for s in samples) - correlations**2)

    def _iter_blocks(self) -> Iterator[tuple[int, slice, Array]]:
        for side, sample in enumerate(self.columns[0].samples if self.scores else ()):
            for rows in row_blocks(len(sample.mass), len(self.scores), _BLOCK_CELLS):
                check_time_limit()
                yield side, rows, self.get_rows(side, rows)


def _make_score_table(values: Array, counts: Array) -> Array:
    table = np.r_[values - np.average(values, weights=counts[:-1]), 0]
    return np.asarray(table / np.sqrt(max(np.average(table**2, weights=counts), 1e-12)))
