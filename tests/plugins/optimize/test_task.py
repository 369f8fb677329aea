"""The task as a whole: other tasks' values, diagnoses, automatic choices and invariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from ambiset.runner import execute_run
from ambiset.spec.document import Document
from ambiset_plugins.solvers.cutting_plane import CuttingPlane
from tests.plugins.optimize.reference import INF
from tests.plugins.optimize.support import (
    NEWSVENDOR,
    make_ball,
    make_newsvendor,
    make_spec,
    run_optimize,
)
from tests.support import make_registry

DEMAND, TASK = make_newsvendor()
NORM_1 = {"norm": 1, "order": 1}
BOX = np.array([[0.0] * 3, [100.0] * 3])
STOCK = {"variables": {"stock": {"size": 3, "min": 0}}}
COVER = STOCK | {"recourse": {"sent": {"size": 3}}, "constraints": ["sent >= x", "sent <= stock"]}


@pytest.mark.parametrize("cost", [NORM_1, {"norm": 2, "order": 2}, {"norm": 2, "order": INF}])
def test_mean_cvar_equals_the_portfolio_task(cost):
    returns, ball = np.random.default_rng(0).normal(0.005, 0.03, (40, 4)), make_ball(0.004)
    spec = {"task": {"type": "portfolio", "risk": "cvar", "tail": 0.1}, "ambiguity": ball}
    expected = ambiset.run(spec | {"cost": cost}, data=returns).values["objective"]
    variables = {"w": {"size": 4, "min": 0}, "t": {}}
    expression = "-x @ w + t + maximum(-x @ w - t, 0) / 0.1"
    result = run_optimize(
        returns, expression, ball, cost, variables=variables, constraints="sum(w) == 1"
    )
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("order", [1, 2])
def test_the_newsvendor_equals_a_quantile_fit(order):
    data, ball = {"demand": DEMAND[:11, 0]}, make_ball(5)
    spec = {"task": "fit", "data": {"target": "demand", "features": []}, "ambiguity": ball}
    spec |= {"loss": {"type": "quantile", "level": 0.75}}
    fit = ambiset.run(spec | {"cost": {"order": order, "label": 1, "scale": "none"}}, data=data)
    expression = "maximum(0.75 * (demand - order), 0.25 * (order - demand))"
    values = run_optimize(data, expression, ball, {"order": order}, variables={"order": {}}).values
    assert values["objective"] == pytest.approx(fit.values["objective"], rel=1e-6)
    assert values["variables"]["order"] == pytest.approx(fit.values["intercept"], rel=1e-3)


def test_the_baseline_is_the_plain_optimum_evaluated_over_the_ball():
    robust = run_optimize(DEMAND, NEWSVENDOR, make_ball(20), **TASK).values
    plain = run_optimize(DEMAND, NEWSVENDOR, **TASK).values
    given = run_optimize(
        DEMAND, NEWSVENDOR, make_ball(20), decision=plain["variables"], **TASK
    ).values
    assert robust["baseline_variables"]["order"] == pytest.approx(plain["variables"]["order"])
    assert robust["baseline_objective"] == pytest.approx(given["objective"])
    assert robust["objective"] < given["objective"]
    assert robust["empirical_risk"] > given["empirical_risk"] == pytest.approx(plain["objective"])


def test_a_plugin_supplies_a_loss_without_a_formula():
    class Newsvendor(ambiset.DecisionLoss):
        """The cost of the order, less the revenue from what sells."""

        name = "newsvendor"

        def build_formula(self, names):
            order = names["order"]
            return names["cost"] @ order - names["price"] @ order.minimum(names["x"])

    spec = make_spec(NEWSVENDOR, make_ball(5), **TASK)
    document = Document.open(spec | {"loss": "newsvendor"})
    result = execute_run(document, make_registry(Newsvendor), DEMAND)
    assert result.values["objective"] == pytest.approx(
        ambiset.run(spec, data=DEMAND).values["objective"]
    )


@pytest.mark.parametrize(
    ("ambiguity", "task", "causes"),
    [
        (
            None,
            STOCK | {"constraints": ["stock[2] <= 9", "stock[0] >= 5", "sum(stock) <= 4"]},
            {"`stock[0] >= 5`", "`sum(stock) <= 4`", "the `min` of stock"},
        ),
        (
            None,
            {"variables": {"stock": {"integer": True}}, "constraints": "2 * stock == 1"},
            {"`2 * stock == 1`", "`integer: true`"},
        ),
        (
            make_ball(1, BOX),
            COVER | {"constraints": [*COVER["constraints"], "stock[1] <= 99"]},
            {"`sent >= x`", "`sent <= stock`", "`stock[1] <= 99`"},
        ),
        (
            make_ball(1, BOX * [1, 1, 1] + [[0, 0, 0], [0, INF, 0]]),
            COVER,
            {
                "`sent >= x`",
                "`sent <= stock`",
                "a ball with no upper bound on 'x1' in ambiguity.bounds",
            },
        ),
        (
            make_ball(1),
            STOCK | {"constraints": "stock[0] >= x2"},
            {"`stock[0] >= x2`", "a ball with no upper bound on 'x2' in ambiguity.bounds"},
        ),
        (
            make_ball(1),
            {
                "variables": {"stock": {"max": 50}},
                "chance_constraints": [{"constraint": "stock >= x0", "probability": 0.9}],
            },
            {"`stock >= x0` with probability 0.9", "the `max` of stock"},
        ),
    ],
)
def test_an_infeasible_model_names_the_conflict(ambiguity, task, causes):
    with pytest.raises(ambiset.SolveError, match="infeasible") as error_info:
        run_optimize(DEMAND, "sum(stock)", ambiguity, NORM_1, **task)
    assert set(error_info.value.cause.split("hold: ")[1].split("; ")) == causes


@pytest.mark.parametrize(
    ("expression", "task", "message_pattern"),
    [
        ("sum(abs(stock - x)) - 2 * stock[1]", STOCK, r"as stock\[1\] rises; give it a `max`"),
        ("t + x0", {"variables": {"t": {"integer": True}}}, "as t falls; give it a `min`"),
        ("sum(stock) - sent[2]", COVER | {"constraints": "sent >= x"}, r"variable sent\[2\]"),
    ],
)
def test_an_unbounded_model_names_the_variable(expression, task, message_pattern):
    with pytest.raises(ambiset.UnboundedError, match=message_pattern):
        run_optimize(DEMAND, expression, **task)


def test_costs_that_are_not_exact_are_refused_with_those_that_are():
    with pytest.raises(ambiset.SpecError, match=r"NP-hard; use `cost: \{norm: 1, order: 1\}`"):
        run_optimize(DEMAND, "sum(sent)", make_ball(1), **COVER)
    demand, task = make_newsvendor(item_count=11)
    with pytest.raises(ambiset.SpecError, match=r"1,024 pieces.*where the norm equals the order"):
        run_optimize(demand, NEWSVENDOR, make_ball(1), {"norm": 1, "order": 2}, **task)


def test_an_infeasible_given_decision_raises():
    with pytest.raises(ambiset.SolveError, match=r"task.decision violates `cost @ order <= 180`"):
        run_optimize(DEMAND, NEWSVENDOR, decision={"order": 100}, **TASK)


@pytest.mark.parametrize(
    ("point", "bound_change", "message_pattern"),
    [(100.0, 0, "breaks a constraint"), (-1.0, 0, "the bounds of order"), (10.0, -1, "gap")],
)
def test_a_wrong_solution_is_rejected(point, bound_change, message_pattern, monkeypatch):
    def solve(self, problem, context, start=None):
        value = problem.worst_risk(np.full(3, point))
        return ambiset.Solution(np.full(3, point), value, value + bound_change)

    monkeypatch.setattr(CuttingPlane, "solve", solve)
    with pytest.raises(ambiset.SolveError, match=message_pattern):
        run_optimize(DEMAND, NEWSVENDOR, make_ball(5), **TASK)


def test_the_automatic_radius_is_stable_across_seeds():
    demand, task = make_newsvendor(40, 2)
    spec = make_spec(NEWSVENDOR, {"type": "wasserstein", "radius": "auto"}, **task)
    radii = [ambiset.run(spec | {"seed": seed}, data=demand).values["radius"] for seed in range(2)]
    assert radii[0] == radii[1] == pytest.approx(demand.std(axis=0).mean() / 40**0.5, rel=0.2)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(
    st.integers(-6, 9),
    st.integers(-8, 8),
    st.permutations(range(12)),
    st.permutations(range(3)),
    st.sampled_from([NORM_1, {}]),
    st.booleans(),
)
def test_units_and_order_do_not_change_the_optimum(
    demand_exponent, money_exponent, rows, columns, cost, has_recourse
):
    unit, money = 10.0**demand_exponent, 10.0**money_exponent
    expected = run_optimize(DEMAND, NEWSVENDOR, make_ball(20, BOX), cost, **TASK).values[
        "objective"
    ]
    task = TASK | {
        "parameters": {k: v[columns] * money / unit for k, v in TASK["parameters"].items()},
        "constraints": [f"cost @ order <= {180 * money}"],
    }
    expression = NEWSVENDOR
    if has_recourse and cost:
        expression, task["recourse"] = "cost @ order - price @ sold", {"sold": {"size": 3}}
        task["constraints"] += ["sold <= order", "sold <= x"]
    demand = unit * DEMAND[rows][:, columns]
    result = run_optimize(demand, expression, make_ball(20 * unit, unit * BOX), cost, **task)
    assert result.values["objective"] / money == pytest.approx(expected, rel=1e-6)


def test_counts_equal_repeated_rows():
    counts = np.arange(12) % 3 + 1
    spec = make_spec(NEWSVENDOR, make_ball(10), **TASK)
    expected = ambiset.run(spec, data=DEMAND.repeat(counts, axis=0)).values["objective"]
    data = dict(zip("abc", DEMAND.T, strict=True)) | {"days": counts}
    result = ambiset.run(spec | {"data": {"counts": "days"}}, data=data)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_the_automatic_radius_keeps_a_chance_constraint_on_held_out_rows():
    """A fold of 8 rows puts the stock at its maximum, which too many held-out rows exceed."""
    demand = 50.0 + np.arange(10)[:, None]
    chance = [{"constraint": "stock >= x0", "probability": 0.95}]
    ambiguity = {
        "type": "wasserstein",
        "radius": {"type": "cross_validation", "radii": [9, 3, 0.1]},
    }
    task = {"variables": {"stock": {}}, "chance_constraints": chance}
    assert run_optimize(demand, "stock", ambiguity, {"order": INF}, **task).values["radius"] == 3


def test_variables_and_parameters_can_follow_the_columns_by_name():
    demand = {"rye": np.arange(10.0), "white": 10 * np.arange(10.0)}
    task = {"variables": {"order": {"size": "x"}}, "constraints": ['order["rye"] <= 3']}
    expression = "sum(order) - price @ minimum(order, x)"
    result = run_optimize(demand, expression, parameters={"price": {"white": 4, "rye": 8}}, **task)
    table = result.tables["variables"]
    assert table["variable"].to_list() == ['order["rye"]', 'order["white"]']
    assert table["value"].to_list() == pytest.approx([3, 70])
    with pytest.raises(ambiset.SpecError, match="no value for 'rye'"):
        run_optimize(demand, expression, parameters={"price": {"white": 4}}, **task)


@pytest.mark.parametrize("bounds", [{}, {"x0": [0, 100], "x1": [0, 100]}])
def test_the_baseline_of_a_two_stage_problem_is_the_plain_optimum(bounds):
    """The baseline starts from the robust solve's cuts, of which only some hold without moves."""
    demand = np.random.default_rng(0).uniform(5, 95, (25, 2))
    task = {
        "variables": {"order": {"size": 2, "min": 0}},
        "recourse": {"sold": {"size": 2}},
        "constraints": ["sold <= order", "sold <= x", "sum(sold) <= 120"],
    }
    expression, ball = "sum(order) - [3, 4] @ sold", make_ball(40) | {"bounds": bounds}
    values = run_optimize(demand, expression, ball, {"norm": 1, "order": 1}, **task).values
    expected = run_optimize(demand, expression, **task).values["objective"]
    assert values["baseline_empirical_risk"] == pytest.approx(expected, rel=1e-7)


def test_the_largest_radius_is_taken_if_none_keeps_a_chance_constraint():
    rule = {"type": "cross_validation", "radii": [0.2, 0.1]}
    task = {
        "variables": {"stock": {}},
        "chance_constraints": [{"constraint": "stock >= x0", "probability": 0.95}],
    }
    result = run_optimize(
        np.arange(10.0)[:, None], "stock", make_ball(rule), {"order": INF}, **task
    )
    assert result.values["radius"] == 0.2
