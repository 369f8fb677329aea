"""The quantile function of a univariate distribution, and the cost of transport onto it.

Quantiles are indexed by normal scores: the score z stands for the quantile at probability Φ(z).
SciPy's `ppf` takes up to a second a value for some distributions, and loses every digit in the
far tails of others. So it is only sampled for an interpolant of the body, and an unbounded tail
comes from integrating the density.
"""

import math
import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from time import perf_counter
from typing import Any

import numpy as np

from ambiset.data.distribution import Distribution
from ambiset.errors import SpecError
from ambiset.numerics.arrays import Array
from ambiset.numerics.quadrature import PiecewiseChebyshev, integrate_intervals
from ambiset.runtime.time_limit import check_time_limit

_MAX_SCORE = 37.0
"""Φ(−37) is about the smallest normal float."""
_BODY_SCORE = 4.0
_MAX_PPF_SCORE = 8.0
"""The range of `ppf` on a side whose density is not integrated, such as a bounded one."""
_INTERPOLATION_TOLERANCE = 1e-13
_MAX_INTERPOLATION_ERROR = 1e-9
_MAX_TAIL_MASS_ERROR = 1e-5
_MIN_LOG_DENSITY = -700.0
_RELIABLE_FRACTION = 0.7
_LOG_NEGLIGIBLE_COST, _MAX_LOG_TRUNCATED_COST = -45.0, -22.0
_MAX_BATCH_SECONDS = 0.05
_TAIL_GRID = np.r_[np.arange(0, 8, 1 / 64), np.arange(8, 700, 1 / 16)]
"""Values of log(1 + distance from the body), with the distance in units of the tail's scale."""


