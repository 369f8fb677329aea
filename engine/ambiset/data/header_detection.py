"""Find the table in a grid of text: below any title, and without empty rows or columns."""

import re
from collections.abc import Sequence
from statistics import median_low

import numpy as np
import polars as pl

from ambiset.data.dates import DATE_PATTERN
from ambiset.data.frames import INDEX_COLUMN_PATTERN
from ambiset.data.reader import FileOptions, Grid
from ambiset.data.source import DEFAULT_MISSING_VALUES
from ambiset.data.table import INDEX_NAME, Table
from ambiset.data.type_inference import AMBIGUOUS_MISSING_VALUES
from ambiset.errors import DataError

type Row = tuple[str | None, ...]

_HEAD_ROW_COUNT = 100
_NUMBER_PATTERN = re.compile(r"[-+]?(\d*[.,]?\d+\.?([eE][-+]?\d+)?|inf)", re.IGNORECASE)
_MISSING_CELLS = {None, *DEFAULT_MISSING_VALUES, *AMBIGUOUS_MISSING_VALUES}


def extract_table(grid: Grid, origin: str, options: FileOptions) -> Table:
    if options.column_names is not None:
        return _name_columns(grid, origin, options.column_names, options.header_row or 0)
    first_row = options.header_row - 1 if options.header_row else _count_title_rows(grid.cells)
    cells = remove_empty_cells(grid.cells[first_row:], origin)
    header_index = 0
    if not options.header_row:
        header_index = _find_header(cells.head(_HEAD_ROW_COUNT).rows(), origin)
    header, body = cells.row(header_index), cells[header_index + 1 :]
    check_no_totals(body, origin)
    columns = []
    for index, (name, column) in enumerate(zip(header, body.get_columns(), strict=True)):
        if name is not None:
            columns.append((" ".join(name.split()), column))
        elif index == 0 and _is_row_index(column):
            columns.append((INDEX_NAME, column))
        elif column.null_count() < len(column):
            row = column.is_not_null().arg_true()[0]
            raise DataError(
                f"'{column[row]}' is in a column that has no name",
                location=f"{origin}, row {row + 1}",
                hint="name the column, quote any cell that holds the separator, or set "
                "`separator` or `header_row`",
            )
    index_columns = [INDEX_NAME, *(n for n, _ in columns if INDEX_COLUMN_PATTERN.fullmatch(n))]
    return Table.from_columns(origin, columns, index_columns, grid.separator)


def remove_empty_cells(cells: pl.DataFrame, origin: str, kept_columns: int = 0) -> pl.DataFrame:
    """Strip padding, then drop empty rows, and empty columns after the first `kept_columns`."""
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    is_filled = [column.null_count() < len(column) for column in cells]
    if not any(is_filled):
        raise DataError(f"{origin} is empty")
    cells = cells[:, [j for j, filled in enumerate(is_filled) if filled or j < kept_columns]]
    if all(cells.null_count().row(0)):
        cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    return cells


def check_no_totals(body: pl.DataFrame, origin: str) -> None:
    """Raise DataError if the last row is labelled as a total."""
    for column in body if len(body) else ():
        cell = column[-1]
        if cell and re.fullmatch(r"(?i)(grand )?totals?:?", cell) and (column == cell).sum() == 1:
            raise DataError(
                f"'{cell}' sums up the others",
                location=f"{origin}, row {len(body)}",
                hint="delete the row",
            )


def is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER_PATTERN.fullmatch(cell))


def _name_columns(grid: Grid, origin: str, names: Sequence[str], skipped_row_count: int) -> Table:
    body = remove_empty_cells(grid.cells[skipped_row_count:], origin, kept_columns=len(names))
    if body.width != len(names):
        row = body.to_series(-1).is_not_null().arg_max() or 0
        raise DataError(
            f"found {body.width} columns, but `column_names` has {len(names)}",
            location=f"{origin}, row {row + 1}",
            hint="give one name for each column, or set `separator`",
        )
    if list(body.row(0)) == list(names):
        body = body[1:]
    check_no_totals(body, origin)
    return Table.from_columns(origin, list(zip(names, body, strict=True)), (), grid.separator)


def _is_row_index(column: pl.Series) -> bool:
    """Return whether an unnamed first column holds row labels. Concatenated frames repeat them."""
    return column.n_unique() == len(column) or bool(
        column.str.contains(rf"^\d+$|{DATE_PATTERN}").all(ignore_nulls=False)
    )


def _count_title_rows(cells: pl.DataFrame) -> int:
    """Count the rows of a title above one column of numbers, which only an empty row sets apart."""
    head = [[c.strip() for c in row if c and c.strip()] for row in cells.head(10).rows()]
    first = next((index for index, row in enumerate(head) if row and is_number(row[0])), 0)
    return first - 1 if first > 2 and len(head[first - 1]) == 1 and not head[first - 2] else 0


def _find_header(head: list[Row], origin: str) -> int:
    """Return the index of the first row as full as the table, allowing for an unnamed index."""
    cell_counts = [len(row) - row.count(None) for row in head]
    usual_count = median_low(cell_counts[len(head) // 2 :])
    index = next(
        i for i, row in enumerate(head) if cell_counts[i] + (row[0] is None) >= usual_count
    )
    if _looks_like_data(head[index], head[index + 1 :]):
        cells = ", ".join([cell for cell in head[index] if cell][:4])
        raise DataError(
            f"the first full row ({cells}) looks like data, not column names",
            location=origin,
            hint="for a file with no header, set `column_names`; otherwise give every column a "
            "name, or set `header_row` or `separator`",
        )
    return index


def _looks_like_data(header: Row, body: list[Row]) -> bool:
    """Return whether the cells of `header` are of the same kinds as those below them."""
    names = [cell for cell in header if cell is not None]
    numbers = [name for name in names if is_number(name)]
    if len(names) > 1 and names == [str(index) for index in range(len(names))]:
        return False  # the default column names of pandas
    body = [row for row in body if row != header]
    has_word_above_values, repeated_count = False, 0
    for index, name in enumerate(header):
        cells = [row[index] for row in body if row[index] not in _MISSING_CELLS]
        if name not in _MISSING_CELLS and not _is_value(name):
            has_word_above_values |= 2 * sum(map(_is_value, cells[:10])) > len(cells[:10])
            repeated_count += name in cells
    if has_word_above_values:
        return 2 * len(numbers) >= len(names) and not all(map(str.isdigit, numbers))
    if numbers:
        return repeated_count > 0 or not _is_wide_header(names, numbers)
    return 2 * repeated_count > len(names)


def _is_wide_header(names: list[str], numbers: list[str]) -> bool:
    """Return whether `names` is like `country, 2019, 2020`: labels, then a monotone sequence."""
    if len(numbers) == len(names) or not all(map(str.isdigit, numbers)):
        return False
    if all(re.fullmatch(r"(19|20)\d\d", number) for number in numbers):
        return not any(re.match(DATE_PATTERN, name) for name in names)
    is_increasing = bool((np.diff(list(map(float, numbers))) > 0).all())
    is_labelled = names[-len(numbers) :] == numbers and not _is_value(names[0])
    return len(numbers) > 1 and is_increasing and is_labelled


def _is_value(cell: str | None) -> bool:
    return is_number(cell) or bool(cell and re.match(DATE_PATTERN, cell))
