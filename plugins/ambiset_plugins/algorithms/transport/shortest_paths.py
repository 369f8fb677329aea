"""Dijkstra's algorithm on the alternating paths of a partial matching, from many sources.

Arcs run from tails to heads, at the reduced cost c − u − v ≥ 0, and a matched head leads on to its
partner at no cost. A search starts at the unmatched tails `sources`, and ends when it has scanned
`target_count` unmatched heads or can reach no more. It returns the scanned heads in order, their
distances, and for every scanned head the tail before it.
"""

from typing import Any

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel

UNMATCHED = -1

_NOT_IN_HEAP = np.uint32(2**32 - 1)
_SEARCH_NODE = np.dtype([("label", "f8"), ("parent", "u4"), ("heap_position", "u4")])
"""A head's distance is its `label` less its potential; a scanned head has the label −inf."""


@kernel()
def search_sparse(
    starts: Array,
    heads: Array,
    costs: Array,
    u: Array,
    v: Array,
    head_partners: Array,
    sources: Array,
    target_count: int,
) -> tuple[Array, Array, Array]:
    """Search with a heap. The arcs of tail i are at `starts[i]` to `starts[i + 1]`."""
    size = len(u)
    nodes, parents = np.empty(size, _SEARCH_NODE), np.empty(size, np.int64)
    keys, items = np.full(size + 4, np.inf), np.empty(size, np.uint32)
    scanned, distances = np.empty(size, np.int64), np.empty(size)
    for node in range(size):
        nodes[node].label, nodes[node].heap_position = np.inf, _NOT_IN_HEAP
    heap_size = count = source_index = 0
    distance = 0.0
    while target_count and (heap_size or source_index < len(sources)):
        if source_index < len(sources):
            tail = sources[source_index]
            source_index += 1
        else:
            distance, head = keys[0], items[0]
            _remove_minimum(keys, items, nodes, heap_size - 1)
            heap_size -= 1
            nodes[head].label, parents[head] = -np.inf, nodes[head].parent
            scanned[count], distances[count] = head, distance
            count += 1
            tail = head_partners[head]
            if tail == UNMATCHED:
                target_count -= 1
                continue
        offset = distance - u[tail]
        for arc in range(np.uint64(starts[tail]), np.uint64(starts[tail + 1])):
            head, label = heads[arc], offset + costs[arc]
            if label < nodes[head].label:
                nodes[head].label, nodes[head].parent = label, tail
                position: Any = np.int64(nodes[head].heap_position)
                if position == _NOT_IN_HEAP:
                    position, heap_size = heap_size, heap_size + 1
                _sift_up(keys, items, nodes, position, max(label - v[head], distance), head)
    return scanned[:count], distances[:count], parents


@kernel(inline="always")
def _sift_up(keys: Array, items: Array, nodes: Array, position: int, key: float, item: int) -> None:
    """Put `item` in the 4-ary heap, at `position` or above."""
    index = np.uint64(position)
    while index:
        parent = (index - np.uint64(1)) >> np.uint64(2)
        if keys[parent] <= key:
            break
        keys[index], items[index] = keys[parent], items[parent]
        nodes[items[index]].heap_position, index = index, parent
    keys[index], items[index], nodes[item].heap_position = key, item, index


@kernel(inline="always")
def _remove_minimum(keys: Array, items: Array, nodes: Array, size: int) -> None:
    """Shrink the 4-ary heap to `size`. The keys beyond it are inf."""
    key, item = keys[size], items[size]
    keys[size] = np.inf
    index, one, two = np.uint64(0), np.uint64(1), np.uint64(2)
    first = one
    while first < size:
        left = first + np.uint64(keys[first + one] < keys[first])
        right = first + two + np.uint64(keys[first + two + one] < keys[first + two])
        child = right if keys[right] < keys[left] else left
        if keys[child] >= key:
            break
        keys[index], items[index] = keys[child], items[child]
        nodes[items[index]].heap_position, index = index, child
        first = (index << two) + one
    if size:
        keys[index], items[index], nodes[item].heap_position = key, item, index


@kernel()
def search_dense(
    costs: Array, u: Array, v: Array, head_partners: Array, sources: Array, target_count: int
) -> tuple[Array, Array, Array]:
    """Search a matrix of `costs` with a row for each tail, in loops that can be vectorized."""
    size = len(u)
    labels, parents = np.full(size, np.inf), np.zeros(size, np.int64)
    scanned, distances = np.empty(size, np.int64), np.empty(size)
    open_v = v.copy()  # −inf for a scanned head, which no arc can then reach
    # Non-negative floats have the order of their bits, and a minimum of integers vectorizes.
    label_bits = labels.view(np.int64)
    count = source_index = 0
    distance = 0.0
    while target_count:
        if source_index < len(sources):
            tail = sources[source_index]
            source_index += 1
        else:
            minimum_bits, head = label_bits[0], 0
            for j in range(size):
                minimum_bits = min(minimum_bits, label_bits[j])
            while label_bits[head] != minimum_bits:
                head += 1
            distance = labels[head]
            if distance == np.inf:
                break
            labels[head], open_v[head] = np.inf, -np.inf
            scanned[count], distances[count] = head, distance
            count += 1
            tail = head_partners[head]
            if tail == UNMATCHED:
                target_count -= 1
                continue
        offset, row = distance - u[tail], costs[tail]
        for j in range(size):
            label, old_label, old_parent = offset + row[j] - open_v[j], labels[j], parents[j]
            label = label if label > distance else distance
            labels[j] = label if label < old_label else old_label
            parents[j] = tail if label < old_label else old_parent
    return scanned[:count], distances[:count], parents
