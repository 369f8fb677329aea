"""The time limit of the current run, as a context variable."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ambiset.errors import TimeLimitError


@dataclass(frozen=True)
class _Deadline:
    timeout: float = math.inf
    expiry_time: float = math.inf
    """On the clock of `time.monotonic`."""


_NO_DEADLINE = _Deadline()
_deadline = ContextVar("deadline", default=_NO_DEADLINE)
_cancel_events = ContextVar[tuple[threading.Event, ...]]("cancel_events", default=())


def get_seconds_left() -> float:
    """Return the seconds until the time limit: infinite without one, and 0 once it has passed."""
    if any(event.is_set() for event in _cancel_events.get()):
        return 0.0
    return max(_deadline.get().expiry_time - time.monotonic(), 0.0)


def check_time_limit() -> None:
    """Raise TimeLimitError if the time limit has passed. Call it at least once a second.

    In a `thread_map` worker it also raises once the calling thread has failed or been interrupted.
    """
    if not get_seconds_left():
        raise make_time_limit_error(_deadline.get().timeout)


def make_time_limit_error(timeout: float) -> TimeLimitError:
    return TimeLimitError(f"stopped unfinished after {timeout:g} s", hint="raise solver.time_limit")


@contextmanager
def limit_time(timeout: float | None) -> Iterator[None]:
    """Limit the block to `timeout` seconds. An enclosing limit that expires sooner still holds."""
    requested = _NO_DEADLINE if timeout is None else _Deadline(timeout, time.monotonic() + timeout)
    with _deadline.set(min(_deadline.get(), requested, key=lambda limit: limit.expiry_time)):
        yield


def cancel_on(event: threading.Event) -> None:
    """Make the time limit of the current context expire when `event` is set."""
    _cancel_events.set((*_cancel_events.get(), event))
