import re

import cvxpy as cp
import numpy as np
import pytest

import ambiset
from tests.plugins.fit.reference import INF, compute_conjugate

RNG = np.random.default_rng(0)
RETURNS = 0.01 * RNG.standard_t(5, (60, 1)) + RNG.normal(np.linspace(0, 0.01, 5), 0.02, (60, 5))
CONSTRAINTS = [
    {},
    {"max_holding": 0.25},
    {"long_only": False, "target_return": 0.006},
    {"target_return": 0.004, "max_holding": 0.6},
]


def run_portfolio(
    returns=RETURNS, radius=0.002, cost=None, bounds=None, data=None, solver="auto", **task
):
    ball = {"type": "wasserstein", "radius": radius, "bounds": bounds or {}}
    spec = {"task": {"type": "portfolio", **task}, "ambiguity": ball, "solver": solver}
    return ambiset.run(spec | {"cost": cost or {}, "data": data or {}}, data=returns)


def get_holdings(result):
    return np.array(list(result.values["holdings"].values()))


def solve_reference(
    objective, holdings, norm, long_only=True, max_holding=None, target_return=None
):
    constraints = [cp.sum(holdings) == 1] + [holdings >= 0] * long_only
    constraints += [cp.abs(holdings) <= max_holding] if max_holding else []
    if target_return:
        worst_mean = RETURNS.mean(axis=0) @ holdings - 0.002 * cp.norm(
            holdings, compute_conjugate(norm)
        )
        constraints.append(100 * worst_mean >= 100 * target_return)
    return cp.Problem(cp.Minimize(100 * objective), constraints).solve("CLARABEL") / 100


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("constraints", CONSTRAINTS)
@pytest.mark.parametrize("norm", [1, 2, INF])
def test_variance(norm, constraints, solver):
    holdings = cp.Variable(5)
    deviation = cp.norm((RETURNS - RETURNS.mean(axis=0)) @ holdings) / 60**0.5
    expected = solve_reference(
        deviation + 0.002 * cp.norm(holdings, compute_conjugate(norm)),
        holdings,
        norm,
        **constraints,
    )
    values = run_portfolio(cost={"norm": norm}, solver=solver, **constraints).values
    assert values["objective"] == pytest.approx(expected**2, rel=1e-6)
    assert values["worst_case_variance"] == pytest.approx(expected**2, rel=1e-6)
    assert values["worst_case_mean"] >= constraints.get("target_return", -1) - 1e-9


@pytest.mark.parametrize("constraints", CONSTRAINTS)
@pytest.mark.parametrize(("order", "norm"), [(1, 1), (1, 2), (2, 2), (3, INF), (INF, 3)])
def test_cvar(order, norm, constraints):
    holdings, threshold = cp.Variable(5), cp.Variable()
    losses = -RETURNS @ holdings
    risk = 0.5 * cp.mean(losses) + 2 * (threshold + cp.mean(cp.pos(losses - threshold)) / 0.1)
    slopes = np.array([0.5] * 9 + [0.5 + 2 / 0.1])
    premium = np.linalg.norm(slopes, compute_conjugate(order)) / 10 ** (
        1 / compute_conjugate(order)
    )
    risk += 0.002 * premium * cp.norm(holdings, compute_conjugate(norm))
    options = {"risk": "cvar", "tail": 0.1, "mean_weight": 0.5, "risk_aversion": 2}
    result = run_portfolio(cost={"order": order, "norm": norm}, **options, **constraints)
    assert result.values["objective"] == pytest.approx(
        solve_reference(risk, holdings, norm, **constraints)
    )


