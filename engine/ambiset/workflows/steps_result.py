"""What a spec with `steps` returns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambiset.errors import format_names
from ambiset.result.result import Result
from ambiset.result.serialization import FORMAT
from ambiset.workflows.sweep_result import SweepResult


@dataclass(frozen=True)
class StepsResult:
    steps: dict[str, Result | SweepResult]
    """The result of each step that ran, in order. `result[name]` is short for `steps[name]`."""
    reused: list[str]
    """The steps that were unchanged, and so were loaded from the output directory."""
    skipped: list[str]
    """The steps after one that failed its `require`."""

    def __getitem__(self, name: str) -> Result | SweepResult:
        return self.steps[name]

    @property
    def exit_status(self) -> int:
        return max(result.exit_status for result in self.steps.values())

    @property
    def failures(self) -> list[str]:
        return [
            f"{name}: {failure}"
            for name, result in self.steps.items()
            for failure in result.failures
        ]

    def to_dict(self) -> dict[str, Any]:
        steps = {name: result.to_dict() for name, result in self.steps.items()}
        return {"format": FORMAT, "steps": steps} | (
            {"skipped": self.skipped} if self.skipped else {}
        )

    def __str__(self) -> str:
        blocks = []
        for name, result in self.steps.items():
            is_reused = name in self.reused
            body = result.format_brief() if is_reused and isinstance(result, Result) else result
            blocks.append(f"== {name}{' (unchanged)' if is_reused else ''} ==\n{body}")
            if isinstance(result, SweepResult):
                blocks += result.failures
        if self.skipped:
            blocks.append(f"Not run: {format_names(self.skipped)}.")
        return "\n\n".join(blocks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a directory for each step."""
        for name, result in self.steps.items():
            result.save(Path(path, name))
