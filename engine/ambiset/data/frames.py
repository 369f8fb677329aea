"""Convert in-memory data to a Table."""

import datetime
import decimal
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from ambiset.data.reader import IndexedFrame
from ambiset.data.table import INDEX_NAME, RowLocator, Table
from ambiset.errors import DataError

INDEX_COLUMN_PATTERN = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|rownames|row\.names")
"""The names under which pandas and R store a row index."""

_MAX_STACKED_ROWS = 10_000
_NATIVE_TYPES = (str, bytes, int, float, decimal.Decimal, datetime.date, datetime.timedelta)
_CONTAINER_TYPES = (Mapping, list, tuple, set, np.ndarray, complex)


def get_target_name(pair: tuple[Any, Any]) -> str:
    """Return the name of y in `(X, y)`, for a spec that gives none."""
    name = getattr(pair[1], "name", None)
    return name.strip() if isinstance(name, str) and name else "y"


def convert_to_table(data: Any, origin: str, target: str | None = None) -> Table:
    """Convert a pandas, Polars or Arrow frame, columns, records, an array or `(X, y)`."""
    if isinstance(data, tuple) and len(data) == 2:
        name = target or "y"
        column = _convert_column(name, data[1], origin)
        return convert_to_table(data[0], origin).add_column(name, column)
    if isinstance(data, Table):
        return data
    if isinstance(data, IndexedFrame):
        return _convert_mapping(data.frame.to_dict(), origin, data.index_columns)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        frame = data.collect() if isinstance(data, pl.LazyFrame) else data
        return _convert_mapping(frame.to_dict(), origin)
    if isinstance(data, Mapping):
        return _convert_mapping(data, origin)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return _convert_mapping(
            {name: [record.get(name) for record in data] for name in names}, origin
        )
    if hasattr(data, "to_frame") and getattr(data, "name", None):
        return convert_to_table(data.to_frame(), origin)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _convert_pandas(data, origin)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        stored = (getattr(data.schema, "pandas_metadata", None) or {}).get("index_columns", ())
        return convert_to_table(IndexedFrame(pl.DataFrame(data), stored), origin)
    return _convert_sparse(data, origin) if hasattr(data, "tocsr") else _convert_array(data, origin)


def _convert_sparse(data: Any, origin: str) -> Table:
    from scipy.sparse import csr_array

    block = csr_array(data, dtype=float)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return _wrap_block(block, [f"x{index}" for index in range(block.shape[1])], origin)


def _convert_mapping(data: Mapping[Any, Any], origin: str, index: Sequence[Any] = ()) -> Table:
    names = [str(name) for name in data]
    index_columns = [n for n in names if n in index or INDEX_COLUMN_PATTERN.fullmatch(n)]
    if not index_columns and _are_short_float_arrays(arrays := list(data.values())):
        return _wrap_block(np.array(arrays).T, [name.strip() for name in names], origin)
    columns = [(str(name), _convert_column(str(name), data[name], origin)) for name in data]
    return Table.from_columns(origin, columns, index_columns)


def _are_short_float_arrays(columns: Sequence[Any]) -> bool:
    """Return whether copying `columns` into one block is faster than making a Series of each."""
    if {type(column) for column in columns} != {np.ndarray}:
        return False
    row_count = min(columns[0].size, _MAX_STACKED_ROWS)
    return all(c.dtype == np.float64 and c.shape == (row_count,) for c in columns)


def _wrap_block(block: Any, names: list[str], origin: str) -> Table:
    locator = RowLocator(origin, np.arange(1, block.shape[0] + 1))
    return Table(locator, names, block=block, block_names=names)


def _convert_array(data: Any, origin: str) -> Table:
    try:
        array = data if np.ma.isMA(data) else np.asarray(data)
    except ValueError:
        raise DataError("the rows differ in length", location=origin) from None
    if array.dtype.names:
        return _convert_mapping({name: array[name] for name in array.dtype.names}, origin)
    if array.ndim not in (1, 2):
        actual = f"{array.ndim} dimensions" if array.ndim else f"a {type(data).__name__}"
        raise DataError(
            f"expected a frame, a mapping of columns, an array of rows or (X, y), but got {actual}",
            location=origin,
        )
    array = array[:, None] if array.ndim == 1 else array
    names = [f"x{index}" for index in range(array.shape[1])]
    if array.dtype.kind not in "fiub":
        return _convert_mapping(dict(zip(names, array.T, strict=True)), origin)
    if array.dtype not in (np.float16, np.float32, np.float64):
        array = array.astype(float)
    return _wrap_block(np.ma.filled(array, np.nan), names, origin)


