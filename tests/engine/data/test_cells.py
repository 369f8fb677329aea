"""Missing values, precision, time zones and unusual column types."""

import datetime
import decimal
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ambiset
from tests.support import DATA, load_sample

TOKYO_TIMES = pd.to_datetime(
    ["2024-01-01 08:00", "2024-01-02 23:30", "2024-01-03 00:30", "2024-02-01 01:00"]
).tz_localize("Asia/Tokyo")


def load_fit_sample(data, loss="squared", **keys):
    return load_sample({"task": "fit", "loss": loss, "data": {"target": "y", **keys}}, data)


@pytest.mark.parametrize("marker", ["NULL", "null", r"\N", "<NA>", "#DIV/0!"])
def test_missing_marker_is_not_a_class(marker):
    data = {"a": [1, 2, 3, 4], "y": ["no", marker, "yes", "no"]}
    assert load_fit_sample(data, "logistic", positive="yes", missing="drop").y.tolist() == [
        -1,
        1,
        -1,
    ]


@pytest.mark.parametrize("marker", ["NULL", r"\N", "<NA>", "#DIV/0!", "None", "?", "."])
def test_missing_marker_among_numbers_is_missing(marker):
    sample = load_fit_sample({"a": ["1.5", marker, "3"], "y": [1, 2, 3]}, missing="drop")
    assert sample.x.tolist() == [[1.5], [3]]


@pytest.mark.parametrize("marker", ["None", "?"])
def test_ambiguous_class_requires_missing_values(marker):
    data = {"a": [1, 2, 3], "y": ["no", marker, "yes"]}
    keys = {"loss": "logistic", "positive": "yes", "missing": "drop"}
    with pytest.raises(ambiset.DataError, match=r"row 2, column 'y'.*`missing_values"):
        load_fit_sample(data, **keys)
    assert load_fit_sample(data, **keys, missing_values=[marker]).y.tolist() == [-1, 1]
    assert load_fit_sample(data, **keys, missing_values=["NA"]).y.tolist() == [-1, -1, 1]


@pytest.mark.parametrize(("missing_count", "note_count"), [(4, 0), (6, 1)])
def test_dropping_most_rows_adds_note(missing_count, note_count):
    data = {"a": [None] * missing_count + list(range(10 - missing_count)), "y": range(10)}
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "missing": "drop"}}
    notes = ambiset.run(spec, data).notes
    assert sum("'a' alone is missing in" in note for note in notes) == note_count


def test_none_is_a_level_of_a_text_feature():
    sample = load_fit_sample({"pool": ["None", "Good", "None"], "y": [1, 2, 3]})
    assert sample.features == ("pool=None",)


def test_stored_level_is_not_read_as_missing(tmp_path):
    data = {"k": ["NULL", "A", "NULL", "A"], "y": [5, 1, 5, 1]}
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "missing_values": ["NA"]}}
    ambiset.run(spec, data, out=tmp_path)
    result = ambiset.run({"task": {"type": "predict", "model": str(tmp_path)}}, data)
    assert result.tables["predictions"]["prediction"].to_list() == pytest.approx(data["y"])


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (["0", "1", "3+", "1"], True),
        (["<12", "12", "13-15", "12"], True),
        (["A", "B", "7", "A"], True),
        (["yes", "yes", "yes", "2"], True),
        (["007", "136A", "012", "007"], True),
        (["007", "n.d.", "012", "007"], False),
        (["1", "2", "2", "TRUE"], False),
        (["0.5", "<1", "0.5", "2.5"], False),
    ],
)
def test_mixed_column_is_text_only_if_words_are_levels(cells, is_text):
    data = {"a": cells, "y": [1, 2, 3, 4]}
    if is_text:
        assert set(load_fit_sample(data).encoding.levels["a"]) == set(cells)
    else:
        with pytest.raises(ambiset.DataError, match="is not a number"):
            load_fit_sample(data)


@pytest.mark.parametrize(
    "convert",
    [dict, pl.DataFrame, pd.DataFrame, lambda columns: pd.DataFrame(columns).astype("Float32")],
)
def test_float32_is_compared_at_its_own_precision(convert):
    data = convert({"dose": np.float32([0.1, 0.5, -999.9, 0.3]), "y": np.arange(4.0)})
    for keys, rows in [
        ({"missing_values": [-999.9], "missing": "drop"}, [1, 2, 4]),
        ({"where": {"dose": [0.1, 0.5]}}, [1, 2]),
        ({"where": {"dose": {"min": 0.1, "max": 0.3}}}, [1, 4]),
    ]:
        sample = load_fit_sample(data, **keys)
        assert (sample.rows.tolist(), sample.x.dtype) == (rows, np.float64)


def test_float32_array_is_compared_at_its_own_precision():
    data = np.float32([[1], [-999.9], [3]]), np.arange(3.0)
    assert load_fit_sample(data, missing_values=[-999.9], missing="drop").rows.tolist() == [1, 3]


@pytest.mark.parametrize(
    "make_data",
    [
        lambda masked: (np.arange(4.0), masked),
        lambda masked: (masked, np.arange(4.0)),
        lambda masked: (masked.astype(float)[:, None], np.arange(4.0)),
        lambda masked: {"a": masked, "y": range(4)},
        lambda masked: {"a": list(masked), "y": range(4)},
        lambda masked: {"a": np.ma.array(list("uvuv"), mask=masked.mask), "y": range(4)},
    ],
)
def test_masked_cells_are_missing(make_data):
    data = make_data(np.ma.array([1, 99, 3, 4], mask=[0, 1, 0, 0]))
    assert load_fit_sample(data, missing="drop").rows.tolist() == [1, 3, 4]


