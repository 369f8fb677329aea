"""The type of an option that names an earlier result, such as `model`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from ambiset.plugin.options import resolve_path
from ambiset.result.output_directory import RESULT_FILE
from ambiset.result.result import Result
from ambiset.result.serialization import restore_infinities, to_json_compatible

_EMBEDDED_FIELDS = ("task", "guarantee", "headline", "values", "spec")


def _validate_result_input(value: Any, info: ValidationInfo) -> Path | Result:
    if isinstance(value, Result):
        return value
    if isinstance(value, Mapping) and "step" in value:
        raise ValueError("`step` names an earlier step, so it is valid only inside `steps`")
    if isinstance(value, Mapping) and isinstance(value.get("result"), str):
        return _parse_embedded_result(value["result"])
    path = resolve_path(value, info)
    return path / RESULT_FILE if path.is_dir() else path


def _serialize_result_input(value: Path | Result) -> Any:
    """Embed a Result as JSON text, so that the dumped spec runs again, even through YAML."""
    if isinstance(value, Path):
        return value
    fields = {name: getattr(value, name) for name in _EMBEDDED_FIELDS}
    return {"result": json.dumps(to_json_compatible(fields, strict=True), default=str)}


def _parse_embedded_result(text: str) -> Result:
    try:
        stored = json.loads(text)
        fields = {name: stored[name] for name in _EMBEDDED_FIELDS}
    except ValueError, KeyError, TypeError:
        raise ValueError("`result` is not an embedded result; give a result.json") from None
    fields["values"] = restore_infinities(fields["values"])
    solver = {"name": None, "gap": None, "seconds": 0.0}
    return Result(**fields, solver=solver, notes=[], tables={}, trace=dict)


ResultInput = Annotated[
    Path | Result,
    PlainValidator(_validate_result_input, json_schema_input_type=str | dict[str, str]),
    PlainSerializer(_serialize_result_input),
]
"""A `result.json`, its directory, a `Result` or `{step: NAME}`. `Result.load` takes the value."""
