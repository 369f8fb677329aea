"""Sets of values of which a sample has less than a model predicts.

If P = (1 − α)Q + αR, then P(A) ≥ (1 − α)Q(A) for every set A. The sets lie between order
statistics, so an exact binomial limit for P(A) holds whatever Q is, and α ≥ 1 − limit / Q(A).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.cells import Cells
from ambiset_plugins.statistics.contamination.observations import EffectiveSize, Observations

_REPEATED_VALUE_COUNT = 5
_GAP_ROWS = 20
"""A gap with fewer rows beyond it gets a smaller part of `_GAP_WEIGHT`."""

# Fractions of a variable's significance.
_HALF_LINE_WEIGHT = 0.25
_GAP_WEIGHT = 0.3
_INTERVAL_WEIGHT = 0.1
_COMPLEMENT_WEIGHT = 0.25
_VALUE_WEIGHT = 0.1


@dataclass(frozen=True)
class DeficitSets:
    """Set k is the interval between the edges `starts[k]` and `ends[k]`, or its complement."""

    edges: Array
    limits: Array
    """For each edge, the upper limit of the cell below it (row 0), and the lower limit above."""
    starts: Array
    ends: Array
    is_complement: Array
    shares: Array
    weights: Array
    size: EffectiveSize

    @classmethod
    def from_cells(cls, cells: Cells, sample: Observations, weight: float) -> Self:
        counts = cells.counts
        rank_edges = binning.select_rank_edges(counts, 1)
        gap_edges = binning.select_gap_edges(cells.values, counts, 1)
        repeated = np.flatnonzero(counts > 1)
        repeated = repeated[np.argsort(-counts[repeated], kind="stable")[:_REPEATED_VALUE_COUNT]]
        edges = np.unique(np.r_[rank_edges, gap_edges, repeated, repeated + 1])
        ranked, gaps, atoms = (np.searchsorted(edges, e) for e in (rank_edges, gap_edges, repeated))
        last, cumulative = len(edges) - 1, np.r_[0, np.cumsum(cells.mass)][edges]
        if counts.sum() == sample.count:  # Rounding error must not leave a row outside every set.
            cumulative /= cumulative[-1]
        lines = np.union1d(ranked, gaps)
        widest = gaps[:1] if len(gaps) else np.array([last])
        is_upper = cumulative[widest] > cumulative[-1] / 2
        # In clean data the widest gap is among the last few rows, and was chosen for being wide.
        below = counts[: edges[widest[0]]].sum()
        gap_weight = _GAP_WEIGHT * np.clip(min(below, counts.sum() - below) / _GAP_ROWS, 0.05, 1)
        inner = ranked[1:-1]
        first, second = (inner[k] for k in np.triu_indices(len(inner)))
        is_proper = first < second
        # An edge that was chosen for its gap or its count bounds no short interval.
        families = [
            (np.r_[0 * lines, lines], np.r_[lines, 0 * lines + last], False, _HALF_LINE_WEIGHT),
            (np.where(is_upper, 0, widest), np.where(is_upper, widest, last), False, gap_weight),
            (first, second, False, _INTERVAL_WEIGHT),
            (first[is_proper], second[is_proper], True, _COMPLEMENT_WEIGHT),
            (atoms, atoms + 1, True, _VALUE_WEIGHT * len(atoms) / max(len(counts), 1)),
        ]
        starts, ends = (np.concatenate([family[k] for family in families]) for k in range(2))
        lengths = [len(family[0]) for family in families]
        is_complement = np.repeat([family[2] for family in families], lengths)
        weights = np.repeat([f[3] / max(len(f[0]), 1) for f in families], lengths) * weight
        inside = cumulative[ends] - cumulative[starts]
        bins = np.r_[binning.get_value_bins(edges), last][cells.codes]
        return cls(
            edges,
            np.array([np.r_[-np.inf, cells.upper][edges], np.r_[cells.lower, np.inf][edges]]),
            starts,
            ends,
            is_complement,
            np.where(is_complement, cumulative[-1] - inside, inside).clip(0, 1),
            weights,
            sample.estimate_size(bins, np.tri(last + 1).T),
        )

    def get_model_shares(self, cdf: Array) -> Array:
        """Return each set's probability, from the model's cdf at `limits`."""
        below, above = cdf
        outside = above[self.starts] + 1 - below[self.ends]
        shares = np.where(self.is_complement, outside, above[self.ends] - below[self.starts])
        return np.asarray(shares.clip(1e-300, 1))

    def compute_upper_limits(self, significance: float) -> Array:
        """Return simultaneous Clopper-Pearson upper limits of the sets' probabilities."""
        from scipy.special import betainccinv, ndtr, stdtrit

        inside, outside = self._get_counts()
        tails = ndtr(stdtrit(self.size.degrees_of_freedom, significance * self.weights))
        limits = betainccinv(inside + 1, outside.clip(1e-9), tails.clip(1e-200))
        return np.where(outside > 0, np.nan_to_num(limits, nan=1.0), 1.0)

    def compute_p_values(self, model_shares: Array, claim: float) -> Array:
        """Return each set's binomial p-value divided by its weight, which may exceed 1."""
        from scipy.special import betaincc, ndtri, stdtr

        inside, outside = self._get_counts()
        expected = (1 - claim) * model_shares
        tails = np.ones(len(expected))
        at = (outside > 0) & (self.shares < expected)
        exact = betaincc(inside[at] + 1, outside[at], expected[at])
        tails[at] = stdtr(self.size.degrees_of_freedom, ndtri(exact))
        return np.asarray(tails / self.weights)

    def _get_counts(self) -> tuple[Array, Array]:
        """A complement spans one more gap between rows than an interval of as many rows."""
        outside = ((1 - self.shares) * self.size.size).round(6) - self.is_complement
        return np.maximum(self.size.size - outside, 0), outside
