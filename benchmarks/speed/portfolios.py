"""Portfolios against skfolio."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ambiset
from benchmarks.speed.fits import describe_agreement
from benchmarks.timing import Race, name_peer, time_call, time_command, time_peer

HELD_OUT_ROW_COUNT = 10_000


def make_returns(row_count: int, asset_count: int) -> Any:
    """Return heavy-tailed returns with one market factor."""
    rng = np.random.default_rng(0)
    market = 0.01 * rng.standard_t(5, (row_count, 1)) * rng.uniform(0.5, 1.5, asset_count)
    noise = rng.standard_t(5, (row_count, asset_count)) * rng.uniform(0.005, 0.02, asset_count)
    return 0.0005 + market + noise


def time_portfolio_command(spec: dict[str, Any], returns: Any) -> float:
    return time_command(spec, data={f"x{j}": column for j, column in enumerate(returns.T)})


def race_mean_cvar() -> Race:
    from skfolio.optimization import DistributionallyRobustCVaR

    returns, radius = make_returns(1000, 50), 0.002
    bounds = {f"x{j}": [-1, "inf"] for j in range(50)}
    spec = {
        "task": {"type": "portfolio", "risk": "cvar"},
        "cost": {"order": 1, "norm": 1},
        "ambiguity": {"type": "wasserstein", "radius": radius, "bounds": bounds},
    }
    seconds, result = time_call(lambda: ambiset.run(spec, data=returns))
    peer = DistributionallyRobustCVaR(wasserstein_ball_radius=radius)
    peer_seconds, fitted = time_peer(lambda: peer.fit(returns), lambda: peer.fit(returns[:50]))
    return Race(
        "robust mean-CVaR portfolio, 1,000 × 50",
        name_peer("skfolio"),
        seconds,
        peer_seconds,
        describe_agreement(result.values["objective"], fitted.problem_values_["objective"]),
        time_portfolio_command(spec, returns),
    )


def race_minimum_variance() -> Race:
    """The two regularise differently, so their holdings are compared on held-out rows."""
    from skfolio.moments import LedoitWolf
    from skfolio.optimization import MeanRisk
    from skfolio.prior import EmpiricalPrior

    returns, held_out = np.split(make_returns(500 + HELD_OUT_ROW_COUNT, 500), [500])
    spec = {"task": "portfolio", "ambiguity": {"type": "wasserstein", "radius": "auto"}}
    seconds, result = time_call(lambda: ambiset.run(spec, data=returns))
    peer = MeanRisk(prior_estimator=EmpiricalPrior(covariance_estimator=LedoitWolf()))
    peer_seconds, fitted = time_peer(lambda: peer.fit(returns), lambda: peer.fit(returns[:, :20]))
    holdings = np.array(list(result.values["holdings"].values()))
    ratio = np.var(held_out @ holdings) / np.var(held_out @ fitted.weights_)
    return Race(
        "variance portfolio with `radius: auto`, 500 × 500",
        f"{name_peer('skfolio')} with Ledoit–Wolf",
        seconds,
        peer_seconds,
        f"held-out variance {ratio:.3f} times the peer's",
        time_portfolio_command(spec, returns),
    )


def iter_races() -> Iterator[Race]:
    yield race_mean_cvar()
    yield race_minimum_variance()
