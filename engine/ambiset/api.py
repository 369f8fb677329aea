"""`ambiset.run`."""

import os
from pathlib import Path
from typing import Any

from ambiset.errors import SpecError
from ambiset.plugin.registry import Registry, load_registry
from ambiset.result.output_directory import check_result_paths
from ambiset.result.result import Result
from ambiset.runner import execute_run
from ambiset.spec.document import Document, SpecLike
from ambiset.workflows.run_options import RunOptions
from ambiset.workflows.steps import run_steps
from ambiset.workflows.sweep import run_sweep


def run(
    spec: SpecLike | Document,
    data: Any = None,
    reference: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    registry: Registry | None = None,
) -> Result | Any:
    """Run a spec: a path, a mapping or a Spec.

    Return a Result; with `sweep`, a SweepResult; with `steps`, a StepsResult.

    `data` and `reference` replace the spec's paths. Each is a pandas or Polars frame, a mapping
    of columns, an array, or a pair `(X, y)`. With `out`, the result is saved in that directory,
    from which sweeps and steps resume. A sweep uses `jobs` processes (by default, only this one),
    or the Dask cluster at `scheduler`.
    """
    document = spec if isinstance(spec, Document) else Document.open(spec)
    registry, directory = registry or load_registry(), None if out is None else Path(out)
    in_memory = {"data": data, "reference": reference}
    options = RunOptions(registry, in_memory, directory, jobs or 1, scheduler)
    if "steps" in document.entries:
        return run_steps(document, options)
    if document.entries.get("sweep"):
        return run_sweep(document, options)
    if scheduler:
        raise SpecError("a scheduler runs a `sweep`, and this spec has none")
    if directory:
        check_result_paths(directory)  # before the run, which may be long
    result = execute_run(document, registry, data, reference)
    if directory:
        result.save(directory)
    return result
