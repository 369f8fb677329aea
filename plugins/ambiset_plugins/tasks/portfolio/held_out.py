"""A portfolio's returns and metrics on held-out rows, for `validation`."""

import math

import numpy as np
import polars as pl

from ambiset import Array, Evaluation, RiskMeasure, Sample


def evaluate_holdings(
    holdings: Array, previous: Array | None, trading_cost: float, sample: Sample
) -> Evaluation:
    """Hold `holdings` in every period. The trade from `previous` is paid once, in the first."""
    turnover = np.zeros(len(sample.rows))
    if previous is not None:
        turnover[0] = np.abs(holdings - previous).sum()
    returns = sample.x @ holdings - trading_cost * turnover
    return Evaluation(-returns, {"turnover": turnover}, lambda: pl.DataFrame({"return": returns}))


def compute_return_metrics(
    evaluation: Evaluation, mass: Array, tail: float, is_backtest: bool
) -> dict[str, float | None]:
    """Return metrics for one row's period, not annualised, and after trading costs."""
    returns = -evaluation.losses
    mean = float(mass @ returns)
    variance = float(mass @ (returns - mean) ** 2)
    metrics: dict[str, float | None] = {
        "mean_return": mean,
        "variance": variance,
        "volatility": math.sqrt(variance),
        "cvar": RiskMeasure(0.0, 1.0, tail=tail).compute_risk(evaluation.losses, mass),
        "sharpe_ratio": mean / math.sqrt(variance) if variance else None,
    }
    if not is_backtest:
        return metrics
    wealth = np.cumprod(np.append(1.0, np.maximum(1 + returns, 0)))
    return metrics | {
        "total_return": float(wealth[-1] - 1),
        "max_drawdown": float((1 - wealth / np.maximum.accumulate(wealth)).max()),
        "total_turnover": float(evaluation.outputs["turnover"].sum()),
    }
