"""A sweep's output directory. Each run's subdirectory appears in one rename."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambiset.result.output_directory import (
    REPORT_FILE,
    RESULT_FILE,
    STAGING_PREFIX,
    check_output_paths,
    list_result_files,
    write_files,
)
from ambiset.result.serialization import FORMAT, to_json

MANIFEST_FILE = "sweep.json"
SUMMARY_FILE = "summary.csv"
ERROR_FILE = "error.json"


@dataclass(frozen=True)
class Store:
    path: Path

    def read_manifest(self) -> list[dict[str, Any]] | None:
        """Return the runs of a finished sweep, [] for an unfinished one, or None for no sweep."""
        try:
            manifest = json.loads((self.path / MANIFEST_FILE).read_bytes())
            return list(manifest["sweep_runs"]) if manifest["format"] <= FORMAT else None
        except OSError, ValueError, KeyError, TypeError:
            return None

    def begin_sweep(self) -> None:
        """Write an empty manifest, and delete the summary of any earlier sweep."""
        owned = set() if self.read_manifest() is None else {MANIFEST_FILE, SUMMARY_FILE}
        check_output_paths(self.path, (MANIFEST_FILE, SUMMARY_FILE), owned)
        write_files(self.path, {MANIFEST_FILE: _format_manifest([])}, owned)
        for staging in self.path.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(staging)

    def finish_sweep(self, runs: list[dict[str, Any]], summary: bytes) -> None:
        write_files(
            self.path,
            {SUMMARY_FILE: summary, MANIFEST_FILE: _format_manifest(runs)},
            {MANIFEST_FILE, SUMMARY_FILE},
        )

    def write_run(self, name: str, files: Mapping[str, bytes]) -> None:
        run = self.path / name
        owned = list_result_files(run) | {ERROR_FILE, RESULT_FILE, REPORT_FILE, *files}
        if run.is_dir() and {entry.name for entry in run.iterdir()} <= owned:
            shutil.rmtree(run.rename(self.path / f"{STAGING_PREFIX}{name}"))
        write_files(run, files, owned)


def _format_manifest(runs: list[dict[str, Any]]) -> bytes:
    return to_json({"format": FORMAT, "sweep_runs": runs}).encode()
