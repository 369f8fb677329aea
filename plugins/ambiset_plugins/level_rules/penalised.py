"""`level: penalised`: the error rate of the feature set with the least error bound."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ambiset import (
    Array,
    Context,
    Design,
    FitProblem,
    Level,
    LevelRule,
    Metric,
    Sample,
    Solution,
    SpecError,
)
from ambiset_plugins.level_rules.readmission import get_trimming
from ambiset_plugins.losses.zero_one import ZeroOne

_REASON = "penalised: the error of the feature set with the least error bound"
_KEY = "task.feature_sets"


class PenalisedLevel(LevelRule):
    """The least error rate of a linear classifier. In `fit` it also picks among `feature_sets`."""

    name = "penalised"

    def objections(self, problem: object) -> list[str]:
        is_classifier = isinstance(problem, FitProblem) and problem.loss.is_margin
        return [] if is_classifier else ["is for classifiers of two classes; use 'auto'"]

    def choose(self, problem: FitProblem, context: Context) -> Level:
        solution = context.solve(FitProblem(problem.design, ZeroOne()))
        return Level(solution.objective, _REASON, solution)


@dataclass(frozen=True)
class FeatureSetSelection:
    """The fit restricted to the selected columns, at the selected level."""

    sample: Sample
    metric: Metric
    problem: FitProblem
    start: Solution[Array]
    values: dict[str, Any]


def choose_feature_set(
    problem: FitProblem, feature_sets: tuple[tuple[str, ...], ...] | None, context: Context
) -> FeatureSetSelection:
    """Return the feature set whose error rate, plus a Vapnik–Chervonenkis penalty, is least."""
    views = [_select_columns(names, context) for names in feature_sets or ()]
    views = views or [(context.sample, context.metric)]
    designs = [Design.of(*view, problem.design.has_intercept, robust=True) for view in views]
    levels = [PenalisedLevel().choose(replace(problem, design=each), context) for each in designs]
    bounds = [
        level.value + _compute_penalty(design, len(designs))
        for level, design in zip(levels, designs, strict=True)
    ]
    best = int(np.argmin(bounds))
    (sample, metric), design, level = views[best], designs[best], levels[best]
    is_misclassified = design.argument(level.start.point) <= 0
    per_class = get_trimming(problem).per_class and any(
        np.average(is_misclassified[members], weights=design.mass[members]) > 0.5
        for members in (design.y > 0, design.y < 0)
    )
    if per_class:
        context.note(
            "The errors include most of one class, so each class is trimmed by the level instead, "
            "and some errors are kept. `per_class: false` trims them all."
        )
    trimming = get_trimming(problem).with_size(level.value)
    trimming = trimming.model_copy(update={"per_class": per_class})
    values = {
        "level_reason": level.reason,
        "feature_set": sample.encoding.columns,
        "feature_sets": [
            {"features": view[0].encoding.columns, "error": each.value, "bound": bound}
            for view, each, bound in zip(views, levels, bounds, strict=True)
        ],
        "scales": metric.named_scales(sample),
    }
    selected = replace(problem, design=design, ambiguity=trimming)
    return FeatureSetSelection(sample, metric, selected, level.start, values)


def _compute_penalty(design: Design, set_count: int) -> float:
    """Return √(ln(nM)/2n) + √((V·ln(n + 1) + ln 2)/n), for M sets and VC dimension V."""
    size, dimension = design.size, design.width + 1
    return math.sqrt(math.log(size * set_count) / (2 * size)) + math.sqrt(
        (dimension * math.log(size + 1) + math.log(2)) / size
    )


def _select_columns(names: tuple[str, ...], context: Context) -> tuple[Sample, Metric]:
    sample, metric, encoding = context.sample, context.metric, context.sample.encoding
    if metric.whitening is not None:
        raise SpecError("needs a cost that scales each column separately, such as `norm`", _KEY)
    requested = {index for name in names for index in sample.positions(name, _KEY)}
    columns = tuple(c for c in encoding.columns if requested & set(sample.positions(c, _KEY)))
    indices = [index for column in columns for index in sample.positions(column, _KEY)]
    levels = {column: encoding.levels[column] for column in columns if column in encoding.levels}
    encoding = replace(encoding, columns=columns, levels=levels)
    return (
        replace(sample, x=sample.x[:, indices], encoding=encoding),
        replace(metric, scales=metric.scales[indices], movable=metric.movable[indices]),
    )
