"""A precomputed matrix of costs."""

import numpy as np
from pydantic import Field

from ambiset import (
    Array,
    Cost,
    DataError,
    FilePath,
    Metric,
    Number,
    Sample,
    Scale,
    SpecError,
    read_matrix,
)


class CostMatrix(Cost):
    """Precomputed costs for `distance`: entry (i, j) is from row i to reference row j."""

    name = "matrix"
    is_norm = False
    is_precomputed = True

    path: FilePath = Field(description="A CSV, Parquet, xlsx or .npy file. inf forbids a pair.")
    order: Number = Field(
        1.0,
        ge=1,
        description="The power of a distance that the entries already are, which `distance` "
        "undoes; or inf, to minimise the largest entry used.",
    )

    def metric(self, sample: Sample, default_scale: Scale) -> Metric:
        raise SpecError("a matrix of costs serves only the task 'distance'; use `norm`", "cost")

    def read_matrix(self) -> Array:
        costs = read_matrix(self.path)
        if not costs.size:
            raise DataError(f"{self.path.name} holds no costs")
        minimum = costs.min()
        if minimum == -np.inf:
            raise self._make_cell_error(costs, "a cost cannot be -inf")
        if minimum == np.inf:
            raise self._make_cell_error(
                costs, "this cost is inf, as is every other, so no mass can move"
            )
        if minimum < 0 and 1 < self.order < np.inf:
            raise self._make_cell_error(
                costs, "a power of a distance cannot be negative; use `order: 1`"
            )
        return costs

    def _make_cell_error(self, costs: Array, cause: str) -> DataError:
        """Return an error located at the smallest entry."""
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        return DataError(cause, location=f"{self.path.name}, row {row + 1}, column {column + 1}")
