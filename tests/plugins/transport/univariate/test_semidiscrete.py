import math
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, optimize

from ambiset import Distribution, Metric, SpecError
from ambiset.problems.semidiscrete import SemidiscreteProblem
from ambiset_plugins.costs.norm import Norm
from tests.plugins.transport.univariate.support import make_transport_problem, solve_on_line

DISTRIBUTIONS = [
    {"distribution": "normal", "mean": 0.5, "sd": 2},
    {"distribution": "laplace", "loc": -1},
    {"distribution": "gamma", "a": 0.7, "scale": 2},
    {"distribution": "t", "df": 4},
    {"distribution": "uniform", "loc": -2, "scale": 5},
]


def make_semidiscrete_problem(x, distribution, level=0.0, order=2.0, mass=None, scale=1.0):
    mass = np.ones(len(x)) if mass is None else mass
    metric = Metric(Norm(order=order), np.array([scale]), np.array([True]))
    points = np.asarray(x, float)[:, None]
    return SemidiscreteProblem(
        points, mass / mass.sum(), Distribution(**distribution), metric, level
    )


@pytest.mark.parametrize("order", [1, 1.5, 2])
@pytest.mark.parametrize(
    "distribution", DISTRIBUTIONS, ids=lambda distribution: distribution["distribution"]
)
def test_the_cost_is_the_integral_over_the_density(distribution, order):
    x, frozen = [-1.0, 0.3, 4.0], Distribution(**distribution).law()
    cuts = frozen.ppf([0, 1 / 3, 2 / 3, 1])
    expected = sum(
        integrate.quad(
            lambda y, point=point: abs(point - y) ** order * frozen.pdf(y), a, b, epsrel=1e-11
        )[0]
        for point, cell in zip(x, pairwise(cuts), strict=True)
        for a, b in pairwise(np.unique(np.clip([-np.inf, point, -1, np.inf], *cell)))
    )
    assert solve_on_line(
        make_semidiscrete_problem(x, distribution, order=order)
    ).objective == pytest.approx(expected, rel=2e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(
    "distribution", DISTRIBUTIONS, ids=lambda distribution: distribution["distribution"]
)
def test_no_other_trimming_does_better(distribution, order):
    rng = np.random.default_rng(0)
    x, mass = rng.normal(0, 3, 40).round(0), rng.integers(0, 4, 40)
    problem = make_semidiscrete_problem(x, distribution, 0.3, order, mass)
    solution = solve_on_line(problem)
    fine = problem.reference.law().ppf((np.arange(20_000) + 0.5) / 20_000)
    discretized = make_transport_problem(x, fine, mass, None, 0.3, 0, order)
    discretized_cost = problem.line_cost(discretized.kept(solve_on_line(discretized).point)[0])
    assert solution.objective * (1 - 1e-10) <= discretized_cost <= solution.objective * (1 + 1e-3)


def test_potentials_cut_the_line_into_the_kept_masses():
    x = np.r_[np.random.default_rng(1).normal(1, 3, 30), 40]
    problem = make_semidiscrete_problem(x, DISTRIBUTIONS[0], 0.2, scale=3.0)
    point = solve_on_line(problem).point
    y = problem.reference.law().ppf((np.arange(100_000) + 0.5) / 100_000)
    owners = (((x[:, None] - y) / 3) ** 2 - point.potentials[:, None]).argmin(axis=0)
    assert np.bincount(owners, minlength=31) / len(y) == pytest.approx(point.kept, abs=2e-5)


def test_one_point_and_very_heavy_tails_have_closed_forms():
    assert solve_on_line(
        make_semidiscrete_problem([3.0], DISTRIBUTIONS[0])
    ).objective == pytest.approx(2.5**2 + 4, rel=1e-11)
    heavy = {"distribution": "pareto", "b": 2.2}
    assert solve_on_line(make_semidiscrete_problem([0.0], heavy)).objective == pytest.approx(
        2.2 / 0.2, rel=1e-9
    )


@pytest.mark.parametrize("magnitude", [[1e12], [-1e12], [-1e12, 1e13]])
def test_trimmed_outliers_keep_full_precision(magnitude):
    x = np.random.default_rng(2).normal(size=99)
    solution = solve_on_line(
        make_semidiscrete_problem(
            np.r_[x, magnitude], DISTRIBUTIONS[0], len(magnitude) / (99 + len(magnitude))
        )
    )
    assert solution.objective == pytest.approx(
        solve_on_line(make_semidiscrete_problem(x, DISTRIBUTIONS[0])).objective, rel=1e-11
    )


@pytest.mark.parametrize("level", [0, 1e-4, 0.05])
def test_a_large_sample_matches_a_discretized_distribution(level):
    x = np.random.default_rng(3).normal(0.5, 2, 50_000)
    problem = make_semidiscrete_problem(x, DISTRIBUTIONS[0], level)
    quantiles = problem.reference.law().ppf((np.arange(500_000) + 0.5) / 500_000)
    discretized = solve_on_line(make_transport_problem(x, quantiles, level=level))
    distance = solve_on_line(problem).objective ** 0.5
    # The discretized distribution is within 0.0011 of the continuous one.
    assert distance == pytest.approx(discretized.objective**0.5, abs=0.0011)


def test_order_inf_on_a_bounded_distribution():
    uniform = {"distribution": "uniform"}
    assert solve_on_line(
        make_semidiscrete_problem([0.1, 0.5], uniform, order=math.inf)
    ).objective == pytest.approx(0.5)
    best = optimize.minimize_scalar(lambda h: max(0.2, abs(h - 0.2), abs(0.9 - h)), bounds=(0, 1))
    solution = solve_on_line(make_semidiscrete_problem([0.2, 0.9, 7], uniform, 0.5, math.inf))
    assert solution.objective == pytest.approx(best.fun, rel=1e-4)


@pytest.mark.parametrize(
    ("distribution", "order"),
    [
        ({"distribution": "cauchy"}, 1),
        ({"distribution": "t", "df": 2}, 2),
        (DISTRIBUTIONS[0], math.inf),
    ],
)
def test_an_infinite_cost_is_refused(distribution, order):
    with pytest.raises(SpecError, match=r"cost\.order"):
        solve_on_line(make_semidiscrete_problem([0.0, 1.0], distribution, order=order))
