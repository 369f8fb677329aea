"""A positive semidefinite Hessian, assembled term by term, as a matrix or as an operator."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from ambiset import Array, Design, check_time_limit, require_memory

_DIAGONAL_JITTER = 1e-14
_PROPORTIONALITY_TOLERANCE = 1e-14
_MIN_DIAGONAL = 1e-200
_MAX_WEIGHT_LAG = 0.1
_MAX_UPDATED_FRACTION = 0.3
_MIN_SIZE_FOR_CHOLESKY = 150
"""Below this, the factorisation saves less than importing SciPy costs."""
_BYTES_PER_ENTRY = 40.0
_MIN_SINGLE_PRECISION_TOLERANCE = 1e-2


class LaggedGram:
    """The Gram matrices of a sequence of row weights, each within 10% in every direction.

    Only the rows whose weight has changed by more than that are updated (Karmarkar, 1984).
    """

    def __init__(self) -> None:
        self._weights, self._gram = np.zeros(1), np.zeros(0)

    def update_gram(self, design: Design, weights: Array) -> Array:
        changes = weights - self._weights
        rows = np.flatnonzero(np.abs(changes) > _MAX_WEIGHT_LAG * weights)
        if not len(self._gram) or len(rows) > _MAX_UPDATED_FRACTION * len(weights):
            self._weights, self._gram = weights, _compute_gram(design, weights)
        elif len(rows):
            x = design.operator.take_rows(rows).dense
            self._gram = self._gram + (x.T * changes[rows]) @ x
            self._weights[rows] = weights[rows]
        return self._gram


class Hessian:
    """A Hessian that is stored as a dense matrix."""

    tolerance = 0.0
    """The relative error of `solve_system`, apart from rounding."""

    def __init__(self, size: int, lagged_gram: LaggedGram | None = None) -> None:
        self._lagged_gram = lagged_gram
        require_memory(
            _BYTES_PER_ENTRY * size**2,
            f"a Newton step on {size:,} coefficients",
            "use fewer features, or cost.norm 2 or inf",
        )
        self._matrix = np.zeros((size, size))

    @property
    def matrix(self) -> Array:
        return self._matrix

    @property
    def diagonal(self) -> Array:
        return self._matrix.diagonal()

    def add_gram(self, design: Design, weights: Array) -> None:
        """Add Xᵀ diag(weights) X to the leading block."""
        compute_gram = self._lagged_gram.update_gram if self._lagged_gram else _compute_gram
        gram = compute_gram(design, weights)
        self._matrix[: len(gram), : len(gram)] += gram

    def add_diagonal(self, indices: Array, values: Array) -> None:
        self._matrix[indices, indices] += values

    def add_low_rank(self, vectors: Array, core: Array) -> None:
        """Add VᵀCV, for `vectors` V as rows and a matrix, or a diagonal, `core` C."""
        # np.dot multiplies by a single vector several times faster than `@`.
        self._matrix += np.dot(_apply_core(core, vectors).T, vectors)

    def multiply(self, vector: Array) -> Array:
        return np.asarray(self._matrix @ vector)

    def solve_system(self, right: Array, mask: Array | None = None) -> Array:
        """Return H⁻¹b; with `mask`, the solution of that principal block, padded with zeros."""
        if mask is None:
            return self._solve_full(right)
        solution = np.zeros(len(right))
        solution[mask] = solve_semidefinite(self._matrix[np.ix_(mask, mask)], right[mask])
        return solution

    def make_copy(self) -> Self:
        """Return a copy to which more terms can be added."""
        other = copy.copy(self)
        other._matrix = self._matrix.copy()
        vars(other).pop("_solve_full", None)
        return other

    @cached_property
    def _solve_full(self) -> Callable[[Array], Array]:
        return factorize_semidefinite(self._matrix)


@dataclass
class Preconditioner:
    """The latest Hessian that was factorised in a sequence of similar ones."""

    hessian: Hessian | None = None


class ImplicitHessian(Hessian):
    """A Hessian that is solved by conjugate gradients, in O(nonzeros) memory.

    The indicators of one text column have a diagonal Gram block, so after diagonal preconditioning
    the iteration count depends on the number of other columns only. A system that has not converged
    in `max_iterations` is factorised, and then preconditions those that share `preconditioner`.
    """

    def __init__(
        self,
        size: int,
        tolerance: float,
        max_iterations: int,
        preconditioner: Preconditioner | None = None,
    ) -> None:
        self._size, self.tolerance, self._max_iterations = size, tolerance, max_iterations
        self._preconditioner = preconditioner or Preconditioner()
        self._diagonal = np.zeros(size)
        self._grams: list[tuple[Design, Array, Array]] = []
        self._low_rank_terms: list[tuple[Array, Array]] = []

    @property
    def matrix(self) -> Array:
        return self._dense.matrix

    @property
    def diagonal(self) -> Array:
        """The preconditioner. It omits the low-rank terms in the block of the design."""
        diagonal = self._diagonal.copy()
        for vectors, core in self._low_rank_terms:
            diagonal += (_apply_core(core, vectors) * vectors).sum(axis=0)
        for design, _, gram_diagonal in self._grams:
            diagonal[: design.length] = self._diagonal[: design.length] + gram_diagonal
        return diagonal

    def add_gram(self, design: Design, weights: Array) -> None:
        self._grams.append((design, weights, design.operator.estimate_gram_diagonal(weights)))

    def add_diagonal(self, indices: Array, values: Array) -> None:
        self._diagonal[indices] += values

    def add_low_rank(self, vectors: Array, core: Array) -> None:
        self._low_rank_terms.append((vectors, core))

    def multiply(self, vector: Array) -> Array:
        product = self._diagonal * vector
        for design, weights, _ in self._grams:
            product[: design.length] += design.operator.multiply_gram(
                weights, vector[: design.length], self.tolerance >= _MIN_SINGLE_PRECISION_TOLERANCE
            )
        for vectors, core in self._low_rank_terms:
            product += (vectors @ vector) @ _apply_core(core, vectors)
        return np.asarray(product)

    def solve_system(self, right: Array, mask: Array | None = None) -> Array:
        diagonal, previous = self.diagonal, self._preconditioner.hessian
        inverse = 1 / np.where(diagonal > _MIN_DIAGONAL, diagonal, np.inf)
        solution = solve_conjugate_gradients(
            lambda vector: self.multiply(vector) + _DIAGONAL_JITTER * diagonal * vector,
            previous.solve_system
            if previous and mask is None
            else partial(np.multiply, inverse if mask is None else inverse * mask),
            right,
            self.tolerance,
            self._max_iterations,
        )
        if solution is None and mask is None:
            self._preconditioner.hessian = self._dense
        return self._dense.solve_system(right, mask) if solution is None else solution

    def make_copy(self) -> Self:
        other = type(self)(self._size, self.tolerance, self._max_iterations, self._preconditioner)
        other._diagonal = self._diagonal.copy()
        other._grams, other._low_rank_terms = [*self._grams], [*self._low_rank_terms]
        return other

    @cached_property
    def _dense(self) -> Hessian:
        dense = Hessian(self._size)
        dense.add_diagonal(np.arange(self._size), self._diagonal)
        for design, weights, _ in self._grams:
            dense.add_gram(design, weights)
        for term in self._low_rank_terms:
            dense.add_low_rank(*term)
        return dense


def factorize_semidefinite(matrix: Array) -> Callable[[Array], Array]:
    """Return b ↦ H⁻¹b for a positive semidefinite H, with relative jitter on its diagonal."""
    diagonal = matrix.diagonal()
    scale = np.where(diagonal > _MIN_DIAGONAL, diagonal, 1.0) ** -0.5
    normalized = matrix * scale
    normalized *= scale[:, None]
    normalized.flat[:: len(matrix) + 1] = 1 + _DIAGONAL_JITTER
    if len(matrix) >= _MIN_SIZE_FOR_CHOLESKY:
        from scipy.linalg.lapack import dpotrs

        # SciPy's factorisation would wake a second BLAS thread pool, which competes with NumPy's.
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(normalized).T
            return lambda right: scale * dpotrs(factor, scale * right)[0]
    return lambda right: scale * np.linalg.solve(normalized, scale * right)


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    return factorize_semidefinite(matrix)(right)


def solve_conjugate_gradients(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    tolerance: float,
    max_iterations: int,
) -> Array | None:
    """Solve Ax = b to a relative `tolerance` in the preconditioner's norm; None if that fails.

    The preconditioner may be singular, which restricts the system to its range.
    """
    solution, residual = np.zeros(len(right)), right
    direction = precondition(residual)
    size = float(residual @ direction)
    target_size = tolerance**2 * size
    for _ in range(max_iterations):
        if size <= target_size:
            return solution
        check_time_limit()
        product = multiply(direction)
        if not (curvature := float(direction @ product)) > 0:
            break
        solution += size / curvature * direction
        residual = residual - size / curvature * product
        preconditioned, previous_size = precondition(residual), size
        size = float(residual @ preconditioned)
        direction = preconditioned + size / previous_size * direction
    return None


def _compute_gram(design: Design, weights: Array) -> Array:
    ratio = float(weights.sum())
    if np.abs(weights - ratio * design.mass).sum() <= _PROPORTIONALITY_TOLERANCE * ratio:
        return ratio * design.gram
    return design.operator.compute_gram(weights)


def _apply_core(core: Array, vectors: Array) -> Array:
    return np.asarray(core[:, None] * vectors if core.ndim == 1 else core @ vectors)
