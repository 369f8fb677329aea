"""CSV files that reload to the same frame, and in which text never becomes a formula."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

TableSchema = Mapping[str, str]
"""Each column's Polars type, as `repr` writes it."""

# A spreadsheet would run these as formulas. A leading apostrophe makes them text.
_FORMULA = r"^('*\s*[=+@\t\r-])"
_ESCAPED_FORMULA = r"^'('*\s*[=+@\t\r-])"
_NEGATIVE_NUMBER = r"^-(\d+\.?\d*([eE][-+]?\d+)?|inf)$"


def describe_schema(table: pl.DataFrame) -> TableSchema:
    return {name: repr(dtype) for name, dtype in table.schema.items()}


def format_csv(table: pl.DataFrame) -> bytes:
    columns = {re.sub(_FORMULA, r"'\1", column.name): _encode_column(column) for column in table}
    return pl.DataFrame(columns).write_csv().encode()


def read_csv(path: Path, schema: TableSchema | None) -> pl.DataFrame:
    """Read a table that `format_csv` wrote. Without `schema`, the types are inferred."""
    if schema is not None and not schema:
        return pl.DataFrame()
    text_table = pl.read_csv(path, infer_schema=False, glob=False)
    if schema is None:
        inferred = pl.read_csv(path, infer_schema_length=None, glob=False)
        # Leading zeros mark an identifier.
        schema = {
            re.sub(_ESCAPED_FORMULA, r"\1", text.name): (
                "String" if text.str.contains(r"^0\d+$").any() else repr(dtype)
            )
            for text, dtype in zip(text_table, inferred.dtypes, strict=True)
        }
    return pl.DataFrame(
        {
            name: _decode_column(text, _parse_dtype(ast.parse(dtype, mode="eval").body))
            for text, (name, dtype) in zip(text_table, schema.items(), strict=True)
        }
    )


def _encode_column(column: pl.Series) -> pl.Series:
    """Convert to a type that CSV holds: durations to counts, bytes to hex, containers to JSON."""
    if column.dtype == pl.Duration:
        return column.to_physical()
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype.is_nested():
        wrapped = column.alias("v").to_frame().to_struct().struct.json_encode()
        return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
    if column.dtype == pl.Object:
        column = pl.Series(
            [None if cell is None else str(cell) for cell in column], dtype=pl.String
        )
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = column.cast(pl.String)
        return text.zip_with(text.str.contains(_NEGATIVE_NUMBER), text.str.replace(_FORMULA, "'$1"))
    return column


def _decode_column(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Boolean:
        return text == "true"
    if isinstance(dtype, pl.Datetime):
        return text.str.to_datetime(time_unit=dtype.time_unit, time_zone=dtype.time_zone)
    if dtype == pl.Date:
        return text.str.to_date("%Y-%m-%d")
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f")
    if dtype == pl.Duration:
        return text.cast(pl.Int64).cast(dtype)
    if dtype == pl.Binary:
        return text.str.decode("hex")
    if dtype.is_nested():  # Polars decodes JSON to lists, but not to arrays
        decoded_type = pl.List(dtype.inner) if isinstance(dtype, pl.Array) else dtype
        return text.str.json_decode(decoded_type).cast(dtype)
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Object):
        text = text.str.replace(_ESCAPED_FORMULA, "$1")
    return text if dtype == pl.Object else text.cast(dtype)


def _parse_dtype(node: ast.expr) -> Any:
    """Build the Polars type that `node` spells, such as `List(Int64)`, without evaluating it."""
    match node:
        case ast.Name(id=name) if isinstance(getattr(pl, name, None), type(pl.DataType)):
            return getattr(pl, name)
        case ast.Call(func=ast.Name(id="Categorical")):
            return pl.Categorical
        case ast.Call(func=function, args=arguments, keywords=keywords):
            options = {str(keyword.arg): _parse_dtype(keyword.value) for keyword in keywords}
            return _parse_dtype(function)(*map(_parse_dtype, arguments), **options)
        case ast.Dict(keys=keys, values=values):
            names = (ast.literal_eval(key) for key in keys if key)
            return dict(zip(names, map(_parse_dtype, values), strict=True))
    return ast.literal_eval(node)
