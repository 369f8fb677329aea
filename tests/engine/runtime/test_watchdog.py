"""The command line stops code that never checks the time limit, even if it holds the GIL."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import parse_strict_json, wait_until, write_spec

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the watchdog needs Linux")

PLUGIN = """
import os, pathlib, ambiset

class Blocking(ambiset.Task):
    name = "blocking"

    def answer(self, problem, context):
        if context.spec.seed == 0:
            pathlib.Path("pid").write_text(f"{os.getpid()}\\n")
            sum(range(10**12))  # one native call, which holds the GIL for hours
        return ambiset.Answer("Done.", {})

@ambiset.hookimpl
def ambiset_components():
    return [Blocking]
"""


@pytest.fixture
def start_run(tmp_path):
    """Start `ambiset run`, and return its process and its worker once the worker is blocked."""
    (tmp_path / "blocking.py").write_text(PLUGIN)
    metadata = tmp_path / "blocking-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: blocking\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[ambiset]\nblocking = blocking\n")
    processes = []

    def start_process(*arguments, **entries):
        spec = write_spec(tmp_path / "s.yaml", {"task": "blocking", **entries})
        command = [sys.executable, "-m", "ambiset", "run", spec, "--json", *arguments]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        pid_file = tmp_path / "pid"
        wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
        return process, psutil.Process(int(pid_file.read_text()))

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_time_limit_stops_a_native_call(start_run, tmp_path):
    process, worker = start_run("--out", "out", solver={"type": "auto", "time_limit": 0.3})
    wait_until(lambda: has_exited(worker), timeout=0.3 + 2)
    output, errors = process.communicate(timeout=30)
    assert (process.returncode, parse_strict_json(output)["error"]["kind"]) == (4, "solve")
    assert errors == "stopped unfinished after 0.3 s; raise solver.time_limit\n"
    assert not (tmp_path / "out").exists()


def test_a_sweep_continues_after_a_run_is_stopped(start_run):
    solver = {"type": "auto", "time_limit": 0.3}
    process, _ = start_run("--jobs", "1", solver=solver, sweep={"seed": [0, 1]})
    runs = parse_strict_json(process.communicate(timeout=60)[0])["runs"]
    assert [run["exit_status"] for run in runs] == [4, 0]
    assert runs[0]["error"]["hint"] == "raise solver.time_limit"


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg], ids=["process", "terminal"])
def test_an_interrupt_stops_a_native_call(start_run, send_signal):
    process, worker = start_run()
    time.sleep(0.05)
    send_signal(process.pid, signal.SIGINT)
    assert process.communicate(timeout=2) == ("", "")
    assert process.returncode == 130 and has_exited(worker)


def test_killing_the_command_kills_its_worker(start_run):
    process, worker = start_run()
    process.kill()
    wait_until(lambda: has_exited(worker), timeout=2)
