"""Pool the rare levels of a text column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Array, ColumnType, Labels, Transform

_POOLED_LEVEL = "(other)"


class RareLevels(Transform):
    """Pool rare levels, and those not seen in training, as the level `(other)`.

    If even the pool has under `min_count` training rows, its rows count as the average level.
    """

    name = "rare_levels"
    column_types = frozenset[ColumnType]({"text"})

    min_count: int = Field(5, ge=1, description="The fewest training rows of a level that is kept.")

    def fit(self, columns: Mapping[str, Labels], weights: Array) -> dict[str, Any]:
        (column,) = columns.values()
        counts = column.sum_weights(weights).round(6)
        is_kept = counts >= self.min_count
        levels = [level for level, kept in zip(column.levels, is_kept, strict=True) if kept]
        has_pool = bool(counts[~is_kept].sum() >= self.min_count or not levels)
        return {
            "levels": [level for level in levels if level != _POOLED_LEVEL],
            "has_pool": has_pool or _POOLED_LEVEL in levels,
        }

    def transform_columns(self, columns: Mapping[str, Labels], state: Any) -> dict[str, Labels]:
        ((name, column),) = columns.items()
        kept = column.map_to_levels(state["levels"])
        if not state["has_pool"]:
            return {name: kept}
        codes = np.where(kept.codes < 0, len(kept.levels), kept.codes)
        return {name: Labels([*kept.levels, _POOLED_LEVEL], codes)}
