"""One run of a sweep, in a form that any worker can execute."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ambiset.errors import AmbisetError, wrap_exception
from ambiset.plugin.registry import Registry, load_registry
from ambiset.result.result import Result
from ambiset.result.serialization import to_json_compatible
from ambiset.runner import InMemory, run_spec
from ambiset.spec.document import Document

Outcome = Result | dict[str, bytes] | AmbisetError
"""A result, its files, or its error. Workers write no output: the client does."""

SentFiles = Mapping[str, tuple[str, Mapping[str, bytes]]]
"""By each input path: that path, and the contents of its files, relative to a common directory."""


@dataclass(frozen=True)
class Job:
    name: str
    spec: dict[str, Any]
    registry: Registry | None
    """None for the worker's own plugins."""
    in_memory: InMemory
    returns_files: bool

    @property
    def time_limit(self) -> float | None:
        return self.spec["solver"].get("time_limit")  # type: ignore[no-any-return]


def run_job(job: Job, sent_files: SentFiles | None = None) -> Outcome:
    """Run `job`: on `sent_files`, if the worker cannot read the client's file system."""
    import_module("scipy.linalg")  # its BLAS must be loaded for the limit to apply to it
    try:
        # Always one thread, since the last digits of a sum depend on the number of threads.
        with threadpool_limits(1):
            result = _run_on_copies(job, sent_files) if sent_files else _run_entries(job, job.spec)
            return result.files() if job.returns_files else result
    except Exception as error:
        return wrap_exception(error)


def _run_entries(job: Job, entries: dict[str, Any]) -> Result:
    registry = job.registry or load_registry()
    return run_spec(Document(entries).resolve(registry), registry, job.in_memory)


def _run_on_copies(job: Job, sent_files: SentFiles) -> Result:
    """Run on temporary copies. The result and any error name the client's paths."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        local_paths = {}
        for index, (path, (relative_path, files)) in enumerate(sent_files.items()):
            directory = Path(temporary_directory, f"{index:04}").resolve()
            local_paths[path] = directory / relative_path
            for name, contents in files.items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(contents)

        def restore_paths(text: str) -> str:
            for path, local_path in local_paths.items():
                text = text.replace(str(local_path), path)
            return text

        try:
            result = _run_entries(job, _replace_paths(job.spec, local_paths))
        except AmbisetError as error:
            location = error.location and restore_paths(error.location)
            raise copy.replace(error, cause=restore_paths(error.cause), location=location) from None
    inputs = {restore_paths(name): value for name, value in result.provenance["inputs"].items()}
    provenance = result.provenance | {"inputs": inputs}
    return replace(result, spec=to_json_compatible(job.spec, strict=True), trace=lambda: provenance)


def _replace_paths(entry: Any, local_paths: Mapping[str, Path]) -> Any:
    if isinstance(entry, dict):
        return {key: _replace_paths(child, local_paths) for key, child in entry.items()}
    if isinstance(entry, list | tuple):
        return [_replace_paths(child, local_paths) for child in entry]
    return local_paths[str(entry)] if isinstance(entry, Path) else entry
