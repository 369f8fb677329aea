"""What every built-in task shares."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from ambiset import TableOverview, Task
from ambiset_plugins.tasks.suggestions import SUGGESTIONS

Formulas = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=list[str] | str,
    ),
]
"""A list of formulas. One formula stands for a list of one."""


class BuiltinTask(Task):
    @classmethod
    def example(cls) -> Path:
        """`specs/NAME.yaml`: inside the package in a wheel, and at the top of a checkout."""
        package = Path(__file__).parents[1]
        directory = (
            package / "specs" if (package / "specs").is_dir() else package.parents[1] / "specs"
        )
        return directory / f"{cls.name}.yaml"

    @classmethod
    def suggest_spec(cls, table: TableOverview) -> dict[str, Any]:
        return SUGGESTIONS.get(cls.name, super().suggest_spec)(table)
