"""Numerically hard inputs, on both exact solvers."""

from dataclasses import replace

import numpy as np
import pytest

import ambiset
from ambiset_plugins.algorithms.transport.pricing.tiles import TilePricer
from ambiset_plugins.algorithms.transport.pricing.tree import TreePricer
from tests.plugins.transport.reference import (
    SOLVERS,
    assert_certified,
    compute_cost_matrix,
    make_context,
    make_problem,
    solve_full_lp,
)

each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_size = pytest.mark.parametrize("n", [20, 330])


def draw_samples(n, m=None, dimension=3):
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, dimension)), rng.normal(size=(m or n, dimension))


def solve_and_certify(solver, *arguments, **options):
    problem = make_problem(*arguments, **options)
    solution = make_context(solver).solve(problem)
    assert_certified(problem, solution)
    return solution.objective


def approx_relative(value, rel=1e-9):
    return pytest.approx(value, rel=rel, abs=0)


@each_solver
def test_masses_with_rounding_error(solver):
    for n, m in [(6, 6), (3, 1000), (7, 11)]:
        problem = make_problem(*draw_samples(n, m))
        expected = solve_full_lp(problem, compute_cost_matrix(problem))
        assert solve_and_certify(solver, *draw_samples(n, m)) == approx_relative(expected)


@each_solver
@pytest.mark.parametrize(("n", "level"), [(100, 0.29), (7, 0.1)])
def test_exactly_the_level_is_trimmed(solver, n, level):
    x = np.c_[np.arange(n), np.zeros(n)]
    kept = np.clip(n * (1 - level) - np.arange(n), 0, 1)
    expected = kept @ np.arange(n) ** 2 / kept.sum()
    assert solve_and_certify(solver, x, np.zeros((1, 2)), level=level) == approx_relative(
        expected, 1e-13
    )


@each_solver
def test_rows_without_mass_get_feasible_potentials(solver):
    no_features = np.empty((2, 0))
    problem = replace(
        make_problem(no_features, no_features, [1, 0]), matrix=np.array([[1.0, 2], [0, 0]])
    )
    solution = make_context(solver).solve(problem)
    assert solution.objective == approx_relative(1.5)
    assert_certified(problem, solution)


@each_solver
@each_size
def test_tiny_masses_contribute_their_cost(solver, n):
    x, y = draw_samples(n)
    weights = np.r_[1e-12, 1e-20, np.ones(n - 2)]
    expected = solve_and_certify(solver, x[2:], y)
    assert solve_and_certify(solver, x, y, weights) == approx_relative(expected)
    x[0] = 1e6
    assert solve_and_certify(solver, x, y, weights) == approx_relative(expected + 3 / (n - 2), 1e-5)


@each_solver
@each_size
def test_units_do_not_matter(solver, n):
    x, y = (np.round(points * 1024) / 1024 for points in draw_samples(n))
    expected = solve_and_certify(solver, x, y, level=0.1)
    for factor in (1e-9, 1e60):
        assert solve_and_certify(solver, x * factor, y * factor, level=0.1) == approx_relative(
            expected * factor**2
        )
    assert solve_and_certify(solver, x + 1e9, y + 1e9, level=0.1) == approx_relative(expected)
    column_scales = [1, 1, 1e-12]
    assert solve_and_certify(solver, x * column_scales, y * column_scales) == approx_relative(
        solve_and_certify(solver, x[:, :2], y[:, :2])
    )


