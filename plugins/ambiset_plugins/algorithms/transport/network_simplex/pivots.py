"""The primal network simplex, in exact integer arithmetic.

Nodes are the rows, then the columns, then a root that absorbs unused supply and unmet demand. An
arc leaves a row or the root, so a node's kind gives the direction of the arc to its parent. The
tree is strongly feasible (an arc without flow points to the root), which rules out cycling
(Cunningham, 1976).
"""

import math

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.network_simplex.euler_tour import (
    LABEL,
    MAX_PIVOTS_PER_LAYOUT,
    RUN,
    RUNS_PER_PIVOT,
    get_potential,
    lay_out_tour,
    update_euler_tour,
)


@kernel()
def _trace_cycle(tree: Array, tail: int, head: int, paths: Array) -> tuple[int, int]:
    """Write to `paths` the paths from `tail` and `head` to their apex. Return their lengths."""
    root = len(tree) - 1
    a, b = tail, head
    steps_a = steps_b = 0
    while a != b:
        paths[0, steps_a], paths[1, steps_b] = a, b
        position = tree[a].visit
        if position < steps_b and paths[1, position] == a:
            return steps_a, int(position)
        position = tree[b].visit
        if position < steps_a and paths[0, position] == b:
            return int(position), steps_b
        tree[a].visit, tree[b].visit = steps_a, steps_b
        steps_a, steps_b = steps_a + (a != root), steps_b + (b != root)
        a, b = tree[a].parent, tree[b].parent
    return steps_a, steps_b


@kernel()
def _push_flow(tree: Array, paths: Array, lengths: tuple[int, int]) -> tuple[int, int, int]:
    """Push the maximum flow around the cycle. Return it, and the leaving arc's side and step.

    On either path, alternate arcs lose flow. The last blocking arc from the apex leaves.
    """
    amount, side, leaving = np.iinfo(np.int64).max, 0, 0
    for step in range(0, lengths[0], 2):
        flow = tree[paths[0, step]].flow
        if flow < amount:
            amount, leaving = flow, step
    for step in range(0, lengths[1], 2):
        flow = tree[paths[1, step]].flow
        if flow <= amount:
            amount, side, leaving = flow, 1, step
    if amount:
        for end in range(2):
            change = -amount
            for step in range(lengths[end]):
                tree[paths[end, step]].flow += change
                change = -change
    return amount, side, leaving


@kernel()
def _reverse_parent_path(tree: Array, path: Array, leaving: int) -> None:
    """Reverse the arcs of `path` below step `leaving`, so that its first node becomes a root."""
    for step in range(leaving, 0, -1):
        upper, lower = path[step], path[step - 1]
        tree[upper] = tree[lower]
        tree[upper].parent = lower
        tree[upper].encloses = not tree[lower].encloses


@kernel()
def run_pivots(
    tree: Array,
    row_count: int,
    tails: Array,
    heads: Array,
    gains: Array,
    cursor: int,
    work_limit: int,
) -> tuple[int, Array]:
    """Improve `tree` in place for about `work_limit` steps, by block search from arc `cursor`.

    Return the next cursor, or −1 if the tree is optimal, and the potentials.
    """
    node_count, arc_count = len(tree), len(gains)
    block_size = 4 + int(0.8 * math.sqrt(arc_count))
    layout_period = min(4 + int(3 * math.sqrt(node_count)), MAX_PIVOTS_PER_LAYOUT)
    labels = np.empty(node_count, LABEL)
    runs = np.empty(1 + RUNS_PER_PIVOT * layout_period, RUN)
    run_of = np.empty(2 * (node_count + layout_period) + 1, np.uint16)
    paths = np.empty((2, node_count), np.uint32)
    pivot_count, unscanned_count = 0, arc_count
    lay_out_tour(tree, row_count, labels, run_of, runs)
    while unscanned_count > 0 and work_limit > 0:
        best_profit, entering, end = 0, np.int64(0), min(cursor + block_size, arc_count)
        for arc in range(np.uint64(cursor), np.uint64(end)):
            profit = gains[arc] - get_potential(labels, run_of, runs, tails[arc])
            profit += get_potential(labels, run_of, runs, heads[arc])
            if profit > best_profit:
                best_profit, entering = profit, np.int64(arc)
        unscanned_count, work_limit, cursor = (
            unscanned_count - (end - cursor),
            work_limit - block_size,
            end % arc_count,
        )
        if not best_profit:
            continue
        tail, head = tails[entering], heads[entering]
        lengths = _trace_cycle(tree, tail, head, paths)
        amount, side, leaving = _push_flow(tree, paths, lengths)
        subtree_root, new_parent = (head, tail) if side else (tail, head)
        slot, slots = (
            2 * (node_count + pivot_count),
            (labels[subtree_root].slot, labels[new_parent].slot),
        )
        leaving_arc, shift = tree[paths[side, leaving]], -best_profit if side else best_profit
        update_euler_tour(
            run_of, runs, leaving_arc, slots, shift, slot, 1 + RUNS_PER_PIVOT * pivot_count
        )
        _reverse_parent_path(tree, paths[side], leaving)
        entering_arc = tree[subtree_root]
        entering_arc.parent, entering_arc.flow, entering_arc.gain = (
            new_parent,
            amount,
            gains[entering],
        )
        entering_arc.first, entering_arc.last, entering_arc.encloses = slot, slot + 1, True
        pivot_count, unscanned_count, work_limit = (
            (pivot_count + 1) % layout_period,
            arc_count,
            work_limit - lengths[0] - lengths[1],
        )
        if not pivot_count:
            lay_out_tour(tree, row_count, labels, run_of, runs)
    lay_out_tour(tree, row_count, labels, run_of, runs)
    potentials = np.empty(node_count, np.int64)
    for node in range(node_count):
        potentials[node] = labels[node].base
    return cursor if unscanned_count > 0 else -1, potentials
