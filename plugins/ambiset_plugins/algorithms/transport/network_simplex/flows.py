"""The network simplex as the flow solver of column generation."""

import math

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.network import MASS_UNITS, Flows
from ambiset_plugins.algorithms.transport.network_simplex.euler_tour import NODE
from ambiset_plugins.algorithms.transport.network_simplex.pivots import run_pivots

_GAIN_UNITS = 2.0**50
"""The largest gain, in units. Potentials sum gains along paths, and so need the other bits."""
_WORK_PER_TIME_CHECK = 50_000_000


class SimplexFlowSolver:
    """Masses and gains are rounded to integers, so no pivot depends on a tolerance."""

    def __init__(self, supply: Array, demand: Array) -> None:
        self._row_count = len(supply)
        self._root = len(supply) + len(demand)
        self._tree = np.zeros(self._root + 1, NODE)
        self._tree["parent"] = self._root
        self._has_basis = False
        masses = np.concatenate([supply, demand])
        self._tree["flow"][:-1] = integers = np.maximum(
            (masses * (MASS_UNITS / supply.sum())).round(), 1
        )
        self._masses, self._mass_units = masses, masses / integers

    def solve(self, rows: Array, columns: Array, gains: Array) -> Flows:
        gain_unit = math.ldexp(1 / _GAIN_UNITS, math.frexp(gains.max(initial=0.0))[1])
        arcs = _build_integer_arcs(self._tree, self._row_count, rows, columns, gains, gain_unit)
        if not self._has_basis:
            tails, heads = (nodes[: len(rows)] for nodes in arcs[:2])
            leaves, parents = (tails, heads) if 2 * self._row_count > self._root else (heads, tails)
            _attach_leaves(self._tree, leaves, parents, arcs[2])
            self._has_basis = True
        cursor = 0
        while cursor >= 0:
            check_time_limit()
            cursor, potentials = run_pivots(
                self._tree, self._row_count, *arcs, cursor, _WORK_PER_TIME_CHECK
            )
        prices = potentials * gain_unit
        flows = _extract_flows(
            self._tree, self._row_count, rows, columns, self._masses, self._mass_units
        )
        return Flows(flows, prices[: self._row_count], -prices[self._row_count : -1])


@kernel()
def _build_integer_arcs(
    tree: Array, row_count: int, rows: Array, columns: Array, gains: Array, unit: float
) -> tuple[Array, Array, Array]:
    """Return tails, heads and integer gains, with each node's root arc. Update `tree`'s gains."""
    root = len(tree) - 1
    tails = np.full(len(rows) + root, root, np.uint32)
    heads = np.full(len(rows) + root, root, np.uint32)
    integers = np.zeros(len(rows) + root, np.int64)
    for arc in range(len(rows)):
        tail, head = rows[arc], row_count + columns[arc]
        tails[arc], heads[arc] = tail, head
        integers[arc] = np.floor(max(gains[arc] / unit, -_GAIN_UNITS))
        if tree[tail].parent == head:
            tree[tail].gain = integers[arc]
        elif tree[head].parent == tail:
            tree[head].gain = integers[arc]
    for node in range(root):
        (tails if node < row_count else heads)[len(rows) + node] = node
    return tails, heads, integers


@kernel()
def _attach_leaves(tree: Array, leaves: Array, parents: Array, gains: Array) -> None:
    """Build an initial basis: send each node of the larger side along its best arc, if it fits."""
    best_arcs, best_gains = np.full(len(tree), -1), np.zeros(len(tree), np.int64)
    for arc, leaf in enumerate(leaves):
        if gains[arc] > best_gains[leaf]:
            best_arcs[leaf], best_gains[leaf] = arc, gains[arc]
    for node, arc in enumerate(best_arcs):
        # Strong feasibility needs a positive flow to remain between the parent and the root.
        if arc >= 0 and tree[node].flow < tree[parents[arc]].flow:
            tree[parents[arc]].flow -= tree[node].flow
            tree[node].parent, tree[node].gain = parents[arc], gains[arc]


@kernel()
def _extract_flows(
    tree: Array, row_count: int, rows: Array, columns: Array, masses: Array, units: Array
) -> Array:
    """Return the flows, each scaled by its lighter endpoint's unit, which undoes its rounding."""
    flows = np.zeros(len(rows))
    for arc in range(len(rows)):
        tail, head = rows[arc], row_count + columns[arc]
        if tree[tail].parent == head or tree[head].parent == tail:
            flow = tree[tail if tree[tail].parent == head else head].flow
            flows[arc] = flow * units[tail if masses[tail] < masses[head] else head]
    return flows
