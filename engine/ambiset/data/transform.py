"""The plugin kind `Transform`: a map of columns that is fitted on the training rows."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from ambiset.data.columns import Column, ColumnType
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component
from ambiset.plugin.options import Names


class Transform(Component):
    """A map from columns to the features that replace them. Its state is stored with the model.

    Numbers arrive as float arrays, text as Labels, and dates as `datetime64[us]` arrays on the
    column's own clock. No number or date is missing. Never write to the arrays.
    """

    kind = "transform"

    columns: Names | None = Field(
        None, description="The columns to transform. Default: every feature that it suits."
    )

    column_types: ClassVar[frozenset[ColumnType]] = frozenset({"number"})
    is_columnwise: ClassVar[bool] = True
    """If true, each column is fitted and transformed separately, with its own state."""
    is_invertible: ClassVar[bool] = False
    """Whether it defines `invert_values`, so that `columns` may name the target."""
    domain_hint: ClassVar[str] = "leave the row out with `where`"
    """The remedy to name if `transform_columns` returns NaN or infinity."""

    def is_suitable(self, column: Column) -> bool:
        """Return whether to take a column of one of `column_types` when `columns` is not given."""
        return True

    def fit(self, columns: Mapping[str, Any], weights: Array) -> Any:
        """Return the state, as JSON values. `weights` sum to the number of observations."""
        return None

    def transform_columns(self, columns: Mapping[str, Any], state: Any) -> Mapping[str, Column]:
        """Return the columns that replace `columns`. Each row's result depends on it alone."""
        raise NotImplementedError

    def invert_values(self, values: Array, state: Any) -> Array:
        """Return the inputs for which `transform_columns`, on one column, gives `values`."""
        raise NotImplementedError
