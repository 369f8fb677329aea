"""Price by branch and bound on a k-d tree, for Euclidean costs in few dimensions.

On each node's box, the potentials have an affine upper bound, and the convex cost has a lower
bound from its tangent at the center. Near the optimum the two slopes almost cancel, so the bound on
the reduced cost errs by the square of the box's size, and a query visits O(log n) nodes.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit, get_core_count, row_blocks, thread_map
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.kd_tree import MAX_DEPTH, KdTree, build_kd_tree
from ambiset_plugins.algorithms.transport.pricing.candidate_lists import (
    CandidateLists,
    Limits,
    compute_pair_cost,
    insert_candidate,
)

_LEAF_SIZE = 24
_MAX_PAIRS_PER_BLOCK = 1 << 28
"""A block of queries ends within the time limit's resolution even if nothing is pruned."""
_MAX_QUERIES_PER_BLOCK = 2048
_GAUSS_SEIDEL_SWEEPS = 4
_MAX_RESIDUAL_FRACTION = 0.4
"""If an affine fit leaves more of the potentials' range, a node's bound is constant."""
_RELATIVE_ERROR = 1e-14
_CENTER, _RADIUS, _SLOPE = 0, 1, 2
"""The rows of a node's entry in `boxes`."""


class _IndexedPoints(NamedTuple):
    tree: KdTree
    points: Array
    """In the order of the tree."""


class TreePricer:
    def __init__(self, problem: TransportProblem) -> None:
        self._power = float(problem.power)
        self._x, self._y = (np.require(side, float, ["C", "W"]) for side in (problem.x, problem.y))

    @cached_property
    def _indexed_rows(self) -> _IndexedPoints:
        return _index_points(self._x)

    @cached_property
    def _indexed_columns(self) -> _IndexedPoints:
        return _index_points(self._y)

    def find_candidates(self, f: Array, g: Array, length: int, limits: Limits) -> CandidateLists:
        lists = CandidateLists.create_empty(length, limits)
        if limits[0].max() > -np.inf:
            self._fill_lists(lists.of_rows, self._x, f, self._indexed_columns, g)
        if limits[1].max() > -np.inf:
            self._fill_lists(lists.of_columns, self._y, g, self._indexed_rows, f)
        return lists

    def _fill_lists(
        self, lists: Array, queries: Array, f: Array, targets: _IndexedPoints, g: Array
    ) -> None:
        """Fill the `lists` of one side, whose points are `queries` and whose potentials are f."""
        g = g[targets.tree.order]
        bounds = _bound_potentials(targets.points, g, *targets.tree[1:])
        search = partial(_search_tree, targets.points, g, *targets.tree, *bounds, self._power)

        def search_block(block: slice) -> None:
            check_time_limit()
            search(queries[block], f[block], lists[block])

        max_pairs = min(_MAX_PAIRS_PER_BLOCK, _MAX_QUERIES_PER_BLOCK * len(g))
        blocks = list(row_blocks(len(queries), len(g), max_pairs))
        with thread_map(min(get_core_count(), len(blocks))) as map_blocks:
            list(map_blocks(search_block, blocks))


def _index_points(points: Array) -> _IndexedPoints:
    tree = build_kd_tree(points, _LEAF_SIZE)
    return _IndexedPoints(tree, points[tree.order])


@kernel()
def _bound_potentials(
    y: Array, g: Array, starts: Array, stops: Array, second_children: Array
) -> tuple[Array, Array]:
    """Return `boxes` and `intercepts`, such that gⱼ ≤ intercept + slope·(yⱼ − center) in a node."""
    dimension = y.shape[1]
    boxes, intercepts = np.zeros((len(starts), 3, dimension)), np.empty(len(starts))
    moments = np.empty((dimension + 2, dimension + 1))
    for node in range(len(starts)):
        start, stop, box = starts[node], stops[node], boxes[node]
        for k in range(dimension):
            low = high = y[start, k]
            for j in range(start, stop):
                low, high = min(low, y[j, k]), max(high, y[j, k])
            box[_CENTER, k] = (low + high) / 2
            box[_RADIUS, k] = max(high - box[_CENTER, k], box[_CENTER, k] - low)
        _fit_slope(y[start:stop], g[start:stop], box[_SLOPE], moments)
        min_residual, max_residual, min_g, max_g = np.inf, -np.inf, np.inf, -np.inf
        for j in range(start, stop):
            residual = g[j]
            for k in range(dimension):
                residual -= box[_SLOPE, k] * (y[j, k] - box[_CENTER, k])
            min_residual, max_residual = min(min_residual, residual), max(max_residual, residual)
            min_g, max_g = min(min_g, g[j]), max(max_g, g[j])
        is_affine = max_residual - min_residual < _MAX_RESIDUAL_FRACTION * (max_g - min_g)
        intercept = max_residual if is_affine else max_g
        error = abs(intercept)
        for k in range(dimension):
            box[_SLOPE, k] = box[_SLOPE, k] if is_affine else 0.0
            error += 2 * abs(box[_SLOPE, k]) * box[_RADIUS, k]
            if second_children[node]:
                boxes[node + 1, _SLOPE, k] = box[_SLOPE, k]
                boxes[second_children[node], _SLOPE, k] = box[_SLOPE, k]
        intercepts[node] = intercept + _RELATIVE_ERROR * error
    return boxes, intercepts