@pytest.mark.parametrize(
    "times",
    [
        TOKYO_TIMES,
        TOKYO_TIMES.tz_convert(datetime.timezone(datetime.timedelta(hours=9))),
        list(TOKYO_TIMES.to_pydatetime()),
        [time.isoformat() for time in TOKYO_TIMES],
        pl.Series(TOKYO_TIMES),
    ],
)
@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ({"max": "2024-01-02"}, [1, 2]),
        ({"min": datetime.date(2024, 1, 3)}, [3, 4]),
        ({"max": "2024-01"}, [1, 2, 3]),
        ({"max": 2024}, [1, 2, 3, 4]),
        ({"max": "2024-01-02T15:00:00Z"}, [1, 2]),
        (["2024-01-01", "2024-01-03"], [1, 3]),
    ],
)
def test_where_uses_local_calendar(times, condition, rows):
    data = {"t": times, "a": range(4), "y": range(4)}
    assert load_fit_sample(data, where={"t": condition}, id="t").rows.tolist() == rows


def test_time_is_sorted_by_instant_across_offsets():
    times = ["2024-10-27T02:10:00+01:00", "2024-10-27T02:50:00+02:00"]
    assert load_fit_sample({"t": times, "a": [1, 2], "y": [1, 2]}, time="t").rows.tolist() == [2, 1]


@pytest.mark.parametrize(("column", "limit"), [("t", 5), ("a", "2024-01-01")])
def test_limit_of_wrong_type_raises(column, limit):
    data = {"t": TOKYO_TIMES, "a": range(4), "y": range(4)}
    with pytest.raises(ambiset.SpecError, match=f"as in column '{column}'"):
        load_fit_sample(data, where={column: {"min": limit}}, id="t")


@pytest.mark.parametrize(
    ("ids", "first"),
    [
        (pl.Series([2**100, 2, 3], dtype=pl.Int128), str(2**100)),
        ([2**200, 2, 3], str(2**200)),
        (pl.Series([datetime.timedelta(hours=n) for n in (1, 2, 3)]), "1:00:00"),
        (pl.Series([[1, 2], [3], []]), "[1, 2]"),
        (pl.Series([b"\xff\x00", b"a", b"b"]), "ff00"),
        (pl.Series([{"k": 1}, {"k": 2}, {"k": 3}]), "{'k': 1}"),
        ([uuid.UUID(int=n) for n in range(3)], str(uuid.UUID(int=0))),
        ([decimal.Decimal(n) / 2 for n in (1, 2, 3)], "0.5"),
    ],
)
def test_id_of_any_type_is_saved(tmp_path, ids, first):
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "id": "key"}}
    result = ambiset.run(spec, {"key": ids, "a": [1, 2, 4], "y": [1, 2, 3]}, out=tmp_path)
    assert str(result.tables["rows"]["key"][0]) == first
    assert first in (tmp_path / "rows.csv").read_text()


@pytest.mark.parametrize("cells", [[{"a": 1}, {"b": [2]}, {}], [[1], ["x", 2], []], [1j, 2j, 3j]])
def test_column_of_objects_can_be_excluded(cells):
    frame = pd.DataFrame({"meta": cells, "a": [1, 2, 4], "y": [1, None, 3]})
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "missing": "drop"}}
    with pytest.raises(ambiset.DataError, match=r"column 'meta'.*`exclude`"):
        ambiset.run(spec, frame)
    spec["data"] |= {"exclude": "meta", "where": {"a": [1, 4]}}
    assert len(ambiset.run(spec, frame).provenance["inputs"]["data"]) == 64


@pytest.mark.parametrize("name", ["^a$", "*", "^.*$"])
@pytest.mark.parametrize("role", ["where", "id", "time", "categorical"])
def test_column_name_is_not_a_pattern(tmp_path, name, role):
    pl.DataFrame({name: [2, 1, 2, 1], "a": [1, 2, 4, 8], "y": [1, 2, 3, 5]}).write_csv(
        tmp_path / "a.csv"
    )
    keys = {"path": tmp_path / "a.csv", "target": "y", role: {name: 2} if role == "where" else name}
    result = ambiset.run({"task": "fit", "loss": "squared", "data": keys}, out=tmp_path / "out")
    expected = {"where": [1, 3], "time": [2, 4, 1, 3]}.get(role, [1, 2, 3, 4])
    assert result.tables["rows"]["row"].to_list() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="fork is not used elsewhere")
def test_fork_after_polars_raises():
    script = f"""
import multiprocessing, ambiset
spec = dict(task="fit", loss="squared", data=dict(path="{DATA}/stackloss.csv", target="stack_loss"))
def count_rows():
    try:
        return ambiset.run(spec).values["rows_used"]
    except ambiset.SolveError as error:
        return error
def run_in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(count_rows).get(30))
run_in_child()
count_rows()
run_in_child()
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    before, after = output.stdout.splitlines()
    assert (before, "`spawn`" in after) == ("21", True)


def test_stored_model_with_widened_float32_levels_still_predicts(tmp_path):
    """Release 0.1 stored the float32 level 0.1 as 0.10000000149011612, as float64 spells it."""
    table = pl.DataFrame({"dose": np.float32([0.1, 0.7, 0.1, 0.7]), "y": [1.0, 5.0, 1.0, 5.0]})
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "categorical": "dose"}}
    ambiset.run(spec, table.cast(pl.Float64), out=tmp_path)
    result = ambiset.run({"task": {"type": "predict", "model": tmp_path / "result.json"}}, table)
    assert result.tables["predictions"]["prediction"].to_list() == pytest.approx([1, 5, 1, 5])
