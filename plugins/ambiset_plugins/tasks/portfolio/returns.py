"""Convert a table of prices or returns to returns, and reject tables that hold neither."""

from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from ambiset import Array, DataError, Sample, format_names, format_value

type InputKind = Literal["returns", "percentages", "prices"]

_INTEGER_DATE_RANGES = ((1900, 2200), (190_001, 220_012), (19_000_101, 22_001_231))
"""The ranges of dates written as YYYY, YYYYMM and YYYYMMDD."""
_MAX_CLOSURE_DAYS = 15
"""A market that closes for a weekend or for holidays opens again within this time."""
_MAX_RELATIVE_STEP = 1.75
"""Of the median time between rows. Calendar months differ by less; a missing one doubles it."""
_MAX_PERCENTAGE_RATE = 20.0
_MIN_ROWS_FOR_INFERENCE = 5
"""With fewer rows, a monotone or always large column can be a coincidence."""


def convert_to_returns(sample: Sample, kind: InputKind) -> Sample:
    """Return the validated returns as fractions: for prices, those between adjacent rows."""
    are_prices = kind == "prices"
    if text_columns := list(sample.encoding.levels):
        raise DataError(
            f"{format_names(text_columns)} holds text, not returns",
            location=sample.origin,
            hint="name it as data.time or data.id, or exclude it",
        )
    for index in np.flatnonzero(sample.x[0] >= _INTEGER_DATE_RANGES[0][0]):
        name, column = sample.features[index], sample.x[:, index]
        if _is_integer_date(column, are_prices):
            raise DataError(
                f"'{name}' holds dates such as {column[0]:.0f}, not an asset",
                location=sample.origin,
                hint="name it as data.time",
            )
    if are_prices:
        return _compute_returns(sample)
    price_threshold = 0.5 if len(sample.x) >= _MIN_ROWS_FOR_INFERENCE else 1.0
    if kind == "percentages":  # an interest rate is always positive, and may be over 1
        price_threshold = _MAX_PERCENTAGE_RATE
    for name, minimum in zip(sample.features, sample.x.min(axis=0), strict=True):
        if minimum > price_threshold:
            raise DataError(
                f"'{name}' is never below {format_value(minimum)}, which suggests prices",
                location=sample.origin,
                hint="set `input: prices`, or give returns as fractions (0.01 for 1%)",
            )
    if kind == "percentages":
        _reject_cells(sample, sample.x < -100, "a return >= -100%", "correct it, or drop the row")
        return replace(sample, x=sample.x / 100)
    _reject_cells(
        sample,
        sample.x < -1,
        "a return >= -1 for `task.input: returns`",
        "if these are percentages, set `input: percentages`",
    )
    return sample


def describe_time_gaps(prices: Sample) -> str | None:
    """Return a note on the returns that are left out for a gap in the dates, if there are any."""
    if not len(gaps := np.flatnonzero(_find_time_gaps(prices) & prices.is_adjacent)):
        return None
    first, second = prices.rows[gaps[0] : gaps[0] + 2]
    subject = "1 return is" if len(gaps) == 1 else f"{len(gaps):,} returns are"
    return (
        f"{subject} left out, because the dates skip at least a period and are over "
        f"{_MAX_CLOSURE_DAYS} days apart, first between rows {first} and {second}."
    )


def _find_time_gaps(prices: Sample) -> Array:
    """Return, for each row but the first, whether its date is over a period after the one before.

    A time that is a number, but no date such as 20240131, only orders the rows.
    """
    times = prices.all_times
    if times is None or prices.sequence is None or (dates := _convert_to_dates(times)) is None:
        return np.zeros(len(prices.x) - 1, bool)
    days = np.diff(dates) / np.timedelta64(1, "D")
    period = np.median(days[days > 0]) if (days > 0).any() else 0.0
    return np.asarray(
        days[prices.sequence[:-1]] > max(_MAX_RELATIVE_STEP * period, _MAX_CLOSURE_DAYS)
    )


def _convert_to_dates(times: Array) -> Array | None:
    if times.dtype.kind == "M":
        return times
    for (low, high), suffix in zip(_INTEGER_DATE_RANGES, ("0101", "01", ""), strict=True):
        if low <= np.nanmin(times) and np.nanmax(times) <= high and not np.nansum(times % 1):
            text = pl.Series(times).cast(pl.Int64, strict=False).cast(pl.String) + suffix
            dates = text.str.to_date("%Y%m%d", strict=False)
            return dates.to_numpy() if dates.null_count() == text.null_count() else None
    return None


def _is_integer_date(column: Array, are_prices: bool) -> bool:
    """Detect dates such as 2024 or 20240131. Prices in that range count only if monotone."""
    if not any(low <= column.min() and column.max() <= high for low, high in _INTEGER_DATE_RANGES):
        return False
    steps = np.diff(column)
    is_monotone = len(column) >= _MIN_ROWS_FOR_INFERENCE and (
        (steps > 0).all() or (steps < 0).all()
    )
    return bool((column == np.round(column)).all() and (is_monotone or not are_prices))


def _compute_returns(prices: Sample) -> Sample:
    """Return price[t] / price[t − 1] − 1 for each pair of rows that are one period apart."""
    _reject_cells(
        prices,
        prices.x <= 0,
        "a price > 0 for `task.input: prices`",
        "if these are returns, remove `input: prices`",
    )
    previous_rows = np.flatnonzero(prices.is_adjacent & ~_find_time_gaps(prices))
    if not len(previous_rows):
        raise DataError(
            f"a return needs two adjacent rows of prices, and no two of the {len(prices.x):,} "
            "complete rows are adjacent",
            location=prices.origin,
            hint="add rows, or exclude the assets that have missing prices",
        )
    current = prices.take(previous_rows + 1)
    return replace(current, x=current.x / prices.x[previous_rows] - 1)


def _reject_cells(sample: Sample, is_invalid: Array, expected: str, hint: str) -> None:
    """Raise DataError for the first cell of `sample.x` that `is_invalid` marks."""
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise DataError(
            f"expected {expected}, got {format_value(sample.x[row, column])}",
            location=f"{sample.origin}, row {sample.rows[row]}, column '{sample.features[column]}'",
            hint=hint,
        )
