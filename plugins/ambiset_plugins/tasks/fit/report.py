"""The headline, summary tables and figures of `fit`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import Array, Exhibit, Figure, TransportBall, format_value, qualify_value
from ambiset_plugins.tasks.fit.results import FitResult
from ambiset_plugins.tasks.trimmed_rows import draw_outlyingness, list_trimming_facts
from ambiset_plugins.transforms.curves import build_curve_figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_FEATURES = 39
_MAX_LISTED_CLASSES = 8
_MAX_PLOTTED_FEATURES = 25
_PLOTTED_RADIUS_COUNT = 13


def format_headline(result: FitResult) -> str:
    sample, problem = result.sample, result.problem
    positive = sample.encoding.positive
    subject = sample.encoding.target_label if positive is None else f"{sample.target} = {positive}"
    mean_loss = f"the mean {problem.loss.name.replace('_', ' ')} loss"
    risk = format_value(result.solution.objective - problem.compute_penalty(result.point)[0])
    if not problem.penalty and result.solution.guarantee == "local":
        risk += " (the best found)"
    elif result.solution.guarantee != "local":
        risk = qualify_value(risk, result.solution.guarantee)
    if problem.ambiguity is None:
        return f"Fit of {subject}: {mean_loss} is {risk}."
    empirical_risk = format_value(result.empirical_risk)
    if result.trimming:
        if result.inner:
            mean_loss = f"the maximum of {mean_loss} over {result.inner.describe()}"
        return (
            f"Trimmed fit of {subject}: with {100 * result.trimming.alpha:.3g}% of the rows set "
            f"aside, {mean_loss} is {risk}, against {empirical_risk} on all rows."
        )
    return (
        f"Robust fit of {subject}: {mean_loss} is {empirical_risk} on the sample, and its maximum "
        f"over {problem.ambiguity.describe()} is {risk}."
    )


def build_exhibits(
    result: FitResult, values: dict[str, Any]
) -> list[Exhibit | Callable[[], Exhibit]]:
    given_loss = result.context.spec.loss
    facts: list[tuple[str, Any]] = [
        (f"{result.problem.loss.name.replace('_', ' ')} {option}", value)
        for option, value in (given_loss.model_dump() if given_loss else {}).items()
        if isinstance(value, float)
    ]
    if "feature_set" in values:
        facts.append(("features", values["feature_set"]))
    if result.trimming:
        facts += list_trimming_facts(values)
    if "radius_rule" in values:
        rule = "" if values["radius_rule"] == "fixed" else f"{values['radius_rule']}: "
        radius = f"{format_value(values['radius'])} ({rule}{values['radius_reason']})"
        facts.append(("radius", radius))
    if result.ambiguity or result.problem.penalty:
        facts.append((_describe_objective(result), values["objective"]))
    facts.append(("sample risk", values["empirical_risk"]))
    return [partial(_build_coefficient_table, result), Exhibit(facts)]


def build_figures(result: FitResult) -> list[Figure]:
    figures = []
    if result.problem.design.width:
        figures.append(Figure("Coefficients", partial(_draw_coefficients, result)))
    figures += build_curve_figures(result.model, result.problem.loss)
    if result.ball:
        figures.append(Figure("Worst-case risk against the radius", partial(_draw_risk, result)))
    title = "The rows set aside" if result.trimming else "Outlyingness of each row"
    return [*figures, Figure(title, partial(_draw_rows, result))]


def _describe_objective(result: FitResult) -> str:
    risk = "worst-case risk" if result.ambiguity else "risk"
    risk = "trimmed risk" if result.trimming else risk
    return f"{risk} + penalty" if result.problem.penalty else risk


def _get_slopes(result: FitResult, point: Array) -> Array:
    """Return the standardised slopes, with a row for each score."""
    return np.atleast_2d(result.problem.reshape_point(point))[:, : result.problem.design.width]


def _select_features(result: FitResult, max_count: int) -> list[int]:
    """Return all feature indices or, beyond `max_count`, those of the largest nonzero slopes."""
    effects = np.abs(_get_slopes(result, result.point)).max(axis=0)
    if len(effects) <= max_count:
        return list(range(len(effects)))
    return [int(j) for j in np.argsort(-effects, kind="stable")[:max_count] if effects[j]]


def _build_coefficient_table(result: FitResult) -> Exhibit:
    problem, design, model = result.problem, result.problem.design, result.model
    if model.family == "multiclass":
        names = list(map(format_value, model.encoding.classes[:_MAX_LISTED_CLASSES]))
        columns = list(zip(model.coefficients, model.intercept, strict=True))[: len(names)]
    else:
        names = ["robust" if problem.ambiguity else "penalised" if problem.penalty else "value"]
        columns = [(model.coefficients, model.intercept)]
        if result.ordinary_point is not None:
            names.append("ordinary")
            columns.append(problem.restore_point(result.ordinary_point))
    listed = _select_features(result, _MAX_LISTED_FEATURES)
    rows = [(design.features[j], *(slopes[j] for slopes, _ in columns)) for j in listed]
    if design.has_intercept:
        rows.append(("(intercept)", *(intercept for _, intercept in columns)))
    title = "coefficient"
    if len(listed) < design.width:
        title += f" ({len(listed)} largest of {design.width:,})"
    return Exhibit(rows, (title, *names))


def _draw_coefficients(result: FitResult, axes: Axes) -> None:
    plotted = _select_features(result, _MAX_PLOTTED_FEATURES)
    slopes, positions = _get_slopes(result, result.point)[:, plotted], np.arange(len(plotted))
    axes.axvline(0, color="C2", linewidth=0.8)
    if result.model.family == "multiclass":
        for label, row in zip(result.sample.encoding.classes, slopes, strict=True):
            axes.plot(row, positions, "o", label=f" {format_value(label)[:20]}")
    else:
        if result.ordinary_point is not None:
            ordinary = result.ordinary_point[plotted]
            axes.hlines(positions, slopes[0], ordinary, color="C2", linewidth=0.8)
            axes.plot(ordinary, positions, "o", color="C2", mfc="white", label="ordinary")
        axes.plot(slopes[0], positions, "o", color="C0", label="this fit")
    axes.set_yticks(positions, [format_value(result.sample.features[j])[:40] for j in plotted])
    axes.invert_yaxis()
    axes.set_xlabel("change in the score for one s.d. of the feature")
    if len(slopes) <= _MAX_LISTED_CLASSES:
        axes.legend()


def _draw_risk(result: FitResult, axes: Axes) -> None:
    assert result.ball is not None
    radius = result.ball.epsilon
    # Some divergences have a largest radius, so only a transport ball is extrapolated.
    largest = 3 * radius if isinstance(result.ball, TransportBall) else radius
    radii = np.linspace(0, largest, _PLOTTED_RADIUS_COUNT)
    curves = (result.ordinary_point, "ordinary", "C2"), (result.point, "this fit", "C0")
    for point, label, color in curves:
        if point is not None:
            risks = np.array([result.compute_worst_risk(point, value) for value in radii])
            axes.plot(radii, risks, color=color, label=label)
    axes.axvline(radius, color="C1", linestyle=":", label="the radius used")
    axes.set(xlabel="radius", ylabel="worst-case mean loss")
    axes.legend()


def _draw_rows(result: FitResult, axes: Axes) -> None:
    label = "outlyingness (robust s.d.)"
    draw_outlyingness(result.sample.rows, result.outlyingness, result.kept, label, axes)
