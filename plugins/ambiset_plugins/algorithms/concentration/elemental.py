"""Linear models that interpolate a few rows."""

import numpy as np

from ambiset import Array, Design, check_time_limit, row_blocks
from ambiset_plugins.algorithms.concentration.subsets import draw_subsets

_GRAM_RIDGE = 1e-12
_MAX_INVERSE_NORM = 1e9
"""A Gram matrix of unit rows is singular if its inverse is this large."""
_INDEPENDENCE_TOLERANCE = 1e-10
_NULL_EIGENVALUE = 1e-11
_MIN_NULL_COMPONENT = 1e-5
_MIN_PARALLEL_COSINE = 0.999


def draw_elemental_fits(design: Design, count: int, rng: np.random.Generator) -> Array:
    """Return `count` models, each through as many random rows as it has coefficients.

    A singular subset is replaced by one of independent rows. If the design itself is singular,
    the model is the interpolant of least norm.
    """
    norms = np.maximum(np.linalg.norm(design.x, axis=1), 1e-300)
    x, y = design.x / norms[:, None], design.y / norms
    row_count, parameter_count = x.shape
    fits = np.empty((count, parameter_count))
    for batch in row_blocks(count, row_count + parameter_count**2, 1 << 20):
        check_time_limit()
        subsets = draw_subsets(row_count, batch.stop - batch.start, parameter_count, None, rng)
        fits[batch], is_singular = _interpolate_rows(x[subsets], y[subsets], rng)
        if is_singular.any():
            subsets = _draw_independent_rows(x, int(is_singular.sum()), rng)
            fits[batch][is_singular] = _interpolate_rows(x[subsets], y[subsets], rng)[0]
    return fits


def _interpolate_rows(rows: Array, targets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the least-norm solution of each system of unit `rows`, and whether it is singular."""
    grams = rows @ rows.mT + _GRAM_RIDGE * np.eye(rows.shape[1])
    probes = np.broadcast_to(rng.standard_normal(rows.shape[1]), targets.shape)
    solutions = np.linalg.solve(grams, np.stack([targets, probes], axis=-1))
    is_singular = np.abs(solutions[..., 1]).max(axis=1) > _MAX_INVERSE_NORM
    return np.vecmat(solutions[..., 0], rows), is_singular


def _draw_independent_rows(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Return subsets of linearly independent rows, by Gram–Schmidt in a random order."""
    parameter_count = x.shape[1]
    priorities = 1 + rng.random((count, len(x)))
    squared_residuals = np.tile(np.vecdot(x, x), (count, 1))
    bases = np.zeros((count, parameter_count, parameter_count))
    subsets = np.empty((count, parameter_count), dtype=int)
    for k in range(parameter_count):
        check_time_limit()
        subsets[:, k] = np.argmax(priorities * (squared_residuals > _INDEPENDENCE_TOLERANCE), 1)
        rows = x[subsets[:, k]]
        rows -= np.vecmat(np.matvec(bases[:, :k], rows), bases[:, :k])
        bases[:, k] = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
        squared_residuals -= np.square(bases[:, k] @ x.T)
    return subsets


def refit_null_space(design: Design, kept: Array, gram: Array, beta: Array) -> Array:
    """Return β moved within the null space of the kept rows, so that it fits some trimmed rows.

    When every row of a rare indicator is trimmed, no refit changes its coefficient, although
    fitting one of those rows costs nothing. `gram` is the Gram matrix of the kept rows.
    """
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    null_space = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE] / norms[:, None]
    if not null_space.size:
        return beta
    x, residuals = design.x[kept == 0], design.argument(beta)[kept == 0]
    min_lengths, components = _MIN_NULL_COMPONENT * np.linalg.norm(x, axis=1), x @ null_space
    for _ in range(null_space.shape[1]):
        check_time_limit()
        lengths = np.linalg.norm(components, axis=1)
        if not len(candidates := np.flatnonzero(lengths > min_lengths)):
            break
        direction = components[candidates[0]] / lengths[candidates[0]]
        slopes = components @ direction
        is_parallel = np.abs(slopes[candidates]) > _MIN_PARALLEL_COSINE * lengths[candidates]
        step_sizes = np.sort(residuals[candidates[is_parallel]] / slopes[candidates[is_parallel]])
        step_size = step_sizes[len(step_sizes) // 2]
        beta, residuals = beta + step_size * null_space @ direction, residuals - step_size * slopes
        components -= np.outer(slopes, direction)
    return beta
