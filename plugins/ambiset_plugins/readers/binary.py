"""Parquet, Arrow and NumPy files."""

import io
import json
import re
from pathlib import Path

import numpy as np
import polars as pl

from ambiset import Array, FileOptions, FileReader, IndexedFrame, require_memory

_BYTES_PER_CELL = 16
_PANDAS_INDEX_PATTERN = re.compile(rb'\{"index_columns": (\[.*?\]), "column_indexes"')


class ParquetReader(FileReader):
    """Parquet. A row index that pandas stored is not a feature."""

    name = "parquet"
    suffixes = (".parquet", ".pq")
    memory_factor = 2

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> IndexedFrame:
        metadata = pl.read_parquet_metadata(io.BytesIO(contents)).get("pandas", "{}")
        frame = _collect_frame(pl.scan_parquet(contents), file)
        return IndexedFrame(frame, json.loads(metadata).get("index_columns", ()))


class ArrowReader(FileReader):
    """Arrow IPC, as a file (Feather) or a stream. A stored pandas index is not a feature."""

    name = "arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")
    memory_factor = 2

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> IndexedFrame:
        is_stream = not contents.startswith((b"ARROW1", b"FEA1"))
        frame = (
            pl.read_ipc_stream(contents)
            if is_stream
            else _collect_frame(pl.scan_ipc(contents), file)
        )
        # Polars does not expose the schema's metadata, which is plain JSON at the start.
        match = _PANDAS_INDEX_PATTERN.search(contents)
        return IndexedFrame(frame, json.loads(match[1]) if match else ())


class NumpyReader(FileReader):
    """One NumPy array, whose columns are named x0, x1 and so on. Pickled objects are refused."""

    name = "npy"
    suffixes = (".npy",)
    memory_factor = 3

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> Array:
        array = np.lib.format.read_array(io.BytesIO(contents), allow_pickle=False)
        require_memory(9.0 * array.size, f"reading {file.name}", "use fewer rows")
        return array


def _collect_frame(scan: pl.LazyFrame, file: Path) -> pl.DataFrame:
    """Read a file whose pages may be compressed, if its metadata says that it fits in memory."""
    cell_count = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
    require_memory(_BYTES_PER_CELL * cell_count, f"reading {file.name}", "use fewer rows")
    return scan.collect()
