"""The files that `ambiset init` writes."""

import copy
import os
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ambiset.data.files import read_files
from ambiset.data.fingerprint import run_reader
from ambiset.data.overview import Commented, TableOverview
from ambiset.data.source import RoleOptions, Source
from ambiset.data.table import Table
from ambiset.errors import DataError, SpecError
from ambiset.plugin.registry import Registry
from ambiset.plugin.secret_url import SecretUrl
from ambiset.result.output_directory import check_output_paths
from ambiset.result.serialization import to_json_compatible
from ambiset.result.summary import LINE_WIDTH, format_value
from ambiset.spec.document import Document, list_validation_errors
from ambiset.spec.model import iter_input_paths
from ambiset.task import Task

_INFERRED_KEYS = {*RoleOptions.model_fields, "missing", "categorical", "positive"}


def find_task(name: str, registry: Registry) -> type[Task]:
    try:
        return registry.find(Task, name)
    except ValueError as error:
        raise SpecError(str(error)) from None


def read_example(task: type[Task], registry: Registry) -> dict[str, bytes]:
    """Return the task's example spec and then the files that it names, by relative path."""
    if (example := task.example()) is None:
        raise SpecError(f"the task '{task.name}' has no example", hint="pass `--data FILE`")
    example = example.resolve()
    inputs = iter_input_paths(Document.open(example).resolve(registry).dump())
    return {str(path.relative_to(example.parent)): path.read_bytes() for path in (example, *inputs)}


def parse_source(data: Path | None, settings: Sequence[str], registry: Registry) -> Source:
    """Return the table that `--data` and `--set` describe."""
    document = reduce(Document.with_setting, settings, Document({"data": {"path": data}}))
    entry = document.entries["data"] if document.entries.keys() == {"data"} else None
    if not isinstance(entry, Mapping) or entry.keys() & _INFERRED_KEYS or entry.get("path") != data:
        raise SpecError(
            "in `init`, `--set` only says how to read the table, as in data.sheet=2",
            hint="make other changes in the spec that it writes",
        )
    try:
        source = Source.model_validate(entry, context={"registry": registry})
    except ValidationError as failure:
        raise document.make_error(list_validation_errors(failure, ("data",))) from None
    if not source.is_given:
        raise SpecError("`--set` names no table", hint="pass `--data FILE`")
    # The spec keeps a relative path relative.
    return source.model_copy(update={"path": data}) if data else source


def suggest_spec(
    task: type[Task],
    source: Source,
    target: str | None,
    reference: Path | None,
    directory: Path,
    registry: Registry,
) -> dict[str, bytes]:
    """Return a spec for the table `source`, by its file name. Its paths start from `directory`."""
    if reference and "reference" not in task.reads:
        raise SpecError(f"the task '{task.name}' takes no reference", hint="remove `--reference`")
    defaults = Source().model_dump()
    options = {
        key: _format_path(value, directory) if isinstance(value, Path) else value
        for key, value in source.model_dump().items()
        if value != defaults.get(key)
    }
    if any(isinstance(value, SecretUrl) and value != value.unmasked for value in options.values()):
        raise SpecError(
            "the URL has a password, which would be written into the spec",
            hint="put the URL in an environment variable, and set data.url_env to its name",
        )
    table = _read_table(source, registry)
    overview = TableOverview.from_table(
        table,
        options.get("path", table.origin),
        target,
        _format_path(reference, directory) if reference else None,
        source,
    )
    entries = _replace_paths(
        task.suggest_spec(overview), overview.path, to_json_compatible(options)
    )
    description = (task.__doc__ or task.name).strip().partition("\n")[0]
    header = f"{description} The columns' roles were inferred: check them before you rely on it."
    lines = [f"# {line}" for line in textwrap.wrap(header, LINE_WIDTH)]
    return {f"{task.name}.yaml": "\n".join([*lines, *_iter_yaml_lines(entries), ""]).encode()}


def _read_table(source: Source, registry: Registry) -> Table:
    if source.type and not source.is_file:
        return run_reader(source.type)
    try:
        return read_files(source, registry)[0]
    except DataError as error:
        if "set `" not in (error.hint or ""):
            raise
        raise copy.replace(error, hint=f"{error.hint} (here: --set data.KEY=VALUE)") from None


def _format_path(path: Path, directory: Path) -> str:
    relative = path if path.is_absolute() else os.path.relpath(path, directory.resolve())
    return Path(relative).as_posix()


def _replace_paths(entry: Any, path: str, options: Mapping[str, Any]) -> Any:
    """Return `entry` with `options` in place of each `path: <path>`, whose comment they keep."""
    if not isinstance(entry, Mapping):
        return entry
    given = entry.get("path")
    if (given.value if isinstance(given, Commented) else given) != path:
        return {key: _replace_paths(child, path, options) for key, child in entry.items()}
    first_key, first_value = next(iter(options.items()))
    commented = (
        {first_key: replace(given, value=first_value)} if isinstance(given, Commented) else {}
    )
    return {**options, **commented, **{key: child for key, child in entry.items() if key != "path"}}


def write_new_files(directory: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write `files`, unless one exists with other contents."""
    paths = {name: directory / name for name in files}
    unchanged = {n for n, path in paths.items() if path.is_file() and path.read_bytes() == files[n]}
    check_output_paths(directory, files, owned=unchanged)
    try:
        for name, path in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])
    except OSError as error:
        raise SpecError(f"cannot write to {directory}: {error.strerror}") from None
    return list(paths.values())


def _iter_yaml_lines(entries: Mapping[str, Any] | list[Any], indent: str = "") -> Iterator[str]:
    """Yield one line for each entry, with its comment. A value without comments is inline."""
    is_mapping = isinstance(entries, Mapping)
    pairs = entries.items() if isinstance(entries, Mapping) else enumerate(entries)
    for key, entry in pairs:
        prefix = f"{indent}{_format_inline(key)}:" if is_mapping else f"{indent}-"
        value = entry.value if isinstance(entry, Commented) else entry
        comment = f" # {format_value(entry.comment)}" if isinstance(entry, Commented) else ""
        if _has_comment(value) or (isinstance(value, Mapping) and value.keys() & {"path", "query"}):
            yield f"{prefix}{comment}"
            yield from _iter_yaml_lines(value, f"{indent}  ")
        else:
            yield f"{prefix} {_format_inline(value)}{comment}"


def _has_comment(value: Any) -> bool:
    children = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list)
    return isinstance(value, Commented) or (is_container and any(map(_has_comment, children)))


def _format_inline(value: Any) -> str:
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": sys.maxsize}
    text = yaml.safe_dump([value], allow_unicode=True, **options)
    if "\n" in text.strip():  # only double quotes escape a line break
        text = yaml.safe_dump([value], default_style='"', **options)
    return str(text.strip()[1:-1])
