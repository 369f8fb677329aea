"""Fingerprints of a run's inputs, for provenance and for resuming."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ambiset.data.files import combine_hashes, list_files, wrap_read_errors
from ambiset.data.frames import convert_to_table
from ambiset.data.reader import Reader
from ambiset.data.source import Source
from ambiset.data.table import Table
from ambiset.errors import DataError
from ambiset.plugin.options import Options

_SCALAR_TYPES = (str, int, float)


def compute_fingerprints(options: Options, include_sources: bool = True) -> dict[str, str]:
    """Return the current fingerprint of each readable input that `options` names, at any depth.

    Without `include_sources`, the tables are left out: `Inputs.get_fingerprints` has those.
    """
    fingerprints = {}
    for item in _iter_inputs(options, include_sources):
        with suppress(OSError, DataError):  # the run itself reports an unreadable input
            if isinstance(item, Path):
                fingerprints[str(item)] = compute_path_fingerprint(item)
            else:
                fingerprint = item.compute_fingerprint() or compute_table_hash(run_reader(item))
                fingerprints[get_reader_key(item)] = fingerprint
    return fingerprints


def compute_path_fingerprint(path: Path) -> str:
    """Return the SHA-256 of a file, a directory or a glob. Raise OSError if it is unreadable."""
    root, files = list_files(path)
    if not files:
        raise FileNotFoundError(path)
    hashes = {}
    for file in files:
        with file.open("rb") as stream:
            hashes[file] = hashlib.file_digest(stream, "sha256").hexdigest()
    return combine_hashes(path, root, hashes)


def compute_table_hash(table: Table) -> str:
    digest = hashlib.sha256("\0".join([*table.names, *table.series]).encode())
    block: Any = table.block
    for array in (block.data, block.indices, block.indptr) if table.is_sparse else (block,):
        digest.update(np.ascontiguousarray(array).ravel().data)
    for column in table.series.values():
        if column.dtype.is_float():
            digest.update(column.to_numpy().tobytes())
        elif column.dtype.is_integer() or column.dtype in (pl.String, pl.Boolean):
            digest.update(column.to_frame().write_csv().encode())
        else:
            digest.update(repr(column.to_list()).encode())
    return digest.hexdigest()


def get_reader_key(reader: Reader) -> str:
    """Return the reader's name in provenance. A hash of its options tells two queries apart."""
    options = {key: item for key, item in reader.dump().items() if not isinstance(item, Path)}
    digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode())
    return f"{reader.describe()}#{digest.hexdigest()[:8]}"


def run_reader(reader: Reader) -> Table:
    with wrap_read_errors(reader.describe()):
        return convert_to_table(reader.read_table(), reader.describe())


def _iter_inputs(value: Any, include_sources: bool) -> Iterator[Path | Reader]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Source):
        if include_sources and value.is_given:
            yield value.path if value.is_file else value.type  # type: ignore[misc]
        if value.type:
            yield from _iter_inputs(value.type, include_sources)
    elif isinstance(value, Options):
        yield from _iter_inputs(vars(value), include_sources)
    elif isinstance(value, list | tuple | Mapping):
        for child in value.values() if isinstance(value, Mapping) else value:
            if child is not None and not isinstance(child, _SCALAR_TYPES):
                yield from _iter_inputs(child, include_sources)
