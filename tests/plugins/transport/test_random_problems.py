"""Both solvers against the whole linear program, and against POT."""

from dataclasses import replace
from unittest import mock

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ambiset import SolveError
from ambiset_plugins.algorithms.transport import multiscale
from tests.plugins.transport.reference import (
    SOLVERS,
    assert_certified,
    compute_cost_matrix,
    make_context,
    make_problem,
    solve_full_lp,
)

LEVELS = [0, 0, 0, 0.1, 0.25, 0.29, 0.5, 0.9]


def make_random_problem(rng, max_size=9, min_size=1, orders=(1, 2, 3), has_forbidden_pairs=True):
    """Often with ties, rows without mass, and a matrix that has negative or forbidden pairs."""
    n, m = rng.integers(min_size, max_size, 2)
    dimension = rng.integers(1, 4)
    is_tied = rng.random() < 0.5
    x, y = (rng.normal(size=(k, dimension)) * 2 for k in (n, m))
    weights = []
    for k in (n, m):
        w = [np.ones(k), rng.integers(0, 3, k) * 1.0, rng.exponential(size=k)][rng.integers(3)]
        w[rng.integers(k)] = 1
        weights.append(w)
    problem = make_problem(
        *((x.round(), y.round()) if is_tied else (x, y)),
        *weights,
        *rng.choice(LEVELS, 2),
        norm=rng.choice([1, 2, 2, 3, np.inf]),
        order=rng.choice(orders),
    )
    if rng.random() < 0.7:
        return problem
    matrix = rng.integers(-2, 5, (n, m)) * 1.0 if is_tied else rng.exponential(size=(n, m))
    if has_forbidden_pairs:
        matrix[rng.random((n, m)) < rng.choice([0, 0.3, 0.9])] = np.inf
    return replace(problem, x=x[:, :0], y=y[:, :0], matrix=matrix)


def assert_matches_full_lp(problem, solver):
    expected = solve_full_lp(problem, compute_cost_matrix(problem))
    if expected is None:
        with pytest.raises(SolveError, match="forbidden pair"):
            make_context(solver).solve(problem)
        return
    solution = make_context(solver).solve(problem)
    assert solution.objective == pytest.approx(expected, rel=1e-9, abs=1e-13)
    assert_certified(problem, solution)


@pytest.mark.parametrize(("solver", "count"), [("network_simplex", 700), ("highs", 100)])
def test_small_problems_agree_with_the_whole_program(solver, count):
    rng = np.random.default_rng(count)
    for _ in range(count):
        assert_matches_full_lp(make_random_problem(rng), solver)


@pytest.mark.parametrize("max_dense_pairs", [1000, 10_000], ids=["coarsened", "dense"])
@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from(SOLVERS))
def test_problems_that_need_pricing_agree_too(max_dense_pairs, seed, solver):
    with mock.patch.object(multiscale, "_MAX_DENSE_PAIRS", max_dense_pairs):
        assert_matches_full_lp(make_random_problem(np.random.default_rng(seed), 100, 60), solver)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_screened_problems_are_certified(seed):
    problem = make_random_problem(np.random.default_rng(seed), 700, 320, has_forbidden_pairs=False)
    assert_certified(problem, make_context("network_simplex").solve(problem))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("size", [130, 450])
@pytest.mark.parametrize(("level", "reference_level"), [(0, 0), (0.1, 0), (0.07, 0.2)])
def test_agrees_with_pot(solver, size, level, reference_level):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(size, 10)), rng.standard_t(4, size=(230, 10))
    problem = make_problem(x, y, rng.exponential(size=size), None, level, reference_level)
    masses = problem.mass / (1 - level), problem.reference_mass / (1 - reference_level)
    moved = min(1, *map(sum, masses)) * (1 - 1e-14)
    expected = ot.partial.partial_wasserstein2(*masses, ot.dist(x, y), m=moved)
    assert make_context(solver).solve(problem).objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("levels", [(0, 0), (0.1, 0), (0, 0.2)])
@pytest.mark.parametrize("shape", [(12, 9000), (9000, 12), (12, 2000)])
def test_lopsided_problems_are_certified(shape, levels):
    rng = np.random.default_rng(0)
    problem = make_problem(*(rng.normal(size=(size, 2)) for size in shape), None, None, *levels)
    assert_certified(problem, make_context().solve(problem))


def is_feasible_within(problem, costs, limit):
    return solve_full_lp(problem, np.where(costs <= limit, 0, np.inf)) is not None


@pytest.mark.parametrize(
    ("solver", "count", "max_size"),
    [("network_simplex", 200, 9), ("highs", 50, 9), ("network_simplex", 3, 300)],
)
def test_order_inf_finds_the_least_limit_that_allows_a_plan(solver, count, max_size):
    rng = np.random.default_rng(count)
    for _ in range(count):
        problem = make_random_problem(
            rng, max_size, 1 + max_size // 3, [np.inf], has_forbidden_pairs=False
        )
        costs = compute_cost_matrix(problem)
        longest = make_context(solver).solve(problem).objective
        assert is_feasible_within(problem, costs, longest + 1e-9)
        assert not is_feasible_within(problem, costs, longest - 1e-9)
