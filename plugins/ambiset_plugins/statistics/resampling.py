"""Random splits that depend on the rows' values, not on their order or on how they are counted."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ambiset import Array, row_blocks

Subset = tuple[Array, Array]
"""Row indices, and the part of each row's mass that the subset takes."""
Split = tuple[Subset, Subset]
"""The training subset and the held-out subset."""

_MAX_OBSERVATION_COUNT = 5e8
"""NumPy's hypergeometric draws accept totals below 1e9."""


@dataclass(frozen=True)
class ObservationCounts:
    """Distinct rows: the index of each, its number of observations, and the mass of one."""

    rows: Array
    counts: Array
    unit_mass: Array

    @classmethod
    def in_order(cls, mass: Array, counts: Array | None) -> Self:
        """Return the rows as they are, with their counts rounded to positive integers."""
        rounded = np.ones(len(mass)) if counts is None else counts
        rounded = np.rint(rounded * min(1.0, _MAX_OBSERVATION_COUNT / rounded.sum())).clip(min=1)
        return cls(np.arange(len(mass)), rounded.astype(np.int64), mass / rounded)

    @classmethod
    def by_content(cls, x: Array, y: Array | None, mass: Array, counts: Array | None) -> Self:
        """Merge equal rows, and sort them by a key that ignores the order of rows and columns."""
        axis = np.random.default_rng(0).uniform(1, 2, x.shape[1])
        is_dense = isinstance(x, np.ndarray)
        cells = x if is_dense else np.asarray(x.data)
        unit = max(cells.max(initial=0.0), -cells.min(initial=0.0)) or 1.0
        identities, sort_keys = np.empty((2, len(mass)))
        for block in row_blocks(*x.shape) if is_dense else [slice(None)]:
            scaled = x[block] / unit
            identities[block] = (scaled * axis).sum(axis=1)
            sort_keys[block] = (scaled * scaled + scaled).sum(axis=1)
        target = 0.0 if y is None else y / (np.abs(y).max() or 1.0)
        _, rows, inverse = np.unique(identities + target, return_index=True, return_inverse=True)
        totals = np.bincount(inverse, cls.in_order(mass, counts).counts).astype(np.int64)
        order = np.argsort((sort_keys + target)[rows].round(10), kind="stable")
        return cls(rows[order], totals[order], (np.bincount(inverse, mass) / totals)[order])

    def make_subset(self, counts: Array) -> Subset:
        """Return the subset that has `counts[i]` of the observations of each distinct row."""
        is_present = counts > 0
        return self.rows[is_present], (counts * self.unit_mass)[is_present]

    def assign_folds(
        self, fold_count: int, strata: Array, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield each fold's counts. A stratum of one observation is never held out."""
        unassigned = self.counts.copy()
        masks = [strata == stratum for stratum in np.unique(strata)]
        masks = [mask for mask in masks if unassigned[mask].sum() > 1]
        for remaining in range(fold_count, 0, -1):
            fold = np.zeros_like(unassigned)
            for index, mask in enumerate(masks):
                # Strata round up and down alternately, which keeps the folds' sizes level.
                size = (unassigned[mask].sum() + (remaining - 1) * (1 - index % 2)) // remaining
                fold[mask] = rng.multivariate_hypergeometric(unassigned[mask], size)
            unassigned -= fold
            if fold.any():
                yield fold

    def split(self, fold_count: int, strata: Array, rng: np.random.Generator) -> Iterator[Split]:
        """Yield stratified k-fold splits. `strata` has an entry for each of `rows`."""
        for fold in self.assign_folds(fold_count, strata, rng):
            yield self.make_subset(self.counts - fold), self.make_subset(fold)

    def split_clusters(
        self, fold_count: int, clusters: Array, rng: np.random.Generator
    ) -> Iterator[Split]:
        """Yield k-fold splits that keep each cluster whole. `clusters` holds indices from 0."""
        folds = rng.permutation(clusters.max() + 1)[clusters] % fold_count
        for index in range(folds.max() + 1 if folds.any() else 0):
            fold = self.counts * (folds == index)
            yield self.make_subset(self.counts - fold), self.make_subset(fold)

    def split_forward(self, fold_count: int) -> Iterator[Split]:
        """Hold out blocks of the later half, the latest first, and train on what precedes each."""
        starts = np.cumsum(self.counts) - self.counts
        total = self.counts.sum()
        cuts = np.unique(np.ceil(np.linspace(total / 2, total, fold_count + 1)))[::-1]
        prefixes = [np.clip(cut - starts, 0, self.counts) for cut in cuts]
        for longer, shorter in pairwise(prefixes):
            yield self.make_subset(shorter), self.make_subset(longer - shorter)
