"""The parts of a date."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from ambiset import Array, Column, ColumnType, Labels, Transform

Part = Literal["year", "quarter", "month", "day", "weekday", "hour"]

_DEFAULT_PARTS: tuple[Part, ...] = ("year", "month", "weekday", "hour")
_LEVELS = {
    "quarter": ["Q1", "Q2", "Q3", "Q4"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [str(hour) for hour in range(24)],
}
_EPOCH_YEAR = 1970
_EPOCH_WEEKDAY = 3


class Calendar(Transform):
    """Replace a date with its parts. It also takes the column that has the role `time`.

    `year` and `day` are numbers, and the other parts are levels. A level that training lacks
    counts as the average one.
    """

    name = "calendar"
    column_types = frozenset[ColumnType]({"date"})

    parts: tuple[Part, ...] | None = Field(
        None,
        min_length=1,
        description="Default: those of year, month, weekday and hour that vary in training.",
    )

    def fit(self, columns: Mapping[str, Array], weights: Array) -> dict[str, list[str] | None]:
        (dates,) = columns.values()
        state: dict[str, list[str] | None] = {}
        is_monthly = np.ptp(_compute_part(dates, "day")) == 0
        for part in self.parts or _DEFAULT_PARTS:
            values = np.unique(_compute_part(dates, part))
            if self.parts or (len(values) > 1 and not (part == "weekday" and is_monthly)):
                state[part] = [_LEVELS[part][code] for code in values] if part in _LEVELS else None
        return state

    def transform_columns(self, columns: Mapping[str, Array], state: Any) -> dict[str, Column]:
        ((name, dates),) = columns.items()
        outputs: dict[str, Column] = {}
        for part, levels in state.items():
            values = _compute_part(dates, part)
            outputs[f"{name}.{part}"] = (
                Labels(_LEVELS[part], values).map_to_levels(levels) if levels else values
            )
        return outputs


def _compute_part(dates: Array, part: Part) -> Array:
    """Return the year or the day of the month, or else the index into `_LEVELS[part]`."""
    months, days = dates.astype("datetime64[M]"), dates.astype("datetime64[D]")
    match part:
        case "year":
            return months.astype(np.int64) // 12 + _EPOCH_YEAR
        case "quarter":
            return months.astype(np.int64) % 12 // 3
        case "month":
            return months.astype(np.int64) % 12
        case "day":
            return np.asarray(days - months).astype(np.int64) + 1
        case "weekday":
            return (days.astype(np.int64) + _EPOCH_WEEKDAY) % 7
        case "hour":
            return dates.astype("datetime64[h]").astype(np.int64) % 24
