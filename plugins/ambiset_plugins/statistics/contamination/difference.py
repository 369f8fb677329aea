"""Tests and lower confidence limits for a difference of two binomial proportions.

For any set A, |P(A) − Q(A)| is at most the total variation distance. The claim P(A) − Q(A) ≤ α is
tested by the signed root of the likelihood ratio, with half an observation of continuity
correction on each side. It is referred to Student's t if the sizes are estimated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.contamination.observations import EffectiveSize

_LOG_MULTIPLIER_RANGE = (-15.0, 35.0)
_BISECTION_STEPS = 42
_BEST_SET_COUNT = 6


@dataclass(frozen=True)
class WitnessSets:
    """Sets of values, each with its share of the sample that has more of it and of the other."""

    high: Array
    low: Array
    high_size: Array
    low_size: Array
    degrees_of_freedom: Array
    weight: Array
    """Each set's fraction of the significance."""

    @classmethod
    def from_shares(
        cls, shares: Array, sizes: Sequence[EffectiveSize], weight: Array | float
    ) -> Self:
        """Build two-sided tests. `shares` has a row for each sample and a column for each set."""
        first, second = shares.clip(0, 1)
        is_first = first >= second
        return cls(
            np.maximum(first, second),
            np.minimum(first, second),
            np.where(is_first, sizes[0].size, sizes[1].size),
            np.where(is_first, sizes[1].size, sizes[0].size),
            np.full(len(first), min(size.degrees_of_freedom for size in sizes)),
            np.full(len(first), weight / 2),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def select_best(self, claim: float, significance: float) -> Self:
        """Keep the sets with about the best bounds and p-values, which can only cost power."""
        if len(self.high) <= 3 * _BEST_SET_COUNT:
            return self
        high = (self.high * self.high_size + 1) / (self.high_size + 2)
        low = (self.low * self.low_size + 3) / (self.low_size + 6)
        errors = np.sqrt(high * (1 - high) / self.high_size + low * (1 - low) / self.low_size)
        differences, penalties = self.high - self.low, -np.log(self.weight)
        criteria = (
            differences - errors * np.sqrt(2 * (penalties - np.log(significance))),
            (np.maximum(differences - claim, 0) / errors) ** 2 / 2 - penalties,
            self._compute_null_statistic() - penalties,
        )
        best = np.unique([np.argsort(-c, kind="stable")[:_BEST_SET_COUNT] for c in criteria])
        return type(self)(*(getattr(self, f.name)[best] for f in fields(self)))

    def compute_p_values(self, claim: float) -> Array:
        """Return each set's p-value divided by its weight, which may exceed 1."""
        from scipy.special import stdtr

        if claim:
            statistic = self._compute_statistic(*self._solve(lambda p, q: p - q > claim))
        else:
            statistic = self._compute_null_statistic()
        high, low = self._corrected_shares
        tails = stdtr(self.degrees_of_freedom, -np.sqrt(2 * statistic))
        return np.asarray(np.where(high - low > claim, tails, 1.0) / self.weight)

    def compute_lower_bounds(self, significance: float) -> Array:
        """Return for each set the least claim that is not rejected, which may be negative."""
        from scipy.special import stdtrit

        limit = stdtrit(self.degrees_of_freedom, significance * self.weight) ** 2 / 2
        p, q = self._solve(lambda p, q: self._compute_statistic(p, q) < limit)
        return np.asarray(p - q)

    @property
    def _corrected_shares(self) -> tuple[Array, Array]:
        return (
            np.maximum(self.high - 0.5 / self.high_size, 0),
            np.minimum(self.low + 0.5 / self.low_size, 1),
        )

    def _compute_null_statistic(self) -> Array:
        high, low = self._corrected_shares
        pooled = (high * self.high_size + low * self.low_size) / (self.high_size + self.low_size)
        return np.asarray(self._compute_statistic(pooled, pooled) * (high > low))

    def _compute_statistic(self, p: Array, q: Array) -> Array:
        """Return the log likelihood ratio against the probabilities `p` and `q`."""
        from scipy.special import rel_entr

        high, low = self._corrected_shares
        first = rel_entr(high, p) + rel_entr(1 - high, 1 - p)
        second = rel_entr(low, q) + rel_entr(1 - low, 1 - q)
        return np.asarray(np.maximum(self.high_size * first + self.low_size * second, 0))

    def _solve(self, is_too_near: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """Return the likeliest (p, q) of the largest difference for which `is_too_near` fails.

        Given the Lagrange multiplier of p − q, each probability solves a quadratic equation.
        """

        def solve_quadratic(share: Array, slope: Array) -> Array:
            root = np.sqrt((1 - slope) ** 2 + 4 * slope * (1 - share))
            return np.asarray(2 * share / (1 + slope + root))

        def get_probabilities(log_multiplier: Array) -> tuple[Array, Array]:
            multiplier = np.exp(log_multiplier)
            p = solve_quadratic(high, multiplier / self.high_size)
            return p, 1 - solve_quadratic(1 - low, multiplier / self.low_size)

        high, low = self._corrected_shares
        start, end = _LOG_MULTIPLIER_RANGE
        lower, step = np.full(len(high), start), end - start
        for _ in range(_BISECTION_STEPS):
            step /= 2
            lower += step * is_too_near(*get_probabilities(lower + step))
        return get_probabilities(lower + step)
