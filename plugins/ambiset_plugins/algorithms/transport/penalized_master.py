"""The restricted master problem of column generation, with a penalty on unmoved mass.

Each node has a penalty for a unit of its mass that stays unmoved, which is an upper bound on its
potential. The flow solver maximizes gains: the penalties of an arc's endpoints less its cost.
Penalties start slightly above an estimate of the potentials and rise only while mass stays
unmoved. Unlike a big-M constant, they never cost precision, however distant an outlier is.
"""

from ambiset import Array
from ambiset.problems.transport import Plan
from ambiset_plugins.algorithms.transport.bottleneck import find_feasible_flows
from ambiset_plugins.algorithms.transport.network import Network

_MARGIN_GROWTH = 8.0
_FEASIBILITY_CHECK_ROUND = 2


class PenalizedMaster:
    def __init__(self, network: Network, f: Array, g: Array, margin: float) -> None:
        """Start with penalties `margin` above the potentials `f` and `g`."""
        self._network, self._solver = network, network.create_flow_solver()
        self._is_feasible = False
        self.set_penalties(f, g, margin)

    def set_penalties(self, f: Array, g: Array, margin: float) -> None:
        self._margin, self._penalties = margin, (f + margin, g + margin)

    def solve(self) -> tuple[Plan, Array, Array, Array]:
        """Return the optimal plan on the pool, the costs of its moves, and the potentials."""
        network, round_index = self._network, 0
        while True:
            pool = network.pool
            gains = -pool.compute_reduced_costs(*self._penalties)
            flows = self._solver.solve(pool.rows, pool.columns, gains)
            f, g = self._penalties[0] - flows.row_prices, self._penalties[1] - flows.column_prices
            if network.is_saturated(flows):
                self._is_feasible = True
                return *network.extract_plan(flows), f, g
            if round_index == _FEASIBILITY_CHECK_ROUND and not self._is_feasible:
                find_feasible_flows(network, network.create_flow_solver())
            round_index += 1
            self.set_penalties(f, g, _MARGIN_GROWTH * self._margin)
