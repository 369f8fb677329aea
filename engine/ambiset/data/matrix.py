"""Read a file of numbers as a matrix."""

import copy
from pathlib import Path

import numpy as np
import polars as pl

from ambiset.data.column_parser import ColumnParser
from ambiset.data.files import find_files, parse_file
from ambiset.data.fork_safety import check_not_forked
from ambiset.data.frames import INDEX_COLUMN_PATTERN, convert_to_table
from ambiset.data.header_detection import Row, check_no_totals, is_number, remove_empty_cells
from ambiset.data.reader import FileOptions, Grid
from ambiset.data.source import CellOptions
from ambiset.data.table import Table
from ambiset.errors import DataError
from ambiset.numerics.arrays import Array
from ambiset.plugin.registry import load_registry

_FORMAT_HINT = (
    "write plain numbers such as 1234.5 or inf, with at most one row of names above them and one "
    "column of names to their left"
)


def read_matrix(path: Path) -> Array:
    """Read a file of numbers, with or without row and column names. Cells may be infinite."""
    check_not_forked()
    origin, (_, files) = path.name, find_files(path)
    if len(files) > 1:
        raise DataError(f"{path} names {len(files)} files", hint="a matrix is one file")
    parsed, _ = parse_file(files[0], origin, FileOptions(), load_registry())
    if isinstance(parsed, np.ndarray):
        if parsed.ndim != 2 or parsed.dtype.kind not in "fiub":
            raise DataError(f"{origin} must hold a two-dimensional array of numbers")
        matrix = parsed.astype(float, copy=False)
    elif isinstance(parsed, Grid):
        matrix = _parse_numbers(_strip_names(parsed, origin))
    else:
        matrix = _parse_numbers(_strip_row_names(convert_to_table(parsed, origin)))
    if (is_missing := np.isnan(matrix)).any():
        row, column = np.unravel_index(is_missing.argmax(), matrix.shape)
        raise DataError(
            "the cell is missing or not a number",
            location=f"{origin}, row {row + 1}, column {column + 1}",
            hint="inf forbids a pair",
        )
    return matrix


def _parse_numbers(table: Table) -> Array:
    if not (table.names and table.row_count):
        raise DataError(f"{table.origin} holds no numbers")
    parser = ColumnParser(table, CellOptions())
    try:
        return np.column_stack([parser.parse_numbers(name) for name in table.names])
    except DataError as error:  # its hint names options that only tables have
        raise copy.replace(error, hint=_FORMAT_HINT) from None


def _strip_row_names(table: Table) -> Table:
    """Remove a first column that holds no number."""
    if table.names and ColumnParser(table, CellOptions()).infer_type(table.names[0]) == "text":
        return copy.replace(table, names=table.names[1:])
    return table


def _strip_names(grid: Grid, origin: str) -> Table:
    """Remove any title, row of column names and column of row names."""
    cells = remove_empty_cells(grid.cells, origin)
    while cells.width > 2 and len(cells) > 1 and _is_title(cells.row(0)):
        cells = cells[1:]
    first_row = cells.row(0)
    has_header = first_row[0] is None or not any(map(is_number, first_row))
    cells = cells[int(has_header) :]
    check_no_totals(cells, origin)
    has_row_names = (
        first_row[0] is None
        or bool(INDEX_COLUMN_PATTERN.fullmatch(first_row[0]))
        or not any(map(is_number, cells.to_series(0)))
    )
    cells = cells[:, int(has_row_names) :]
    if not (has_header or cells.is_empty()) and _starts_with_indices(cells, has_row_names):
        raise DataError(
            "the first row counts the columns, so it may be their names",
            location=origin,
            hint="delete it, or if it holds costs, put a row of names above it",
        )
    columns = [(str(number), column) for number, column in enumerate(cells, 1)]
    return Table.from_columns(origin, columns, separator=grid.separator)


def _is_title(row: Row) -> bool:
    return not (is_number(row[0]) or any(row[1:]))


def _starts_with_indices(cells: pl.DataFrame, has_row_names: bool) -> bool:
    """Return whether the first row counts up as a header does, and not as the costs |i − j| do."""
    row, column = list(cells.row(0)), cells.to_series(0).to_list()
    indices = [str(index) for index in range(max(cells.shape) + 1)]
    is_counting = row == indices[: len(row)] or (has_row_names and row == indices[1 : len(row) + 1])
    return len(row) > 1 and len(column) > 1 and is_counting and column != indices[: len(column)]
