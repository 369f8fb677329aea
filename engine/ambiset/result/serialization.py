"""Conversion to built-in types, strict JSON and YAML."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

FORMAT = 1
"""The version of every file that ambiset stores."""


def to_json_compatible(value: Any, strict: bool = False) -> Any:
    """Convert to dicts, lists and scalars: NaN to None and, with `strict`, infinity to "inf"."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return None if math.isnan(value) else str(float(value)) if strict else float(value)
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, Mapping):
        if set(map(type, value)) == {str} and _are_json_scalars(value.values()):
            return dict(value)
        return {str(key): to_json_compatible(child, strict) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return (
            list(value)
            if _are_json_scalars(value)
            else [to_json_compatible(child, strict) for child in value]
        )
    return (
        to_json_compatible(value.tolist(), strict)
        if isinstance(value, np.ndarray | np.generic)
        else value
    )


def _are_json_scalars(values: Collection[Any]) -> bool:
    """Fast path for long containers, such as one value for each feature."""
    types = set(map(type, values))
    return types <= {str, int} or (types == {float} and math.isfinite(sum(values)))


def restore_infinities(value: Any) -> Any:
    """Convert "inf" and "-inf" back to floats: the inverse of `strict`."""
    if isinstance(value, dict):
        return {key: restore_infinities(child) for key, child in value.items()}
    if isinstance(value, list):
        return [restore_infinities(child) for child in value]
    return float(value) if value in ("inf", "-inf") else value


def to_json(document: Any) -> str:
    return (
        json.dumps(
            to_json_compatible(document, strict=True), indent=2, allow_nan=False, default=str
        )
        + "\n"
    )


def to_yaml(document: Any) -> str:
    return yaml.safe_dump(
        to_json_compatible(document), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
