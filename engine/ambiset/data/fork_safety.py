"""Refuse to use Polars in a forked child, where it would wait for threads that no longer exist."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ambiset.errors import SolveError

_POOL_THREAD_PATTERN = re.compile(r"polars-\d|async-executor")


@dataclass
class _ForkState:
    parent_has_threads: bool = False
    has_lost_threads: bool = False

    def inspect_parent(self) -> None:
        with suppress(OSError):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(OSError):  # the thread has exited
                    name = (thread / "comm").read_text(errors="replace")
                    self.parent_has_threads |= bool(_POOL_THREAD_PATTERN.match(name))

    def mark_child(self) -> None:
        self.has_lost_threads = self.parent_has_threads


_state = _ForkState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_state.inspect_parent, after_in_child=_state.mark_child)


def check_not_forked() -> None:
    """Raise SolveError if this process was forked after Polars had started its threads."""
    if _state.has_lost_threads:
        raise SolveError(
            "this process was forked after its parent had used Polars, which would deadlock",
            hint='start workers with `spawn`: multiprocessing.get_context("spawn")',
        )
