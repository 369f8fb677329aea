"""How a document is run: everything that is not in the spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambiset.plugin.registry import Registry


@dataclass(frozen=True)
class RunOptions:
    registry: Registry
    in_memory: Mapping[str, Any]
    """The tables that replace sources, by their key in the spec, such as `data`."""
    output_directory: Path | None
    process_count: int
    scheduler: str | None
