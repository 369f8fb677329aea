"""The largest probability of an event, against projections and a linear program."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import ambiset

INF = float("inf")
X = np.random.default_rng(0).uniform(0, 100, (10, 2))
DATA = {"bread": X[:, 0], "milk": X[:, 1]}
EVENTS = ["bread + 2 * milk >= 270", "abs(bread - 50) >= 49"]
SLOPES, LIMITS = np.array([[1, 2], [1, 0], [-1, 0]]), np.array([270, 99, -1])


def run_event(event, ambiguity, cost=None, data=DATA):
    spec = {"task": {"type": "worst_case", "event": event}, "ambiguity": ambiguity, "cost": cost}
    return ambiset.run(spec, data=data)


def compute_distances(norm, has_box):
    distances = []
    for slope, limit in zip(SLOPES, LIMITS, strict=True):
        points = cp.Variable(X.shape, bounds=[0, 100] if has_box else None)
        lengths = cp.norm(points - X, norm, axis=1)
        cp.Problem(cp.Minimize(cp.sum(lengths)), [points @ slope >= limit]).solve("CLARABEL")
        distances.append(lengths.value)
    return np.min(distances, axis=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:cvxpy")
@pytest.mark.parametrize(("has_box", "level"), [(False, 0), (True, 0), (True, 0.25)])
@pytest.mark.parametrize(("norm", "order"), [(1, 1), (2, 2), (INF, INF)])
def test_probability_matches_the_knapsack_program(norm, order, has_box, level):
    distances = compute_distances(norm, has_box) / 8
    costs = 1e9 * (distances > 1) if order == INF else distances**order
    expected = -linprog(
        -np.ones(10), [costs, np.ones(10)], [1, 1], bounds=(0, 0.1 / (1 - level))
    ).fun
    ambiguity = {"type": "wasserstein", "radius": 8}
    if has_box:
        ambiguity["bounds"] = {"bread": [0, 100], "milk": [0, 100]}
    if level:
        ambiguity = {"type": "trimming", "level": level, "then": ambiguity}
    result = run_event(EVENTS, ambiguity, {"norm": norm, "order": order})
    table = result.tables["distribution"]
    is_inside = (table.select("bread", "milk").to_numpy() @ SLOPES.T >= LIMITS).any(axis=1)
    assert 0 < expected < 1
    assert result.values["worst_case"] == pytest.approx(expected, rel=1e-6)
    assert table["mass"].to_numpy() @ is_inside == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("comparison", "expected"), [(">=", 1), (">", 0)])
def test_a_boundary_on_a_bound_is_reachable_only_if_closed(comparison, expected):
    ball = {"type": "wasserstein", "radius": 500, "bounds": {"bread": [0, 100]}}
    assert run_event(f"bread {comparison} 100", ball).values["worst_case"] == pytest.approx(
        expected
    )


def test_an_event_over_a_reweighting_set():
    values = run_event(
        "a >= 0.3", {"type": "total_variation", "radius": 0.1}, data={"a": [0.1 + 0.2, 0, 0, 0]}
    ).values
    assert (values["empirical_risk"], values["worst_case"]) == pytest.approx((0.25, 0.35))


@pytest.mark.parametrize(
    ("event", "message_pattern"),
    [
        ("min(x) >= 3", r"`min\(x\)` at character 1.*intersection"),
        ("1 <= bread <= 3", "one inequality"),
        ("bread == 3", "must compare with"),
        ("bred >= 3", "did you mean 'bread'"),
    ],
)
def test_invalid_events_raise(event, message_pattern):
    with pytest.raises(ambiset.SpecError, match=message_pattern):
        run_event(event, None)
