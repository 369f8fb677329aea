"""A sorted sample whose masses are fixed-point integers, so that their sums are exact."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import MASS_TOLERANCE, Array
from ambiset_plugins.algorithms.jit import kernel

_MAX_TOTAL_MASS = 2.0**61


@dataclass(frozen=True)
class FixedPointScale:
    """The integers that represent a mass of 1, and the mass tolerance."""

    one: int
    tolerance: int

    @classmethod
    def from_levels(cls, *levels: float) -> Self:
        one = _MAX_TOTAL_MASS * (1 - max(levels))
        return cls(int(one), int(one * MASS_TOLERANCE) + 1)


@dataclass(frozen=True)
class SortedSample:
    """Sorted points. Point i may keep at most edges[i + 1] − edges[i]."""

    points: Array
    edges: Array
    order: Array
    """The original index of each point."""

    @classmethod
    def from_points(cls, points: Array, mass: Array, level: float, scale: FixedPointScale) -> Self:
        order = np.argsort(points)
        capacities = mass[order] * (scale.one / (1 - level) / mass.sum())
        return cls(points[order].astype(float, copy=False), accumulate_masses(capacities), order)

    @cached_property
    def capacities(self) -> Array:
        return self.edges[1:] - self.edges[:-1]

    @cached_property
    def merged(self) -> tuple[Array, Array]:
        """The points and edges, with equal points merged and those of zero mass omitted."""
        return _merge_points(self.points, self.edges)

    def distribute_mass(self, kept: Array) -> Array:
        """Distribute each merged point's `kept` mass among its points, filling them in order."""
        return _distribute_mass(self.edges, self.merged[1], kept)

    def restore_order(self, values: Array) -> Array:
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


@kernel()
def accumulate_masses(masses: Array) -> Array:
    """Return the cumulative sums from 0 as integers, carrying the rounding error forward."""
    edges = np.zeros(len(masses) + 1, np.int64)
    remainder = 0.0
    for i, mass in enumerate(masses):
        integer_part = np.floor(mass)
        remainder += mass - integer_part
        edges[i + 1] = edges[i] + np.int64(integer_part) + (remainder >= 0.5)
        remainder -= remainder >= 0.5
    return edges


@kernel()
def _merge_points(points: Array, edges: Array) -> tuple[Array, Array]:
    distinct, ends = np.empty(len(points)), np.zeros(len(edges), np.int64)
    count = 0
    for i, point in enumerate(points):
        if edges[i + 1] > edges[i]:
            count += count == 0 or point != distinct[count - 1]
            distinct[count - 1], ends[count] = point, edges[i + 1]
    return distinct[:count], ends[: count + 1]


@kernel()
def _distribute_mass(edges: Array, merged_edges: Array, kept: Array) -> Array:
    amounts = np.zeros(len(edges) - 1, np.int64)
    k = 0
    for i in range(len(amounts)):
        k += edges[i + 1] > merged_edges[k + 1]
        amounts[i] = max(0, min(edges[i + 1], merged_edges[k] + kept[k]) - edges[i])
    return amounts


@kernel(inline="always")
def compute_move_cost(x: float, y: float, order: float) -> float:
    length = abs(x - y)
    return length * length if order == 2 else length if order == 1 else float(length**order)
