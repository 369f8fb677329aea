"""Price every pair, in tiles that fit the processor's cache."""

import math
from functools import partial

import numpy as np

from ambiset import Array, check_time_limit, get_core_count, thread_map
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.algorithms.jit import kernel
from ambiset_plugins.algorithms.transport.pricing.candidate_lists import (
    CandidateLists,
    Limits,
    compute_pair_cost,
    insert_candidate,
)
from ambiset_plugins.algorithms.transport.pricing.screening import (
    ExactScreen,
    NormScreen,
    has_norm_screen,
)

_TILE_PAIRS = 1 << 17
_MIN_TILES_PER_WORKER = 3
_MAX_FALSE_POSITIVE_RATE = 0.1
"""If a single-precision screen passes more pairs needlessly, double precision replaces it."""


class TilePricer:
    def __init__(self, problem: TransportProblem) -> None:
        self._problem = problem
        x, y = (np.require(points, float, ["C", "W"]) for points in (problem.x, problem.y))
        self._geometry = x, y, float(problem.cost.lp_norm or 0), float(problem.power)
        self._is_single_precision = has_norm_screen(problem)
        with np.errstate(all="ignore"):
            self._screen = (
                NormScreen(problem, np.float32)
                if self._is_single_precision
                else ExactScreen(problem)
            )
        count = min(*problem.shape, math.ceil(math.sqrt(math.prod(problem.shape) / _TILE_PAIRS)))
        self._stripes = [
            [slice(k * size // count, (k + 1) * size // count) for k in range(count)]
            for size in problem.shape
        ]

    @np.errstate(all="ignore")
    def find_candidates(self, f: Array, g: Array, length: int, limits: Limits) -> CandidateLists:
        lists = CandidateLists.create_empty(length, limits)
        screen_tile = self._screen.bind_potentials(f, g)
        row_stripes, column_stripes = self._stripes
        stripe_count = len(row_stripes)
        worker_count = max(1, min(get_core_count(), stripe_count // _MIN_TILES_PER_WORKER))
        max_false_positives = _MAX_FALSE_POSITIVE_RATE * len(f) * len(g) / stripe_count

        @np.errstate(all="ignore")
        def scan_diagonal(diagonal: int, worker: int) -> int:
            false_positive_count = 0
            for k in range(worker, stripe_count, worker_count):
                check_time_limit()
                rows, columns = row_stripes[k], column_stripes[(k + diagonal) % stripe_count]
                offsets, unit = (rows.start, columns.start), self._screen.unit
                false_positive_count += _scan_tile(
                    *screen_tile(rows, columns), unit, offsets, self._geometry, f, g, *lists
                )
            return false_positive_count

        # The tiles of a diagonal share no row and no column, so threads cannot change the result.
        with thread_map(worker_count) as map_workers:
            for diagonal in range(stripe_count):
                counts = map_workers(partial(scan_diagonal, diagonal), range(worker_count))
                if sum(counts) > max_false_positives and self._is_single_precision:
                    self._screen = NormScreen(self._problem, np.float64)
                    self._is_single_precision = False
                    screen_tile = self._screen.bind_potentials(f, g)
        return lists


@kernel()
def _scan_tile(
    bounds: Array,
    costs: Array,
    unit: float,
    offsets: tuple[int, int],
    geometry: tuple[Array, Array, float, float],
    f: Array,
    g: Array,
    of_rows: Array,
    of_columns: Array,
) -> int:
    """Insert a tile's candidates into the lists, and return the count of false positives.

    `bounds` are lower bounds on the reduced costs, in multiples of `unit`, and `offsets` are the
    tile's first row and column. If `costs` is empty, they are computed from `geometry`: the points
    of both sides, the norm and the power.
    """
    (first_row, first_column), (row_count, column_count) = offsets, bounds.shape
    x, y, norm, power = geometry
    last = of_rows.shape[1] - 1
    column_limits = np.empty(column_count, np.float32)
    for c in range(column_count):
        column_limits[c] = of_columns[first_column + c, last].reduced_cost / unit
    passed = np.zeros(column_count + 8 - column_count % 8, np.uint8)
    passed_words = passed.view(np.uint64)
    false_positive_count = 0
    for r in range(row_count):
        i = first_row + r
        row_limit = np.float32(of_rows[i, last].reduced_cost / unit)
        any_passed = False
        for c in range(column_count):
            # The negation lets a bound of NaN pass.
            passes = not ((bounds[r, c] > row_limit) & (bounds[r, c] > column_limits[c]))
            passed[c] = passes
            any_passed |= passes
        for word in range(len(passed_words) if any_passed else 0):
            if not passed_words[word]:
                continue
            for c in range(8 * word, 8 * word + 8):
                if not passed[c] or (bounds[r, c] > row_limit and bounds[r, c] > column_limits[c]):
                    continue
                j = first_column + c
                cost = costs[r, c] if costs.size else compute_pair_cost(x, y, i, j, norm, power)
                reduced_cost = cost - f[i] - g[j]
                is_row_candidate = reduced_cost < of_rows[i, last].reduced_cost
                is_column_candidate = reduced_cost < of_columns[j, last].reduced_cost
                false_positive_count += not (is_row_candidate or is_column_candidate)
                if is_row_candidate:
                    insert_candidate(of_rows, i, j, reduced_cost, cost)
                    row_limit = np.float32(of_rows[i, last].reduced_cost / unit)
                if is_column_candidate:
                    insert_candidate(of_columns, j, i, reduced_cost, cost)
                    column_limits[c] = of_columns[j, last].reduced_cost / unit
    return false_positive_count
