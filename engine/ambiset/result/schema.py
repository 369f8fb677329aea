"""The JSON Schema of what `ambiset run --json` prints, and of `result.json`."""

from typing import Any

from ambiset.plugin.options import JSON_SCHEMA_DIALECT
from ambiset.problems.base import GUARANTEES
from ambiset.result.serialization import FORMAT


def _build_object_schema(optional: dict[str, Any] | None = None, **required: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def build_result_schema() -> dict[str, Any]:
    text, count = {"type": "string"}, {"type": "integer", "minimum": 0}
    texts = {"type": "array", "items": text}
    text_by_name = {"type": "object", "additionalProperties": text}
    result = _build_object_schema(
        {
            "table_schemas": {"type": "object", "additionalProperties": text_by_name},
            "failed_requirements": {
                "type": "array",
                "items": _build_object_schema(key=text, value={}, message=text),
            },
        },
        format={"const": FORMAT},
        task=text,
        guarantee={"enum": list(GUARANTEES)},
        headline=text,
        solver=_build_object_schema(
            name={"type": ["string", "null"]},
            gap={"type": ["number", "null"], "minimum": 0},
            seconds={"type": "number", "minimum": 0},
        ),
        values=_build_object_schema(
            rows_used=count,
            rows_dropped=count,
            scales={"type": "object", "additionalProperties": {"type": "number"}},
            positive={"type": ["string", "number", "boolean", "null"]},
        )
        | {"description": 'The task\'s values. Infinity is the string "inf".'},
        notes=texts,
        spec=_build_object_schema(task=_build_object_schema(type=text)),
        tables=texts,
        provenance=_build_object_schema(versions=text_by_name, plugins=texts, inputs=text_by_name),
    )
    failure = _build_object_schema(
        format={"const": FORMAT},
        error=_build_object_schema(
            dict.fromkeys(("location", "key", "cause", "hint"), text),
            kind={"enum": ["spec", "data", "solve"]},
            message=text,
        ),
    )
    outcome = [{"$ref": "#/$defs/result"}, {"$ref": "#/$defs/failure"}]
    run = _build_object_schema(run=text, settings={"type": "object"}, exit_status=count) | {
        "oneOf": outcome
    }
    sweep = _build_object_schema(format={"const": FORMAT}, runs={"type": "array", "items": run})
    step = {"oneOf": [{"$ref": "#/$defs/result"}, {"$ref": "#/$defs/sweep"}]}
    steps = _build_object_schema(
        {"skipped": texts},
        format={"const": FORMAT},
        steps={"type": "object", "additionalProperties": step},
    )
    return {
        "$schema": JSON_SCHEMA_DIALECT,
        "title": "An ambiset result, failure, sweep or sequence of steps",
        "oneOf": [*outcome, {"$ref": "#/$defs/sweep"}, {"$ref": "#/$defs/steps"}],
        "$defs": {"result": result, "failure": failure, "sweep": sweep, "steps": steps},
    }
