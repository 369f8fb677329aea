"""Progress bars, shown only on a terminal and only for slow loops."""

import logging
import sys
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar

from ambiset.runtime.time_limit import check_time_limit

_DELAY_SECONDS = 0.5
_has_bar = ContextVar("has_bar", default=False)


def track_progress[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield each item after checking the time limit. The outermost loop gets a progress bar."""
    is_quiet = not logging.getLogger("ambiset").isEnabledFor(logging.WARNING)
    shows_bar = not is_quiet and not _has_bar.get() and sys.stderr and sys.stderr.isatty()
    for item in _iter_with_bar(items, description) if shows_bar else items:
        check_time_limit()
        yield item


def _iter_with_bar[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task_id = bar.add_task(description, total=len(items))
    start_time = time.monotonic()
    _has_bar.set(True)
    try:
        for item in items:
            if time.monotonic() - start_time > _DELAY_SECONDS:
                bar.start()
            yield item
            bar.advance(task_id)
    finally:
        _has_bar.set(False)
        if bar.live.is_started:
            bar.stop()
