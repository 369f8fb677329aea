"""A spec: everything that a run needs to know."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationInfo

from ambiset.data.distribution import Distribution
from ambiset.data.source import Source
from ambiset.data.transform import Transform
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.cost import Cost
from ambiset.model.loss import Loss
from ambiset.plugin.options import Options
from ambiset.plugin.slot import Slot
from ambiset.solving.solver import Solver
from ambiset.solving.splitter import Splitter
from ambiset.spec.requirements import Requirement
from ambiset.task import Task


def _validate_reference(value: Any, info: ValidationInfo) -> Source | Distribution:
    is_distribution = isinstance(value, Distribution) or (
        isinstance(value, Mapping) and "distribution" in value
    )
    return (Distribution if is_distribution else Source).model_validate(value, context=info.context)


def _wrap_transform(value: Any) -> Any:
    """One transform stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Reference = Annotated[
    Source | Distribution,
    PlainValidator(_validate_reference, json_schema_input_type=Source | Distribution),
    PlainSerializer(lambda reference: reference.model_dump(exclude_none=True)),
]


class Spec(Options):
    """A task, its data and its components."""

    task: Slot[Task] = Field(description="The question to answer.")
    data: Source = Field(default_factory=Source, description="The table to work on.")
    reference: Reference | None = Field(
        None, description="A second table, or a distribution, to compare the data with."
    )
    transforms: (
        Annotated[
            tuple[Slot[Transform], ...],
            BeforeValidator(
                _wrap_transform, json_schema_input_type=list[Slot[Transform]] | Slot[Transform]
            ),
        ]
        | None
    ) = Field(None, description="Steps that turn the columns into features, in order.")
    loss: Slot[Loss] | None = Field(None, description="What a wrong prediction costs.")
    cost: Slot[Cost] | None = Field(None, description="What it costs to move a row.")
    ambiguity: Slot[Ambiguity] | None = Field(
        None, description="How the data may be wrong. Without it, the sample is taken as it is."
    )
    solver: Slot[Solver] = Field(
        "auto",
        validate_default=True,
        description="The algorithm, and its tolerance and time limit.",
    )
    validation: Slot[Splitter] | None = Field(
        None, description="How to hold rows out, to score the answer beside that with no ambiguity."
    )
    seed: int = Field(0, ge=0, description="The same spec and data give the same numbers.")
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = Field(
        None, description="{dotted.key: [values]}: run every combination."
    )
    require: dict[str, Requirement] | None = Field(
        None, description="{dotted.value: {min, max}, or a value}: fail the job unless these hold."
    )

    def dump(self) -> dict[str, Any]:
        """Return a mapping, with every default, that loads to the same spec."""
        return self.model_dump(exclude_none=True)


class Steps(Options):
    """A spec that runs other specs."""

    steps: dict[str, Spec] = Field(
        min_length=1,
        description="{name: spec}: run in order. `{step: NAME}` stands for an earlier step's "
        "result, and `{step: NAME, table: TABLE}` for one of its tables.",
    )


def iter_input_paths(dumped: Any) -> Iterator[Path]:
    """Yield every input path in a dumped spec."""
    if isinstance(dumped, Path):
        yield dumped
    elif isinstance(dumped, Mapping | list | tuple):
        for child in dumped.values() if isinstance(dumped, Mapping) else dumped:
            if not isinstance(child, float | str):
                yield from iter_input_paths(child)
