"""Decisions over the plain sample, reweighting sets and trimmings, and the kinds of constraint."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

from ambiset_plugins.algorithms.decisions import shared_weights
from ambiset_plugins.algorithms.decisions.cuts import RiskCuts
from tests.plugins.optimize.reference import INF, compute_cvar, solve_program, state_ball_risk
from tests.plugins.optimize.support import NEWSVENDOR, make_ball, make_newsvendor, run_optimize

DEMAND, TASK = make_newsvendor()
UNIT_COST, PRICE = TASK["parameters"].values()
PROTEIN = np.random.default_rng(0).normal([12, 40, 50], [1, 5, 2], (20, 3))
BLEND = {"variables": {"mix": {"size": 3, "min": 0}}, "constraints": ["sum(mix) == 1"]}
CHANCE = {"chance_constraints": [{"constraint": "x @ mix >= 21", "probability": 0.8}]}


def state_newsvendor(demand=DEMAND, integer=False):
    order = cp.Variable(3, nonneg=not integer, integer=integer)
    sold = cp.minimum(cp.outer(np.ones(len(demand)), order), demand)
    return UNIT_COST @ order - sold @ PRICE, [order >= 0, UNIT_COST @ order <= 180]


def state_worst_mean(name, terms):
    """The dual form of each reweighting set."""
    shift = cp.Variable()
    return {
        "none": cp.mean(terms),
        "chi_square": shift + 1.4**0.5 * cp.norm(cp.pos(terms - shift)) / 12**0.5,
        "total_variation": 0.25 * cp.max(terms) + 0.75 * cp.sum_largest(terms, 9) / 9,
        "cvar": cp.sum_largest(terms, 6) / 6,
        "groups": cp.maximum(cp.mean(terms[::2]), cp.mean(terms[1::2])),
    }[name]


@pytest.mark.parametrize("tail", [1, 0.7])
@pytest.mark.parametrize(
    "ambiguity",
    [
        None,
        {"type": "chi_square", "radius": 0.4},
        {"type": "total_variation", "radius": 0.25},
        {"type": "cvar", "tail": 0.5},
        {"type": "groups", "column": "shop"},
    ],
)
def test_reweighting_sets(ambiguity, tail):
    name, threshold = ambiguity["type"] if ambiguity else "none", cp.Variable()
    losses, constraints = state_newsvendor()
    risk = state_worst_mean(name, threshold + cp.pos(losses - threshold) / tail)
    data = dict(zip("abc", DEMAND.T, strict=True))
    if name == "groups":
        data["shop"] = ["east", "west"] * 6
    result = run_optimize(data, NEWSVENDOR, ambiguity, risk="cvar", tail=tail, **TASK)
    objective, table = result.values["objective"], result.tables["distribution"]
    assert objective == pytest.approx(solve_program(risk, constraints), rel=1e-6)
    order, mass = np.array(result.values["variables"]["order"]), table["mass"].to_numpy()
    losses = UNIT_COST @ order - np.minimum(order, DEMAND[table["row"] - 1]) @ PRICE
    assert compute_cvar(losses, mass, tail) == pytest.approx(objective, rel=1e-6)
    weights = np.bincount(table["row"] - 1, mass, 12)
    assert {
        "none": np.ptp(weights),
        "chi_square": 12 * ((weights - 1 / 12) ** 2).sum() - 0.4,
        "total_variation": abs(weights - 1 / 12).sum() / 2 - 0.25,
        "cvar": weights.max() - 1 / 6,
        "groups": np.ptp(weights[::2]) + np.ptp(weights[1::2]),
    }[name] <= 1e-7


@pytest.mark.parametrize("solver", ["cutting_plane", "cvxpy"])
def test_integer_variables(solver):
    task = TASK | {"variables": {"order": {"size": 3, "min": 0, "integer": True}}}
    values = run_optimize(DEMAND, NEWSVENDOR, solver=solver, **task).values
    losses, constraints = state_newsvendor(integer=True)
    assert values["objective"] == pytest.approx(
        solve_program(cp.mean(losses), constraints), rel=1e-6
    )
    assert np.array_equal(values["variables"]["order"], np.round(values["variables"]["order"]))


def test_trimming_matches_the_best_subset():
    demand = DEMAND[:6]
    subsets = [state_newsvendor(demand[list(rows)]) for rows in itertools.combinations(range(6), 5)]
    optima = [solve_program(cp.mean(losses), constraints) for losses, constraints in subsets]
    result = run_optimize(demand, NEWSVENDOR, {"type": "trimming", "level": 1 / 6}, **TASK)
    assert result.values["objective"] == pytest.approx(min(optima), rel=1e-6)
    assert result.values["trimmed_rows"] == [6 - np.argmin(optima)]


def test_a_ball_after_trimming_ignores_a_corrupt_row():
    expression, task = "sum(abs(order - x))", {"variables": TASK["variables"]}
    trimming = {"type": "trimming", "level": 1 / 13, "then": make_ball(3)}
    corrupt = run_optimize(np.vstack([DEMAND, [1e6, 0, 0]]), expression, trimming, **task)
    clean = run_optimize(DEMAND, expression, make_ball(3), **task)
    assert corrupt.values["objective"] == pytest.approx(clean.values["objective"], rel=1e-6)
    assert corrupt.tables["distribution"]["row"].max() == 12


def test_trimming_discards_a_row_that_no_decision_can_serve():
    demand = np.append(DEMAND[:, 0], 1e6)[:, None]
    task = {"variables": {"stock": {"max": 500}}, "constraints": "stock >= x"}
    values = run_optimize(demand, "stock", {"type": "trimming", "level": 1 / 13}, **task).values
    assert values["objective"] == pytest.approx(DEMAND[:, 0].max())
    assert values["empirical_risk"] is None


@pytest.mark.parametrize("solver", ["cutting_plane", "cvxpy"])
@pytest.mark.parametrize("order", [None, 2, INF])
def test_a_constraint_on_every_outcome(order, solver):
    """It holds at the rows; on the whole box at a finite order; within the radius at order inf."""
    mix, box = cp.Variable(3, nonneg=True), np.array([[8.0, 20, 40], [INF] * 3])
    protein = {None: PROTEIN @ mix, 2: box[0] @ mix, INF: PROTEIN @ mix - 2 * cp.norm(mix)}[order]
    expected = solve_program(mix @ [25, 39, 41], [cp.sum(mix) == 1, protein >= 21])
    ambiguity = order and make_ball(2, box if order == 2 else None)
    task = BLEND | {"constraints": ["sum(mix) == 1", "x @ mix >= 21"]}
    result = run_optimize(
        PROTEIN, "[25, 39, 41] @ mix", ambiguity, {"order": order or 2}, solver, **task
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("solver", ["cutting_plane", "cvxpy"])
@pytest.mark.parametrize(("norm", "order"), [(1, 1), (2, 1), (2, 2)])
def test_a_chance_constraint_bounds_the_worst_cvar_of_its_violation(norm, order, solver):
    mix = cp.Variable(3, nonneg=True)
    risk, constraints = state_ball_risk([(-mix, 21)], PROTEIN, 0.3, norm, order, tail=0.2)
    expected = solve_program(mix @ [25, 39, 41], [cp.sum(mix) == 1, risk <= 0, *constraints])
    cost = {"norm": norm, "order": order}
    result = run_optimize(
        PROTEIN, "[25, 39, 41] @ mix", make_ball(0.3), cost, solver, **BLEND, **CHANCE
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    assert result.guarantee == "bound"


def test_a_chance_constraint_holds_for_every_trimming():
    mix = cp.Variable(3, nonneg=True)
    constraints = [cp.sum(mix) == 1, cp.sum_largest(21 - PROTEIN @ mix, 2) <= 0]
    trimming = {"type": "trimming", "level": 0.5}
    result = run_optimize(PROTEIN, "[25, 39, 41] @ mix", trimming, **BLEND, **CHANCE)
    assert result.values["objective"] == pytest.approx(
        solve_program(mix @ [25, 39, 41], constraints)
    )


@pytest.mark.parametrize(
    ("ambiguity", "tail"),
    [
        ({"type": "chi_square", "radius": 0.4}, 1),
        ({"type": "chi_square", "radius": 0.4}, 0.7),
        ({"type": "cvar", "tail": 0.5}, 1),
    ],
)
def test_cuts_with_shared_weights_keep_the_optimum(ambiguity, tail, monkeypatch):
    """With 20 items, the recent weights' common part gets cuts of its own."""
    created = []
    monkeypatch.setattr(
        shared_weights, "RiskCuts", lambda *args: created.append(RiskCuts(*args)) or created[-1]
    )
    demand, task = make_newsvendor(item_count=20)
    (unit_cost, price), threshold = task["parameters"].values(), cp.Variable()
    order = cp.Variable(20, nonneg=True)
    losses = unit_cost @ order - cp.minimum(cp.outer(np.ones(12), order), demand) @ price
    risk = state_worst_mean(ambiguity["type"], threshold + cp.pos(losses - threshold) / tail)
    values = run_optimize(demand, NEWSVENDOR, ambiguity, risk="cvar", tail=tail, **task).values
    expected = solve_program(risk, [unit_cost @ order <= 1200])
    assert created and values["objective"] == pytest.approx(expected, rel=1e-6)


def test_many_general_integers_match_dynamic_programming():
    rng = np.random.default_rng(0)
    demand, unit_cost, budget = rng.uniform(0, 20, (30, 12)), rng.integers(3, 10, 12), 401
    price, best = unit_cost * rng.uniform(2, 4, 12), np.zeros(budget + 1)
    for column, cost, revenue in zip(demand.T, unit_cost, price, strict=True):
        options = np.full((21, budget + 1), np.inf)
        for count in range(21):
            loss = cost * count - revenue * np.minimum(count, column).mean()
            options[count, cost * count :] = best[: budget + 1 - cost * count] + loss
        best = options.min(axis=0)
    task = {
        "parameters": {"cost": unit_cost, "price": price},
        "variables": {"order": {"size": "x", "min": 0, "integer": True}},
        "constraints": [f"cost @ order <= {budget}"],
    }
    objective = run_optimize(demand, NEWSVENDOR, **task).values["objective"]
    assert objective == pytest.approx(best[-1], rel=1e-6)
