"""Run jobs in local processes or on a Dask cluster, and yield each outcome as it completes."""

import os
import queue
import signal
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ambiset.data.files import list_files, wrap_read_errors
from ambiset.errors import AmbisetError, SolveError, SpecError, wrap_exception
from ambiset.runtime.threads import get_core_count
from ambiset.runtime.time_limit import make_time_limit_error
from ambiset.runtime.watchdog import attach_to_supervisor, is_supervised
from ambiset.spec.model import iter_input_paths
from ambiset.workflows.job import Job, Outcome, run_job

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 120
_REPLACEMENT_WORKER_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 1.0


def run_local_jobs(jobs: list[Job], process_count: int) -> Generator[tuple[str, Outcome]]:
    """Give each process its own executor, so that one that dies fails only its own job."""
    process_count = min(process_count, len(jobs))
    # The watchdog ends the process of a job that overruns, so that must not be this process.
    needs_worker = is_supervised() and any(job.time_limit for job in jobs)
    if process_count <= 1 and not needs_worker:
        yield from ((job.name, run_job(job)) for job in jobs)
        return
    thread_count = max(get_core_count() // process_count, 1)
    executors = [_start_executor(thread_count) for _ in range(process_count)]
    waiting = iter(jobs)
    running: dict[Future[Outcome], tuple[int, Job, float]] = {}

    def submit_next_job(slot: int) -> None:
        if job := next(waiting, None):
            running[executors[slot].submit(run_job, job)] = slot, job, time.monotonic()

    try:
        for slot in range(process_count):
            submit_next_job(slot)
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            slot, job, start_time = running.pop(future)
            try:
                outcome = future.result()
            except BrokenExecutor:
                outcome = _make_worker_death_error(job, time.monotonic() - start_time)
                executors[slot] = _start_executor(thread_count)
            except Exception as error:  # the job or its result could not be pickled
                outcome = wrap_exception(error)
            submit_next_job(slot)
            yield job.name, outcome
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _start_executor(thread_count: int) -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        1,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env={"OMP_NUM_THREADS": str(thread_count)},
    )


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent kills its workers
    attach_to_supervisor(parent_pid)


def _make_worker_death_error(job: Job, elapsed_seconds: float) -> AmbisetError:
    if job.time_limit and elapsed_seconds > job.time_limit:
        return make_time_limit_error(job.time_limit)
    return SolveError("the worker process died, probably out of memory", hint="use fewer `--jobs`")


def run_cluster_jobs(jobs: list[Job], address: str) -> Generator[tuple[str, Outcome]]:
    """Send each input file as a task, not by `scatter`, so that a lost worker loses no data."""
    if not jobs:
        return
    with _connect_client(address) as client:

        @cache
        def send_files(path: Path) -> tuple[str, dict[str, Any]]:
            root, files = list_files(path)
            futures = {}
            for file in files:
                with wrap_read_errors(str(file)):
                    contents = file.read_bytes()
                name = file.relative_to(root.parent).as_posix()
                futures[name] = client.submit(bytes, contents, pure=False)
            return path.relative_to(root.parent).as_posix(), futures

        names = {}
        completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for job in jobs:
            files = {str(path): send_files(path) for path in iter_input_paths(job.spec)}
            future = client.submit(run_job, job, files, pure=False)
            future.add_done_callback(completed.put)
            names[future] = job.name
        while names and (future := _wait_for_future(completed, client)):
            try:
                outcome = future.result(_REPLACEMENT_WORKER_TIMEOUT_SECONDS)
            except Exception as error:
                outcome = SolveError(f"the cluster could not finish this run: {error!r}")
            yield names.pop(future), outcome
        failure = SolveError(
            f"the cluster at {address} has had no worker for "
            f"{_REPLACEMENT_WORKER_TIMEOUT_SECONDS:g} s",
            hint="start one, and run the sweep again to resume it",
        )
        yield from ((name, failure) for name in names.values())


def _wait_for_future(completed: queue.SimpleQueue[Any], client: Any) -> Any:
    """Return the next completed future, or None if the cluster stays without workers."""
    last_seen_time = time.monotonic()
    while time.monotonic() - last_seen_time < _REPLACEMENT_WORKER_TIMEOUT_SECONDS:
        with suppress(queue.Empty):
            return completed.get(timeout=_POLL_SECONDS)
        with suppress(OSError):  # the scheduler is unreachable
            if client.status == "running" and client.nthreads():
                last_seen_time = time.monotonic()
    return None


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SpecError(
            "a scheduler needs Dask", hint="install ambiset with its extra `cluster`"
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise SpecError(
            f"no Dask scheduler answers at {address}", hint="check `--scheduler`"
        ) from None
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        client.close()
        raise SolveError(f"the scheduler at {address} has no workers", hint="start one") from None
    return client
