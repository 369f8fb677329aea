"""Files as people save them give the clean file's sample, or a message that names the cause."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import ambiset
from tests.support import DATA, load_sample, make_fit_spec

TARGETS = {
    "concrete": "compressive_strength",
    "newcomb": "passage_time",
    "penguins": "body_mass_g",
    "stackloss": "stack_loss",
}


def format_csv(rows, separator=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    return out.getvalue()


def use_decimal_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def add_index(rows, name=""):
    return [[str(i - 1) if i else name, *row] for i, row in enumerate(rows)]


SAVE_FORMATS = {
    "crlf": lambda rows: format_csv(rows, end="\r\n").encode(),
    "old mac": lambda rows: format_csv(rows, end="\r").encode(),
    "bom": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "utf-16 tabs": lambda rows: format_csv(rows, "\t").encode("utf-16"),
    "semicolons": lambda rows: format_csv(use_decimal_commas(rows), ";").encode(),
    "quoted commas": lambda rows: format_csv(use_decimal_commas(rows)).encode(),
    "pipes": lambda rows: format_csv(rows, "|").encode(),
    "all quoted": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL).encode(),
    "padded": lambda rows: format_csv([[f" {cell} " for cell in row] for row in rows]).encode(),
    "empty rows": lambda rows: format_csv(
        [[], *rows[:5], [], [""] * len(rows[0]), *rows[5:], []]
    ).encode(),
    "trailing separators": lambda rows: format_csv([[*row, "", ""] for row in rows]).encode(),
    "index": lambda rows: format_csv(add_index(rows)).encode(),
    "index saved twice": lambda rows: format_csv(add_index(rows, "Unnamed: 0")).encode(),
    "title": lambda rows: format_csv([["Résumé of 2024"], [], *rows]).encode("cp1252"),
    "upper case": lambda rows: format_csv([[name.upper() for name in rows[0]], *rows[1:]]).encode(),
}


def read_rows(name):
    return list(csv.reader((DATA / f"{name}.csv").read_text().splitlines()))


def assert_same_sample(name, path):
    expected, actual = (
        load_sample(make_fit_spec(p, TARGETS[name], missing="drop"))
        for p in (DATA / f"{name}.csv", path)
    )
    assert [f.lower() for f in actual.features] == [f.lower() for f in expected.features]
    for field in ("x", "y", "rows"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("save_format", SAVE_FORMATS)
def test_csv_dialect_matches_clean_file(tmp_path, name, save_format):
    (tmp_path / "saved.csv").write_bytes(SAVE_FORMATS[save_format](read_rows(name)))
    assert_same_sample(name, tmp_path / "saved.csv")


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return path


@pytest.mark.parametrize("name", TARGETS)
def test_workbook_and_parquet_match_clean_file(tmp_path, name):
    assert_same_sample(
        name,
        write_workbook(
            tmp_path / "a.xlsx",
            one=[["Title"], [], *read_rows(name)],
            empty=[],
            notes=[["Read me"], ["Any text"]],
        ),
    )
    pl.read_csv(DATA / f"{name}.csv", null_values="NA", infer_schema_length=None).write_parquet(
        tmp_path / "a.parquet"
    )
    assert_same_sample(name, tmp_path / "a.parquet")


def test_workbook_keeps_precision_and_requires_sheet(tmp_path):
    rows = [["x", "y"], [1.2345678901234e-12, 1], [0.1234567890123, 2]]
    path = write_workbook(tmp_path / "a.xlsx", first=[["z"], [1]], second=rows)
    with pytest.raises(ambiset.DataError, match=r"'first', 'second'.*`sheet`"):
        load_sample(make_fit_spec(path, "y"))
    for sheet in ("second", 2):
        assert load_sample(make_fit_spec(path, "y", sheet=sheet)).x[:, 0].tolist() == [
            1.2345678901234e-12,
            0.1234567890123,
        ]


def test_npy_columns_are_numbered_and_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(12).reshape(4, 3))
    assert load_sample(make_fit_spec(tmp_path / "a.npy", "x2")).features == ("x0", "x1")
    np.save(tmp_path / "b.npy", np.array([{}], dtype=object))
    with pytest.raises(ambiset.DataError, match="cannot be read"):
        load_sample(make_fit_spec(tmp_path / "b.npy", "x0"))


@pytest.mark.parametrize(
    ("contents", "options", "x"),
    [
        ('x,y\n"1,234.5",1\n2,2\n', {}, [1234.5, 2]),
        ("x;y\n1.234,5;1\n2;2\n", {}, [1234.5, 2]),
        ("x;y\n3.750;1,5\n4.000;2\n", {}, [3750, 4000]),
        ("x;y\n3.750;1.5\n4.000;2\n", {}, [3.75, 4]),
        ("x,y\n3.750,1\n4.000,2\n", {}, [3.75, 4]),
        ("x;y\n3,750;1\n4;2\n", {"decimal": ","}, [3.75, 4]),
        ("x;y\n3,750;1\n4;2\n", {"decimal": "."}, [3750, 4]),
        ("x,y\n−1.5,1\n1 000,2\n", {}, [-1.5, 1000]),
        ("x,y\nTRUE,1\nfalse,2\n", {}, [1, 0]),
        ("sep=;\nx;y\n1;2\n3;4\n", {}, [1, 3]),
        ("a,b\nx,y\n1,2\n3,4\n", {"header_row": 2}, [1, 3]),
        ("x y\n1 2\n3 4\n", {"separator": " "}, [1, 3]),
        ("x,y\n12%,1\n-0.5 %,2\n", {}, [0.12, -0.005]),
        ("x;y\n12,5%;1\n3%;2\n", {}, [0.125, 0.03]),
        ('x,y\n"$1,200.50",1\n-$3,2\n($4.25),3\n', {}, [1200.5, -3, -4.25]),
        ('x,y\n"$1,200",1\n$950,2\n', {}, [1200, 950]),
        ("x;y\n1.200,50 €;1\n3 €;2\n", {}, [1200.5, 3]),
        ("39, a, 1\n50, b, 2\n", {"column_names": ["x", "k", "y"]}, [39, 50]),
        ("A,B\n1,2\n3,4\n", {"column_names": ["x", "y"], "header_row": 1}, [1, 3]),
        ("1,,2\n3,,4\n", {"column_names": ["x", "k", "y"], "exclude": "k"}, [1, 3]),
        ("k,2019,2020,y\na,1,2,3\nb,4,5,6\n", {"exclude": "k"}, [1, 4]),
        (",x,y\n0,1,2\n1,3,4\n0,5,6\n", {}, [1, 3, 5]),
        ('n,x,y\n",1,2\nb,3,4\n",5,6\n', {"exclude": "n", "quoting": False}, [1, 3, 5]),
        ('n,x,y\n"a\nb",1,2\n"c ""d""",3,4\n', {"exclude": "n"}, [1, 3]),
        ('n, x, y\n "a, b" , 1, 2\n"c", 3, 4\n', {"exclude": "n"}, [1, 3]),
        (
            "x,y\n1,1\n-999,2\n?,3\n4,4\n",
            {"missing": "drop", "missing_values": [-999, "?"]},
            [1, 4],
        ),
    ],
)
def test_formatted_cells_are_parsed(tmp_path, contents, options, x):
    (tmp_path / "a.csv").write_text(contents, encoding="utf-8")
    assert load_sample(make_fit_spec(tmp_path / "a.csv", "y", **options)).x[:, 0].tolist() == x


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n12.5,1\nn.d.,2\n13.1,3\n", r"row 2, column 'x': 'n.d.' is not a number"),
        ("x,y\n1,1\n,2\n", r"row 2, column 'x'.*missing: drop"),
        ("x,y\n1,1\n2,#N/A\n", r"row 2, column 'y'.*missing"),
        ("x,y\n1,1\ninf,2\n", r"row 2, column 'x'.*infinite"),
        ("x,y\n5%,1\n0.05,2\n7%,3\n", r"row 2, column 'x'.*one unit"),
        ("x,y\n$5,1\n$5,2\n€7,3\n", r"row 3, column 'x'.*one unit"),
        ("x,y\n1.5,1\nn.d.,2\nunknown,3\n1.5,3\n", r"row 2, column 'x': 'n.d.'"),
        ("x,y\n" + "1,2\n" * 500 + "3,4,,,,,,7\n", r"row 501: '7'.*no name"),
        ('x,y\n1,2\n"3"4,5\n', r"line 3: a quoted cell does not end"),
        ('n,x,y\na,1,2\n",3,4\nb,5,6\n",7,8\n', r"line 3: a quote opens.*`quoting: false`"),
        ("39, Private, 77516, <=50K\n50, Self, 83311, >50K\n", "looks like data.*`column_names`"),
        ("ann,Private,30\nbob,Self,41\ncy,Self,25\n", "looks like data.*`column_names`"),
        ("e,x,s\np,x,y\ne,b,s\n", "looks like data.*`column_names`"),
        ("2024-01-01,5\n2024-01-02,6\n", "looks like data.*`column_names`"),
        ("x,y\n2024-01-31,1\n2024-01-31,2\n", r"row 1, column 'x'.*date.*`time`"),
        ("x;y\n3,750;1\n4;2\n", r"row 1, column 'x'.*`decimal`"),
        ("x;y\n3.750;1\n4;2\n", r"row 1, column 'x'.*`decimal`"),
        ("x;y\n1,5;1\n2.5;2\n", r"column 'x'"),
        ("x,y\n1,2\n3,4,5\n6,7\n", r"row 2.*no name"),
        ("x,y\n" + "1,2\n" * 500 + "3,4,5\n", r"row 501.*no name"),
        ("x,x,y\n1,2,3\n", "more than one column is named 'x'"),
        ("1.5,2\n3,4\n", "looks like data"),
        ("x,y\nann,1\nbob,2\ncy,3\n", "identifier.*`exclude`"),
        ("x,y\nMale,1\nmale,2\nmale,3\nfemale,3\n", "differ only in case"),
        ("x,y\na,1\na,2\nb,3\nb,1\nTotal,7\n", "row 5: 'Total'"),
        ("x,why\n1,2\n", "no column 'y'"),
        ('x,y\n"1,2\n3,4\n5,6\n', "a.csv"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, contents, message):
    (tmp_path / "a.csv").write_text(contents)
    with pytest.raises(ambiset.DataError, match=message):
        load_sample(make_fit_spec(tmp_path / "a.csv", "y"))


