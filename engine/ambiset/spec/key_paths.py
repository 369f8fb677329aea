"""Dotted keys, such as `ambiguity.radius`, followed through a spec by its declared field types.

The types decide how a short form expands, and whether a dot belongs to a name, as in
`holdings.BRK.B`. So a plugin's options behave as the built-in ones do.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeAliasType, get_args, get_origin

from ambiset.plugin.component import Component
from ambiset.plugin.options import Options
from ambiset.plugin.registry import Registry
from ambiset.spec.yaml_loader import Key


def split_key(entry: Any, dotted_key: str) -> Key:
    """Split `dotted_key` at its dots, except within a name that `entry` already has."""
    parts, key = dotted_key.split("."), []
    while parts:
        entry = entry if isinstance(entry, Mapping) else {}
        length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in entry), 1)
        key.append(".".join(parts[:length]))
        entry, parts = entry.get(key[-1]), parts[length:]
    return tuple(key)


def assign_value(
    entry: Any, annotation: Any, parts: Sequence[str], value: Any, registry: Registry
) -> tuple[Any, Key]:
    """Return a copy of `entry` with `value` at the path `parts`, and that path as a key.

    `annotation` is the declared type of `entry`. A `value` of None removes the key.
    """
    if not parts:
        is_table = any("path" in model.model_fields for model in _list_models(annotation))
        if is_table and isinstance(value, str | Path):
            table = _expand_short_form(entry, annotation, registry)
            if "path" in table:
                return {**table, "path": value}, ()  # another file, with the same column roles
        return value, ()
    if isinstance(entry, list | tuple) and parts[0] in map(str, range(len(entry))):
        index, item_type = int(parts[0]), _find_item_type(annotation, (list, tuple), 0)
        child, key = assign_value(entry[index], item_type, parts[1:], value, registry)
        children = [] if child is None else [child]
        return [*entry[:index], *children, *entry[index + 1 :]], (parts[0], *key)
    entries = _expand_short_form(entry, annotation, registry)
    if item_type := _find_item_type(annotation, (dict, Mapping), 1):
        length = _count_name_parts(entries, item_type, parts)
        name, child_type, default = ".".join(parts[:length]), item_type, None
    else:
        length, name = 1, parts[0]
        child_type, default = _find_field(entries, annotation, name, registry)
    current = default if entries.get(name) is None else entries[name]
    child, key = assign_value(current, child_type, parts[length:], value, registry)
    if child is None:
        return {other: kept for other, kept in entries.items() if other != name}, (name, *key)
    return {**entries, name: child}, (name, *key)


def _expand_short_form(entry: Any, annotation: Any, registry: Registry) -> Mapping[str, Any]:
    if isinstance(entry, Component):
        entry = entry.dump()
    elif isinstance(entry, Options):
        entry = entry.model_dump(exclude_none=True)
    for model in _list_models(annotation):
        if entry is None or isinstance(entry, Mapping):
            break
        if issubclass(model, Component):
            entry = registry.expand_entry(model, entry)
        elif "path" in model.model_fields:
            entry = {"path": entry}
    return entry if isinstance(entry, Mapping) else {}


def _find_field(
    entries: Mapping[str, Any], annotation: Any, name: str, registry: Registry
) -> tuple[Any, Any]:
    """Return the declared type and the default of the option `name`, or None for each."""
    for model in _list_models(annotation):
        if issubclass(model, Component):
            with suppress(ValueError):  # validation reports an unknown component
                model = registry.find(model, str(registry.expand_entry(model, entries).get("type")))
        if field := model.model_fields.get(name):
            has_default = not field.is_required() and field.default_factory is None
            return field.rebuild_annotation(), field.default if has_default else None
    return None, None


def _count_name_parts(entries: Mapping[str, Any], item_type: Any, parts: Sequence[str]) -> int:
    """Return how many of `parts` make up the key, in a mapping whose keys the user chooses."""
    if ".".join(parts) in entries:
        return len(parts)
    options = {name for model in _list_models(item_type) for name in model.model_fields}
    for length in range(len(parts) - 1, 0, -1):
        has_entry = isinstance(entries.get(".".join(parts[:length])), Mapping | Options)
        if has_entry and (parts[length] in options or not options):
            return length
    return len(parts) - 1 if len(parts) > 1 and parts[-1] in options else len(parts)


def _list_models(annotation: Any) -> list[type[Options]]:
    return [
        member
        for member in iter_union_members(annotation)
        if isinstance(member, type) and issubclass(member, Options)
    ]


def _find_item_type(annotation: Any, containers: tuple[type, ...], index: int) -> Any:
    members = iter_union_members(annotation)
    return next((get_args(m)[index] for m in members if get_origin(m) in containers), None)


def iter_union_members(annotation: Any) -> Iterator[Any]:
    """Yield each type that `annotation` accepts, including its validators' input types."""
    children: Sequence[Any] = ()
    if isinstance(annotation, TypeAliasType):
        children = [annotation.__value__]
    elif get_origin(annotation) is Annotated:
        inner, *metadata = get_args(annotation)
        children = [inner, *(getattr(item, "json_schema_input_type", None) for item in metadata)]
    elif isinstance(annotation, UnionType):
        children = get_args(annotation)
    else:
        yield annotation
    for child in children:
        yield from iter_union_members(child)
