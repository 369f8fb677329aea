"""One variable of two samples: its bins, its witness sets, and its rows' density ratios.

Bins depend on the pooled values alone, never on the sample that a row came from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.difference import WitnessSets
from ambiset_plugins.statistics.contamination.observations import EffectiveSize, Observations

_MIN_SET_COUNT = 4
_MAX_LEVEL_BINS = 32
_MAX_SIZE_RATIO = 4.0
_MIN_HALF_LINE_VARIANCE = 0.03
_GROSS_GAP_RATIO = 3.0
_GROSS_SIGNIFICANCE = 0.1

# Fractions of a column's significance.
_HALF_LINE_WEIGHT = 0.5
_INTERVAL_WEIGHT = 0.13
_GAP_WEIGHT = 0.13
_VALUE_WEIGHT = 0.08
_MISSING_WEIGHT = 0.08
_UNION_WEIGHT = 0.08


@dataclass(frozen=True)
class Split:
    """For each sample, the training rows' indices, and the count of each row that is held out."""

    training: Sequence[Array]
    held_out_counts: Sequence[Array]
    held_out: Sequence[Observations]


@dataclass(frozen=True)
class PooledColumn:
    samples: Sequence[Observations]
    codes: Sequence[Array]
    """For each sample, each row's index among the distinct values. The last one is missing."""
    edges: Array
    """Those of the bins. The last bin holds the missing cells."""
    gap_edges: Array
    gross_edges: Array
    """The edges beyond which values are isolated by a gap far wider than the range of the rest."""
    is_ordered: bool
    histograms: Array
    """The mass of each sample (row) in each bin (column)."""
    bin_counts: Array

    @classmethod
    def from_values(
        cls, samples: Sequence[Observations], columns: Sequence[Array], is_ordered: bool = True
    ) -> Self:
        pooled = _align_precision(columns)
        is_present = ~np.isnan(pooled)
        values, inverse = np.unique(pooled[is_present], return_inverse=True)
        codes = np.full(len(pooled), len(values), dtype=np.int32)
        codes[is_present] = inverse
        row_counts = np.concatenate([sample.counts for sample in samples])
        counts = np.bincount(codes, row_counts, len(values) + 1)
        gap_edges = gross_edges = np.empty(0, dtype=int)
        if is_ordered:
            gap_edges = binning.select_gap_edges(values, counts[:-1], _MIN_SET_COUNT)
            gross_edges = _select_gross_edges(values, counts[:-1], gap_edges)
            edges = np.union1d(binning.select_rank_edges(counts[:-1], _MIN_SET_COUNT), gap_edges)
        else:  # Levels are renumbered by frequency, and the rare ones share a bin.
            order = np.r_[np.argsort(-counts[:-1], kind="stable"), len(values)]
            codes, counts = np.argsort(order).astype(np.int32)[codes], counts[order]
            frequent_count = np.count_nonzero(counts[:-1][:_MAX_LEVEL_BINS] >= _MIN_SET_COUNT)
            edges = np.union1d(np.arange(frequent_count + 1), [len(values)])
        edges = np.r_[edges, len(values) + 1]
        parts = np.split(codes, [len(columns[0])])
        histograms = np.add.reduceat(_sum_masses(samples, parts, edges[-1]), edges[:-1], axis=1)
        bin_counts = np.add.reduceat(counts, edges[:-1])
        return cls(
            samples, parts, edges, gap_edges, gross_edges, is_ordered, histograms, bin_counts
        )

    @cached_property
    def bins(self) -> list[Array]:
        """For each sample, each row's bin."""
        value_bins = binning.get_value_bins(self.edges)
        return [value_bins[codes] for codes in self.codes]

    @cached_property
    def sizes(self) -> list[EffectiveSize]:
        """Return both samples' effective sizes.

        A sample that declares no dependence takes the other's design effect. The data's is at
        least the reference's, so one cluster of data is enough. Over time it is at most
        `_MAX_SIZE_RATIO` times as large, or else a column that breaks midway would hide in its
        own autocorrelation.
        """
        bin_count = len(self.bin_counts)
        sets = np.tri(bin_count).T if self.is_ordered else np.eye(bin_count)
        data, reference = self.samples
        own = [s.estimate_size(b, sets) for s, b in zip(self.samples, self.bins, strict=True)]
        if not (data.is_dependent or reference.is_dependent):
            return own
        ratio = data.count / reference.count
        if not reference.is_dependent:
            return [own[0], own[0]._replace(size=max(min(own[1].size, own[0].size / ratio), 1.0))]
        least_size = own[1].size * ratio / _MAX_SIZE_RATIO
        if data.clusters is not None and reference.clusters is not None:
            ratio, least_size = min(ratio, data.cluster_count / reference.cluster_count), 1.0
        size = max(min(own[0].size, own[1].size * ratio), least_size, 1.0)
        return [own[1]._replace(size=size), own[1]]

    def make_half_lines(self, weight: float) -> WitnessSets:
        """Return the sets below each edge. Central ones, which show a shift best, weigh more."""
        pooled = np.cumsum(self.bin_counts)[:-2] / self.bin_counts.sum()
        weights = pooled * (1 - pooled) + _MIN_HALF_LINE_VARIANCE
        below = self._cumulative[:, 1:-2]
        return WitnessSets.from_shares(below, self.sizes, weight * weights / weights.sum())

    def make_witness_sets(self, weight: float, split: Split | None = None) -> WitnessSets:
        """Return half-lines, intervals, repeated values, missing cells and learnt unions."""
        cumulative = self._cumulative
        families = []
        if self.bin_counts[-1]:
            families.append((_MISSING_WEIGHT, self.histograms[:, -1:]))
        if self.is_ordered:
            starts, ends = np.triu_indices(len(self.edges) - 1, 1)
            families += [
                (_INTERVAL_WEIGHT, cumulative[:, ends] - cumulative[:, starts]),
                (_GAP_WEIGHT, self._get_tail_shares(self.gap_edges[:1])),
            ]
        else:
            families.append((_HALF_LINE_WEIGHT, self.histograms[:, :-1]))
        parts = [
            (share, WitnessSets.from_shares(shares, self.sizes, 1 / shares.shape[1]))
            for share, shares in families
            if shares.size
        ]
        if self.is_ordered and len(self.edges) > 3:
            parts.append((_HALF_LINE_WEIGHT, self.make_half_lines(1.0)))
        counts = _sum_counts(self.samples, self.codes, self.edges[-1])[:-1]
        if len(repeated := np.flatnonzero(counts >= _MIN_SET_COUNT)):
            shares = _sum_masses(self.samples, self.codes, self.edges[-1])[:, repeated]
            weights = counts[repeated] / counts[repeated].sum()
            parts.append((_VALUE_WEIGHT, WitnessSets.from_shares(shares, self.sizes, weights)))
        if split and 2 < len(counts) < 0.9 * counts.sum():
            parts.append((_UNION_WEIGHT, self._make_unions(split)))
        if not parts:
            parts = [(1.0, WitnessSets.from_shares(np.ones((2, 1)), self.sizes, 1.0))]
        scale = weight / sum(share for share, _ in parts)
        return WitnessSets.concatenate(
            [replace(sets, weight=sets.weight * share * scale) for share, sets in parts]
        )

    def compute_gross_share(self) -> float:
        """Return the excess share of isolated values, if it is significant by itself."""
        if not len(self.gross_edges):
            return 0.0
        tails = WitnessSets.from_shares(self._get_tail_shares(self.gross_edges), self.sizes, 2.0)
        is_significant = tails.compute_p_values(0.0) <= _GROSS_SIGNIFICANCE
        return float((tails.high - tails.low)[is_significant].max(initial=0.0))

    def score_rows(self) -> list[Array]:
        """Return each row's largest log density ratio over the intervals and values that hold it.

        Each ratio is shrunk by two standard errors of both counts.
        """
        sizes = np.array([[sample.count] for sample in self.samples])
        masses = _sum_masses(self.samples, self.codes, self.edges[-1])
        value_bins = binning.get_value_bins(self.edges)
        by_bin = _bound_log_ratios(self.histograms, sizes)
        if self.is_ordered:
            cumulative = self._cumulative[:, :-1]
            shares = cumulative[:, None, :] - cumulative[:, :, None]
            for side, scores in enumerate(_bound_log_ratios(shares, sizes[..., None])):
                by_bin[side, :-1] = binning.maximize_over_intervals(scores)
        by_value = np.maximum(_bound_log_ratios(masses, sizes), by_bin[:, value_bins])
        if (
            masses.shape[1] < 0.9 * sizes.sum()
        ):  # Among repeated values, an unshared one stands out.
            is_unshared = masses[::-1] == 0
            by_value = np.maximum(by_value, is_unshared * np.log1p(masses * sizes[::-1]))
        return [scores[codes] for scores, codes in zip(by_value, self.codes, strict=True)]

    @cached_property
    def _cumulative(self) -> Array:
        """Each sample's mass below each edge."""
        return np.cumulative_sum(self.histograms, axis=1, include_initial=True)

    def _get_tail_shares(self, edges: Array) -> Array:
        """Return each sample's mass on the lighter side of each edge."""
        below = self._cumulative[:, np.searchsorted(self.edges, edges)]
        above = self._cumulative[:, -2:-1] - below
        return np.where(below.sum(axis=0) < above.sum(axis=0), below, above)

    def _make_unions(self, split: Split) -> WitnessSets:
        """Collect the values of which one training sample has more, and test them on the rest."""
        value_count = self.edges[-1]
        first, second = (
            np.bincount(codes[rows], minlength=value_count) / len(rows)
            for codes, rows in zip(self.codes, split.training, strict=True)
        )
        codes = [c[n > 0] for c, n in zip(self.codes, split.held_out_counts, strict=True)]
        unions = np.column_stack([first > second, first >= second])
        shares = _sum_masses(split.held_out, codes, value_count) @ unions
        sizes = [
            size._replace(size=max(size.size * held_out.count / sample.count, 1.0))
            for size, held_out, sample in zip(self.sizes, split.held_out, self.samples, strict=True)
        ]
        if any(sample.is_dependent for sample in self.samples):  # A union can follow the clusters.
            for side, held_out in enumerate(split.held_out):
                bins = unions.sum(axis=1)[codes[side]]
                sizes[side] = min(sizes[side], held_out.estimate_size(bins, np.eye(3)))
        return WitnessSets.from_shares(np.array([shares.max(axis=0), shares[1]]), sizes, 1.0)


