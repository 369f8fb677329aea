"""Parse the cells of a table as numbers, labels or dates."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
import polars as pl

from ambiset.data import parsing
from ambiset.data.columns import ColumnType, Labels
from ambiset.data.dates import (
    COMPACT_DATE_PATTERN,
    DATE_PATTERN,
    convert_dates,
    parse_dates,
)
from ambiset.data.source import DEFAULT_MISSING_VALUES, CellOptions
from ambiset.data.table import Table
from ambiset.data.type_inference import AMBIGUOUS_MISSING_VALUES, TIME_PATTERN, infer_text_type
from ambiset.errors import DataError
from ambiset.numerics.arrays import Array

_DECIMAL_MARK_SAMPLE_CELLS = 50_000
_WIDE_INTEGERS = (pl.Int128, pl.UInt128)


class ColumnParser:
    """Parses the columns of `table` under `options`, and caches the results."""

    def __init__(self, table: Table, options: CellOptions) -> None:
        self.table = table
        self.options = options
        self._texts: dict[str, pl.Series] = {}
        self._casts: dict[str, pl.Series] = {}
        self._numbers: dict[str, pl.Series] = {}

    def take(self, indices: Array) -> ColumnParser:
        parser = ColumnParser(self.table.take(indices), self.options)
        parser._decimal_marks = self._decimal_marks
        return parser

    def cast_text_columns(self, names: Iterable[str]) -> None:
        """Cast the text columns among `names` to floats in one parallel query, for later calls."""
        series = self.table.series
        pending = (n for n in names if n not in self._casts and n not in self._numbers)
        names = [name for name in pending if name in series and series[name].dtype == pl.String]
        if names:
            frame = pl.DataFrame({str(index): series[name] for index, name in enumerate(names)})
            self._casts |= zip(names, frame.cast(pl.Float64, strict=False), strict=True)

    def infer_type(self, name: str, prefers_text: bool = False) -> ColumnType | None:
        """Return the column's type, or None if it has no value; see `infer_text_type`."""
        if name in self.table.block_indices:
            return "number"
        dtype = self.table.series[name].dtype
        if dtype in (pl.Categorical, pl.Enum):
            return "text"
        if dtype in (pl.Date, pl.Datetime):
            return "date"
        if dtype.is_numeric() or dtype == pl.Boolean or self._parse_plain(name) is not None:
            return "number"
        return infer_text_type(self.get_text(name), prefers_text)

    def is_empty(self, name: str) -> bool:
        """Return whether every cell of the column is missing."""
        column = self.table.get_column(name)
        if column.dtype.is_numeric():
            return bool(np.isnan(self.parse_numbers(name)).all())
        return self.get_text(name).null_count() == len(column)

    def is_time_index(self, name: str) -> bool:
        """Return whether the column holds distinct dates, such as 2024-01-31, 202401 or 2024."""
        dtype = self.table.get_column(name).dtype
        if not (dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Date, pl.Datetime)):
            return False
        text = self.get_text(name).drop_nulls()
        if text.is_empty() or text.n_unique() < len(text):
            return False
        if text.str.contains(r"^(19|20)\d\d$").all():  # years are consecutive, and prices are not
            return int(np.ptp(text.cast(pl.Int64).to_numpy())) == len(text) - 1
        return bool(text.str.contains(f"{DATE_PATTERN}|{COMPACT_DATE_PATTERN}").all())

    def get_text(self, name: str) -> pl.Series:
        """Return the column as text, with nulls for missing cells."""
        if name not in self._texts:
            self._texts[name] = self._convert_to_text(name, self.options.missing_values)
        return self._texts[name]

    def parse_numbers(self, name: str) -> Array:
        """Return floats, with NaN for missing cells."""
        if name in self.table.block_indices:
            return self.mask_missing(self.table.get_block_column(name))
        column = self.table.series[name]
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            column = column if column.dtype.is_float() else column.cast(pl.Float64)
            return self.mask_missing(column.to_numpy())
        if name not in self._numbers:
            plain = self._parse_plain(name)
            self._numbers[name] = self._parse_formatted(name) if plain is None else plain
        return self.mask_missing(self._numbers[name].to_numpy())

    def mask_missing(self, numbers: Array) -> Array:
        """Return float64, with NaN for the numeric `missing_values`, compared at its precision."""
        if self._missing_numbers:
            with np.errstate(over="ignore"):
                markers = np.array(self._missing_numbers).astype(numbers.dtype)
            numbers = np.where(np.isin(numbers, markers), np.nan, numbers)
        return numbers.astype(float, copy=False)

    def round_to_precision(self, name: str, number: float) -> float:
        """Return `number` as the column would store it, so that 0.1 equals a float32 0.1."""
        dtype = self.table.get_column(name).dtype
        return pl.Series([number]).cast(dtype).item() if dtype.is_float() else number

    def parse_labels(self, name: str, known_levels: Collection[str] = ()) -> Labels:
        """Return the column as categories. A default missing value in `known_levels` is a level."""
        column = self.table.get_column(name)
        if column.dtype.is_numeric() and column.dtype not in _WIDE_INTEGERS:
            is_present = ~np.isnan(numbers := self.parse_numbers(name))
            exact = numbers if column.dtype.is_decimal() else column.fill_null(0).to_numpy()
            values = np.unique(exact[is_present])
            levels = [_spell_number(value, known_levels) for value in values]
            return Labels(levels, np.where(is_present, np.searchsorted(values, exact), -1))
        if self.options.missing_values == DEFAULT_MISSING_VALUES and known_levels:
            text = self._convert_to_text(name, set(DEFAULT_MISSING_VALUES) - set(known_levels))
        else:
            text = self.get_text(name)
        written = text.drop_nulls().unique().to_list()
        codes = text.cast(pl.Enum(written)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        normalized = parsing.normalize_levels(written, "," in self._decimal_marks)
        return Labels(normalized, codes).map_to_levels(parsing.sort_levels(normalized))

    def parse_dates(self, name: str, is_local: bool = False) -> Array:
        """Return `datetime64[us]` in UTC, or with `is_local` on the column's own clock."""
        column = self.table.get_column(name)
        if column.dtype in (pl.Date, pl.Datetime):
            return convert_dates(column, is_local)
        text = self._get_value_text(name)
        dates, *alternatives = parse_dates(text, is_local)
        hint = "write dates as 2024-01-31"
        if (is_invalid := np.isnat(dates) & text.is_not_null().to_numpy()).any():
            index = int(is_invalid.argmax())
            cause = f"cannot read '{text[index]}' as a date"
            raise self.table.locator.make_cell_error(index, name, cause, hint)
        if alternatives:
            index = int(((dates != alternatives[0]) & ~np.isnat(dates)).argmax())
            cause = f"'{text[index]}' could be day first or month first"
            raise self.table.locator.make_cell_error(index, name, cause, hint)
        return dates

    def parse_times(self, name: str) -> Array:
        """Return values that order the rows: numbers, durations or dates."""
        column = self.table.get_column(name)
        if column.dtype in (pl.Duration, pl.Time):
            return column.to_physical().cast(pl.Float64).to_numpy()
        is_numeric = self.infer_type(name) == "number"
        return self.parse_numbers(name) if is_numeric else self.parse_dates(name)

    def get_tag(self, name: str) -> pl.Series:
        """Return a column to copy into output tables, in a type that CSV can hold."""
        column = self.table.get_column(name)
        if column.dtype == pl.Binary:
            return column.bin.encode("hex")
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration, *_WIDE_INTEGERS):
            cells = [None if cell is None else str(cell) for cell in column.to_list()]
            return pl.Series(cells, dtype=pl.String)
        if column.dtype != pl.String:
            return column
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.cast(pl.String).equals(column) else column

    @cached_property
    def _missing_numbers(self) -> list[float]:
        if self.options.missing_values == DEFAULT_MISSING_VALUES:
            return []
        numbers = map(parsing.parse_number, self.options.missing_values)
        return [number for number in numbers if number is not None]

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The mark that the spec gives, or those that cells near the top use unambiguously."""
        if self.options.decimal:
            return {self.options.decimal}
        columns = [column for column in self.table.series.values() if column.dtype == pl.String]
        if not columns:
            return set()
        row_count = max(20, _DECIMAL_MARK_SAMPLE_CELLS // len(columns))
        return parsing.find_decimal_marks(pl.concat([c.head(row_count) for c in columns]))

    @property
    def _has_decimal_points(self) -> bool:
        marks = self._decimal_marks
        return marks == {"."} or (not marks and self.table.separator != ";")

    def _convert_to_text(self, name: str, missing_values: Collection[str]) -> pl.Series:
        column = self.table.get_column(name)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            raise DataError(
                f"column '{name}' holds {column.dtype} values, not numbers or text",
                location=self.table.origin,
                hint="convert it or `exclude` it",
            )
        text = pl.first().cast(pl.String).str.strip_chars()
        is_missing = text.is_in(["", *missing_values])
        return column.to_frame().select(pl.when(~is_missing).then(text)).to_series()

    def _get_value_text(self, name: str) -> pl.Series:
        """Return the text of a column of numbers or dates, with nulls for missing cells."""
        text = self.get_text(name)
        return text.set(text.is_in(AMBIGUOUS_MISSING_VALUES), None)

    def _parse_plain(self, name: str) -> pl.Series | None:
        """Return the numbers of a text column if one cast parses every cell that is not missing."""
        if name in self._numbers:
            return self._numbers[name]
        column = self.table.get_column(name)
        if column.dtype != pl.String or not self._has_decimal_points:
            return None
        self.cast_text_columns([name])
        numbers = self._casts.pop(name).alias("")
        if not numbers.is_finite().any():
            return None
        if numbers.null_count() > column.null_count():
            unparsed = column.filter(numbers.is_null()).drop_nulls()
            if not unparsed.is_in(["", *self.options.missing_values]).all():
                return None
        return self._numbers.setdefault(name, numbers)

    def _parse_formatted(self, name: str) -> pl.Series:
        """Parse booleans, grouped thousands, either decimal mark, percentages and amounts."""
        written = self._get_value_text(name)
        if written.drop_nulls().str.to_lowercase().is_in(["true", "false"]).all():
            return (written.str.to_lowercase() == "true").cast(pl.Float64)
        text, unit = parsing.strip_unit(written)
        numbers = self._parse_decimals(name, text, unit)
        if (is_invalid := numbers.is_null() & written.is_not_null()).any():
            raise self._make_number_error(name, is_invalid.arg_true()[0], unit)
        return pl.Series(numbers.to_numpy() / 100) if unit == "%" else numbers

    def _parse_decimals(self, name: str, text: pl.Series, unit: str | None) -> pl.Series:
        if self.options.decimal:
            return parsing.parse_numbers(text, self.options.decimal)
        point, comma = (parsing.parse_numbers(text, mark) for mark in ".,")
        if point.null_count() != comma.null_count() or point.equals(comma):
            return point if point.null_count() <= comma.null_count() else comma
        if self._decimal_marks == {","}:
            return comma
        is_unambiguous = self._decimal_marks == {"."} or unit in ("$", "£")
        if self._has_decimal_points and (is_unambiguous or not text.str.contains(",").any()):
            return point
        index = point.ne_missing(comma).arg_true()[0]
        raise self.table.locator.make_cell_error(
            index,
            name,
            f"'{text[index]}' depends on the decimal mark",
            "set `decimal` to '.' or ','",
        )

    def _make_number_error(self, name: str, index: int, unit: str | None) -> DataError:
        cell = self.get_text(name)[index]
        if re.match(TIME_PATTERN, cell):
            cause = f"'{cell}' is a date or a time"
            hint = (
                "give the column a role (`time` or `id`), `exclude` it, or in a fit add "
                "`calendar` to `transforms`"
            )
        elif unit:
            cause = f"'{cell}' is not a number in {unit}, as most of the column is"
            hint = "use one unit throughout, or add the cell to `missing_values`"
        else:
            cause = f"'{cell}' is not a number"
            hint = (
                "write it without units, add it to `missing_values`, or, if the column holds "
                "categories, list it under `categorical`"
            )
            if self.table.separator and self.table.locator.rows[index] == 1:
                hint += ". If it is a heading, set `header_row`"
        return self.table.locator.make_cell_error(index, name, cause, hint)


def _spell_number(value: np.generic, known_levels: Collection[str]) -> str:
    """Return the level of `value`. A stored model may spell a float32 with float64's digits."""
    widened = str(value.item())
    return widened if widened in known_levels else parsing.normalize_level(str(value))
