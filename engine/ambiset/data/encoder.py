"""Fit an Encoding to parsed tables, and encode a parsed table as a Sample."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ambiset.data.columns import Column, FeatureTable, Labels, concatenate_columns, get_column_type
from ambiset.data.encoding import Encoding
from ambiset.data.imputation import MISSING_LEVEL, Imputation
from ambiset.data.parsed_table import ParsedTable
from ambiset.data.parsing import find_ambiguous_levels, match_levels
from ambiset.data.preprocessing import PreprocessorFitter
from ambiset.data.sample import Needs, Sample
from ambiset.data.table import RowLocator
from ambiset.data.transform import Transform
from ambiset.errors import DataError, format_names, suggest_match
from ambiset.numerics.arrays import Array

_MAX_UNCHECKED_LEVELS = 100
_NAMED_ROLES = ("group", "cluster", "exposure")


def fit_encoding(
    tables: Sequence[ParsedTable], needs: Needs, transforms: Sequence[Transform]
) -> tuple[Encoding, FeatureTable | None]:
    """Fit imputation, transforms and levels on the pooled rows of `tables`.

    If one table was transformed, also return its transformed features, for `build_sample`.
    """
    first = tables[0]
    weights = np.concatenate([table.weights for table in tables])
    names, preprocessor, transformed = first.features.names, None, None
    imputes = any(table.options.missing == "impute" for table in tables) and not needs.uses_codes
    if transforms or imputes:
        columns = _pool_columns([table.features.get_columns() for table in tables])
        locator = replace(first.locator, rows=np.concatenate([t.locator.rows for t in tables]))
        target = {first.roles.special[r]: c for r, c in first.special.items() if r == "target"}
        fitter = PreprocessorFitter(columns, target, weights, locator)
        if imputes:
            fitter.add_transform(Imputation(), "data.missing")
        for index, transform in enumerate(transforms):
            fitter.add_transform(transform, f"transforms.{index}", transforms[index + 1 :])
        columns, preprocessor = fitter.columns, fitter.get_preprocessor()
        names = tuple(columns)
        _check_no_dates(columns, first.locator.origin)
        if len(tables) == 1:
            transformed = FeatureTable.from_columns(columns, len(weights))
    else:
        columns = _pool_columns([table.features.others for table in tables])
    labels = {name: column[:] for name, column in columns.items() if isinstance(column, Labels)}
    encoding = Encoding(
        columns=names,
        levels={name: tuple(column.levels) for name, column in labels.items()},
        baseline=needs.baseline,
        target=first.roles.special.get("target"),
        uses_codes=needs.uses_codes,
        level_shares={name: _compute_shares(column, weights) for name, column in labels.items()},
        preprocessor=preprocessor,
    )
    if labels and len(set(encoding.features)) < len(encoding.features):
        duplicate = Counter(encoding.features).most_common(1)[0][0]
        raise DataError(
            f"'{duplicate}' is both a column and an indicator",
            location=first.locator.origin,
            hint="rename it",
        )
    if isinstance(target_labels := first.special.get("target"), Labels):
        positive = _select_positive_class(target_labels, first, needs)
        encoding = replace(encoding, classes=tuple(target_labels.get_values()), positive=positive)
    return encoding, transformed


def check_levels(encoding: Encoding, table: ParsedTable, row_count: int) -> None:
    """Raise DataError for a text column that is an identifier or is spelled inconsistently."""
    transformed = encoding.preprocessor.transformed_columns if encoding.preprocessor else set()
    for name, levels in encoding.levels.items():
        if name in table.roles.categorical:
            continue
        level_count = len(levels)
        if level_count == row_count > 2 or level_count > max(_MAX_UNCHECKED_LEVELS, row_count / 2):
            raise DataError(
                f"column '{name}' has {level_count:,} values in {row_count:,} rows, like an "
                "identifier",
                location=table.locator.origin,
                hint="`exclude` it, make it the `id`, or in a fit use the transform `rare_levels`",
            )
        if name in transformed:  # the transform decides which levels there are
            continue
        if ambiguous := find_ambiguous_levels([k for k in levels if k != MISSING_LEVEL]):
            raise DataError(
                f"column '{name}' has levels that differ only in case or spacing "
                f"({format_names(ambiguous)})",
                location=table.locator.origin,
                hint="spell each one way or, if they differ, list the column under `categorical`",
            )


def build_sample(
    table: ParsedTable,
    encoding: Encoding,
    needs: Needs,
    transformed: FeatureTable | None = None,
    allows_unseen: bool = False,
) -> Sample:
    """Encode `table`. With `allows_unseen`, a new level gets the average level's indicators."""
    features, special = transformed or table.features, dict(table.special)
    target, counts = special.pop("target", None), special.pop("counts", None)
    special.pop("weights", None)
    if encoding.preprocessor and not transformed:
        columns = encoding.preprocessor.transform_columns(
            {k: c for k, c in features.get_columns().items() if k in encoding.source_types},
            table.locator,
        )
        columns = {name: columns[name] for name in encoding.columns}
        features = FeatureTable.from_columns(columns, len(table.sequence))
    if isinstance(target, Labels):
        target = _encode_classes(target, table, encoding, allows_unseen)
    elif target is not None and encoding.preprocessor:
        target = encoding.preprocessor.transform_target(target, table.locator)
    labels = {
        name: _recode_levels(column, name, encoding.levels[name], table.locator, allows_unseen)
        for name, column in features.others.items()
        if isinstance(column, Labels)
    }
    weights = table.weights
    return Sample(
        x=encoding.build_matrix(
            replace(features, others={**features.others, **labels}), needs.accepts_sparse
        ),
        mass=weights / weights.sum(),
        rows=table.locator.rows,
        encoding=encoding,
        y=target,
        counts=None if counts is None else weights,
        is_timed=special.pop("time", None) is not None,
        roles={
            f"data.{role}" if role in _NAMED_ROLES else role: (
                np.array(column.get_values())[column.codes]
                if isinstance(column, Labels)
                else column
            )
            for role, column in special.items()
        },
        tags=table.tags,
        rows_in_file=table.file_row_count,
        rows_dropped=table.dropped_count,
        origin=table.locator.origin,
        sequence=table.sequence,
        all_times=table.all_times,
    )


