"""The output of `ambiset plugins`."""

import json
from itertools import groupby
from typing import Any

from ambiset.plugin.options import Options
from ambiset.plugin.registry import Registry
from ambiset.result.serialization import to_json_compatible
from ambiset.result.summary import format_table
from ambiset.task import Exhibit


def describe_options(model: type[Options]) -> dict[str, dict[str, Any]]:
    described = {}
    for name, field in model.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        described[name] = {
            "description": field.description or "",
            "required": field.is_required(),
            "default": None
            if isinstance(default, Options)
            else to_json_compatible(default, strict=True),
        }
    return described


def describe_components(registry: Registry) -> list[dict[str, Any]]:
    return [
        {
            "kind": entry.component.kind,
            "name": entry.component.name,
            "origin": entry.origin,
            "description": (entry.component.__doc__ or "").strip().partition("\n")[0],
            "options": describe_options(entry.component),
        }
        for entry in registry.entries()
    ]


def format_default(option: dict[str, Any]) -> str:
    if option["required"] or option["default"] in (None, [], {}):
        return "required" if option["required"] else ""
    return json.dumps(option["default"]).replace('"', "")


def format_components(components: list[dict[str, Any]]) -> str:
    blocks = []
    for kind, group in groupby(components, key=lambda component: component["kind"]):
        rows = []
        for component in group:
            rows.append((component["name"], f"{component['description']} [{component['origin']}]"))
            defaults = [
                f"{n}={format_default(o)}".rstrip("=") for n, o in component["options"].items()
            ]
            rows += [("", f"options: {', '.join(defaults)}")] if defaults else []
        blocks.append(f"{kind}\n{format_table(Exhibit(rows), len(rows))}")
    return "\n\n".join(blocks)
