"""Present an alignment in the data's units."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import (
    Answer,
    Array,
    Context,
    Exhibit,
    Figure,
    Sample,
    format_names,
    format_value,
    is_trimmed,
)
from ambiset_plugins.statistics.alignment.deformation import DeformationKind
from ambiset_plugins.statistics.alignment.groups import Alignment
from ambiset_plugins.statistics.location_scatter import AffineTransform
from ambiset_plugins.tasks.contamination.base import format_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MARKS = 3000
_MAX_LEGEND_ENTRIES = 8


def report_alignment(
    alignment: Alignment,
    kind: DeformationKind,
    groups: dict[str, Array],
    anchor: str,
    has_trimming: bool,
    context: Context,
) -> Answer:
    """`groups` has the indices of each group's rows, and `anchor` names the unchanged group."""
    sample, scales = context.sample, context.metric.scales
    kept, aligned, parameters = np.empty(len(sample.x)), np.empty_like(sample.x), {}
    for index, (name, rows) in enumerate(groups.items()):
        scaled = alignment.deformations[index]
        transform = AffineTransform(
            scaled.location * scales, scaled.factor * scales[:, None] / scales
        )
        kept[rows], aligned[rows] = alignment.kept[index], transform.standardize(sample.x[rows])
        parameters[name] = _get_parameters(transform, kind)
    values: dict[str, Any] = {}
    if has_trimming:
        values["levels"] = {
            name: round(np.average(1 - kept[rows], weights=sample.mass[rows]), 7)
            for name, rows in groups.items()
        }
        values["level"] = max(values["levels"].values())
        values["trimmed_rows"] = sorted(sample.rows[is_trimmed(kept)].tolist())
    values |= {"before": alignment.misfit_before, "after": alignment.misfit_after}
    values["parameters"] = parameters
    if unmatched := [
        name for name, match in zip(groups, alignment.matches, strict=True) if not match
    ]:
        context.note(
            f"The cap on the level is too low for {format_names(unmatched)} to match the other "
            "groups: there are more outliers than that, or the shapes differ."
        )
    columns = {
        str(context.spec.data.group): sample.roles["data.group"],
        **dict(zip(sample.features, aligned.T, strict=True)),
    }
    return Answer(
        _make_headline(values, kind, anchor),
        values,
        exhibits=[_make_parameter_table(values)],
        tables={"aligned": lambda: sample.table({"kept": kept}, columns)},
        figures=[
            Figure("Before", partial(_draw_groups, sample, sample.x, sample.mass, groups)),
            Figure(
                "After" if kept.all() else "After: the rows kept",
                partial(_draw_groups, sample, aligned, sample.mass * kept, groups),
            ),
        ],
        guarantee="exact" if alignment.is_exact else "local",
    )


def _get_parameters(transform: AffineTransform, kind: DeformationKind) -> dict[str, Any]:
    """Name the parts of x = shift + scale × e, or shift + matrix @ e, for e from the anchor."""
    shift, matrix = transform.location, transform.factor
    if len(shift) == 1:
        return {"shift": shift.item(), "scale": matrix.item()}
    if kind == "affine":
        return {"shift": shift, "matrix": matrix}
    if kind != "rigid":
        return {"shift": shift, "scale": matrix.diagonal()}
    parameters = {"shift": shift, "rotation": matrix}
    if len(shift) == 2:
        sine = np.copysign(np.sqrt(np.abs(matrix[0, 1] * matrix[1, 0])), matrix[1, 0])
        parameters["angle"] = np.degrees(np.arctan2(sine, matrix[0, 0]))
    return parameters


def _make_headline(values: dict[str, Any], kind: DeformationKind, anchor: str) -> str:
    level = values.get("level")
    trimmed = f", with up to {format_percent(level)} of a group set aside" if level else ""
    return (
        f"Aligning {len(values['parameters'])} groups by {kind} takes their misfit from "
        f"{format_value(values['before'])} to {format_value(values['after'])}{trimmed}. "
        f"Parameters are relative to '{anchor}'."
    )


def _make_parameter_table(values: dict[str, Any]) -> Exhibit:
    def format_cell(value: Any) -> Any:
        return "; ".join(map(format_value, value)) if np.ndim(value) == 2 else value

    groups = values["parameters"]
    header = ["group", *next(iter(groups.values()))]
    rows = [[name, *map(format_cell, parameters.values())] for name, parameters in groups.items()]
    if "levels" in values:
        header.append("share set aside")
        rows = [[*row, format_percent(values["levels"][row[0]])] for row in rows]
    return Exhibit(rows, header)


def _draw_groups(
    sample: Sample, x: Array, mass: Array, groups: dict[str, Array], axes: Axes
) -> None:
    """Draw each group's distribution function, or a scatter plot of the first two columns."""
    is_univariate, levels = x.shape[1] == 1, np.linspace(0.002, 0.998, 499)
    for index, (name, rows) in enumerate(groups.items()):
        rows, style = rows[mass[rows] > 0], dict[str, Any](color=f"C{index}", label=name)
        if is_univariate:
            quantiles = np.quantile(x[rows, 0], levels, weights=mass[rows], method="inverted_cdf")
            axes.plot(quantiles, levels, **style)
        else:
            marks = x[rows[:: 1 + len(rows) // _MAX_MARKS]]
            axes.scatter(marks[:, 0], marks[:, 1], 9, alpha=0.65, lw=0, rasterized=True, **style)
    y_label = "share of rows below" if is_univariate else sample.features[1]
    axes.set(xlabel=sample.features[0], ylabel=y_label)
    if len(groups) <= _MAX_LEGEND_ENTRIES:
        axes.legend()
