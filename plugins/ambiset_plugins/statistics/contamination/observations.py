"""A sample as arrays: its random subsets, and the effect of weights and dependence on its size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ambiset import Array, check_time_limit

_MAX_UNIT_COUNT = 2000
"""Clusters, or consecutive rows, are merged into at most this many units."""
_MIN_SET_ROWS = 10
"""The variance of a set with fewer rows inside or outside it is too noisy to use."""
_SPLIT_BLOCK_COUNT = 8


class EffectiveSize(NamedTuple):
    """The number of independent rows that estimate a probability as precisely as the sample."""

    size: float
    degrees_of_freedom: float = np.inf
    """Those of the variance estimate behind `size`."""


@dataclass(frozen=True)
class Observations:
    """Rows with NaN for missing cells. Row i stands for `counts[i]` observations."""

    x: Array
    mass: Array
    counts: Array
    order: Array
    """The row indices in an order that depends only on the rows' values."""
    clusters: Array | None = None
    """Each row's cluster, as an index from 0."""
    is_timed: bool = False

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def cluster_count(self) -> int:
        return len(self.mass if self.clusters is None else np.unique(self.clusters))

    @property
    def is_dependent(self) -> bool:
        return self.is_timed or self.clusters is not None

    @cached_property
    def is_exchangeable(self) -> bool:
        """Whether the observations are independent and have equal weights."""
        weights = self.mass / self.counts
        return not self.is_dependent and bool(np.ptp(weights) <= 1e-9 * weights.max())

    def draw_rows(self, size: int, rng: np.random.Generator) -> Array:
        """Return the row indices of up to `size` observations, drawn without replacement."""
        if size >= self.count:
            return np.repeat(self.order, self.counts[self.order])
        positions = np.sort(rng.choice(self.count, size, replace=False))
        return self.order[np.searchsorted(np.cumsum(self.counts[self.order]), positions, "right")]

    def split_rows(self, max_training_size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the indices of the training observations, and each row's held-out count.

        Dependent rows are split by cluster, or into alternating blocks of time.
        """
        row_count = len(self.mass)
        if not self.is_dependent:
            training = self.draw_rows(min(self.count // 2, max_training_size), rng)
            return training, self.counts - np.bincount(training, minlength=row_count)
        if self.clusters is None:
            blocks = np.arange(row_count) * _SPLIT_BLOCK_COUNT // row_count
        else:
            blocks = rng.permutation(self.clusters.max() + 1)[self.clusters]
        held_out = self.counts * (blocks % 2)
        rest = replace(self, counts=self.counts - held_out)
        return rest.draw_rows(max_training_size, rng), held_out

    def take_rows(self, is_kept: Array) -> Self:
        mass = self.mass[is_kept]
        return replace(
            self,
            x=self.x[is_kept],
            mass=mass / mass.sum(),
            counts=self.counts[is_kept],
            order=(np.cumsum(is_kept) - 1)[self.order[is_kept[self.order]]],
            clusters=None if self.clusters is None else self.clusters[is_kept],
        )

    def take_counts(self, counts: Array) -> Self:
        """Return `counts` observations of each row, without `x` and the rows that have none."""
        mass = self.mass * counts / self.counts
        return replace(self, x=self.x[:, :0], mass=mass, counts=counts).take_rows(counts > 0)

    def estimate_size(self, bins: Array, sets: Array) -> EffectiveSize:
        """Return the least effective size over some sets of rows.

        `bins` holds each row's bin, and column k of the 0/1 matrix `sets` lists the bins of set k.
        A set of probability p whose estimate has variance v has the size p(1 − p) / v. The variance
        is the sandwich estimate over rows or clusters, or a long-run variance over time.
        """
        if self.is_exchangeable:
            return EffectiveSize(self.count)
        bin_count, squares = len(sets), self.mass**2 / self.counts
        rows_inside = np.bincount(bins, self.counts, bin_count) @ sets
        sets = sets[:, np.minimum(rows_inside, self.count - rows_inside) >= _MIN_SET_ROWS]
        shares = np.bincount(bins, self.mass, bin_count) @ sets
        variances = np.bincount(bins, squares, bin_count) @ (sets - shares) ** 2
        degrees_of_freedom = np.inf
        if self.is_dependent:
            units = self._units
            unit_count = units.max() + 1
            masses = np.bincount(units * bin_count + bins, self.mass, unit_count * bin_count)
            residuals = masses.reshape(unit_count, bin_count) @ (sets - shares)
            sandwich = (residuals**2).sum(axis=0) * unit_count / max(unit_count - 1, 1)
            times = np.ones(1) if self.clusters is not None else _sum_autocorrelations(residuals)
            variances = np.maximum(variances, sandwich * times)
            unit_masses = np.bincount(units, self.mass)
            degrees_of_freedom = float(1 / (unit_masses @ unit_masses) / times.max(initial=1.0)) - 1
        size = (shares * (1 - shares) / variances).min(initial=1 / squares.sum())
        return EffectiveSize(max(float(size), 1.0), max(degrees_of_freedom, 1.0))

    @cached_property
    def _units(self) -> Array:
        if self.clusters is not None:
            return np.unique(self.clusters, return_inverse=True)[1] % _MAX_UNIT_COUNT
        row_count = len(self.mass)
        return np.arange(row_count) * min(row_count, _MAX_UNIT_COUNT) // row_count


def sort_by_content(x: Array, weights: Array, names: tuple[str, ...]) -> Array:
    """Return a row order that is the same for any order of the rows or columns, in any units."""
    columns = [x[:, j] for j in np.argsort(names)]
    order, is_tied = np.arange(len(x)), np.ones(len(x) - 1, dtype=bool)
    for column in (*columns, weights.astype(np.float32)):
        check_time_limit()
        # Only the rows that earlier columns leave tied are sorted again.
        positions = np.flatnonzero(np.r_[is_tied, False] | np.r_[False, is_tied])
        if not len(positions):
            break
        runs = np.cumsum(np.r_[False, ~is_tied])[positions]
        values = np.nan_to_num(column[order[positions]], nan=np.inf)
        ranks = np.unique(values, return_inverse=True)[1]
        keys = runs * len(x) + ranks
        permutation = np.argsort(keys)
        order[positions] = order[positions[permutation]]
        is_tied[positions[:-1]] = np.diff(keys[permutation]) == 0
    return order


def _sum_autocorrelations(series: Array) -> Array:
    """Return each centred column's integrated autocorrelation time, at least 1.

    It is Geyer's (1992) initial positive sequence estimator, with the bias from centring removed.
    """
    length = len(series)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * length, axis=0)) ** 2, axis=0)
    correlations = covariances[: length - length % 2] / np.maximum(covariances[0], 1e-300)
    pairs = correlations[::2] + correlations[1::2]
    is_summed = np.logical_and.accumulate(pairs > 0)
    times = 2 * (pairs * is_summed).sum(axis=0) - 1
    window_share = 4 * is_summed.sum(axis=0) / length
    return np.asarray(np.maximum(times / np.maximum(1 - window_share, 0.5), 1.0))
