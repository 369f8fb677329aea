"""Infer whether a column of text holds numbers, dates or categories."""

import polars as pl

from ambiset.data.columns import ColumnType
from ambiset.data.dates import CLOCK_PATTERN, DATE_PATTERN
from ambiset.data.parsing import INTERVAL_PATTERN, QUANTITY_PATTERN, parse_numbers

AMBIGUOUS_MISSING_VALUES = ("None", "?", ".")
"""Missing among numbers and dates. Among text they may be levels."""
TIME_PATTERN = f"{DATE_PATTERN}|{CLOCK_PATTERN}"

_MAX_ORDINAL_LEVELS = 20
_MIN_ROWS_PER_LEVEL = 5


def infer_text_type(text: pl.Series, prefers_text: bool = False) -> ColumnType | None:
    """Return the type of `text`, which has nulls for missing cells, or None if it has no value.

    Numbers with a few words among them are a numeric column, whose parser names the invalid cell.
    With `prefers_text`, they are text if a few values repeat, as in `9, 10, 11, other`.
    """
    values = text.drop_nulls().unique()
    values = values.filter(~values.is_in(AMBIGUOUS_MISSING_VALUES))
    if values.is_empty():
        return "text" if text.count() else None
    if values.str.to_lowercase().is_in(["true", "false"]).all():
        return "number"
    if not values.str.contains(r"\d").any():
        return "text"
    if 2 * values.str.contains(TIME_PATTERN).sum() > len(values):
        return "date"
    point, comma = (parse_numbers(values, mark).is_finite() for mark in ".,")
    is_value = (point | comma).fill_null(False)
    words = values.filter(~is_value & ~values.str.contains(f"{TIME_PATTERN}|{QUANTITY_PATTERN}"))
    if (
        prefers_text
        and len(words)
        and len(values) <= min(_MAX_ORDINAL_LEVELS, len(text) / _MIN_ROWS_PER_LEVEL)
    ):
        return "text"
    return "text" if len(words) and _are_levels(words, values, text) else "number"


def _are_levels(words: pl.Series, values: pl.Series, text: pl.Series) -> bool:
    """Return whether `words`, which are among the distinct `values` of `text`, are categories."""
    are_most_values = 2 * len(words) > len(values)
    are_most_cells = 2 * text.is_in(words.to_list()).sum() > text.count()
    if values.str.contains(r"^-?\d*[.,]\d+$").any():  # decimals are usually measurements
        return are_most_values and are_most_cells
    are_intervals = words.str.contains(INTERVAL_PATTERN).all()
    is_ordinal = len(values) <= _MAX_ORDINAL_LEVELS and (are_intervals or are_most_cells)
    # Codes such as 007 and 136A: numbers are not padded with zeros.
    is_code = values.str.contains(r"^0\d+$").any() and words.str.contains(r"^\w*\d\w*$").all()
    return are_most_values or is_ordinal or is_code
