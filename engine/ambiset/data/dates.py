"""Parse dates and times into `datetime64[us]` arrays."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from ambiset.numerics.arrays import Array

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_PATTERN = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}( .*)?|(19|20)\d\d-[01]\d"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d{{2,4}})$"
)
CLOCK_PATTERN = r"^\d\d?:\d\d(:.*)?$"
COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?$"
"""20240131 or 202401."""

_UTC_OFFSET_PATTERN = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_DAY_FORMATS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%y", "%Y")),
    "%d-%b-%y", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%Y-%m", "%b %Y",
)  # fmt: skip
_CLOCK_FORMATS = (
    "", " %H:%M", " %H:%M:%S%.f", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z",
    "T%H:%M%#z", " %H:%M%#z", " %H:%M:%S%.f UTC", " %I:%M %p", " %I:%M:%S %p",
)  # fmt: skip


def convert_dates(dates: pl.Series, is_local: bool = False) -> Array:
    """Convert a Date or Datetime column to UTC, or with `is_local` to its own zone's clock."""
    if is_local and dates.dtype == pl.Datetime:
        dates = dates.dt.replace_time_zone(None)
    return np.asarray(dates.to_numpy(), dtype="datetime64[us]")


def parse_dates(text: pl.Series, is_local: bool = False) -> list[Array]:
    """Return each distinct interpretation, among the formats that parse the most cells.

    Times with a UTC offset are converted to UTC, unless `is_local`. Other cells are NaT.
    """
    if is_local:
        text = text.str.replace(_UTC_OFFSET_PATTERN, "$1")
    first = text.drop_nulls().head(1)
    candidates = [
        convert_dates(text.str.to_datetime(date_format, strict=False))
        for day in _DAY_FORMATS
        for clock in (_CLOCK_FORMATS if "%d" in day and ":" in "".join(first) else [""])
        # %Y takes two digits too, and would read 01/02/24 as the year 1.
        if (first.str.to_datetime(date_format := day + clock, strict=False).dt.year() > 999).any()
    ]
    min_failure_count = min((np.isnat(dates).sum() for dates in candidates), default=0)
    best: list[Array] = []
    for dates in candidates:
        is_new = not any(np.array_equal(dates, other, equal_nan=True) for other in best)
        if is_new and np.isnat(dates).sum() == min_failure_count:
            best.append(dates)
    return best or [np.full(len(text), "NaT", dtype="datetime64[us]")]


@dataclass(frozen=True)
class Period:
    """The year, month, day or instant that a spec names. Both ends are included."""

    first: np.datetime64
    last: np.datetime64
    is_local: bool
    """Whether it has no UTC offset, and so refers to the column's own clock."""


def parse_period(text: str) -> Period | None:
    """Return the period that `text` names, or None if it is no date or is ambiguous."""
    if re.fullmatch(r"\d{4}(-(0[1-9]|1[0-2]))?", text):
        start = np.datetime64(text)
    else:
        candidates = parse_dates(pl.Series([text]))
        if len(candidates) > 1 or np.isnat(start := candidates[0][0]):
            return None
        start = start if ":" in text else start.astype("datetime64[D]")
    end = start + np.array(1).astype(start.dtype.str.replace("M8", "m8"))
    is_local = re.search(_UTC_OFFSET_PATTERN, text) is None
    return Period(start.astype("datetime64[us]"), end - np.timedelta64(1, "us"), is_local)
