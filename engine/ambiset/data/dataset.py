"""From tables to samples that share their features, and to training and held-out splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ambiset.data import filtering
from ambiset.data.column_parser import ColumnParser
from ambiset.data.columns import ColumnType, FeatureTable, Labels
from ambiset.data.encoder import build_sample, check_levels, fit_encoding
from ambiset.data.encoding import Encoding
from ambiset.data.parsed_table import ParsedTable, parse_table
from ambiset.data.parsing import parse_number
from ambiset.data.roles import Roles, assign_roles, find_extra_columns, infer_time_role
from ambiset.data.sample import Needs, Sample
from ambiset.data.source import Source
from ambiset.data.table import Table
from ambiset.data.transform import Transform
from ambiset.errors import DataError, SpecError
from ambiset.numerics.arrays import Array


@dataclass(frozen=True)
class Dataset:
    """The samples of a run, and the parsed data that the first one came from."""

    samples: list[Sample]
    """The data, and then the reference if it is a table."""
    parser: ColumnParser
    parsed: ParsedTable
    needs: Needs
    transforms: Sequence[Transform]
    notes: Sequence[str]

    def split(self, training_indices: Array, held_out_indices: Array) -> tuple[Sample, Sample]:
        """Return the two samples, with an encoding that is fitted on the training rows alone.

        The integer indices refer to `samples[0]`. A held-out level that the training rows lack
        gets the indicators of their average level.
        """
        training, held_out = map(self.parsed.take, (training_indices, held_out_indices))
        encoding, transformed = _get_encoding([training], self.needs, self.transforms)
        return (
            build_sample(training, encoding, self.needs, transformed),
            build_sample(held_out, encoding, self.needs, allows_unseen=True),
        )

    def match_rows(self, where: filtering.Conditions, key: str) -> Array:
        """Return a mask of the rows of `samples[0]` that pass `where`, the spec's `key`."""
        return filtering.match_rows(self.parser.take(self.parsed.sequence), where, key)

    def read_labels(self, column: str, key: str) -> Labels:
        """Return any column of the table as Labels, for the rows of `samples[0]`."""
        name = self.parser.table.resolve_name(column, key)
        return self.parser.parse_labels(name)[self.parsed.sequence]


@dataclass(frozen=True)
class TableInput:
    """A table, and the spec's entry for it."""

    key: str
    table: Table
    source: Source


def build_dataset(
    data: TableInput, reference: TableInput | None, needs: Needs, transforms: Sequence[Transform]
) -> Dataset:
    inputs, extra_columns = [(data, needs)], tuple[str, ...]()
    if reference:
        extra_columns = find_extra_columns(
            data.table, reference.table, data.source, reference.source
        )
        reference_needs = Needs(
            features=needs.features,
            uses_codes=needs.uses_codes,
            accepts_imputation=needs.accepts_imputation,
        )
        inputs = [
            (_drop_foreign_exclusions(data, reference.table), needs),
            (reference, reference_needs),
        ]
    names = needs.encoding.source_columns if needs.encoding else None
    selections = []
    for table_input, table_needs in inputs:
        parser, roles = _select_rows(table_input, table_needs, names, transforms)
        parser.cast_text_columns(roles.features)
        selections.append((parser, roles))
        names = tuple(roles.features) if names is None else names
    assert names is not None
    if needs.encoding:
        types = needs.encoding.source_types
    else:
        types = _infer_types(selections, names, needs, transforms)
    tables = [
        parse_table(parser, roles, table_needs, names, types, table_input.table.row_count)
        for (parser, roles), (table_input, table_needs) in zip(selections, inputs, strict=True)
    ]
    encoding, transformed = _get_encoding(tables, needs, transforms)
    if not (needs.encoding or needs.uses_codes):
        check_levels(encoding, tables[0], sum(len(table.sequence) for table in tables))
    samples = [build_sample(table, encoding, needs, transformed) for table in tables]
    if extra_columns:
        samples[-1] = replace(samples[-1], extra_columns=extra_columns)
    notes = [table.note for table in tables if table.note]
    return Dataset(samples, selections[0][0], tables[0], needs, transforms, notes)


def _get_encoding(
    tables: Sequence[ParsedTable], needs: Needs, transforms: Sequence[Transform]
) -> tuple[Encoding, FeatureTable | None]:
    return (needs.encoding, None) if needs.encoding else fit_encoding(tables, needs, transforms)


