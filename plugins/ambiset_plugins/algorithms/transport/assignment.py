"""The assignment problem: transport between equally many points of equal mass.

Its bases are so degenerate that most simplex pivots move no flow. This is the primal-dual
(Hungarian) method, in phases. A phase runs Dijkstra's algorithm on the reduced costs from all the
unmatched nodes of one side at once, updates the potentials, and augments along one path in each
shortest-path tree that reaches an unmatched node. Phases alternate between the sides, and each
matches a roughly constant fraction of the rest, so that there are about log n of them.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ambiset import Array, check_time_limit
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.arcs import Arcs, build_adjacency, compute_group_minima
from ambiset_plugins.algorithms.transport.network import Network
from ambiset_plugins.algorithms.transport.shortest_paths import (
    UNMATCHED,
    search_dense,
    search_sparse,
)

_TARGET_FRACTION = 0.9
"""A phase ends when it has reached this fraction of the other side's unmatched nodes."""
_TIGHTNESS_TOLERANCE = 2.0**-47

_Search = Callable[..., tuple[Array, Array, Array]]
"""A function of `shortest_paths`, bound to the arcs."""


def is_assignment(problem: TransportProblem) -> bool:
    is_trimmed = problem.level or problem.reference_level
    if is_trimmed or problem.is_bottleneck or len(problem.x) != len(problem.y):
        return False
    return bool((problem.mass == problem.mass[0]).all()) and np.array_equal(
        problem.mass, problem.reference_mass
    )


class AssignmentMaster:
    """The restricted master problem of column generation, if `is_assignment`."""

    def __init__(self, network: Network, g: Array) -> None:
        self._network = network
        self._potentials = np.array([g, g])
        self._partners = np.full((2, len(g)), UNMATCHED)

    def solve(self) -> tuple[Plan, Array, Array, Array] | None:
        """As `PenalizedMaster.solve`, but return None if the pool has no perfect matching."""
        problem, (rows, columns, costs) = self._network.problem, self._network.pool
        (f, g), size = self._potentials, len(problem.x)
        by_row = build_adjacency(rows, columns, costs, size)
        by_column = build_adjacency(columns, rows, costs, size)
        if self._partners[0, 0] != UNMATCHED:
            _lower_violating_columns(self._network.pool, f, g)
        _restore_feasibility(*by_row, f, g, *self._partners)
        searches = partial(search_sparse, *by_row), partial(search_sparse, *by_column)
        if not _complete_matching(searches, self._potentials, self._partners):
            return None
        plan = Plan(np.arange(size), self._partners[0].copy(), problem.mass)
        return plan, problem.paired(plan.rows, plan.reference_rows), f, g


def solve_dense_assignment(costs: Array, mass: Array) -> Plan | None:
    """Return the optimal plan for a square matrix, with feasible potentials, or None if none."""
    potentials, partners = np.zeros((2, len(costs))), np.full((2, len(costs)), UNMATCHED)
    potentials[0] = costs.min(axis=1)
    matrices = np.require(costs, float, ["C", "W"]), costs.T.astype(float, order="C")
    searches = partial(search_dense, matrices[0]), partial(search_dense, matrices[1])
    if not _complete_matching(searches, potentials, partners):
        return None
    g = potentials[1]
    return Plan(np.arange(len(costs)), partners[0], mass, (costs - g).min(axis=1), g)


def _complete_matching(
    searches: tuple[_Search, _Search], potentials: Array, partners: Array
) -> bool:
    """Run phases until every node is matched, and return False if that is impossible.

    Each argument has an entry for the rows and one for the columns. The potentials are feasible
    and tight on the matched arcs, and both they and `partners` are updated in place.
    """
    if not np.isfinite(potentials).all():
        return False
    sides = list(zip(searches, potentials, partners, strict=True))
    while True:
        (search, u, tail_partners), (_, v, head_partners) = sides
        sources = (tail_partners == UNMATCHED).nonzero()[0]
        if not len(sources):
            return True
        check_time_limit()
        paths = search(u, v, head_partners, sources, math.ceil(_TARGET_FRACTION * len(sources)))
        if not _finish_phase(*paths, sources, u, v, tail_partners, head_partners):
            return False
        sides.reverse()


def _lower_violating_columns(pool: Arcs, f: Array, g: Array) -> None:
    """Lower g in place on each violated arc whose column is on more such arcs than its row.

    Repairing only the rows would unmatch all those near one column whose potential is too high.
    """
    reduced_costs = pool.compute_reduced_costs(f, g)
    violated = np.flatnonzero(reduced_costs < 0)
    rows, columns = pool.rows[violated], pool.columns[violated]
    is_selected = np.bincount(columns)[columns] > np.bincount(rows)[rows]
    g += compute_group_minima(
        columns[is_selected], reduced_costs[violated[is_selected]], len(g), 0.0
    )


@kernel()
def _restore_feasibility(
    starts: Array,
    heads: Array,
    costs: Array,
    f: Array,
    g: Array,
    row_partners: Array,
    column_partners: Array,
) -> None:
    """Set f to the c-transform of g, and unmatch the rows whose arc is no longer tight."""
    for row in range(len(f)):
        partner, minimum, matched_cost = row_partners[row], np.inf, np.inf
        for arc in range(starts[row], starts[row + 1]):
            minimum = min(minimum, costs[arc] - g[heads[arc]])
            if heads[arc] == partner:
                matched_cost = costs[arc]
        f[row] = minimum
        if partner != UNMATCHED:
            tolerance = _TIGHTNESS_TOLERANCE * (abs(minimum) + abs(g[partner]))
            if matched_cost - g[partner] - minimum > tolerance:
                row_partners[row] = column_partners[partner] = UNMATCHED


@kernel()
def _finish_phase(
    scanned: Array,
    distances: Array,
    parents: Array,
    sources: Array,
    u: Array,
    v: Array,
    tail_partners: Array,
    head_partners: Array,
) -> int:
    """Make the shortest paths tight, augment along them, and return how many were augmented."""
    size = len(u)
    if not len(scanned):
        return 0
    # Shifts are relative to the median distance, so that an outlier changes few potentials.
    origin = distances[min(size // 2, len(scanned) - 1)]
    shifts = np.full(size, origin - distances[-1])
    for index, head in enumerate(scanned):
        shifts[head] = origin - distances[index]
    for head in range(size):
        v[head] -= shifts[head]
        if head_partners[head] != UNMATCHED:
            u[head_partners[head]] += shifts[head]
    for source in sources:
        u[source] += origin

    # From the farthest in, an unmatched head takes its parent unless another has. That unmatches
    # a nearer head, so one path of each tree reaches its source.
    is_taken = np.zeros(size, np.bool_)
    augmented_count = 0
    for head in scanned[::-1]:
        tail = parents[head]
        if head_partners[head] == UNMATCHED and not is_taken[tail]:
            if tail_partners[tail] == UNMATCHED:
                augmented_count += 1
            else:
                head_partners[tail_partners[tail]] = UNMATCHED
            tail_partners[tail], head_partners[head], is_taken[tail] = head, tail, True
    return augmented_count