@pytest.mark.parametrize("floor", [-1, -0.12])
def test_cvar_within_bounds(floor):
    """The program of Mohajerin Esfahani and Kuhn, with returns of at least `floor`."""
    holdings, threshold, multiplier, terms = (
        cp.Variable(5),
        cp.Variable(),
        cp.Variable(),
        cp.Variable(60),
    )
    constraints = [cp.sum(holdings) == 1, holdings >= 0]
    for slope, weight in (1, 1), (21, -19):
        bound_duals = cp.Variable((60, 5), nonneg=True)
        bound_term = cp.sum(cp.multiply(bound_duals, RETURNS - floor), axis=1)
        constraints.append(weight * threshold - slope * RETURNS @ holdings + bound_term <= terms)
        constraints.append(
            cp.abs(bound_duals - slope * cp.outer(np.ones(60), holdings)) <= multiplier
        )
    expected = cp.Problem(cp.Minimize(0.03 * multiplier + cp.mean(terms)), constraints).solve(
        "HIGHS"
    )
    bounds = {f"x{j}": [floor, "inf"] for j in range(5)}
    result = run_portfolio(radius=0.03, cost={"order": 1, "norm": 1}, bounds=bounds, risk="cvar")
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_variance_at_order_inf_spreads_the_rows_from_their_best_centre():
    result = run_portfolio(cost={"order": "inf"})
    returns, reach = RETURNS @ get_holdings(result), 0.002 * np.linalg.norm(get_holdings(result))
    centres = np.append(returns, np.linspace(returns.min(), returns.max(), 20_000))
    expected = ((abs(returns - centres[:, None]) + reach) ** 2).mean(axis=1).min()
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_given_holdings_and_prices():
    chosen = run_portfolio()
    given = run_portfolio(holdings=chosen.values["holdings"])
    assert given.values["worst_case_cvar"] == pytest.approx(chosen.values["worst_case_cvar"])
    prices = 50 * np.cumprod(np.vstack([np.ones(5), 1 + RETURNS]), axis=0)
    assert get_holdings(run_portfolio(prices, input="prices")) == pytest.approx(
        get_holdings(chosen), abs=1e-6
    )


def test_the_highest_target_and_largest_radius_can_be_used_as_given():
    with pytest.raises(ambiset.SolveError, match="target_return") as error_info:
        run_portfolio(target_return=0.5)
    highest = float(re.search(r"return is ([\d.e-]*\d)", str(error_info.value))[1])
    assert run_portfolio(target_return=highest).values["worst_case_mean"] == pytest.approx(
        highest, rel=1e-5
    )
    target = RETURNS.mean(axis=0).max() - 1e-5
    with pytest.raises(ambiset.SolveError, match=r"largest ambiguity\.radius") as error_info:
        run_portfolio(target_return=target, radius="concentration")
    assert float(str(error_info.value).split()[-1]) == pytest.approx(1e-5, rel=2e-3)


def test_nearly_massless_rows_do_not_count():
    columns = dict(zip("abcde", RETURNS[:4].T, strict=True))
    weighted = run_portfolio(
        columns | {"w": [1e-12, 1e-12, 0.5, 0.5]}, data={"weights": "w"}, risk="cvar"
    )
    expected = run_portfolio(RETURNS[2:4], risk="cvar").values["objective"]
    assert weighted.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_riskless_and_duplicate_assets():
    returns = np.column_stack([RETURNS, RETURNS[:, 0], np.full(60, 0.001)])
    assert get_holdings(run_portfolio(returns, 0))[-1] == pytest.approx(1, abs=1e-6)
    assert get_holdings(run_portfolio(returns))[0] == pytest.approx(
        get_holdings(run_portfolio(returns))[5], abs=1e-6
    )


@pytest.mark.parametrize(
    ("returns", "task", "error", "message_pattern"),
    [
        (100 + RETURNS, {}, ambiset.DataError, "input: prices"),
        (100 * RETURNS, {}, ambiset.DataError, "input: percentages"),
        (np.column_stack([20240101 + np.arange(60), RETURNS]), {}, ambiset.DataError, "data.time"),
        (RETURNS[:, :3], {"max_holding": 0.2}, ambiset.SolveError, "task.max_holding"),
        (RETURNS, {"cost": {"order": 1}}, ambiset.SpecError, "order 2 works"),
        (
            RETURNS,
            {"risk": "cvar", "long_only": False, "risk_aversion": 0, "radius": 0},
            ambiset.SolveError,
            "short sales",
        ),
    ],
)
def test_invalid_input_raises(returns, task, error, message_pattern):
    with pytest.raises(error, match=message_pattern):
        run_portfolio(returns, **task)
