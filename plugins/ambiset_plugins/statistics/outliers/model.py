"""A model of a table's typical rows, which scores every cell and every row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset_plugins.statistics.outliers.categorical import MISSING, CategoricalColumn
from ambiset_plugins.statistics.outliers.conditional import Conditional
from ambiset_plugins.statistics.outliers.numeric import NumericColumn

_MARGINAL_ATTRIBUTION_SCORE = 5.0
"""A cell this extreme in its own column is blamed before those that only disagree with it."""
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True)
class CodedTable:
    """One column of `x` for each name: numbers, or indices into `levels`. NaN is missing."""

    x: Array
    names: Sequence[str]
    levels: Mapping[str, Sequence[str]]

    def get_column(self, name: str) -> Array:
        return self.x[:, self.indices[name]]

    @cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}


@dataclass(frozen=True)
class EncodedRows:
    """Rows as the model reads them."""

    scores: Array
    """The standardised values of the numeric columns."""
    codes: list[Array]
    """Those of each categorical column."""

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.scores[rows], [codes[rows] for codes in self.codes])


@dataclass(frozen=True)
class OutlierModel:
    """Transformed numeric columns are jointly normal, with a mean that the categories shift.

    A row's outlyingness is the largest of: a cell's score in its own column, a cell's residual
    given the other cells, a level's rarity, and the row's Mahalanobis distance. Each is on the
    scale of a standard normal deviate. The fields are plain values, so that a result stores them.
    """

    numeric: list[NumericColumn]
    categorical: list[CategoricalColumn]
    joint: list[int]
    """The indices in `numeric` of the columns that have enough values to be modelled jointly."""
    mean: list[float]
    precision: list[list[float]]
    residual_scales: list[float]
    """For each joint column, the factor by which its residuals have heavier tails than normal."""
    cutoff: float
    """Rows whose outlyingness exceeds it are outliers."""

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(self._cell_names))

    def score_table(self, table: CodedTable) -> tuple[Array, Array]:
        """Return each row's outlyingness, and the index in `table` of the column most to blame."""
        codes = self.encode_categories(table)
        indices = np.array([table.indices[name] for name in self._cell_names])
        outlyingness, blamed = np.empty(len(table.x)), np.empty(len(table.x), dtype=np.int32)
        for rows in row_blocks(len(table.x), len(indices), max(_BLOCK_CELLS, 1024 * len(indices))):
            check_time_limit()
            encoded = EncodedRows(
                self.standardize_rows(table, rows), [code[rows] for code in codes]
            )
            outlyingness[rows], positions = self.score_rows(encoded)
            blamed[rows] = indices[positions]
        return outlyingness, blamed

    def encode_categories(self, table: CodedTable) -> list[Array]:
        return [
            column.encode_values(table.get_column(column.name), table.levels.get(column.name))
            for column in self.categorical
        ]

    def standardize_rows(self, table: CodedTable, rows: Array | slice) -> Array:
        x = table.x[rows]
        scores = np.empty((len(self.numeric), len(x)))
        for index, column in enumerate(self.numeric):
            scores[index] = column.standardize_values(x[:, table.indices[column.name]])
        return scores.T

    def score_rows(self, rows: EncodedRows) -> tuple[Array, Array]:
        """Return the outlyingness, and the blamed position among numeric and then categorical."""
        rarities = [
            np.where(codes == MISSING, -1.0, column_rarities[codes])
            for column_rarities, codes in zip(self._rarities, rows.codes, strict=True)
        ]
        marginal = np.column_stack([np.nan_to_num(np.abs(rows.scores), nan=-1.0), *rarities])
        cells, row_scores = marginal.copy(), np.zeros(len(marginal))
        if self.joint:
            conditional = self.condition(rows)
            is_present = np.isfinite(conditional.precisions)
            residuals = np.where(is_present, conditional.residuals / self.residual_scales, -1.0)
            cells[:, self.joint] = np.maximum(cells[:, self.joint], residuals)
            row_scores = convert_distances(conditional.squared_distances, is_present.sum(axis=1))
        outlyingness = np.maximum(cells.max(axis=1), row_scores)
        for index, codes in enumerate(rows.codes if self.joint else ()):
            if len(effects := self._effects[index]):
                known = np.flatnonzero((codes != MISSING) & (codes < len(effects)))
                gains = self._compute_gains(conditional.gradients[known], effects, codes[known])
                cell = known, len(self.numeric) + index
                cells[cell] = np.maximum(cells[cell], np.sqrt(gains.max(axis=1).clip(min=0.0)))
        is_extreme = marginal.max(axis=1) > _MARGINAL_ATTRIBUTION_SCORE
        return outlyingness, np.where(is_extreme, marginal.argmax(axis=1), cells.argmax(axis=1))

    def condition(self, rows: EncodedRows) -> Conditional:
        return Conditional.from_rows(self.remove_effects(rows) - self.mean, self._precision)

    def remove_effects(self, rows: EncodedRows) -> Array:
        """Return the joint columns' scores less the effects of the rows' levels.

        A level that is missing, or too rare to have an effect, takes the one that fits best.
        """
        scores, unknown = rows.scores[:, self.joint], []
        for effects, codes in zip(self._effects, rows.codes, strict=True):
            if len(effects):
                is_known = (codes != MISSING) & (codes < len(effects))
                scores -= effects[np.where(is_known, codes, 0)]
                unknown.append((effects, np.flatnonzero(~is_known)))
        for effects, indices in unknown:
            for batch in row_blocks(len(indices), effects.size):
                candidates = scores[indices[batch], None] - (effects - effects[0])
                deviations = candidates.reshape(-1, len(self.joint)) - self.mean
                distances = Conditional.from_rows(deviations, self._precision).squared_distances
                best = distances.reshape(-1, len(effects)).argmin(axis=1)
                scores[indices[batch]] = candidates[np.arange(len(best)), best]
        return scores

    def _compute_gains(self, gradients: Array, effects: Array, codes: Array) -> Array:
        """Return the decrease in each row's squared distance if it had each other level.

        It is exact for a complete row, and otherwise a lower bound.
        """
        products, gram = gradients @ effects.T, effects @ self._precision @ effects.T
        separations = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
        own_products = np.take_along_axis(products, codes[:, None], axis=1)
        return np.asarray(2 * (products - own_products) - separations[codes])

    @cached_property
    def _cell_names(self) -> list[str]:
        return [c.name for c in self.numeric] + [c.name for c in self.categorical]

    @cached_property
    def _precision(self) -> Array:
        return np.array(self.precision)

    @cached_property
    def _effects(self) -> list[Array]:
        return [np.array(column.effects) for column in self.categorical]

    @cached_property
    def _rarities(self) -> list[Array]:
        return [np.array(column.rarities) for column in self.categorical]


def convert_distances(squared_distances: Array, degrees_of_freedom: Array) -> Array:
    """Return χ² values on the scale of the largest of several absolute normal deviates.

    It is Wilson and Hilferty's normal approximation plus 1, and at most the distance itself.
    """
    counts = np.maximum(degrees_of_freedom, 1)
    variances = 2 / (9 * counts)
    deviates = (np.cbrt(squared_distances / counts) - 1 + variances) / np.sqrt(variances)
    return np.asarray(np.clip(deviates + 1, 0.0, np.sqrt(squared_distances)))
