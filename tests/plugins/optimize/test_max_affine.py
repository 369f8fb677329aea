"""Sums of maxima over a Wasserstein ball, against explicit programs."""

import cvxpy as cp
import numpy as np
import pytest

from tests.plugins.optimize.reference import (
    INF,
    check_distribution,
    multiply_out,
    solve_program,
    state_ball_risk,
)
from tests.plugins.optimize.support import NEWSVENDOR, make_ball, make_newsvendor, run_optimize

COSTS = [(1, 1), (2, 2), (INF, INF), (2, 1), (INF, 1), (1, 2), (1, INF), (2, INF), (1.5, 3)]
"""Each is a norm and an order."""


def check_against_reference(
    x, expression, task, state_model, compute_loss, cost, radius, box, tail
):
    (norm, order), (pieces, constraints) = cost, state_model()
    risk, risk_constraints = state_ball_risk(pieces, x, radius, norm, order, box, tail)
    expected = solve_program(risk, constraints + risk_constraints)
    if tail < 1:
        task = task | {"risk": "cvar", "tail": tail}
    arguments = x, expression, make_ball(radius, box), {"norm": norm, "order": order}
    result = run_optimize(*arguments, **task)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    assert (result.guarantee, result.solver["name"]) == ("exact", "cutting_plane")
    if box is None or tail < 1:
        conic = run_optimize(*arguments, "cvxpy", **task)
        assert conic.values["objective"] == pytest.approx(expected, rel=1e-6)
    (decision,) = map(np.array, result.values["variables"].values())
    check_distribution(result, x, lambda row: compute_loss(decision, row), radius, *cost, box, tail)


@pytest.mark.parametrize(("has_box", "tail"), [(False, 1), (True, 0.3)])
@pytest.mark.parametrize("cost", COSTS)
def test_one_maximum(cost, has_box, tail):
    """Both the slopes and the intercepts depend on the decision."""
    rng = np.random.default_rng(COSTS.index(cost))
    x, a, b, c = rng.uniform(-1, 1, (8, 3)), *rng.normal(size=(3, 3, 3))
    box = np.array([[-1.2, -INF, -1.0], [1.1, 1.3, INF]]) if has_box else None
    task = {
        "parameters": {"a": a, "b": b, "c": c},
        "variables": {"w": {"size": 3, "min": -2, "max": 2}},
        "constraints": "sum(w) == 1",
    }

    def state_model():
        w = cp.Variable(3, bounds=[-2, 2])
        pieces = [(a[k] + cp.multiply(b[k], w), c[k] @ w + 5) for k in range(3)]
        return pieces, [cp.sum(w) == 1]

    def compute_loss(w, row):
        return ((a + b * w) @ row + c @ w).max() + 5

    expression = "max((a + b * w) @ x + c @ w) + 5"
    check_against_reference(x, expression, task, state_model, compute_loss, cost, 0.4, box, tail)


@pytest.mark.parametrize(
    ("cost", "has_box", "tail"),
    [
        *[((order, order), True, tail) for order in (1, 2, INF) for tail in (1, 0.4)],
        ((2, 1), False, 1),
        ((1, 2), False, 0.4),
        ((1, INF), True, 1),
    ],
)
def test_maxima_on_disjoint_columns(cost, has_box, tail):
    x, task = make_newsvendor(8, 3, seed=COSTS.index(cost))
    unit_cost, price = task["parameters"].values()
    box = np.array([[0.0] * 3, [100.0] * 3]) if has_box else None

    def state_model():
        order = cp.Variable(3, nonneg=True)
        maxima = [
            [(cp.Constant(np.zeros(3)), -price[j] * order[j]), (-price * np.eye(3)[j], 0)]
            for j in range(3)
        ]
        return multiply_out([*maxima, [(cp.Constant(np.zeros(3)), unit_cost @ order)]]), [
            unit_cost @ order <= 180
        ]

    def compute_loss(order, row):
        return unit_cost @ order - price @ np.minimum(order, row)

    check_against_reference(x, NEWSVENDOR, task, state_model, compute_loss, cost, 8, box, tail)


@pytest.mark.parametrize("cost", [(1, 1), (2, 2), (INF, 1)])
def test_nested_maxima_that_share_columns(cost):
    x = np.random.default_rng(3).uniform(1, 9, (8, 3))
    box = np.array([[0.0] * 3, [10.0] * 3])
    expression = (
        "maximum(maximum(x[0] - s[0], 0) + x[1] - s[1], 0) + 2 * abs(x[1] + x[2] - sum(s)) + x2"
    )

    def state_model():
        s, (e0, e1, e2), zero = cp.Variable(2, nonneg=True), np.eye(3), cp.Constant(np.zeros(3))
        waiting = [(zero, 0), (e1, -s[1]), (e0 + e1, -cp.sum(s))]
        deviation = [(sign * (e1 + e2), -sign * cp.sum(s)) for sign in (-2, 2)]
        return multiply_out([waiting, deviation, [(zero + e2, 0)]]), []

    def compute_loss(s, row):
        waiting = max(max(row[0] - s[0], 0) + row[1] - s[1], 0)
        return waiting + 2 * abs(row[1] + row[2] - s.sum()) + row[2]

    task = {"variables": {"s": {"size": 2, "min": 0}}}
    check_against_reference(x, expression, task, state_model, compute_loss, cost, 1.5, box, 1)
