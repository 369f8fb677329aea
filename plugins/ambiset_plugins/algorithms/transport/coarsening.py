"""Cluster nearby points, and refine a plan between clusters into one between their points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.kd_tree import build_kd_tree

_FLOW_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Clustering:
    """Cluster k holds `members[starts[k]:starts[k + 1]]`; `mass` is in the order of `members`."""

    members: Array
    starts: Array
    mass: Array

    @classmethod
    def from_points(cls, points: Array, mass: Array, max_size: int) -> Self:
        """Return the leaves of a k-d tree: at most `max_size` points each, or only equal ones."""
        tree = build_kd_tree(points, max_size)
        starts = np.append(tree.starts[tree.second_children == 0], len(points))
        return cls(tree.order, starts, mass[tree.order])

    @classmethod
    def from_mass(cls, mass: Array) -> Self:
        """Return one cluster of all the points."""
        return cls(np.arange(len(mass)), np.array([0, len(mass)]), mass)

    @property
    def representatives(self) -> Array:
        """The first member of each cluster."""
        return self.members[self.starts[:-1]]

    @cached_property
    def cluster_mass(self) -> Array:
        return np.add.reduceat(self.mass, self.starts[:-1])

    @cached_property
    def labels(self) -> Array:
        """The cluster of each point."""
        labels = np.empty_like(self.members)
        labels[self.members] = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        return labels

    def split_clusters(self) -> Self:
        """Return a cluster for each point, in the same order."""
        return replace(self, starts=np.arange(len(self.members) + 1))

    def compute_centroids(self, points: Array) -> Array:
        points = np.require(points, float, ["C", "W"])
        return _compute_centroids(points, self.members, self.starts, self.mass)

    def split_flows(self, clusters: Array, flows: Array) -> tuple[Array, Array, Array]:
        """Divide `flows` among the members of their `clusters`, in proportion to mass.

        Return, for each of the few pieces, the index of its flow, its member and its amount.
        """
        if len(self.cluster_mass) == len(self.members):
            return np.arange(len(clusters)), self.members[clusters], flows
        order = np.argsort(clusters, kind="stable")
        usage = np.bincount(clusters, flows, len(self.cluster_mass)) / self.cluster_mass
        indices, positions, amounts = _fill_members(
            clusters[order], flows[order], self.starts, self.mass, usage
        )
        return order[indices], self.members[positions], amounts


def coarsen_problem(
    problem: TransportProblem, rows: Clustering | None, columns: Clustering | None
) -> TransportProblem:
    """Return the problem with the clusters of either side in place of its points.

    A cluster is its centroid under a norm. Other costs may be undefined there, and use a member.
    """

    def get_points(points: Array, clustering: Clustering) -> Array:
        if problem.has_norm_costs:
            return clustering.compute_centroids(points)
        return np.asarray(points[clustering.representatives])

    x, mass, y, reference_mass = problem.x, problem.mass, problem.y, problem.reference_mass
    matrix = problem.matrix
    if rows:
        x, mass = get_points(x, rows), rows.cluster_mass
        matrix = None if matrix is None else matrix[rows.representatives]
    if columns:
        y, reference_mass = get_points(y, columns), columns.cluster_mass
        matrix = None if matrix is None else matrix.take(columns.representatives, axis=1)
    return replace(problem, x=x, mass=mass, y=y, reference_mass=reference_mass, matrix=matrix)


def refine_plan(plan: Plan, rows: Clustering, columns: Clustering) -> Plan:
    """Return a feasible plan between the points, given a `plan` between their clusters."""
    arcs, sources, amounts = rows.split_flows(plan.rows, plan.mass)
    pieces, targets, amounts = columns.split_flows(plan.reference_rows[arcs], amounts)
    return Plan(sources[pieces], targets, amounts)


def build_corner_plan(problem: TransportProblem) -> Plan:
    """Return the plan of the north-west corner rule, which ignores the costs."""
    sides = map(Clustering.from_mass, (problem.mass, problem.reference_mass))
    return refine_plan(Plan(np.zeros(1, int), np.zeros(1, int), np.ones(1)), *sides)


@kernel()
def _compute_centroids(points: Array, members: Array, starts: Array, mass: Array) -> Array:
    """Use running means, which are exact if the members are equal."""
    centroids = np.zeros((len(starts) - 1, points.shape[1]))
    for cluster in range(len(centroids)):
        total_mass = 0.0
        for position in range(starts[cluster], starts[cluster + 1]):
            total_mass += mass[position]
            weight = mass[position] / total_mass
            for k in range(points.shape[1]):
                centroids[cluster, k] += weight * (
                    points[members[position], k] - centroids[cluster, k]
                )
    return centroids


@kernel()
def _fill_members(
    clusters: Array, flows: Array, starts: Array, mass: Array, usage: Array
) -> tuple[Array, Array, Array]:
    """Apply the north-west corner rule in each cluster, whose members take `usage` × mass."""
    max_count = len(flows) + len(mass)
    indices, positions = np.empty(max_count, np.int64), np.empty(max_count, np.int64)
    amounts = np.empty(max_count)
    count, position, capacity = 0, -1, 0.0
    for index, cluster in enumerate(clusters):
        if position < starts[cluster]:
            position = starts[cluster]
            capacity = usage[cluster] * mass[position]
        remaining = flows[index]
        while remaining > 0:
            is_last = position + 1 == starts[cluster + 1]
            # A flow that exceeds `capacity` by rounding error alone is assigned whole.
            is_whole = is_last or remaining <= capacity * (1 + _FLOW_TOLERANCE)
            amount = remaining if is_whole else capacity
            indices[count], positions[count], amounts[count] = index, position, amount
            count += 1
            remaining, capacity = remaining - amount, capacity - amount
            if not is_last and capacity <= _FLOW_TOLERANCE * amount:
                position += 1
                capacity = usage[cluster] * mass[position]
    return indices[:count], positions[:count], amounts[:count]
