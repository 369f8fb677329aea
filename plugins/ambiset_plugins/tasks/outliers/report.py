"""The values, summary and figures of `outliers`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ambiset import Answer, Array, Exhibit, Figure, Sample, format_value, is_trimmed
from ambiset_plugins.statistics.outliers.model import OutlierModel
from ambiset_plugins.tasks.trimmed_rows import (
    draw_outlyingness,
    list_trimmed_rows,
    list_trimming_facts,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_ROWS = 15
_LISTED_ROWS_IF_CLEAN = 3
_MAX_LISTED_COLUMNS = 12
_MAX_PLOTTED_COLUMNS = 20


@dataclass(frozen=True)
class OutlierResult:
    sample: Sample
    model: OutlierModel
    outlyingness: Array
    blamed: Array
    """The index of each row's column that is most to blame."""
    kept: Array

    def get_cell(self, row: int, column: int) -> str | float | None:
        value, levels = self.sample.x[row, column], self.sample.encoding.levels
        if np.isnan(value):
            return None
        name = self.sample.features[column]
        return levels[name][int(value)] if name in levels else float(value)

    @cached_property
    def worst_rows(self) -> Array:
        """The indices of the rows that the summary lists, the worst first."""
        count = min(int(is_trimmed(self.kept).sum()), _MAX_LISTED_ROWS) or _LISTED_ROWS_IF_CLEAN
        return np.argsort(-self.outlyingness, kind="stable")[:count]

    @cached_property
    def attribution_counts(self) -> dict[str, int]:
        """For each column that is blamed in a trimmed row, the number of those rows."""
        counts = np.bincount(self.blamed[is_trimmed(self.kept)])
        order = np.argsort(-counts, kind="stable")
        return {self.sample.features[j]: int(counts[j]) for j in order if counts[j]}


def build_answer(result: OutlierResult, level_values: dict[str, Any]) -> Answer:
    sample = result.sample
    values = level_values | {
        "trimmed_rows": list_trimmed_rows(sample, result.kept),
        "cutoff": result.model.cutoff,
        "blamed_columns": result.attribution_counts,
        "model": asdict(result.model),
        "rows_used": len(sample.rows),
        "rows_dropped": sample.rows_dropped,
    }
    facts = [*list_trimming_facts(values), ("cutoff of outlyingness", result.model.cutoff)]
    label = "outlyingness (normal s.d.)"
    draw_rows = partial(draw_outlyingness, sample.rows, result.outlyingness, result.kept, label)
    figures = [Figure("Outlyingness of each row", draw_rows)]
    if len(counts := result.attribution_counts) > 1:
        height = 2.5 + 0.15 * min(len(counts), _MAX_PLOTTED_COLUMNS)
        figures.append(Figure("The columns to blame", partial(_draw_attributions, counts), height))
    exhibits: list[Exhibit | Callable[[], Exhibit]] = [
        partial(_build_worst_cells, result),
        Exhibit(facts),
        partial(_build_worst_rows, result),
    ]
    return Answer(
        _format_headline(result, values),
        values,
        exhibits=exhibits,
        tables={"rows": partial(_build_row_table, result)},
        figures=figures,
        guarantee="local",
    )


def _format_headline(result: OutlierResult, values: dict[str, Any]) -> str:
    count, row_count = len(values["trimmed_rows"]), len(result.kept)
    if not count:
        return f"None of the {row_count:,} rows is set aside as an outlier."
    row = int(result.outlyingness.argmax())
    column = int(result.blamed[row])
    return (
        f"{count:,} of {row_count:,} rows ({100 * values['level']:.2g}%) "
        f"{'is set aside as an outlier' if count == 1 else 'are set aside as outliers'}. The most "
        f"outlying is row {result.sample.rows[row]}, where "
        f"{format_value(result.sample.features[column])} is "
        f"{format_value(result.get_cell(row, column)) or 'missing'}."
    )


def _build_row_table(result: OutlierResult) -> pl.DataFrame:
    """`value` is a number if every column is numeric, and otherwise text."""
    sample, blamed = result.sample, result.blamed
    cells = sample.x[np.arange(len(blamed)), blamed]
    values = pl.Series(cells, nan_to_null=True)
    if sample.encoding.levels:
        values = values.cast(pl.String).str.strip_suffix(".0")
    for name, levels in sample.encoding.levels.items():
        rows = np.flatnonzero((blamed == sample.features.index(name)) & ~np.isnan(cells))
        if len(rows):
            values.scatter(rows, pl.Series(levels).gather(cells[rows].astype(int)))
    return sample.table(
        {
            "kept": result.kept,
            "outlyingness": result.outlyingness,
            "column": pl.Series(sample.features).gather(blamed),
            "value": values,
        }
    )


def _find_typical_value(sample: Sample, column: int) -> str | float | None:
    """Return the column's median, or its most common level."""
    values = sample.x[:, column][~np.isnan(sample.x[:, column])]
    if not len(values):
        return None
    levels = sample.encoding.levels.get(sample.features[column])
    return levels[np.bincount(values.astype(int)).argmax()] if levels else float(np.median(values))


def _build_worst_cells(result: OutlierResult) -> Exhibit:
    sample, rows = result.sample, []
    typical = {j: _find_typical_value(sample, j) for j in set(result.blamed[result.worst_rows])}
    for row in result.worst_rows.tolist():
        column = result.blamed[row]
        cell = sample.features[column], result.get_cell(row, column), typical[column]
        tags = [tag[row] for tag in sample.tags.values()]
        rows.append((str(sample.rows[row]), *tags, result.outlyingness[row], *cell))
    header = "row", *sample.tags, "outlyingness", "column to blame", "value", "typical value"
    return Exhibit(rows, header, "The most outlying rows")


def _build_worst_rows(result: OutlierResult) -> Exhibit:
    """List the blamed columns of the worst rows, and as many others as fit."""
    sample = result.sample
    preferred = dict.fromkeys([*result.blamed[result.worst_rows], *range(len(sample.features))])
    columns = sorted(list(preferred)[:_MAX_LISTED_COLUMNS])
    rows = [
        (str(sample.rows[row]), *(result.get_cell(row, column) for column in columns))
        for row in result.worst_rows
    ]
    header = "row", *(sample.features[column] for column in columns)
    return Exhibit(rows, header, "Values of the most outlying rows", follows_figures=True)


def _draw_attributions(counts: dict[str, int], axes: Axes) -> None:
    names = list(counts)[:_MAX_PLOTTED_COLUMNS]
    axes.barh(range(len(names)), [counts[name] for name in names], color="C1")
    axes.set_yticks(range(len(names)), [format_value(name)[:40] for name in names])
    axes.invert_yaxis()
    axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("number of rows set aside")
