"""What the estimators share: their parameters become a spec, and their input a table."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from ambiset.data.frames import convert_to_table
from ambiset.data.table import Table
from ambiset.numerics.arrays import Array
from ambiset.result.result import Result
from ambiset.spec.document import Document

_WEIGHT_COLUMN = "(sample_weight)"


class SpecEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose parameters are entries of a spec."""

    def set_params(self, **params: Any) -> Self:
        """As usual, and a search can reach inside a component: `ambiguity__radius`."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key in sorted(key for key in params if "__" in key):
            name = key.partition("__")[0]
            document = Document({name: getattr(self, name, None)})
            super().set_params(**document.with_value(key.replace("__", "."), params[key]).entries)
        return self

    def _make_table(self, x: Any, weights: Array | None) -> tuple[Table, dict[str, Any]]:
        """Return `x` as a table, and the entries of `data` that name its weights."""
        table = convert_to_table(x, "X")
        if isinstance(x, np.ndarray) and hasattr(self, "feature_names_in_"):
            names = list(self.feature_names_in_)
            table = replace(table, names=names, block_names=list(names))
        if weights is None:
            return table, {}
        role = "counts" if (weights == np.round(weights)).all() else "weights"
        return table.add_column(_WEIGHT_COLUMN, pl.Series(weights)), {role: _WEIGHT_COLUMN}

    def _make_document(
        self, task: dict[str, Any], data: dict[str, Any], keys: tuple[str, ...]
    ) -> Document:
        """Return the spec that has the parameters `keys`, and `seed`, unless they are None."""
        entries = {key: getattr(self, key) for key in (*keys, "seed")}
        entries = {key: entry for key, entry in entries.items() if entry is not None}
        return Document(entries | {"task": task, "data": data})


def get_kept_fractions(result: Result, row_count: int) -> Array:
    """Return the fraction of each input row that the result kept; 0 for one that it did not use."""
    kept = np.zeros(row_count)
    if "level" in result.values or result.values["rows_used"] < row_count:
        rows = result.tables["rows"]
        kept[rows["row"].to_numpy() - 1] = rows["kept"] if "kept" in rows.columns else 1
    else:
        kept[:] = 1
    return kept


def check_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    given = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Array = check_array(
        given, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (row_count,) or (weights < 0).any():
        raise ValueError(
            f"sample_weight needs {row_count} numbers, one for each row, and none negative"
        )
    if not weights.any():
        raise ValueError("sample_weight is all zero; give some row a weight")
    return weights
