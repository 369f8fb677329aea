"""Each row's best change of score, for a condition on the mean of a link function of the score."""

import math
from collections.abc import Callable

import numpy as np

from ambiset import Array, row_blocks
from ambiset_plugins.algorithms.projection.root_finding import find_global_maxima

Link = Callable[[Array], Array]
"""A smooth, increasing function from scores to [0, 1]."""

_DIFFERENCE_STEP = 1e-5
_SCORE_GRID = np.sinh(np.linspace(-7, 7, 4001))


def differentiate_link(link: Link, scores: Array) -> Array:
    """Return the link's derivative, by central differences."""
    rise = link(scores + _DIFFERENCE_STEP) - link(scores - _DIFFERENCE_STEP)
    return np.asarray(rise / (2 * _DIFFERENCE_STEP))


def find_best_shifts(link: Link, scores: Array, reward: float) -> Array:
    """Return the t that maximises reward·link(z + t) − t², for each z in `scores`.

    A stationary point u = z + t solves z = u − reward·link′(u)/2. The turning points of that
    function of u, which all rows share, separate a row's stationary points.
    """
    side = math.copysign(1.0, reward)

    def compute_gains(rows: Array, lengths: Array) -> Array:
        return np.asarray(reward * link(scores[rows] + side * lengths) - lengths**2)

    def compute_slopes(rows: Array, lengths: Array) -> Array:
        slopes = abs(reward) * differentiate_link(link, scores[rows] + side * lengths)
        return np.asarray(np.maximum(slopes, 1e-300) - 2 * lengths)  # positive at length 0

    slopes = differentiate_link(link, _SCORE_GRID)
    is_rising = np.diff(_SCORE_GRID - reward * slopes / 2) > 0
    turning_points = side * _SCORE_GRID[1:-1][is_rising[1:] != is_rising[:-1]]
    knots = np.concatenate([[-math.inf], np.sort(turning_points), [math.inf]])
    # The link's range bounds a best move, and its steepest slope bounds a stationary one.
    max_length = min(math.sqrt(abs(reward)), 0.6 * abs(reward) * slopes.max())
    shifts, indices = np.zeros(len(scores)), np.arange(len(scores))
    for block in row_blocks(len(scores), len(knots)):
        grid = np.clip(knots - side * scores[block, None], 0.0, max_length)
        rows, lengths = find_global_maxima(compute_gains, compute_slopes, indices[block], grid)
        shifts[rows] = side * lengths
    return shifts
