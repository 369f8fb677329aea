"""The test that several groups have the same mean, within each of some strata."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset import Array, check_time_limit, require_memory, row_blocks
from ambiset_plugins.statistics.inference.limit import NullDistribution
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.inference.score_test import HotellingDistribution, run_score_test

Strata = Sequence[Sequence[Array]]
"""For each stratum, the row indices of each group."""

_DRAW_COUNT = 3999
_EXTRAPOLATED_TAIL = 0.0025
_PRIOR_DEGREES_OF_FREEDOM = 4.0
_MIN_NORMAL_SIZE = 50
_ROWS_PER_SQUARED_SKEWNESS = 25
"""Cochran's rule for the sample size at which a mean is normal."""
_MAX_RESAMPLED_SIZE = 2000
_QUANTILE_TABLE_SIZE = 1 << 14
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class SimulatedDistribution:
    """Sorted draws of a χ²-like statistic. Its far tail is exponential in its square root."""

    draws: Array
    monte_carlo_error: float = 1 / math.sqrt(_DRAW_COUNT)

    @property
    def _tail_start(self) -> float:
        return float(self.draws[-round(_EXTRAPOLATED_TAIL * (len(self.draws) + 1))]) + 1e-300

    def compute_tail(self, value: float) -> float:
        exceeding = len(self.draws) - np.searchsorted(self.draws, value * (1 - _TIE_TOLERANCE))
        if value * (1 - _TIE_TOLERANCE) <= self._tail_start:
            return float((1 + exceeding) / (1 + len(self.draws)))
        return float(_EXTRAPOLATED_TAIL ** math.sqrt(value / self._tail_start))

    def compute_quantile(self, level: float) -> float:
        if 1 - level <= _EXTRAPOLATED_TAIL:
            return self._tail_start * math.log(1 - level, _EXTRAPOLATED_TAIL) ** 2
        rank = math.ceil((1 - level) * (len(self.draws) + 1) - _TIE_TOLERANCE) - 1
        return float(self.draws[-rank]) * (1 + _TIE_TOLERANCE)


@dataclass(frozen=True)
class GroupMoments:
    """The moments of each group of one stratum. Simulated ones have a row for each draw."""

    sizes: Array
    means: Array
    variances: Array
    """With the divisor n."""
    is_binary: bool

    @classmethod
    def from_rows(cls, values: Array, groups: Sequence[Array], scheme: SamplingScheme) -> Self:
        moments = []
        for rows in groups:
            mass = scheme.mass[rows]
            mean = np.average(values[rows], weights=mass)
            variance = np.average((values[rows] - mean) ** 2, weights=mass)
            moments.append(
                (mass.sum() ** 2 / (mass @ scheme.observation_mass[rows]), mean, variance)
            )
        sizes, means, variances = np.array(moments).T
        return cls(sizes, means, variances, bool(((values == 0) | (values == 1)).all()))

    def compute_statistic(self) -> Array:
        """Return Σ nᵍ(meanᵍ − common mean)² / vᵍ: Pearson's for binary values, else Welch's.

        A variance vᵍ below the pooled one is shrunk toward it, so that no tiny group dominates.
        """
        sizes, total = self.sizes, self.sizes.sum()
        if self.is_binary:
            rate = (self.means @ sizes / total)[..., None]
            variances = np.broadcast_to(rate * (1 - rate), self.means.shape)
        else:
            freedom = np.maximum(sizes - 1, 1e-3)
            squares = sizes * self.variances
            prior = _PRIOR_DEGREES_OF_FREEDOM * squares.sum(axis=-1, keepdims=True) / freedom.sum()
            shrunk = (squares + prior) / (freedom + _PRIOR_DEGREES_OF_FREEDOM)
            variances = np.maximum(squares / freedom, shrunk)
        rounding = (1e-12 * np.abs(self.means).max()) ** 2 + 1e-200
        weights = sizes / (variances + rounding)
        common = (weights * self.means).sum(axis=-1) / weights.sum(axis=-1)
        return np.asarray((weights * (self.means - common[..., None]) ** 2).sum(axis=-1))


def run_parity_test(
    values: Array, strata: Strata, scheme: SamplingScheme, rng: np.random.Generator
) -> tuple[float, NullDistribution]:
    """Return a χ²-like statistic for equal means in every stratum, and its null distribution.

    For independent rows the distribution is simulated where a group's mean is not yet normal.
    """
    if not scheme.is_independent:
        return _run_dependent_test(values, strata, scheme)
    moments = [GroupMoments.from_rows(values, groups, scheme) for groups in strata]
    statistic = float(sum(each.compute_statistic() for each in moments))
    pools = [_tabulate_quantiles(values, np.concatenate(groups), scheme) for groups in strata]
    pairs = list(zip(moments, pools, strict=True))
    if all((each.sizes >= _compute_normal_size(pool)).all() for each, pool in pairs):
        sizes = np.concatenate([each.sizes for each in moments])
        dimension = len(sizes) - len(strata)
        freedom = (
            dimension * len(sizes) / (1 / (sizes - 1)).sum() if not moments[0].is_binary else 1e9
        )
        return statistic, HotellingDistribution(dimension, max(freedom, dimension**2))
    draws = sum(_simulate_moments(each, pool, rng).compute_statistic() for each, pool in pairs)
    return statistic, SimulatedDistribution(np.sort(draws))


