"""Keys that a task requires and lacks, or is given and would ignore.

These checks read the raw entries, so that their errors are reported together with pydantic's.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ambiset.errors import format_names
from ambiset.model.ambiguity import Ambiguity
from ambiset.plugin.component import Component
from ambiset.plugin.options import Options
from ambiset.plugin.registry import Registry
from ambiset.spec.yaml_loader import Key
from ambiset.task import Task

# A task must list each of these in `reads` to accept it.
_OPT_IN_KEYS = (
    "loss",
    "cost",
    "ambiguity",
    "reference",
    "transforms",
    "data.target",
    "data.positive",
    "data.group",
    "data.cluster",
    "data.exposure",
    "reference.target",
    "reference.positive",
    "reference.group",
)


def iter_key_errors(entries: Mapping[str, Any], registry: Registry) -> Iterator[tuple[Key, str]]:
    task = find_component(Task, entries.get("task"), registry)
    if task is None:
        return
    for dotted_key in dict.fromkeys([*_OPT_IN_KEYS, *sorted(task.requires)]):
        key = tuple(dotted_key.split("."))
        is_given = get_entry(entries, key) is not None
        if is_given and dotted_key not in task.reads | task.requires:
            yield key, f"the task '{task.name}' does not use this key; remove it"
        elif not is_given and dotted_key in task.requires:
            yield key, f"the task '{task.name}' needs this key"
    ambiguity = find_component(Ambiguity, entries.get("ambiguity"), registry)
    if ambiguity and "ambiguity" in task.reads and not issubclass(ambiguity, task.ambiguities):
        accepted = format_names(
            kind.name for kind in registry.of_kind(Ambiguity) if issubclass(kind, task.ambiguities)
        )
        yield ("ambiguity",), f"the task '{task.name}' takes only {accepted}"


def get_entry(entry: Any, key: Key) -> Any:
    for name in key:
        if isinstance(entry, Mapping):
            entry = entry.get(name)
        elif isinstance(entry, str | Path):
            entry = entry if name == "path" else None
        else:
            entry = vars(entry).get(name) if isinstance(entry, Options) else None
    return entry


def find_component[Kind: Component](
    kind: type[Kind], entry: Any, registry: Registry
) -> type[Kind] | None:
    if entry is None:
        return None
    if isinstance(entry, kind):
        return type(entry)
    name = get_entry(registry.expand_entry(kind, entry), ("type",))
    try:
        return registry.find(kind, name) if isinstance(name, str) else None
    except ValueError:  # pydantic reports it
        return None
