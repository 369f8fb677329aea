"""The package works outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys

import pytest

import ambiset
from tests.support import ROOT, parse_strict_json

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
RUN_EVERY_EXAMPLE = """
import contextlib, ambiset, ambiset.cli
for task in ambiset.load_registry().of_kind(ambiset.Task):
    with contextlib.suppress(SystemExit):
        ambiset.cli.main(["init", task.name, "--out", task.name])
    print("ran", ambiset.run(f"{task.name}/{task.name}.yaml").task)
"""


def build_wheel(directory):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def make_git_url(directory):
    for name in ("engine", "plugins", "specs"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-C", directory, "-c", "user.name=ambiset", "-c", "user.email=ambiset@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "A copy"]):
        subprocess.run([*git, *command], check=True)
    return f"git+{directory.as_uri()}"


def install_package(make_source, directory):
    """Return a function that runs Python in an empty directory, with this installation first."""
    for name in ("source", "work"):
        (directory / name).mkdir()
    source = make_source(directory / "source")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", directory / "site", source], check=True)

    def run_python(*arguments):
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=directory / "work",
            env=os.environ | {"PYTHONPATH": str(directory / "site")},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_python


@pytest.mark.parametrize("make_source", [build_wheel, make_git_url])
def test_installed_command_writes_and_runs_an_example(make_source, tmp_path):
    run_python = install_package(make_source, tmp_path)
    program = "import ambiset; print(ambiset.load_registry().find(ambiset.Task, 'fit').example())"
    assert run_python("-c", program).startswith(str(tmp_path / "site"))
    command = tmp_path / "site" / "bin" / "ambiset"
    run_python(command, "init", "fit")
    result = parse_strict_json(run_python(command, "run", "--json", "--out", "out"))
    assert result["values"]["rows_used"] == 1030
    assert (tmp_path / "work" / "out" / "report.html").exists()


def test_wheel_runs_the_example_of_every_task(tmp_path):
    lines = install_package(build_wheel, tmp_path)("-c", RUN_EVERY_EXAMPLE).splitlines()
    expected = [f"ran {task.name}" for task in ambiset.load_registry().of_kind(ambiset.Task)]
    assert [line for line in lines if line.startswith("ran ")] == expected
