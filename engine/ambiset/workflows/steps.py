"""Run the specs of `steps` in order, repeating only those whose spec or inputs changed."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from ambiset.errors import AmbisetError, SpecError, combine_errors, format_names, suggest_match
from ambiset.plugin.registry import Registry
from ambiset.result.output_directory import RESULT_FILE, check_result_paths
from ambiset.result.result import Result
from ambiset.runner import InMemory, bind_in_memory_inputs, resolve_spec, run_spec
from ambiset.spec.document import Document
from ambiset.workflows.resume import ResultCache
from ambiset.workflows.run_options import RunOptions
from ambiset.workflows.step_specs import Step, StepReference, list_steps
from ambiset.workflows.steps_result import StepsResult
from ambiset.workflows.sweep import run_sweep
from ambiset.workflows.sweep_result import SweepResult

log = logging.getLogger("ambiset")


def run_steps(document: Document, options: RunOptions) -> StepsResult:
    """Run until a step fails its `require`. An error is raised, and keeps the finished steps."""
    steps = list_steps(document, options.registry)
    check_step_specs(steps, options.registry, options.in_memory)
    if options.scheduler and not any(step.document.entries.get("sweep") for step in steps):
        raise SpecError("a scheduler runs a `sweep`, and no step has one")
    if root := options.output_directory:
        for step in steps:
            check_result_paths(root / step.name)
    results: dict[str, Result | SweepResult] = {}
    reused = []
    for step in steps:
        try:
            results[step.name], is_reused = _run_step(step, results, options)
        except AmbisetError as error:
            raise step.locate_error(error) from None
        if is_reused:
            reused.append(step.name)
        if results[step.name].exit_status:
            break
    return StepsResult(results, reused, [step.name for step in steps[len(results) :]])


def check_step_specs(steps: list[Step], registry: Registry, in_memory: InMemory) -> None:
    """Validate the keys of every step, except a sweep, before the first one runs."""
    errors = []
    for step in steps:
        try:
            tables = step.select_tables(in_memory, registry)
            if not step.document.entries.get("sweep"):
                bind_in_memory_inputs(step.document, tables).parse_spec(registry)
        except AmbisetError as error:
            errors.append(error)
    if errors:
        raise combine_errors(errors)


def _run_step(
    step: Step, results: Mapping[str, Any], options: RunOptions
) -> tuple[Result | SweepResult, bool]:
    """Return the step's result, and whether it was loaded from an earlier run."""
    log.info("step %s", step.name)
    root, registry = options.output_directory, options.registry
    directory = root / step.name if root else None
    document, in_memory = step.document, step.select_tables(options.in_memory, registry)
    for reference in step.references:
        source = results[reference.step]
        if reference.is_table:
            with document.locate_errors():
                in_memory[reference.key] = _get_table(source, reference)
        else:
            value = (root / reference.step / RESULT_FILE).absolute() if root else source
            document = document.with_value(reference.key, value, registry=registry)
    if document.entries.get("sweep"):
        sweep_options = replace(options, in_memory=in_memory, output_directory=directory)
        return run_sweep(document, sweep_options), False
    spec = resolve_spec(document, registry, in_memory)
    if directory and (stored := ResultCache(in_memory).load_result(directory, spec)):
        return stored, True
    with document.locate_errors():
        result = run_spec(spec, registry, in_memory)
    if directory:
        result.save(directory)
    return result, False


def _get_table(result: Result, reference: StepReference) -> pl.DataFrame:
    names, key = list(result.tables), f"{reference.key}.table"
    if reference.table is None and len(names) != 1:
        tables = f"the tables {format_names(names)}" if names else "no table"
        raise SpecError(f"the step '{reference.step}' has {tables}", key, hint="name one")
    name = reference.table or names[0]
    if name not in names:
        hint = suggest_match(name, names)
        raise SpecError(f"the step '{reference.step}' has no table '{name}'", key, hint=hint)
    return result.tables[name]
