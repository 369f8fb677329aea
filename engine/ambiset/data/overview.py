"""A user's table with a role proposed for each column, from which a task suggests a spec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ambiset.data.column_overview import ColumnOverview, describe_column
from ambiset.data.column_parser import ColumnParser
from ambiset.data.source import CellOptions
from ambiset.data.table import Table
from ambiset.errors import DataError

_TARGET_NAMES = ("target", "y", "label", "class", "outcome", "response")
_MAX_CLASS_COUNT = 20
_MIN_COMPLETE_FRACTION = 0.5
"""With `missing: drop`, columns are excluded until this fraction of the rows is complete."""


@dataclass(frozen=True)
class Commented:
    """A value of a suggested spec, with the comment to write beside it."""

    value: Any
    comment: str


@dataclass(frozen=True)
class TableOverview:
    path: str
    """As the spec should write it."""
    row_count: int
    columns: Sequence[ColumnOverview]
    target: str | None = None
    """The column that the user named."""
    reference_path: str | None = None

    @classmethod
    def from_table(
        cls,
        table: Table,
        path: str,
        target: str | None = None,
        reference_path: str | None = None,
        options: CellOptions | None = None,
    ) -> TableOverview:
        parser = ColumnParser(table, options or CellOptions())
        index_names = [name for name in table.series if name not in table.names]
        columns = [describe_column(parser, name) for name in table.names]
        columns += [
            c for name in index_names if (c := describe_column(parser, name)).kind == "date"
        ]
        target = target and table.resolve_name(target, "--target")
        return cls(path, table.row_count, columns, target, reference_path)

    @property
    def time(self) -> ColumnOverview | None:
        """The first column of dates that has no missing cell."""
        return next((c for c in self.columns if c.kind == "date" and not c.is_missing.any()), None)

    def list_features(self, *kinds: str) -> list[ColumnOverview]:
        """Return the columns of `kinds`: by default, all numbers and text."""
        return [column for column in self.columns if column.kind in (kinds or ("number", "text"))]

    def select_column(
        self, description: str, *conditions: Callable[[ColumnOverview], object]
    ) -> ColumnOverview:
        """Return the user's target, or else a guess among the columns that meet a condition.

        Earlier conditions are preferred; then a name such as `target`, and not such as `year`;
        then the last column.
        """
        if self.target:
            return next(column for column in self.columns if column.name == self.target)
        features = [
            c for c in self.list_features() if c.is_missing.mean() <= _MIN_COMPLETE_FRACTION
        ]
        for condition in conditions:
            if candidates := [column for column in reversed(features) if condition(column)]:
                return max(
                    candidates,
                    key=lambda c: (c.name.casefold() in _TARGET_NAMES, not c.has_time_name),
                )
        raise self.make_error(description)

    def select_target(self) -> ColumnOverview:
        return self.select_column(
            "a column to predict",
            lambda column: column.kind == "number" or column.distinct_count <= _MAX_CLASS_COUNT,
        )

    def make_error(self, description: str) -> DataError:
        return DataError(
            f"this task needs {description}, and the table has none",
            location=self.path,
            hint="run `ambiset init` without `--data` for an example to edit",
        )

    def build_data_entry(
        self,
        features: Sequence[ColumnOverview] | None = None,
        missing: str | None = "drop",
        target: ColumnOverview | None = None,
        others: Sequence[ColumnOverview] = (),
    ) -> dict[str, Any]:
        """Return the spec's `data`, in which every column outside `features` has a role.

        `missing` is set if a cell that is used is missing. `others` have roles elsewhere.
        """
        special = [*others, *([target] if target else [])]
        candidates = self.list_features() if features is None else features
        features = [column for column in candidates if column not in special]
        kept = self.drop_incomplete_columns(features, special) if missing == "drop" else features
        entry: dict[str, Any] = {"path": self.path}
        if target:
            comment = "a guess: change it, or pass --target"
            entry["target"] = target.name if self.target else Commented(target.name, comment)
        unused = [column for column in self.columns if column not in (*kept, *special)]
        identifiers = [c for c in unused if c.kind == "identifier"]
        for role, column, comment in (
            (
                "id",
                max(identifiers, key=lambda c: c.distinct_count, default=None),
                "names the rows",
            ),
            ("time", self.time, "puts the rows in order"),
        ):
            if column and column in unused:
                entry[role] = Commented(column.name, comment)
                unused.remove(column)
        if any(not column.reason and column not in features for column in unused):
            entry["features"] = [column.name for column in kept]
        elif unused:
            entry["exclude"] = [Commented(c.name, c.reason or "often missing") for c in unused]
        if categorical := [column.name for column in kept if column.needs_categorical]:
            entry["categorical"] = categorical
        if missing and (count := self._count_incomplete_rows([*kept, *special])):
            comment = f"{count:,} of {self.row_count:,} rows have a missing cell"
            entry["missing"] = Commented(missing, comment)
        return entry

    def drop_incomplete_columns(
        self, features: Sequence[ColumnOverview], required: Sequence[ColumnOverview] = ()
    ) -> list[ColumnOverview]:
        """Remove the columns with the most missing cells, until enough rows are complete."""
        ranked = sorted(features, key=lambda column: column.is_missing.sum())
        available_count = self.row_count - self._count_incomplete_rows(required)
        max_count = self.row_count - _MIN_COMPLETE_FRACTION * available_count
        while len(ranked) > 1 and self._count_incomplete_rows([*ranked, *required]) > max_count:
            ranked.pop()
        return [column for column in features if column in ranked]

    def _count_incomplete_rows(self, columns: Sequence[ColumnOverview]) -> int:
        return int(np.count_nonzero(np.any([column.is_missing for column in columns], axis=0)))
