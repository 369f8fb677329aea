"""Parse the columns that have roles, and apply `missing` to their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ambiset.data.column_parser import ColumnParser
from ambiset.data.columns import Column, ColumnType, FeatureTable, Labels, find_missing
from ambiset.data.roles import Roles
from ambiset.data.sample import Needs
from ambiset.data.source import DEFAULT_MISSING_VALUES, CellOptions
from ambiset.data.table import RowLocator
from ambiset.errors import DataError, format_names
from ambiset.numerics.arrays import Array

_AMBIGUOUS_CLASSES = ("None", "?")


@dataclass(frozen=True)
class ParsedTable:
    """The typed columns of a table. A cell is missing only where the task or imputation allows."""

    locator: RowLocator
    options: CellOptions
    roles: Roles
    features: FeatureTable
    """Named as in the model, or as in `data` if this is the reference."""
    special: Mapping[str, Column]
    """By role, without `id`."""
    tags: Mapping[str, pl.Series]
    sequence: Array
    """Each row's index among the selected rows, before any was dropped for a missing cell."""
    file_row_count: int
    dropped_count: int = 0
    note: str | None = None
    """For the user, if most rows were dropped."""
    all_times: Array | None = None
    """The `time` of every selected row, which `sequence` indexes."""

    @property
    def weights(self) -> Array:
        """`counts`, or else masses with a mean of 1."""
        if "counts" in self.special:
            return np.asarray(self.special["counts"])
        if "weights" not in self.special:
            return np.ones(len(self.sequence))
        weights = np.asarray(self.special["weights"])
        weights = weights / weights.max()  # the sum cannot overflow
        return np.asarray(weights / weights.mean())

    def take(self, indices: Array) -> ParsedTable:
        return replace(
            self,
            locator=self.locator.take(indices),
            features=self.features.take(indices),
            special={role: column[indices] for role, column in self.special.items()},
            tags={name: column.gather(indices) for name, column in self.tags.items()},
            sequence=self.sequence[indices],
        )


def parse_table(
    parser: ColumnParser,
    roles: Roles,
    needs: Needs,
    names: Sequence[str],
    types: Mapping[str, ColumnType],
    file_row_count: int,
) -> ParsedTable:
    """Parse `roles.features` as `names`. Those with no entry in `types` are numbers."""
    others: dict[str, Column] = {}
    numeric_names = roles.features
    if types:
        numeric_names = []
        known_levels = needs.encoding.levels if needs.encoding else {}
        for name, table_name in zip(names, roles.features, strict=True):
            if types.get(name, "number") == "number":
                numeric_names.append(table_name)
            elif types[name] == "text":
                others[name] = parser.parse_labels(table_name, known_levels.get(name, ()))
            else:
                others[name] = parser.parse_dates(table_name, is_local=True)
    table = ParsedTable(
        parser.table.locator,
        parser.options,
        roles,
        FeatureTable(tuple(names), _parse_matrix(parser, numeric_names), others),
        {
            role: _parse_special(parser, role, name, needs)
            for role, name in roles.special.items()
            if role != "id"
        },
        {n: parser.get_tag(n) for role, n in roles.special.items() if role in ("id", "time")},
        np.arange(parser.table.row_count),
        file_row_count,
    )
    if "time" in table.special:
        table = replace(table, all_times=np.asarray(table.special["time"]))
    return _handle_missing_cells(table, numeric_names, needs)


def _parse_matrix(parser: ColumnParser, names: list[str]) -> Array:
    table = parser.table
    if names and names == table.block_names:
        return parser.mask_missing(table.block)
    if names and all(name in table.block_indices for name in names):
        return parser.mask_missing(table.block[:, [table.block_indices[name] for name in names]])
    transposed = np.empty((len(names), table.row_count))
    for index, name in enumerate(names):
        transposed[index] = parser.parse_numbers(name)
    return transposed.T


def _parse_special(parser: ColumnParser, role: str, name: str, needs: Needs) -> Column:
    if role == "time":
        return parser.parse_times(name)
    if role == "target" and needs.target in ("class", "classes"):
        return _parse_classes(parser, name, needs)
    if role in ("group", "cluster", *needs.labels):
        return parser.parse_labels(name)
    numbers = parser.parse_numbers(name)
    if role == "exposure" and (numbers <= 0).any():
        index = int((numbers <= 0).argmax())
        cause = f"expected an exposure > 0, got {numbers[index]:g}"
        raise parser.table.locator.make_cell_error(
            index, name, cause, "leave the row out with `where`"
        )
    return numbers


