"""The vertices of the polytope of trimmings."""

import math
from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from ambiset import Array

_MASS_TOLERANCE = 1e-12


def estimate_vertex_count(mass: Array, level: float, classes: Array | None) -> float:
    """Return the number of ways to drop the rows that always fit in `level`, without listing them.

    With equal masses, and no row split, it is the number of vertices.
    """
    log_count = 0.0
    for rows in _list_strata(len(mass), classes):
        dropped = int(level * mass[rows].sum() / mass[rows].max() + _MASS_TOLERANCE)
        log_count += math.lgamma(len(rows) + 1) - math.lgamma(len(rows) - dropped + 1)
        log_count -= math.lgamma(dropped + 1)
    return round(math.exp(min(log_count, 100.0)))


def _list_strata(row_count: int, classes: Array | None) -> list[Array]:
    if classes is None:
        return [np.arange(row_count)]
    return [np.flatnonzero(classes == label) for label in np.unique(classes)]


def iter_trimming_vertices(
    mass: Array, level: float, classes: Array | None, max_count: int
) -> Iterator[Array]:
    """Yield the kept fractions at each vertex, or at `max_count` of them if there are more."""
    choices = [
        list(islice(_iter_removals(mass, rows.tolist(), level * mass[rows].sum()), max_count))
        for rows in _list_strata(len(mass), classes)
    ]
    for removals in islice(product(*choices), max_count):
        kept = np.ones(len(mass))
        for removal in removals:
            kept[list(removal)] = list(removal.values())
        yield kept


def _iter_removals(
    mass: Array, rows: list[int], budget: float, dropped: tuple[int, ...] = ()
) -> Iterator[dict[int, float]]:
    """Yield {row: kept fraction} for each way to remove the mass `budget` from `rows`.

    Whole rows are dropped in increasing order, after those in `dropped`, and one more is split.
    """
    removal = dict.fromkeys(dropped, 0.0)
    if budget < _MASS_TOLERANCE:
        yield removal
        return
    for row in rows:
        if row not in removal and mass[row] > budget + _MASS_TOLERANCE:
            yield removal | {row: 1 - budget / mass[row]}
    later_rows = [row for row in rows if not dropped or row > dropped[-1]]
    remaining_masses = np.cumsum(mass[later_rows][::-1])[::-1]
    for row, remaining_mass in zip(later_rows, remaining_masses, strict=True):
        if mass[row] <= budget + _MASS_TOLERANCE and remaining_mass + mass.max() > budget:
            yield from _iter_removals(mass, rows, budget - mass[row], (*dropped, row))
