"""Every task, at three sizes and through each interface, on awkward inputs.

`python -m benchmarks.survey [WORD ...]` runs the rows whose names hold any of the words. The
inputs have correlated, heavy-tailed columns in units from 1e-3 to 1e4, rare indicators, unequal
weights and a class of 5%.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import ambiset
from ambiset.sklearn import RobustClassifier, RobustRegressor
from benchmarks.markdown import print_table
from benchmarks.timing import format_seconds, measure_command, time_call

TIME_LIMIT = 15
TINY_ROW_COUNT = 200
Inputs = tuple[dict[str, Any], dict[str, pl.DataFrame]]
"""A spec, and its tables by key."""


def draw_features(rng: np.random.Generator, row_count: int, column_count: int) -> Any:
    """Return standard columns, the last third of them indicators, and each one's unit."""
    x = (rng.standard_t(4, (row_count, column_count)) + rng.standard_t(4, (row_count, 1))) / 2
    count = column_count // 3
    x[:, column_count - count :] = rng.random((row_count, count)) < np.geomspace(0.3, 0.03, count)
    return x, np.append(np.geomspace(1e-3, 1e4, column_count - count), np.ones(count))


def make_frame(x: np.ndarray, **others: Any) -> pl.DataFrame:
    return pl.DataFrame({f"x{j}": x[:, j] for j in range(x.shape[1])} | others)


def build_supervised(
    task: str, loss: str, row_count: int, column_count: int = 24, **entries: Any
) -> Inputs:
    """A task that takes a model gets the one that made the data."""
    rng, has_classes = np.random.default_rng(row_count), loss in ("logistic", "hinge", "zero_one")
    x, units = draw_features(rng, row_count, column_count)
    slopes, intercept = rng.normal(size=column_count) / np.sqrt(column_count), -3.5
    noise = rng.logistic(size=row_count) if has_classes else rng.standard_t(3, row_count)
    y, weights = x @ slopes + intercept + noise, rng.uniform(0.2, 2, row_count)
    table = make_frame(x * units, y=(y > 0).astype(int) if has_classes else y, w=weights)
    options: dict[str, Any] = {"type": task}
    if task not in ("fit", "confidence_region"):
        coefficients = dict(zip(table.columns, (slopes / units).tolist(), strict=False))
        options |= {"coefficients": coefficients, "intercept": intercept}
    if task == "fairness_test":
        options["sensitive"] = "group"
        table = table.with_columns(group=np.arange(row_count) % 3 == 0)
    spec = {"task": options, "data": {"target": "y", "weights": "w"}, "loss": loss, **entries}
    return spec, {"data": table}


