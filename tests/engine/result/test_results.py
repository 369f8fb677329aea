import csv
import hashlib
import pickle
import time

import numpy as np
import pytest

import ambiset
from ambiset.result.summary import format_table
from tests.support import DATA, SPECS, make_registry

MARKUP_COLUMNS = {
    "<script>alert(1)</script>": [1.0, 2, 3, 5, 4],
    "$\\nonsense{$": [0.0, 1, 0, 2, 7],
    "=1+1": ["=cmd()", "+1+1", "-2+3", "@SUM(A1)", "'=x"],
    "y": [1.0, 2, 3, 4, 6],
}


def test_a_users_text_stays_text(tmp_path):
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "id": "=1+1"}}
    result = ambiset.run(spec, MARKUP_COLUMNS, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    cells = [row[1] for row in csv.reader((tmp_path / "rows.csv").read_text().splitlines())]
    assert cells == [f"'{cell}" for cell in ("=1+1", *MARKUP_COLUMNS["=1+1"])]
    assert ambiset.Result.load(tmp_path).tables["rows"].equals(result.tables["rows"])


def test_a_loaded_result_keeps_its_ids_and_notices_replacement(tmp_path):
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "id": "id"}}
    ids = ["00001", "2", "3e0"]
    result = ambiset.run(spec, {"id": ids, "x": [1, 2, 4], "y": [1, 2, 3]}, out=tmp_path)
    loaded, stale = ambiset.Result.load(tmp_path), ambiset.Result.load(tmp_path)
    assert loaded.tables["rows"]["id"].to_list() == ids
    assert loaded.to_dict() == result.to_dict()
    ambiset.run(spec, {"id": ids, "x": [1, 2, 4], "y": [1, 2, 9]}, out=tmp_path)
    with pytest.raises(ambiset.DataError, match="replaced after loading"):
        stale.tables["rows"]


def test_provenance_hashes_files_and_in_memory_data():
    path = DATA / "concrete.csv"
    inputs = ambiset.run(SPECS / "fit.yaml").provenance["inputs"]
    assert inputs == {str(path): hashlib.sha256(path.read_bytes()).hexdigest()}
    x = np.random.default_rng(0).normal(size=(9, 2))
    hashes = [
        ambiset.run({"task": "fit", "loss": "squared"}, (x, y)).provenance["inputs"]["data"]
        for y in (np.arange(9), np.arange(9), np.arange(9) ** 2)
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_result_survives_pickling():
    result = ambiset.run(SPECS / "fit.yaml")
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.to_dict(), str(copy)) == (result.to_dict(), str(result))


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(ambiset.DataError, match="upgrade"):
        ambiset.Result.load(tmp_path)


def test_the_seconds_cover_more_than_the_main_solve():
    class Slow(ambiset.Task):
        name = "slow"

        def answer(self, problem, context):
            time.sleep(0.05)
            return ambiset.Answer("Done.", {}, ambiset.Solution(0, 0, solver="last", seconds=1e-6))

    result = ambiset.run({"task": "slow"}, registry=make_registry(Slow))
    assert result.solver["seconds"] >= 0.05
    assert float(str(result).split()[-2]) >= 0.05


def test_tables_are_plain_aligned_text():
    rows = [("[b]:smile:", 1.5), ("東京", 12345)]
    assert format_table(ambiset.Exhibit(rows, ("name", "n"), title="Cities")).splitlines() == [
        "Cities",
        "  name             n",
        "  [b]:smile:     1.5",
        "  東京        12,345",
    ]
    lines = format_table(ambiset.Exhibit([("a", 1), ("path", f"in {'x' * 120} only")])).splitlines()
    assert lines == ["  a     1", "  path  in", f"        {'x' * 120}", "        only"]
