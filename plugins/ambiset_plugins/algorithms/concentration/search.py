"""The concentration search: many starts on few rows, and then few points on all the rows.

The scheme is that of FAST-LTS (Rousseeuw and Van Driessen, 2006), followed by perturbed restarts.
"""

from typing import Any

import numpy as np

from ambiset import Array, Solution
from ambiset_plugins.algorithms.concentration.steps import ConcentrationSteps, rank_distinct
from ambiset_plugins.algorithms.concentration.subsets import draw_subsample

_SUBSAMPLE_GROWTH = 6
"""The factor by which each stage has more rows than the last."""
_SCREENING_STEPS = 2
_SCREENING_REDUCTION = 4
"""One start in this many takes a second step."""
_MAX_ROWS_FOR_SIMILAR_POINTS = 10_000
_MIN_KEPT_DIFFERENCE = 0.1
_MAX_PERTURBATION_ROUNDS = 4
_MIN_RELATIVE_GAIN = 1e-9


def run_search(
    steps: ConcentrationSteps[Any], start: Solution[Array] | None, start_count: int | None
) -> Solution[Array]:
    """Return the best local optimum found; with a `start`, the one below it."""
    if start is None:
        point = _search_globally(steps, start_count, steps.context.rng("concentration"))
    else:
        point = start.point
    return Solution(*steps.finalize_point(point))


def _search_globally(
    steps: ConcentrationSteps[Any], start_count: int | None, rng: np.random.Generator
) -> Array:
    schedule = steps.schedule
    size, survivor_count = schedule.subsample_size, schedule.survivor_count
    stage = make_stage(steps, size, rng)
    points = screen_starts(stage, start_count or schedule.start_count, survivor_count, rng)
    if not len(points):  # no subset had a solution, so let the whole sample give the reason
        return steps.solve_kept_rows(np.ones(steps.row_count), None)
    while stage is not steps:
        size, survivor_count = size * _SUBSAMPLE_GROWTH, max(survivor_count // 3, 2)
        if _count_stage_rows(steps, size) > _MAX_ROWS_FOR_SIMILAR_POINTS:
            points = _drop_similar_points(stage, points)
        stage = make_stage(steps, size, rng)
        points = stage.run_descents(points, _SCREENING_STEPS)[0][:survivor_count]
    points, objectives = steps.run_descents(points)
    return _run_perturbed_restarts(steps, points[0], objectives[0], rng)


def _drop_similar_points(steps: ConcentrationSteps[Any], points: Array) -> Array:
    """Drop each point that keeps nearly the rows of a better one. On many rows they would merge."""
    kept, indices = steps.evaluate_points(points)[0], [0]
    for index in range(1, len(points)):
        if np.abs(kept[indices] - kept[index]).mean(axis=1).min() > _MIN_KEPT_DIFFERENCE:
            indices.append(index)
    return points[indices]


def _count_stage_rows(steps: ConcentrationSteps[Any], size: int) -> int:
    return steps.row_count if steps.row_count <= 2 * size else size


def make_stage[S: ConcentrationSteps[Any]](steps: S, size: int, rng: np.random.Generator) -> S:
    """Return the steps on a subsample of `size` rows, unless that is half of the rows or more."""
    if _count_stage_rows(steps, size) == steps.row_count:
        return steps
    return steps.take(draw_subsample(steps.row_count, size, steps.problem.classes, rng))


def screen_starts(
    steps: ConcentrationSteps[Any], start_count: int, survivor_count: int, rng: np.random.Generator
) -> Array:
    """Return the best points after up to two steps from each start. Memory is that of one batch."""
    batch_size = steps.schedule.start_count
    survivors, objectives = [], np.zeros(0)
    for first in range(0, start_count, batch_size):
        batches = [] if first else [steps.make_initial_points(rng)]
        batches.append(steps.draw_random_points(min(batch_size, start_count - first), rng))
        if batches := [batch for batch in batches if len(batch)]:
            points = steps.run_descents(np.concatenate(batches), 1)[0]
            count = max(len(points) // _SCREENING_REDUCTION, survivor_count)
            points, values = steps.run_descents(points[:count], 1)
            survivors += list(points[:survivor_count])
            objectives = np.append(objectives, values[:survivor_count])
            best = rank_distinct(objectives)[:survivor_count]
            survivors, objectives = [survivors[index] for index in best], objectives[best]
    return np.array(survivors)


def _run_perturbed_restarts(
    steps: ConcentrationSteps[Any], best: Array, objective: float, rng: np.random.Generator
) -> Array:
    """Return the best optimum near `best`, as many lie within a standard error of each other."""
    count = steps.schedule.perturbation_count
    for _ in range(_MAX_PERTURBATION_ROUNDS if count else 0):
        points, objectives = steps.run_descents(steps.perturb_point(best, count, rng))
        if not objectives[0] < objective - _MIN_RELATIVE_GAIN * abs(objective):
            break
        best, objective = points[0], objectives[0]
    return best
