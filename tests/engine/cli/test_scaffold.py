"""`ambiset init TASK --data FILE`."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
import yaml

import ambiset

TASKS = [task.name for task in ambiset.load_registry().of_kind(ambiset.Task)]


@pytest.fixture
def table(tmp_path):
    rng, index = np.random.default_rng(0), np.arange(60)
    size = rng.uniform(1, 2, 60)
    columns = {
        "rownames": index + 1,
        "customer": [f"c{number}" for number in index],
        "sold": np.datetime64("2024-01-01") + index,
        "paid": np.datetime64("2024-03-01") + index // 2,
        "currency": ["EUR"] * 60,
        "region": np.where(index % 3, "north", "no: #south"),
        "rooms": np.where(index % 4, (index % 4).astype(str), "n.d."),
        "size": np.where(index % 10, size, np.nan),
        "rare": np.where(index % 5, np.nan, 1 + index % 7),
        "repaid": rng.choice(["no", "yes"], 60),
        "price": (3 * size + rng.normal(0, 0.3, 60)).round(3),
    }
    pl.DataFrame(columns).write_csv(tmp_path / "sales.csv")
    return "sales.csv"


def read_spec(path):
    return yaml.safe_load(path.read_text())


def test_dates_identifiers_and_missing_cells_get_roles(cli, table, tmp_path):
    assert cli("init", "fit", "--data", table, "--out", "specs").status == 0
    assert read_spec(tmp_path / "specs" / "fit.yaml")["data"] == {
        "path": "../sales.csv",
        "target": "price",
        "id": "customer",
        "time": "sold",
        "exclude": ["paid", "currency"],
        "categorical": ["rooms"],
        "missing": "impute",
    }
    assert cli("run", "specs/fit.yaml", "--json").json["values"]["rows_used"] == 60


@pytest.mark.parametrize("task", TASKS)
def test_every_task_gets_a_spec_that_runs(cli, table, tmp_path, task):
    assert cli("init", task, "--data", table).status == 0
    result = cli("run", "--json")
    assert result.status == 0, result.err
    last = list(result.json.get("steps", {task: result.json}).values())[-1]
    assert last["task"] == task and last["values"]["rows_used"] >= 15


def test_the_target_decides_the_loss_and_a_reference_is_used(cli, table, tmp_path):
    cli("init", "fit", "--data", table, "--target", "Repaid")
    spec = read_spec(tmp_path / "fit.yaml")
    assert (spec["data"]["target"], spec["loss"]) == ("repaid", "logistic")
    pl.read_csv(table).head(30).write_csv("old.csv")
    cli("init", "distance", "--data", table, "--reference", "old.csv")
    values = cli("run", "distance.yaml", "--json").json["values"]
    assert (values["rows_used"], values["reference_rows_used"]) == (54, 27)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fit", "--data", "a.csv", "--target", "yy"], 3, "did you mean 'y'"),
        (["align", "--data", "a.csv"], 3, "needs a column of groups"),
        (["fit", "--data", "absent.csv"], 3, "there is no file"),
        (["fit", "--target", "y"], 2, "need `--data`"),
        (["fit", "--data", "a.csv", "--reference", "a.csv"], 2, "takes no reference"),
    ],
)
def test_an_unsuitable_table_writes_nothing(cli, tmp_path, arguments, status, message):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,5\n4,4\n")
    result = cli("init", *arguments)
    assert result.status == status and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize("task", ["predict", "similarity_test"])
def test_a_query_gives_the_same_result_as_its_file(cli, table, tmp_path, task):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        pl.read_csv(tmp_path / table).to_pandas().to_sql("sales", connection, index=False)
    settings = ["type=sql", "url=sqlite:///shop.db", "query=select * from sales"]
    arguments = [part for setting in settings for part in ("--set", f"data.{setting}")]
    assert cli("init", task, *arguments, "--out", "query").status == 0
    assert cli("init", task, "--data", table, "--out", "file").status == 0
    assert "path" not in (tmp_path / "query" / f"{task}.yaml").read_text().replace("the path", "")
    actual, expected = (ambiset.run(tmp_path / d / f"{task}.yaml") for d in ("query", "file"))
    if task == "predict":
        actual, expected = actual["predict"], expected["predict"]
    assert actual.headline == expected.headline


def test_options_of_the_file_reach_the_roles_and_the_spec(cli, tmp_path):
    rows = "".join(f"{-99 if k == 3 else k * k % 7},{k * 1.5}\n" for k in range(20))
    (tmp_path / "bare.csv").write_text(rows)
    settings = "--set", "data.column_names=[x, y]", "--set", "data.missing_values=-99"
    assert cli("init", "fit", "--data", "bare.csv", *settings).status == 0
    assert read_spec(tmp_path / "fit.yaml")["data"] == {
        "path": "bare.csv",
        "column_names": ["x", "y"],
        "missing_values": ["-99"],
        "target": "y",
        "missing": "impute",
    }
    assert cli("run").status == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["loss=huber"], "how to read the table"),
        (["data.where.year=2020"], "how to read the table"),
        (["data.shet=2"], "did you mean 'sheet'"),
        (["data.sheet=2"], "--data FILE"),
        (["data.type=sql", "data.query=select 1", "data.url=sqlite://me:s3cret@/x"], "url_env"),
    ],
)
def test_invalid_settings_write_nothing(cli, tmp_path, settings, message):
    result = cli("init", "fit", *(part for setting in settings for part in ("--set", setting)))
    assert result.status == 2 and message in result.err and "s3cret" not in result.err
    assert not list(tmp_path.iterdir())