def build_many_levels(row_count: int) -> Inputs:
    spec, tables = build_supervised("fit", "squared", row_count, 9, **AUTO)
    codes = np.random.default_rng(0).integers(row_count // 20, size=row_count)
    return spec, {"data": tables["data"].with_columns(shop="s" + pl.Series(codes).cast(pl.String))}


def build_portfolio(risk: str, row_count: int) -> Inputs:
    rng = np.random.default_rng(row_count)
    shocks = rng.standard_t(4, (row_count, 40)) + rng.standard_t(4, (row_count, 1))
    returns = (shocks * np.geomspace(0.001, 0.02, 40) + 4e-4).clip(-0.9)
    return {"task": {"type": "portfolio", "risk": risk}, **AUTO}, {"data": make_frame(returns)}


def build_newsvendor(row_count: int) -> Inputs:
    demand = np.random.default_rng(0).lognormal(size=(row_count, 10)) * np.geomspace(1, 1e3, 10)
    task = {"type": "optimize", "variables": {"order": {"size": 10, "min": 0}}}
    loss = {"type": "formula", "expression": "sum(order) - 3 * sum(minimum(order, x))"}
    return {"task": task, "loss": loss, **AUTO}, {"data": make_frame(demand)}


def build_comparison(task: str, column_count: int, row_count: int, **entries: Any) -> Inputs:
    rng, spec = np.random.default_rng(row_count), {"task": task, **entries}
    x, units = draw_features(rng, row_count, column_count)
    other = draw_features(rng, row_count * 4 // 5, column_count)[0]
    if task == "align":
        groups = np.repeat(["a", "b"], [len(x), len(other)])
        table = make_frame(np.vstack([x, 2 * other + 1]), batch=groups)
        return spec | {"data": {"group": "batch"}}, {"data": table}
    data = make_frame(x * units, w=rng.uniform(0.2, 2, row_count))
    spec |= {"data": {"weights": "w"}, "cost": {"scale": "robust"}}
    return spec, {"data": data, "reference": make_frame(other * units)}


def build_unsupervised(task: Any, column_count: int, row_count: int, **entries: Any) -> Inputs:
    x, units = draw_features(np.random.default_rng(row_count), row_count, 2 * column_count)
    return {"task": task, **entries}, {"data": make_frame((x * units)[:, :column_count])}


@dataclass(frozen=True)
class Work:
    name: str
    usual_row_count: int
    build_inputs: Callable[[int], Inputs]


def make_work(
    name: str, row_count: int, build_inputs: Any, *arguments: Any, **entries: Any
) -> Work:
    return Work(name, row_count, partial(build_inputs, *arguments, **entries))


AUTO = {"ambiguity": "wasserstein"}
AUTO_LEVEL = {"ambiguity": "trimming"}
BALL = {"ambiguity": {"type": "wasserstein", "radius": 0.02}}
TRIMMED = {"ambiguity": {"type": "trimming", "level": 0.1}}
CVAR = {"ambiguity": {"type": "cvar", "tail": 0.2}}
NORMAL = {"reference": {"distribution": "normal"}}
FIT = partial(build_supervised, "fit")
CLUSTER = {"type": "cluster", "clusters": 5}
WORKS = [
    make_work("fit, squared, radius auto", 20_000, FIT, "squared", **AUTO),
    make_work("the same, 1,000 columns", 500, FIT, "squared", column_count=1000, **AUTO),
    make_work("the same, a level for every 20 rows", 10_000, build_many_levels),
    make_work("fit, logistic, radius auto", 20_000, FIT, "logistic", **AUTO),
    make_work("fit, hinge", 20_000, FIT, "hinge", cost={"order": 1}, **BALL),
    make_work("fit, quantile, radius auto", 5000, FIT, "quantile", **AUTO),
    make_work("fit, squared, cvar", 10_000, FIT, "squared", **CVAR),
    make_work("fit, squared, level auto", 10_000, FIT, "squared", **AUTO_LEVEL),
    make_work("fit, logistic, trimmed", 5000, FIT, "logistic", column_count=9, **TRIMMED),
    make_work("fit, zero_one", 2000, FIT, "zero_one", column_count=6),
    make_work("predict", 20_000, build_supervised, "predict", "logistic"),
    make_work("worst_case", 20_000, build_supervised, "worst_case", "logistic", **BALL),
    make_work("portfolio, variance, radius auto", 2000, build_portfolio, "variance"),
    make_work("portfolio, cvar, radius auto", 2000, build_portfolio, "cvar"),
    make_work("optimize, 10 items, radius auto", 2000, build_newsvendor),
    make_work("confidence_region", 20_000, build_supervised, "confidence_region", "squared"),
    make_work("profile_test", 5000, build_supervised, "profile_test", "logistic", column_count=9),
    make_work("fairness_test", 20_000, build_supervised, "fairness_test", "logistic"),
    make_work("risk_bound", 20_000, build_supervised, "risk_bound", "logistic"),
    make_work("distance, 6 columns, trimmed", 2000, build_comparison, "distance", 6, **TRIMMED),
    make_work("similarity_test", 10_000, build_comparison, "similarity_test", 24),
    make_work("align, 2 columns", 1000, build_comparison, "align", 2),
    make_work(
        "validate_model, 1 column", 10_000, build_unsupervised, "validate_model", 1, **NORMAL
    ),
    make_work("outliers, 10 columns", 10_000, build_unsupervised, "outliers", 10),
    make_work("covariance, level auto", 10_000, build_unsupervised, "covariance", 10, **AUTO_LEVEL),
    make_work("cluster, trimmed", 10_000, build_unsupervised, CLUSTER, 10, **TRIMMED),
]


def format_duration(call: Callable[[], Any]) -> str:
    """Return the median time of a few calls, or that of one if it is slow."""
    try:
        return format_seconds(time_call(call, lambda: None, budget=0.4)[0])
    except ambiset.TimeLimitError:
        return f"over {TIME_LIMIT} s"


def time_estimator(spec: dict[str, Any], table: pl.DataFrame) -> str:
    estimator_class = RobustClassifier if table["y"].dtype.is_integer() else RobustRegressor
    model = estimator_class(spec["loss"], spec.get("cost"), spec.get("ambiguity"), spec["solver"])
    x, y, weights = table.drop("y", "w"), table["y"].to_numpy(), table["w"].to_numpy()
    return format_duration(partial(model.fit, x, y, weights))


def measure_work(work: Work) -> list[str]:
    row_counts = TINY_ROW_COUNT, work.usual_row_count, 10 * work.usual_row_count
    inputs = [
        (spec | {"solver": {"time_limit": TIME_LIMIT}}, tables)
        for spec, tables in map(work.build_inputs, row_counts)
    ]
    ambiset.run(inputs[0][0] | {"solver": "auto"}, **inputs[0][1])  # loads the kernels
    durations = [format_duration(partial(ambiset.run, spec, **tables)) for spec, tables in inputs]
    spec, tables = inputs[1]
    is_fit = spec["task"] == {"type": "fit"}
    estimator = time_estimator(spec, tables["data"]) if is_fit else ""
    seconds, peak = measure_command(spec | {"solver": "auto"}, ".csv", **tables)
    command = f"{format_seconds(seconds)}, {peak / 1e6:.0f} MB"
    return [work.name, f"{work.usual_row_count:,}", *durations, estimator, command]


if __name__ == "__main__":
    works = [work for work in WORKS if any(word in work.name for word in sys.argv[1:] or [""])]
    sizes = [f"{TINY_ROW_COUNT} rows", "usual", "10 × usual"]
    header = ["work", "usual rows", *sizes, "estimator", "command line"]
    print_table(header, map(measure_work, works))
