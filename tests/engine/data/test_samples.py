"""Columns, rows and classes, from data in memory."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ambiset
from tests.support import DATA, load_sample, make_fit_spec

COLUMNS = {"a": [1.0, 2, 4, 8, 9], "kind": ["v", "u", "v", "w", "u"], "y": [1, 0, 1, 1, 0]}


def load_fit_sample(data, loss="squared", **keys):
    return load_sample({"task": "fit", "loss": loss, "data": {"target": "y", **keys}}, data)


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        lambda c: pl.DataFrame(c).to_dicts(),
        pd.DataFrame,
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).astype({"kind": "category"}),
    ],
)
def test_frame_types_give_same_sample(convert):
    sample = load_fit_sample(convert(COLUMNS))
    assert sample.features == ("a", "kind=v", "kind=w")
    assert sample.x.tolist() == [[1, 1, 0], [2, 0, 0], [4, 1, 0], [8, 0, 1], [9, 0, 0]]
    assert sample.y.tolist() == COLUMNS["y"]


@pytest.mark.parametrize("row_count", [9, 20_000])
def test_float_columns_give_same_sample_as_a_frame(row_count):
    a, b, y = np.random.default_rng(0).normal(size=(3, row_count))
    a[2] = np.nan
    columns = {" a": a, "y": y, "b": b}
    sample, expected = (
        load_fit_sample(data, missing="drop") for data in (columns, pl.DataFrame(columns))
    )
    assert sample.features == expected.features == ("a", "b")
    assert np.array_equal(sample.x, expected.x) and np.array_equal(sample.y, expected.y)
    assert np.array_equal(sample.rows, expected.rows)
    with pytest.raises(ambiset.DataError, match="length"):
        load_fit_sample(columns | {"b": b[1:]})


def test_array_pair_is_not_copied():
    x, y = np.random.default_rng(0).normal(size=(9, 2)), np.arange(9.0)
    x.flags.writeable = y.flags.writeable = False
    sample = load_sample({"task": "fit", "loss": "squared"}, (x, y))
    assert (sample.features, sample.target) == (("x0", "x1"), "y")
    assert np.shares_memory(sample.x, x)


@pytest.mark.parametrize("missing_cell", [None, np.nan, "NA", ""])
def test_row_numbers_survive_filtering(missing_cell):
    data = COLUMNS | {"a": [1, 2, missing_cell, 8, 9], "w": [1, 1, 1, 0, 3]}
    sample = load_fit_sample(data, missing="drop", weights="w", where={"a": [1, 8, 9]})
    assert sample.rows.tolist() == [1, 5]
    assert sample.mass.tolist() == [0.25, 0.75]
    assert load_fit_sample(data, missing="drop").rows_dropped == 1
    with pytest.raises(ambiset.DataError, match="row 3, column 'a'"):
        load_fit_sample(pd.DataFrame(data))


def test_zero_weight_row_is_not_parsed():
    sample = load_fit_sample(
        {"a": [1, "oops", 3], "k": ["p", "r", "q"], "w": [1, 0, 1], "y": [1, None, 2]}, weights="w"
    )
    assert sample.features == ("a", "k=q")


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"kind": "u"}, [2, 5]),
        ({"kind": ["u", "w"], "a": {"min": 3}}, [4, 5]),
        ({"a": "2.0"}, [2]),
        ({"a": {"min": 2, "max": 4}}, [2, 3]),
        ({"day": {"max": "2024-01-02"}}, [1, 2]),
    ],
)
def test_where_selects_rows(where, rows):
    days = [datetime.datetime(2024, 1, day, 12) for day in range(1, 6)]
    assert (
        load_fit_sample(COLUMNS | {"day": days}, where=where, features=["a"]).rows.tolist() == rows
    )


@pytest.mark.parametrize(
    "times",
    [
        [3, 1, 2],
        ["2024-03-01", "2023-12-31", "2024-01-15"],
        ["01/03/2024", "31/12/2023", "15/01/2024"],
        ["3/1/24", "12/31/23", "1/15/24"],
        ["2024-01-01T10:00:00", "2024-01-01T08:00:00", "2024-01-01T09:30:00"],
        pd.to_datetime(["2024-03-01", "2023-12-31", "2024-01-15"], utc=True),
    ],
)
def test_time_orders_the_rows(times):
    sample = load_fit_sample(pd.DataFrame({"t": times, "a": [1, 2, 3], "y": [1, 2, 3]}), time="t")
    assert sample.rows.tolist() == [2, 3, 1]
    assert sample.table({}).columns == ["row", "t"]


def test_ambiguous_dates_raise():
    with pytest.raises(ambiset.DataError, match="day first or month first"):
        load_fit_sample({"t": ["01/02/2024", "02/01/2024"], "a": [1, 2], "y": [1, 2]}, time="t")


def test_numeric_levels_sort_by_value():
    assert load_fit_sample(
        {"k": [10, 9, 10.0, 100], "y": [1, 2, 3, 4]}, categorical=["k"]
    ).features == (
        "k=10",
        "k=100",
    )


@pytest.mark.parametrize(
    ("labels", "given", "positive"),
    [
        (["no", "yes", "no"], None, "yes"),
        ([9, 10, 9], None, 10),
        ([False, True, False], None, True),
        (["1.0", "0.0", "1"], 0, 0),
        (["a", "b", "c"], "b", "b"),
    ],
)
def test_positive_class_selection(labels, given, positive):
    sample = load_fit_sample({"a": [1, 2, 3], "y": labels}, "logistic", positive=given)
    assert sample.encoding.positive == positive
    assert sample.y.tolist() == [-1, 1, -1]


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"y": list("aaaaa")}, {}, "one class, 'a'"),
        ({"y": list("abcab")}, {}, r"'a', 'b', 'c'.*`positive`"),
        ({}, {"positive": "7"}, "no class '7'"),
        ({"w": [1, -1, 1, 1, 1]}, {"weights": "w"}, "row 2, column 'w'"),
        ({"w": [1, 1.5, 1, 1, 1]}, {"counts": "w"}, "row 2.*whole numbers"),
        ({"w": [0] * 5}, {"counts": "w"}, "every row has 0"),
        ({"w": [1] * 4}, {}, "differ in length"),
        ({}, {"where": {"kind": "z"}}, "no row passes.*'u', 'v', 'w'"),
        ({}, {"exclude": ["knd"]}, "did you mean 'kind'"),
        ({"d": [datetime.date(2024, 1, 1)] * 5}, {}, "column 'd'.*date"),
    ],
)
def test_invalid_data_error_names_cause(change, keys, message):
    with pytest.raises(ambiset.DataError, match=message):
        load_fit_sample(COLUMNS | change, "logistic", **keys)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 4)), min_size=1, max_size=12))
def test_counts_match_repeated_rows(pairs):
    values, counts = map(np.array, zip(*pairs, strict=True))
    sample, repeated = (
        load_fit_sample({"a": values, "n": counts, "y": values}, counts="n"),
        np.repeat(values, counts),
    )
    mad = 1.4826 * np.median(np.abs(repeated - np.median(repeated)))
    assert sample.size == counts.sum()
    assert sample.scales("standard")[0] == pytest.approx([repeated.std() or 1])
    assert sample.scales("robust")[0] == pytest.approx([mad or repeated.std() or 1])


def test_conflicting_user_column_is_prefixed():
    spec = make_fit_spec(DATA / "stackloss.csv", "y", id="loss")
    table = ambiset.run(
        spec, data={"loss": list("abcd"), "a": [1, 2, 3, 5], "y": [1, 2, 3, 4]}
    ).tables["rows"]
    assert table.columns == ["row", "data.loss", "loss", "kept", "outlyingness"]


def test_named_index_takes_role_but_is_not_a_feature():
    days = pd.to_datetime(["2024-01-02", "2024-01-01"]).rename("day")
    frame = pd.DataFrame({"a": [1.0, 2.0], "y": [1, 2]}, index=days)
    assert load_fit_sample(frame).features == ("a",)
    assert load_fit_sample(frame, time="day").rows.tolist() == [2, 1]


@pytest.mark.parametrize("path", [DATA / "stackloss.csv", "stackloss.csv"])
def test_path_as_data_argument_raises(path):
    with pytest.raises(ambiset.SpecError, match=r"`data\.path`"):
        load_fit_sample(path)
