"""An approximate minimiser of a piecewise linear fit, which identifies the rows near a kink.

Each kink is replaced by a parabola, so a Newton step needs the Gram matrix of only the rows near
one. The parabolas narrow in stages, and the first stages use a subsample.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.algorithms.convex.line_search import take_step
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.convex.proximal_newton import compute_proximal_step

_SUBSAMPLE_ROWS_PER_COEFFICIENT = 30
_MIN_SUBSAMPLE_ROWS = 1000
_MAX_SUBSAMPLE_STAGES = 8
_INITIAL_FRACTION = 0.7
_SUBSAMPLE_FRACTION = 0.4
_FULL_SAMPLE_FRACTIONS = 0.15, 0.03
"""The fraction of the rows that are on a parabola, in each stage."""
_MIN_SMOOTHED_ROWS_PER_COEFFICIENT = 8
_MAX_STAGE_STEPS = 12
_MAX_RELATIVE_DECREMENT = 2.0
"""A stage ends at a squared Newton decrement of this times width × (smoothed mass)²."""


def fit_smoothed_loss(objective: Objective, beta: Array) -> Point | None:
    """Return a point near the optimum, or None if Newton steps from `beta` do not find one."""
    design = objective.design
    point = objective.make_initial_point(beta) if beta.any() else _fit_subsample(objective)
    if point is None:
        return None
    z, min_fraction = point.z, _MIN_SMOOTHED_ROWS_PER_COEFFICIENT * design.length / len(design.y)
    for fraction in _FULL_SAMPLE_FRACTIONS:
        width = _compute_width(point, max(fraction, min_fraction))
        if not (stage := _run_stage(objective, z, width)):
            return None
        point, z = stage
    return Point(objective, z)


def compute_piece_gaps(entries: Array) -> Array:
    """Return each row's largest entry less its second largest."""
    largest, second = entries[0], np.full(entries.shape[1], -np.inf)
    for entry in entries[1:]:
        largest, second = np.maximum(largest, entry), np.maximum(second, np.minimum(largest, entry))
    return np.asarray(largest - second)


def _fit_subsample(objective: Objective) -> Point | None:
    design = objective.design
    row_count = max(_MIN_SUBSAMPLE_ROWS, _SUBSAMPLE_ROWS_PER_COEFFICIENT * design.length)
    rows = np.random.default_rng(0).choice(len(design.y), row_count, replace=False)
    subsample = Objective(replace(objective.problem, design=design.take(rows)))
    point = subsample.make_initial_point(np.zeros(design.length))
    width = 1.5 * _compute_width(point, _INITIAL_FRACTION)
    for _ in range(_MAX_SUBSAMPLE_STAGES):
        if not (stage := _run_stage(subsample, point.z, width)):
            return None
        point, previous_width = Point(subsample, stage[1]), width
        if (width := _compute_width(point, _SUBSAMPLE_FRACTION)) > previous_width / 2:
            break
    return point


def _compute_width(point: Point, fraction: float) -> float:
    """Return the width that smooths this `fraction` of the rows."""
    gaps = compute_piece_gaps(point.data_term.entries)
    index = int(fraction * len(gaps))
    return float(np.partition(gaps, index)[index])


def _run_stage(objective: Objective, z: Array, width: float) -> tuple[Point, Array] | None:
    """Return the last point that was evaluated, and the variables after its Newton step."""
    if not 0 < width < np.inf:
        return None
    objective = copy(objective)
    objective.kink_width = width
    point = Point(objective, z)
    for _ in range(_MAX_STAGE_STEPS):
        check_time_limit()
        if objective.has_tau and not point.rho.value:  # η is arbitrary there
            point = objective.make_initial_point(point.beta)
        step, decrement = compute_proximal_step(point)
        smoothed_mass = objective.design.mass @ (point.data_term.maximum.weights.max(axis=0) < 1)
        if decrement <= _MAX_RELATIVE_DECREMENT * width * smoothed_mass**2:
            return point, point.z + objective.compute_max_step_size(point, step) * step
        point, step_size = take_step(point, step, -decrement)
        if not step_size:
            break
    return None
