"""How a task presents the rows that it trimmed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import Array, Sample, format_value, is_trimmed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_ROWS = 20_000
_ALWAYS_PLOTTED_OUTLIERS = 1000


def list_trimmed_rows(sample: Sample, kept: Array) -> Array:
    """Return the sorted numbers, in the file, of the rows that count as trimmed."""
    return np.sort(sample.rows[is_trimmed(kept)])


def list_trimming_facts(values: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return the summary's lines for `level` and `trimmed_rows`; none without a trimming."""
    if "level_reason" not in values:
        return []
    rows = values["trimmed_rows"]
    numbers = f"row {'numbers' if len(rows) > 1 else 'number'} {format_value(rows)}"
    return [
        ("level", f"{format_value(values['level'])} ({values['level_reason']})"),
        ("rows set aside", f"{len(rows):,} ({numbers})" if len(rows) else "none"),
    ]


def select_plotted_rows(outlyingness: Array) -> Array:
    """Return a mask of evenly spaced rows and of the most outlying, few enough to draw."""
    row_count = len(outlyingness)
    is_plotted = np.arange(row_count) % (1 + row_count // _MAX_PLOTTED_ROWS) == 0
    return np.asarray(
        is_plotted | (outlyingness > np.sort(outlyingness)[-_ALWAYS_PLOTTED_OUTLIERS:][0])
    )


def get_marker_style(row_count: int) -> dict[str, Any]:
    return {"s": 14 if row_count < 2000 else 3, "linewidths": 0, "rasterized": row_count > 500}


def add_legend(axes: Axes) -> None:
    """Put the legend above the axes, where its markers cannot be mistaken for rows."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)


def draw_outlyingness(
    rows: Array, outlyingness: Array, kept: Array, label: str, axes: Axes
) -> None:
    """Draw each row's `outlyingness`, which `label` names, against its number."""
    trimmed, is_plotted = is_trimmed(kept), select_plotted_rows(outlyingness)
    style = get_marker_style(len(rows))
    mask = is_plotted & ~trimmed
    axes.scatter(rows[mask], outlyingness[mask], color="C0", label="kept", **style)
    if trimmed.any():
        mask = is_plotted & trimmed
        axes.scatter(rows[mask], outlyingness[mask], color="C1", label="set aside", **style)
        add_legend(axes)
    if outlyingness.max() > 100:
        axes.set_yscale("symlog", linthresh=3)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="row", ylabel=label)