@pytest.mark.parametrize(
    "name", ["a.csv", "a.parquet", "a.xlsx", "a.npy", "a.json", "a.arrow", "a.csv.gz", "a.zip"]
)
def test_random_bytes_raise_data_error(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(ambiset.DataError, match=name):
        load_sample(make_fit_spec(tmp_path / name, "y"))


def test_missing_file_error_suggests_match():
    with pytest.raises(ambiset.DataError, match=r"did you mean 'concrete\.csv'"):
        load_sample(make_fit_spec(DATA / "concret.csv", "y"))


@pytest.mark.parametrize(
    "contents",
    [
        "1,2\n3,inf\n",
        "a,b\n1,2\n3,inf\n",
        ",0,1\n0,1,2\n1,3,inf\n",
        "r;a;b\np;1,0;2\nq;3;inf\n",
        "Costs,,\n,,\n,a,b\np,1,2\nq,3,inf\n",
        "sep=,\nr,a,b\np,1,2\nq,3,inf\n",
    ],
)
def test_matrix_names_are_skipped(tmp_path, contents):
    (tmp_path / "m.csv").write_text(contents)
    assert ambiset.read_matrix(tmp_path / "m.csv").tolist() == [[1, 2], [3, np.inf]]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("0,1,2\n4,7,9\n8,3,6\n", "counts the columns"),
        ("depot,1,2,3\np,4,7,9\nq,8,3,6\n", "counts the columns"),
        ("a,b\n4,7\n8,about 3\n", "row 2, column '2': 'about 3' is not a number; write plain"),
        (",a,b\np,4,7\nq,8,3\nTotal,12,10\n", "row 3: 'Total' sums up"),
        ("a,b\n4,\n8,3\n", "row 1, column 2: the cell is missing"),
    ],
)
def test_ambiguous_matrix_error_names_cause(tmp_path, contents, message):
    (tmp_path / "m.csv").write_text(contents)
    with pytest.raises(ambiset.DataError, match=message):
        ambiset.read_matrix(tmp_path / "m.csv")


