"""A table as it was read: named columns that have no roles or types yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ambiset.data.parsing import normalize_name
from ambiset.errors import DataError, format_names, suggest_match
from ambiset.numerics.arrays import Array
from ambiset.runtime.memory import require_memory

INDEX_NAME = "(index)"
"""The name of a row index that has none of its own."""


@dataclass(frozen=True)
class RowLocator:
    """The file and row number of each row, for error messages."""

    origin: str
    rows: Array
    """Each row's number among the data rows, from 1."""
    files: Sequence[tuple[str, int]] = ()
    """If several files were concatenated: each one's name, and the count of rows before it."""

    def take(self, indices: Array) -> RowLocator:
        return replace(self, rows=self.rows[indices])

    def make_cell_error(self, index: int, column: str, cause: str, hint: str) -> DataError:
        row = self.rows[index]
        name, offset = [(self.origin, 0), *(file for file in self.files if file[1] < row)][-1]
        return DataError(
            cause, location=f"{name}, row {row - offset}, column '{column}'", hint=hint
        )


@dataclass(frozen=True)
class Table:
    """Columns by name. Floats that arrived as one array stay in `block`, which avoids a copy."""

    locator: RowLocator
    names: Sequence[str]
    """The columns in order, without the row index."""
    series: dict[str, pl.Series] = field(default_factory=dict)
    """The columns outside `block`, and the row index. The Series are unnamed, because Polars
    reads a name such as `^a$` as a pattern."""
    block: Array = field(default_factory=lambda: np.empty((0, 0)))
    block_names: Sequence[str] = ()
    separator: str | None = None

    def __post_init__(self) -> None:
        _check_unique(self.names, self.origin)

    @classmethod
    def from_columns(
        cls,
        origin: str,
        columns: Sequence[tuple[str, pl.Series]],
        index_columns: Sequence[str] = (),
        separator: str | None = None,
    ) -> Table:
        _check_unique([name.strip() for name, _ in columns], origin)
        series = {name.strip(): column.alias("") for name, column in columns}
        if len(lengths := set(map(len, series.values()))) > 1:
            raise DataError(
                f"the columns differ in length ({format_names(sorted(lengths))})", location=origin
            )
        names = [name.strip() for name, _ in columns if name not in index_columns]
        locator = RowLocator(origin, np.arange(1, max(lengths, default=0) + 1))
        return cls(locator, names, series, separator=separator)

    @property
    def origin(self) -> str:
        return self.locator.origin

    @property
    def row_count(self) -> int:
        return len(self.locator.rows)

    @property
    def is_sparse(self) -> bool:
        """Whether `block` is a `scipy.sparse.csr_array`."""
        return not isinstance(self.block, np.ndarray)

    def to_dense(self) -> Table:
        require_memory(
            16.0 * self.row_count * len(self.block_names),
            f"a dense copy of {self.origin}",
            "only `fit` and `predict` keep data sparse, without imputation or transforms",
        )
        return replace(self, block=self.block.toarray())  # type: ignore[attr-defined]

    def get_block_column(self, name: str) -> Array:
        column: Any = self.block[:, self.block_indices[name]]
        return np.asarray(column.toarray() if self.is_sparse else column)

    @cached_property
    def block_indices(self) -> dict[str, int]:
        return dict(zip(self.block_names, range(len(self.block_names)), strict=True))

    @cached_property
    def _names_by_normal_form(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in dict.fromkeys([*self.names, *self.series]):
            names.setdefault(normalize_name(name), []).append(name)
        return names

    def find_name(self, name: str) -> str | None:
        """Return the column called `name`, or else the only one that differs in case or spacing."""
        if name in self.series or name in self.block_indices:
            return name
        matches = self._names_by_normal_form.get(normalize_name(name), [])
        return matches[0] if len(matches) == 1 else None

    def resolve_name(self, name: str, key: str) -> str:
        """Return `find_name(name)`, or raise a DataError that names the spec's `key`."""
        if (match := self.find_name(name)) is not None:
            return match
        hint = suggest_match(name, self.names)
        if len(self.names) == 1 and self.separator:
            hint = f"its one column is '{self.names[0]}'; if it should have more, set `separator`"
        raise DataError(f"{self.origin} has no column '{name}' ({key})", hint=hint)

    def get_column(self, name: str) -> pl.Series:
        if name in self.series:
            return self.series[name]
        return pl.Series(self.get_block_column(name))

    def add_column(self, name: str, column: pl.Series) -> Table:
        """Return a table with one more column."""
        if len(column) != self.row_count:
            raise DataError(
                f"X has {self.row_count} rows, but y has {len(column)}", location=self.origin
            )
        series = self.series | {name: column.alias("")}
        return replace(self, names=[*self.names, name], series=series)

    def take(self, indices: Array) -> Table:
        return replace(
            self,
            locator=self.locator.take(indices),
            series={name: column.gather(indices) for name, column in self.series.items()},
            block=self.block[indices] if self.block_names else self.block,
        )


def _check_unique(names: Sequence[str], origin: str) -> None:
    if len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"more than one column is named {format_names(duplicates)}",
            location=origin,
            hint="rename one",
        )


def concatenate_tables(tables: Sequence[Table], origin: str) -> Table:
    """Stack `tables`, whose columns are matched by name."""
    first = tables[0]
    for table in tables[1:]:
        unmatched = [name for name in first.names if table.find_name(name) is None]
        unmatched += [name for name in table.names if first.find_name(name) is None]
        if unmatched:
            raise DataError(
                f"{first.origin} and {table.origin} differ in columns {format_names(unmatched)}",
                hint="give all files the same columns, or narrow `path` with a glob",
            )
    index_columns = [
        name
        for name in first.series
        if name not in first.names and all(name in table.series for table in tables)
    ]
    columns = [
        (name, _concatenate_series([t.get_column(t.resolve_name(name, "path")) for t in tables]))
        for name in (*index_columns, *first.names)
    ]
    combined = Table.from_columns(origin, columns, index_columns, first.separator)
    offsets = np.cumsum([0, *(table.row_count for table in tables[:-1])]).tolist()
    files = list(zip([table.origin for table in tables], offsets, strict=True))
    return replace(combined, locator=replace(combined.locator, files=files))


def _concatenate_series(parts: list[pl.Series]) -> pl.Series:
    # A column with no value has an arbitrary type, which must not decide the common type.
    parts = [
        pl.Series([None] * len(part)) if part.null_count() == len(part) else part for part in parts
    ]
    return pl.concat([part.to_frame("cells") for part in parts], how="vertical_relaxed").to_series()
