"""The plugin kind `Reader`: a source of one table."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
from pydantic import Field, field_validator

from ambiset.plugin.component import Component
from ambiset.plugin.options import FilePath, Label, Names, Options

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class FileOptions(Options):
    """The location and layout of a table's files. A format ignores the options that it lacks."""

    path: FilePath | None = Field(
        None, description="A file, a directory or a glob. Files may be compressed."
    )
    separator: str | None = Field(
        None, description="The character between cells, `tab`, or `space` for aligned text."
    )
    quoting: bool | None = Field(
        None, description="Whether double quotes enclose cells. If false, they are plain text."
    )
    encoding: str | None = Field(None, description="The text encoding, such as cp1252.")
    header_row: int | None = Field(None, ge=1, description="The row of column names, from 1.")
    column_names: Names | None = Field(
        None,
        description="The names of the columns of a file with no header. With `header_row`, they "
        "replace that row.",
    )
    sheet: Label | None = Field(None, description="The worksheet's name, or its number from 1.")

    @field_validator("path", mode="before")
    @classmethod
    def _check_not_url(cls, path: Any) -> Any:
        if isinstance(path, str) and "://" in path:
            raise ValueError(
                "expected a local path; for a database, set `type: sql`, `url` and `query`"
            )
        return path

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        separator = _SEPARATOR_NAMES.get(separator or "", separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError("expected one character, `tab` or `space`")
        return separator

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")  # refuses codecs such as base64
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("unknown encoding; the usual ones are utf-8 and cp1252") from None


@dataclass(frozen=True)
class Grid:
    """Untyped cells, including the header and any title. The engine finds the table in them."""

    cells: pl.DataFrame
    """Text columns, with nulls for empty cells. Their names are ignored."""
    separator: str | None = None


@dataclass(frozen=True)
class IndexedFrame:
    """A frame with row labels, which can take a role such as `time` but are not features."""

    frame: pl.DataFrame
    index_columns: Sequence[str]


class Reader(Component):
    """A source of one table, selected by `data.type`. Its fields are further keys of `data`."""

    kind = "reader"

    def read_table(self) -> Any:
        """Return the table, in any form that `ambiset.run` takes as `data`.

        Raise DataError if the source cannot be read.
        """
        raise NotImplementedError

    def compute_fingerprint(self) -> str | None:
        """Return text that changes whenever the table does, such as a version number.

        With None, the fingerprint is a hash of the table, so a resumed sweep reads it again.
        """
        return None

    def describe(self) -> str:
        """Return the source's name for messages and provenance. It must hold no secret."""
        return self.name


class FileReader(Reader):
    """A file format, selected by the suffix of `path` or by `data.type`.

    The engine expands globs and directories, decompresses, hashes and concatenates the files.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()
    """In lower case, with the dot."""
    memory_factor: ClassVar[float] = 8
    """The bytes of memory that parsing needs for each byte of the decompressed file."""

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> Any:
        """Return the table in `contents`: a frame, an array, a Grid or an IndexedFrame.

        `file` is the path without any compression suffix; do not open it. Raise DataError or
        ValueError if `contents` is invalid.
        """
        raise NotImplementedError
