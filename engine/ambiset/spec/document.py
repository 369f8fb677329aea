"""A spec as it was written: overrides change it, and errors point into it."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ambiset.errors import AmbisetError, SpecError, combine_errors
from ambiset.model.cost import Cost
from ambiset.plugin.options import CommandLineText
from ambiset.plugin.registry import Registry, load_registry
from ambiset.plugin.secret_url import mask_passwords
from ambiset.plugin.slot import build_component
from ambiset.spec.key_paths import assign_value, split_key
from ambiset.spec.key_validation import iter_key_errors
from ambiset.spec.model import Spec, Steps
from ambiset.spec.yaml_loader import MAX_DEPTH, Key, Position, parse_yaml

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Spec

_MAX_FILE_BYTES = 4_000_000
_MAX_QUOTED_LENGTH = 200
_NO_POSITION = (0, 0)


@dataclass(frozen=True)
class Document:
    entries: Mapping[str, Any]
    origin: str | None = None
    """The file's name, for error locations."""
    directory: Path | None = None
    """The base of relative paths."""
    positions: Mapping[Key, Position] = field(default_factory=dict)
    key_errors: tuple[tuple[Position, str], ...] = ()
    override_locations: Mapping[Key, str] = field(default_factory=dict)
    """The error location of each key that `--set` or a sweep assigned."""
    key_prefix: Key = ()
    """Of a step, its key in the file, such as `("steps", "train")`."""

    @classmethod
    def open(cls, spec: SpecLike) -> Document:
        if isinstance(spec, Spec):
            return cls({key: value for key, value in spec if value is not None})
        if isinstance(spec, Mapping):
            return cls(spec)
        if not isinstance(spec, str | os.PathLike):
            raise SpecError(f"expected a path, a mapping or a Spec, but got {type(spec).__name__}")
        path = Path(spec)
        try:
            with path.open("rb") as file:
                contents = file.read(_MAX_FILE_BYTES + 1)
        except OSError as error:
            raise SpecError(f"cannot read the spec {path}: {error.strerror}") from None
        if len(contents) > _MAX_FILE_BYTES:
            raise SpecError(f"{path} is over {_MAX_FILE_BYTES // 10**6} MB, too large for a spec")
        parsed = parse_yaml(contents, str(path))
        if not isinstance(parsed.value, dict):
            raise SpecError(
                "expected keys such as `task: fit`",
                location=f"{path}:1:1",
                hint="`ambiset init fit` writes a spec",
            )
        directory = path.absolute().parent
        return cls(parsed.value, str(path), directory, parsed.positions, tuple(parsed.key_errors))

    def get_step(self, name: str) -> Document:
        """Return the entry `name` of `steps` as a document, whose errors point into this one."""
        entries = Document.open(self.entries["steps"][name]).entries
        return replace(self, entries=entries, key_prefix=("steps", name))

    def with_value(
        self,
        dotted_key: str,
        value: Any,
        location: str | None = None,
        registry: Registry | None = None,
    ) -> Document:
        """Assign `value`, or remove the key if it is None. Errors in it will name `location`."""
        parts = dotted_key.split(".")
        if len(parts) > MAX_DEPTH:
            raise SpecError(
                f"the key has {len(parts):,} levels, and the limit is {MAX_DEPTH}",
                location=location,
            )
        entries, key = assign_value(
            self.entries, Spec | Steps, parts, value, registry or load_registry()
        )
        locations = {
            **self.override_locations,
            **({self.key_prefix + key: location} if location else {}),
        }
        return replace(self, entries=entries, override_locations=locations)

    def with_setting(self, setting: str) -> Document:
        """Apply `--set a.b=value`, which also replaces any sweep over that key."""
        location = f"--set {mask_passwords(setting)[:_MAX_QUOTED_LENGTH]}"
        dotted_key, separator, text = setting.partition("=")
        if not separator or not (dotted_key := dotted_key.strip()):
            raise SpecError("expected key=value, as in ambiguity.radius=0.1", location=location)
        value = text if text == "," else parse_yaml(text, location).value
        document = self.with_value(dotted_key, _mark_command_line_text(value), location)
        if isinstance(sweep := self.entries.get("sweep"), Mapping) and dotted_key in sweep:
            return document.with_value(f"sweep.{dotted_key}", None)
        return document

    def parse_spec(self, registry: Registry) -> Spec:
        """Validate the entries, without reading any file. One SpecError lists every mistake."""
        context = {"registry": registry, "directory": self.directory}
        errors = list(iter_key_errors(self.entries, registry))
        try:
            spec = Spec.model_validate(self.entries, context=context)
        except ValidationError as failure:
            errors += list_validation_errors(failure)
        if errors or self.key_errors:
            raise self.make_error(errors)
        return spec

    def resolve(self, registry: Registry) -> Spec:
        """Return the spec with every default, including those of its task."""
        spec = self.parse_spec(registry)
        with self.locate_errors():
            completed: Spec = spec.task.complete(spec)
        if completed.cost is None and "cost" in completed.task.reads:
            return completed.model_copy(
                update={"cost": build_component(Cost, {}, {"registry": registry})}
            )
        return completed

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Set the `location` of any SpecError that has a `key`."""
        try:
            yield
        except SpecError as error:
            if error.key is None or error.location:
                raise
            _, location = self.locate_key(split_key(self.entries, error.key))
            key = ".".join((*self.key_prefix, error.key))
            raise copy.replace(error, location=location, key=key) from None

    def make_error(self, messages: Iterable[tuple[Key, str]]) -> AmbisetError:
        """Combine `messages` and the parser's key errors, in file order."""
        errors = [
            (position, SpecError(message, location=self._format_location(position)))
            for position, message in self.key_errors
        ]
        for key, message in messages:
            position, location = self.locate_key(key)
            errors.append(
                (position, SpecError(message, ".".join(self.key_prefix + key), location=location))
            )
        return combine_errors(error for _, error in sorted(errors, key=lambda pair: pair[0]))

    def locate_key(self, key: Key) -> tuple[Position, str | None]:
        """Return the position and the location of `key`, or of its nearest written ancestor."""
        key = self.key_prefix + key
        prefixes = [key[:length] for length in range(len(key), -1, -1)]
        for prefix in prefixes:
            if prefix in self.override_locations:
                return _NO_POSITION, self.override_locations[prefix]
        for prefix in prefixes:
            if position := self.positions.get(prefix):
                return position, self._format_location(position)
        return _NO_POSITION, None

    def _format_location(self, position: Position) -> str:
        return f"{self.origin}:{position[0]}:{position[1]}"


def list_validation_errors(failure: ValidationError, prefix: Key = ()) -> list[tuple[Key, str]]:
    """Return pydantic's messages for `Document.make_error`. `prefix` is the entry's key."""
    return [((*prefix, *map(str, error["loc"])), error["msg"]) for error in failure.errors()]


def _mark_command_line_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_command_line_text(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_mark_command_line_text(child) for child in value]
    return None if value is None else CommandLineText(value)
