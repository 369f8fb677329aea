"""`level: auto` for a classifier."""

import math

import numpy as np

from ambiset import Array, Context, FitProblem, Level
from ambiset.problems.fit import LinearModelProblem
from ambiset_plugins.algorithms.concentration.dispatch import make_steps
from ambiset_plugins.algorithms.concentration.linear import is_tall, propose_start
from ambiset_plugins.algorithms.concentration.search import run_search
from ambiset_plugins.level_rules.readmission import get_trimming
from ambiset_plugins.statistics.resampling import ObservationCounts

_LEVELS = (0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.0)
_FOLD_COUNT = 5
_SUFFICIENT_HELD_OUT_ROWS = 3000


def choose_classification_level(problem: LinearModelProblem, context: Context) -> Level:
    """Return the least level whose cross-validated error is within a standard error of the best.

    Held-out rows are never trimmed. Each fold has its own start: one that was fitted to all the
    rows would favour high levels, at which a descent stays near its start.
    """
    trimming, design = get_trimming(problem), problem.design
    observations = ObservationCounts.by_content(design.x, design.y, design.mass, design.counts)
    strata = design.y[observations.rows]
    splits = list(observations.split(_FOLD_COUNT, strata, context.rng("folds")))
    splits = splits[: math.ceil(_FOLD_COUNT * _SUFFICIENT_HELD_OUT_ROWS / design.size)]
    held_out_mass = sum(mass.sum() for _, (_, mass) in splits)
    if not splits:
        return Level(0.0, "auto: no row can be held out")
    errors = np.zeros(len(_LEVELS))
    for training, (rows, mass) in context.progress(splits, "Choosing the level"):
        fold = problem.take(*training)
        if isinstance(fold, FitProblem) and is_tall(fold):
            solution = propose_start(fold.over(trimming.with_size(_LEVELS[0])), context)
        else:
            solution = context.solve(fold.over(None))
        for index, level in enumerate(_LEVELS):
            trimmed = fold.over(trimming.with_size(level))
            if level and problem.loss.convex:  # `solve` would enumerate a small fold's trimmings
                solution = run_search(make_steps(trimmed, context), solution, None)
            else:
                solution = context.solve(trimmed, solution)
            errors[index] += mass @ _find_errors(problem, solution.point)[rows] / held_out_mass
    least = errors.min()
    limit = least + math.sqrt(max(least * (1 - least), 0.0) / (held_out_mass * design.size)) + 1e-12
    index = np.flatnonzero(errors <= limit)[-1]
    reason = "auto: the least level whose cross-validated error is near the best"
    return Level(_LEVELS[index], reason)


def _find_errors(problem: LinearModelProblem, point: Array) -> Array:
    """Return a mask of the misclassified rows."""
    scores, y = problem.compute_scores(point), problem.design.y
    return np.asarray(y * scores <= 0 if scores.ndim == 1 else scores.argmax(axis=1) != y)
