"""Approximate potentials for a small matrix of costs, by Sinkhorn's iteration.

The scalings a and b that give diag(a) exp(−c/ε) diag(b) the right marginals are the exponentials of
potentials that are optimal to within about ε (Cuturi, 2013). Each stage halves ε, by squaring the
scaled matrix (Schmitzer, 2019). The potentials only select the first arcs of an exact solve.
"""

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.arcs import estimate_scale, zero_infinities

_INITIAL_EPSILON = 0.2
"""A multiple of the median reduced cost."""
_STAGE_COUNT, _ITERATIONS_PER_STAGE = 6, 6
_MAX_EXPONENT = 20.0
_MIN_ENTRY, _MIN_MASS = 1e-18, 1e-6
"""These three keep the products within the normal range of single precision."""


@np.errstate(all="ignore")
def estimate_column_potentials(costs: Array, supply: Array, demand: Array) -> Array:
    """Return g for the balanced problem of `costs`, in which inf forbids a pair."""
    reduced_costs = costs - zero_infinities(costs.min(axis=1))[:, None]
    g = zero_infinities(reduced_costs.min(axis=0))
    reduced_costs -= g
    epsilon = _INITIAL_EPSILON * estimate_scale(reduced_costs.ravel())
    gibbs = np.exp(np.maximum(reduced_costs / -epsilon, -_MAX_EXPONENT), dtype=np.float32)
    masses = (np.maximum(side, _MIN_MASS).astype(np.float32) for side in (supply, demand))
    return g + zero_infinities(epsilon * _scale_matrix(gibbs, *masses))


@kernel(fastmath={"reassoc", "contract"})
def _scale_matrix(gibbs: Array, supply: Array, demand: Array) -> Array:
    """Return the change in g, as a multiple of the first stage's ε. `gibbs` is overwritten."""
    row_count, column_count = gibbs.shape
    a, change = np.empty(row_count, np.float32), np.zeros(column_count)
    for stage in range(_STAGE_COUNT):
        b = np.ones(column_count, np.float32)
        for _ in range(_ITERATIONS_PER_STAGE):
            column_sums = np.zeros(column_count, np.float32)
            for i in range(row_count):
                row_sum = np.float32(0)
                for j in range(column_count):
                    row_sum += gibbs[i, j] * b[j]
                a[i] = scaling = supply[i] / row_sum
                for j in range(column_count):
                    column_sums[j] += scaling * gibbs[i, j]
            for j in range(column_count):
                b[j] = demand[j] / column_sums[j]
        for j in range(column_count):
            change[j] += np.log(b[j]) / 2**stage
        for i in range(row_count):
            scaling = a[i] / supply[i]
            for j in range(column_count):
                entry = scaling * gibbs[i, j] * b[j]
                gibbs[i, j] = entry * entry + np.float32(_MIN_ENTRY)
    return change
