"""The masses that two univariate samples keep under trimming, at any levels and order."""

import math
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.univariate.offsets import MergedSample, solve_penalized
from ambiset_plugins.algorithms.transport.univariate.sorted_sample import (
    FixedPointScale,
    accumulate_masses,
)

_MAX_GROWTH = 1e16


class _Trial(NamedTuple):
    penalty: float
    mass: int
    cost: float
    kept: tuple[Array, Array]


def trim_both_sides(
    data: MergedSample,
    reference: MergedSample,
    order: float,
    scale: FixedPointScale,
    initial_penalty: float,
) -> tuple[Array, Array]:
    """Return the kept masses, by a search for the penalty at which a mass of 1 moves.

    The minimum cost is convex and piecewise linear in the mass, and the penalty is its slope. If
    the slope of the chord between two trials gives no new mass, every convex combination of the
    two is optimal. The search starts at `initial_penalty`, unless that is 0.
    """

    def run_trial(penalty: float) -> _Trial:
        check_time_limit()
        kept, reference_kept, cost = solve_penalized(data, reference, order, penalty)
        return _Trial(penalty, int(kept.sum()), cost, (kept, reference_kept))

    target_mass = min(scale.one, data[1][-1], reference[1][-1])
    low = high = run_trial(0.0)
    if high.mass >= target_mass - scale.tolerance:
        empty = _Trial(0.0, 0, 0.0, (0 * high.kept[0], 0 * high.kept[1]))
        return _interpolate_trials(empty, high, target_mass)
    penalty, growth = (
        (initial_penalty, 1.1)
        if initial_penalty
        else (_estimate_penalty(data, reference, order), 4.0)
    )
    while (high := run_trial(penalty)).mass < target_mass - scale.tolerance:
        low, penalty, growth = high, penalty * growth, min(growth**3, _MAX_GROWTH)
    while (
        not low.penalty
        and high.mass > target_mass + scale.tolerance
        and (penalty := penalty / growth)
    ):
        lower, growth = run_trial(penalty), min(growth**3, _MAX_GROWTH)
        low, high = (lower, high) if lower.mass < target_mass - scale.tolerance else (low, lower)

    previous, latest, is_stalled = low, high, False
    while high.mass > target_mass + scale.tolerance:
        penalty = math.nan if is_stalled else _compute_secant_step(previous, latest, target_mass)
        if not low.penalty < penalty < high.penalty and high.penalty > 2 * low.penalty:
            penalty = math.sqrt(low.penalty) * math.sqrt(high.penalty)
        is_chord = not low.penalty < penalty < high.penalty
        if is_chord:
            penalty = min(
                max((high.cost - low.cost) / (high.mass - low.mass), low.penalty), high.penalty
            )
        previous, latest = latest, run_trial(penalty)
        is_stalled = not low.mass + scale.tolerance < latest.mass < high.mass - scale.tolerance
        if is_stalled and is_chord:
            break
        low, high = (latest, high) if latest.mass < target_mass - scale.tolerance else (low, latest)
    return _interpolate_trials(low, high, target_mass)


def _estimate_penalty(data: MergedSample, reference: MergedSample, order: float) -> float:
    """Return the median cost of the moves between corresponding deciles."""
    levels = np.linspace(0.1, 0.9, 9)
    x, y = (p[np.searchsorted(e, levels * e[-1]) - 1] for p, e in (data, reference))
    costs = np.abs(x - y) ** order
    costs = np.sort(costs[costs > 0])
    return float(costs[len(costs) // 2]) if len(costs) else 1.0


def _compute_secant_step(a: _Trial, b: _Trial, target_mass: int) -> float:
    if a.mass == b.mass or not (a.penalty and b.penalty):
        return math.nan
    log_step = math.log(b.penalty / a.penalty) * (target_mass - b.mass) / (b.mass - a.mass)
    return b.penalty * math.exp(min(log_step, 100))


def _interpolate_trials(low: _Trial, high: _Trial, target_mass: int) -> tuple[Array, Array]:
    if high.mass <= target_mass:
        return high.kept
    fraction = (target_mass - low.mass) / (high.mass - low.mass)

    def interpolate_masses(a: Array, b: Array) -> Array:
        rises, falls = (
            np.diff(accumulate_masses(fraction * np.maximum(d, 0))) for d in (b - a, a - b)
        )
        return np.asarray(a + rises - falls)

    return interpolate_masses(low.kept[0], high.kept[0]), interpolate_masses(
        low.kept[1], high.kept[1]
    )


def trim_to_bottleneck(
    data: MergedSample, reference: MergedSample, scale: FixedPointScale
) -> tuple[Array, Array, float]:
    """Return the kept masses that minimize the longest move, and a lower bound on its length."""
    target_mass = min(scale.one, data[1][-1], reference[1][-1])
    low, high, limit = 0.0, math.inf, math.inf
    while low < high:
        check_time_limit()
        kept, reference_kept, longest, shortest_excluded = _match_greedily(
            *data, *reference, limit, target_mass
        )
        if kept.sum() >= target_mass - scale.tolerance:
            best, high = (kept, reference_kept), longest
        else:
            low = shortest_excluded
        limit = min((low + high) / 2, math.nextafter(high, 0))
    return *best, low


@kernel()
def _match_greedily(
    x: Array, s: Array, y: Array, t: Array, limit: float, target_mass: int
) -> tuple[Array, Array, float, float]:
    """Return the maximum masses within `limit`, the longest move, and the shortest excluded."""
    kept, reference_kept = np.zeros(len(x), np.int64), np.zeros(len(y), np.int64)
    longest, shortest_excluded = 0.0, np.inf
    i = j = 0
    while i < len(x) and j < len(y) and target_mass:
        length = abs(x[i] - y[j])
        if length > limit:
            shortest_excluded = min(shortest_excluded, length)
            i, j = (i + 1, j) if x[i] < y[j] else (i, j + 1)
            continue
        supply, demand = s[i + 1] - s[i] - kept[i], t[j + 1] - t[j] - reference_kept[j]
        moved = min(supply, demand, target_mass)
        kept[i] += moved
        reference_kept[j] += moved
        target_mass -= moved
        longest = max(longest, length)
        i, j = i + (moved == supply), j + (moved == demand)
    return kept, reference_kept, longest, shortest_excluded
