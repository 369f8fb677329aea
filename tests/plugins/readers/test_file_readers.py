"""File formats, compression, directories and globs."""

import bz2
import gzip
import hashlib
import io
import lzma
import zipfile
from compression import zstd
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest

import ambiset
from ambiset.testing import ConformanceError, check_reader
from ambiset_plugins.readers.binary import ParquetReader
from ambiset_plugins.readers.delimited import CsvReader
from tests.support import DATA, load_sample, make_fit_spec, make_registry

PENGUINS = pl.read_csv(DATA / "penguins.csv", null_values="NA")
CSV_BYTES = (DATA / "penguins.csv").read_bytes()


def compress_zip(contents, names=("export/penguins.csv", "__MACOSX/._penguins.csv")):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in names:
            archive.writestr(name, contents)
    return stream.getvalue()


def format_aligned(**options):
    frame = pd.read_csv(DATA / "penguins.csv")
    return frame.to_string(**options).encode()


CONTENTS = {
    "a.csv.gz": lambda: gzip.compress(CSV_BYTES),
    "a.csv.zst": lambda: zstd.compress(CSV_BYTES),
    "a.csv.bz2": lambda: bz2.compress(CSV_BYTES),
    "a.csv.xz": lambda: lzma.compress(CSV_BYTES),
    "a.zip": lambda: compress_zip(CSV_BYTES),
    "a.jsonl": lambda: PENGUINS.write_ndjson().encode(),
    "a.jsonl.gz": lambda: gzip.compress(PENGUINS.write_ndjson().encode("utf-8-sig")),
    "nan.jsonl": lambda: PENGUINS.write_ndjson().replace("null", "NaN").encode(),
    "a.json": lambda: PENGUINS.write_json().encode(),
    "a.arrow": lambda: PENGUINS.write_ipc(None, compression="zstd").getvalue(),
    "a.arrows": lambda: PENGUINS.write_ipc_stream(None).getvalue(),
    "single spaces.dat": lambda: CSV_BYTES.replace(b",", b" "),
    "aligned.txt": lambda: format_aligned(index=False),
    "indexed.txt": format_aligned,
    "blank cells.txt": lambda: format_aligned(index=False, na_rep=""),
    "titled.txt": lambda: b"Penguins of 2009\n\n" + format_aligned(index=False),
    "[literal]*.csv": lambda: CSV_BYTES,
}


def load_penguins(path, **keys):
    return load_sample(make_fit_spec(path, "body_mass_g", missing="drop", **keys))


def assert_is_penguins(sample):
    expected = load_penguins(DATA / "penguins.csv")
    assert sample.features == expected.features
    for field in ("x", "y", "rows"):
        np.testing.assert_array_equal(getattr(sample, field), getattr(expected, field))


@pytest.mark.parametrize("name", CONTENTS)
def test_format_matches_csv(tmp_path, name):
    (tmp_path / name).write_bytes(CONTENTS[name]())
    assert_is_penguins(load_penguins(tmp_path / name))


def test_type_overrides_suffix(tmp_path):
    (tmp_path / "export.log").write_bytes(CONTENTS["a.jsonl"]())
    assert_is_penguins(load_penguins(tmp_path / "export.log", type="jsonl"))


@pytest.mark.parametrize(
    ("contents", "keys"),
    [
        ("city       x  y\nNew York   1  2\nSan Jose  30  4\n", {}),
        ('city x y\n"New York" 1 2\n"San Jose" 30 4\n', {}),
        ('"city" "x" "y"\n"1" "New York" 1 2\n"2" "San Jose" 30 4\n', {}),
        ("city       x  y\n--------  --  -\nNew York   1  2\nSan Jose  30  4\n", {}),
        ("New York   1  2\nSan Jose  30  4\n", {"column_names": ["city", "x", "y"]}),
    ],
)
def test_aligned_cells_may_hold_spaces(tmp_path, contents, keys):
    (tmp_path / "a.txt").write_text(contents)
    sample = load_sample(make_fit_spec(tmp_path / "a.txt", "y", id="city", **keys))
    assert sample.tags["city"].to_list() == ["New York", "San Jose"]
    assert (sample.x.tolist(), sample.y.tolist()) == ([[1], [30]], [2, 4])


def test_ragged_unaligned_row_raises(tmp_path):
    (tmp_path / "a.txt").write_text("a b y\n1 20 3\n400 5\n7 8 900\n")
    with pytest.raises(ambiset.DataError, match="line 3 has 2 cells, not 3"):
        load_sample(make_fit_spec(tmp_path / "a.txt", "y"))


@pytest.mark.parametrize("pattern", ["", "part-*", "**/part-*.*"])
def test_files_are_concatenated_in_natural_order(tmp_path, pattern):
    PENGUINS[:3].write_parquet(tmp_path / "part-1.parquet")
    PENGUINS[3:4].write_ndjson(tmp_path / "part-2.jsonl")  # its numbers are all null
    PENGUINS[4:].select(reversed(PENGUINS.columns)).write_csv(tmp_path / "part-10.csv")
    for name in ("_SUCCESS", ".part-1.parquet.crc", "README.md"):
        (tmp_path / name).write_text("not data")
    assert_is_penguins(load_penguins(tmp_path / pattern))


