"""Excel and OpenDocument workbooks."""

import io
import zipfile
from pathlib import Path
from typing import Any

import polars as pl

from ambiset import (
    DataError,
    FileOptions,
    FileReader,
    Grid,
    format_names,
    require_memory,
    suggest_match,
)

_MEMORY_PER_XML_BYTE = 3
_HEAD_ROW_COUNT = 100


class WorkbookReader(FileReader):
    """One worksheet of an Excel or OpenDocument workbook."""

    name = "excel"
    suffixes = (".xlsx", ".xlsm", ".xls", ".ods")

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> Grid:
        import fastexcel

        if zipfile.is_zipfile(stream := io.BytesIO(contents)):
            xml_size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            require_memory(
                _MEMORY_PER_XML_BYTE * xml_size, f"reading {file.name}", "save it as Parquet"
            )
        workbook = fastexcel.read_excel(contents)
        name = _select_sheet(workbook, options.sheet, file.name)
        text, numbers = (
            pl.DataFrame(workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
            for dtype in ("string", "float")
        )
        # As text, a number keeps only nine decimals.
        return Grid(
            text.select(
                pl.when(pl.col(column).cast(pl.Float64, strict=False) != numbers[column])
                .then(numbers[column].cast(pl.String))
                .otherwise(pl.col(column))
                .alias(column)
                for column in text.columns
            )
        )


def _select_sheet(workbook: Any, sheet: str | None, origin: str) -> str:
    names: list[str] = workbook.sheet_names
    if sheet is None:
        filled = [n for n in names if len(names) == 1 or workbook.load_sheet(n, n_rows=1).height]
        if len(filled) > 1:
            numeric = [name for name in filled if _has_numbers(workbook, name)]
            if len(numeric) == 1:  # the others are notes
                return numeric[0]
            raise DataError(
                f"{origin} has the sheets {format_names(filled)}", hint="name one with `sheet`"
            )
        return (filled or names)[0]
    names_by_number = {str(number): name for number, name in enumerate(names, 1)}
    if sheet not in names and sheet not in names_by_number:
        raise DataError(f"{origin} has no sheet '{sheet}'", hint=suggest_match(sheet, names))
    return sheet if sheet in names else names_by_number[sheet]


def _has_numbers(workbook: Any, name: str) -> bool:
    head = workbook.load_sheet(name, header_row=None, n_rows=_HEAD_ROW_COUNT, dtypes="float")
    return any(column.null_count() < len(column) for column in pl.DataFrame(head))