@each_solver
@each_size
@pytest.mark.parametrize("magnitude", [1e12, 1e30])
def test_trimmed_outliers_leave_the_rest_at_full_precision(solver, n, magnitude):
    x, y = draw_samples(n)
    for count in (1, n // 10, round(0.29 * n)):
        outliers = magnitude * np.random.default_rng(count).normal(size=(count, 3))
        both = np.r_[outliers, x[count:]], np.r_[y[count:], -outliers]
        inlier_cost = solve_and_certify(solver, x[count:], y[count:])
        level = count / n
        assert solve_and_certify(solver, both[0], y[count:], level=level) == approx_relative(
            inlier_cost, 1e-12
        )
        assert solve_and_certify(
            solver, *both, level=level, reference_level=level
        ) == approx_relative(inlier_cost, 1e-12)


@each_solver
@each_size
def test_distant_balanced_clusters_keep_full_precision(solver, n):
    x, y = (np.round(points * 1024) / 1024 for points in draw_samples(n))
    half = n // 2
    separate_cost = solve_and_certify(solver, x[:half], y[:half]) + solve_and_certify(
        solver, x[half:], y[half:]
    )
    x[half:] += 1e12
    y[half:] += 1e12
    assert solve_and_certify(solver, x, y) == approx_relative(separate_cost / 2)


@each_solver
@each_size
def test_ties_and_equal_samples(solver, n):
    x, y = draw_samples(n)
    assert solve_and_certify(solver, x, x[::-1]) == 0
    assert solve_and_certify(
        solver, np.zeros((n, 2)), np.ones((n + 1, 2)), level=0.3
    ) == approx_relative(2)
    assert solve_and_certify(solver, x.round(), y.round(), norm=1, order=1, level=0.01) > 0
    perturbed = x + 1e-9 * y
    assert solve_and_certify(solver, x, perturbed) == approx_relative(
        ((perturbed - x) ** 2).sum() / n
    )


@each_solver
def test_a_timeout_error_names_time_limit(solver):
    with pytest.raises(ambiset.SolveError, match=r"solver\.time_limit"):
        make_context(solver, time_limit=0.05).solve(
            make_problem(*draw_samples(20_000, dimension=20))
        )


@pytest.mark.parametrize(
    ("pricer", "norm"), [(TilePricer, 1), (TilePricer, 2), (TilePricer, np.inf), (TreePricer, 2)]
)
@pytest.mark.parametrize("order", [1, 2, 3.5])
@pytest.mark.parametrize("shift", [0, 300, 1e7])
def test_screening_never_hides_a_rows_best_arc(pricer, norm, order, shift):
    x, y = draw_samples(500, 400)
    x[250:] += shift
    y[200:] += shift
    x[0] = 1e25
    problem = make_problem(x, y, norm=norm, order=order)
    g = np.random.default_rng(0).normal(size=400)
    limits = np.full(500, np.inf), np.full(400, -np.inf)
    lists = pricer(problem).find_candidates(np.zeros(500), g, 3, limits)
    expected = np.sort(compute_cost_matrix(problem) - g)[:, :3]
    np.testing.assert_allclose(lists.of_rows["reduced_cost"], expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("order", [1, 2, 3.5])
def test_tree_pricing_matches_brute_force_at_optimal_potentials(order):
    x, y = draw_samples(900, 700, dimension=2)
    problem = make_problem(x.round(1), 3 + y @ [[1, 1], [0, 0.1]], order=order)
    f, g = make_context().solve(problem).point.duals
    lists = TreePricer(problem).find_candidates(f, g, 5, (np.full(900, np.inf), np.full(700, 0.01)))
    reduced_costs = compute_cost_matrix(problem) - f[:, None] - g
    expected = np.sort(reduced_costs)[:, :5], np.minimum(np.sort(reduced_costs.T)[:, :5], 0.01)
    for side, expected_side in zip(lists, expected, strict=True):
        np.testing.assert_allclose(side["reduced_cost"], expected_side, atol=1e-11)


@pytest.mark.parametrize(("size", "dimension"), [(3000, 4), (5000, 2)])
def test_the_answer_does_not_depend_on_the_number_of_threads(size, dimension, monkeypatch):
    x, y = draw_samples(size, dimension=dimension)
    problem = make_problem(x.round(2), y.round(2), level=0.05)
    plans = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        plans.append(make_context().solve(problem).point)
    for name in vars(plans[0]):
        np.testing.assert_array_equal(getattr(plans[0], name), getattr(plans[1], name))


@each_solver
def test_any_start_leads_to_the_same_cost(solver):
    x, y = draw_samples(400, 300)
    problem = make_problem(x.round(1), y, level=0.1)
    start = make_context(solver).solve(problem)
    others = [replace(problem, level=level) for level in (0.1, 0.12, 0.07, 0.5)]
    others += [replace(problem, x=x), replace(problem, x=-x), make_problem(x[:200], y)]
    for other in others:
        warm = make_context(solver).solve(other, start)
        assert_certified(other, warm)
