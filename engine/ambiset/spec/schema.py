"""The JSON Schema of a spec, with the components that are installed."""

from typing import Any

from pydantic.json_schema import models_json_schema

from ambiset.plugin.component import Component
from ambiset.plugin.options import JSON_SCHEMA_DIALECT, Options
from ambiset.plugin.registry import Registry
from ambiset.spec.model import Spec, Steps


def build_spec_schema(registry: Registry) -> dict[str, Any]:
    components = [entry.component for entry in registry.entries()]
    models: list[type[Options]] = [Spec, Steps, *components]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]

    def get_definition(model: type) -> dict[str, Any]:
        return dict(definitions[references[model, "validation"]["$ref"].rpartition("/")[2]])

    slots: dict[str, list[Any]] = {}
    for component in components:
        slots.setdefault(component.kind, []).extend(
            _list_forms(component, get_definition(component))
        )
    definitions |= {f"any-{kind}": {"anyOf": forms} for kind, forms in slots.items()}
    step_table = {"type": "object", "required": ["step"]}
    definitions["Source"] = {"anyOf": [{"type": "string"}, step_table, definitions["Source"]]}
    scalar = {"type": ["string", "number", "boolean"]}
    definitions["Requirement"] = {"anyOf": [scalar, definitions["Requirement"]]}
    root = get_definition(Spec)
    root["properties"] = root["properties"] | get_definition(Steps)["properties"]
    root["if"], root["then"] = {"required": ["steps"]}, {"maxProperties": 1}
    root["else"] = {"required": root.pop("required")}
    return dict(
        _replace_slot_markers({"$schema": JSON_SCHEMA_DIALECT, **root, "$defs": definitions})
    )


def _list_forms(component: type[Component], options: dict[str, Any]) -> list[Any]:
    """Return the schemas of the long form and of each short form that `component` claims."""

    def is_short_form(short: Any) -> bool:
        expanded = component.long_form(short)
        return isinstance(expanded, dict) and expanded.get("type") == component.name

    required = options.get("required", [])
    properties = {"type": {"const": component.name}, **options["properties"]}
    required_keys = required if is_short_form({}) else [*required, "type"]
    forms = [options | {"properties": properties, "required": required_keys}]
    if not required:
        forms.append({"const": component.name, "description": options.get("description", "")})
    if is_short_form(1.0):
        forms.append({"type": "number", "minimum": 0})
    return forms


def _replace_slot_markers(node: Any) -> Any:
    """Replace each `x-slot` marker with a $ref, which pydantic rejects if it did not create it."""
    if isinstance(node, list):
        return [_replace_slot_markers(child) for child in node]
    if not isinstance(node, dict):
        return node
    replaced = {key: _replace_slot_markers(child) for key, child in node.items() if key != "x-slot"}
    return replaced | ({"$ref": f"#/$defs/any-{node['x-slot']}"} if "x-slot" in node else {})
