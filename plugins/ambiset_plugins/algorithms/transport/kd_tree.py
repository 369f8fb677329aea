"""A k-d tree whose boxes are split at the midpoint of their longest side.

Unlike a median split, this separates outliers and clusters from the other points.
"""

from typing import NamedTuple

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel

_MAX_MIDPOINT_DEPTH = 96
MAX_DEPTH = _MAX_MIDPOINT_DEPTH + 34
"""Deeper boxes are split into equal counts, which ends within 32 more levels."""


class KdTree(NamedTuple):
    """Nodes in preorder: node k holds `order[starts[k]:stops[k]]`, and its first child is k + 1."""

    order: Array
    starts: Array
    stops: Array
    second_children: Array
    """0 for a leaf."""


def build_kd_tree(points: Array, leaf_size: int) -> KdTree:
    """Return a tree whose leaves hold at most `leaf_size` points, or only equal points."""
    order, nodes = _split_boxes(np.require(points, float, ["C", "W"]), leaf_size)
    return KdTree(order, *nodes.copy())


@kernel()
def _split_boxes(points: Array, leaf_size: int) -> tuple[Array, Array]:
    point_count, dimension = points.shape
    order = np.arange(point_count)
    nodes = np.empty((3, 2 * point_count), np.int64)
    node_count = 0
    minima, maxima = np.empty(dimension), np.empty(dimension)
    stack = [(0, point_count, 0, -1)]
    while stack:
        start, stop, depth, parent = stack.pop()
        node, node_count = node_count, node_count + 1
        nodes[0, node], nodes[1, node], nodes[2, node] = start, stop, 0
        if parent >= 0:
            nodes[2, parent] = node
        if stop - start <= leaf_size:
            continue
        for k in range(dimension):
            minima[k], maxima[k] = np.inf, -np.inf
        for position in range(start, stop):
            point = points[order[position]]
            for k in range(dimension):
                minima[k], maxima[k] = min(minima[k], point[k]), max(maxima[k], point[k])
        axis, extent = 0, 0.0
        for k in range(dimension):
            if maxima[k] - minima[k] > extent:
                axis, extent = k, maxima[k] - minima[k]
        if extent == 0:
            continue
        middle = start
        for position in range(start, stop):
            index = order[position]
            order[position], order[middle] = order[middle], index
            middle += points[index, axis] - minima[axis] <= extent / 2
        if depth > _MAX_MIDPOINT_DEPTH or middle == stop:
            middle = (start + stop) // 2
        stack.append((middle, stop, depth + 1, node))
        stack.append((start, middle, depth + 1, -1))
    return order, nodes[:, :node_count]
