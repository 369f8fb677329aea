"""Find the segments of a table, in terms of its columns, in which a loss is highest.

A condition is a threshold on a number, a level of a text column, or a missing cell. A segment is
one condition or two. Segments are ranked by the variance of the loss that they explain,
s(1 − s)·(mean inside − mean outside)² for a share s, as a regression tree ranks its splits.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, Column, Labels, check_time_limit

_MAX_BINS = 64
_MAX_QUANTILE_ROWS = 20_000
_MIN_SHARE = 0.01
_MIN_OBSERVATIONS = 10
_REFINED_COUNT = 5
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    """`<`, `>=`, `=`, or `is` for a missing cell."""
    value: float | str

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"{self.value:.12g}"
        return f"{self.column} {self.operator} {value}"

    def match_rows(self, column: Column) -> Array:
        """Return a mask of the rows that satisfy the condition."""
        if isinstance(column, Labels):
            code = -1 if self.operator == "is" else list(column.levels).index(str(self.value))
            return np.asarray(column.codes == code)
        if self.operator == "is":
            return np.asarray(np.isnan(column))
        compare = {"<": np.less, ">=": np.greater_equal, "=": np.equal}[self.operator]
        return np.asarray(compare(column, self.value))


@dataclass(frozen=True)
class Segment:
    conditions: tuple[Condition, ...]
    share: float
    mean_loss: float
    explained_variance: float
    p_value: float
    """Of a mean loss no higher than the rest's, with Bonferroni's correction for the search."""

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def match_rows(self, columns: Mapping[str, Column]) -> Array:
        masks = [condition.match_rows(columns[condition.column]) for condition in self.conditions]
        return np.asarray(np.logical_and.reduce(masks))


class _BinnedColumn:
    """A column as bin indices, of which 0 holds the missing cells."""

    def __init__(self, name: str, column: Column) -> None:
        self.conditions = [Condition(name, "is", "missing")]
        self._is_ordered = not isinstance(column, Labels)
        if isinstance(column, Labels):
            self.bins, self._bin_count = column.codes + 1, len(column.levels) + 1
            self.conditions += [Condition(name, "=", level) for level in column.levels]
            return
        edges = _choose_edges(column).tolist()
        bins = np.where(np.isnan(column), 0, np.searchsorted(edges, column, side="right") + 1)
        self.bins, self._bin_count = bins.astype(np.uint8), len(edges) + 2
        self.conditions += [Condition(name, sign, edge) for sign in ("<", ">=") for edge in edges]

    def sum_by_condition(self, terms: Array, rows: Array | slice) -> Array:
        """Return the sum of each row of `terms` over the `rows` that satisfy each condition."""
        bins = self.bins[rows].astype(np.intp)
        sums = np.array([np.bincount(bins, term, self._bin_count) for term in terms])
        if not self._is_ordered:
            return sums
        below = np.cumsum(sums[:, 1:], axis=1)
        return np.hstack([sums[:, :1], below[:, :-1], below[:, -1:] - below[:, :-1]])


def _choose_edges(values: Array) -> Array:
    """Return the distinct values but the smallest or, of many, quantiles with few digits."""
    values = np.sort(values[:: 1 + len(values) // _MAX_QUANTILE_ROWS])
    values = values[np.isfinite(values)]
    if len(distinct := np.unique(values)) <= _MAX_BINS:
        return distinct[1:]
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _MAX_BINS + 1), method="higher"))
    if len(edges) < 3:
        return distinct[1:2]
    spacings = np.minimum(np.diff(edges)[:-1], np.diff(edges)[1:])
    digits = -np.floor(np.log10(spacings)).astype(int)
    return np.unique(
        [round(e, d) for e, d in zip(edges[1:-1].tolist(), digits.tolist(), strict=True)]
    )


def find_segments(
    columns: Mapping[str, Column], losses: Array, mass: Array, effective_size: float
) -> list[Segment]:
    """Return the best segment of each column, those that explain most first.

    A second condition is added to a leading segment if it is significant within that segment.
    """
    mean = float(mass @ losses)
    terms = np.array([mass, mass * (losses - mean), mass * (losses - mean) ** 2])
    totals = terms.sum(axis=1)
    binned = [_BinnedColumn(name, column) for name, column in columns.items()]
    condition_count = sum(len(column.conditions) for column in binned)
    min_share = max(_MIN_SHARE, _MIN_OBSERVATIONS / effective_size) * (1 - 1e-9)

    def iter_best(rows: Array | slice, prefix: tuple[Condition, ...]) -> Iterable[Segment]:
        subset = terms[:, rows]
        parent = subset.sum(axis=1)
        for column in binned:
            check_time_limit()
            sums = column.sum_by_condition(subset, rows)
            is_large = (sums[0] >= min_share) & (parent[0] - sums[0] >= min_share)
            with np.errstate(all="ignore"):
                scores = np.where(is_large, sums[1] / np.sqrt(sums[0] * (1 - sums[0])), 0.0)
            if scores[best := scores.argmax()] > 1e-9 * math.sqrt(totals[2]):
                inside = sums[:, best]
                yield Segment(
                    (*prefix, column.conditions[best]),
                    float(inside[0]),
                    mean + float(inside[1] / inside[0]),
                    float(scores[best] ** 2),
                    min(1.0, condition_count * _test_excess(inside, parent, effective_size)),
                )

    def refine_segment(segment: Segment) -> Segment:
        candidates = iter_best(np.flatnonzero(segment.match_rows(columns)), segment.conditions)
        significant = [each for each in candidates if each.p_value <= SIGNIFICANCE]
        best = max([segment, *significant], key=lambda each: each.explained_variance)
        return replace(best, p_value=min(best.p_value, segment.p_value))

    segments = _rank_segments(iter_best(slice(None), ()))
    return _rank_segments(
        [*map(refine_segment, segments[:_REFINED_COUNT]), *segments[_REFINED_COUNT:]]
    )


def _rank_segments(segments: Iterable[Segment]) -> list[Segment]:
    """Sort by explained variance, and keep the best segment on each set of columns."""
    best: dict[frozenset[str], Segment] = {}
    for segment in sorted(segments, key=lambda each: -each.explained_variance):
        best.setdefault(frozenset(each.column for each in segment.conditions), segment)
    return list(best.values())


def _test_excess(inside: Array, parent: Array, effective_size: float) -> float:
    """Return the one-sided p-value of Welch's test, from sums of mass, losses and squares.

    Each variance is at least the parent's, which keeps the test valid for skewed losses.
    """
    mass, first, second = np.array([inside, parent - inside, parent]).T
    means = first / mass
    variances = np.maximum(second / mass - means**2, 0)
    variance = (np.maximum(variances, variances[2]) / mass)[:2].sum() / effective_size
    return math.erfc((means[0] - means[1]) / math.sqrt(2 * variance)) / 2 if variance else 1.0
