"""Parse YAML into mappings, lists and strings, and record the position of each key."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from ambiset.errors import SpecError

Key = tuple[str, ...]
Position = tuple[int, int]
"""A line and a column, each from 1."""

MAX_DEPTH = 40
_MAX_VALUE_COUNT = 200_000
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class ParsedYaml:
    """Scalars stay strings, for pydantic to convert: `1e-3` is a number, `no` a column name."""

    origin: str
    value: Any = None
    positions: dict[Key, Position] = field(default_factory=dict)
    key_errors: list[tuple[Position, str]] = field(default_factory=list)
    _value_count: int = 0

    def convert_node(self, node: yaml.Node, key: Key) -> Any:
        line, column = self.positions.setdefault(key, _get_position(node))
        self._value_count += 1
        if self._value_count > _MAX_VALUE_COUNT or len(key) > MAX_DEPTH:
            raise SpecError(
                f"the spec or its aliases expand past {_MAX_VALUE_COUNT:,} values or "
                f"{MAX_DEPTH} levels",
                location=f"{self.origin}:{line}:{column}",
                hint="remove nested aliases, or move long lists to a file",
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.value in _NULLS and not node.style else _get_text(node)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert_node(child, (*key, str(index)))
                for index, child in enumerate(node.value)
            ]
        return self._convert_mapping(node, key)

    def _convert_mapping(self, node: yaml.Node, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        entries: dict[str, Any] = {}
        for name_node, child in node.value:
            position = _get_position(name_node)
            if not isinstance(name_node, yaml.ScalarNode):
                self.key_errors.append((position, "a key must be a plain name"))
            elif (name := _get_text(name_node)) == "<<" and not name_node.style:
                merged = self._convert_merge(child, (*key, "<<"), position) | merged
            elif name in entries:
                first_line = self.positions[(*key, name)][0]
                message = f"duplicate key '{name}', first given on line {first_line}; keep one"
                self.key_errors.append((position, message))
            else:
                self.positions[(*key, name)] = position
                entries[name] = self.convert_node(child, (*key, name))
        return merged | entries

    def _convert_merge(self, node: yaml.Node, key: Key, position: Position) -> dict[str, Any]:
        """Convert the value of `<<`: a mapping, or a list of them in which earlier ones win."""
        value = self.convert_node(node, key)
        mappings = value if isinstance(value, list) else [value]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            self.key_errors.append((position, "`<<` takes a mapping or a list of mappings"))
            return {}
        return {name: entry for mapping in reversed(mappings) for name, entry in mapping.items()}


def parse_yaml(text: str | bytes, origin: str) -> ParsedYaml:
    """Parse YAML or JSON. `origin` names the text in errors."""
    try:
        root = yaml.compose(_replace_json_tabs(text), Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        location = f"{origin}:{mark.line + 1}:{mark.column + 1}" if mark else origin
        cause = f"this is not valid YAML: {error.problem}"
        if r"'\t'" in cause:
            cause = "this is not valid YAML: indent with spaces, not tabs"
        elif error.context_mark:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        raise SpecError(cause, location=location) from None
    except yaml.YAMLError:
        raise SpecError(f"{origin} is not plain text", hint="save it as UTF-8") from None
    except RecursionError:
        raise SpecError(f"{origin} is nested past {MAX_DEPTH} levels", hint="flatten it") from None
    parsed = ParsedYaml(origin)
    parsed.value = None if root is None else parsed.convert_node(root, ())
    return parsed


def _replace_json_tabs(text: str | bytes) -> str | bytes:
    """PyYAML rejects tabs between tokens. In valid JSON, every tab is whitespace."""
    with suppress(ValueError):
        json.loads(text)
        decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
        return decoded.replace("\t", " ")
    return text


def _get_text(node: yaml.ScalarNode) -> str:
    """Join the surrogate pairs with which JSON escapes characters above U+FFFF."""
    return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _get_position(node: yaml.Node) -> Position:
    return node.start_mark.line + 1, node.start_mark.column + 1
