"""Hard limits for code that never calls `check_time_limit`: native calls, imports, compilation.

Such code may hold the GIL, so no Python thread or signal handler can stop it. The kernel ends the
process with SIGALRM, and its parent reports the error.
"""

import ctypes
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from typing import NoReturn

from ambiset.runtime.time_limit import make_time_limit_error

GRACE_SECONDS = 0.5
"""How long a process has to stop by itself, after its time limit or Ctrl-C."""

INTERRUPTED_STATUS = 128 + signal.SIGINT
_PR_SET_PDEATHSIG = 1
_MAX_ALARM_SECONDS = 1e8

_shared_timeout = ctypes.c_double.from_buffer(mmap(-1, ctypes.sizeof(ctypes.c_double)))
_is_supervised = False


def is_supervised() -> bool:
    """Return whether a parent process reports this one's death by SIGALRM."""
    return _is_supervised


def attach_to_supervisor(parent_pid: int) -> None:
    """Enable `kill_after`, and end this process when its parent ends. Linux only."""
    global _is_supervised
    if sys.platform != "linux":
        return
    _is_supervised = True
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


@contextmanager
def kill_after(timeout: float | None) -> Iterator[None]:
    """In a supervised process, end the process if the block outlasts `timeout` plus the grace."""
    if timeout is None or not _is_supervised or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    _shared_timeout.value = timeout
    signal.setitimer(signal.ITIMER_REAL, min(timeout + GRACE_SECONDS, _MAX_ALARM_SECONDS))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def fork_supervised_child() -> None:
    """Continue in a child process. The parent exits as the child does, or raises TimeLimitError.

    Call it before any data is read: Polars' thread pool does not survive a fork.
    """
    if sys.platform != "linux":
        return
    parent_pid = os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the child's status is discarded
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child_pid = os.fork()  # the only other threads are idle ones of the allocator and BLAS
    if child_pid:
        _supervise_child(child_pid)
    attach_to_supervisor(parent_pid)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _raise_first_interrupt)


def _raise_first_interrupt(*_: object) -> None:
    """Ctrl-C arrives twice, from the terminal and from the parent. Ignore the second."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _supervise_child(child_pid: int) -> NoReturn:
    is_interrupted = False

    def forward_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            os.kill(child_pid, signal.SIGINT)
            signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: os.kill(child_pid, signal.SIGKILL))
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, forward_interrupt)
    # WNOWAIT leaves the child a zombie, so that its pid stays valid for the handlers above.
    os.waitid(os.P_PID, child_pid, os.WEXITED | os.WNOWAIT)
    for signal_number in signal.SIGALRM, signal.SIGINT:
        signal.signal(signal_number, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    if status < 0 and os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # a killed progress bar leaves the cursor hidden
    if is_interrupted and status:
        os._exit(INTERRUPTED_STATUS)
    if status == -signal.SIGALRM:
        raise make_time_limit_error(_shared_timeout.value)
    if status == -signal.SIGKILL:
        signal.raise_signal(signal.SIGKILL)
    os._exit(128 - status if status < 0 else status)