def test_index_distance_matrix_has_no_header(tmp_path):
    (tmp_path / "m.csv").write_text("0,1,2\n1,0,1\n")
    assert ambiset.read_matrix(tmp_path / "m.csv").tolist() == [[0, 1, 2], [1, 0, 1]]


@pytest.mark.parametrize(
    ("separator", "cell", "expected"),
    [
        (",", r'"a \" b"', 'a " b'),
        (",", r'"5\""', '5"'),
        (",", r"a \" b", r"a \" b"),
        (",", '5" pipe', '5" pipe'),
        ("\t", '"', '"'),
        ("\t", '"open', '"open'),
    ],
)
@pytest.mark.parametrize("position", range(3))
def test_stray_quotes_lose_no_rows(tmp_path, separator, cell, expected, position):
    rows = [["x", "y"], *([str(index), str(index % 7)] for index in range(40))]
    for index, row in enumerate(rows):
        row.insert(position, cell if index in (5, 20) else "plain" if index else "note")
    (tmp_path / "a.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    sample = load_sample(make_fit_spec(tmp_path / "a.txt", "y", id="note"))
    assert sample.x[:, 0].tolist() == list(range(40))
    assert sample.tags["note"][[4, 19]].to_list() == [expected] * 2


def test_column_names_must_match_column_count(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4,5\n")
    with pytest.raises(ambiset.DataError, match="row 2: found 3 columns, but `column_names` has 2"):
        load_sample(make_fit_spec(tmp_path / "a.csv", "y", column_names=["x", "y"]))


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
@pytest.mark.parametrize("index_name", [None, "key"])
def test_stored_pandas_index_is_not_a_feature(tmp_path, suffix, index_name):
    target = TARGETS["concrete"]
    frame = pd.read_csv(DATA / "concrete.csv").sort_values(target).reset_index(drop=True)
    frame = frame.sample(frac=1, random_state=0).rename_axis(
        None if suffix == "csv" else index_name
    )
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"a.{suffix}")
    values = ambiset.run(make_fit_spec(path, target)).values
    assert list(values["coefficients"]) == list(frame.columns.drop(target))
    assert values["empirical_risk"] == pytest.approx(
        ambiset.run(make_fit_spec(DATA / "concrete.csv", target)).values["empirical_risk"]
    )


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
@pytest.mark.parametrize("index", [[7, 3], ["p", "q"]])
def test_stored_pandas_index_is_not_a_matrix_column(tmp_path, suffix, index):
    frame = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], index=index, columns=["a", "b"])
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"m.{suffix}")
    assert ambiset.read_matrix(path).tolist() == [[1, 2], [3, 4]]
