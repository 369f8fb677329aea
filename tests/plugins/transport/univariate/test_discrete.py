import math
from dataclasses import replace

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ambiset import SolveError
from ambiset.problems.matchings import MatchingsProblem
from ambiset_plugins.costs.norm import Norm
from tests.plugins.transport.reference import assert_certified, make_context
from tests.plugins.transport.univariate.support import (
    make_transport_problem,
    solve_on_line,
    solve_reference_lp,
)


@st.composite
def small_problems(draw, orders):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def draw_side():
        size = rng.integers(1, 16)
        points = rng.normal(rng.normal(), rng.exponential(2), size)
        weights = [np.ones(size), rng.integers(0, 4, size), 0.001 + rng.random(size) ** 3]
        mass = weights[rng.integers(3)] + np.eye(size)[0]
        level = [0, 0.25, 0.5, 0.95 * rng.random()][rng.integers(4)]
        return points.round(rng.choice([0, 1, 9])), mass, level

    (x, p, level), (y, q, reference_level) = draw_side(), draw_side()
    return make_transport_problem(x, y, p, q, level, reference_level, rng.choice(orders))


@settings(max_examples=600)
@given(small_problems([1, 1.5, 2, 3]))
def test_agrees_with_the_lp_and_has_feasible_potentials(problem):
    solution, costs = solve_on_line(problem), problem.block(slice(None))
    assert solution.objective == pytest.approx(
        solve_reference_lp(problem, costs), rel=1e-9, abs=1e-9
    )
    slack = costs - solution.point.potentials[:, None] - solution.point.reference_potentials
    assert slack.min() >= -1e-12 * (1 + costs.max())


@settings(max_examples=250)
@given(small_problems([math.inf]))
def test_no_plan_has_a_shorter_longest_move(problem):
    longest, lengths = solve_on_line(problem).objective, problem.block(slice(None))
    assert solve_reference_lp(problem, 1.0 * (lengths > longest * (1 + 1e-12))) < 1e-12
    assert solve_reference_lp(problem, 1.0 * (lengths >= longest * (1 - 1e-12))) > 1e-12


@pytest.mark.parametrize(
    ("levels", "cost"), [((0, 0), 12.25), ((0.25, 0), 0.5), ((0.25, 0.25), 0), ((0.1, 0.1), 49 / 6)]
)
def test_worked_example(levels, cost):
    problem = make_transport_problem([0, 1, 2, 10], [0, 1, 2, 3], None, None, *levels)
    assert solve_on_line(problem).objective == pytest.approx(cost, abs=1e-14)


@pytest.mark.parametrize("levels", [(0.1, 0), (0, 0.3), (0.1, 0.2), (0.02, 0.02)])
def test_agrees_with_pot_on_hundreds_of_weighted_rows(levels):
    rng = np.random.default_rng(0)
    x, y = rng.standard_t(3, 300), rng.normal(0.4, 1.2, 220)
    problem = make_transport_problem(x, y, rng.random(300), rng.random(220), *levels)
    p, q = problem.mass / (1 - levels[0]), problem.reference_mass / (1 - levels[1])
    mass = min(1, p.sum(), q.sum())
    expected = ot.partial.partial_wasserstein2(p, q, problem.block(slice(None)), mass)
    assert solve_on_line(problem).objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("levels", [(0, 0), (0.1, 0), (0.1, 0.1), (0.003, 0.002)])
def test_large_problems_are_certified(levels, order):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=1500), rng.normal(0.2, 1, 1001)
    problem = make_transport_problem(x, y, rng.random(len(x)), None, *levels, order)
    solution = solve_on_line(problem)
    if order == math.inf:
        expected = make_context("network_simplex").solve(problem).objective
        assert solution.objective == pytest.approx(expected, rel=1e-12)
    else:
        assert_certified(problem, solution)


@pytest.mark.parametrize("order", [2, math.inf])
@pytest.mark.parametrize("magnitude", [1e12, -1e12, 1e30])
@pytest.mark.parametrize("sides", ["data", "reference", "both"])
def test_trimmed_outliers_keep_full_precision(sides, magnitude, order):
    x, y = np.random.default_rng(2).normal(size=(2, 71))
    expected = solve_on_line(make_transport_problem(x, y, order=order)).objective
    outliers = magnitude * np.linspace(1, 2, 29)
    x, level = (x, 0) if sides == "reference" else (np.r_[x, outliers], 0.29)
    y, reference_level = (y, 0) if sides == "data" else (np.r_[y, -outliers], 0.29)
    solution = solve_on_line(
        make_transport_problem(x, y, None, None, level, reference_level, order)
    )
    assert solution.objective == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("magnitude", [1e6, -1e12, 1e30])
@pytest.mark.parametrize("reference_level", [0, 0.02, 0.3])
def test_untrimmed_outliers_determine_the_cost(magnitude, reference_level):
    x, y = np.random.default_rng(5).normal(size=(2, 100))
    x[:10] = magnitude
    solution = solve_on_line(make_transport_problem(x, y, None, None, 0.04, reference_level))
    assert solution.objective == pytest.approx(0.06 / 0.96 * magnitude**2, rel=1e-5)


def test_part_of_a_row_is_trimmed():
    problem = make_transport_problem([0] * 6 + [1], [0], level=0.1)
    assert solve_on_line(problem).objective == pytest.approx((1 / 7 - 0.1) / 0.9, rel=1e-13)


@pytest.mark.parametrize("levels", [(0, 0), (0.2, 0), (0.2, 0.1)])
def test_units_and_ties(levels):
    rng = np.random.default_rng(3)
    x, y = rng.integers(0, 9, 1000), rng.integers(3, 20, 3)

    def compute_cost(x, y):
        return solve_on_line(make_transport_problem(x, y, None, None, *levels)).objective

    assert compute_cost(x * 1e-9, y * 1e-9) == pytest.approx(
        compute_cost(x, y) * 1e-18, rel=1e-12, abs=0
    )
    assert compute_cost(x + 1e9, y + 1e9) == pytest.approx(compute_cost(x, y), rel=1e-12)
    assert compute_cost(x, x[::-1]) == 0


def test_costs_beyond_floats_are_refused():
    with pytest.raises(SolveError, match=r"cost\.order"):
        solve_on_line(make_transport_problem([0, 1e9], [1, 2], order=50))


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
def test_a_batch_equals_its_members(order):
    rng = np.random.default_rng(4)
    x, y = np.sort(rng.normal(size=(5, 9))), np.sort(rng.normal(size=(1, 6)))
    p, q = rng.multinomial(7, np.full(9, 1 / 9), 5) / 7, np.full((1, 6), 1 / 6)
    individual_costs = [
        solve_on_line(make_transport_problem(x[k], y[0], p[k], order=order)).objective
        for k in range(5)
    ]
    assert solve_on_line(MatchingsProblem(x, p, y, q, Norm(order=order))).point == pytest.approx(
        individual_costs
    )


@settings(max_examples=200)
@given(
    small_problems([1, 2, 3]), small_problems([1, 2, math.inf]), st.sampled_from([1e-30, 1, 1e30])
)
def test_any_start_leads_to_the_same_cost(problem, other, stretch):
    start = solve_on_line(replace(other, x=stretch * other.x, y=stretch * other.y))
    expected = solve_reference_lp(problem, problem.block(slice(None)))
    assert solve_on_line(problem, start).objective == pytest.approx(expected, rel=1e-9, abs=1e-9)