class Quantiles:
    """The quantile function of a distribution's standard form: location 0 and scale 1."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        location, factor = distribution.location(1), distribution.factor(1)
        self.location = 0.0 if location is None else float(location.item())
        self.scale = 1.0 if factor is None else float(factor.item())

    @cached_property
    def _table(self) -> _QuantileTable:
        parameters = (self._distribution.model_extra or {}).items()
        shapes = frozenset(item for item in parameters if item[0] not in ("loc", "scale"))
        return _get_table(self._distribution.distribution, shapes)

    @property
    def support(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if self._distribution.is_normal else self._table.support

    def standardize(self, x: Array) -> Array:
        return (x - self.location) / self.scale

    def compute_cdf(self, x: Array) -> Array:
        from scipy.special import ndtr

        return np.asarray(ndtr(x)) if self._distribution.is_normal else self._table.compute_cdf(x)

    def evaluate_scores(self, scores: Array) -> Array:
        """Return the quantiles at probabilities Φ(`scores`)."""
        check_time_limit()
        return scores if self._distribution.is_normal else self._table.evaluate_scores(scores)

    def evaluate_masses(self, mass_below: Array, mass_above: Array) -> Array:
        """Return the quantiles that have these masses on either side."""
        return self.evaluate_scores(_compute_scores(mass_below, mass_above))

    def require_moment(self, order: float) -> tuple[float, float]:
        """Return the scores outside which the moment of this `order` is negligible.

        Raise SpecError if the moment is infinite, or converges beyond the range of a float.
        """
        name = self._distribution.distribution
        if math.isinf(order):
            if np.isfinite(self.support).all():
                return -math.inf, math.inf
            raise SpecError(f"'{name}' is unbounded", "cost.order", hint="use a finite order")
        low, median, high = self.evaluate_scores(np.array([-1.0, 0.0, 1.0]))
        scores, limits = np.arange(5.0, _MAX_SCORE + 1), []
        for sign in (-1, 1):
            distances = np.abs(self.evaluate_scores(sign * scores) - median)
            log_costs = order * np.log(np.maximum(distances / (high - low), 1)) - scores**2 / 2
            log_costs[~(distances < 1e300 ** (1 / order))] = math.inf
            last = np.maximum(log_costs, _LOG_NEGLIGIBLE_COST).argmin()
            if log_costs[last] > _MAX_LOG_TRUNCATED_COST:
                raise SpecError(
                    f"the tails of '{name}' are too heavy for a finite cost at order {order:g}",
                    "cost.order",
                    hint="lower the order, or give a sample of it as the `reference`",
                )
            limits.append(float(sign * scores[last]))
        return limits[0], limits[1]

    def compute_transport_cost(self, x: Array, mass: Array, order: float) -> float:
        """Return Σᵢ ∫ |xᵢ − Q(u)|^order du, where xᵢ takes the next `mass[i]` of the levels u.

        `x` is standardized and sorted. At order inf, return the largest |xᵢ − Q(u)|.
        """
        score_range = self.require_moment(order)
        sums = [np.cumsum(side, dtype=np.longdouble) for side in (mass, mass[::-1])]
        below, above = (np.r_[0, side / side[-1]].astype(float) for side in sums)
        cell_edges = _compute_scores(below, above[::-1])
        if math.isinf(order):
            ends = np.r_[self.support[0], self.evaluate_scores(cell_edges[1:-1]), self.support[1]]
            return float(max((x - ends[:-1]).max(), (ends[1:] - x).max()))
        kinks = x if self._distribution.is_normal else self._table.estimate_scores(x)
        kinks = kinks[(cell_edges[:-1] < kinks) & (kinks < cell_edges[1:])]
        grid = np.arange(*score_range, 1 / 16)
        edges = np.unique(np.r_[cell_edges, kinks, grid].clip(*score_range))
        sources = x[np.searchsorted(cell_edges, edges[:-1], side="right") - 1]

        def evaluate_integrand(intervals: Array, scores: Array) -> Array:
            costs = np.abs(sources[intervals, None] - self.evaluate_scores(scores)) ** order
            return np.asarray(costs * np.exp(-(scores**2) / 2))

        return integrate_intervals(evaluate_integrand, edges) / math.sqrt(2 * math.pi)


def _compute_scores(mass_below: Array, mass_above: Array) -> Array:
    """Return Φ⁻¹(`mass_below`), computed from the smaller mass, which has more correct digits."""
    from scipy.special import ndtri

    smaller = np.minimum(mass_below, mass_above)
    return np.asarray(np.copysign(ndtri(smaller), mass_below - mass_above))


class _QuantileTable:
    """An interpolant of the quantile function of a distribution of `scipy.stats`."""

    def __init__(self, name: str, shapes: frozenset[tuple[str, float]]) -> None:
        from scipy import stats

        self._frozen = getattr(stats, name)(**dict(shapes))
        self._batch_sizes: dict[str, int] = {}
        low, high = self._frozen.support()
        self.support = float(low), float(high)
        self._spread = float(np.ptp(self._compute_quantiles(np.array([-1.0, 1.0]))))
        self._tails = {
            sign: self._tabulate_tail(sign) if math.isinf(end) else None
            for sign, end in zip((-1, 1), self.support, strict=True)
        }
        low, high = (_BODY_SCORE if tail else _MAX_PPF_SCORE for tail in self._tails.values())
        self._body = PiecewiseChebyshev.interpolate(
            self._compute_quantiles, np.arange(-low, high + 1, 2), self._get_tolerance
        )
        is_accurate = self._body.error * _INTERPOLATION_TOLERANCE <= _MAX_INTERPOLATION_ERROR
        if not (is_accurate and all(map(self._has_known_tail, (-1, 1)))):
            raise SpecError(
                f"SciPy does not compute '{name}' accurately enough for an exact cost",
                "reference",
                hint="give a sample of it as the `reference`",
            )

    def evaluate_scores(self, scores: Array) -> Array:
        from scipy.special import log_ndtr

        quantiles = self._body.evaluate(scores)
        for sign, tail in self._tails.items():
            if tail and (is_in_tail := sign * scores > _BODY_SCORE).any():
                with np.errstate(over="ignore"):
                    quantiles[is_in_tail] = tail(log_ndtr(-np.abs(scores[is_in_tail])))
        return quantiles.clip(*self.support)

    def estimate_scores(self, x: Array) -> Array:
        """Return approximate scores of the quantiles `x`: linear interpolation, refined once."""
        grid = np.arange(-_MAX_PPF_SCORE, _MAX_PPF_SCORE, 1 / 256)
        quantiles = np.maximum.accumulate(self.evaluate_scores(grid))
        scores = np.interp(x, quantiles, grid)
        return np.asarray(2 * scores - np.interp(self.evaluate_scores(scores), quantiles, grid))

    def compute_cdf(self, x: Array) -> Array:
        return self._call_in_batches("cdf", x)

    def _call_in_batches(self, method: str, x: Array) -> Array:
        """Evaluate a method of the distribution, in batches short enough for the time limit."""
        values, start = np.empty(len(x)), 0
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            while start < len(x):
                check_time_limit()
                batch = x[start : start + self._batch_sizes.get(method, 1)]
                start_time = perf_counter()
                values[start : start + len(batch)] = getattr(self._frozen, method)(batch)
                rate = len(batch) / (perf_counter() - start_time + 1e-6)
                self._batch_sizes[method] = 1 + int(rate * _MAX_BATCH_SECONDS)
                start += len(batch)
        return values

    def _compute_quantiles(self, scores: Array) -> Array:
        from scipy.special import ndtr

        quantiles, is_low = np.empty(len(scores)), scores < 0
        quantiles[is_low] = self._call_in_batches("ppf", ndtr(scores[is_low]))
        quantiles[~is_low] = self._call_in_batches("isf", ndtr(-scores[~is_low]))
        return quantiles

    def _get_tolerance(self, scores: Array, quantiles: Array) -> float:
        """Return the error allowed on a panel, which is inversely proportional to its mass."""
        mass = np.ptp(scores) * np.exp(-(scores**2).min() / 2)
        return float(_INTERPOLATION_TOLERANCE * (self._spread + np.abs(quantiles).max()) / mass)

    def _has_known_tail(self, sign: int) -> bool:
        """Whether this side is tabulated, or else light enough to end at `_MAX_PPF_SCORE`."""
        inner, outer = self._body.evaluate(sign * np.array([_BODY_SCORE, _MAX_PPF_SCORE]))
        is_bounded = math.isfinite(self.support[sign > 0])
        return bool(self._tails[sign] or is_bounded or abs(outer - inner) < 20 * self._spread)

    def _tabulate_tail(self, sign: int) -> Callable[[Array], Any] | None:
        """Return the quantile as a function of the log of the tail's mass, from the density.

        With t = log(1 + distance from the body), a power-law tail has a log mass that is linear in
        t, so the table extends linearly where the density underflows. Return None if the density
        does not integrate to the mass that `ppf` leaves outside the body.
        """
        from scipy.interpolate import CubicHermiteSpline
        from scipy.special import log_ndtr

        start, inner = self._compute_quantiles(sign * np.array([_BODY_SCORE, _BODY_SCORE - 0.25]))
        step = start - inner

        def compute_log_density(t: Array) -> Array:
            with np.errstate(all="ignore"):
                x = start + step * np.expm1(t.ravel())
                return np.asarray(
                    self._call_in_batches("logpdf", x).reshape(t.shape) + np.log(abs(step)) + t
                )

        log_density = np.empty(0)
        for block in np.array_split(_TAIL_GRID, len(_TAIL_GRID) // 256):
            log_density = np.r_[log_density, compute_log_density(block)]
            log_pdf = log_density - _TAIL_GRID[: len(log_density)]
            is_valid = (log_pdf > _MIN_LOG_DENSITY) & (log_pdf < np.r_[np.inf, log_pdf[:-1]])
            if not is_valid.all():
                # Rounding error grows before the density underflows or stops decreasing.
                log_density = log_density[: int(_RELIABLE_FRACTION * is_valid.argmin())]
                break
        t = _TAIL_GRID[: len(log_density)]
        if len(t) < 3 or not (decay_rate := -np.diff(log_density[-2:]) / np.diff(t[-2:])) > 0:
            return None
        nodes, weights = np.polynomial.legendre.leggauss(4)
        radii = np.diff(t)[:, None] / 2
        masses = (np.exp(compute_log_density(t[:-1, None] + radii * (1 + nodes))) * radii) @ weights
        log_mass = np.log(np.cumsum(np.r_[np.exp(log_density[-1]) / decay_rate, masses[::-1]]))
        if not abs(log_mass[-1] - log_ndtr(-_BODY_SCORE)) < _MAX_TAIL_MASS_ERROR:
            return None
        slopes = -np.exp(log_mass - log_density[::-1])
        spline = CubicHermiteSpline(log_mass, t[::-1], slopes)

        def evaluate_tail(log_tail_mass: Array) -> Any:
            excess = np.maximum(log_mass[0] - log_tail_mass, 0) / decay_rate
            t = spline(np.maximum(log_tail_mass, log_mass[0])) + excess
            return start + step * np.expm1(t)

        return evaluate_tail


_get_table = lru_cache(maxsize=16)(_QuantileTable)
