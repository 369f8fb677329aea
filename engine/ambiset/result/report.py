"""A result as one self-contained web page."""

import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib as mpl
import matplotlib.figure
import matplotlib.ticker
import polars as pl
from markupsafe import Markup

from ambiset.result.serialization import to_yaml
from ambiset.result.summary import Summary, format_value
from ambiset.task import Figure

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": "cycler(color=['#1f5fa8', '#d1495b', '#8d99ae', '#2a9d8f', '#e9a03b', "
    "'#7b5ea7', '#8c564b', '#222222'])",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "legend.edgecolor": "#e3e7ee",
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "text.parse_math": False,  # column names may contain $
}


def render_html(
    summary: Summary,
    figures: Sequence[Figure],
    tables: Mapping[str, pl.DataFrame],
    document: Mapping[str, Any],
) -> str:
    """Render the report. `document` is the contents of `result.json`."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["format_value"] = format_value
    template = files("ambiset.result").joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        summary=summary,
        figures=[(figure.title, _render_svg(figure)) for figure in figures],
        tables=tables,
        document=document,
        spec=to_yaml(document["spec"]),
    )


def _render_svg(figure: Figure) -> Markup:
    with mpl.rc_context(_STYLE | {"svg.hashsalt": figure.title}), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # missing glyphs: the browser renders the text
        canvas = matplotlib.figure.Figure(figsize=(7.6, figure.height), layout="constrained")
        figure.draw(canvas.subplots())
        _format_log_ticks(canvas)
        buffer = io.StringIO()
        canvas.savefig(
            buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = buffer.getvalue()
    return Markup(svg[svg.index("<svg") :])  # Matplotlib has escaped the text in it


def _format_log_ticks(canvas: matplotlib.figure.Figure) -> None:
    """Replace the TeX tick labels of logarithmic axes, since `text.parse_math` is off."""
    for axes in canvas.axes:
        for axis in axes.xaxis, axes.yaxis:
            if isinstance(axis.get_major_formatter(), matplotlib.ticker.LogFormatter):
                axis.set_major_formatter("{x:,g}")
                axis.set_minor_formatter(matplotlib.ticker.LogFormatter())
