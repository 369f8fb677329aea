"""The spec that `ambiset init TASK --data FILE` writes for each built-in task."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ambiset import ColumnOverview, Commented, TableOverview, format_names

Entries = dict[str, Any]

_MAX_GROUP_COUNT = 20
_MIN_GROUP_ROWS = 5
_MAX_PRODUCT_COUNT = 10
_NEWSVENDOR_NAMES = ("unit_price", "unit_cost", "order")
_MIN_ROWS_PER_SLOPE = 10
_MAX_CORRELATION = 0.9999
"""A column that the earlier ones predict this well is collinear with them."""


def _is_binary(column: ColumnOverview) -> bool:
    return column.distinct_count == 2


def _is_measurement(column: ColumnOverview) -> bool:
    return column.kind == "number" and column.distinct_count > _MAX_GROUP_COUNT


def _is_number(column: ColumnOverview) -> bool:
    return column.kind == "number"


def _is_grouping(column: ColumnOverview) -> bool:
    counts = column.level_counts.values()
    return 2 <= len(counts) <= _MAX_GROUP_COUNT and min(counts) >= _MIN_GROUP_ROWS


def _select_grouping(table: TableOverview, other: ColumnOverview | None) -> ColumnOverview | None:
    """Return a column of few groups other than `other`: text if there is one, and the coarsest."""
    columns = [c for c in table.list_features() if _is_grouping(c) and c is not other]
    return min(columns, key=lambda c: (c.kind != "text", c.distinct_count), default=None)


def _list_numbers(table: TableOverview) -> list[ColumnOverview]:
    if columns := table.list_features("number"):
        return columns
    raise table.make_error("a numeric column")


def _select_independent(
    table: TableOverview, columns: Sequence[ColumnOverview], target: ColumnOverview | None = None
) -> list[ColumnOverview]:
    """Return as many numeric columns as the rows can support, with none collinear with others."""
    required = [target] if target else []
    columns = table.drop_incomplete_columns([c for c in columns if c is not target], required)
    is_complete = ~np.any([column.is_missing for column in (*columns, *required)], axis=0)
    row_count = int(is_complete.sum())
    basis, selected = np.full((row_count, 1), max(row_count, 1) ** -0.5), list[ColumnOverview]()
    for column in columns:
        assert column.numbers is not None
        centered = column.numbers[is_complete] - column.numbers[is_complete].mean()
        residual = centered - basis @ (basis.T @ centered)
        is_below_limit = len(selected) < max(row_count // _MIN_ROWS_PER_SLOPE, 1)
        if is_below_limit and residual @ residual > (1 - _MAX_CORRELATION**2) * (
            centered @ centered
        ):
            basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
            selected.append(column)
    if not selected:
        raise table.make_error("a numeric column that can be a feature")
    return selected


def _suggest_fit(
    table: TableOverview,
    target: ColumnOverview | None = None,
    features: Sequence[ColumnOverview] | None = None,
) -> Entries:
    target = target or table.select_target()
    features = table.list_features() if features is None else features
    entries: Entries = {"task": "fit", "data": table.build_data_entry(features, "impute", target)}
    if any(column.kind == "text" and column is not target for column in features):
        entries["transforms"] = Commented(
            ["rare_levels"], "pools rare levels, and accepts new ones"
        )
    return entries | {
        "loss": _suggest_loss(target),
        "ambiguity": Commented("wasserstein", "or trimming, if some rows may be wrong"),
    }


def _suggest_loss(target: ColumnOverview) -> str:
    if _is_binary(target):
        return "logistic"
    return "squared" if _is_number(target) else "multinomial"


def _add_training_step(table: TableOverview, training: Entries, entries: Entries) -> Entries:
    """Return `steps` that fit a model, and then pass it to the task of `entries`."""
    model = Commented({"step": "train"}, "or the path of a stored result.json")
    data = {key: training["data"][key] for key in ("id", "time") if key in training["data"]}
    path = Commented(table.path, "replace this with rows that the model has not seen")
    data = {"path": path, **data, "missing": "impute"}
    task = entries["task"] | {"model": model}
    return {"steps": {"train": training, task["type"]: entries | {"task": task, "data": data}}}


def _select_scalar_target(table: TableOverview) -> ColumnOverview:
    return table.select_column(
        "a numeric or two-class column", lambda column: _is_number(column) or _is_binary(column)
    )


def _suggest_predict(table: TableOverview) -> Entries:
    return _add_training_step(table, _suggest_fit(table), {"task": {"type": "predict"}})


def _suggest_worst_case(table: TableOverview) -> Entries:
    if len(table.list_features()) < 2:
        raise table.make_error("a feature besides the target")
    radius = Commented(0.1, "how far rows move, in standard deviations")
    entries = {
        "task": {"type": "worst_case"},
        "ambiguity": {"type": "wasserstein", "radius": radius},
    }
    return _add_training_step(table, _suggest_fit(table, _select_scalar_target(table)), entries)


def _suggest_risk_bound(table: TableOverview) -> Entries:
    target = table.select_column("a two-class or numeric column", _is_binary, _is_number)
    return _add_training_step(table, _suggest_fit(table, target), {"task": {"type": "risk_bound"}})


def _suggest_fairness_test(table: TableOverview) -> Entries:
    target = table.select_column("a column of two classes", _is_binary)
    if (sensitive := _select_grouping(table, target)) is None:
        raise table.make_error("a column of groups besides the target")
    features = [column for column in table.list_features() if column is not sensitive]
    task = {"type": "fairness_test", "sensitive": Commented(sensitive.name, "a guess: the groups")}
    criterion = Commented("demographic_parity", "or equal_opportunity, equalized_odds")
    entries = {"task": task | {"criterion": criterion}}
    return _add_training_step(table, _suggest_fit(table, target, features), entries)


def _select_inference_target(table: TableOverview) -> ColumnOverview:
    description = "a numeric or two-class column"
    return table.select_column(description, _is_measurement, _is_number, _is_binary)


def _suggest_confidence_region(table: TableOverview) -> Entries:
    target = _select_inference_target(table)
    features = _select_independent(table, _list_numbers(table), target)
    data = table.build_data_entry(features, target=target)
    return {"task": "confidence_region", "data": data, "loss": _suggest_loss(target)}


def _suggest_profile_test(table: TableOverview) -> Entries:
    target = _select_inference_target(table)
    name = _select_independent(table, _list_numbers(table), target)[0].name
    hypothesis = Commented({name: 0}, "the slopes to test; the others are free")
    task = {"type": "profile_test", "coefficients": hypothesis}
    return _suggest_confidence_region(table) | {"task": task}


def _suggest_two_samples(
    table: TableOverview, features: Sequence[ColumnOverview], missing: str | None
) -> Entries:
    """Without `--reference`, compare the table's two largest groups, or the table with itself."""
    group = None if table.reference_path or len(features) < 2 else _select_grouping(table, None)
    data = table.build_data_entry(features, missing, others=[group] if group else [])
    placeholder = Commented(table.path, "a placeholder: name the table to compare with")
    reference: Entries = {"path": table.reference_path or placeholder}
    if "categorical" in data:
        reference["categorical"] = data["categorical"]
    if missing:
        reference["missing"] = missing
    if group:
        largest, second, *_ = group.level_counts
        data["where"], reference["where"] = {group.name: second}, {group.name: largest}
    return {"data": data, "reference": reference}


