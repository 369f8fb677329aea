"""Vectorised one-dimensional searches: one root or maximum for each of many functions."""

from collections.abc import Callable

import numpy as np

from ambiset import Array, check_time_limit

Functions = Callable[[Array, Array], Array]
"""Evaluates the functions with the indices `rows` at the points `t`. The arguments broadcast."""

_MAX_ITERATIONS = 150
_RELATIVE_TOLERANCE = 1e-13
_FIRST_BISECTION_ITERATION = 9
_SUBCELL_COUNT = 6
_MAX_REFINEMENT_DEPTH = 14
_MAX_CELLS_PER_ROW = 100
_NEGLIGIBLE_FRACTION = 1e-7


def find_roots_illinois(
    functions: Functions, rows: Array, brackets: tuple[Array, Array], values: tuple[Array, Array]
) -> Array:
    """Return a root of each function between its `brackets`, where it has the given `values`.

    This is the Illinois form of false position. Later iterations alternate with bisection, so that
    it converges on a discontinuity too. Unlike SciPy's solvers, it reuses the known values.
    """
    (other, last), (other_value, last_value) = brackets, values
    roots, active = np.empty(len(rows)), np.arange(len(rows))
    width_tolerance = _RELATIVE_TOLERANCE * (np.abs(other) + np.abs(last))
    value_tolerance = _RELATIVE_TOLERANCE * np.abs(other_value - last_value)
    for iteration in range(_MAX_ITERATIONS):
        bisects = iteration >= _FIRST_BISECTION_ITERATION and iteration % 2
        fraction = 0.5 if bisects else last_value / (last_value - other_value)
        point = last + fraction * (other - last)
        value = functions(rows[active], point)
        roots[active] = point
        has_crossed = (value > 0) != (last_value > 0)
        other = np.where(has_crossed, last, other)
        other_value = np.where(has_crossed, last_value, other_value / 2)
        is_open = np.abs(value) > value_tolerance[active]
        is_open &= np.abs(point - other) > width_tolerance[active]
        if not is_open.any():
            break
        active, other, other_value = active[is_open], other[is_open], other_value[is_open]
        last, last_value = point[is_open], value[is_open]
    return roots


def find_global_maxima(
    functions: Functions, derivatives: Functions, rows: Array, grid: Array
) -> tuple[Array, Array]:
    """Return the indices of the functions that have a maximum on `grid`, and the maximisers.

    Each row of `grid` increases, and separates the stationary points of its function.
    """
    check_time_limit()
    slopes = derivatives(rows[:, None], grid)
    line, cell = np.nonzero((slopes[:, :-1] > 0) & (slopes[:, 1:] <= 0))
    brackets = grid[line, cell], grid[line, cell + 1]
    values = slopes[line, cell], slopes[line, cell + 1]
    rows = rows[line]
    maximizers = find_roots_illinois(derivatives, rows, brackets, values)
    if (rows[1:] > rows[:-1]).all():
        return rows, maximizers
    order = np.lexsort((-functions(rows, maximizers), rows))
    highest = order[np.unique(rows[order], return_index=True)[1]]
    return rows[highest], maximizers[highest]


def refine_grid(
    compute_terms: Callable[[Array, Array], tuple[Array, ...]], rows: Array, grid: Array
) -> tuple[Array, Array]:
    """Subdivide the cells of `grid` in which a derivative a·b + c may be 0, and drop the others.

    `compute_terms` returns (a, b, c). The terms may be discontinuous, so each is bounded separately
    by its values at a cell's ends. They need not be monotone, so a margin keeps nearby cells too.
    Return each subdivided cell's function index, and its grid.
    """
    max_cell_count, threshold = _MAX_CELLS_PER_ROW * len(rows), 0.0
    finished: list[tuple[Array, Array]] = []
    while len(rows):
        check_time_limit()
        a, b, c = ((term[:, :-1], term[:, 1:]) for term in compute_terms(rows[:, None], grid))
        products = np.array([left * right for left in a for right in b])
        low, high = products.min(axis=0) + np.minimum(*c), products.max(axis=0) + np.maximum(*c)
        error_bounds = (high - low) * np.diff(grid)  # on the height of an undetected maximum
        threshold = threshold or _NEGLIGIBLE_FRACTION * float(np.median(error_bounds)) + 1e-300
        margin = (high - low).max(axis=1, keepdims=True) / 2
        line, cell = np.nonzero((low <= margin) & (high > -margin))
        rows = rows[line]
        grid = np.linspace(grid[line, cell], grid[line, cell + 1], _SUBCELL_COUNT + 1, axis=1)
        is_open = error_bounds[line, cell] > _SUBCELL_COUNT**2 * threshold
        is_open &= len(rows) < max_cell_count and len(finished) < _MAX_REFINEMENT_DEPTH
        finished.append((rows[~is_open], grid[~is_open]))
        rows, grid = rows[is_open], grid[is_open]
    return np.concatenate([part[0] for part in finished]), np.vstack([part[1] for part in finished])
