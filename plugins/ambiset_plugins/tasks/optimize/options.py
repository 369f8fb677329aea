"""The option types of `optimize`."""

import keyword
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from ambiset import FilePath, Options, Probability


def _check_name(name: str) -> str:
    if name == "x":
        raise ValueError("'x' is the row of the data; choose another name")
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(
            f"a formula cannot refer to '{name}'; use letters, digits and underscores, and no "
            "Python keyword"
        )
    return name


def _read_numbers(value: Any) -> Any:
    """Return a number or a rectangular nested list of numbers. YAML gives them as text."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "UO":
            array = np.char.replace(np.char.lower(array.astype(str)), ".inf", "inf")
        array = array.astype(float)
    except ValueError, TypeError:
        raise ValueError("expected a number, or nested lists of numbers of equal lengths") from None
    if not array.size or np.isnan(array).any():
        raise ValueError("expected numbers, with no NaN and no empty list")
    return array.tolist()


def _is_text(value: Any) -> bool:
    """Return whether `value` is a path, or a string that is no number."""
    try:
        return isinstance(value, str | Path) and _read_numbers(value) is None
    except ValueError:
        return True


def _read_parameter(value: Any, info: ValidationInfo) -> Any:
    if _is_text(value):
        return TypeAdapter(FilePath).validate_python(value, context=info.context)
    is_by_column = isinstance(value, dict)
    numbers = _read_numbers([*value.values()] if is_by_column else value)
    if not np.isfinite(numbers).all():
        raise ValueError("expected finite numbers")
    return dict(zip(map(str, value), numbers, strict=True)) if is_by_column else numbers


def _read_bound(value: Any) -> Any:
    return str(value) if _is_text(value) else _read_numbers(value)


def _read_length(value: Any) -> int | str:
    if value == "x":
        return "x"
    if not str(value).removesuffix(".0").isdecimal() or float(value) < 1:
        raise ValueError(
            f"expected a whole number >= 1, or `x` for the number of columns, got {value!r}"
        )
    return int(float(value))


_Length = int | Literal["x"]
_NUMBERS_SCHEMA = float | str | list[Any]
Name = Annotated[str, AfterValidator(_check_name)]
Numbers = Annotated[Any, PlainValidator(_read_numbers, json_schema_input_type=_NUMBERS_SCHEMA)]
Parameter = Annotated[
    Any, PlainValidator(_read_parameter, json_schema_input_type=_NUMBERS_SCHEMA | dict[str, Any])
]
Bound = Annotated[Any, PlainValidator(_read_bound, json_schema_input_type=_NUMBERS_SCHEMA)]
Shape = Annotated[
    tuple[Annotated[Any, PlainValidator(_read_length, json_schema_input_type=_Length)], ...],
    BeforeValidator(
        lambda size: size if isinstance(size, list | tuple) else [size],
        json_schema_input_type=_Length | list[_Length],
    ),
]


class RecourseVariable(Options):
    """A number, or an array of them."""

    size: Shape = Field(
        (),
        max_length=8,
        description="A length, `x` for one element for each column, or a list of these for a "
        "matrix. Default: one number.",
    )
    min: Bound = Field(None, description="The lower bound: numbers, or a parameter's name.")
    max: Bound = Field(None, description="The upper bound: numbers, or a parameter's name.")

    @model_validator(mode="before")
    @classmethod
    def _read_empty_entry(cls, value: Any) -> Any:
        """`order:` with nothing after it is a free scalar, and a null option is its default."""
        if isinstance(value, dict):
            return {key: option for key, option in value.items() if option is not None}
        return {} if value is None else value

    def get_shape(self, column_count: int) -> tuple[int, ...]:
        return tuple(column_count if length == "x" else length for length in self.size)


class Variable(RecourseVariable):
    """A number, or an array of them, that is chosen before the row is seen."""

    integer: bool = Field(False, description="Whether it takes whole numbers only.")


class ChanceConstraint(Options):
    """A constraint that may fail with a small probability."""

    constraint: str = Field(
        description="An inequality in the variables and x. Its elements must hold together."
    )
    probability: Probability = Field(
        description="The minimum probability that it holds, under every distribution in the set."
    )
