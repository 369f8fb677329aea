"""Least trimmed squares against R's robustbase."""

from collections.abc import Iterator

import numpy as np

import ambiset
from benchmarks.r_peer import time_in_r
from benchmarks.timing import Race, time_call, time_command


def draw_contaminated_regression(
    row_count: int, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a regression in which a tenth of the rows have bad features, and a tenth targets."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    y = x @ rng.normal(size=column_count) + rng.normal(size=row_count)
    x[: row_count // 10] += 5
    y[row_count // 10 : row_count // 5] += 15
    return x, y


def run_race(shape: tuple[int, int], alpha: float = 0.75, r_starts: int = 500) -> Race:
    x, y = draw_contaminated_regression(*shape)
    # mcd = FALSE skips the leverage diagnostics, which are most of ltsReg's default time.
    call = f"ltsReg(table[, -1], table[, 1], alpha = {alpha}, nsamp = {r_starts}, mcd = FALSE)"
    output = "fit$quan, fit$raw.coefficients"
    peer_seconds, (kept_count, intercept, *slopes), version = time_in_r(np.c_[y, x], call, output)
    objective = np.sort((y - x @ slopes - intercept) ** 2)[: int(kept_count)].mean()
    trimming = {"type": "trimming", "level": float(1 - kept_count / len(y))}
    spec = {"task": "fit", "loss": "squared", "ambiguity": trimming}
    own_seconds, result = time_call(lambda: ambiset.run(spec, data=(x, y)))
    table = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    starts = "" if r_starts == 500 else f", {r_starts} starts in place of 500"
    return Race(
        f"least trimmed squares, {shape[0]:,} × {shape[1]}, {1 - alpha:.0%} trimmed",
        f"`ltsReg` of robustbase {version}{starts}",
        own_seconds,
        peer_seconds,
        f"our objective over R's, less 1: {result.values['objective'] / objective - 1:+.1e}",
        time_command(spec | {"data": {"target": "y"}}, data=table),
    )


def iter_races() -> Iterator[Race]:
    yield run_race((100_000, 20))
    yield run_race((100_000, 20), alpha=0.5)
    yield run_race((2000, 200), r_starts=25)
    yield run_race((1000, 5))
    yield run_race((200, 3))
