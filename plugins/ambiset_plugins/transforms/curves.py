"""Figures of a transformed model's prediction against each source column."""

from functools import partial
from typing import TYPE_CHECKING

from ambiset import Figure, FittedModel, Loss, build_profile, format_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVES = 40
_MAX_LEGEND_CLASSES = 8
_FIGURE_HEIGHT = 2.4


def build_curve_figures(model: FittedModel, loss: Loss) -> list[Figure]:
    """Return a figure for each column of numbers or dates, if the model has transforms."""
    preprocessor = model.encoding.preprocessor
    if preprocessor is None or not preprocessor.transformed_columns:
        return []
    names = [name for name, kind in preprocessor.source_types.items() if kind != "text"]
    return [
        Figure(
            f"Fitted curve of {name}, with the other columns at typical values",
            partial(_draw_curve, model, loss, name),
            height=_FIGURE_HEIGHT,
        )
        for name in names[:_MAX_CURVES]
    ]


def _draw_curve(model: FittedModel, loss: Loss, name: str, axes: Axes) -> None:
    encoding = model.encoding
    grid, x = build_profile(encoding, name)
    scores = model.calibrate_scores(x @ model.coefficients.T + model.intercept)
    if not encoding.classes:
        curve, label = (
            encoding.invert_target(loss.compute_predictions(scores)),
            f"predicted {encoding.target}",
        )
    elif (probabilities := loss.probability(scores)) is not None:
        curve, label = probabilities, "probability"
    else:
        curve, label = scores, "score"
    lines = axes.plot(grid, curve)
    if 1 < len(lines) <= _MAX_LEGEND_CLASSES:
        axes.legend(lines, [f" {format_value(value)[:20]}" for value in encoding.classes])
    axes.set(xlabel=name[:60], ylabel=label[:40])
