"""The potentials of a spanning tree, which a pivot updates in about √nodes steps.

A pivot shifts the potentials of a whole subtree. The tree's Euler tour is therefore kept as a
ring of runs, each a range of slots with one shared offset: a subtree is a segment of the ring, and
moving it splits at most four runs. `lay_out_tour` makes the tour a single run again.
"""

from typing import Any

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel

RUNS_PER_PIVOT = 6
MAX_PIVOTS_PER_LAYOUT = 10_000
"""The limit up to which the runs can be numbered in 16 bits."""

NODE = np.dtype(
    [
        ("parent", "u4"),
        ("visit", "u4"),  # the node's position on the path being traced
        ("flow", "i8"),  # this and the rest describe the arc to the parent
        ("gain", "i8"),
        ("first", "u4"),  # the slots that open and close one side of the arc
        ("last", "u4"),
        ("encloses", "?"),  # whether that side is the node's own
    ],
    align=True,
)
LABEL = np.dtype([("base", "i8"), ("slot", "u4")], align=True)
RUN = np.dtype(
    [("offset", "i8"), ("next", "u2"), ("previous", "u2"), ("low", "u4"), ("high", "u4")],
    align=True,
)


@kernel(inline="always")
def get_potential(labels: Array, run_of: Array, runs: Array, node: int) -> int:
    return int(labels[node].base + runs[run_of[labels[node].slot]].offset)


@kernel()
def lay_out_tour(tree: Array, row_count: int, labels: Array, run_of: Array, runs: Array) -> None:
    """Rebuild the tour as the single run 0, with the root's potential at 0."""
    root = len(tree) - 1
    pending_children = np.zeros(root + 1, np.uint32)
    tour_lengths = np.full(root + 1, 2, np.uint32)
    order = np.empty(root + 1, np.uint32)
    for node in range(root):
        pending_children[tree[node].parent] += 1
    count = 0
    for node in range(root):
        order[count] = node
        count += pending_children[node] == 0
    for position in range(root):
        node = order[position]
        parent = tree[node].parent
        tree[node].first = tour_lengths[parent] - 1
        tour_lengths[parent] += tour_lengths[node]
        pending_children[parent] -= 1
        order[count] = parent
        count += pending_children[parent] == 0
    labels[root].base = labels[root].slot = 0
    for position in range(root - 1, -1, -1):
        node = order[position]
        arc, parent_label = tree[node], labels[tree[node].parent]
        arc.first += parent_label.slot
        arc.last = arc.first + tour_lengths[node] - 1
        arc.encloses = True
        labels[node].slot = arc.first
        labels[node].base = parent_label.base + (arc.gain if node < row_count else -arc.gain)
    run_of[:] = 0
    only_run = runs[0]
    only_run.offset = only_run.next = only_run.previous = only_run.low = 0
    only_run.high = tour_lengths[root]


@kernel(inline="always")
def _link_runs(runs: Array, left: int, right: int) -> None:
    runs[left].next = right
    runs[right].previous = left


@kernel()
def _split_run(run_of: Array, runs: Array, slot: int, adjacent_slot: int, new: int) -> None:
    """Split a run between `slot` and `adjacent_slot`. The shorter piece becomes run `new`."""
    old = run_of[slot]
    if run_of[adjacent_slot] != old:
        return
    cut = max(slot, adjacent_slot)
    runs[new] = runs[old]
    if cut - runs[old].low < runs[old].high - cut:
        runs[new].high = runs[old].low = cut
        _link_runs(runs, runs[old].previous, new)
        _link_runs(runs, new, old)
    else:
        runs[new].low = runs[old].high = cut
        _link_runs(runs, new, runs[old].next)
        _link_runs(runs, old, new)
    for moved_slot in range(runs[new].low, runs[new].high):
        run_of[moved_slot] = new


@kernel()
def update_euler_tour(
    run_of: Array, runs: Array, arc: Any, slots: tuple[int, int], shift: int, slot: int, run: int
) -> None:
    """Remove `arc`, add `shift` to the subtree below it, and attach that subtree elsewhere.

    `slots` are those of the subtree's new root and of its new parent. The new arc takes the unused
    slots `slot` and `slot + 1`, and the runs from `run` on are unused.
    """
    first, last, (subtree_slot, parent_slot) = arc.first, arc.last, slots
    _split_run(run_of, runs, first, first - 1, run)
    _split_run(run_of, runs, last, last + 1, run + 1)
    _split_run(run_of, runs, subtree_slot, subtree_slot + 1, run + 2)
    _split_run(run_of, runs, parent_slot, parent_slot + 1, run + 3)
    head, tail = run_of[first], run_of[last]
    inner, outer = head, runs[tail].next
    _link_runs(runs, runs[head].previous, outer)
    _link_runs(runs, tail, head)

    # Potentials matter only up to a constant, so shift whichever ring is shorter.
    a, b = runs[inner].next, runs[outer].next
    while a != inner and b != outer:
        a, b = runs[a].next, runs[b].next
    first_run = inner if a == inner else outer
    shift = shift if (a == inner) == arc.encloses else -shift
    current = first_run
    while True:
        runs[current].offset += shift
        current = runs[current].next
        if current == first_run:
            break

    opening, closing = run + 4, run + 5
    run_of[slot], run_of[slot + 1] = opening, closing
    _link_runs(runs, closing, runs[run_of[parent_slot]].next)
    _link_runs(runs, run_of[parent_slot], opening)
    _link_runs(runs, opening, runs[run_of[subtree_slot]].next)
    _link_runs(runs, run_of[subtree_slot], closing)
