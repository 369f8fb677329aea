"""Choose a pricing method, and compute c-transforms with it."""

import math
from typing import Protocol

import numpy as np

from ambiset import Array, row_blocks
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.algorithms.transport.pricing.candidate_lists import CandidateLists, Limits
from ambiset_plugins.algorithms.transport.pricing.tiles import TilePricer
from ambiset_plugins.algorithms.transport.pricing.tree import TreePricer

_TREE_BASE_COST, _TREE_COST_GROWTH = 400.0, 2.0
"""A tree query takes about as long as screening base × growth ^ dimension pairs."""


class Pricer(Protocol):
    def find_candidates(self, f: Array, g: Array, length: int, limits: Limits) -> CandidateLists:
        """Return each node's `length` arcs of least cᵢⱼ − fᵢ − gⱼ, among those below its limit."""


def create_pricer(problem: TransportProblem) -> Pricer:
    """Use the tree if the problem is large for its dimension, and otherwise price every pair."""
    (row_count, column_count), dimension = problem.shape, problem.x.shape[1]
    is_euclidean = problem.matrix is None and problem.cost.lp_norm == 2
    pairs_per_point = row_count * column_count / (row_count + column_count)
    if is_euclidean and dimension < math.log(pairs_per_point / _TREE_BASE_COST, _TREE_COST_GROWTH):
        return TreePricer(problem)
    return TilePricer(problem)


def find_best_columns(pricer: Pricer, row_count: int, g: Array, length: int = 1) -> Array:
    """Return each row's list of the `length` columns of least cᵢⱼ − gⱼ."""
    limits = np.full(row_count, np.inf), np.full(len(g), -np.inf)
    return pricer.find_candidates(np.zeros(row_count), g, length, limits).of_rows


def find_best_rows(pricer: Pricer, f: Array, column_count: int, length: int = 1) -> Array:
    """Return each column's list of the `length` rows of least cᵢⱼ − fᵢ."""
    limits = np.full(len(f), -np.inf), np.full(column_count, np.inf)
    return pricer.find_candidates(f, np.zeros(column_count), length, limits).of_columns


def compute_row_potentials(problem: TransportProblem, g: Array) -> Array:
    """Return the c-transform of g: fᵢ = minⱼ (cᵢⱼ − gⱼ)."""
    if problem.matrix is not None:
        return _transform_matrix(problem.matrix, g)
    return find_best_columns(create_pricer(problem), len(problem.x), g)["reduced_cost"].flatten()


def compute_column_potentials(problem: TransportProblem, f: Array) -> Array:
    """Return the c-transform of f: gⱼ = minᵢ (cᵢⱼ − fᵢ)."""
    if problem.matrix is not None:
        return _transform_matrix(problem.matrix.T, f)
    return find_best_rows(create_pricer(problem), f, len(problem.y))["reduced_cost"].flatten()


def _transform_matrix(costs: Array, potentials: Array) -> Array:
    blocks = row_blocks(*costs.shape)
    return np.concatenate([(costs[rows] - potentials).min(axis=1) for rows in blocks])
