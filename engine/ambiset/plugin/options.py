"""Field types for options. YAML scalars arrive as text, and these give them their types."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from ambiset.errors import format_names, suggest_match

JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Options(BaseModel):
    """A frozen record whose fields are keys of a spec."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _rewrite_errors(cls, value: Any, handler: Any) -> Self:
        try:
            return handler(value)  # type: ignore[no-any-return]
        except ValidationError as failure:
            details = [cls._rewrite_error(error) for error in failure.errors()]
            raise ValidationError.from_exception_data(cls.__name__, details) from None

    @classmethod
    def _rewrite_error(cls, error: Any) -> InitErrorDetails:
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            message = f"unknown option; {suggest_match(str(error['loc'][-1]), cls.model_fields)}"
        elif error["type"] == "missing":
            message = "this option is required"
        elif error["type"] == "model_type":
            message = "expected a mapping of options"
        elif message.startswith("Input should be"):
            message = message.replace("Input should be", "expected", 1).split(", unable to")[0]
            message = re.sub("expected (?=greater|less)", "expected a number ", message)
            message += f", not {error['input']!r:.60}"
        error_type = PydanticCustomError("spec", "{message}", {"message": message})
        return {"type": error_type, "loc": error["loc"], "input": error["input"]}


class CommandLineText(str):
    """Text from `--set`. As a path, it starts from the working directory, not the spec's."""


def resolve_path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError("expected the path of a file")
    base = None if isinstance(value, CommandLineText) else (info.context or {}).get("directory")
    return Path(base or "", os.path.expanduser(value)).resolve()


def _parse_infinity(value: Any) -> Any:
    is_yaml_infinity = isinstance(value, str) and value.lower() in (".inf", "+.inf", "-.inf")
    return float(value.replace(".", "")) if is_yaml_infinity else value


def _reject_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("expected a number, not NaN")
    return value


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _format_boolean(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def allow_keywords(kind: Any, *words: str) -> Any:
    """Return the metadata for a union of keywords and one type, with errors for that type only.

    Use as `Annotated[Literal["auto"] | float, allow_keywords(Share, "auto")]`.
    """
    adapter = TypeAdapter(kind, config=ConfigDict(defer_build=True, coerce_numbers_to_str=True))

    def validate_value(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and value in words:
            return str(value)
        try:
            return adapter.validate_python(value, context=info.context)
        except ValidationError as failure:
            if isinstance(value, str) and value.replace("_", "").isalpha():
                message = (
                    f"'{value}' is not one of {format_names(words)}; {suggest_match(value, words)}"
                )
                raise ValueError(message) from None
            raise failure

    validator = PlainValidator(validate_value, json_schema_input_type=Literal[words] | kind)
    return GetPydanticSchema(validator.__get_pydantic_core_schema__)


FilePath = Annotated[Path, PlainValidator(resolve_path, json_schema_input_type=str)]
"""A path, made absolute. Its file counts as an input: it is hashed, and sent to sweep workers."""

Number = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(_parse_infinity),
    AfterValidator(_reject_nan),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["inf", ".inf", "-inf", "-.inf"]}]}),
]
"""A number that may be infinite. A plain `float` field must be finite."""

Label = Annotated[
    str, BeforeValidator(_format_boolean), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
"""A value of a column, such as a class or a group, as text."""

Names = Annotated[
    tuple[str, ...], BeforeValidator(_wrap_scalar, json_schema_input_type=list[Label] | Label)
]
"""Column names. One name stands for a list of one."""

Probability = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