def _parse_classes(parser: ColumnParser, name: str, needs: Needs) -> Labels:
    known_classes = [str(label) for label in needs.encoding.classes] if needs.encoding else []
    labels = parser.parse_labels(name, known_classes)
    if parser.options.missing_values == DEFAULT_MISSING_VALUES:
        for label in _AMBIGUOUS_CLASSES:
            if label in labels.levels and label not in known_classes:
                raise parser.table.locator.make_cell_error(
                    int((labels.codes == labels.levels.index(label)).argmax()),
                    name,
                    f"'{label}' could be a class or a missing label",
                    f"set `missing_values: ['{label}']` if it is missing, or "
                    "`missing_values: [NA]` if it is a class",
                )
    return labels


def _handle_missing_cells(
    table: ParsedTable, numeric_names: list[str], needs: Needs
) -> ParsedTable:
    """Drop or refuse the rows with a missing cell that nothing later will fill."""
    numbers, policy = table.features.numbers, table.options.missing
    # A column's sum is finite only if each cell is, and costs far less than a mask.
    with np.errstate(all="ignore"):
        nonfinite_indices = np.flatnonzero(~np.isfinite(np.ones(numbers.shape[0]) @ numbers))
    features: dict[str, Column] = {
        numeric_names[index]: numbers[:, index] for index in nonfinite_indices
    }
    features |= table.features.others
    special = {table.roles.special[role]: column for role, column in table.special.items()}
    for name, column in (features | special).items():
        if not isinstance(column, Labels) and (is_infinite := np.isinf(column)).any():
            raise table.locator.make_cell_error(
                int(is_infinite.argmax()), name, "the value is infinite", "correct the cell"
            )
    is_imputed = _is_imputed(policy, needs)
    if needs.target_is_optional:
        for role in ("target", "time") if is_imputed else ("target",):
            special.pop(table.roles.special.get(role, ""), None)
    required = special if is_imputed or needs.uses_codes else features | special
    masks = {
        name: mask for name, column in required.items() if (mask := find_missing(column)).any()
    }
    if not masks:
        return table
    is_incomplete = np.any(list(masks.values()), axis=0)
    if is_incomplete.all() or policy == "error" or (policy == "impute" and masks.keys() - special):
        raise _make_missing_error(table, masks, needs)
    complete = table.take(np.flatnonzero(~is_incomplete))
    dropped_count, note = int(is_incomplete.sum()), None
    name = max(masks, key=lambda name: masks[name].sum())
    if 2 * dropped_count > len(is_incomplete) and name not in special:
        note = (
            f"Missing cells removed {dropped_count:,} of the {len(is_incomplete):,} rows of "
            f"{table.locator.origin}; '{name}' alone is missing in {masks[name].sum():,}. To keep "
            "more rows, `exclude` that column or fit with `missing: impute`."
        )
    return replace(complete, dropped_count=dropped_count, note=note)


def _is_imputed(policy: str, needs: Needs) -> bool:
    """Return whether missing features will be filled. A model that imputes needs no `missing`."""
    if needs.encoding is None:
        return policy == "impute"
    model_imputes = bool(needs.encoding.preprocessor and needs.encoding.preprocessor.imputes)
    return model_imputes and policy != "drop"


def _make_missing_error(table: ParsedTable, masks: Mapping[str, Array], needs: Needs) -> DataError:
    origin = table.locator.origin
    is_incomplete = np.any(list(masks.values()), axis=0)
    index = int(is_incomplete.argmax())
    name = next(name for name, mask in masks.items() if mask[index])
    imputation_hint = ""
    if needs.accepts_imputation and masks.keys() - table.roles.special.values():
        verb = "fit the model with" if needs.encoding else "set"
        imputation_hint = f", or {verb} `missing: impute` to keep such rows"
    for empty_name in (name for name, mask in masks.items() if mask.all()):
        return DataError(
            f"column '{empty_name}' is missing from row {table.locator.rows[0]} on",
            location=origin,
            hint=f"fill it in or `exclude` it{imputation_hint}",
        )
    if is_incomplete.all():
        return DataError(
            "every row has a missing cell",
            location=origin,
            hint=f"`exclude` one of {format_names(masks)}{imputation_hint}",
        )
    count = f"{is_incomplete.sum():,} of {len(is_incomplete):,} rows"
    hint = f"fill it in, or set `missing: drop` to leave out {count}{imputation_hint}"
    return table.locator.make_cell_error(index, name, "the cell is missing", hint)
