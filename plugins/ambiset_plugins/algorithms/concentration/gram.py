"""Weighted Gram matrices of one matrix, for many weight vectors."""

from functools import cached_property

import numpy as np

from ambiset import Array, weighted_gram

_PRODUCT_CELLS_PER_GRAM = 4e5
_MAX_CHANGED_FRACTION = 0.25


class GramBuilder:
    """Computes xᵀ diag(w) x: for a small x, in one matrix product; for a large x, by updates."""

    def __init__(self, x: Array) -> None:
        self._x = x
        self._last: tuple[Array, Array] | None = None

    def compute_grams(self, weights: Array) -> Array:
        """Return a new array with a Gram matrix for each row of `weights`."""
        if self._x.size * self._x.shape[1] < min(len(weights), 10) * _PRODUCT_CELLS_PER_GRAM:
            products, indices = self._products
            return np.asarray((weights @ products)[:, indices])
        return np.array([self._update_gram(row) for row in weights])

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        """Each row's distinct products of two columns, and each Gram entry's index among them."""
        x = self._x
        first, second = np.triu_indices(x.shape[1])
        indices = np.empty((x.shape[1],) * 2, dtype=int)
        indices[first, second] = indices[second, first] = np.arange(len(first))
        return x[:, first] * x[:, second], indices

    def _update_gram(self, weights: Array) -> Array:
        """Late concentration steps exchange few rows, so only those update the last matrix."""
        gram = None
        if self._last:
            last_weights, last_gram = self._last
            changed = np.flatnonzero(np.abs(weights - last_weights) > 1e-12 * weights)
            if len(changed) <= _MAX_CHANGED_FRACTION * len(weights):
                rows = self._x[changed]
                gram = last_gram + (rows.T * (weights[changed] - last_weights[changed])) @ rows
                if (gram.diagonal() < 0.5 * last_gram.diagonal()).any():  # cancellation
                    gram = None
        if gram is None:
            gram = weighted_gram(self._x, weights)
        self._last = weights.copy(), gram
        return gram
