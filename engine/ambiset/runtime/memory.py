"""Refuse an allocation that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ambiset.errors import SolveError

_MIN_CHECKED_BYTES = 2e8
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller (empty in cgroup v2): the limit's file, and the usage's key in memory.stat.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def require_memory(byte_count: float, subject: str, hint: str) -> None:
    """Raise SolveError unless `byte_count` more bytes are available for the work `subject`."""
    if byte_count < _MIN_CHECKED_BYTES:
        return
    import psutil

    available = min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes()])
    if byte_count > available:
        raise SolveError(
            f"{subject} needs about {byte_count / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB are free",
            hint=hint,
        )


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield limit minus usage for this process's cgroup and each ancestor that has a limit."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_key = _CGROUP_FILES[controller]
        relative_path = Path(group.lstrip("/"))
        for ancestor in relative_path, *relative_path.parents:
            directory = _CGROUP_ROOT / controller / ancestor
            # A container sees only its own directory, as the root. No limit is written "max".
            with suppress(OSError, ValueError):
                limit = int((directory / limit_file).read_text())
                usage = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield max(limit - int(usage.get(usage_key, 0)), 0)
