"""Rolling validation of portfolios and decisions, against backtests written out by hand."""

import numpy as np
import polars as pl
import pytest

import ambiset

RETURNS = np.random.default_rng(0).normal(0.001, [0.01, 0.02, 0.03], (100, 3))
ROLLING = {"type": "rolling", "window": 40, "step": 25}


def make_table(matrix):
    return dict(zip("abc", matrix.T, strict=True))


def compute_prices(returns):
    return np.cumprod(np.vstack([np.ones(3), 1 + returns]), axis=0)


@pytest.mark.parametrize("kind", ["returns", "prices"])
@pytest.mark.parametrize("trading_cost", [0, 0.01])
def test_the_baseline_is_the_minimum_variance_backtest(kind, trading_cost):
    task = {"type": "portfolio", "input": kind, "long_only": False, "trading_cost": trading_cost}
    ball = {"type": "wasserstein", "radius": 0.005}
    table = make_table(RETURNS if kind == "returns" else compute_prices(RETURNS))
    result = ambiset.run({"task": task, "ambiguity": ball, "validation": ROLLING}, table)
    blocks, previous = [], None
    for start in 40, 65, 90:
        holdings = np.linalg.solve(np.cov(RETURNS[start - 40 : start].T), np.ones(3))
        holdings /= holdings.sum()
        blocks.append(RETURNS[start : start + 25] @ holdings)
        if previous is not None:
            blocks[-1][0] -= trading_cost * np.abs(holdings - previous).sum()
        previous = holdings
    expected, scores = np.concatenate(blocks), result.values["validation"]
    assert -result.tables["held_out"]["baseline_loss"].to_numpy() == pytest.approx(
        expected, abs=1e-6
    )
    assert scores["baseline_risk"] == pytest.approx(expected.var(), rel=1e-4)
    assert scores["baseline_total_return"] == pytest.approx(np.prod(1 + expected) - 1, abs=1e-5)
    assert scores["risk"] != pytest.approx(scores["baseline_risk"], rel=1e-3)


def test_max_turnover_limits_each_rebalance():
    task = {"type": "portfolio", "max_turnover": 0.02}
    result = ambiset.run({"task": task, "validation": ROLLING}, make_table(RETURNS))
    turnover = result.tables["splits"]["total_turnover"].to_list()
    assert turnover == pytest.approx([0, 0.02, 0.02], abs=1e-5)


def test_a_held_out_price_never_enters_a_training_return():
    validation = {"type": "holdout", "where": {"day": {"min": 30, "max": 49}}}
    spec = {"task": {"type": "portfolio", "input": "prices"}, "data": {"time": "day"}}
    prices, fitted = compute_prices(RETURNS), []
    for factors in [1, 1, 1], [3, 1, 1]:
        prices[30:50] *= factors
        table = make_table(prices) | {"day": np.arange(101)}
        result = ambiset.run(spec | {"validation": validation}, table)
        fitted.append(result.tables["split_values"].filter(pl.col("key").str.contains("holdings")))
    assert fitted[0].height == 3 and fitted[0].equals(fitted[1])
    assert result.tables["splits"].select("training_rows", "held_out_rows").row(0) == (79, 20)


DEMAND = np.random.default_rng(1).gamma(4, 25, 100)


def make_order_spec(expression, **options):
    task = {"type": "optimize", "variables": {"order": {"min": 0}}, **options}
    loss = {"type": "formula", "expression": expression}
    return {"task": task, "loss": loss, "validation": ROLLING | {"window": 41, "step": 30}}


def test_a_newsvendor_orders_each_windows_quantile():
    spec = make_order_spec("order - 2 * minimum(order, demand)")
    result = ambiset.run(spec, {"demand": DEMAND})
    orders = np.repeat([np.median(DEMAND[:41]), np.median(DEMAND[30:71])], [30, 29])
    expected = orders - 2 * np.minimum(orders, DEMAND[41:])
    assert result.tables["held_out"]["loss"].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_constraints_are_counted_on_held_out_rows():
    chance = [{"constraint": "demand <= order", "probability": 0.8}]
    spec = make_order_spec("order", decision={"order": 150}, chance_constraints=chance)
    scores = ambiset.run(spec, {"demand": DEMAND}).values["validation"]
    assert scores["mean_loss"] == pytest.approx(150)
    assert scores["chance_constraint_0"] == pytest.approx(np.mean(DEMAND[41:] <= 150))
    spec = make_order_spec("order", constraints=["demand <= order"])
    scores = ambiset.run(spec, {"demand": np.arange(100)}).values["validation"]
    assert (scores["feasible_share"], scores["mean_loss"]) == pytest.approx((0, 3230 / 59))


@pytest.mark.parametrize(
    ("task", "expected"),
    [({}, "variance"), ({"risk": "cvar", "risk_aversion": 2}, "mean loss + 2 × CVaR at 5%")],
)
def test_headline_names_the_held_out_risk(task, expected):
    spec = {"task": {"type": "portfolio", **task}, "validation": ROLLING}
    assert f"3 splits, the {expected} is" in ambiset.run(spec, make_table(RETURNS)).headline