def _convert_pandas(frame: Any, origin: str) -> Table:
    names = [str(name).strip() for name in frame.columns]
    dtypes = list(frame.dtypes)
    block_dtype = np.dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)
    is_in_block = np.array([isinstance(t, np.dtype) and t == block_dtype for t in dtypes], bool)
    series = {
        names[index]: _convert_column(names[index], frame.iloc[:, index], origin)
        for index in np.flatnonzero(~is_in_block)
    }
    block_indices = np.flatnonzero(is_in_block)
    block = (frame.iloc[:, block_indices] if series else frame).to_numpy(dtype=block_dtype)
    if frame.index.name or type(frame.index).__name__ != "RangeIndex":
        for level, name in enumerate(frame.index.names):
            name = name.strip() if isinstance(name, str) else INDEX_NAME
            if name not in names:
                cells = frame.index.get_level_values(level).to_series()
                series[name] = _convert_column(name, cells, origin)
    return Table(
        RowLocator(origin, np.arange(1, len(frame) + 1)),
        [name for name in names if not (name in series and INDEX_COLUMN_PATTERN.fullmatch(name))],
        series,
        block,
        [names[index] for index in block_indices],
    )


def _convert_column(name: str, cells: Any, origin: str) -> pl.Series:
    """Return `cells` as an unnamed Series, with nulls for masked or missing cells."""
    if isinstance(cells, pl.Series):
        return cells.alias("")
    dtype = getattr(cells, "dtype", np.dtype(float))
    if hasattr(cells, "isna") and (not isinstance(dtype, np.dtype) or dtype.kind == "O"):
        return _convert_pandas_column(cells)
    array = np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise DataError(f"column '{name}' must hold one number or word a row", location=origin)
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    elif array.dtype == np.longdouble:
        array = array.astype(float)
    series = _convert_objects(array.tolist()) if array.dtype.kind in "Oc" else pl.Series(array)
    if np.ma.is_masked(cells):
        return series.clone().scatter(np.flatnonzero(np.ma.getmaskarray(cells)), None)
    return series


def _convert_pandas_column(cells: Any) -> pl.Series:
    """Convert a pandas Series of objects or of an extension type."""
    if zone := getattr(getattr(cells.dtype, "tz", None), "key", None):
        instants = pl.Series(cells.to_numpy(dtype="datetime64[us]"))
        return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if getattr(cells.dtype, "numpy_dtype", None) == np.float32:
        return pl.Series(cells.to_numpy(dtype=np.float32, na_value=np.nan))
    objects = cells.to_numpy(dtype=object, copy=True)
    objects[np.asarray(cells.isna())] = None
    series = _convert_objects(objects.tolist())
    return series.cast(pl.String).cast(pl.Categorical) if cells.dtype == "category" else series


def _convert_objects(cells: list[Any]) -> pl.Series:
    """Convert Python objects. Mixed types become text, so that no value is lost in a cast."""
    types = set(map(type, cells)) - {type(None)}
    if types == {str}:
        return pl.Series(cells, dtype=pl.String)
    cells = [None if _is_missing(cell) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    if any(issubclass(cell_type, _CONTAINER_TYPES) for cell_type in types):
        return pl.Series(cells, dtype=pl.Object)
    if types == {int, float} and all(abs(cell or 0) < 2**53 for cell in cells):
        return pl.Series(cells, dtype=pl.Float64, strict=False)
    # Polars would convert times with a UTC offset to UTC, and lose their local dates.
    has_offsets = any(getattr(cell, "tzinfo", None) for cell in cells)
    if len(types) == 1 and issubclass(types.pop(), _NATIVE_TYPES) and not has_offsets:
        with suppress(OverflowError, TypeError):  # integers of over 128 bits
            return pl.Series(cells)
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _is_missing(cell: Any) -> bool:
    return cell is np.ma.masked or (isinstance(cell, float) and cell != cell)
