"""Invariances of fits, and costs that equal a plain Euclidean cost in other coordinates."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from tests.plugins.fit.reference import Case, get_coefficients

LOSSES = ["squared", "huber", "absolute", "epsilon_insensitive", "logistic", "hinge", "poisson"]
TARGET_DEGREES = {"squared": 2, "huber": 2, "absolute": 1, "epsilon_insensitive": 1, "poisson": 1}


@settings(max_examples=30, deadline=None)
@given(
    loss=st.sampled_from([*LOSSES, "gamma", "multinomial"]),
    log_units=st.lists(st.integers(-6, 6), min_size=4, max_size=4),
    seed=st.integers(0, 100),
)
def test_objective_is_invariant_to_units_and_order(loss, log_units, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 3))
    y = x @ [1, -0.5, 0] + rng.normal(size=40)
    if loss in ("poisson", "gamma"):
        y = np.exp(y / 2)
    elif loss not in TARGET_DEGREES:
        y = np.digitize(y, [-0.5, 0.5]) if loss == "multinomial" else y > 0
    cost = {"order": "inf" if loss in ("poisson", "gamma") else 2}
    ball = {"type": "wasserstein", "radius": 0.1}
    spec = {"task": "fit", "loss": loss, "cost": cost, "ambiguity": ball}
    expected = ambiset.run(spec, (x, y)).values["objective"]
    units, rows = 10.0 ** np.array(log_units), rng.permutation(40)
    if loss in TARGET_DEGREES or loss == "gamma":
        y, expected = y * units[3], expected * units[3] ** TARGET_DEGREES.get(loss, 0)
    result = ambiset.run(spec, (((x + 7) * units[:3])[rows][:, rng.permutation(3)], y[rows]))
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("loss", ["squared", "hinge"])
@pytest.mark.parametrize("kind", ["fixed", "mahalanobis", "standard"])
def test_cost_matches_its_program_in_the_data_units(kind, loss):
    case, radius = Case(loss, rows=30), 0.2
    case.x[:, 1] += case.x[:, 0]
    covariance = np.cov(case.x.T, aweights=case.mass, bias=True)
    deviations = np.sqrt(covariance.diagonal())
    cost, factor = {
        "standard": ({}, np.diag(deviations)),
        "fixed": ({"fixed": ["x1"]}, np.diag(deviations * [1, 0, 1])),
        "mahalanobis": ({"type": "mahalanobis"}, np.linalg.cholesky(covariance).T),
    }[kind]
    slopes, intercept = cp.Variable(3), cp.Variable()
    scores, shift = case.x @ slopes + intercept, radius * cp.norm(factor @ slopes)
    if loss == "squared":
        risk = cp.norm(cp.multiply(np.sqrt(case.mass), case.y - scores)) + shift
    else:
        risk = case.mass @ cp.pos(1 - cp.multiply(case.y, scores)) + shift
    order = 2 if loss == "squared" else 1
    expected = cp.Problem(cp.Minimize(risk)).solve("CLARABEL") ** order
    ball = {"type": "wasserstein", "radius": radius}
    spec = case.make_spec() | {"cost": cost | {"order": order}, "ambiguity": ball}
    result = ambiset.run(spec, data=case.data)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    assert get_coefficients(result)[:-1] == pytest.approx(slopes.value, abs=1e-3)
