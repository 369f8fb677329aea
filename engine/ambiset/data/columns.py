"""Typed columns: numbers, labels and dates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ambiset.data.parsing import normalize_level, parse_number, sort_levels
from ambiset.numerics.arrays import Array

ColumnType = Literal["number", "text", "date"]


@dataclass(frozen=True)
class Labels:
    """A column of categories."""

    levels: Sequence[str]
    codes: Array
    """Each row's index in `levels`, or −1 where the level is missing or unknown."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, indices: Array | slice) -> Labels:
        """Return the rows at `indices`, with only the levels that they use."""
        codes = self.codes[indices]
        is_used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        levels = [level for level, used in zip(self.levels, is_used, strict=True) if used]
        return Labels(levels, np.append(np.cumsum(is_used) - 1, -1)[codes])

    def map_to_levels(self, levels: Sequence[str]) -> Labels:
        """Return the column with codes into `levels`. A level that is not among them gets −1."""
        if list(levels) == list(self.levels):
            return self
        indices = {level: index for index, level in enumerate(levels)}
        # "1.0" is respelled as "1" only in a column where every level is a number.
        if any(level not in indices and parse_number(level) is not None for level in self.levels):
            indices = {normalize_level(level): index for level, index in indices.items()} | indices
        mapping = [indices.get(level, -1) for level in self.levels]
        return Labels(levels, np.array([*mapping, -1])[self.codes])

    def sum_weights(self, weights: Array) -> Array:
        """Return the sum of `weights` over the rows of each level."""
        return np.bincount(self.codes + 1, weights, len(self.levels) + 1)[1:]

    def get_values(self) -> list[Any]:
        """Return the levels as booleans or numbers if that loses nothing, otherwise as text."""
        if set(self.levels) <= {"false", "true"}:
            return [level == "true" for level in self.levels]
        with suppress(ValueError):
            numbers = [float(level) if "." in level else int(level) for level in self.levels]
            if list(map(str, numbers)) == list(self.levels):
                return numbers
        return list(self.levels)


type Column = Array | Labels
"""Floats with NaN for missing cells, `datetime64[us]` with NaT, or Labels."""


def get_column_type(column: Column) -> ColumnType:
    if isinstance(column, Labels):
        return "text"
    return "date" if column.dtype.kind == "M" else "number"


def find_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Labels) else np.isnan(column)


def concatenate_columns(columns: Sequence[Any]) -> Column:
    """Join columns of one type. Labels get the sorted union of their levels."""
    if not isinstance(columns[0], Labels):
        return np.concatenate(columns)
    levels = sort_levels(level for column in columns for level in column.levels)
    return Labels(
        levels, np.concatenate([column.map_to_levels(levels).codes for column in columns])
    )


@dataclass(frozen=True)
class FeatureTable:
    """Typed feature columns. Parsed numbers form one matrix, which may be the caller's own."""

    names: tuple[str, ...]
    numbers: Array
    """The columns of `names` that are not in `others`, in order."""
    others: Mapping[str, Column]

    @classmethod
    def from_columns(cls, columns: Mapping[str, Column], row_count: int) -> FeatureTable:
        return cls(tuple(columns), np.empty((row_count, 0)), columns)

    def get_columns(self) -> dict[str, Column]:
        numbers = iter(self.numbers.T)
        return {
            name: self.others[name] if name in self.others else next(numbers) for name in self.names
        }

    def take(self, indices: Array | slice) -> FeatureTable:
        others = {name: column[indices] for name, column in self.others.items()}
        return FeatureTable(self.names, self.numbers[indices], others)