def _suggest_distance(table: TableOverview) -> Entries:
    cost = Commented({"scale": "standard"}, "so that no column dominates by its units")
    samples = _suggest_two_samples(table, _list_numbers(table), "drop")
    return {"task": "distance", **samples, "cost": cost}


def _suggest_claim() -> Commented:
    return Commented({"type": "trimming", "level": 0.05}, "the claim: at most 5% of rows differ")


def _suggest_similarity_test(table: TableOverview) -> Entries:
    samples = _suggest_two_samples(table, table.list_features(), None)
    return {"task": "similarity_test", **samples, "ambiguity": _suggest_claim()}


def _suggest_validate_model(table: TableOverview) -> Entries:
    column = table.select_column("a numeric column", _is_measurement, _is_number)
    return {
        "task": "validate_model",
        "data": table.build_data_entry([column]),
        "reference": Commented({"distribution": "normal"}, "its parameters are estimated"),
        "ambiguity": _suggest_claim(),
    }


def _suggest_align(table: TableOverview) -> Entries:
    column = table.select_column("a numeric column", _is_measurement, _is_number)
    if (group := _select_grouping(table, column)) is None:
        raise table.make_error("a column of groups")
    data = table.build_data_entry([column], others=[group])
    return {"task": "align", "data": data | {"group": Commented(group.name, "a guess")}}


