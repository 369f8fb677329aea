"""The runs of a sweep."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ambiset.data.parsing import parse_number
from ambiset.plugin.component import Component
from ambiset.plugin.registry import Registry
from ambiset.plugin.secret_url import mask_passwords
from ambiset.result.result import Result
from ambiset.result.serialization import to_json_compatible
from ambiset.spec.document import Document

MAX_RUN_COUNT = 10_000


@dataclass(frozen=True)
class Variant:
    name: str
    """The directory name. It depends only on `settings`, so it survives edits to the lists."""
    settings: dict[str, Any]
    document: Document


def list_variants(document: Document, registry: Registry) -> list[Variant]:
    """Return every distinct combination of the sweep's values, the last key changing fastest."""
    sweep = _read_sweep(document)
    base = document.with_value("sweep", None)
    variants = {}
    for combination in product(*(enumerate(values) for values in sweep.values())):
        selected = dict(zip(sweep, combination, strict=True))
        varied = base
        for key in sorted(selected, key=lambda key: key.count(".")):  # components before options
            index, value = selected[key]
            _, location = document.locate_key(("sweep", key, str(index)))
            varied = varied.with_value(key, value, location, registry)
        settings = {key: _parse_setting(value) for key, (_, value) in selected.items()}
        name = _make_run_name(settings)
        variants[name] = Variant(name, settings, varied)
    return list(variants.values())


def _read_sweep(document: Document) -> dict[str, list[Any]]:
    sweep = document.entries["sweep"]
    if not isinstance(sweep, Mapping):
        raise document.make_error([(("sweep",), "expected {key: [values]}")])
    lists = {key: _list_values(values) for key, values in sweep.items()}
    invalid_keys = [
        key for key, values in lists.items() if not values or key.partition(".")[0] == "sweep"
    ]
    if invalid_keys or document.key_errors:
        raise document.make_error(
            [(("sweep", key), "expected a key and a list of values") for key in invalid_keys]
        )
    if (count := math.prod(map(len, lists.values()))) > MAX_RUN_COUNT:
        raise document.make_error(
            [(("sweep",), f"{count:,} runs are past the limit of {MAX_RUN_COUNT:,}; split it")]
        )
    return lists


def _list_values(values: Any) -> list[Any]:
    return (
        [] if isinstance(values, str | Mapping) or not hasattr(values, "__iter__") else list(values)
    )


def _parse_setting(value: Any) -> Any:
    """Convert the numbers and Booleans in a setting, which the YAML loader leaves as strings."""
    if isinstance(value, Result):
        return f"{value.task}-{_compute_digest(value.values)}"
    value = value.dump() if isinstance(value, Component) else to_json_compatible(value)
    value = mask_passwords(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        return {key: _parse_setting(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_parse_setting(child) for child in value]
    if not isinstance(value, str):
        return value
    if re.match(r"0\d", value) or (number := parse_number(value)) is None:
        return {"true": True, "false": False}.get(value, value)
    return int(value) if value.lstrip("-").isdigit() else number


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


def _make_run_name(settings: dict[str, Any]) -> str:
    label = "_".join(Path(v).name if isinstance(v, str) else str(v) for v in settings.values())
    return (
        f"run-{re.sub(r'[^A-Za-z0-9._]+', '-', label)[:60].strip('-')}-{_compute_digest(settings)}"
    )
