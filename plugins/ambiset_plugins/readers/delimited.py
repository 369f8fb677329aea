"""Delimited and space-aligned text."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from ambiset import DataError, FileOptions, FileReader, Grid, check_time_limit, require_memory
from ambiset_plugins.readers.aligned import is_aligned, split_aligned
from ambiset_plugins.readers.decoding import decode_text

_HEAD_CHARACTERS = 1 << 14
_HEAD_ROW_COUNT = 100
_MAX_CELL_CHARACTERS = 2**31 - 1
_BYTES_PER_CELL = 40
_CHECK_INTERVAL_ROWS = 50_000


class CsvReader(FileReader):
    """Text with cells between separators or aligned by spaces. It takes any unknown suffix too."""

    name = "csv"
    suffixes = (".csv", ".tsv", ".txt", ".dat", ".data", ".prn")

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> Grid:
        text = decode_text(contents, options.encoding)
        separator = options.separator or _detect_separator(text, file)
        if separator == " ":
            return Grid(_build_cells(iter(split_aligned(text, options)), options), separator)
        quoting = options.quoting is not False and '"' in text
        is_standard = not quoting or _has_standard_quoting(text, separator, is_multiline=False)
        if not is_standard:
            quoting = options.quoting or _infer_quoting(text, separator, file)
            if quoting and not _has_standard_quoting(text, separator):
                text = _normalize_quoting(text, separator)
            is_standard = not quoting or _has_standard_quoting(text, separator)
        rows = _iter_rows(text, separator, quoting, file)
        column_count = _count_columns(list(islice(rows, _count_head_rows(options))))
        cell_count = column_count * text.count("\n")
        require_memory(_BYTES_PER_CELL * cell_count, f"reading {file.name}", "save it as Parquet")
        if not is_standard:
            return Grid(
                _build_cells(_iter_rows(text, separator, quoting, file), options), separator
            )
        header = separator.join(f"c{index}" for index in range(column_count))
        try:
            cells = pl.read_csv(
                f"{header}\n{text}".encode(),
                separator=separator,
                quote_char='"' if quoting else None,
                infer_schema=False,
            )
        except pl.exceptions.ComputeError:  # a later row is longer, and Polars cannot say which
            cells = _build_cells(_iter_rows(text, separator, quoting, file), options)
        return Grid(cells, separator)


def _detect_separator(text: str, file: Path) -> str:
    head = text[:_HEAD_CHARACTERS]
    if file.suffix.lower() == ".tsv" and "\t" in head:
        return "\t"
    if is_aligned(head):
        return " "
    candidates = [mark for mark in ";\t|" if 2 * head.count(mark) > head.count("\n")]
    if not candidates:
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect(head, delimiters=[",", *candidates])
    return getattr(dialect, "delimiter", None) or max([",", *candidates], key=head.count)


def _has_standard_quoting(text: str, separator: str, is_multiline: bool = True) -> bool:
    """Return whether every quote is as in RFC 4180. Polars merges rows without an error if not."""
    ends = rf"\x{{{ord(separator):x}}}\n"
    quoted_character = '[^"]' if is_multiline else r'[^"\n]'
    cell = rf'(?:"(?:{quoted_character}|"")*"|[^"{ends}]*)'
    return bool(pl.Series([text]).str.contains(rf"\A(?:{cell}[{ends}])*{cell}\z").item())


def _infer_quoting(text: str, separator: str, file: Path) -> bool:
    """Return whether quotes enclose cells. A stray one would swallow the rows up to the next.

    A quote is stray if it opens a cell that its line does not close, although that line and the
    lines that would join it each have as many separators as a full row.
    """
    lines = pl.Series([text]).str.split("\n").explode().to_frame("line").with_row_index("number", 1)
    mark = rf"\x{{{ord(separator):x}}}"
    line = pl.col("line")
    closed_cell = rf'(?:"(?:[^"]|"")*"(?:[^"{mark}][^{mark}]*)?|[^"{mark}][^{mark}]*|)'
    lines = lines.filter(line != "").with_columns(
        is_open=line.str.contains(rf'^(?:{closed_cell}{mark})*"(?:[^"]|"")*$'),
        count=line.str.count_matches(separator, literal=True),
    )
    open_lines = lines.filter("is_open")
    if open_lines.is_empty():
        return True
    full_count = lines["count"].mode().max()
    following = lines.filter(pl.col("is_open").shift())
    if not (pl.concat([open_lines, following])["count"] == full_count).all():
        return True
    if separator == "\t" and not text.lstrip().startswith('"'):
        return False  # tab-separated files usually have no quoting
    if '\\"' in text:
        return True
    raise DataError(
        "a quote opens a cell that this line does not close, yet the line is a full row",
        location=f"{file.name}, line {open_lines['number'][0]}",
        hint="set `quoting: false` if quotes are text, or `quoting: true` if cells span lines",
    )


def _normalize_quoting(text: str, separator: str) -> str:
    """Rewrite backslash escapes as RFC 4180 does, and remove padding after a closing quote."""
    unescaped = re.sub(r'\\["\\]', lambda match: '""' if match[0] == '\\"' else "\\", text)
    if _has_standard_quoting(unescaped, separator):
        return unescaped
    return re.sub(rf'" +(?={re.escape(separator)}|\n|\Z)', '"', text)


def _iter_rows(text: str, separator: str, quoting: bool, file: Path) -> Iterator[list[str]]:
    """Yield the rows. A quote inside an unquoted cell, as in `5" pipe`, is text."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    reader = csv.reader(
        (match[0] for match in re.finditer(r".*\n|.+", text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line_count = 0
    try:
        for row in reader:
            line_count = reader.line_num
            yield row
    except csv.Error as error:
        raise DataError(
            f"a quoted cell does not end properly ({error})",
            location=f"{file.name}, line {line_count + 1}",
            hint='write a quote inside a quoted cell as "", or set `quoting: false`',
        ) from None


def _count_head_rows(options: FileOptions) -> int:
    return _HEAD_ROW_COUNT + (options.header_row or 0)


def _count_columns(head: list[list[str]]) -> int:
    """Return the longest row's length, plus one spare column for the excess of later rows."""
    return max(map(len, head), default=0) + 1


def _build_cells(rows: Iterator[list[str]], options: FileOptions) -> pl.DataFrame:
    """Return the rows as text columns. The last column holds each row's first excess cell."""
    batch = list(islice(rows, _count_head_rows(options)))
    column_count = _count_columns(batch)
    schema = {f"c{index}": pl.String for index in range(column_count)}
    frames = [pl.DataFrame(schema=schema)]
    while batch:
        check_time_limit()
        for row in batch:
            excess = next(filter(str.strip, row[column_count - 1 :]), "")
            row[column_count - 1 :] = [*[""] * (column_count - 1 - len(row)), excess]
        frames.append(pl.DataFrame(batch, schema, orient="row"))
        batch = list(islice(rows, _CHECK_INTERVAL_ROWS))
    return pl.concat(frames)
