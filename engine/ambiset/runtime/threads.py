"""Thread pools whose workers inherit the caller's time limit."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ambiset.runtime.time_limit import cancel_on

_get_threadpool_controller = cache(ThreadpoolController)
_is_worker = ContextVar("is_worker", default=False)


def get_core_count() -> int:
    """Return OMP_NUM_THREADS if it is a positive integer, else the usable cores; 1 in a worker."""
    if _is_worker.get():
        return 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(setting) if setting.isdecimal() else 0) or os.process_cpu_count() or 1


@contextmanager
def thread_map(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map` over `workers` threads, with BLAS limited to one thread each.

    Workers inherit the time limit. If the block raises, as on Ctrl-C, queued calls are dropped and
    running ones stop at their next `check_time_limit`.
    """
    if workers == 1:
        yield map
        return
    cancelled = threading.Event()

    def map_in_threads(function: Callable[..., Any], *iterables: Iterable[Any]) -> Iterator[Any]:
        context = copy_context()
        context.run(_is_worker.set, True)
        context.run(cancel_on, cancelled)
        return pool.map(lambda *arguments: context.copy().run(function, *arguments), *iterables)

    blas_limit = _get_threadpool_controller().limit(limits=1, user_api="blas")
    with blas_limit, ThreadPoolExecutor(workers) as pool:
        try:
            yield map_in_threads
        except BaseException:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
            raise
