"""Fewer rows for a piecewise linear loss: those far from a kink are merged, piece by piece.

By convexity the mean of rows has at most their mean loss, so the merged problem's lower bound is
valid, and it is tight if every row stays on its piece (Portnoy and Koenker, 1997).
"""

import math
from dataclasses import replace

import numpy as np

from ambiset import Array, Design, Solution
from ambiset_plugins.algorithms.convex.interior_point import find_rough_point, follow_central_path
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.convex.proximal_newton import supports_proximal_steps
from ambiset_plugins.algorithms.convex.rough_fit import compute_piece_gaps, fit_smoothed_loss

_MIN_ROW_COUNT = 4000
_MIN_ROWS_PER_COEFFICIENT = 150
_MAX_ROUGH_ROWS = 100_000
_ROWS_PER_UNMERGED_ROW = 48
_UNMERGED_ROWS_PER_COEFFICIENT = 8


def supports_aggregation(objective: Objective) -> bool:
    min_row_count = max(_MIN_ROW_COUNT, _MIN_ROWS_PER_COEFFICIENT * objective.length)
    is_supported = bool(objective.envelope.pieces and objective.dual_exponent)
    return is_supported and len(objective.design.y) > min_row_count


def solve_by_aggregation(
    objective: Objective, start: Array, tolerance: float
) -> Solution[Array] | None:
    """Return the optimum, or None if more than half of the rows would have to stay unmerged."""
    problem, design = objective.problem, objective.design
    row_count, length = len(design.y), design.length
    unmerged_count = row_count // _ROWS_PER_UNMERGED_ROW
    point = fit_smoothed_loss(objective, start) if supports_proximal_steps(objective) else None
    if point is None and row_count > _MAX_ROUGH_ROWS:
        rows = np.random.default_rng(0).choice(row_count, _MAX_ROUGH_ROWS, replace=False)
        point = find_rough_point(Objective(replace(problem, design=design.take(np.sort(rows)))))
        unmerged_count = int(4 * row_count * math.sqrt(length / _MAX_ROUGH_ROWS))
    elif point is None:
        unmerged_count, point = 4 * unmerged_count, find_rough_point(objective)
    unmerged_count = max(unmerged_count, _UNMERGED_ROWS_PER_COEFFICIENT * length)
    pieces, gaps = _find_active_pieces(objective, point)
    is_unmerged = np.zeros(row_count, dtype=bool)
    while (unmerged_count := max(unmerged_count, int(is_unmerged.sum()))) < row_count / 2:
        is_unmerged[np.argpartition(gaps, unmerged_count)[:unmerged_count]] = True
        groups = np.where(is_unmerged, -1, 2 * pieces + (design.sign > 0))
        merged = Objective(replace(problem, design=_merge_rows(design, groups)))
        # Equal barriers for all rows keep the heavy, merged ones from displacing the path.
        factors = 1 / np.maximum(merged.design.mass, 1 / row_count)
        merged.row_mu_factors = factors / (merged.design.mass @ factors)
        initial_gap = float(design.mass[is_unmerged] @ gaps[is_unmerged])
        state = follow_central_path(merged, point.beta, tolerance, initial_gap)
        value = objective.compute_exact_value(state.solution.point)
        assert state.solution.bound is not None
        error = min(value - state.solution.bound, 10 * (value - state.solution.objective))
        if error <= tolerance * abs(value):  # the merged problem's gap may have reached rounding
            return replace(state.solution, objective=value)
        new_pieces, new_gaps = _find_active_pieces(objective, state.point)
        changed = np.flatnonzero((new_pieces != pieces) & ~is_unmerged)
        # On the way to this solution, the rows that change their piece first would have blocked it.
        is_unmerged[changed[np.argsort(gaps[changed] / new_gaps[changed])[:unmerged_count]]] = True
        if not 0 < len(changed) < unmerged_count:
            unmerged_count *= 2
    return None


def _find_active_pieces(objective: Objective, point: Point) -> tuple[Array, Array]:
    """Return each row's largest piece at another design's `point`, and its gap to the second."""
    design, envelope = objective.design, objective.envelope
    u = point.u if point.objective.design is design else design.argument(point.beta)
    entries = envelope.find_maxima(u, point.tau).value
    if objective.can_flip:
        flipped = envelope.find_maxima(-u, point.tau).value - objective.flip_cost * point.z[-1]
        entries = np.concatenate([entries, flipped])
    return entries.argmax(axis=0), compute_piece_gaps(entries)


def _merge_rows(design: Design, groups: Array) -> Design:
    """Return the rows of group −1 as they are, and the mean of each other group."""
    unmerged = np.flatnonzero(groups < 0)
    weights = (np.flatnonzero(np.bincount(groups + 1)[1:])[:, None] == groups) * design.mass
    group_mass = weights.sum(axis=1)
    weights /= group_mass[:, None]
    targets = weights @ design.y
    return replace(
        design,
        matrix=np.vstack(
            [design.operator.take_rows(unmerged).dense, *map(design.products, weights)]
        ),
        y=np.append(design.y[unmerged], np.sign(targets) if design.is_margin else targets),
        mass=np.append(design.mass[unmerged], group_mass),
        counts=None,
    )