def _align_precision(columns: Sequence[Array]) -> Array:
    """Concatenate the columns, rounded so that a value equals its copy from another file format."""
    pooled = np.concatenate(columns, dtype=float)
    with np.errstate(over="ignore"):
        for column in columns:
            head = column[:1000][~np.isnan(column[:1000])]
            if (head.astype(np.float32) == head).all() and (head * 1024 % 1).any():
                return pooled.astype(np.float32).astype(float)
    return binning.round_mantissas(pooled)


def _select_gross_edges(values: Array, counts: Array, gap_edges: Array) -> Array:
    is_upper = np.cumsum(counts)[gap_edges - 1] > counts.sum() / 2
    inner = np.r_[gap_edges[~is_upper].max(initial=0), gap_edges[is_upper].min(initial=len(values))]
    if not len(gap_edges) or inner[1] - inner[0] < 2:
        return gap_edges[:0]
    widths = values[gap_edges] - values[gap_edges - 1]
    return np.asarray(
        gap_edges[widths > _GROSS_GAP_RATIO * (values[inner[1] - 1] - values[inner[0]])]
    )


def _sum_masses(samples: Sequence[Observations], codes: Sequence[Array], length: int) -> Array:
    return np.array([np.bincount(c, s.mass, length) for s, c in zip(samples, codes, strict=True)])


def _sum_counts(samples: Sequence[Observations], codes: Sequence[Array], length: int) -> Array:
    first, second = (np.bincount(c, s.counts, length) for s, c in zip(samples, codes, strict=True))
    return np.asarray(first + second)


def _bound_log_ratios(shares: Array, sizes: Array) -> Array:
    counts = np.maximum(shares, 0) * sizes
    upper = (np.sqrt(counts) + 1) ** 2 / sizes
    return np.asarray(np.log(binning.bound_count_below(counts) / sizes / upper[::-1]))
