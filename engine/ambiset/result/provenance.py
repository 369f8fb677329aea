"""Where a result came from: library versions and plugins."""

import platform
from functools import cache
from importlib.metadata import version

from ambiset.plugin.registry import Registry

_LIBRARIES = ("ambiset", "numpy", "scipy", "polars", "numba", "highspy", "cvxpy")


@cache
def get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def list_plugins(registry: Registry) -> list[str]:
    return sorted({entry.origin for entry in registry.entries()})
