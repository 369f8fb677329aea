"""A smooth curve for each numeric column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Array, Transform, require_memory


class Spline(Transform):
    """Replace a column with a spline basis, with knots at its training quantiles.

    Feature k is the sum of the B-splines from k on, which rises from 0 to 1 (an I-spline; Ramsay,
    1988). Its coefficient is the difference of adjacent B-spline coefficients, so shrinking it
    flattens the curve. Beyond the training range the curve is constant.
    """

    name = "spline"

    knots: int = Field(5, ge=2, le=100, description="The number of knots, including both ends.")
    degree: int = Field(3, ge=1, le=5, description="1 is piecewise linear, and 3 is cubic.")

    def is_suitable(self, column: Any) -> bool:
        return bool(((column.min() < column) & (column < column.max())).any())

    def fit(self, columns: Mapping[str, Array], weights: Array) -> dict[str, Any]:
        (column,) = columns.values()
        mass = weights if np.ptp(weights) else None
        column = np.sort(column) if mass is None else column  # both calls below are then faster
        values = np.unique(column)
        if len(values) < self.knots + self.degree - 1:  # too few to determine the basis
            return {"knots": values, "degree": 1}
        levels = np.linspace(0, 1, self.knots)
        knots = np.unique(np.quantile(column, levels, weights=mass, method="inverted_cdf"))
        return {"knots": knots, "degree": self.degree}

    def transform_columns(self, columns: Mapping[str, Array], state: Any) -> dict[str, Array]:
        from scipy.interpolate import BSpline

        ((name, column),) = columns.items()
        knots, degree = np.array(state["knots"]), state["degree"]
        if len(knots) < 2:
            return {name: column}
        basis_size = len(knots) + degree - 1
        require_memory(24.0 * basis_size * len(column), f"the spline of '{name}'", "lower `knots`")
        coefficients = np.tri(basis_size)[:, 1:]
        spline = BSpline(np.pad(knots, degree, mode="edge"), coefficients, degree)
        basis = spline(column.clip(knots[0], knots[-1]))
        return {f"{name}[{k}]": feature for k, feature in enumerate(basis.T, 1)}
