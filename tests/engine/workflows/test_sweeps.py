import hashlib
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import polars as pl
import pytest

import ambiset
from ambiset.result.schema import build_result_schema
from tests.support import (
    DATA,
    make_fit_spec,
    make_registry,
    parse_strict_json,
    wait_until,
    write_spec,
)

RADII = [0.01, 0.02, 0.05, 0.1]
LOCAL_CLUSTER = {
    "processes": False,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": None,
}


pytestmark = pytest.mark.usefixtures("skip_figures")


@pytest.fixture
def spec(tmp_path):
    for name in ("a.csv", "b.csv"):
        shutil.copy(DATA / "stackloss.csv", tmp_path / name)
    sweep = {"data.path": ["a.csv", "b.csv"], "ambiguity.radius": RADII}
    return write_spec(
        tmp_path / "s.yaml",
        make_fit_spec("a.csv", "stack_loss") | {"ambiguity": "wasserstein", "sweep": sweep},
    )


def start_module(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **options,
    )


def read_summary(directory):
    return (directory / "summary.csv").read_text()


def get_modification_times(directory):
    return {path.parent.name: path.stat().st_mtime_ns for path in directory.glob("*/result.json")}


def test_each_run_is_the_spec_with_its_settings(cli, spec, tmp_path):
    result = cli("run", spec, "--json", "--out", "out", "--jobs", 1)
    jsonschema.validate(result.json, build_result_schema())
    single = ambiset.run(
        make_fit_spec(DATA / "stackloss.csv", "stack_loss")
        | {"ambiguity": {"type": "wasserstein", "radius": 0.05}}
    )
    run = result.json["runs"][6]
    assert run["settings"] == {"data.path": "b.csv", "ambiguity.radius": 0.05}
    assert run["values"]["objective"] == pytest.approx(single.values["objective"], rel=1e-12)
    table = pl.read_csv(tmp_path / "out" / "summary.csv")
    assert table["objective"].to_list() == [
        run["values"]["objective"] for run in result.json["runs"]
    ]
    assert ambiset.SweepResult.load(tmp_path / "out").to_dict() == result.json


def test_failures_are_recorded_and_only_what_changed_runs_again(cli, spec, tmp_path):
    out, valid_text = tmp_path / "out", (tmp_path / "b.csv").read_text()
    assert cli("run", spec, "--out", out, "--jobs", 1).status == 0
    before, first = get_modification_times(out), read_summary(out)
    (tmp_path / "b.csv").write_text(valid_text.replace("80", "n.d.", 1))
    result = cli("run", spec, "--out", out, "--jobs", 1)
    assert result.status == 3 and "row 1, column 'air_flow'" in result.err
    assert pl.read_csv(out / "summary.csv")["exit_status"].to_list() == [0] * 4 + [3] * 4
    assert get_modification_times(out) == {
        name: mtime for name, mtime in before.items() if "a.csv" in name
    }
    (tmp_path / "b.csv").write_text(valid_text)
    assert cli("run", spec, "--out", out, "--jobs", 1).status == 0
    assert read_summary(out) == first and not list(out.glob("*/error.json"))
    cli("run", spec, "--out", out, "--jobs", 1, "--set", "seed=1")
    assert not set(get_modification_times(out).items()) & set(before.items())


def test_the_status_is_the_highest_of_the_runs(cli, spec):
    result = cli(
        "run",
        spec,
        "--json",
        "--jobs",
        1,
        "--set",
        "sweep={loss: [squared, sqared, absolute]}",
        "--set",
        "ambiguity=",
        "--set",
        "require.objective={max: 5}",
    )
    assert [run["exit_status"] for run in result.json["runs"]] == [5, 2, 0]
    assert result.status == 5


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"ambiguity.radus": [1, 2]}, "did you mean 'radius'"),
        ({"seed": 3}, "list"),
        ({"seed": range(101), "loss.level": range(101)}, "10,201 runs"),
    ],
)
def test_an_invalid_sweep_writes_nothing(tmp_path, sweep, message):
    with pytest.raises(ambiset.SpecError, match=message):
        ambiset.run(
            make_fit_spec("a.csv", "y") | {"ambiguity": "wasserstein", "sweep": sweep},
            out=tmp_path / "out",
        )
    assert not list(tmp_path.iterdir())


def test_a_users_summary_is_not_replaced(spec, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ambiset.SpecError, match=r"summary\.csv"):
        ambiset.run(spec, out=tmp_path)
    assert read_summary(tmp_path) == "mine"


def test_a_killed_sweep_resumes_to_the_same_summary(spec, tmp_path):
    out, rng = tmp_path / "out", random.Random(0)
    ambiset.run(spec, out=tmp_path / "whole")
    sweep, run_count = (
        start_module("ambiset", "run", spec, "--out", out, "--jobs", 2),
        rng.randint(1, 4),
    )
    wait_until(lambda: len(list(out.glob("run-*"))) >= run_count)
    time.sleep(rng.uniform(0, 0.2))
    sweep.kill()
    sweep.wait()
    for run in out.glob("run-*"):
        assert {path.name for path in run.iterdir()} == {"result.json", "rows.csv", "report.html"}
        assert parse_strict_json((run / "result.json").read_text())["task"] == "fit"
    completed_runs = {
        name: mtime
        for name, mtime in get_modification_times(out).items()
        if name.startswith("run-")
    }
    ambiset.run(spec, out=out)
    assert read_summary(out) == read_summary(tmp_path / "whole")
    assert completed_runs.items() <= get_modification_times(out).items()


