"""The map from a table's columns to the features of a sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from ambiset.data.columns import Column, ColumnType, FeatureTable, Labels
from ambiset.data.preprocessing import Preprocessor
from ambiset.numerics.arrays import Array
from ambiset.plugin.registry import Registry
from ambiset.runtime.memory import require_memory

_MIN_SPARSE_FEATURES = 200
_MAX_SPARSE_DENSITY = 0.2


@dataclass(frozen=True)
class Encoding:
    """How columns became features. A model stores it, so that new data is read the same way."""

    columns: tuple[str, ...]
    """The columns after imputation and transforms."""
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The levels of each text column."""
    baseline: bool = False
    """Whether each text column's first level has no indicator."""
    target: str | None = None
    classes: tuple[Any, ...] = ()
    """The target's classes in sort order: text, numbers or booleans. Empty in regression."""
    positive: Any = None
    uses_codes: bool = False
    """Whether a text column is one feature that holds each row's index in `levels`."""
    level_shares: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Each level's share of the training mass, which are the indicators of an unknown level."""
    preprocessor: Preprocessor | None = None

    def features_of(self, column: str) -> list[str]:
        if self.uses_codes or column not in self.levels:
            return [column]
        return [f"{column}={level}" for level in self.levels[column][self.baseline :]]

    @cached_property
    def features(self) -> tuple[str, ...]:
        if not self.levels:
            return self.columns
        return tuple(name for column in self.columns for name in self.features_of(column))

    @property
    def source_columns(self) -> tuple[str, ...]:
        """The table's columns that the features are computed from."""
        return tuple(self.preprocessor.source_types) if self.preprocessor else self.columns

    @property
    def source_types(self) -> Mapping[str, ColumnType]:
        """The type of each source column. A column with no entry holds numbers."""
        return (
            self.preprocessor.source_types
            if self.preprocessor
            else dict.fromkeys(self.levels, "text")
        )

    @property
    def target_label(self) -> str | None:
        """The name of the target after any transform, such as `log(price)`."""
        steps = self.preprocessor.target_steps if self.preprocessor else ()
        return steps[-1].outputs[0] if steps else self.target

    def list_derived_features(self, source_column: str) -> list[str]:
        """Return the features that are computed from `source_column`."""
        sources = self.preprocessor.sources if self.preprocessor else {}
        return [
            feature
            for column in self.columns
            if source_column in sources.get(column, (column,))
            for feature in self.features_of(column)
        ]

    def invert_target(self, values: Array) -> Array:
        """Return predictions or targets in the target's own units, undoing any transform."""
        return self.preprocessor.invert_target(values) if self.preprocessor else values

    def build_matrix(self, table: FeatureTable, accepts_sparse: bool = False) -> Array:
        """Return the features of `table`, whose Labels have this encoding's levels.

        With `accepts_sparse`, many indicators give a `scipy.sparse.csr_array`.
        """
        if not table.others:
            return table.numbers
        row_count, feature_count = len(table.numbers), len(self.features)
        is_sparse = feature_count > max(
            _MIN_SPARSE_FEATURES, len(self.columns) / _MAX_SPARSE_DENSITY
        )
        if accepts_sparse and is_sparse:
            return self._build_sparse_matrix(table)
        require_memory(
            16.0 * row_count * feature_count,
            f"a table of {feature_count:,} features",
            "`exclude` text columns, or add `rare_levels` to `transforms`",
        )
        transposed, offset = np.zeros((feature_count, row_count)), 0
        for name, column in table.get_columns().items():
            if not isinstance(column, Labels):
                transposed[offset] = column
            elif self.uses_codes:
                transposed[offset] = np.where(column.codes < 0, np.nan, column.codes)
            else:
                values, rows, features = self._list_indicators(name, column)
                transposed[offset + features, rows] = values
            offset += len(self.features_of(name))
        return transposed.T

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, for a stored model."""
        stored = {key.name: getattr(self, key.name) for key in fields(self)}
        return stored | {"preprocessor": self.preprocessor and self.preprocessor.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], registry: Registry | None = None) -> Encoding:
        """Invert `to_dict`. Models of earlier versions lack the later keys."""
        stored = _restore_names(stored)
        values = {key.name: stored[key.name] for key in fields(cls) if key.name in stored}
        values |= {key: tuple(stored[key]) for key in ("columns", "classes")}
        for key in ("levels", "level_shares"):
            values[key] = {name: tuple(items) for name, items in stored.get(key, {}).items()}
        if stored.get("preprocessor"):
            values["preprocessor"] = Preprocessor.from_dict(stored["preprocessor"], registry)
        return cls(**values)

    def _list_indicators(self, name: str, column: Labels) -> tuple[Array, Array, Array]:
        """Return the values, row indices and feature indices of a text column's nonzero cells."""
        rows = np.flatnonzero(column.codes >= self.baseline)
        values, features = np.ones(len(rows)), column.codes[rows] - self.baseline
        if not len(unknown_rows := np.flatnonzero(column.codes < 0)):
            return values, rows, features
        shares = self.level_shares[name][self.baseline :]
        return (
            np.append(values, np.tile(shares, len(unknown_rows))),
            np.append(rows, np.repeat(unknown_rows, len(shares))),
            np.append(features, np.tile(np.arange(len(shares)), len(unknown_rows))),
        )

    def _build_sparse_matrix(self, table: FeatureTable) -> Array:
        from scipy import sparse

        def build_block(name: str, column: Column) -> Any:
            if not isinstance(column, Labels):
                return sparse.coo_array(column[:, None])
            values, *indices = self._list_indicators(name, column)
            shape = len(column), len(self.features_of(name))
            return sparse.coo_array((values, tuple(indices)), shape)

        blocks = [build_block(name, column) for name, column in table.get_columns().items()]
        return sparse.hstack(blocks, format="csr")  # type: ignore[no-any-return]


def _restore_names(value: Any) -> Any:
    """Undo the loading of the text "inf" as a number. An encoding holds no infinite number."""
    if isinstance(value, Mapping):
        return {key: _restore_names(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_restore_names(child) for child in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value
