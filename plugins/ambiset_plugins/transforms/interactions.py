"""Pairwise products of columns."""

from collections.abc import Mapping
from itertools import combinations, product
from typing import Any

import numpy as np

from ambiset import Array, Column, ColumnType, Labels, Transform, require_memory


class Interactions(Transform):
    """Add the product `a:b` of each pair of columns. It takes text columns only by name.

    Each factor is centred at its training mean, so the fit does not depend on a column's origin.
    A text column contributes the indicator of each level but the first.
    """

    name = "interactions"
    column_types = frozenset[ColumnType]({"number", "text"})
    is_columnwise = False

    def is_suitable(self, column: Column) -> bool:
        return not isinstance(column, Labels) and bool(np.ptp(column) > 0)

    def fit(self, columns: Mapping[str, Column], weights: Array) -> dict[str, Any]:
        """Return each column's mean or, for text, the mean of each indicator."""
        mass = weights / weights.sum()
        return {
            name: dict(zip(column.levels[1:], column.sum_weights(mass)[1:].tolist(), strict=True))
            if isinstance(column, Labels)
            else float(mass @ column)
            for name, column in columns.items()
        }

    def transform_columns(self, columns: Mapping[str, Column], state: Any) -> dict[str, Column]:
        sizes = np.array([len(mean) if isinstance(mean, dict) else 1 for mean in state.values()])
        product_count = (sizes.sum() ** 2 - sizes @ sizes) // 2
        require_memory(
            24.0 * (product_count + sizes.sum()) * len(next(iter(columns.values()))),
            f"a table of {product_count:,} interactions",
            "name fewer `columns` in the transform",
        )
        factors = [_center_column(name, column, state[name]) for name, column in columns.items()]
        return dict(columns) | {
            f"{left_name}:{right_name}": left * right
            for pair in combinations(factors, 2)
            for (left_name, left), (right_name, right) in product(*pair)
            if not _is_imputation_pair(left_name, right_name)
        }


def _is_imputation_pair(*names: str) -> bool:
    """Return whether one column flags the other's imputed cells, so their product is collinear."""
    column, indicator = sorted(names, key=len)
    return indicator == f"{column}=missing"


def _center_column(name: str, column: Column, mean: Any) -> list[tuple[str, Array]]:
    if not isinstance(column, Labels):
        return [(name, column - mean)]
    codes = column.map_to_levels(list(mean)).codes
    return [
        (f"{name}={level}", np.where(column.codes < 0, 0.0, (codes == index) - share))
        for index, (level, share) in enumerate(mean.items())
    ]
