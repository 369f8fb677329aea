"""Factorisations of a design, cached for its lifetime, because a path of radii reuses them."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from weakref import WeakKeyDictionary

import numpy as np

from ambiset import Array, Design, check_time_limit, require_memory, row_blocks

_MAX_UNCOMPRESSED_CELLS = 2000
_MIN_CHOLESKY_PIVOT = 1e-5
"""Relative to the diagonal. A smaller squared pivot has lost too many digits."""
_MIN_KERNEL_EIGENVALUE = 1e-7
_MIN_SINGULAR_VALUE = 1e-11


def cache_per_design[Value](build: Callable[[Design], Value]) -> Callable[[Design], Value]:
    cache: WeakKeyDictionary[Design, Value] = WeakKeyDictionary()

    @wraps(build)
    def get_cached(design: Design) -> Value:
        if design not in cache:
            cache[design] = build(design)
        return cache[design]

    return get_cached


def compress_design(design: Design) -> Design:
    """Return about as many rows as columns, with the same mean squared residual at every β."""
    row_count, length = len(design.y), design.length
    if row_count <= length + 1 or row_count * length <= _MAX_UNCOMPRESSED_CELLS:
        return design
    return _triangularize_design(design)


@cache_per_design
def _triangularize_design(design: Design) -> Design:
    factor = _compute_cholesky_factor(design)
    if factor is None:
        row_count, length = design.x.shape
        factor = np.empty((0, length + 1))
        for rows in row_blocks(row_count, length + 1, max(1 << 17, 8 * length * length)):
            check_time_limit()
            block = np.column_stack([design.x[rows], design.y[rows]])
            block *= np.sqrt(design.mass[rows])[:, None]
            factor = np.asarray(np.linalg.qr(np.concatenate([factor, block]), mode="r"))
    factor = factor * np.sqrt(len(factor))
    mass = np.full(len(factor), 1 / len(factor))
    return replace(design, matrix=factor[:, :-1], y=factor[:, -1], mass=mass, counts=None)


def _compute_cholesky_factor(design: Design) -> Array | None:
    """Return the triangular factor of [x y] from the Gram matrix, if that is accurate enough."""
    weighted = design.mass * design.y
    cross = design.products(weighted)
    moments = np.block([[design.gram, cross[:, None]], [cross, weighted @ design.y]])
    try:
        factor = np.linalg.cholesky(moments).T
    except np.linalg.LinAlgError:
        return None
    is_accurate = (factor.diagonal() ** 2 > _MIN_CHOLESKY_PIVOT * moments.diagonal()).all()
    return factor if is_accurate else None


def compute_truncated_svd(x: Array, min_value: float = 0.0) -> tuple[Array, Array, Array]:
    """Return the thin SVD, without singular values that are rounding error or below `min_value`."""
    require_memory(32.0 * x.size, "factorising the features", "use fewer features")
    if x.shape[1] > 2 * len(x) > 100:
        eigenvalues, left = np.linalg.eigh(x @ x.T)
        is_kept = eigenvalues > _MIN_KERNEL_EIGENVALUE * eigenvalues[-1]
        if np.abs(left[:, ~is_kept].T @ x).max(initial=0.0) <= 1e-12 * np.sqrt(eigenvalues[-1]):
            values = np.sqrt(eigenvalues[is_kept])
            return left[:, is_kept], values, (left[:, is_kept] / values).T @ x
    left, values, right = np.linalg.svd(x, full_matrices=False)
    is_kept = values > max(_MIN_SINGULAR_VALUE * values.max(initial=0.0), min_value)
    return left[:, is_kept], values[is_kept], right[is_kept]
