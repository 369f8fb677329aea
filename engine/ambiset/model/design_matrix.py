"""The matrix of standardised features, in dense, lazy or sparse storage behind one interface."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ambiset.numerics.arrays import Array, row_blocks, weighted_gram
from ambiset.runtime.memory import require_memory

_MAX_CENTER = 4.0
_MAX_CENTER_FOR_TRANSPOSE = 100.0
"""In standard deviations, the largest means that may be subtracted after a product."""
_MAX_LOG10_SCALE = 50.0
_MIN_LAZY_CELLS = 50_000
_MIN_LENGTH_FOR_SUBSET = 200


class DesignMatrix:
    """A matrix X. A subclass defines `dense`, and overrides the operations that can avoid it."""

    is_sparse = False

    @property
    def dense(self) -> Array:
        raise NotImplementedError

    def get_columns(self, mask: Array) -> Array:
        """Return X[:, mask] as a dense array."""
        return self.dense.compress(mask, axis=1)

    def multiply(self, beta: Array) -> Array:
        """Return X @ beta, for a vector or a matrix `beta`."""
        if beta.ndim == 1 and _is_mostly_zero(beta):
            return np.asarray(self.get_columns(beta != 0) @ beta[beta != 0])
        return np.asarray(self.dense @ beta)

    def multiply_transposed(self, weights: Array) -> Array:
        """Return weights @ X, for a vector or a matrix `weights`."""
        return np.asarray(weights @ self.dense)

    def compute_gram(self, weights: Array) -> Array:
        """Return Xᵀ diag(weights) X as a dense array, for nonnegative `weights`."""
        if _is_mostly_zero(weights, 0.5):
            rows = np.flatnonzero(weights != 0)
            return self.take_rows(rows).compute_gram(weights[rows])
        return weighted_gram(self.dense, weights)

    def multiply_gram(self, weights: Array, vector: Array, is_approximate: bool) -> Array:
        """Return `compute_gram(weights) @ vector`; if `is_approximate`, in single precision."""
        if self.is_sparse or not is_approximate:
            return self.multiply_transposed(weights * self.multiply(vector))
        x = self._single_precision
        return np.asarray((weights * (x @ vector.astype(x.dtype))).astype(x.dtype) @ x)

    def estimate_gram_diagonal(self, weights: Array) -> Array:
        """Return a diagonal preconditioner for `compute_gram(weights)`."""
        return np.asarray(weights.mean() * self._column_squares)

    def take_rows(self, rows: Array) -> DesignMatrix:
        return DenseMatrix(self.dense[rows])

    def take_columns(self, mask: Array) -> DesignMatrix:
        return DenseMatrix(self.get_columns(mask))

    @cached_property
    def _single_precision(self) -> Array:
        return self.dense.astype(np.float32)

    @cached_property
    def _column_squares(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.dense, self.dense))


@dataclass(frozen=True, eq=False)
class DenseMatrix(DesignMatrix):
    array: Array

    @property
    def dense(self) -> Array:
        return self.array


@dataclass(frozen=True, eq=False)
class LazyStandardizedMatrix(DesignMatrix):
    """(raw − center) × factor and a column of ones.

    Products are standardised after they are taken with `raw`, where that loses few digits.
    """

    raw: Array
    center: Array
    factor: Array
    has_intercept: bool

    @cached_property
    def dense(self) -> Array:
        return self._standardize_columns(slice(None), self.has_intercept)

    def get_columns(self, mask: Array) -> Array:
        feature_count = len(self.center)
        return self._standardize_columns(
            np.flatnonzero(mask[:feature_count]), mask[feature_count:].any()
        )

    def multiply(self, beta: Array) -> Array:
        if beta.ndim > 1 or _is_mostly_zero(beta) or not self._uses_raw(_MAX_CENTER):
            return super().multiply(beta)
        slopes = beta[: len(self.center)] * self.factor
        return np.asarray(self.raw @ slopes + (beta[len(slopes) :].sum() - self.center @ slopes))

    def multiply_transposed(self, weights: Array) -> Array:
        if weights.ndim > 1 or not self._uses_raw(_MAX_CENTER_FOR_TRANSPOSE):
            return super().multiply_transposed(weights)
        total = weights.sum()
        products = (weights @ self.raw - total * self.center) * self.factor
        return np.append(products, total) if self.has_intercept else np.asarray(products)

    def compute_gram(self, weights: Array) -> Array:
        if _is_mostly_zero(weights, 0.5) or not self._uses_raw(_MAX_CENTER):
            return super().compute_gram(weights)
        gram = weighted_gram(self.raw, weights)
        if self.has_intercept or self.center.any():
            sums, total = weights @ self.raw, weights.sum()
            cross = np.outer(sums - total / 2 * self.center, self.center)
            gram -= cross + cross.T
        gram *= np.outer(self.factor, self.factor)
        if not self.has_intercept:
            return gram
        means = (sums - total * self.center) * self.factor
        return np.block([[gram, means[:, None]], [means, total]])

    def take_rows(self, rows: Array) -> DesignMatrix:
        if "dense" in vars(self):
            return super().take_rows(rows)
        return replace(self, raw=self.raw[rows])

    def _uses_raw(self, max_center: float) -> bool:
        """Return whether to multiply by `raw`. Once `dense` exists, only it stays in the cache."""
        is_large = self.raw.size > _MIN_LAZY_CELLS
        return is_large and "dense" not in vars(self) and self._largest_center < max_center

    @cached_property
    def _largest_center(self) -> float:
        """In standard deviations; inf if a square of `raw` could overflow or underflow."""
        sizes = np.append(self.factor, np.abs(self.center[self.factor == 0]))
        if np.abs(np.log10(sizes[sizes > 0])).max(initial=0.0) > _MAX_LOG10_SCALE:
            return np.inf
        return float(np.abs(self.center * self.factor).max(initial=0.0))

    def _standardize_columns(self, columns: Array | slice, has_intercept: bool | np.bool) -> Array:
        center, factor = self.center[columns], self.factor[columns]
        x = np.empty((len(self.raw), len(center) + has_intercept))
        x[:, len(center) :] = 1.0
        for rows in row_blocks(*x.shape):
            np.multiply(self.raw[rows, columns] - center, factor, out=x[rows, : len(center)])
        return x


@dataclass(frozen=True, eq=False)
class SparseMatrix(DesignMatrix):
    """X = scaled − center, with the row vector `center` subtracted implicitly."""

    scaled: Any
    """A `scipy.sparse.csr_array`."""
    center: Array

    is_sparse = True

    @cached_property
    def dense(self) -> Array:
        return self.get_columns(np.ones(len(self.center), dtype=bool))

    def get_columns(self, mask: Array) -> Array:
        require_memory(
            8.0 * self.scaled.shape[0] * mask.sum(),
            f"a dense matrix of {mask.sum():,} features",
            "merge levels with the transform `rare_levels`, or `exclude` a text column",
        )
        columns: Array = self.scaled[:, mask].toarray()
        columns -= self.center[mask]
        return columns

    def multiply(self, beta: Array) -> Array:
        return np.asarray(self.scaled @ beta - self.center @ beta)

    def multiply_transposed(self, weights: Array) -> Array:
        totals = weights.sum(axis=-1, keepdims=True)
        return np.asarray((self._transposed @ weights.T).T - totals * self.center)

    def compute_gram(self, weights: Array) -> Array:
        gram: Array = (self._transposed @ self.scaled.multiply(weights[:, None]).tocsr()).toarray()
        cross = np.outer(self._transposed @ weights - weights.sum() / 2 * self.center, self.center)
        gram -= cross
        gram -= cross.T
        return gram

    def estimate_gram_diagonal(self, weights: Array) -> Array:
        """Ignore the centring, so that the indicators of one column precondition exactly."""
        return np.asarray(self._transposed_squares @ weights)

    def take_rows(self, rows: Array) -> DesignMatrix:
        return SparseMatrix(self.scaled[rows], self.center)

    def take_columns(self, mask: Array) -> DesignMatrix:
        return SparseMatrix(self.scaled[:, mask], self.center[mask])

    @cached_property
    def _transposed(self) -> Any:
        return self.scaled.T.tocsr()

    @cached_property
    def _transposed_squares(self) -> Any:
        return self._transposed.power(2)


def standardize_matrix(raw: Any, center: Array, factor: Array, has_intercept: bool) -> DesignMatrix:
    """Return (raw − center) × factor, then a column of ones if `has_intercept`.

    `raw` is a NumPy array or a SciPy sparse array, which stays sparse.
    """
    if isinstance(raw, np.ndarray):
        return LazyStandardizedMatrix(raw, center, factor, has_intercept)
    from scipy import sparse

    # A column whose mean exceeds its s.d. is mostly nonzero, so explicit centring costs little.
    is_centered = np.abs(center * factor) > 1
    scaled = sparse.csr_array(raw)
    if is_centered.any():
        ones = sparse.csr_array(np.ones((raw.shape[0], 1)))
        scaled = scaled - ones @ sparse.csr_array((center * is_centered)[None])
    scaled = scaled @ sparse.diags_array(factor)
    implicit_center = np.where(is_centered, 0.0, center * factor)
    if has_intercept:
        scaled = sparse.hstack([scaled, sparse.csr_array(np.ones((raw.shape[0], 1)))], "csr")
        implicit_center = np.append(implicit_center, 0.0)
    return SparseMatrix(scaled, implicit_center)


def _is_mostly_zero(vector: Array, max_nonzero_fraction: float = 0.05) -> bool:
    """Return whether a product is faster on the nonzero entries of `vector` alone."""
    length = len(vector)
    return bool(
        length > _MIN_LENGTH_FOR_SUBSET
        and np.count_nonzero(vector != 0) < max_nonzero_fraction * length
    )
