"""Rolling backtests."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from ambiset import SpecError, Split, SplitInput
from ambiset_plugins.splitters.base import BuiltinSplitter

_DEFAULT_SPLIT_COUNT = 10


class Rolling(BuiltinSplitter):
    """A backtest: train on a window of past rows, hold out the next ones, and move forward."""

    name = "rolling"

    window: int | None = Field(
        None, ge=1, description="The length of the training window. Default: half of the data."
    )
    step: int | None = Field(
        None,
        ge=1,
        description="The length of each held-out block. Default: a tenth of what follows the "
        "first window.",
    )
    unit: Literal["rows", "times"] = Field(
        "rows", description="What `window` and `step` count: rows, or distinct `data.time` values."
    )
    expanding: bool = Field(False, description="Whether every window starts at the first row.")

    @property
    def is_sequential(self) -> bool:
        return True

    def split_rows(self, rows: SplitInput, rng: np.random.Generator) -> Iterator[Split]:
        """Rows with the same time stay together: a block ends at the next change of time."""
        if self.unit == "times" and not rows.sample.is_timed:
            raise SpecError("`times` needs `data.time`", f"{rows.key}.unit")
        row_count = len(rows.sample.rows)
        boundaries = np.append(rows.find_period_starts(), row_count)
        # The position of each boundary, in the unit of `window` and `step`.
        positions = boundaries if self.unit == "rows" else np.arange(len(boundaries))
        length = int(positions[-1])
        window = self.window or max(length // 2, 1)
        if window >= length:
            raise SpecError(
                f"a window of {window:,} leaves nothing to hold out of {length:,} {self.unit}",
                f"{rows.key}.window",
                hint="shorten it",
            )
        step = self.step or math.ceil((length - window) / _DEFAULT_SPLIT_COUNT)
        cuts = np.unique(np.searchsorted(positions, [*range(window, length, step), length]))
        for start, stop in pairwise(cuts):
            first = np.searchsorted(positions, positions[start] - window, side="right") - 1
            training = np.arange(0 if self.expanding else boundaries[first], boundaries[start])
            held_out = np.arange(boundaries[start], boundaries[stop])
            yield Split(rows.describe_row(held_out[0]), training, held_out)
