"""How the time and memory of exact transport grow: `python -m benchmarks.growth [ROWS ...]`."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ambiset
from benchmarks.markdown import print_table
from benchmarks.timing import format_seconds

SIZES = (1000, 5000, 20_000)
CASES = ((2, 0.0), (2, 0.1), (10, 0.0), (50, 0.0))
"""Dimensions, and the share trimmed."""


def measure_solve(row_count: int, dimension: int, level: float) -> str:
    """Return the time of one solve between Gaussian samples, and the process's peak memory."""
    rng = np.random.default_rng(0)
    x, y = (
        rng.normal(size=(row_count, dimension)),
        0.3 + 1.2 * rng.normal(size=(row_count, dimension)),
    )
    spec = {"task": "distance", "ambiguity": {"type": "trimming", "level": level}}
    ambiset.run(spec, data=x[:600], reference=y[:600])
    start_time = time.perf_counter()
    result = ambiset.run(spec, data=x, reference=y)
    duration = time.perf_counter() - start_time
    assert result.guarantee == "exact"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return f"{format_seconds(duration)}, {peak / 1e6:,.0f} MB"


def make_row(row_count: int) -> list[str]:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        cells = [executor.submit(measure_solve, row_count, *case).result() for case in CASES]
    return [f"{row_count:,}", *cells, f"{8 * row_count**2 / 1e6:,.0f} MB"]


if __name__ == "__main__":
    cases = [
        f"{dimension}-D, {level:.0%} trimmed" if level else f"{dimension}-D"
        for dimension, level in CASES
    ]
    header = ["points a side", *cases, "a cost matrix alone"]
    make_row(10_000)  # compiles every kernel
    print_table(header, map(make_row, [int(row_count) for row_count in sys.argv[1:]] or SIZES))
