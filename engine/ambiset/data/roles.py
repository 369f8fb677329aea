"""Assign a role to each column of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ambiset.data.column_parser import ColumnParser
from ambiset.data.sample import Needs
from ambiset.data.source import Source
from ambiset.data.table import Table
from ambiset.errors import DataError, SpecError, format_names

_ROLES = ("weights", "counts", "id", "time", "group", "cluster", "exposure")


@dataclass(frozen=True)
class Roles:
    """Columns, by their names in the table."""

    features: list[str]
    categorical: set[str]
    special: dict[str, str]
    """By role: `target`, one of `_ROLES`, or a task's own key."""


def assign_roles(
    table: Table, source: Source, needs: Needs, key: str, features: Sequence[str] | None = None
) -> Roles:
    """Resolve the names in `source`, which is the spec's `key`.

    `features` are those of a stored model, or of `data` when this table is the `reference`.
    """
    special = {
        role: table.resolve_name(name, f"{key}.{role}")
        for role in _ROLES
        if (name := getattr(source, role))
    }
    for role, name in {**needs.numbers, **needs.labels}.items():
        special[role] = table.resolve_name(name, role)
    target = source.target or (needs.encoding.target if needs.encoding else None)
    if target and (source.target or not needs.target_is_optional or table.find_name(target)):
        special["target"] = table.resolve_name(target, f"{key}.target")
    excluded = {table.resolve_name(name, f"{key}.exclude") for name in source.exclude}
    listed = [table.resolve_name(name, f"{key}.features") for name in source.features or ()]

    if features is not None:
        owner = "the model" if needs.encoding else "`data`"
        selected = [table.resolve_name(name, f"a feature of {owner}") for name in features]
        if excluded & set(selected) or (listed and set(listed) != set(selected)):
            raise SpecError(
                f"the features are those of {owner}: {format_names(features)}",
                f"{key}.{'features' if listed else 'exclude'}",
            )
    elif needs.features == "none":
        selected = []
    elif source.features is not None:
        selected = list(dict.fromkeys(listed))
        for role, name in special.items():
            if name in selected and role not in ("id", "time"):
                raise SpecError(
                    f"'{name}' cannot be both a feature and `{role}`", f"{key}.features"
                )
    else:
        # A column that `where` pins to one value is constant in the selected rows.
        pinned = [
            k for k, kept in source.where.items() if isinstance(kept, list) and len(kept) == 1
        ]
        used = {*special.values(), *excluded, *map(table.find_name, pinned)}
        selected = [name for name in table.names if name not in used]
    categorical = {table.resolve_name(name, f"{key}.categorical") for name in source.categorical}
    return Roles(selected, categorical, special)


def infer_time_role(parser: ColumnParser, roles: Roles) -> Roles:
    """Give the role `time`, if it is free, to the index, `id` or unused column that holds dates."""
    if "time" in roles.special:
        return roles
    used = {*roles.features, *(name for role, name in roles.special.items() if role != "id")}
    names = [
        name for name in parser.table.series if name not in used and parser.is_time_index(name)
    ]
    if not names:
        return roles
    orders = [np.argsort(parser.parse_times(name), kind="stable") for name in names]
    if any(not np.array_equal(order, orders[0]) for order in orders):
        raise DataError(
            f"the dates in {format_names(names)} give different row orders",
            location=parser.table.origin,
            hint="name one column as `time`",
        )
    return replace(roles, special=roles.special | {"time": names[0]})


def find_extra_columns(
    data_table: Table, reference_table: Table, data: Source, reference: Source
) -> tuple[str, ...]:
    """Return the reference's columns that the data lacks and that no key leaves out."""
    if data.features is not None or reference.features is not None:
        return ()
    candidates = assign_roles(reference_table, reference, Needs(), "reference").features
    excluded = set(map(reference_table.find_name, data.exclude))
    return tuple(
        name for name in candidates if name not in excluded and data_table.find_name(name) is None
    )
