"""Feasible potentials for a monotone plan, which close the gap if the plan is optimal."""

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.univariate.sorted_sample import compute_move_cost


@kernel()
def raise_duals(duals: Array, x: Array, rows: Array, partners: Array, order: float) -> None:
    """Raise `duals` u in place until each move minimizes cost(xᵢ, partner) + uᵢ over i.

    The plan moves x[rows[k]] to partners[k], in order. The least such u is −f. As the cost is
    convex, a point need only be compared with the nearest move on either side.
    """
    for step in (1, -1):
        i, k = (0, 0) if step == 1 else (len(x) - 1, len(rows) - 1)
        owner, partner = -1, 0.0
        while 0 <= i < len(x):
            if owner >= 0:
                saving = compute_move_cost(x[owner], partner, order) - compute_move_cost(
                    x[i], partner, order
                )
                duals[i] = max(duals[i], duals[owner] + saving)
            while 0 <= k < len(rows) and rows[k] == i:
                owner, partner = i, partners[k]
                k += step
            i += step


@kernel()
def compute_c_transform(x: Array, duals: Array, y: Array, order: float) -> Array:
    """Return minᵢ (cost(xᵢ, yⱼ) + uᵢ) by divide and conquer: the minimizer is monotone in j."""
    count = len(y)
    minima = np.empty(count)
    minimizers = np.empty(count, np.int64)
    stride = 1
    while 2 * stride <= count:
        stride *= 2
    while stride:
        for j in range(stride - 1, count, 2 * stride):
            first = minimizers[j - stride] if j >= stride else 0
            last = minimizers[j + stride] if j + stride < count else len(x) - 1
            minimum, minimizer = np.inf, first
            for i in range(first, last + 1):
                value = compute_move_cost(x[i], y[j], order) + duals[i]
                # Far from every x, the values tie by rounding: prefer the nearer x.
                if value < minimum or (x[i] <= y[j] and value <= minimum * (1 + 1e-15)):
                    minimum, minimizer = min(minimum, value), i
            minima[j], minimizers[j] = minimum, minimizer
        stride //= 2
    return minima
