"""Stored tables reload with their values and their types."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from ambiset.result.csv_io import describe_schema, format_csv, read_csv

TIMESTAMPS = pl.Series([datetime(2024, 1, 1), datetime(2024, 10, 27, 0, 30, 0, 5)])
COLUMNS = [
    pl.Series(["00001", "1e5", "true", "", " a ", "NA", '"\n,', "=1", "'=1", "-3", "'-3"]),
    pl.Series([True, False]),
    pl.Series([1.0, -0.0, 1e-310, float("inf"), float("-inf"), float("nan"), 0.1 + 0.2]),
    pl.Series([0.1, 3], dtype=pl.Float32),
    pl.Series([-3], dtype=pl.Int8),
    pl.Series([2**64 - 1], dtype=pl.UInt64),
    pl.Series([-(2**100)], dtype=pl.Int128),
    pl.Series([Decimal("-1.50")], dtype=pl.Decimal(10, 2)),
    pl.Series([date(2024, 2, 29), date(987, 1, 1)]),
    pl.Series([time(1, 2, 3, 4), time(0)]),
    TIMESTAMPS,
    TIMESTAMPS.cast(pl.Datetime("ms")),
    TIMESTAMPS.cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone("Europe/Berlin"),
    pl.Series([timedelta(days=-1, microseconds=3)]),
    pl.Series(["007", "=x"], dtype=pl.Categorical),
    pl.Series(["2", "+"], dtype=pl.Enum(["+", "it's", "2"])),
    pl.Series([b"\x00\xff", b""]),
    pl.Series([[1, 2], []]),
    pl.Series([["a", "01"]], dtype=pl.Array(pl.String, 2)),
    pl.Series([{"a": 1.5, "b": [date(2024, 1, 1)]}]),
    pl.Series([None]),
]


def reload_table(table, directory, has_schema=True):
    (directory / "table.csv").write_bytes(format_csv(table))
    return read_csv(directory / "table.csv", describe_schema(table) if has_schema else None)


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_every_type_reloads(tmp_path, column):
    table = column.extend_constant(None, 1).alias("=id").to_frame()
    for variant in table, table.with_row_index(), table.clear(), table.clear(2):
        assert_frame_equal(reload_table(variant, tmp_path), variant, check_exact=True)


@settings(max_examples=40)
@given(name=st.text(), cells=st.lists(st.text() | st.none(), max_size=4))
def test_any_text_reloads(tmp_path, name, cells):
    table = pl.DataFrame({name: pl.Series(cells, dtype=pl.String)})
    assert_frame_equal(reload_table(table, tmp_path), table)


def test_a_table_stored_without_types_keeps_leading_zeros(tmp_path):
    table = pl.DataFrame({"id": ["00001", "20000"], "row": [0, 10], "loss": [0.5, 1.0]})
    assert_frame_equal(reload_table(table, tmp_path, has_schema=False), table)
