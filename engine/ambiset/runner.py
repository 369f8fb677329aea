"""One run: resolve the spec, load the data, pose, solve, validate, and build the result."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ambiset.context import Context
from ambiset.data.fingerprint import compute_fingerprints
from ambiset.data.frames import get_target_name
from ambiset.data.inputs import Inputs
from ambiset.data.source import Source
from ambiset.errors import DataError, SpecError
from ambiset.plugin.registry import Registry
from ambiset.problems.base import GUARANTEES, Problem
from ambiset.result.provenance import get_versions, list_plugins
from ambiset.result.result import LazyTables, Result
from ambiset.result.serialization import to_json_compatible
from ambiset.runtime.time_limit import limit_time
from ambiset.runtime.watchdog import kill_after
from ambiset.solving.selection import SolverSelection
from ambiset.solving.splitter import Split
from ambiset.spec.document import Document
from ambiset.spec.model import Spec
from ambiset.spec.requirements import list_failed_requirements
from ambiset.task import Answer
from ambiset.validation.report import add_validation
from ambiset.validation.splits import evaluate_splits, list_validation_splits

log = logging.getLogger("ambiset")

InMemory = Mapping[str, Any]
"""Tables that replace sources, by their key in the spec, such as `data`."""


@dataclass(frozen=True)
class PreparedRun:
    """A run up to the point of solving: its data loaded, its problem posed, its solver selected."""

    spec: Spec
    """As resolved. That of `context` is also bound to the data."""
    context: Context
    problem: Problem[Any] | None
    selection: SolverSelection | None
    splits: list[Split]


def prepare_run(
    document: Document, registry: Registry, data: Any = None, reference: Any = None
) -> PreparedRun:
    in_memory = {"data": data, "reference": reference}
    spec = resolve_spec(document, registry, in_memory)
    with document.locate_errors():
        return _prepare_spec(spec, registry, in_memory)


def execute_run(
    document: Document, registry: Registry, data: Any = None, reference: Any = None
) -> Result:
    in_memory = {"data": data, "reference": reference}
    spec = resolve_spec(document, registry, in_memory)
    with document.locate_errors():
        return run_spec(spec, registry, in_memory)


def resolve_spec(document: Document, registry: Registry, in_memory: InMemory) -> Spec:
    return bind_in_memory_inputs(document, in_memory).resolve(registry)


def bind_in_memory_inputs(document: Document, in_memory: InMemory) -> Document:
    """Remove the paths that in-memory tables replace. A pair `(X, y)` names the target."""
    data, reference = in_memory.get("data"), in_memory.get("reference")
    if data is not None:
        document = _remove_path(document, "data")
    if isinstance(data, tuple) and len(data) == 2 and not document.entries["data"].get("target"):
        document = document.with_value("data.target", get_target_name(data))
    if reference is not None:
        document = _remove_path(document, "reference")
        if "distribution" in document.entries["reference"]:
            raise SpecError("the spec's reference is a distribution", hint="pass no `reference=`")
    return document


def _remove_path(document: Document, key: str) -> Document:
    entry = document.entries.get(key, {})
    if not isinstance(entry, dict) or "path" in entry:
        return document.with_value(f"{key}.path", None)
    return replace(document, entries={**document.entries, key: entry})  # the same, but faster


def load_context[Kind: Context](
    spec: Spec, registry: Registry, in_memory: InMemory, context_class: type[Kind]
) -> Kind:
    """Read the spec's data and reference, if it has data, and return their context."""
    inputs = Inputs(in_memory, registry)
    if not inputs.has("data", spec.data):
        return context_class(spec, registry, inputs=inputs)
    needs = spec.task.needs(spec)
    if spec.ambiguity:
        needs = replace(needs, labels={**needs.labels, **spec.ambiguity.label_columns})
    reference = spec.reference if isinstance(spec.reference, Source) else None
    dataset = inputs.load(spec.data, reference, needs, spec.transforms or ())
    samples = [spec.task.prepare_sample(dataset.samples[0]), *dataset.samples[1:]]
    context = context_class(spec, registry, inputs=inputs, dataset=dataset, samples=samples)
    context.notes.extend(dataset.notes)
    return context


def run_spec(spec: Spec, registry: Registry, in_memory: InMemory) -> Result:
    with limit_time(spec.solver.time_limit), kill_after(spec.solver.time_limit):
        # Components read their own files, such as a model, so those are hashed before and after.
        fingerprints = compute_fingerprints(spec, include_sources=False)
        run = _prepare_spec(spec, registry, in_memory)
        start_time = time.perf_counter()
        answer = _compute_answer(run)
        seconds = time.perf_counter() - start_time
        _check_unchanged(fingerprints, compute_fingerprints(spec, include_sources=False))
    log.info("%s took %.3g s in all", spec.task.name, seconds)
    context, solution = run.context, answer.solution
    values = to_json_compatible(answer.values | _build_data_summary(context, answer))
    return Result(
        task=spec.task.name,
        guarantee=max((answer.guarantee, *context.guarantees), key=GUARANTEES.index),
        headline=answer.headline,
        solver={
            "name": solution.solver if solution else None,
            "gap": to_json_compatible(solution.gap) if solution else None,
            "seconds": seconds,
        },
        values=values,
        notes=list(context.notes),
        spec=to_json_compatible(spec.dump(), strict=True),
        tables=LazyTables(answer.tables),
        trace=lambda: {
            "versions": get_versions(),
            "plugins": list_plugins(registry),
            "inputs": fingerprints | context.inputs.get_fingerprints(),
        },
        failed_requirements=list_failed_requirements(spec.require or {}, values),
        exhibits=tuple(answer.exhibits),
        figures=tuple(answer.figures),
    )


def _prepare_spec(spec: Spec, registry: Registry, in_memory: InMemory) -> PreparedRun:
    context = load_context(spec, registry, in_memory, Context)
    problem = spec.task.pose(context)
    selection = None if problem is None else context.choose(problem, main=True)
    return PreparedRun(spec, context, problem, selection, list_validation_splits(problem, context))


def _compute_answer(run: PreparedRun) -> Answer:
    solver, context = run.spec.solver, run.context
    answer = run.spec.task.answer(run.problem, context)
    if solver.solves and solver.name not in context.solvers_used:
        objections = run.selection.objections.get(solver.name) if run.selection else None
        reason = "; ".join(objections or ["takes none of the problems that this task poses"])
        raise SpecError(f"'{solver.name}' {reason}", "solver", hint="use 'auto'")
    if not run.splits:
        return answer
    return add_validation(answer, evaluate_splits(run.spec, context, run.splits), run.problem)


def _check_unchanged(before: Mapping[str, str], after: Mapping[str, str]) -> None:
    for name, fingerprint in after.items():
        if before.get(name) != fingerprint:
            raise DataError("the file changed during the run", location=name, hint="run it again")


def _build_data_summary(context: Context, answer: Answer) -> dict[str, Any]:
    """Return what every result reports of its data, except the keys that `answer` has."""
    summary: dict[str, Any] = {"rows_used": 0, "rows_dropped": 0, "scales": {}, "positive": None}
    for prefix, sample in zip(("", "reference_"), context.samples, strict=False):
        summary[f"{prefix}rows_used"] = len(sample.rows)
        summary[f"{prefix}rows_dropped"] = sample.rows_dropped
    if context.samples:
        summary["positive"] = context.sample.encoding.positive
        cost = context.spec.cost
        if cost and not cost.is_precomputed and "scales" not in answer.values:
            summary["scales"] = context.metric.named_scales(context.sample)
    return {key: value for key, value in summary.items() if key not in answer.values}
