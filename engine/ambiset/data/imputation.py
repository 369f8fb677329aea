"""`missing: impute`: fill missing cells with values from the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ambiset.data.columns import Column, ColumnType, Labels, find_missing, get_column_type
from ambiset.data.transform import Transform
from ambiset.numerics.arrays import Array, weighted_median

MISSING_LEVEL = "missing"


def compute_median(column: Array, weights: Array) -> float:
    """Return the weighted median of the cells that are present. Dates count in microseconds."""
    is_present = ~np.isnan(column)
    values = column.astype(np.int64) if column.dtype.kind == "M" else column
    return weighted_median(values[is_present].astype(float), weights[is_present])


class Imputation(Transform):
    """Fill a number or date with the median, and make missing text a level.

    A number or date that was missing in training also gets the indicator `column=missing`. Text
    that was never missing in training keeps the code −1, which is encoded as the average level.
    """

    name = "(impute)"
    column_types = frozenset[ColumnType]({"number", "text", "date"})

    def fit(self, columns: Mapping[str, Any], weights: Array) -> Any:
        (column,) = columns.values()
        state: dict[str, Any] = {"has_missing": bool(find_missing(column).any())}
        if not isinstance(column, Labels):
            state["median"] = compute_median(column, weights)
        return state

    def transform_columns(self, columns: Mapping[str, Any], state: Any) -> Mapping[str, Column]:
        ((name, column),) = columns.items()
        is_missing = find_missing(column)
        if isinstance(column, Labels):
            if not state["has_missing"]:
                return columns
            # It comes last, so that it is never the baseline.
            levels = [*(level for level in column.levels if level != MISSING_LEVEL), MISSING_LEVEL]
            codes = np.where(is_missing, len(levels) - 1, column.map_to_levels(levels).codes)
            return {name: Labels(levels, codes)}
        median = state["median"]
        fill = np.datetime64(int(median), "us") if get_column_type(column) == "date" else median
        filled = {name: np.where(is_missing, fill, column)}
        if state["has_missing"]:
            filled[f"{name}={MISSING_LEVEL}"] = is_missing.astype(float)
        return filled
