"""Helpers that run the contamination tests on arrays."""

import numpy as np

import ambiset
from ambiset_plugins.statistics.contamination.observations import Observations

GIVEN = {"distribution": "normal", "mean": 0, "sd": 1}
ESTIMATED = {"distribution": "normal"}


def to_table(x):
    return np.reshape(x, (len(x), -1)) if isinstance(x, np.ndarray | list) else x


def run(task, data, second=None, level=None, options=None, source=None, **spec):
    spec["task"] = {"type": task, **(options or {})}
    if level is not None:
        spec["ambiguity"] = {"type": "trimming", "level": level}
    return ambiset.run(spec | {"data": source or {}}, to_table(data), to_table(second))


def validate_model(data, model=GIVEN, level=None, options=None, **spec):
    options = {"max_rows": 50} | (options or {})
    return run("validate_model", data, None, level, options, reference=model, **spec)


def compare_tables(data, reference_table, level=None, options=None, **spec):
    options = {"max_rows": 50} | (options or {})
    return run("similarity_test", data, reference_table, level, options, **spec)


def run_gate(data, reference_table, **spec):
    """Run the gate of docs/drift.md."""
    require = {"reject": False, "level": {"max": 0.25}}
    return compare_tables(
        data, reference_table, 0.05, {"significance": 0.01}, require=require, **spec
    )


def draw_contaminated(rng, row_count, outlier_count, column_count=1, shift=8.0):
    x = rng.standard_normal((row_count, column_count))
    x[:outlier_count, 0] += shift
    return x


def draw_series(rng, row_count):
    """Return a standard normal AR(0.9) series."""
    from scipy.signal import lfilter

    return lfilter([0.19**0.5], [1, -0.9], rng.standard_normal(row_count + 100))[100:]


def make_observations(x, weights=None, **dependence):
    weights = np.ones(len(x)) if weights is None else weights
    counts, order = np.ones(len(x), dtype=int), np.arange(len(x))
    return Observations(to_table(x), weights / weights.sum(), counts, order, **dependence)
