"""Choose a level by starting from a robust solution and readmitting every plausible row."""

from collections.abc import Callable

import numpy as np

from ambiset import Array, Context, Level, Solution, StochasticProblem, TrimmingSet
from ambiset_plugins.algorithms.concentration.dispatch import make_steps
from ambiset_plugins.statistics.outliers.cutoff import (
    compute_quantile,
    convert_to_counts,
    find_inliers,
)

MIN_SIZE_FOR_TAILS = 50
"""With fewer observations, a tail cannot be estimated."""

_MAX_READMISSIONS = 50
_NEGLIGIBLE_MASS = 1e-4
_PILOT_LEVEL = 0.25


def get_trimming(problem: StochasticProblem) -> TrimmingSet:
    assert isinstance(problem.ambiguity, TrimmingSet)
    return problem.ambiguity


def compute_observation_counts(problem: StochasticProblem) -> Array:
    """Return how many observations each row stands for."""
    return convert_to_counts(problem.row_mass, problem.sample.effective_size)


def readmit_rows(
    problem: StochasticProblem,
    is_inlier: Array,
    point: Array,
    find_plausible: Callable[[Array, Array], Array],
    context: Context,
) -> tuple[Array, Array]:
    """Refit on the inliers and add the rows in `find_plausible(point, is_inlier)`, until none is.

    Return the final mask of inliers, and the last refit.
    """
    steps = make_steps(problem, context)
    for _ in range(_MAX_READMISSIONS):
        context.checkpoint()
        point = steps.refit_points(is_inlier[None].astype(float), point[None])[0]
        is_readmitted = find_plausible(point, is_inlier) & ~is_inlier
        is_inlier = is_inlier | is_readmitted
        if problem.row_mass @ is_readmitted < _NEGLIGIBLE_MASS:
            break
    return is_inlier, point


def make_level(problem: StochasticProblem, is_inlier: Array, point: Array) -> Level:
    """Return the mass of the outliers as the level."""
    level = float(np.round(problem.row_mass[~is_inlier].sum(), 15))
    return Level(level, "auto: the share too far from the fit to be noise", Solution(point, np.inf))


def choose_loss_level(
    problem: StochasticProblem, context: Context, pilot_level: float = _PILOT_LEVEL
) -> Level:
    """Return the mass beyond the upper tail of the rows' losses, for any problem.

    The tail is that of the square root of each loss's excess over the least typical loss, which
    for a deviance or a squared distance is the size of the residual.
    """
    pilot = problem.over(get_trimming(problem).with_size(pilot_level))
    point, counts = context.solve(pilot).point, compute_observation_counts(problem)

    def find_plausible(point: Array, is_inlier: Array | None = None) -> Array:
        losses = problem.compute_losses(point)
        excess = np.maximum(losses - compute_quantile(losses, counts, 0.02), 0.0)
        return find_inliers(np.sqrt(excess), counts, is_inlier)

    is_inlier = find_plausible(point)
    return make_level(pilot, *readmit_rows(pilot, is_inlier, point, find_plausible, context))
