"""Select a table's rows, and sort them by time."""

from collections.abc import Callable, Mapping

import numpy as np

from ambiset.data.column_parser import ColumnParser
from ambiset.data.dates import Period, parse_period
from ambiset.data.parsing import match_levels, parse_number
from ambiset.data.source import Range
from ambiset.errors import DataError, SpecError, format_names
from ambiset.numerics.arrays import Array

type Conditions = Mapping[str, Range | list[str]]


def apply_where(parser: ColumnParser, where: Conditions, key: str) -> ColumnParser:
    """Keep the rows that meet every condition. The other rows' cells are never parsed again."""
    for column, condition in where.items():
        is_kept = match_rows(parser, {column: condition}, key)
        if not is_kept.any():
            name = parser.table.resolve_name(column, key)
            levels = format_names(parser.parse_labels(name).levels)
            raise DataError(
                f"no row passes `where` on '{name}', which has {levels}",
                location=parser.table.origin,
            )
        parser = parser.take(np.flatnonzero(is_kept))
    return parser


def match_rows(parser: ColumnParser, where: Conditions, key: str) -> Array:
    """Return a mask of the rows that meet every condition. `key` is the spec's, for errors."""
    is_kept = np.ones(parser.table.row_count, dtype=bool)
    for column, condition in where.items():
        name = parser.table.resolve_name(column, key)
        if isinstance(condition, Range):
            is_kept &= _match_range(parser, name, condition, f"{key}.{column}")
        else:
            is_kept &= _match_values(parser, name, condition)
    return is_kept


def drop_massless_rows(parser: ColumnParser, name: str, role: str) -> ColumnParser:
    """Check the column `name` of `weights` or `counts`, and drop the rows where it is 0."""
    mass = parser.parse_numbers(name)
    is_invalid, expected = mass < 0, "0 or more"
    if role == "counts":
        is_invalid |= np.floor(mass) < mass
        expected = "whole numbers from 0"
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise parser.table.locator.make_cell_error(
            index,
            name,
            f"found {mass[index]:g}, but {role} must be {expected}",
            "use `weights` for fractions" if mass[index] > 0 else "correct the cell",
        )
    if (mass == 0).all():
        raise DataError(
            f"every row has 0 in '{name}', so none is left", location=parser.table.origin
        )
    return parser.take(np.flatnonzero(mass != 0)) if (mass == 0).any() else parser


def sort_by_time(parser: ColumnParser, name: str) -> ColumnParser:
    order = np.argsort(parser.parse_times(name), kind="stable")
    return parser.take(order) if (np.diff(order) < 0).any() else parser


def _match_values(parser: ColumnParser, name: str, values: list[str]) -> Array:
    periods = [parse_period(value) for value in values] if _holds_dates(parser, name) else [None]
    labels = parser.parse_labels(name, known_levels=values)
    matches = [match_levels(value, labels.levels) for value in values]
    if all(periods):
        try:
            return np.any([_match_periods(parser, name, period, period) for period in periods], 0)
        except DataError:  # unreadable dates can still be matched as text
            if not all(matches):
                raise
    return np.isin(labels.codes, [index for indices in matches for index in indices])


def _match_range(parser: ColumnParser, name: str, limits: Range, key: str) -> Array:
    if _holds_dates(parser, name):
        first, last = (
            _parse_limit(text, name, key, parse_period) for text in (limits.min, limits.max)
        )
        return _match_periods(parser, name, first, last)
    values = parser.parse_numbers(name)
    is_kept = ~np.isnan(values)
    for text, compare in ((limits.min, np.greater_equal), (limits.max, np.less_equal)):
        if (limit := _parse_limit(text, name, key, parse_number)) is not None:
            is_kept &= compare(values, parser.round_to_precision(name, limit))
    return is_kept


def _match_periods(
    parser: ColumnParser, name: str, first: Period | None, last: Period | None
) -> Array:
    """Return a mask of the dates from the start of `first` to the end of `last`."""
    is_kept = ~np.isnat(dates := parser.parse_dates(name, is_local=True))
    if first:
        is_kept &= (dates if first.is_local else parser.parse_dates(name)) >= first.first
    if last:
        is_kept &= (dates if last.is_local else parser.parse_dates(name)) <= last.last
    return is_kept


def _parse_limit[Limit](
    text: str | None, name: str, key: str, parse: Callable[[str], Limit | None]
) -> Limit | None:
    if text is None:
        return None
    if (limit := parse(text)) is None:
        expected = "a number" if parse is parse_number else "a date such as 2024-01-31"
        raise SpecError(f"expected {expected}, as in column '{name}', not '{text}'", key)
    return limit


def _holds_dates(parser: ColumnParser, name: str) -> bool:
    return parser.infer_type(name) == "date"
