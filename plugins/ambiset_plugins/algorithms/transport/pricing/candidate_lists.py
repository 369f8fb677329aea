"""For each row and each column, a short list of arcs sorted by reduced cost."""

import math
from typing import NamedTuple, Self

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.arcs import Arcs

Limits = tuple[Array, Array]
"""For each row and each column, the reduced cost below which its arcs are candidates."""

_ENTRY = np.dtype([("reduced_cost", "f8"), ("cost", "f8"), ("partner", "i8")])


class CandidateLists(NamedTuple):
    """An unused entry has its owner's limit as `reduced_cost`, and −1 as `partner`."""

    of_rows: Array
    of_columns: Array

    @classmethod
    def create_empty(cls, length: int, limits: Limits) -> Self:
        sides = [np.empty((len(side), length), _ENTRY) for side in limits]
        for lists, side in zip(sides, limits, strict=True):
            lists["reduced_cost"], lists["partner"] = side[:, None], -1
        return cls(*sides)

    def to_arcs(self) -> Arcs:
        return Arcs(*_collect_arcs(self.of_rows, self.of_columns))


@kernel(fastmath={"reassoc", "contract"}, inline="always")
def compute_pair_cost(x: Array, y: Array, i: int, j: int, norm: float, power: float) -> float:
    """Return ‖x[i] − y[j]‖ ^ power, for a `norm` of 1, 2 or inf."""
    total = 0.0
    if norm == 2:
        for k in range(x.shape[1]):
            total += (x[i, k] - y[j, k]) ** 2
        power /= 2
    elif norm == 1:
        for k in range(x.shape[1]):
            total += abs(x[i, k] - y[j, k])
    else:
        for k in range(x.shape[1]):
            total = max(total, abs(x[i, k] - y[j, k]))
    return total if power == 1 else math.sqrt(total) if power == 0.5 else total**power


@kernel()
def insert_candidate(
    lists: Array, owner: int, partner: int, reduced_cost: float, cost: float
) -> None:
    """Insert an arc into `lists[owner]` in order, dropping the last entry."""
    position = lists.shape[1] - 1
    while position > 0 and reduced_cost < lists[owner, position - 1].reduced_cost:
        lists[owner, position] = lists[owner, position - 1]
        position -= 1
    entry = lists[owner, position]
    entry.reduced_cost, entry.cost, entry.partner = reduced_cost, cost, partner


@kernel()
def _collect_arcs(of_rows: Array, of_columns: Array) -> tuple[Array, Array, Array]:
    endpoints = np.empty((2, of_rows.size + of_columns.size), np.int64)
    costs = np.empty(endpoints.shape[1])
    count = 0
    for side, lists in enumerate((of_rows, of_columns)):
        for owner in range(len(lists)):
            for position in range(lists.shape[1]):
                entry = lists[owner, position]
                endpoints[side, count], endpoints[1 - side, count] = owner, entry.partner
                costs[count] = entry.cost
                count += entry.partner >= 0
    return endpoints[0, :count], endpoints[1, :count], costs[:count]