def test_partition_directories_become_columns(tmp_path):
    frame = pd.read_csv(DATA / "penguins.csv")
    frame.to_parquet(tmp_path / "table", partition_cols=["island", "year"])
    actual, expected = (
        ambiset.run(make_fit_spec(path, "body_mass_g", missing="drop")).values["coefficients"]
        for path in (tmp_path / "table", DATA / "penguins.csv")
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("x,y\n5,6\nn.d.,8\n", r"b\.csv, row 2, column 'x'"),
        ("x,z,y\n5,6,7\n", r"a\.csv and b\.csv differ in columns 'z'"),
    ],
)
def test_error_names_file_of_glob(tmp_path, contents, message):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (tmp_path / "b.csv").write_text(contents)
    with pytest.raises(ambiset.DataError, match=message):
        load_sample(make_fit_spec(tmp_path / "*.csv", "y"))


@pytest.mark.parametrize(
    ("contents", "name", "message"),
    [
        (compress_zip(CSV_BYTES, ["a.csv", "b.csv"]), "a.zip", r"'a\.csv', 'b\.csv'.*one file"),
        (gzip.compress(CSV_BYTES)[:-40], "a.csv.gz", "cannot be read"),
        (zstd.compress(CSV_BYTES)[:-40], "a.csv.zst", "cannot be read"),
        (b'{"a": 1}\n\n{"a": 2,}\n', "a.jsonl", "line 3: this is not valid JSON"),
        (b"SQLite format 3\0", "a.db", "`type: sql`"),
    ],
    ids=["two members", "truncated gzip", "truncated zstd", "json", "database"],
)
def test_invalid_file_raises(tmp_path, contents, name, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ambiset.DataError, match=message):
        load_penguins(tmp_path / name)


@pytest.mark.parametrize("suffix", ["gz", "zst", "zip", "parquet"])
def test_expansion_past_memory_is_refused(tmp_path, monkeypatch, suffix):
    """The gzip and zstd files would expand to 16 GB, so only an early refusal passes."""
    chunk, path = b"1,2\n" * (1 << 22), tmp_path / f"a.{suffix}"
    if suffix == "parquet":
        pl.select(y=pl.zeros(20_000_000, pl.Int8)).write_parquet(path)
    elif suffix == "zip":
        path.write_bytes(compress_zip(chunk * 2, ["a.csv"]))
    else:
        path.write_bytes({"gz": gzip, "zst": zstd}[suffix].compress(chunk) * 1000)
    available = 250e6 if suffix in ("zip", "parquet") else 8e9
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
    with pytest.raises(ambiset.SolveError, match=rf"reading a\.{suffix} needs about"):
        load_sample(make_fit_spec(path, "y"))


def test_fingerprint_is_of_bytes_that_were_parsed(tmp_path, monkeypatch):
    path, parse = tmp_path / "a.csv", CsvReader.parse_contents
    path.write_bytes(CSV_BYTES)

    def parse_and_replace(*arguments):
        path.write_text("x,body_mass_g\n1,2\n")
        return parse(*arguments)

    monkeypatch.setattr(CsvReader, "parse_contents", parse_and_replace)
    result = ambiset.run(make_fit_spec(path, "body_mass_g", missing="drop"))
    assert result.provenance["inputs"] == {str(path): hashlib.sha256(CSV_BYTES).hexdigest()}


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_resumed_sweep_follows_directory(tmp_path, pattern):
    (directory := tmp_path / "table").mkdir()
    spec = make_fit_spec(directory / pattern, "body_mass_g") | {"sweep": {"seed": [0]}}

    def run_sweep():
        (run,) = ambiset.run(spec, out=tmp_path / "out").runs
        stored = tmp_path / "out" / run.name / "result.json"
        return ambiset.Result.load(stored).values["rows_used"], stored.stat().st_mtime_ns

    PENGUINS.drop_nulls()[:200].write_parquet(directory / "a.parquet")
    assert run_sweep() == run_sweep()
    PENGUINS.drop_nulls()[200:].write_parquet(directory / "b.parquet")
    assert run_sweep()[0] == 333
    PENGUINS.drop_nulls()[:100].write_parquet(directory / "a.parquet")
    assert run_sweep()[0] == 233


class LineReader(ambiset.Reader):
    """Points on a line."""

    name = "line"
    slope: float

    def read_table(self):
        return {"x": np.arange(5.0), "y": self.slope * np.arange(5.0)}


class RandomReader(LineReader):
    def read_table(self):
        return np.random.default_rng().normal(size=(5, 2))


def test_reader_plugin_takes_options_from_data():
    spec = {"task": "fit", "loss": "squared", "data": {"type": "line", "slope": 3, "target": "y"}}
    result = ambiset.run(spec, registry=make_registry(LineReader))
    assert result.values["coefficients"] == pytest.approx({"x": 3})
    assert result.spec["data"].items() >= spec["data"].items()
    with pytest.raises(ambiset.SpecError, match=r"data\.slop: .*did you mean 'slope'"):
        ambiset.run(spec | {"data": spec["data"] | {"slop": 1}}, registry=make_registry(LineReader))


def test_check_reader_rejects_unstable_table(tmp_path):
    PENGUINS.write_parquet(tmp_path / "a.parquet")
    check_reader(ParquetReader, tmp_path / "a.parquet")
    check_reader(LineReader(slope=1))
    with pytest.raises(ConformanceError, match="same table on every read"):
        check_reader(RandomReader(slope=1))
