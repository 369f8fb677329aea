"""Timers and records that every speed benchmark shares."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from threadpoolctl import threadpool_limits

_MIN_TOTAL_SECONDS = 0.5
_MAX_REPEATED_SECONDS = 2.0
# The child reports its own peak, since a forked child's rusage starts from its parent's.
_COMMAND = """
import atexit, ambiset.cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
ambiset.cli.main()
"""


@dataclass(frozen=True)
class Race:
    """One row of the table of ratios."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    agreement: str
    """How the two answers compare."""
    command_seconds: float | None = None
    """The time of `ambiset run`, with start-up and reading the file."""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def name_peer(distribution: str, member: str = "") -> str:
    """Return the library's name and installed version, after the class that is timed."""
    library = f"{distribution} {version(distribution)}"
    return f"`{member}`, {library}" if member else library


def time_call(
    call: Callable[[], Any], warm_up: Callable[[], Any] | None = None, budget: float = 2.0
) -> tuple[float, Any]:
    """Return the median seconds of the calls after a warm-up, and the last result.

    There are five calls, or as many as fill `_MIN_TOTAL_SECONDS`. They stop once they have taken
    `budget` seconds. A slow call passes a smaller `warm_up`.
    """
    (warm_up or call)()
    durations: list[float] = []
    while sum(durations) < (budget if len(durations) < 5 else _MIN_TOTAL_SECONDS):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    return sorted(durations)[len(durations) // 2], result


def time_peer(
    call: Callable[[], Any], warm_up: Callable[[], Any] | None = None
) -> tuple[float, Any]:
    """As `time_call`, but try a fast peer on one thread too: its thread pools may compete."""
    run = time_call(call, warm_up)
    if run[0] > _MAX_REPEATED_SECONDS:
        return run
    with threadpool_limits(1):
        return min(run, time_call(call, warm_up), key=lambda run: run[0])


def measure_command(spec: dict[str, Any], suffix: str, **tables: Any) -> tuple[float, float]:
    """Return the seconds and peak bytes of `ambiset run`, with each table in a file. Linux only."""
    with tempfile.TemporaryDirectory() as directory:
        for key, columns in tables.items():
            table, path = pl.DataFrame(columns), Path(directory, key + suffix)
            table.write_csv(path) if suffix == ".csv" else table.write_parquet(path)
            spec = spec | {key: spec.get(key, {}) | {"path": path.name}}
        Path(directory, "spec.yaml").write_text(yaml.safe_dump(spec))
        command = [sys.executable, "-c", _COMMAND, "run", str(Path(directory, "spec.yaml"))]
        start = time.perf_counter()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return time.perf_counter() - start, 1024 * int(output.split()[-1])


def time_command(spec: dict[str, Any], **tables: Any) -> float:
    """Return the seconds of `ambiset run` on Parquet files. Each table is a mapping of columns."""
    return measure_command(spec, ".parquet", **tables)[0]


def format_seconds(seconds: float) -> str:
    if seconds < 0.0995:
        return f"{1000 * seconds:.2g} ms"
    return f"{seconds:.2g} s" if seconds < 9.95 else f"{seconds:.0f} s"
