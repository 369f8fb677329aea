"""`steps`: named specs, of which later ones may refer to the output of earlier ones."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambiset.data.source import Source
from ambiset.errors import AmbisetError, SpecError, suggest_match
from ambiset.plugin.registry import Registry
from ambiset.result.output_directory import RESULT_FILE
from ambiset.result.result import Result
from ambiset.spec.document import Document
from ambiset.spec.key_paths import iter_union_members
from ambiset.spec.key_validation import find_component, get_entry
from ambiset.spec.model import Spec
from ambiset.spec.yaml_loader import Key
from ambiset.task import Task

_NAME_PATTERN = re.compile(r"\w[\w-]{0,99}")
_SOURCE_KEYS = ("path", "type", "distribution")


@dataclass(frozen=True)
class StepReference:
    """An entry `{step: NAME}` or `{step: NAME, table: TABLE}`."""

    key: str
    step: str
    is_table: bool
    table: str | None


@dataclass(frozen=True)
class Step:
    name: str
    document: Document
    """The step's spec, with a placeholder for each of `references`."""
    references: list[StepReference]

    def select_tables(self, in_memory: Mapping[str, Any], registry: Registry) -> dict[str, Any]:
        """Return the in-memory tables that the step reads and has no source of its own for."""
        entries = self.document.entries
        task = find_component(Task, entries.get("task"), registry)
        referenced_keys = {reference.key for reference in self.references}
        return {
            key: table
            for key, table in in_memory.items()
            if (key == "data" or (task and key in task.reads))
            and key not in referenced_keys
            and not any(get_entry(entries, (key, name)) for name in _SOURCE_KEYS)
        }

    def locate_error(self, error: AmbisetError) -> AmbisetError:
        """Return `error` with the step's name in its location, unless its key has the name."""
        if isinstance(error, SpecError) and (error.key or error.errors):
            return error
        return error.with_outer_location(f"step '{self.name}'")


def list_steps(document: Document, registry: Registry) -> list[Step]:
    """Return the steps in order, or raise one SpecError for their structure and references."""
    entries = document.entries["steps"]
    errors: list[tuple[Key, str]] = [
        ((key,), "a spec with `steps` has no other key; move this one into a step")
        for key in document.entries
        if key != "steps"
    ]
    if not isinstance(entries, Mapping) or not entries:
        raise document.make_error([*errors, (("steps",), "expected {name: spec}")])
    errors += _iter_entry_errors(entries)
    if errors or document.key_errors:
        raise document.make_error(errors)
    steps: list[Step] = []
    for name in entries:
        step_document = document.get_step(name)
        references = list(_iter_references(step_document, registry))
        for reference in references:
            with step_document.locate_errors():
                _check_reference(reference, steps)
            step_document = _replace_with_placeholder(step_document, reference, registry)
        steps.append(Step(name, step_document, references))
    return steps


def _iter_entry_errors(entries: Mapping[Any, Any]) -> Iterator[tuple[Key, str]]:
    directory_names = set()
    for name, entry in entries.items():
        key = ("steps", str(name))
        if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
            yield key, "a step's name is also its directory's; use letters, digits, _ and -"
        elif name.casefold() in directory_names:
            yield key, "another step has this name in another case; rename one"
        if not isinstance(entry, Mapping | Spec):
            yield key, "expected a spec, with keys such as `task: fit`"
        directory_names.add(str(name).casefold())


def _iter_references(document: Document, registry: Registry) -> Iterator[StepReference]:
    """Find `step` in each option whose declared type is a table or a result."""
    entries = document.entries
    options = {name: (field, entries.get(name)) for name, field in Spec.model_fields.items()}
    task = find_component(Task, entries.get("task"), registry)
    if task and isinstance(entries["task"], Mapping):
        options |= {
            f"task.{name}": (field, entries["task"].get(name))
            for name, field in task.model_fields.items()
        }
    for key, (field, entry) in options.items():
        types = list(iter_union_members(field.annotation))
        if isinstance(entry, Mapping) and "step" in entry and (Source in types or Result in types):
            if extra := _list_invalid_keys(entry, Source in types):
                raise document.make_error([((*key.split("."), extra[0]), "cannot go with `step`")])
            table = None if entry.get("table") is None else str(entry["table"])
            yield StepReference(key, str(entry["step"]), Source in types, table)


def _list_invalid_keys(entry: Mapping[str, Any], is_table: bool) -> list[str]:
    return [key for key in entry if (key in _SOURCE_KEYS if is_table else key != "step")]


def _check_reference(reference: StepReference, earlier_steps: list[Step]) -> None:
    documents = {step.name: step.document for step in earlier_steps}
    key = f"{reference.key}.step"
    if reference.step not in documents:
        hint = suggest_match(reference.step, documents)
        raise SpecError(f"no earlier step is named '{reference.step}'", key, hint=hint)
    if documents[reference.step].entries.get("sweep"):
        raise SpecError(
            f"the step '{reference.step}' is a sweep, which has many results",
            key,
            hint="name a step without `sweep`",
        )


def _replace_with_placeholder(
    document: Document, reference: StepReference, registry: Registry
) -> Document:
    if not reference.is_table:
        return document.with_value(
            reference.key, Path(reference.step, RESULT_FILE), registry=registry
        )
    for name in "step", "table":
        document = document.with_value(f"{reference.key}.{name}", None, registry=registry)
    return document
