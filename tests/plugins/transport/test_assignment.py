"""Samples of equal size and equal masses, against SciPy's assignment solver."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from ambiset import SolveError
from ambiset_plugins.algorithms.transport.penalized_master import PenalizedMaster
from tests.plugins.transport.reference import (
    assert_certified,
    compute_cost_matrix,
    make_context,
    make_problem,
)


def assert_optimal_assignment(problem, start=None):
    costs = compute_cost_matrix(problem)
    solution = make_context("network_simplex").solve(problem, start)
    assert solution.objective == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=1e-9)
    assert_certified(problem, solution)
    return solution


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 7, 60, 450]))
def test_random_assignments_agree_with_scipy(seed, size):
    rng = np.random.default_rng(seed)
    points = rng.standard_t(rng.choice([1, 30]), (2, size, rng.integers(2, 6)))
    x, y = points.round(rng.choice([0, 1, 9]))
    cost = {"norm": rng.choice([1, 2, 3]), "order": rng.choice([1, 2])}
    problem = make_problem(x, y + rng.choice([0, 5]), **cost)
    start = assert_optimal_assignment(problem)
    assert_optimal_assignment(replace(problem, x=x + 0.001 * y), start)


@pytest.mark.parametrize("size", [30, 450])
def test_matrices_with_negative_and_forbidden_pairs(size):
    rng = np.random.default_rng(size)
    matrix = np.where(rng.random((size, size)) < 0.6, np.inf, rng.integers(-5, 50, (size, size)))
    problem = replace(make_problem(*np.empty((2, size, 0))), matrix=matrix)
    assert_optimal_assignment(problem)
    matrix[:3, 2:] = np.inf
    with pytest.raises(SolveError, match="no plan avoids"):
        make_context().solve(problem)


def test_the_primal_dual_method_finishes_without_the_simplex(monkeypatch):
    shapes, solve = [], PenalizedMaster.solve

    def record_shape(master):
        shapes.append(master._network.shape)
        return solve(master)

    monkeypatch.setattr(PenalizedMaster, "solve", record_shape)
    assert_optimal_assignment(make_problem(*np.random.default_rng(0).normal(size=(2, 900, 2))))
    assert shapes and (900, 900) not in shapes


@pytest.mark.parametrize("size", [30, 450])
def test_distant_balanced_clusters_keep_full_precision(size):
    x, y = np.round(np.random.default_rng(0).normal(size=(2, size, 2)) * 1024) / 1024
    x[::2], y[1::2] = x[::2] + 1e12, y[1::2] + 1e12
    assert_optimal_assignment(make_problem(x, y))