@kernel()
def _fit_slope(y: Array, g: Array, slope: Array, workspace: Array) -> None:
    """Move `slope` toward the least-squares slope of g on a subsample, by Gauss-Seidel sweeps."""
    dimension, stride = y.shape[1], 1 + len(y) // (2 * _LEAF_SIZE)
    weight = 1 / len(range(0, len(y), stride))
    workspace.fill(0.0)
    # The moments of the columns of y, and then of g, about the first point.
    products, means, offset = workspace[:dimension], workspace[-2], workspace[-1]
    for j in range(0, len(y), stride):
        for k in range(dimension + 1):
            offset[k] = y[j, k] - y[0, k] if k < dimension else g[j] - g[0]
            means[k] += weight * offset[k]
        for k in range(dimension):
            for m in range(dimension + 1):
                products[k, m] += weight * offset[k] * offset[m]
    for _ in range(_GAUSS_SEIDEL_SWEEPS):
        for k in range(dimension):
            residual = products[k, dimension] - means[k] * means[dimension]
            for m in range(dimension):
                residual -= (products[k, m] - means[k] * means[m]) * slope[m]
            step = residual / (products[k, k] - means[k] ** 2)
            slope[k] += step if np.isfinite(step) else 0.0


@kernel(inline="always")
def _bound_node(boxes: Array, node: int, x: Array, i: int, power: float) -> float:
    """Return a lower bound on cost(xᵢ, y) − slope·(y − center) over the box of `node`."""
    square = 0.0
    for k in range(x.shape[1]):
        square += (boxes[node, _CENTER, k] - x[i, k]) ** 2
    cost, factor = square, 2.0
    if power != 2:
        cost = np.sqrt(square) if power == 1 else square ** (power / 2)
        factor = power * cost / square if square else 0.0
    decrease = 0.0
    for k in range(x.shape[1]):
        gradient = factor * (boxes[node, _CENTER, k] - x[i, k])
        slope, radius = abs(gradient - boxes[node, _SLOPE, k]), boxes[node, _RADIUS, k]
        if power == 2:  # the quadratic term is known exactly
            step = min(slope / 2, radius)
            decrease += step * (slope - step)
        else:
            decrease += slope * radius
    return float(cost - decrease - _RELATIVE_ERROR * power * (cost + decrease))


@kernel()
def _search_tree(
    y: Array,
    g: Array,
    order: Array,
    starts: Array,
    stops: Array,
    second_children: Array,
    boxes: Array,
    intercepts: Array,
    power: float,
    x: Array,
    f: Array,
    lists: Array,
) -> None:
    """Fill `lists` for the queries `x`, by depth-first search with the better child first."""
    stack, stack_bounds = np.empty(MAX_DEPTH + 1, np.int64), np.empty(MAX_DEPTH + 1)
    last = lists.shape[1] - 1
    for i in range(len(x)):
        stack[0], stack_bounds[0], size = 0, -np.inf, 1
        limit, potential = lists[i, last].reduced_cost, f[i] + _RELATIVE_ERROR * abs(f[i])
        while size:
            size -= 1
            node = stack[size]
            if stack_bounds[size] >= limit:
                continue
            if second_children[node]:
                near, far = node + 1, second_children[node]
                near_bound = _bound_node(boxes, near, x, i, power) - intercepts[near] - potential
                far_bound = _bound_node(boxes, far, x, i, power) - intercepts[far] - potential
                if far_bound < near_bound:
                    near, far, near_bound, far_bound = far, near, far_bound, near_bound
                stack[size], stack_bounds[size] = far, far_bound
                stack[size + 1], stack_bounds[size + 1] = near, near_bound
                size += 2
                continue
            for j in range(starts[node], stops[node]):
                cost = compute_pair_cost(x, y, i, j, 2.0, power)
                reduced_cost = cost - f[i] - g[j]
                if reduced_cost < limit:
                    insert_candidate(lists, i, order[j], reduced_cost, cost)
                    limit = lists[i, last].reduced_cost
