"""Execute the runs that a sweep still lacks, recording each failure and continuing."""

import logging
from contextlib import closing

from ambiset.errors import AmbisetError, SpecError, combine_errors
from ambiset.plugin.registry import Registry, load_registry
from ambiset.result.result import Result
from ambiset.runner import bind_in_memory_inputs
from ambiset.runtime.progress import track_progress
from ambiset.spec.document import Document
from ambiset.spec.model import Spec
from ambiset.workflows.executors import run_cluster_jobs, run_local_jobs
from ambiset.workflows.grid import Variant, list_variants
from ambiset.workflows.job import Job, Outcome
from ambiset.workflows.resume import ResultCache
from ambiset.workflows.run_options import RunOptions
from ambiset.workflows.store import Store
from ambiset.workflows.sweep_result import Run, SweepResult, render_outcome

log = logging.getLogger("ambiset")


def run_sweep(document: Document, options: RunOptions) -> SweepResult:
    variants = list_variants(bind_in_memory_inputs(document, options.in_memory), options.registry)
    specs, errors = _resolve_variants(variants, options.registry)
    store = Store(options.output_directory) if options.output_directory else None
    outcomes: dict[str, Result | AmbisetError] = {}
    if store:
        store.begin_sweep()
        cache = ResultCache(options.in_memory)
        stored = {name: cache.load_result(store.path / name, spec) for name, spec in specs.items()}
        outcomes |= {name: result for name, result in stored.items() if result}
    outcomes |= {name: _store_outcome(name, error, store) for name, error in errors.items()}
    registry = None if options.registry is load_registry() else options.registry
    jobs = [
        Job(name, spec.dump(), registry, options.in_memory, returns_files=bool(store))
        for name, spec in specs.items()
        if name not in outcomes
    ]
    log.info("%d of %d runs to do", len(jobs), len(variants))
    if options.scheduler:
        completed = run_cluster_jobs(jobs, options.scheduler)
    else:
        completed = run_local_jobs(jobs, options.process_count)
    with closing(completed):
        for _, (name, outcome) in zip(track_progress(jobs, "Sweeping"), completed, strict=True):
            outcomes[name] = _store_outcome(name, outcome, store)
            log.info("%s ended with status %d", name, outcomes[name].exit_status)
    result = SweepResult([Run(v.name, v.settings, outcomes[v.name]) for v in variants])
    if store:
        result.write_summary(store)
    return result


def _resolve_variants(
    variants: list[Variant], registry: Registry
) -> tuple[dict[str, Spec], dict[str, AmbisetError]]:
    """Return the specs that load, and the errors of the rest. Raise if every spec is invalid."""
    specs, errors = {}, {}
    for variant in variants:
        try:
            specs[variant.name] = variant.document.resolve(registry)
        except AmbisetError as error:
            errors[variant.name] = error
    if not specs and all(isinstance(error, SpecError) for error in errors.values()):
        raise combine_errors(errors.values())
    return specs, errors


def _store_outcome(name: str, outcome: Outcome, store: Store | None) -> Result | AmbisetError:
    if not isinstance(outcome, dict):
        if store:
            store.write_run(name, render_outcome(outcome))
        return outcome
    assert store is not None
    store.write_run(name, outcome)
    return Result.load(store.path / name)
