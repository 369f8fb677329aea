"""An empirical measure that records its observations, so that it can be subsampled and permuted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset import Array, Cost, DataError, WeightedSample, compute_effective_size
from ambiset.problems.matchings import MatchingsProblem
from ambiset.problems.transport import TransportProblem

_MAX_OBSERVATIONS = 10**9
_MAX_MEAN_COUNT_TO_EXPAND = 8


@dataclass(frozen=True)
class EmpiricalMeasure:
    points: Array
    mass: Array
    counts: Array
    """The number of observations at each point."""
    weights: Array | None = None
    """The weights of the observations, sorted, unless they are all equal."""

    @classmethod
    def from_sample(cls, sample: WeightedSample) -> tuple[Self, Array]:
        """Return the measure on the distinct rows in sort order, and each row's index in it."""
        merged, indices = sample.merge_duplicates()
        assert merged.counts is not None
        counts = merged.counts.round().astype(np.int64)
        if sample.counts is None and sample.mass.min() < sample.mass.max():
            return cls(merged.x, merged.mass, counts, np.sort(sample.mass)), indices
        return cls(merged.x, counts / counts.sum(), counts), indices

    @classmethod
    def from_union(cls, measures: Sequence[Self]) -> Self:
        """Return the pooled observations of `measures`, sorted by the first column."""
        points = np.concatenate([measure.points for measure in measures])
        order = np.argsort(points[:, 0], kind="stable")
        mass = np.concatenate([measure.mass * measure.effective_size for measure in measures])
        counts = np.concatenate([measure.counts for measure in measures])
        return cls(points[order], mass[order] / mass.sum(), counts[order])

    @property
    def observation_count(self) -> int:
        return int(self.counts.sum())

    @property
    def effective_size(self) -> int:
        if self.weights is None:
            return self.observation_count
        efficiency = compute_effective_size(self.weights / self.weights.sum()) / len(self.weights)
        return max(1, round(efficiency * self.observation_count))

    def with_points(self, points: Array) -> Self:
        return replace(self, points=points)

    def trim_mass(self, kept: Array) -> Self:
        """Return the measure in which each point keeps the fraction `kept` of its mass."""
        return self._with_counts(self.counts * (kept > 0), self.mass * kept)

    def trim_observations(self, kept: Array) -> Self:
        """As `trim_mass`, but rounded to whole observations."""
        counts = np.diff(np.r_[0, np.cumsum(self.counts * kept).round()]).astype(np.int64)
        if not counts.any():
            counts[kept.argmax()] = 1
        return self._with_counts(counts, self.mass * counts / self.counts)

    def draw_subset(self, max_count: int, rng: np.random.Generator) -> Self:
        """Return at most `max_count` observations, drawn without replacement."""
        if self.observation_count <= max_count:
            return self
        counts = _draw_counts(self.counts, max_count, 1, rng)[0]
        return self._with_counts(counts, self.mass * counts / self.counts)

    def _with_counts(self, counts: Array, mass: Array) -> Self:
        rows = counts > 0
        return replace(
            self, points=self.points[rows], mass=mass[rows] / mass.sum(), counts=counts[rows]
        )

    def assign_weights(self, counts: Array, rng: np.random.Generator) -> Array:
        """Return masses for each row of `counts`, whose observations get `weights` at random."""
        if self.weights is not None:
            weights, indices = self.weights, np.arange(counts.shape[1])
            counts = np.array(
                [
                    np.bincount(
                        indices.repeat(row), rng.permutation(weights)[: row.sum()], len(row)
                    )
                    for row in counts
                ]
            )
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def pose_permutations(
    measures: tuple[EmpiricalMeasure, EmpiricalMeasure],
    draw_count: int,
    cost: Cost,
    rng: np.random.Generator,
) -> Sequence[MatchingsProblem | TransportProblem]:
    """Return the problems between random splits of the pooled `measures` into their two sizes."""
    pool = EmpiricalMeasure.from_union(measures)
    counts = _draw_counts(pool.counts, measures[0].observation_count, draw_count, rng)
    first = measures[0].assign_weights(counts, rng)
    second = measures[1].assign_weights(pool.counts - counts, rng)
    x = pool.points
    if x.shape[1] == 1:
        return [MatchingsProblem(x.T, first, x.T, second, cost)]
    return [
        TransportProblem(x[p > 0], p[p > 0], x[q > 0], q[q > 0], cost)
        for p, q in zip(first, second, strict=True)
    ]


def _draw_counts(counts: Array, size: int, draw_count: int, rng: np.random.Generator) -> Array:
    """Return, for each draw of `size` observations, how many come from each point."""
    total = counts.sum()
    if total >= _MAX_OBSERVATIONS:
        raise DataError(
            f"the counts add up to {total:,}, and the limit is {_MAX_OBSERVATIONS:,}",
            hint="use a random part of the observations",
        )
    if total < _MAX_MEAN_COUNT_TO_EXPAND * len(counts):
        return rng.multivariate_hypergeometric(counts, size, draw_count, method="count")
    return rng.multivariate_hypergeometric(counts, size, draw_count)
