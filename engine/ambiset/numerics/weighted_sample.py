"""Rows with probability masses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset.numerics.arrays import Array


def compute_effective_size(mass: Array, counts: Array | None = None) -> float:
    """Return the sum of `counts` or, without them, Kish's effective sample size 1 / Σ pᵢ²."""
    return float(1 / (mass @ mass) if counts is None else counts.sum())


def take_weights(
    mass: Array, counts: Array | None, rows: Array, new_mass: Array | None = None
) -> tuple[Array, Array | None]:
    """Return the normalised masses and the counts of `rows`.

    `new_mass` replaces their masses, on the scale of `mass`; the counts change in proportion.
    """
    taken = mass[rows] if new_mass is None else new_mass
    return taken / taken.sum(), None if counts is None else counts[rows] * taken / mass[rows]


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """An empirical distribution: row i of `x`, with its target if any, has probability mass[i]."""

    x: Array
    mass: Array
    """Sums to 1."""
    counts: Array | None = None
    """How often each row was observed, where the data say so."""
    y: Array | None = None

    @property
    def effective_size(self) -> float:
        """The effective number of observations."""
        return compute_effective_size(self.mass, self.counts)

    def take(self, rows: Array, mass: Array | None = None) -> Self:
        """Return the sample of `rows`, with their own masses or with `mass`."""
        mass, counts = take_weights(self.mass, self.counts, rows, mass)
        y = None if self.y is None else self.y[rows]
        return replace(self, x=self.x[rows], mass=mass, counts=counts, y=y)

    def merge_duplicates(self) -> tuple[Self, Array]:
        """Return the distinct rows in sort order, and each original row's index among them.

        The merged sample always has counts, so repeated rows and `counts` give the same one.
        """
        table = self.x if self.y is None else np.column_stack([self.x, self.y])
        order = np.lexsort(table.T[::-1]) if table.shape[1] else np.arange(len(table))
        is_first = np.r_[True, (table[order[1:]] != table[order[:-1]]).any(axis=1)]
        inverse = np.empty(len(order), dtype=np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        rows = order[is_first]
        merged = replace(
            self,
            x=self.x[rows],
            mass=np.bincount(inverse, self.mass),
            counts=np.bincount(inverse, self.counts).astype(float),
            y=None if self.y is None else self.y[rows],
        )
        return merged, inverse