def test_a_run_that_kills_its_process_fails_alone():
    class Fatal(ambiset.Task):
        name = "fatal"

        def answer(self, problem, context):
            if context.spec.seed == 1:
                os._exit(1)
            return ambiset.Answer("Survived.", {"seed": context.spec.seed})

    registry = make_registry(Fatal)
    result = ambiset.run({"task": "fatal", "sweep": {"seed": [0, 1, 2]}}, jobs=2, registry=registry)
    assert result.summary["exit_status"].to_list() == [0, 4, 0]


def test_a_cluster_needs_no_shared_files_and_survives_losing_a_worker(spec, tmp_path):
    ambiset.run(spec, out=tmp_path / "local")
    scheduler_file, out = tmp_path / "scheduler.json", tmp_path / "out"
    shared = [
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        scheduler_file,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    cluster = [start_module("dask", "scheduler", "--port", 0, *shared)]
    try:
        cluster += [
            start_module("dask", "worker", "--no-nanny", "--nthreads", 1, *shared) for _ in range(2)
        ]
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = parse_strict_json(scheduler_file.read_text())["address"]
        sweep = start_module("ambiset", "run", spec, "--out", out, "--scheduler", address)
        cluster.append(sweep)
        wait_until(lambda: list(out.glob("run-*")) or sweep.poll() is not None)
        for name in ("a.csv", "b.csv"):  # from here on, workers have only what they were sent
            (tmp_path / name).unlink()
        cluster[1].kill()
        assert sweep.wait(120) == 0
    finally:
        for process in cluster:
            process.kill()
            process.wait()
    assert read_summary(out) == read_summary(tmp_path / "local")
    remote, local = (
        ambiset.SweepResult.load(directory).runs[-1].outcome
        for directory in (out, tmp_path / "local")
    )
    assert (remote.spec, remote.provenance) == (local.spec, local.provenance)


def test_a_sweep_ends_when_every_cluster_worker_has_died(tmp_path, monkeypatch):
    from distributed import LocalCluster, get_worker

    class StopsWorker(ambiset.Task):
        name = "stops_worker"

        def answer(self, problem, context):
            if context.spec.seed == 1:
                wait_until(lambda: list(tmp_path.glob("run-0-*")))
                worker = get_worker()
                worker.loop.add_callback(worker.close, executor_wait=False)
            if context.spec.seed:
                wait_until(lambda: (tmp_path / "summary.csv").exists())
            return ambiset.Answer("Done.", {})

    monkeypatch.setattr("ambiset.workflows.executors._REPLACEMENT_WORKER_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("ambiset.workflows.executors._POLL_SECONDS", 0.05)
    with LocalCluster(n_workers=1, threads_per_worker=2, **LOCAL_CLUSTER) as cluster:
        result = ambiset.run(
            {"task": "stops_worker", "sweep": {"seed": [0, 1]}},
            out=tmp_path,
            scheduler=cluster.scheduler_address,
            registry=make_registry(StopsWorker),
        )
    assert [run.outcome.exit_status for run in ambiset.SweepResult.load(tmp_path).runs] == [0, 4]
    assert result.exit_status == 4 and "has had no worker" in result.failures[0]


class SumRows(ambiset.Task):
    """Overwrites the file `overwrites` after the data has been read."""

    name = "sum_rows"
    overwrites: str | None = None
    file: ambiset.FilePath | None = None

    def answer(self, problem, context):
        if self.overwrites:
            Path(self.overwrites).write_text("x\n100\n")
        return ambiset.Answer("Summed.", {"sum": context.sample.x.sum()})


def test_a_file_that_changes_during_a_run_is_run_again(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x\n1\n")
    task = {"type": "sum_rows", "overwrites": str(path)}
    spec = {"task": task, "data": path, "sweep": {"seed": [0]}}
    first, second = (
        ambiset.run(spec, out=tmp_path / "out", registry=make_registry(SumRows)).runs[0].outcome
        for _ in range(2)
    )
    assert first.provenance["inputs"] == {str(path): hashlib.sha256(b"x\n1\n").hexdigest()}
    assert (first.values["sum"], second.values["sum"]) == (1, 100)


def test_a_components_file_that_changes_during_a_run_is_an_error(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x\n1\n")
    spec = {"task": {"type": "sum_rows", "overwrites": str(path), "file": path}}
    with pytest.raises(ambiset.DataError, match=r"a\.csv: the file changed during the run"):
        ambiset.run(spec, {"x": [1]}, registry=make_registry(SumRows))


@pytest.mark.parametrize("pattern", ["parts", "parts/*.parquet"])
def test_a_rewritten_directory_is_run_again_and_is_sent_to_a_cluster(tmp_path, pattern):
    from distributed import LocalCluster

    (tmp_path / "parts").mkdir()
    spec = {"task": "sum_rows", "data": tmp_path / pattern, "sweep": {"seed": [0]}}
    options = {"out": tmp_path / "out", "registry": make_registry(SumRows)}
    for name, value, expected in ("a", 1, 1), ("a", 2, 2), ("b", 5, 7):
        pl.DataFrame({"x": [value]}).write_parquet(tmp_path / "parts" / f"{name}.parquet")
        local = ambiset.run(spec, **options).runs[0].outcome
        assert local.values["sum"] == expected
    with LocalCluster(n_workers=1, **LOCAL_CLUSTER) as cluster:
        sent = ambiset.run(spec, scheduler=cluster.scheduler_address, registry=options["registry"])
    remote = sent.runs[0].outcome
    assert (remote.values, remote.provenance) == (local.values, local.provenance)
