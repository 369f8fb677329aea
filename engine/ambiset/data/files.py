"""Read a file, a directory or a glob as one table."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from ambiset.data.compression import decompress_contents, get_inner_path, is_hidden
from ambiset.data.frames import convert_to_table
from ambiset.data.header_detection import extract_table
from ambiset.data.reader import FileOptions, FileReader, Grid
from ambiset.data.source import Source
from ambiset.data.table import Table, concatenate_tables
from ambiset.errors import AmbisetError, DataError, SpecError, format_names, suggest_match
from ambiset.plugin.registry import Registry
from ambiset.runtime.memory import require_memory
from ambiset.runtime.time_limit import check_time_limit

_DEFAULT_SUFFIX = ".csv"
_UNSUPPORTED_SUFFIXES = {".pkl", ".pickle", ".npz", ".pdf", ".tar", ".tgz", ".7z", ".rds", ".h5"}
_DATABASE_SUFFIXES = {".db", ".sqlite", ".sqlite3"}
_DOCUMENTATION_PATTERN = re.compile(r"(?i)(readme|licen[cs]e)(\..*)?|.*\.md")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def list_files(path: Path) -> tuple[Path, list[Path]]:
    """Return a root directory, and the files below it that `path` names, in natural order.

    `path` is a file, a directory (searched recursively) or a glob. One that exists is never a glob.
    """
    if path.exists() and not path.is_dir():
        return path.parent, [path]
    root = next(directory for directory in (path, *path.parents) if directory.is_dir())
    matches = [root] if root == path else root.glob(str(path.relative_to(root)))
    files = set()
    for match in matches:
        if match.is_dir():
            files |= {f for f in match.rglob("*") if not _DOCUMENTATION_PATTERN.fullmatch(f.name)}
        else:
            files.add(match)
    visible = [
        f for f in files if f.is_file() and not any(map(is_hidden, f.relative_to(root).parts))
    ]
    return root, sorted(visible, key=_get_natural_key)


def combine_hashes(path: Path, root: Path, hashes: Mapping[Path, str]) -> str:
    """Return the SHA-256 of one file, or of the relative names and hashes of several."""
    if path in hashes:
        return hashes[path]
    listing = [
        f"{sha256}  {file.relative_to(root).as_posix()}\n" for file, sha256 in hashes.items()
    ]
    return hashlib.sha256("".join(listing).encode(errors="surrogateescape")).hexdigest()


def read_files(source: Source, registry: Registry) -> tuple[Table, str]:
    """Return the table at `source.path`, and the fingerprint of the bytes that were parsed."""
    assert source.path is not None
    root, files = find_files(source.path)
    reader = source.type if isinstance(source.type, FileReader) else None
    tables, hashes = [], {}
    for file in files:
        check_time_limit()
        origin = file.relative_to(root).as_posix()
        parsed, hashes[file] = parse_file(file, origin, source, registry, reader)
        if isinstance(parsed, Grid):
            table = extract_table(parsed, origin, source)
        else:
            table = convert_to_table(parsed, origin)
        tables.append(_add_partition_columns(table, file.parent.relative_to(root)))
    if len(tables) > 1:
        with wrap_read_errors(source.path.name):
            tables = [concatenate_tables(tables, source.path.name)]
    return tables[0], combine_hashes(source.path, root, hashes)


def find_files(path: Path) -> tuple[Path, list[Path]]:
    """Return `list_files(path)`, or raise DataError if there is no file."""
    with wrap_read_errors(path.name):
        root, files = list_files(path)
    if files:
        return root, files
    if path.is_dir():
        raise DataError(f"the directory {path} holds no data file")
    siblings = [entry.name for entry in islice(path.parent.glob(f"*{path.suffix}"), 1000)]
    raise DataError(
        f"there is no file {path}", hint=suggest_match(path.name, siblings) if siblings else None
    )


def parse_file(
    file: Path,
    origin: str,
    options: FileOptions,
    registry: Registry,
    reader: FileReader | None = None,
) -> tuple[Any, str]:
    """Return what the reader parses from `file`, and the SHA-256 of the file's bytes."""
    with wrap_read_errors(origin):
        require_memory(2.0 * file.stat().st_size, f"reading {origin}", "use fewer rows")
        contents = file.read_bytes()
        sha256 = hashlib.sha256(contents).hexdigest()
        inner_path = get_inner_path(file, contents)
        reader = reader or _select_reader(inner_path, registry)
        contents = decompress_contents(file, contents, reader.memory_factor)
        return reader.parse_contents(contents, inner_path, options), sha256


@contextmanager
def wrap_read_errors(origin: str) -> Iterator[None]:
    """Report any failure of a decoder as a DataError. Each library has its own exception types."""
    try:
        yield
    except AmbisetError, MemoryError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{origin} is not plain text", hint="save it as UTF-8, or set `encoding`"
        ) from error
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise DataError(
            f"{origin} cannot be read ({cause})", hint="check it and save it again"
        ) from error


def _select_reader(file: Path, registry: Registry) -> FileReader:
    suffix, readers = file.suffix.lower(), registry.of_kind(FileReader)
    matches = [reader for reader in readers if suffix in reader.suffixes]
    if len(matches) > 1:
        names = format_names(reader.name for reader in matches)
        raise SpecError(f"the readers {names} all take {file.name}", hint="select one with `type`")
    if not matches and suffix in _DATABASE_SUFFIXES:
        raise DataError(
            f"{file.name} is a database", hint="set `type: sql`, with `url` and `query`"
        )
    matches = matches or [reader for reader in readers if _DEFAULT_SUFFIX in reader.suffixes]
    if not matches or (suffix in _UNSUPPORTED_SUFFIXES and suffix not in matches[0].suffixes):
        raise DataError(
            f"no reader takes {file.name}",
            hint="save it as CSV, Parquet, Arrow, JSON Lines, xlsx or .npy",
        )
    return matches[0]()


def _add_partition_columns(table: Table, directory: Path) -> Table:
    """Add a constant column for each part of `directory` that is named like `year=2024`."""
    for part in directory.parts:
        name, equals, value = map(unquote, part.partition("="))
        if equals and table.find_name(name) is None:
            cell = None if value == _NULL_PARTITION else value
            table = table.add_column(
                name, pl.repeat(cell, table.row_count, dtype=pl.String, eager=True)
            )
    return table


def _get_natural_key(file: Path) -> tuple[str, Path]:
    """Return a sort key under which `part-2` precedes `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file
