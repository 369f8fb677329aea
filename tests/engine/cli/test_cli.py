import os
import subprocess
import sys

import jsonschema
import pytest

import ambiset
from tests.support import DATA, SPECS, make_fit_spec, parse_strict_json, write_spec

STACKLOSS = make_fit_spec(DATA / "stackloss.csv", "stack_loss")
TASKS = [task.name for task in ambiset.load_registry().of_kind(ambiset.Task)]


def test_the_summary_names_the_main_values(cli):
    result = cli("run", SPECS / "fit.yaml")
    assert (result.status, result.err) == (0, "")
    for expected in (
        "robust",
        "ordinary",
        "cement",
        "radius",
        "profile",
        "worst-case risk",
        "sample risk",
    ):
        assert expected in result.out


def test_json_is_strict_and_is_what_is_saved(cli, tmp_path):
    result = cli("run", SPECS / "fit.yaml", "--json", "--out", "out", "--verbose")
    assert result.json == parse_strict_json((tmp_path / "out" / "result.json").read_text())
    assert result.json["spec"]["cost"]["label"] == "inf"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "report.html",
        "result.json",
        "rows.csv",
    ]
    assert "took" in result.err
    jsonschema.validate(result.json, cli("schema", "--result").json)


@pytest.mark.parametrize(
    ("change", "status", "kind"),
    [
        ({"loss": "sqared"}, 2, "spec"),
        ({"solver": "network_simplex"}, 2, "spec"),
        ({"solver": "concentration"}, 2, "spec"),
        ({"require": {"objectiv": {"max": 1}}}, 2, "spec"),
        ({"data": STACKLOSS["data"] | {"target": "nothing"}}, 3, "data"),
        ({"solver": {"type": "auto", "time_limit": 1e-9}}, 4, "solve"),
    ],
)
def test_a_failure_has_a_status_and_leaves_nothing(cli, tmp_path, change, status, kind):
    result = cli(
        "run", write_spec(tmp_path / "s.yaml", STACKLOSS | change), "--json", "--out", "a/b"
    )
    assert (result.status, result.json["error"]["kind"]) == (status, kind)
    assert result.err.strip() == result.json["error"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]
    jsonschema.validate(result.json, cli("schema", "--result").json)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--nonsense"],
        ["run"],
        ["run", "none.yaml"],
        ["init", "fti"],
        ["run", SPECS / "fit.yaml", "--set", "x"],
    ],
)
def test_bad_usage_is_status_2(cli, arguments):
    result = cli(*arguments, "--json")
    assert (result.status, result.json["error"]["kind"]) == (2, "spec")


def test_a_failed_gate_still_prints_and_saves(cli, tmp_path):
    gates = {
        "coefficients.air_flow": {"min": 0.7, "max": 0.8},
        "objective": {"max": 1},
        "rows_used": 21,
    }
    result = cli(
        "run",
        write_spec(tmp_path / "s.yaml", STACKLOSS | {"require": gates}),
        "--json",
        "--out",
        "out",
    )
    assert result.status == 5
    assert [failure["key"] for failure in result.json["failed_requirements"]] == ["objective"]
    assert "above the maximum of 1" in result.err
    assert ambiset.Result.load(tmp_path / "out").exit_status == 5


def test_validate_reports_every_spec(cli, tmp_path):
    bad = write_spec(tmp_path / "bad.yaml", make_fit_spec(DATA / "stackloss.csv", "stackloss"))
    result = cli("validate", bad, SPECS / "sweep.yaml")
    assert result.status == 3
    assert "sweep.yaml: valid" in result.out
    assert "bad.yaml" in result.err and "did you mean 'stack_loss'" in result.err


def test_explain_names_the_solver_that_runs_and_why_not_the_others(cli):
    explained = cli("explain", SPECS / "fit.yaml", "--json").json
    assert explained["solver"] == ambiset.run(SPECS / "fit.yaml").solver["name"]
    assert explained["passed_over"]["concentration"] == ["needs a trimming"]
    assert "1,030 rows" in cli("explain", SPECS / "fit.yaml").out


def test_plugins_lists_options_and_origins(cli):
    huber = next(c for c in cli("plugins", "--json").json["components"] if c["name"] == "huber")
    assert (
        huber["origin"].startswith("ambiset ")
        and huber["options"]["threshold"]["default"] == "auto"
    )
    assert "threshold=auto" in cli("plugins").out


@pytest.mark.parametrize("task", TASKS)
def test_init_writes_a_spec_that_is_valid_in_its_directory(cli, task):
    assert cli("init", task).status == 0
    assert cli("validate", f"{task}.yaml").status == 0


def test_init_keeps_a_users_file(cli, tmp_path):
    assert cli("init", "fit").status == cli("init", "fit").status == cli("run").status == 0
    (tmp_path / "fit.yaml").write_text("mine")
    assert cli("init", "fit").status == 2
    assert (tmp_path / "fit.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    "arguments",
    [
        ["validate", *map(str, SPECS.glob("*.yaml"))],
        ["run", str(SPECS / "fit.yaml")],
        ["run", str(SPECS / "predict.yaml")],
    ],
    ids=["validate", "first run", "predict"],
)
def test_start_up_imports_nothing_heavy(arguments):
    program = (
        "import sys, atexit, ambiset.cli\n"
        "heavy = {'cvxpy', 'numba', 'highspy', 'matplotlib', 'sklearn'}\n"
        "atexit.register(lambda: print(sorted(heavy & sys.modules.keys())))\n"
        "ambiset.cli.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    assert result.stdout.splitlines()[-1] == "[]"


def test_a_failed_requirement_prints_once(cli):
    result = cli("run", SPECS / "fit.yaml", "--set", "require.objective.max=0")
    assert result.status == 5 and (result.out + result.err).count("Requirement failed") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_is_an_error():
    command = [sys.executable, "-m", "ambiset", "run", SPECS / "fit.yaml", "--json"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("cannot write to standard output: No space left")
    assert result.stderr.count("\n") == 1