def _tabulate_quantiles(values: Array, rows: Array, scheme: SamplingScheme) -> Array:
    rows = rows[np.argsort(values[rows])]
    cumulative = np.cumsum(scheme.mass[rows])
    levels = (np.arange(_QUANTILE_TABLE_SIZE) + 0.5) / _QUANTILE_TABLE_SIZE
    return np.asarray(values[rows[np.searchsorted(cumulative, levels * cumulative[-1])]])


def _compute_normal_size(pool: Array) -> float:
    """Return the group size from which the mean of draws from `pool` is taken to be normal."""
    standardized = (pool - pool.mean()) / (pool.std() or 1.0)
    size = _MIN_NORMAL_SIZE + _ROWS_PER_SQUARED_SKEWNESS * np.mean(standardized**3) ** 2
    return float(min(size, _MAX_RESAMPLED_SIZE))


def _simulate_moments(moments: GroupMoments, pool: Array, rng: np.random.Generator) -> GroupMoments:
    """Draw every group from the pooled values; for a large group, draw only its normal moments."""
    sizes, shape = np.rint(moments.sizes).clip(2), (_DRAW_COUNT, len(moments.sizes))
    if moments.is_binary:
        rate = moments.means @ moments.sizes / moments.sizes.sum()
        means = rng.binomial(sizes.astype(np.int64), min(rate, 1.0), shape) / sizes
        return replace(moments, sizes=sizes, means=means, variances=means * (1 - means))
    pool = (pool - pool.mean()) / (pool.std() or 1.0)
    means = rng.standard_normal(shape) / np.sqrt(sizes)
    variances = rng.chisquare(sizes - 1, shape) / sizes
    for group in np.flatnonzero(sizes < _compute_normal_size(pool)):
        size = int(sizes[group])
        for draws in row_blocks(_DRAW_COUNT, size):
            check_time_limit()
            resampled = pool[rng.integers(len(pool), size=(draws.stop - draws.start, size))]
            means[draws, group] = resampled.mean(axis=1)
            variances[draws, group] = resampled.var(axis=1)
    return replace(moments, sizes=sizes, means=means, variances=variances)


def build_contrasts(strata: Strata, mass: Array) -> Array:
    """Return c, for which Σ pᵢcᵢvᵢ is each later group's mean of v less the first group's."""
    column_count = sum(len(groups) - 1 for groups in strata)
    require_memory(40.0 * len(mass) * column_count, "the groups' contrasts", "merge some groups")
    contrasts, columns = np.zeros((len(mass), column_count)), iter(range(column_count))
    for first, *others in strata:
        for rows, column in zip(others, columns, strict=False):
            contrasts[first, column] = -1 / mass[first].sum()
            contrasts[rows, column] = 1 / mass[rows].sum()
    return contrasts


def center_strata(values: Array, strata: Strata, mass: Array) -> Array:
    """Return `values` less the mean of each row's stratum, which is its group's under parity."""
    centered = values.astype(float)
    for rows in map(np.concatenate, strata):
        centered[rows] -= np.average(values[rows], weights=mass[rows])
    return centered


def _run_dependent_test(
    values: Array, strata: Strata, scheme: SamplingScheme
) -> tuple[float, NullDistribution]:
    centered = center_strata(values, strata, scheme.mass)
    return run_score_test(build_contrasts(strata, scheme.mass) * centered[:, None], scheme)


def compute_mean_interval(
    values: Array, rows: Array, scheme: SamplingScheme, confidence: float, is_binary: bool
) -> tuple[float, float]:
    """Return an interval for the mean of `rows`: Wilson's for binary values, else Student's."""
    from scipy.special import ndtri, stdtrit

    group = scheme.take(rows)
    mean = float(group.mass @ values[rows])
    blocks, freedom = group.estimate_mean_covariance(values[rows, None])
    variance, level = float(blocks.covariance[0, 0]), (1 + confidence) / 2
    quantile = float(stdtrit(max(freedom, 1.0), level))
    if not is_binary:
        return mean - quantile * math.sqrt(variance), mean + quantile * math.sqrt(variance)
    if group.is_independent:
        ratio = float(ndtri(level)) ** 2 / group.effective_size
    else:
        ratio = quantile**2 * (
            variance / (mean * (1 - mean)) if np.ptp(values[rows]) else 1 / blocks.count
        )
    margin = math.sqrt(max(ratio * mean * (1 - mean), 0.0) + ratio**2 / 4)
    return (mean + ratio / 2 - margin) / (1 + ratio), (mean + ratio / 2 + margin) / (1 + ratio)
