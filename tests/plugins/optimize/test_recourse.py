"""Two-stage problems, against the extensive form with a copy of the recourse for each corner."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

from ambiset_plugins.algorithms.decisions import corners, dual_simplex
from tests.plugins.optimize.reference import INF, check_distribution, solve_program
from tests.plugins.optimize.support import make_ball, run_optimize

LOT_SIZING = "holding @ stock + sum(route * ship) + 30 * sum(short)"
BALANCE = "stock + sum(ship, axis=0) - sum(ship, axis=1) + short >= x"
NORM_1 = {"norm": 1, "order": 1}


def make_lot_sizing(seed=0, max_short=INF, integer=False):
    rng = np.random.default_rng(seed)
    return rng.uniform(2, 18, (5, 3)), {
        "parameters": {"holding": rng.uniform(5, 12, 3), "route": rng.uniform(1, 9, (3, 3))},
        "variables": {"stock": {"size": 3, "min": 0, "max": 25, "integer": integer}},
        "recourse": {
            "ship": {"size": [3, 3], "min": 0, "max": 6},
            "short": {"size": 3, "min": 0, "max": max_short},
        },
        "constraints": [BALANCE],
    }


def state_second_stage(task, stock, points):
    """Return the second-stage cost at each of `points`, and its constraints."""
    ship = cp.Variable((len(points), 9), bounds=[0, 6])
    short = cp.Variable(points.shape, bounds=[0, task["recourse"]["short"]["max"]])
    flows = np.kron(np.ones((3, 1)), np.eye(3)) - np.kron(np.eye(3), np.ones((3, 1)))
    costs = ship @ task["parameters"]["route"].ravel() + 30 * cp.sum(short, axis=1)
    return costs, [cp.outer(np.ones(len(points)), stock) + ship @ flows + short >= points]


def solve_extensive_form(task, x, list_moves, radius, tail=1):
    """`list_moves` gives a row's candidate points, and their costs."""
    stock = cp.Variable(3, bounds=[0, 25], integer=task["variables"]["stock"]["integer"])
    multiplier, threshold, terms = cp.Variable(nonneg=True), cp.Variable(), cp.Variable(len(x))
    points, distances = map(np.concatenate, zip(*map(list_moves, x), strict=True))
    costs, constraints = state_second_stage(task, stock, points)
    rows = np.arange(len(x)).repeat(len(points) // len(x))
    constraints.append(costs - multiplier * distances - threshold <= terms[rows])
    constraints.append(threshold == 0 if tail == 1 else terms >= 0)
    risk = threshold + (radius * multiplier + cp.mean(terms)) / tail
    return solve_program(task["parameters"]["holding"] @ stock + risk, constraints)


def list_box_corners(row):
    points = np.array(list(itertools.product(*[(0, value, 20) for value in row])))
    return points, np.abs(points - row).sum(axis=1)


def make_loss_function(task, result):
    stock = np.array(result.values["variables"]["stock"])
    flows = np.kron(np.ones((1, 3)), np.eye(3)) - np.kron(np.eye(3), np.ones((1, 3)))
    costs = np.append(task["parameters"]["route"], [30] * 3)
    bounds = [(0, 6)] * 9 + [(0, task["recourse"]["short"]["max"])] * 3

    def compute_loss(row):
        second_stage = linprog(costs, -np.hstack([flows, np.eye(3)]), stock - row, bounds=bounds)
        return task["parameters"]["holding"] @ stock + second_stage.fun

    return compute_loss


BOX = np.array([[0.0] * 3, [20.0] * 3])


@pytest.mark.parametrize(
    ("radius", "tail", "options"),
    [
        (1, 1, {}),
        (6, 1, {"seed": 1}),
        (2, 0.4, {"seed": 2}),
        (3, 1, {"seed": 3, "max_short": 1}),
        (3, 1, {"seed": 4, "integer": True}),
    ],
)
def test_order_one_within_bounds(radius, tail, options):
    x, task = make_lot_sizing(**options)
    expected = solve_extensive_form(task, x, list_box_corners, radius, tail)
    result = run_optimize(
        x, LOT_SIZING, make_ball(radius, BOX), NORM_1, risk="cvar", tail=tail, **task
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    check_distribution(result, x, make_loss_function(task, result), radius, 1, 1, BOX, tail)


@pytest.mark.parametrize(("order", "box"), [(1, None), (1, BOX), (INF, None)])
def test_cvxpy_agrees(order, box):
    x, task = make_lot_sizing(seed=6)
    arguments = x, LOT_SIZING, make_ball(5, box), {"norm": 1, "order": order}
    expected = run_optimize(*arguments, "cutting_plane", **task).values["objective"]
    assert run_optimize(*arguments, "cvxpy", **task).values["objective"] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["enumeration", "integer_program", "highs"])
def test_each_exact_method_alone_finds_the_worst_corners(method, monkeypatch):
    monkeypatch.setattr(corners.CornerSearch, "_search_locally", lambda *_: None)
    if method == "integer_program":
        monkeypatch.setattr(corners, "_MAX_PREFERRED_CORNER_COUNT", 0)
    if method == "highs":
        monkeypatch.setattr(dual_simplex, "_MAX_BATCHED_ROWS", 0)
    x, task = make_lot_sizing(seed=5, max_short=2 if method == "highs" else INF)
    result = run_optimize(x, LOT_SIZING, make_ball(7, BOX), NORM_1, **task)
    expected = solve_extensive_form(task, x, list_box_corners, 7)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_order_one_without_bounds_adds_the_steepest_slope():
    x, task = make_lot_sizing()
    expected = solve_extensive_form(task, x, lambda row: (row[None], [0]), 0) + 2 * 30
    result = run_optimize(x, LOT_SIZING, make_ball(2), NORM_1, **task)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    check_distribution(result, x, make_loss_function(task, result), 2, 1, 1)


@pytest.mark.parametrize("max_short", [INF, 0])
def test_order_inf(max_short):
    x, task = make_lot_sizing(max_short=max_short)
    moves = 3 * np.vstack([np.eye(3), -np.eye(3)])
    expected = solve_extensive_form(task, x, lambda row: (row + moves, np.zeros(6)), 0)
    result = run_optimize(x, LOT_SIZING, make_ball(3), {"norm": 1, "order": INF}, **task)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    check_distribution(result, x, make_loss_function(task, result), 3, 1, INF)


def test_a_sum_with_many_pieces_is_solved_as_recourse():
    """The 2¹¹ pieces share columns, and the steepest slope is 2, in any column but the ends."""
    x = np.random.default_rng(0).uniform(0, 10, (9, 12))
    level = cp.Variable(11)
    deviations = cp.abs(x[:, 1:] + x[:, :-1] - cp.outer(np.ones(9), level))
    expected = solve_program(cp.sum(deviations) / 9, []) + 2 * 0.5
    variables = {"level": {"size": 11}}
    expression = "sum(abs(x[1:] + x[:-1] - level))"
    result = run_optimize(x, expression, make_ball(0.5), NORM_1, variables=variables)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_a_yield_that_multiplies_the_decision():
    """The data enter as x @ area, so the steepest slope depends on the decision."""
    x = np.random.default_rng(0).uniform(1, 3, (7, 2))
    area, bought = cp.Variable(2, nonneg=True), cp.Variable(7, nonneg=True)
    risk = area @ [3, 4] + 5 * cp.mean(bought) + 0.1 * 5 * cp.max(area)
    expected = solve_program(risk, [x @ area + bought >= 20])
    result = run_optimize(
        x,
        "[3, 4] @ area + 5 * bought",
        make_ball(0.1),
        NORM_1,
        variables={"area": {"size": 2, "min": 0}},
        recourse={"bought": {"min": 0}},
        constraints="x @ area + bought >= 20",
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_batched_simplex_matches_highs(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-1, 2, (6, 9)).astype(float)  # small integers make it degenerate
    matrix[0] = -np.abs(matrix[0])
    costs = rng.integers(0, 2, 6) @ matrix + rng.integers(0, 3, 9)
    right_sides = rng.integers(-4, 3, (15, 6)).astype(float)
    solutions = dual_simplex.ParametricProgram(matrix, costs).solve(right_sides)
    for right_side, duals, ray in zip(right_sides, solutions.duals, solutions.rays, strict=True):
        expected = linprog(costs, -matrix, -right_side)
        if expected.status == 0:
            assert not ray.any() and duals @ right_side == pytest.approx(expected.fun, abs=1e-9)
        else:
            assert ray @ right_side > 0 and (ray @ matrix).max() < 1e-9 and ray.min() > -1e-9


@pytest.mark.parametrize("radius", [0.5, 6])
def test_recourse_with_maxima_equalities_and_free_variables(radius):
    x = np.random.default_rng(1).uniform(2, 18, (4, 3))
    points, distances = map(np.concatenate, zip(*map(list_box_corners, x), strict=True))
    capacity, multiplier, terms = cp.Variable(nonneg=True), cp.Variable(nonneg=True), cp.Variable(4)
    sold, rest = cp.Variable(len(points), bounds=[-3, 15]), cp.Variable(len(points))
    losses = 1.5 * cp.abs(rest - points[:, 0]) - 2 * sold + 3 * cp.pos(points[:, 2] - capacity)
    constraints = [sold + rest == points[:, 1], cp.abs(sold - 1) <= capacity]
    constraints.append(
        losses - points[:, 0] - multiplier * distances <= terms[np.arange(108) // 27]
    )
    expected = solve_program(2 * capacity + radius * multiplier + cp.mean(terms), constraints)
    result = run_optimize(
        x,
        "2 * capacity + 1.5 * abs(rest - x0) - 2 * sold + 3 * maximum(x2 - capacity, 0) - x0",
        make_ball(radius, BOX),
        NORM_1,
        variables={"capacity": {"min": 0}},
        recourse={"sold": {"min": -3, "max": 15}, "rest": {}},
        constraints=["sold + rest == x1", "abs(sold - 1) <= capacity"],
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
