"""The plugin kind `Splitter`: ways to divide rows into training and held-out sets."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ambiset.data.columns import Labels
from ambiset.data.dataset import Dataset
from ambiset.data.sample import Sample
from ambiset.errors import DataError
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component


@dataclass(frozen=True)
class Split:
    """Two sets of indices into a sample, each in increasing order."""

    name: str
    training: Array
    held_out: Array
    training_mass: Array | None = None
    """The part of each row's mass that trains, where a row with `counts` is in both sets."""
    held_out_mass: Array | None = None


@dataclass(frozen=True)
class SplitInput:
    """The rows to divide, with access to every column of their table."""

    sample: Sample
    dataset: Dataset
    key: str
    """The splitter's key in the spec, for errors."""

    @cached_property
    def table_indices(self) -> Array:
        """The index of each row of `sample` in `dataset`."""
        row_numbers = self.dataset.samples[0].rows
        order = np.argsort(row_numbers)
        return order[np.searchsorted(row_numbers, self.sample.rows, sorter=order)]

    def match_rows(self, where: Mapping[str, Any], option: str) -> Array:
        """Return a mask of the rows that pass `where`, the value of the splitter's `option`."""
        return self.dataset.match_rows(where, f"{self.key}.{option}")[self.table_indices]

    def read_groups(self, column: str, option: str) -> tuple[Array, list[str]]:
        """Return each row's group in `column`, as an index, and the names of the groups."""
        labels = self.dataset.read_labels(column, f"{self.key}.{option}")[self.table_indices]
        if (is_missing := labels.codes < 0).any():
            row = self.sample.rows[is_missing.argmax()]
            raise DataError(
                f"the group for {self.key}.{option} is missing",
                location=f"{self.sample.origin}, row {row}, column '{column}'",
                hint="fill it in, or leave the row out with data.where",
            )
        return labels.codes, list(labels.levels)

    def describe_row(self, index: int) -> str:
        """Return a row's `time`, or else its number in the file."""
        column = self.sample.tags.get(self.dataset.parsed.roles.special.get("time", ""))
        return f"row {self.sample.rows[index]}" if column is None else str(column[int(index)])

    def find_period_starts(self) -> Array:
        """Return the first index of each run of equal `time`; without `time`, every index."""
        times = self.dataset.parsed.special.get("time")
        if times is None:
            return np.arange(len(self.table_indices))
        ordered = (times.codes if isinstance(times, Labels) else times)[self.table_indices]
        return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))


class Splitter(Component):
    """A way to hold rows out, for `validation` and for the rule `cross_validation`."""

    kind = "splitter"

    @property
    def is_sequential(self) -> bool:
        """Whether each split follows the previous one in time, as in a backtest."""
        return False

    def is_random(self, sample: Sample) -> bool:
        """Return whether the splits of `sample` depend on the seed."""
        return False

    def split_rows(self, rows: SplitInput, rng: np.random.Generator) -> Iterable[Split]:
        """Return the splits. Raise SpecError if the options do not suit the rows."""
        raise NotImplementedError

    def estimate_standard_error(
        self, terms: Array, sample: Sample, split_indices: Array
    ) -> float | None:
        """Return the standard error of `sample.mass @ terms`, or None if it is undefined.

        `sample` has the held-out rows of all the splits. The default takes them as independent.
        """
        variance = float(sample.mass @ (terms - sample.mass @ terms) ** 2)
        return math.sqrt(variance / (sample.size - 1)) if sample.size > 1 else None


def list_splits(splitter: Splitter, rows: SplitInput, rng: np.random.Generator) -> list[Split]:
    """Return the splitter's splits, after checking that each has training and held-out rows."""
    splits = list(splitter.split_rows(rows, rng))
    if not splits or not all(len(split.training) and len(split.held_out) for split in splits):
        raise DataError(
            f"'{splitter.name}' cannot divide {len(rows.sample.rows):,} rows into training and "
            "held-out rows",
            location=rows.sample.origin,
            hint=f"add rows, or change `{rows.key}`",
        )
    return splits
