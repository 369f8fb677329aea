"""The logarithm of a feature or of the target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Array, Transform


class Log(Transform):
    """Replace a column with log(column + offset). By default it takes the positive features."""

    name = "log"
    is_invertible = True
    domain_hint = (
        "set its `offset` so that every value is positive, or leave the row out with `where`"
    )

    offset: float = Field(
        0.0, description="Added first, for a column with zeros or negative values."
    )

    def is_suitable(self, column: Any) -> bool:
        low, high = column.min(), column.max()
        return bool(low + self.offset > 0 and ((low < column) & (column < high)).any())

    def fit(self, columns: Mapping[str, Array], weights: Array) -> dict[str, float]:
        (column,) = columns.values()
        return {"min": float(column.min())}

    def transform_columns(self, columns: Mapping[str, Array], state: Any) -> dict[str, Array]:
        ((name, column),) = columns.items()
        if self.columns is None:  # it was chosen for its training values, and new ones may differ
            column = np.where(column + self.offset > 0, column, state["min"])
        return {f"log({name})": np.log(column + self.offset)}

    def invert_values(self, values: Array, state: Any) -> Array:
        return np.asarray(np.exp(values) - self.offset)
