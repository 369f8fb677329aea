"""What a sweep returns."""

import copy
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ambiset.errors import AmbisetError, DataError, SolveError, SpecError
from ambiset.result.csv_io import format_csv
from ambiset.result.result import Result
from ambiset.result.serialization import FORMAT, to_json, to_json_compatible
from ambiset.result.summary import format_table
from ambiset.spec.requirements import flatten_values
from ambiset.task import Exhibit
from ambiset.workflows.store import ERROR_FILE, MANIFEST_FILE, Store

_ERROR_CLASSES = {error.kind: error for error in (SpecError, DataError, SolveError)}
_MAX_VALUE_COLUMNS = 4
_LEADING_COLUMNS = ("validation.mean_loss", "validation.risk", "validation.baseline_mean_loss")


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, Any]
    outcome: Result | AmbisetError

    def to_dict(self) -> dict[str, Any]:
        outcome = self.outcome
        body = outcome.to_dict() if isinstance(outcome, Result) else build_error_document(outcome)
        identity = {"run": self.name, "settings": self.settings, "exit_status": outcome.exit_status}
        return dict(to_json_compatible(identity, strict=True) | body)

    def build_row(self) -> dict[str, Any]:
        """Return its row of the summary, which has no timing and so is the same after a resume."""
        outcome = self.outcome
        row = {"run": self.name}
        row |= {
            k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in self.settings.items()
        }
        if not isinstance(outcome, Result):
            return row | {"exit_status": outcome.exit_status, "error": str(outcome)}
        failures = "; ".join(failure["message"] for failure in outcome.failed_requirements)
        values = {k: v for k, v in outcome.values.items() if k not in ("model", "scales")}
        values = flatten_values(values, includes_lists=False)
        return (
            row
            | {
                "exit_status": outcome.exit_status,
                "error": failures or None,
                "guarantee": outcome.guarantee,
            }
            | {k: v for k, v in values.items() if not isinstance(v, dict | list) and k not in row}
        )


def build_error_document(error: AmbisetError) -> dict[str, Any]:
    return {"format": FORMAT, "error": error.to_dict()}


def render_outcome(outcome: Result | AmbisetError) -> dict[str, bytes]:
    if isinstance(outcome, Result):
        return outcome.files()
    return {ERROR_FILE: to_json(build_error_document(outcome)).encode()}


@dataclass(frozen=True)
class SweepResult:
    runs: list[Run]

    @property
    def exit_status(self) -> int:
        return max(run.outcome.exit_status for run in self.runs)

    @property
    def failures(self) -> list[str]:
        return [
            f"{run.name}: {run.build_row()['error']}"
            for run in self.runs
            if run.outcome.exit_status
        ]

    @property
    def summary(self) -> pl.DataFrame:
        """One row for each run: its settings, its status and its values."""
        rows = [run.build_row() for run in self.runs]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
        return pl.DataFrame(columns, strict=False)

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "runs": [run.to_dict() for run in self.runs]}

    def __str__(self) -> str:
        table, keys = self.summary, list(self.runs[0].settings)
        numbers = [
            c for c in table if c.dtype.is_numeric() and c.name not in (*keys, "exit_status")
        ]
        numbers.sort(
            key=lambda c: (c.name not in _LEADING_COLUMNS, "." in c.name, c.n_unique() == 1)
        )
        header = [*keys, "exit_status", *(c.name for c in numbers[:_MAX_VALUE_COLUMNS])]
        headline = f"{len(self.runs)} runs, of which {len(self.failures) or 'none'} failed."
        return f"{headline}\n\n{format_table(Exhibit(table[header].rows(), header))}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a directory for each run, and `summary.csv`."""
        store = Store(Path(path))
        store.begin_sweep()
        for run in self.runs:
            store.write_run(run.name, render_outcome(run.outcome))
        self.write_summary(store)

    def write_summary(self, store: Store) -> None:
        runs = [{"run": run.name, "settings": run.settings} for run in self.runs]
        store.finish_sweep(runs, format_csv(self.summary))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> SweepResult:
        """Load a finished sweep from its directory."""
        runs = Store(Path(path)).read_manifest()
        if not runs:
            raise DataError(
                f"{Path(path, MANIFEST_FILE)} lists no finished sweep; run the sweep again"
            )
        return cls(
            [Run(r["run"], r["settings"], _load_outcome(Path(path, r["run"]))) for r in runs]
        )


def _load_outcome(directory: Path) -> Result | AmbisetError:
    if not (directory / ERROR_FILE).exists():
        return Result.load(directory)
    error = json.loads((directory / ERROR_FILE).read_bytes())["error"]
    loaded = _ERROR_CLASSES[error["kind"]](error.get("cause", error["message"]))
    return copy.replace(loaded, **{name: error.get(name) for name in ("location", "key", "hint")})
