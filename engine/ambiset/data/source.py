"""The `data` and `reference` keys of a spec."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from ambiset.data.reader import FileOptions, FileReader, Reader
from ambiset.plugin.options import Label, Names, Options
from ambiset.plugin.registry import Registry, load_registry
from ambiset.plugin.slot import build_component

DEFAULT_MISSING_VALUES = (
    "NA", "N/A", "#N/A", "NaN", "n/a", "nan", "NULL", "null", "\\N", "<NA>", "NaT",
    "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
)  # fmt: skip


class Range(Options):
    """Inclusive limits."""

    min: Label | None = Field(None, description="The least number or date to keep.")
    max: Label | None = Field(None, description="The greatest number or date to keep.")

    @field_validator("min", "max", mode="before")
    @classmethod
    def _format_date(cls, limit: Any) -> Any:
        return str(limit) if isinstance(limit, datetime.date) else limit


def _parse_filter(value: Any) -> Range | list[str]:
    if isinstance(value, Mapping | Range):
        return Range.model_validate(value)
    values = value if isinstance(value, list | tuple | set) else [value]
    if not values or any(item is None or isinstance(item, Mapping | list) for item in values):
        raise ValueError("expected a value, a list of values, or {min, max}")
    return [str(item) for item in values]


Filter = Annotated[
    Any, PlainValidator(_parse_filter, json_schema_input_type=Range | list[Label] | Label)
]
"""A condition on one column: a value, a list of values, or `{min, max}`."""


class RoleOptions(Options):
    """The role of each column, and the rows to keep."""

    target: Label | None = Field(None, description="The column to predict.")
    features: Names | None = Field(
        None, description="The columns to use. Default: all that have no other role."
    )
    exclude: Names = Field((), description="Columns to leave out.")
    weights: Label | None = Field(None, description="A column of relative masses.")
    counts: Label | None = Field(None, description="A column of how often each row was seen.")
    id: Label | None = Field(None, description="A column that names the rows in output tables.")
    time: Label | None = Field(None, description="Like `id`, and it puts the rows in order.")
    group: Label | None = Field(None, description="The column that names each sample to align.")
    cluster: Label | None = Field(
        None, description="A column that names groups of rows that depend on one another."
    )
    exposure: Label | None = Field(
        None,
        description="A column of positive amounts, such as years, that the target accrues over.",
    )
    where: dict[str, Filter] = Field(
        {}, description="{column: value, list or {min, max}}: the rows to keep."
    )

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if self.weights and self.counts:
            raise ValueError("give `weights` or `counts`, not both")
        if self.features is not None and self.exclude:
            raise ValueError("give `features` or `exclude`, not both")
        return self


class CellOptions(Options):
    """How cells are parsed."""

    categorical: Names = Field((), description="Columns to treat as text, whatever they hold.")
    positive: Label | None = Field(
        None, description="The positive class. Default: the later of two in sort order."
    )
    missing: Literal["error", "drop", "impute"] = Field(
        "error", description="What to do with a row that has a missing cell."
    )
    missing_values: Names = Field(
        DEFAULT_MISSING_VALUES, description="What marks a missing cell, besides an empty one."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")


def _allow_reader_options(schema: dict[str, Any]) -> None:
    """Edit the JSON Schema of Source, so that it takes further keys if `type` is given."""
    del schema["additionalProperties"]
    schema["if"] = {"required": ["type"]}
    schema["else"] = {"propertyNames": {"enum": list(schema["properties"])}}


class Source(CellOptions, RoleOptions, FileOptions):
    """A table, and the role of each of its columns. A bare path is short for `{path: ...}`."""

    model_config = ConfigDict(json_schema_extra=_allow_reader_options)

    type: Annotated[
        Reader | None, PlainValidator(lambda reader: reader, json_schema_input_type=str)
    ] = Field(
        None,
        exclude=True,
        description="The reader, whose own options go beside this key. Default: by the suffix of "
        "`path`.",
    )

    @property
    def is_file(self) -> bool:
        """Whether the table is read from `path`."""
        return self.path is not None and (self.type is None or isinstance(self.type, FileReader))

    @property
    def is_given(self) -> bool:
        """Whether the spec says where to read the table."""
        return self.is_file or not (self.type is None or isinstance(self.type, FileReader))

    @model_validator(mode="before")
    @classmethod
    def _build_reader(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str | Path):
            return {"path": value}
        if not isinstance(value, Mapping):
            return value
        if value.get("type") is None:
            _refuse_reader_options(value.keys() - cls.model_fields.keys(), info.context)
            return value
        own_options = {key: item for key, item in value.items() if key in cls.model_fields}
        if isinstance(value["type"], Reader):
            return value
        reader_keys = _get_registry(info.context).find(Reader, str(value["type"])).model_fields
        reader_options = {
            key: item
            for key, item in value.items()
            if key == "type" or key in reader_keys or key not in own_options
        }
        reader = build_component(Reader, reader_options, info.context)
        return {k: item for k, item in own_options.items() if k not in reader_keys} | {
            "type": reader
        }

    @model_validator(mode="after")
    def _check_path_is_used(self) -> Self:
        if self.path and self.type and not self.is_file:
            raise ValueError(f"the reader '{self.type.name}' takes no `path`; remove one of them")
        return self

    @model_serializer(mode="wrap")
    def _flatten_reader(self, serialize: Any) -> Any:
        return serialize(self) | (self.type.dump() if self.type else {})


def _get_registry(context: Any) -> Registry:
    return (context or {}).get("registry") or load_registry()


def _refuse_reader_options(unknown_keys: set[str], context: Any) -> None:
    """Raise ValueError if `unknown_keys` are options of a reader that `type` does not name."""
    for reader in _get_registry(context).of_kind(Reader) if unknown_keys else ():
        if unknown_keys <= reader.model_fields.keys():
            raise ValueError(f"`{min(unknown_keys)}` needs its reader; add `type: {reader.name}`")