def _suggest_portfolio(table: TableOverview) -> Entries:
    columns = [column for column in _list_numbers(table) if not _is_binary(column)]
    minima = {column: np.nanmin(np.asarray(column.numbers)) for column in columns}
    candidates = {
        "returns": [column for column in columns if -1 <= minima[column] < 0],
        "prices": [column for column in columns if minima[column] > 0],
        "percentages": [column for column in columns if -100 <= minima[column] < 0],
    }
    if 2 * len(candidates["returns"]) >= len(candidates["percentages"]):
        del candidates["percentages"]
    kind, assets = max(candidates.items(), key=lambda item: len(item[1]))
    if len(assets) < 2:
        raise table.make_error("two columns of prices or of returns")
    return {
        "task": {
            "type": "portfolio",
            "input": Commented(kind, "a guess: prices, returns or percentages"),
        },
        "data": table.build_data_entry(assets),
        "ambiguity": "wasserstein",
    }


def _suggest_optimize(table: TableOverview) -> Entries:
    columns = table.drop_incomplete_columns(_list_numbers(table))[:_MAX_PRODUCT_COUNT]
    taken = {column.name.casefold() for column in columns}
    price, cost, order = (f"{name}_" if name in taken else name for name in _NEWSVENDOR_NAMES)
    task = {
        "type": "optimize",
        "parameters": Commented({price: 3, cost: 1}, "placeholders; or {column: number} for each"),
        "variables": {order: {"size": "x", "min": 0}},
    }
    expression = f"sum({cost} * {order} - {price} * minimum({order}, x))"
    comment = f"a newsvendor: x is one row of {format_names([c.name for c in columns])}"
    return {
        "task": task,
        "data": table.build_data_entry(columns),
        "loss": {"type": "formula", "expression": Commented(expression, comment)},
        "ambiguity": "wasserstein",
    }


def _suggest_covariance(table: TableOverview) -> Entries:
    columns = [column for column in table.list_features() if _is_measurement(column)]
    features = _select_independent(table, columns or _list_numbers(table))
    ambiguity = Commented("trimming", "or wasserstein, to shrink the precision matrix")
    return {"task": "covariance", "data": table.build_data_entry(features), "ambiguity": ambiguity}


def _suggest_outliers(table: TableOverview) -> Entries:
    return {"task": "outliers", "data": table.build_data_entry(missing=None)}


def _suggest_cluster(table: TableOverview) -> Entries:
    task = {"type": "cluster", "clusters": Commented("auto", "or a number")}
    return {"task": task, "data": table.build_data_entry(_list_numbers(table))}


SUGGESTIONS: dict[str, Callable[[TableOverview], Entries]] = {
    "align": _suggest_align,
    "cluster": _suggest_cluster,
    "confidence_region": _suggest_confidence_region,
    "covariance": _suggest_covariance,
    "distance": _suggest_distance,
    "fairness_test": _suggest_fairness_test,
    "fit": _suggest_fit,
    "optimize": _suggest_optimize,
    "outliers": _suggest_outliers,
    "portfolio": _suggest_portfolio,
    "predict": _suggest_predict,
    "profile_test": _suggest_profile_test,
    "risk_bound": _suggest_risk_bound,
    "similarity_test": _suggest_similarity_test,
    "validate_model": _suggest_validate_model,
    "worst_case": _suggest_worst_case,
}