def _drop_foreign_exclusions(data: TableInput, reference: Table) -> TableInput:
    """Remove from `data.exclude` the names that only the reference has."""
    exclude = tuple(
        name
        for name in data.source.exclude
        if data.table.find_name(name) or not reference.find_name(name)
    )
    return replace(data, source=data.source.model_copy(update={"exclude": exclude}))


def _select_rows(
    table_input: TableInput,
    needs: Needs,
    features: Sequence[str] | None,
    transforms: Sequence[Transform],
) -> tuple[ColumnParser, Roles]:
    """Assign roles, and keep the rows that pass `where` and have mass, in the order of `time`."""
    key, table, source = table_input.key, table_input.table, table_input.source
    if source.missing == "impute" and not needs.accepts_imputation:
        raise SpecError(
            "this task cannot impute missing cells", f"{key}.missing", hint="use `drop`"
        )
    if table.is_sparse and not _can_stay_sparse(table, source, needs, transforms):
        table = table.to_dense()
    roles = assign_roles(table, source, needs, key, features)
    if not table.row_count:
        if source.is_given and not source.is_file:
            raise DataError(f"the reader of `{key}` returned no rows", location=table.origin)
        raise DataError(f"{table.origin} has no rows")
    parser = filtering.apply_where(ColumnParser(table, source), source.where, f"{key}.where")
    for role in ("weights", "counts"):
        if role in roles.special:
            parser = filtering.drop_massless_rows(parser, roles.special[role], role)
    roles = infer_time_role(parser, roles) if needs.infers_time else roles
    if time := roles.special.get("time"):
        parser = filtering.sort_by_time(parser, time)
        is_requested = features is None and _is_requested("date", transforms, table, time)
        if is_requested and time not in roles.features and parser.infer_type(time) == "date":
            roles = replace(roles, features=[*roles.features, time])
    if not roles.features and needs.features == "required":
        raise DataError(f"{table.origin} has no column left to use as a feature")
    return parser, roles


def _can_stay_sparse(
    table: Table, source: Source, needs: Needs, transforms: Sequence[Transform]
) -> bool:
    """Return whether the task takes a sparse block, and nothing has to rewrite its cells."""
    has_markers = any(parse_number(marker) is not None for marker in source.missing_values)
    is_encoded = needs.encoding and (needs.encoding.preprocessor or needs.encoding.levels)
    is_rewritten = transforms or source.categorical or source.missing == "impute" or is_encoded
    is_finite = bool(np.isfinite(table.block.data).all())
    return needs.accepts_sparse and is_finite and not (has_markers or is_rewritten)


def _infer_types(
    selections: Sequence[tuple[ColumnParser, Roles]],
    names: Sequence[str],
    needs: Needs,
    transforms: Sequence[Transform],
) -> Mapping[str, ColumnType]:
    """Return the features that are text or dates in every table in which they have a value."""
    types: dict[str, ColumnType] = {}
    candidates = {
        index
        for parser, roles in selections
        for index, name in enumerate(roles.features)
        if name in parser.table.series or name in roles.categorical
    }
    for index in sorted(candidates):
        columns = [(parser, roles.features[index]) for parser, roles in selections]
        if any(roles.features[index] in roles.categorical for _, roles in selections):
            types[names[index]] = "text"
            continue
        table, first_name = columns[0][0].table, names[index]
        prefers_text = _is_requested("text", transforms, table, first_name)
        column_types = [parser.infer_type(name, prefers_text) for parser, name in columns]
        if len(set(column_types)) > 1:
            column_types = [
                t
                for t, (parser, name) in zip(column_types, columns, strict=True)
                if not parser.is_empty(name)
            ]
        if set(column_types) == {"text"} or (
            needs.uses_codes and set(column_types) - {"text"} == {"date"}
        ):
            types[names[index]] = "text"
        elif set(column_types) == {"date"} and _is_requested("date", transforms, table, first_name):
            types[names[index]] = "date"
    return types


def _is_requested(
    column_type: ColumnType, transforms: Sequence[Transform], table: Table, name: str
) -> bool:
    """Return whether some transform would take the column `name` if it had `column_type`."""
    return any(
        column_type in transform.column_types
        and (transform.columns is None or name in map(table.find_name, transform.columns))
        for transform in transforms
    )
