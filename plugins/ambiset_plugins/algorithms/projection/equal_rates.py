"""The cheapest change of the scores that gives several groups the same rate.

Group g has the total mass Pᵍ, and reaching the rate r costs it a convex function of r with the
slope Pᵍ·λᵍ(r). The common rate is the root of Σ Pᵍ·λᵍ(r). A move t costs t².
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ambiset import Array, check_time_limit

_RATE_TOLERANCE = 1e-15
_MIN_MOVED_FRACTION = 1e-7


@dataclass(frozen=True)
class ScoreChanges:
    """For each row, the fraction of its mass that moves, and that part's new score."""

    fractions: Array
    new_scores: Array


def equalize_means(
    scores: Array, mass: Array, groups: Sequence[Array], limits: tuple[float, float]
) -> ScoreChanges:
    """Return the changes that equalise the mean scores of `groups`, within `limits`.

    Each group has one shift, and each of its scores becomes clip(score + shift).
    """
    curves = [_tabulate_mean(scores[rows], mass[rows], limits) for rows in groups]
    totals = np.array([mass[rows].sum() for rows in groups])

    def compute_shifts(rate: float) -> Array:
        return np.array([np.interp(rate, means, shifts) for means, shifts in curves])

    rates = [np.average(scores[rows], weights=mass[rows]) for rows in groups]
    rate = _find_common_rate(lambda r: float(totals @ compute_shifts(r)), rates)
    new_scores = scores.copy()
    if np.ptp(rates) > _RATE_TOLERANCE * np.abs(rates).max():
        for rows, shift in zip(groups, compute_shifts(rate), strict=True):
            new_scores[rows] = np.clip(scores[rows] + shift, *limits)
    return ScoreChanges(1.0 * (new_scores != scores), new_scores)


def _tabulate_mean(scores: Array, mass: Array, limits: tuple[float, float]) -> tuple[Array, Array]:
    """Return the knots of the piecewise linear mean of clip(score + shift): means, then shifts."""
    check_time_limit()
    order = np.argsort(scores)
    scores, mass = scores[order], mass[order] / mass.sum()
    # The unclipped mass is the mean's slope. It rises to 1 and falls again, knot by knot.
    shifts = np.concatenate([limits[0] - scores[::-1], limits[1] - scores[::-1]])
    slopes = np.cumsum(np.concatenate([mass[::-1], -mass[::-1]]))[:-1]
    return limits[0] + np.append(0.0, np.cumsum(slopes * np.diff(shifts))), shifts


def equalize_decisions(
    scores: Array, mass: Array, groups: Sequence[Array], boundary: tuple[float, float]
) -> ScoreChanges:
    """Return the changes that equalise the fraction of each group with a positive decision.

    `boundary` holds a score just below the threshold, and the lowest score that is positive. The
    rows nearest to it cross (Si, Murthy, Blanchet and Nguyen, 2021); equal scores cross equally.
    """
    is_positive = scores >= boundary[1]
    tables = []
    for rows in groups:
        check_time_limit()
        negated, inverse = np.unique(-scores[rows], return_inverse=True)
        edges = np.append(0.0, np.cumsum(np.bincount(inverse, mass[rows])))
        gaps = boundary[1] + negated
        tables.append((edges / edges[-1], edges[-1] * gaps * np.abs(gaps), inverse))

    def compute_slope(rate: float) -> float:
        return float(sum(s[np.searchsorted(edges[1:-1], rate)] for edges, s, _ in tables))

    rates = [np.average(is_positive[rows], weights=mass[rows]) for rows in groups]
    rate = _find_common_rate(compute_slope, rates)
    fractions = np.zeros(len(scores))
    for rows, (edges, _, inverse) in zip(groups, tables, strict=True):
        positive_fractions = np.clip((rate - edges[:-1]) / np.diff(edges), 0.0, 1.0)[inverse]
        fractions[rows] = np.abs(positive_fractions - is_positive[rows])
    fractions[fractions < _MIN_MOVED_FRACTION] = 0.0
    fractions[fractions > 1 - _MIN_MOVED_FRACTION] = 1.0
    return ScoreChanges(fractions, np.where(is_positive, *boundary))


def _find_common_rate(compute_slope: Callable[[float], float], rates: Sequence[float]) -> float:
    """Return the root of the increasing `compute_slope` between the lowest and highest rate."""
    from scipy.optimize import bisect

    low, high = min(rates), max(rates)
    if compute_slope(low) >= 0 or compute_slope(high) <= 0:
        return float(low if compute_slope(low) >= 0 else high)
    return float(bisect(compute_slope, low, high, xtol=_RATE_TOLERANCE * (high - low)))
