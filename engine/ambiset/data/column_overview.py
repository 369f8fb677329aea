"""What kind of column a table has under each name, for `ambiset init`."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ambiset.data.column_parser import ColumnParser
from ambiset.data.parsing import find_ambiguous_levels
from ambiset.errors import DataError
from ambiset.numerics.arrays import Array

ColumnKind = Literal["number", "text", "date", "identifier", "unusable"]

_IDENTIFIER_NAME = re.compile(
    r"(?i:^(rownames?|index|key|uuid|unnamed: 0)?$|(^|[ _.])id$|^id[ _.])|[a-z](Id|ID)$"
)
_TIME_NAME = re.compile(r"(?i)(^|[ _.])(time|timestamp|date|year|quarter|month|week|day|period)$")
_MAX_LEVEL_COUNT = 100
_MIN_COUNTER_ROWS = 10
"""In fewer rows, a measurement may be 1, 2, 3, … by coincidence."""


@dataclass(frozen=True, eq=False)
class ColumnOverview:
    name: str
    kind: ColumnKind
    is_missing: Array
    distinct_count: int = 0
    numbers: Array | None = None
    """Of a numeric column: its values, with NaN for missing cells."""
    level_counts: dict[str, int] = field(default_factory=dict)
    """If there are few distinct values: the number of rows with each, most frequent first."""
    needs_categorical: bool = False
    """Whether the column is text only if the spec lists it under `categorical`."""
    reason: str = ""
    """Why a column that is not a number or text cannot be a feature."""

    @property
    def has_time_name(self) -> bool:
        return bool(_TIME_NAME.search(self.name))


def describe_column(parser: ColumnParser, name: str) -> ColumnOverview:
    try:
        labels = parser.parse_labels(name)
        column_type = parser.infer_type(name)
    except DataError:
        is_missing = np.zeros(parser.table.row_count, dtype=bool)
        return ColumnOverview(name, "unusable", is_missing, reason="neither numbers nor text")
    is_missing, distinct_count = labels.codes < 0, len(labels.levels)
    numbers, is_readable = None, True
    try:
        if column_type == "number":
            numbers = parser.parse_numbers(name)
            is_missing = np.isnan(numbers)
        elif column_type == "date":
            is_missing = np.isnat(parser.parse_dates(name))
    except DataError:
        is_readable = False
    level_counts = {}
    if distinct_count <= _MAX_LEVEL_COUNT:
        counts = np.bincount(labels.codes[~is_missing], minlength=distinct_count)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        level_counts = {labels.levels[index]: int(counts[index]) for index in order}
        distinct_count = len(level_counts)
    is_mostly_distinct = distinct_count > max(np.count_nonzero(~is_missing) / 2, 2)
    kind: ColumnKind
    if distinct_count < 2:
        kind, reason = "unusable", "constant" if distinct_count else "empty"
    elif (column_type == "date" and is_readable) or (
        numbers is not None and _is_time_counter(parser, name, numbers)
    ):
        kind, reason = "date", "dates"
    elif _IDENTIFIER_NAME.search(name) or _is_row_counter(numbers):
        kind, reason = "identifier", "an identifier"
    elif numbers is not None:
        kind, reason = ("unusable", "infinite cells") if np.isinf(numbers).any() else ("number", "")
    elif not is_readable and (is_mostly_distinct or not level_counts):
        kind, reason = "unusable", f"cells that cannot be read as a {column_type}"
    elif is_mostly_distinct:
        kind, reason = "identifier", "text that is mostly distinct"
    else:
        kind, reason = ("text", "") if level_counts else ("unusable", f"{distinct_count:,} levels")
    needs_categorical = kind == "text" and bool(
        not is_readable or find_ambiguous_levels(labels.levels)
    )
    return ColumnOverview(
        name, kind, is_missing, distinct_count, numbers, level_counts, needs_categorical, reason
    )


def _is_time_counter(parser: ColumnParser, name: str, numbers: Array) -> bool:
    """Detect numbers that are times: 20240131, or a monotone column with a name such as `week`."""
    steps = np.diff(numbers)
    is_monotone = bool((steps > 0).all() or (steps < 0).all())
    has_time_name = bool(_TIME_NAME.search(name))
    return (is_monotone and has_time_name) or (
        (is_monotone or has_time_name) and parser.is_time_index(name)
    )


def _is_row_counter(numbers: Array | None) -> bool:
    if numbers is None or len(numbers) < _MIN_COUNTER_ROWS:
        return False
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())
