"""Sets of arcs from rows (the data) to columns (the reference), with their costs."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel

_MEDIAN_SAMPLE_SIZE = 200


class Arcs(NamedTuple):
    rows: Array
    columns: Array
    costs: Array

    def take(self, selection: Array) -> Self:
        return type(self)(self.rows[selection], self.columns[selection], self.costs[selection])

    def compute_reduced_costs(self, f: Array, g: Array) -> Array:
        return _compute_reduced_costs(*self, f, g)

    def compute_violations(self, f: Array, g: Array) -> Array:
        """Return each row's most negative reduced cost, or 0 if it has none."""
        return compute_group_minima(self.rows, self.compute_reduced_costs(f, g), len(f), 0.0)


def concatenate_arcs(parts: Iterable[Arcs]) -> Arcs:
    return Arcs(*map(np.concatenate, zip(*parts, strict=True)))


def deduplicate_arcs(arcs: Arcs, shape: tuple[int, int]) -> Arcs:
    """Return each arc once, sorted by row."""
    return Arcs(*_deduplicate_arcs(*arcs, *shape))


def zero_infinities(values: Array) -> Array:
    """Replace the infinite potential of a node whose every pair is forbidden with 0."""
    return np.where(np.isfinite(values), values, 0.0)


def estimate_median(values: Array) -> float:
    sample = np.sort(values[:: 1 + len(values) // _MEDIAN_SAMPLE_SIZE])
    return float(sample[len(sample) // 2])


def estimate_scale(values: Array) -> float:
    """Return about the median of the positive and finite `values`, or 1 if there are none."""
    values = values[(values > 0) & (values < np.inf)]
    return estimate_median(values) if len(values) else 1.0


@kernel()
def compute_group_minima(groups: Array, values: Array, group_count: int, initial: float) -> Array:
    minima = np.full(group_count, initial)
    for k in range(len(values)):
        if values[k] < minima[groups[k]]:
            minima[groups[k]] = values[k]
    return minima


@kernel()
def build_adjacency(
    tails: Array, heads: Array, costs: Array, tail_count: int
) -> tuple[Array, Array, Array]:
    """Counting-sort the arcs by tail: those of tail i are at `starts[i]` to `starts[i + 1]`.

    Return `starts`, and the sorted heads and costs.
    """
    starts = np.zeros(tail_count + 2, np.int64)
    for tail in tails:
        starts[tail + 2] += 1
    for tail in range(tail_count):
        starts[tail + 2] += starts[tail + 1]
    sorted_heads, sorted_costs = np.empty(len(heads), np.uint32), np.empty(len(costs))
    for arc in range(len(tails)):
        position = starts[tails[arc] + 1]
        sorted_heads[position], sorted_costs[position] = heads[arc], costs[arc]
        starts[tails[arc] + 1] += 1
    return starts[:-1], sorted_heads, sorted_costs


@kernel()
def _compute_reduced_costs(rows: Array, columns: Array, costs: Array, f: Array, g: Array) -> Array:
    reduced_costs = np.empty(len(costs))
    for arc in range(len(costs)):
        reduced_costs[arc] = costs[arc] - f[rows[arc]] - g[columns[arc]]
    return reduced_costs


@kernel()
def _deduplicate_arcs(
    rows: Array, columns: Array, costs: Array, row_count: int, column_count: int
) -> tuple[Array, Array, Array]:
    starts, heads, costs = build_adjacency(rows, columns, costs, row_count)
    rows, columns = np.empty(len(heads), np.int64), np.empty(len(heads), np.int64)
    last_row = np.full(column_count, -1)
    count = 0
    for row in range(row_count):
        for arc in range(starts[row], starts[row + 1]):
            column = heads[arc]
            rows[count], columns[count], costs[count] = row, column, costs[arc]
            count += last_row[column] != row
            last_row[column] = row
    return rows[:count], columns[:count], costs[:count]
