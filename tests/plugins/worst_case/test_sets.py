"""Worst cases over every kind of set, their verification, and their invariances."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from ambiset.problems.worst_case import Stress
from ambiset_plugins.solvers.price_search import PriceSearch

RNG = np.random.default_rng(0)
LOSSES = RNG.gamma(2, 1, 20)
X = RNG.uniform(-1, 1, (20, 2))
DATA = {"a": X[:, 0], "b": X[:, 1], "y": X @ [1, -2] + RNG.normal(0, 1, 20)}
MODEL_SPEC = {
    "task": {"type": "worst_case", "coefficients": {"a": 1, "b": -2}},
    "data": {"target": "y"},
    "loss": "absolute",
}
CHI_SQUARE = {"type": "chi_square", "radius": 0.5}


def run_losses(ambiguity, **columns):
    spec = {"task": {"type": "worst_case", "losses": "l"}, "ambiguity": ambiguity}
    return ambiset.run(spec, data={"l": LOSSES, **columns})


@pytest.mark.parametrize("level", [0, 0.25])
def test_reweighting_matches_a_joint_program_over_trimmings_and_weights(level):
    weights, trimming = cp.Variable(20, nonneg=True), cp.Variable(20, nonneg=True)
    divergence = sum(cp.quad_over_lin(weights[i] - trimming[i], trimming[i]) for i in range(20))
    constraints = [cp.sum(weights) == 1, cp.sum(trimming) == 1, divergence <= 0.5]
    constraints.append(trimming <= 1 / 20 / (1 - level))
    expected = cp.Problem(cp.Maximize(LOSSES @ weights), constraints).solve("CLARABEL")
    ambiguity = {"type": "trimming", "level": level, "then": CHI_SQUARE} if level else CHI_SQUARE
    result = run_losses(ambiguity)
    table = result.tables["distribution"]
    assert result.values["worst_case"] == pytest.approx(expected, rel=1e-6)
    assert table["mass"].to_numpy() @ LOSSES[table["row"] - 1] == pytest.approx(expected, rel=1e-6)
    assert "mass after" in str(result)


def test_groups_give_the_worst_group():
    groups = np.array(["north", "south"])[np.arange(20) % 2]
    result = run_losses({"type": "groups", "column": "region"}, region=groups)
    expected = max(LOSSES[::2].mean(), LOSSES[1::2].mean())
    assert result.values["worst_case"] == pytest.approx(expected)
    assert result.values["moved_mass"] == pytest.approx(0.5)


@pytest.mark.parametrize("ambiguity", [CHI_SQUARE, {"type": "trimming", "level": 0.1}])
def test_only_a_transport_ball_has_a_sensitivity(ambiguity):
    result = ambiset.run(MODEL_SPEC | {"ambiguity": ambiguity}, data=DATA)
    assert result.values["sensitivity"] is None


def make_stress(step=(0.0, 0.0), target_change=0.0):
    ones = np.ones(20)
    return Stress(np.arange(20), ones / 20, None, ones, np.array(step), target_change * ones)


BALL = {"type": "wasserstein", "radius": 0.5}
POINT_MASS = Stress(np.array([0]), np.array([1.0]))


@pytest.mark.parametrize(
    ("ambiguity", "stress"),
    [
        (None, POINT_MASS),
        (CHI_SQUARE, POINT_MASS),
        (CHI_SQUARE, make_stress((0.01, 0))),
        ({"type": "trimming", "level": 0.5}, POINT_MASS),
        (BALL, POINT_MASS),
        (BALL, make_stress((0.501, 0))),
        (BALL, make_stress((0, 0.01))),
        (BALL, make_stress(target_change=0.01)),
        (BALL | {"bounds": {"a": [-1, 1]}}, make_stress((0.4, 0))),
    ],
)
def test_a_distribution_outside_the_set_is_rejected(ambiguity, stress, monkeypatch):
    def solve(self, problem, context, start=None):
        value = problem.compute_mean_loss(stress)
        return ambiset.Solution(stress, value, value)

    monkeypatch.setattr(PriceSearch, "solve", solve)
    spec = MODEL_SPEC | {"cost": {"scale": "none", "fixed": ["b"]}, "ambiguity": ambiguity}
    with pytest.raises(ambiset.SolveError, match="distribution is outside"):
        ambiset.run(spec, data=DATA)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(-8, 8), st.permutations(range(20)), st.sampled_from([BALL, CHI_SQUARE]))
def test_units_and_order_do_not_change_the_worst_case(exponent, rows, ambiguity):
    unit, spec = 10.0**exponent, MODEL_SPEC | {"ambiguity": ambiguity}
    expected = ambiset.run(spec, data=DATA).values["worst_case"]
    data = {"y": DATA["y"][rows], "b": DATA["b"][rows], "a": unit * DATA["a"][rows]}
    spec["task"] = {"type": "worst_case", "coefficients": {"a": 1 / unit, "b": -2}}
    assert ambiset.run(spec, data=data).values["worst_case"] == pytest.approx(expected, rel=1e-9)


def test_a_poisson_model_at_order_inf_moves_each_row_to_its_worse_end():
    y, scores = np.arange(20) % 4 + 1.0, X @ [1, -2]
    shifted = scores + 0.1 * 5**0.5 * np.array([[-1], [1]])
    expected = (2 * (y * (np.log(y) - shifted) - y + np.exp(shifted))).max(axis=0).mean()
    spec = MODEL_SPEC | {"loss": "poisson", "cost": {"order": "inf", "scale": "none"}}
    result = ambiset.run(spec | {"ambiguity": BALL | {"radius": 0.1}}, data=DATA | {"y": y})
    assert result.values["worst_case"] == pytest.approx(expected)
