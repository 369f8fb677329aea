"""The sampling covariance of a weighted mean of independent, clustered or time-ordered rows.

Each scheme reduces the rows to blocks that are independent, or nearly so, and the covariance is
the sum of the blocks' outer products.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ambiset import (
    Array,
    DataError,
    Sample,
    compute_effective_size,
    row_blocks,
    take_weights,
    weighted_gram,
)
from ambiset.problems.projection import compute_inverse_root

CLUSTER_KEY = "data.cluster"

_MAX_FREQUENCY_COUNT = 200
_MIN_TIME_BIN_COUNT = 4096
_MAX_AUTOCORRELATION = 0.97
_MAX_BLOCK_LEVERAGE = 0.5


@dataclass(frozen=True)
class Blocks:
    """Independent summands of an estimate, whose covariance is Σ weights[b]·vᵦvᵦᵀ."""

    vectors: Array
    weights: Array
    count: float
    """The effective number of blocks."""
    multiplicities: Array | float = 1.0
    """How many identical, independent blocks each vector represents."""
    max_degrees_of_freedom: float = math.inf
    """Finite where the blocks are known to be worth fewer than `count`."""

    @property
    def degrees_of_freedom(self) -> float:
        return min(self.count, self.max_degrees_of_freedom)

    @cached_property
    def covariance(self) -> Array:
        return weighted_gram(self.vectors, self.weights)

    def scale_covariance(self, factor: float) -> Self:
        return replace(self, weights=factor * self.weights)

    def sum_fourth_powers(self, transform: Array) -> float:
        """Return Σ ‖block @ transform‖⁴ over the individual blocks."""
        squares = self.weights * compute_squared_norms(self.vectors, transform)
        return float((squares**2 / self.multiplicities).sum())

    def estimate_degrees_of_freedom(self, transform: Array) -> Array:
        """Return Satterthwaite's degrees of freedom for the variance of each transformed column.

        They equal the number of blocks if the blocks are normal, and fall with their kurtosis.
        """
        second, fourth = np.zeros((2, transform.shape[1]))
        multiplicities = np.broadcast_to(self.multiplicities, len(self.weights))
        for rows in row_blocks(*self.vectors.shape):
            squares = self.weights[rows, None] * (self.vectors[rows] @ transform) ** 2
            second += squares.sum(axis=0)
            fourth += (1 / multiplicities[rows]) @ squares**2
        ratios = np.divide(second**2, fourth, out=np.full(len(second), np.inf), where=fourth > 0)
        return np.asarray(np.minimum(3 * ratios, self.count))


@dataclass(frozen=True, eq=False)
class SamplingScheme:
    """How the rows were sampled. Clusters take precedence over time order."""

    mass: Array
    counts: Array | None = None
    clusters: Array | None = None
    """Each row's cluster, as an index from 0 with no gaps."""
    is_timed: bool = False

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        if CLUSTER_KEY not in sample.roles:
            return cls(sample.mass, sample.counts, None, sample.is_timed)
        labels, clusters = encode_labels(sample.roles[CLUSTER_KEY])
        if len(labels) == 1:
            raise DataError(
                f"every row is in the cluster '{labels[0]}', so the sampling error is unknown",
                location=sample.origin,
                hint="use data with more clusters, or remove data.cluster",
            )
        return cls(sample.mass, sample.counts, clusters, sample.is_timed)

    def take(self, rows: Array) -> Self:
        mass, counts = take_weights(self.mass, self.counts, rows)
        if self.clusters is None:
            return replace(self, mass=mass, counts=counts)
        clusters = np.unique(self.clusters[rows], return_inverse=True)[1]
        return replace(self, mass=mass, counts=counts, clusters=clusters)

    @property
    def is_independent(self) -> bool:
        return self.clusters is None and not self.is_timed

    @property
    def is_series(self) -> bool:
        return self.clusters is None and self.is_timed

    @cached_property
    def multiplicities(self) -> Array | float:
        return 1.0 if self.counts is None else np.maximum(self.counts, 1.0)

    @cached_property
    def observation_mass(self) -> Array:
        """The mass of one observation in each row."""
        return self.mass / self.multiplicities

    @cached_property
    def effective_size(self) -> float:
        return compute_effective_size(self.mass, self.counts)

    @cached_property
    def unit_count(self) -> float:
        """The number of clusters, or else the effective number of observations."""
        return self.effective_size if self.clusters is None else float(self.clusters.max() + 1)

    def sum_by_cluster(self, terms: Array) -> Array:
        assert self.clusters is not None
        return np.column_stack([np.bincount(self.clusters, column) for column in terms.T])

    def build_blocks(self, x: Array, factors: Array | float = 1.0) -> Blocks:
        """Return the blocks of Σ pᵢ·factors[i]·x[i], whose terms must already be centred."""
        if self.is_independent:
            weights = self.mass * self.observation_mass * factors**2
            return Blocks(x, weights, self.effective_size, self.multiplicities)
        terms = x * (self.mass * factors)[:, None]
        if self.clusters is not None:
            sums = self.sum_by_cluster(terms)
            return Blocks(sums, np.ones(len(sums)), len(sums))
        sums = _project_on_cosines(terms, np.broadcast_to(self.multiplicities, len(terms)))
        return Blocks(sums, np.full(len(sums), 1 / len(sums)), len(sums))

    def count_fitted_blocks(self, blocks: Blocks, parameter_count: int) -> int:
        """Return the degrees of freedom that a fit takes; of dependent rows, at most half."""
        return (
            parameter_count if self.is_independent else min(parameter_count, int(blocks.count) // 2)
        )

    def estimate_fitting_bias(
        self, blocks: Blocks, x: Array, factors: Array | float, slope_count: int
    ) -> float:
        """Return the jackknife factor 1/(1 − leverage)² for the dependence that d slopes absorb.

        Dependence leaves n/τ effective rows, which raises their mean leverage by d·(τ − 1)/n. τ is
        the mean ratio of the variance of `blocks` to that of the same terms from independent rows.
        """
        if self.is_independent or slope_count <= 0:
            return 1.0
        independent = SamplingScheme(self.mass, self.counts).build_blocks(x, factors)
        root = compute_inverse_root(independent.covariance)
        ratio = float(((blocks.covariance @ root) * root).sum()) / max(root.shape[1], 1)
        leverage = slope_count * max(ratio - 1, 0.0) / self.effective_size
        return (1 - min(leverage, _MAX_BLOCK_LEVERAGE)) ** -2

    def estimate_mean_covariance(self, terms: Array, fitted_count: int = 1) -> tuple[Blocks, float]:
        """Return the blocks of the weighted mean of `terms`, and their degrees of freedom.

        `fitted_count` is the number of parameters, the mean included, fitted to obtain `terms`.
        """
        centered, size = terms - self.mass @ terms, self.effective_size
        blocks = self.build_blocks(centered)
        factor = size / max(size - fitted_count, 1.0)
        factor *= self.estimate_fitting_bias(blocks, centered, 1.0, fitted_count - 1)
        if self.clusters is not None:
            factor *= (size - 1) / size * blocks.count / (blocks.count - 1)
        return blocks.scale_covariance(factor), blocks.count - (not self.is_series)


def encode_labels(labels: Array) -> tuple[list[Any], Array]:
    """Return the distinct labels in sort order, and each label's index among them."""
    import polars as pl

    series = pl.Series(labels)
    return series.unique().sort().to_list(), series.rank("dense").to_numpy().astype(np.intp) - 1


def compute_squared_norms(x: Array, transform: Array) -> Array:
    """Return ‖x[i] @ transform‖² for each row, without storing the product."""
    products = (x[rows] @ transform for rows in row_blocks(*x.shape))
    return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])


