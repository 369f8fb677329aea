"""`require`: gates on a result's values."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from ambiset.data.parsing import normalize_level
from ambiset.errors import SpecError, suggest_match
from ambiset.plugin.options import Label, Number, Options


class Requirement(Options):
    """Limits on one value. A bare value is short for `{equals: ...}`."""

    min: Number | None = Field(None, description="The minimum value that passes.")
    max: Number | None = Field(None, description="The maximum value that passes.")
    equals: Label | None = Field(None, description="The one value that passes, such as false.")

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Requirement) else {"equals": value}

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min is None and self.max is None and self.equals is None:
            raise ValueError("give `min`, `max` or `equals`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass")
        return self

    def describe_violation(self, value: Any, key: str) -> str | None:
        """Return how `value` violates the limits, or None. `key` locates errors in the spec."""
        if value is None:
            return "has no value"
        has_limits = self.min is not None or self.max is not None
        if isinstance(value, dict | list) or (has_limits and isinstance(value, str)):
            raise SpecError(
                "this value is not a number", key, hint="name one that is, by its dotted path"
            )
        if self.equals is not None and normalize_level(str(value)) != normalize_level(self.equals):
            return f"is {normalize_level(str(value))}, not {self.equals}"
        if self.min is not None and value < self.min:
            return f"is {value:.6g}, below the minimum of {self.min:g}"
        if self.max is not None and value > self.max:
            return f"is {value:.6g}, above the maximum of {self.max:g}"
        return None


def flatten_values(values: Any, includes_lists: bool = True, prefix: str = "") -> dict[str, Any]:
    """Return each value by its dotted path, descending into mappings and optionally into lists."""
    flattened = {}
    for name, value in values.items() if isinstance(values, dict) else enumerate(values):
        flattened[f"{prefix}{name}"] = value
        if isinstance(value, dict) or (includes_lists and isinstance(value, list)):
            flattened |= flatten_values(value, includes_lists, f"{prefix}{name}.")
    return flattened


def list_failed_requirements(
    requirements: Mapping[str, Requirement], values: dict[str, Any]
) -> list[dict[str, Any]]:
    flattened = flatten_values(values) if requirements else {}
    failed = []
    for path, requirement in requirements.items():
        key = f"require.{path}"
        if path not in flattened:
            raise SpecError(
                "the result has no such value", key, hint=suggest_match(path, flattened)
            )
        if violation := requirement.describe_violation(flattened[path], key):
            limits = requirement.model_dump(exclude_none=True)
            message = f"{path} {violation}"
            failed.append({"key": path, "value": flattened[path], **limits, "message": message})
    return failed
