"""Price a small problem from its whole matrix of costs."""

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.transport.arcs import Arcs, zero_infinities
from ambiset_plugins.algorithms.transport.network import Network
from ambiset_plugins.algorithms.transport.sinkhorn import estimate_column_potentials

_ARCS_PER_NODE = 5
_SAMPLE_STEP = 7


class DensePricer:
    """Its candidates are the pairs of least reduced cost in the whole matrix."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._costs = np.ascontiguousarray(network.problem.block(), float)

    def find_initial_arcs(self) -> tuple[Arcs, Array, Array]:
        """Return the first candidates, and feasible f and g with a tight arc at every node."""
        network, (row_count, column_count) = self._network, self._costs.shape
        costs = self._costs
        if network.shape != costs.shape:
            costs = np.zeros(network.shape)
            costs[:row_count, :column_count] = self._costs
            costs[row_count:, column_count:] = np.inf
        g = estimate_column_potentials(costs, network.supply, network.demand)[:column_count]
        f = zero_infinities((self._costs - g).min(axis=1))
        g = zero_infinities((self._costs - f[:, None]).min(axis=0))
        return self.find_arcs(f, g), f, g

    def find_arcs(self, f: Array, g: Array) -> Arcs:
        """Return about `_ARCS_PER_NODE` arcs a node, with each row's arc of least reduced cost."""
        reduced_costs = self._costs - f[:, None]
        reduced_costs -= g
        sample = reduced_costs.ravel()[::_SAMPLE_STEP]
        rank = min(_ARCS_PER_NODE * (len(f) + len(g)) // _SAMPLE_STEP, len(sample) - 1)
        is_selected = reduced_costs <= np.partition(sample, rank)[rank]
        is_selected[np.arange(len(f)), reduced_costs.argmin(axis=1)] = True
        indices = np.flatnonzero(is_selected)
        arcs = Arcs(*np.divmod(indices, len(g)), self._costs.take(indices))
        return arcs.take(arcs.costs < np.inf)
