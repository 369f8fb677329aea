"""The largest jobs and the smallest: `python -m benchmarks.scale`."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import ambiset
from benchmarks.markdown import print_table
from benchmarks.speed.decisions import Newsvendor
from benchmarks.speed.fits import make_fit_spec, make_linear_data
from benchmarks.timing import format_seconds, time_call

MILLION = 1_000_000
Job = tuple[str, dict[str, Any], tuple[Any, ...]]
"""A name, a spec, and the tables to pass with it."""


def iter_jobs(row_count: int) -> Iterator[Job]:
    for loss, order in (("squared", 2), ("logistic", 2), ("hinge", 1)):
        data = make_linear_data(row_count, 50, loss != "squared")
        yield f"{loss} fit, 50 columns", make_fit_spec(loss, order=order), (data,)
    x, reference = np.random.default_rng(0).standard_normal((2, row_count, 30))
    x[: row_count // 10, 0] += 8
    trimming = {"ambiguity": {"type": "trimming", "level": 0.1}}
    yield "`similarity_test`, 30 columns", {"task": "similarity_test"}, (x, reference)
    yield (
        "`covariance`, trimmed, 20 columns",
        {"task": "covariance", **trimming},
        (x[:, :20].copy(),),
    )
    column, reference = x[:, :1].copy(), reference[:, :1].copy()
    yield "`distance`, trimmed, 1 column", {"task": "distance", **trimming}, (column, reference)
    normal = {"task": "validate_model", "reference": {"distribution": "normal"}}
    yield "`validate_model`, estimated normal, 1 column", normal, (column,)
    scores = {"score": 1 / (1 + np.exp(-x[:, 1])), "group": np.arange(row_count) % 4}
    audit = {"type": "fairness_test", "scores": "score", "sensitive": "group", "threshold": 0.5}
    audit |= {"criterion": "demographic_parity"}
    yield "`fairness_test` of decisions, 4 groups", {"task": audit}, (scores,)
    stress = {"task": {"type": "worst_case", "losses": "x0"}, **trimming}
    yield "`worst_case` with its segments, 10 columns", stress, (x[:, :10].copy(),)
    newsvendor = Newsvendor(row_count // 10, 20)
    yield (
        "`optimize` with bounds, a tenth of the rows, 20 items",
        newsvendor.spec,
        (newsvendor.demand,),
    )


def count_bytes(data: Any) -> int:
    if isinstance(data, np.ndarray):
        return data.nbytes
    return sum(map(count_bytes, data.values() if isinstance(data, dict) else data))


def measure_job(name: str, spec: dict[str, Any], tables: tuple[Any, ...]) -> list[str]:
    """Time one run and its summary, while tracing NumPy's and Python's allocations."""
    tracemalloc.start()
    start = time.perf_counter()
    str(ambiset.run(spec, *tables))
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [name, format_seconds(seconds), f"{1 + peak / count_bytes(tables):.1f}×"]


def iter_small_rows() -> Iterator[list[str]]:
    commands = {
        "`ambiset run specs/fit.yaml`": ["-m", "ambiset", "run", "specs/fit.yaml"],
        "`import cvxpy`": ["-c", "import cvxpy"],
        "`import numpy, polars, pydantic.main`": ["-c", "import numpy, polars, pydantic.main"],
    }
    for name, arguments in commands.items():
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
        yield [name, format_seconds(time_call(run, budget=4)[0])]
    x, y = make_linear_data(10, 2, classes=False)
    calls = {
        "`ambiset.run`: a fit of 10 rows": partial(ambiset.run, make_fit_spec("squared"), (x, y)),
        "`ambiset.run`: transport of 10 points": partial(
            ambiset.run, {"task": "distance"}, x, x + 1
        ),
    }
    yield from ([name, format_seconds(time_call(call)[0])] for name, call in calls.items())


if __name__ == "__main__":
    print_table(["small work", "time"], iter_small_rows())
    for _, spec, tables in iter_jobs(3000):  # imports libraries and loads kernels
        ambiset.run(spec, *tables)
    header = ["1,000,000 rows", "time", "peak memory over the data's, with the data"]
    print_table(header, (measure_job(*job) for job in iter_jobs(MILLION)))
