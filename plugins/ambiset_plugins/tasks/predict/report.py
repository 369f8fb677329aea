"""The headline, summary tables and figures of `predict`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import Exhibit, Figure, format_value
from ambiset_plugins.tasks.predict.results import Predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_ROWS = 20_000
_MAX_LABELLED_CLASSES = 30
_PREVIEW_ROW_COUNT = 5
_HISTOGRAM_BIN_COUNT = 40


def format_headline(predictions: Predictions, values: dict[str, Any]) -> str:
    sample = predictions.sample
    headline = f"Predicted {sample.target or 'the target'} for {len(sample.rows):,} rows"
    if not values:
        return f"{headline}."
    key, label = ("accuracy", "accuracy") if predictions.loss.is_margin else ("rmse", "RMSE")
    return (
        f"{headline}: the {label} is {format_value(values[key])}, against "
        f"{format_value(values['constant'][key])} for a constant prediction."
    )


def build_exhibits(
    predictions: Predictions, values: dict[str, Any]
) -> list[Exhibit | Callable[[], Exhibit]]:
    preview = partial(_build_preview, predictions)
    if not values:
        return [preview]
    rows = [
        (key.replace("_", " "), values[key], "" if constant is None else constant)
        for key, constant in values["constant"].items()
        if values[key] is not None
    ]
    header = (f"score on {values['rows_scored']:,} rows", "model", "constant")
    return [Exhibit(rows, header), preview]


def build_figures(predictions: Predictions) -> list[Figure]:
    has_targets = predictions.is_scored.any()
    if predictions.model.family == "multiclass":
        figure = Figure("Predicted against actual", partial(_draw_confusion, predictions))
        return [figure] if has_targets else []
    if has_targets and not predictions.loss.is_margin:
        return [Figure("Predicted against actual", partial(_draw_scatter, predictions))]
    return [Figure("Scores", partial(_draw_histogram, predictions))]


def _build_preview(predictions: Predictions) -> Exhibit:
    head = predictions.build_table().head(_PREVIEW_ROW_COUNT)
    return Exhibit(head.rows(), head.columns)


def _draw_scatter(predictions: Predictions, axes: Axes) -> None:
    sample, predicted = predictions.sample, predictions.predicted
    assert sample.y is not None
    rows = slice(None, None, 1 + len(predicted) // _MAX_PLOTTED_ROWS)
    axes.axline((predicted.mean(),) * 2, slope=1, color="C2", linewidth=0.8)
    axes.scatter(predicted[rows], sample.y[rows], s=8, alpha=0.6, linewidths=0, rasterized=True)
    axes.set(xlabel="predicted", ylabel=f"actual {format_value(sample.target)}")


def _draw_histogram(predictions: Predictions, axes: Axes) -> None:
    sample, is_classifier = predictions.sample, predictions.loss.is_margin
    values = predictions.scores if is_classifier else predictions.predicted
    edges = np.histogram_bin_edges(values, _HISTOGRAM_BIN_COUNT).tolist()
    if predictions.is_scored.any():
        positive = format_value(sample.encoding.positive)
        for sign, label in ((1, f"is {positive}"), (-1, f"is not {positive}")):
            axes.hist(values[sample.y == sign], edges, alpha=0.6, label=label)
        axes.legend()
    else:
        axes.hist(values, edges)
    axes.set(xlabel="score" if is_classifier else "prediction", ylabel="rows")


def _draw_confusion(predictions: Predictions, axes: Axes) -> None:
    sample, rows = predictions.sample, predictions.is_scored
    assert sample.y is not None
    labels = [format_value(label)[:20] for label in sample.encoding.classes]
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (sample.y[rows].astype(int), predictions.predicted[rows]), 1)
    axes.figure.colorbar(axes.imshow(counts, cmap="Blues"), ax=axes, label="rows")
    if len(labels) <= _MAX_LABELLED_CLASSES:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
        axes.set_yticks(range(len(labels)), labels)
    axes.grid(False)
    axes.set(xlabel="predicted", ylabel=f"actual {format_value(sample.target)}")