def _project_on_cosines(terms: Array, repeats: Array) -> Array:
    """Return Σₜ √2·cos(πj(t − ½)/n)·termₜ for the lowest frequencies j = 1, …, ν.

    These are nearly independent, and each has the variance of the total. Lazarus, Lewis, Stock and
    Watson (2018) give ν = 0.4·n^(2/3). Each column is divided by the square root of its fitted
    AR(1) spectrum, relative to frequency 0, which removes most of the bias of a persistent series.
    Row i stands for `repeats[i]` consecutive observations.
    """
    edges = np.append(0.0, np.cumsum(repeats))
    length = edges[-1]
    count = max(min(int(0.4 * length ** (2 / 3)), _MAX_FREQUENCY_COUNT), 2 * terms.shape[1])
    count = max(min(count, round(length) - 1), 1)
    bin_count = min(round(length), max(_MIN_TIME_BIN_COUNT, 4 * count))
    bin_edges = np.linspace(0, length, bin_count + 1)
    totals = np.vstack([np.zeros(terms.shape[1]), np.cumsum(terms, axis=0)])
    positions = np.interp(bin_edges, edges, np.arange(len(edges)))
    rows = np.minimum(positions.astype(np.intp), len(terms) - 1)
    bins = np.diff(totals[rows] + (positions - rows)[:, None] * terms[rows], axis=0)
    frequencies = math.pi * np.arange(1, count + 1) / length
    rho = estimate_autocorrelation(terms / repeats[:, None], repeats)
    gains = 1 + np.outer(2 - 2 * np.cos(frequencies), rho / (1 - rho) ** 2)
    return np.asarray(_build_cosines(count, bin_count) @ bins * np.sqrt(gains))


@lru_cache(maxsize=1)
def _build_cosines(count: int, bin_count: int) -> Array:
    angles = np.outer(np.arange(1, count + 1), np.arange(bin_count) + 0.5) * math.pi / bin_count
    return np.asarray(math.sqrt(2) * np.cos(angles))


def estimate_autocorrelation(series: Array, repeats: Array) -> Array:
    """Return each column's lag-1 autocorrelation, clipped to [0, _MAX_AUTOCORRELATION]."""
    squares = series**2
    lagged = (series[1:] * series[:-1]).sum(axis=0) + (repeats - 1) @ squares
    return np.asarray(np.clip(lagged / (repeats @ squares + 1e-300), 0.0, _MAX_AUTOCORRELATION))