def _pool_columns(tables: Sequence[Mapping[str, Column]]) -> Mapping[str, Column]:
    if len(tables) == 1:
        return tables[0]
    return {name: concatenate_columns([table[name] for table in tables]) for name in tables[0]}


def _compute_shares(column: Labels, weights: Array) -> tuple[float, ...]:
    totals = column.sum_weights(weights)
    return tuple((totals / totals.sum()).tolist())


def _check_no_dates(columns: Mapping[str, Column], origin: str) -> None:
    for name, column in columns.items():
        if get_column_type(column) == "date":
            raise DataError(
                f"column '{name}' holds dates",
                location=origin,
                hint="give it a role (`time` or `id`), `exclude` it, or add it to `calendar`",
            )


def _select_positive_class(target: Labels, table: ParsedTable, needs: Needs) -> Any:
    given, classes = table.options.positive, target.levels

    def make_error(cause: str, hint: str) -> DataError:
        cause = f"the target '{table.roles.special['target']}' has {cause}"
        return DataError(cause, location=table.locator.origin, hint=hint)

    if not classes:
        return given
    if ambiguous := find_ambiguous_levels(classes):
        cause = f"classes that differ only in case or spacing ({format_names(ambiguous)})"
        raise make_error(cause, "spell each one way")
    if len(classes) == 1 and (needs.is_training or given is None):
        hint = "a classifier needs two" if needs.is_training else "name the `positive` class"
        raise make_error(f"one class, {format_names(classes)}", hint)
    if needs.target == "classes":
        return None
    if given is None and len(classes) > 2:
        raise make_error(
            f"{len(classes)} classes ({format_names(classes)})",
            "use `loss: multinomial`, set `positive` to the one to tell from the rest, or use a "
            "regression loss",
        )
    if given is None:
        return target.get_values()[-1]
    matches = match_levels(given, classes)
    if not matches and len(classes) > 1:
        raise make_error(f"no class '{given}' (data.positive)", suggest_match(given, classes))
    return target.get_values()[matches[0]] if matches else given


def _encode_classes(
    target: Labels, table: ParsedTable, encoding: Encoding, allows_unseen: bool
) -> Array:
    """Return ±1, or with no positive class each row's class index. A missing label is NaN."""
    classes = [str(c).lower() if isinstance(c, bool) else str(c) for c in encoding.classes]
    codes = target.map_to_levels(classes).codes
    is_binary = encoding.positive is not None
    is_unseen = (codes < 0) & (target.codes >= 0)
    if is_unseen.any() and not (allows_unseen and is_binary):
        hint = "leave such rows out with `where`, or fit again"
        name = table.roles.special["target"]
        raise _make_unseen_error(target, is_unseen, name, classes, table.locator, hint)
    if not is_binary:
        return np.where(codes < 0, np.nan, codes)
    signs = [1.0 if label == encoding.positive else -1.0 for label in encoding.classes]
    return np.where(is_unseen, -1.0, np.array([*signs, np.nan])[codes])


def _recode_levels(
    column: Labels, name: str, levels: Sequence[str], locator: RowLocator, allows_unseen: bool
) -> Labels:
    recoded = column.map_to_levels(levels)
    if not allows_unseen and (is_unseen := (recoded.codes < 0) & (column.codes >= 0)).any():
        hint = "fit the model with `transforms: [rare_levels]`, or leave such rows out with `where`"
        raise _make_unseen_error(column, is_unseen, name, levels, locator, hint)
    return recoded


def _make_unseen_error(
    column: Labels,
    is_unseen: Array,
    name: str,
    known: Sequence[str],
    locator: RowLocator,
    hint: str,
) -> DataError:
    index = int(is_unseen.argmax())
    cause = (
        f"the model never saw '{column.levels[column.codes[index]]}', only {format_names(known)}"
    )
    return locator.make_cell_error(index, name, cause, hint)
