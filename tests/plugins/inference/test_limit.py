import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import ambiset
from ambiset.runner import prepare_run
from ambiset.spec.document import Document
from ambiset_plugins.statistics.inference.chi_square import ChiSquareSum
from ambiset_plugins.statistics.inference.score import Score
from ambiset_plugins.statistics.inference.score_norm import ScoreProfileNorm
from tests.plugins.inference.support import make_linear_data


@pytest.mark.parametrize("dimension", [1, 2, 7, 500])
@pytest.mark.parametrize("level", [0.001, 0.5, 0.95, 1 - 1e-9])
def test_equal_weights_give_chi_square(dimension, level):
    distribution, expected = (
        ChiSquareSum(np.full(dimension, 3.0)),
        3 * stats.chi2.ppf(level, dimension),
    )
    assert distribution.compute_quantile(level) == pytest.approx(expected, rel=1e-8)
    assert distribution.compute_tail(3 * expected) == pytest.approx(
        stats.chi2.sf(expected, dimension), rel=1e-7
    )


@settings(max_examples=25)
@given(st.floats(1e-4, 1), st.integers(2, 40), st.floats(0.05, 5))
def test_unequal_weights_match_a_convolution(weight, copies, ratio):
    value = ratio * (1 + weight * copies)
    expected = integrate.quad(
        lambda p: stats.chi2.sf(value - weight * stats.chi2.ppf(p, copies), 1), 0, 1, epsabs=1e-5
    )[0]
    distribution = ChiSquareSum(np.r_[1.0, np.full(copies, weight)])
    assert distribution.compute_tail(value) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("norm", "order"), [(1, 2), ("inf", 2), (3, 2), (2, "inf")])
def test_the_conjugate_matches_a_conic_program(norm, order):
    x, y = make_linear_data(80, (1.0, 0.0, -0.3, 0.0))
    spec = {"task": "fit", "loss": "squared", "cost": {"norm": norm, "order": order}}
    problem = prepare_run(Document.open(spec), ambiset.load_registry(), (x, y)).problem
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    theta = np.linalg.lstsq(z, y - y.mean())[0]
    score = Score.from_design(problem.design, problem.loss, np.append(theta, 0.0))
    profile_norm = ScoreProfileNorm(score, score.build_slope_basis())
    errors, expected = np.random.default_rng(1).normal(size=(5, 4)), []
    for error in errors:
        xi = cp.Variable(4)
        rows = 2 * cp.outer(z @ theta - y + y.mean(), xi) + 2 * cp.outer(z @ xi, theta)
        norms = cp.hstack(
            [cp.norm(row, ambiset.compute_conjugate_exponent(float(norm))) for row in rows]
        )
        power = ambiset.compute_conjugate_exponent(float(order))
        primal_norm = cp.norm(norms, power) / 80 ** (1 / power)
        expected.append(1 / cp.Problem(cp.Minimize(primal_norm), [xi @ error == 1]).solve())
    assert [profile_norm.compute_dual_norm(error) for error in errors] == pytest.approx(
        expected, rel=1e-3
    )
    assert profile_norm.estimate_dual_norms(errors) == pytest.approx(expected, rel=0.015)
