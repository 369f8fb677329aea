"""The solver `primal_dual` against CVXPY programs, on seeded random problems."""

import cvxpy as cp
import numpy as np
import pytest

import ambiset
from ambiset_plugins.algorithms.conic import portfolio as conic_portfolio
from ambiset_plugins.algorithms.convex import portfolio as barrier_portfolio
from ambiset_plugins.algorithms.convex import portfolio_dispatch
from tests.plugins.fit.reference import INF, compute_conjugate

PERCENT = 100


@pytest.fixture(autouse=True)
def disable_fallbacks(monkeypatch):
    for module in barrier_portfolio, conic_portfolio:
        monkeypatch.setattr(module, "solve_portfolio", lambda *_: pytest.fail("no convergence"))


def make_returns(rng, row_count, asset_count):
    """Return one-factor returns. The last asset repeats the first, so Σ is singular."""
    market = 0.01 * rng.standard_t(5, (row_count, 1)) * rng.uniform(0.5, 1.5, asset_count)
    noise = rng.standard_t(5, (row_count, asset_count)) * rng.uniform(0.005, 0.02, asset_count)
    returns = market + noise + rng.uniform(0, 0.004, asset_count)
    returns[:, -1] = returns[:, 0]
    return returns


def solve_reference(returns, radius, norm, task):
    """Return the optimum at order 2, computed in percent."""
    (row_count, asset_count), returns = returns.shape, PERCENT * returns
    holdings, shift = cp.Variable(asset_count), cp.Variable()
    constraints = [
        cp.sum(holdings) == 1,
        shift >= PERCENT * radius * cp.norm(holdings, compute_conjugate(norm)),
    ]
    constraints += [holdings >= 0] * task["long_only"]
    losses, turnover = -returns @ holdings, cp.norm1(holdings - 1 / asset_count)
    mean_loss = cp.mean(losses) + PERCENT * task.get("trading_cost", 0) * turnover
    for option, expression in ("max_holding", cp.abs(holdings)), ("max_turnover", turnover):
        constraints += [expression <= task[option]] if option in task else []
    if "target_return" in task:
        constraints.append(-mean_loss - shift >= PERCENT * task["target_return"])

    def solve_program(objective):
        program = cp.Problem(cp.Minimize(objective), constraints)
        return program.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9) / PERCENT

    if task["risk"] == "cvar":
        threshold = cp.Variable()
        cvar = threshold + cp.mean(cp.pos(losses - threshold)) / 0.05
        return solve_program(mean_loss + cvar + np.sqrt(0.95 + 0.05 * 21**2) * shift)
    factors = (returns - returns.mean(axis=0)) @ holdings / np.sqrt(row_count)
    if "mean_weight" not in task:
        return solve_program(cp.norm(factors) + shift) ** 2
    tau, gamma = cp.Variable(nonneg=True), task["risk_aversion"] / PERCENT
    if not radius:
        return solve_program(mean_loss + gamma * cp.sum_squares(factors))
    variance = cp.quad_over_lin(factors, 1 - gamma * tau)
    return solve_program(mean_loss + gamma * variance + tau / 4 + cp.quad_over_lin(shift, tau))


def check_objective(returns, radius, norm, task):
    ball = {"type": "wasserstein", "radius": radius}
    spec = {"task": {"type": "portfolio", **task}, "cost": {"norm": norm}, "ambiguity": ball}
    values = ambiset.run(spec, data=returns).values
    expected = solve_reference(returns, values["radius"], norm, task)
    assert values["objective"] == pytest.approx(expected, rel=1e-6, abs=1e-14)


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_match_cvxpy(seed):
    rng = np.random.default_rng(seed)
    row_count, asset_count = [(15, 25), (120, 8), (300, 20)][rng.integers(3)]
    returns = make_returns(rng, row_count, asset_count)
    radius, norm = float(rng.choice([0, 1e-4, 2e-3, 0.05])), [1, 2, 2, INF][rng.integers(4)]
    task = [
        {"risk": "cvar"},
        {"risk": "variance"},
        {"risk": "variance", "mean_weight": 1, "risk_aversion": 10},
    ][seed % 3] | {"long_only": bool(rng.integers(2))}
    may_be_unbounded = not task["long_only"] and row_count < asset_count and seed % 3 != 1
    if rng.integers(2) or may_be_unbounded:
        task["max_holding"] = 2.5 / asset_count
    if rng.integers(2):
        previous = {f"x{j}": 1 / asset_count for j in range(asset_count)}
        task |= {"previous": previous, "max_turnover": 0.5, "trading_cost": 0.001}
    if rng.integers(2):  # equal holdings exceed it slightly
        task["target_return"] = returns.mean() - radius / asset_count ** (1 / norm) - 1e-5
    check_objective(returns, radius, norm, task)


@pytest.mark.parametrize("radius", [5e-3, 0.05, "auto"])
@pytest.mark.parametrize("limits", [{}, {"max_holding": 0.05}])
@pytest.mark.parametrize("long_only", [True, False])
def test_the_active_set_method_solves_wide_problems(long_only, limits, radius, monkeypatch):
    monkeypatch.delattr(portfolio_dispatch, "solve_portfolio_program")
    returns = make_returns(np.random.default_rng(0), 50, 60)
    check_objective(returns, radius, 2, {"risk": "variance", "long_only": long_only, **limits})


def test_short_sales_can_remove_all_of_the_sample_variance():
    returns = make_returns(np.random.default_rng(0), 50, 60)
    check_objective(returns, 1e-4, 2, {"risk": "variance", "long_only": False})


@pytest.mark.parametrize("floor", [-1, -0.15, -0.11])
@pytest.mark.parametrize(("order", "radius"), [(1, 0.002), (1, 0.01), (2, 0.01), (INF, 0.04)])
def test_the_worst_case_within_bounds_matches_cvxpy(order, radius, floor):
    """The primal problem for one asset: choose how far each of the two tail rows falls."""
    returns = np.linspace(-0.1, 0.1, 40)[:, None]
    moves = cp.Variable(2, nonneg=True)
    losses = moves - returns[:2, 0]
    length = cp.norm(moves, order) / 40 ** (1 / order)
    expected = cp.Problem(cp.Maximize(cp.mean(losses)), [losses <= -floor, length <= radius])
    ball = {"type": "wasserstein", "radius": radius, "bounds": {"x0": [floor, 1]}}
    task = {"type": "portfolio", "risk": "cvar", "holdings": {"x0": 1}}
    result = ambiset.run({"task": task, "cost": {"order": order}, "ambiguity": ball}, data=returns)
    assert result.values["worst_case_cvar"] == pytest.approx(expected.solve("CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("radius", [1e-4, "auto"])
@pytest.mark.parametrize("long_only", [True, False])
def test_the_working_set_grows_where_equal_holdings_rank_the_rows_badly(long_only, radius):
    """One volatile asset sets the losses of equal holdings, and the optimum barely holds it."""
    returns = make_returns(np.random.default_rng(0), 600, 6) * [1, 1, 1, 20, 1, 1]
    check_objective(returns.clip(-1), radius, 2, {"risk": "cvar", "long_only": long_only})
