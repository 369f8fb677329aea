"""Univariate partial transport with a penalty on each unit of unmoved mass.

The points are x and y, and their cumulative capacities (edges) are s and t. In a monotone plan,
each edge of x has an offset: the mass of x before it, less the mass of y that is used or dropped
before it. Dropping mass of x raises the offset, and dropping mass of y lowers it.

For a trial offset, one pass over both samples labels each edge as above or below it. The pass
carries the duals of the capacities, u for x and v for y, with u + v = penalty − cost. Where u would
become negative, mass of x is dropped and the preceding edges lie below the trial; where v would,
they lie above. Each run of equal labels is then a subproblem with half the range of offsets.
An infinite penalty drops no mass of y.
"""

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.univariate.sorted_sample import compute_move_cost

MergedSample = tuple[Array, Array]
"""Distinct sorted points, and their cumulative capacities from 0."""

_UNDECIDED, _BELOW, _ABOVE = 0, 1, 2
_UNBOUNDED = 1 << 62


def solve_penalized(
    data: MergedSample, reference: MergedSample, order: float, penalty: float
) -> tuple[Array, Array, float]:
    """Return the mass that each point of either sample keeps, and the total cost of moving it."""
    offsets = _compute_offsets(*data, *reference, order, penalty)
    return _compute_kept_mass(*data, *reference, offsets, order, penalty)


@kernel()
def _compute_offsets(x: Array, s: Array, y: Array, t: Array, order: float, penalty: float) -> Array:
    n = len(x)
    low, high = np.empty(n + 1, np.int64), np.empty(n + 1, np.int64)
    last = s[n] - t[-1]
    low[:], high[:] = (0, last) if penalty == np.inf else (-t[-1], s[n])
    low[0] = high[0] = 0
    low[n] = high[n] = last
    # A run of edges that share a range is described at its first edge.
    stops = np.empty(n + 1, np.int64)
    stops[1] = n
    labels = np.empty(n + 1, np.int8)
    first = 1
    while first < n:
        stop, lower, upper = stops[first], low[first], high[first]
        if lower >= upper:
            for edge in range(first, stop):
                low[edge] = lower
            first = stop
            continue
        trial = lower + (upper - lower) // 2
        max_decrease, max_increase = _classify_edges(
            x, s, y, t, order, penalty, first, stop, trial, low[first - 1], labels
        )
        is_above = low[stop] > trial
        for edge in range(stop - 1, first - 2, -1):
            label = labels[edge] if edge >= first else _BELOW if is_above else _ABOVE
            if label != _UNDECIDED and (label == _ABOVE) != is_above:
                if edge + 1 < stop:
                    stops[edge + 1] = stop
                    low[edge + 1] = min(upper, trial + 1 + max_increase) if is_above else lower
                    high[edge + 1] = upper if is_above else max(lower, trial - max_decrease)
                stop, is_above = edge + 1, not is_above
    return low


@kernel(inline="always")
def _classify_edges(
    x: Array,
    s: Array,
    y: Array,
    t: Array,
    order: float,
    penalty: float,
    first: int,
    stop: int,
    trial: int,
    offset_before: int,
    labels: Array,
) -> tuple[int, int]:
    """Write each edge's label. Return how far `trial` can fall and rise with the same labels."""
    m = len(y)
    j = np.searchsorted(t, s[first - 1] - trial - 1, side="right") - 1
    cost = compute_move_cost(x[first - 1], y[min(max(j, 0), m - 1)], order)
    u, v = (penalty - cost, 0.0) if offset_before > trial else (0.0, penalty - cost)
    max_decrease = max_increase = _UNBOUNDED
    for i in range(first - 1, stop + 1):
        position = s[i] - trial - 1
        if j < m:
            max_decrease = min(max_decrease, t[j + 1] - position - 1)
        if j >= 0:
            max_increase = min(max_increase, position - t[j])
        if i == stop:
            break
        label, is_new_x = _UNDECIDED, True
        while True:
            if j < 0 or j == m:
                u, v, event = 0.0, np.inf, _BELOW if j < 0 else _ABOVE
            else:
                previous, cost = cost, compute_move_cost(x[i], y[j], order)
                # Update from the smaller dual, which keeps its precision near an outlier.
                if is_new_x:
                    u = penalty - cost - v if abs(v) < abs(u) else u + (previous - cost)
                else:
                    v = penalty - cost - u if abs(u) < abs(v) else v + (previous - cost)
                event = _UNDECIDED
                if (x[i] > y[j]) if cost > penalty else (u < 0):
                    u, v, event = 0.0, penalty - cost, _BELOW
                # An unsaturated y drops mass after the x below it, and before the others.
                elif v < 0 or cost > penalty or (v == 0 and x[i] < y[j]):
                    u, v, event = penalty - cost, 0.0, _ABOVE
            label = label or event
            if j == m or t[j + 1] > s[i + 1] - trial - 1:
                break
            j, is_new_x = j + 1, False
        labels[i] = label
    return max_decrease, max_increase


@kernel()
def _compute_kept_mass(
    x: Array, s: Array, y: Array, t: Array, offsets: Array, order: float, penalty: float
) -> tuple[Array, Array, float]:
    """Give each x the nearest y between its edges, within its capacity and the penalty."""
    kept, reference_kept = np.zeros(len(x), np.int64), np.zeros(len(y), np.int64)
    total, end, j = 0.0, 0, 0
    for i in range(len(x)):
        start, end = end, min(max(end, s[i + 1] - offsets[i + 1]), t[-1])
        if start == end:
            continue
        while t[j + 1] <= start:
            j += 1
        left = j
        while t[j + 1] < end:
            j += 1
        right, finish = j, end
        while start < finish:
            is_left = abs(x[i] - y[left]) > abs(x[i] - y[right])
            exceeds_penalty = (
                compute_move_cost(x[i], y[left if is_left else right], order) > penalty
            )
            excess = finish - start - (0 if exceeds_penalty else s[i + 1] - s[i])
            if excess <= 0:
                break
            if is_left:
                start = min(start + excess, t[left + 1])
                left += start == t[left + 1]
            else:
                finish = max(finish - excess, t[right])
                right -= finish == t[right]
        kept[i] = finish - start
        for k in range(left, right + 1):
            moved = min(finish, t[k + 1]) - max(start, t[k])
            reference_kept[k] += moved
            total += moved * compute_move_cost(x[i], y[k], order)
    return kept, reference_kept, total
