"""The envelope of a loss: E(u, τ) = max over shifts t of ℓ(u + t) − L·τ·|t/τ|ʳ/r.

L is the loss's Lipschitz constant, or 1 if it has none, and τ is the shift of a row of slope L. E
is jointly convex in (u, τ). At order 1 no row shifts, and at order ∞ a row shifts by ±τ.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ambiset import Array, Loss, compute_conjugate_exponent

_HALF_GRID = np.geomspace(1e-9, 1.0, 700)
_GRID = np.concatenate([-_HALF_GRID[::-1], [0.0], _HALF_GRID])
_SIGNS = np.array([[-1.0], [1.0]])
_TAIL_ARGUMENT = 2.0**60
_MAX_POLYNOMIAL_DEGREE = 16
_MAX_GRID_EXPANSIONS = 40
_MAX_NEWTON_ITERATIONS = 60
_SHIFT_TOLERANCE = 1e-9
"""Relative. The error of the envelope is of the order of its square."""
_MAX_CONTRACTIVE_TAU = 0.3
"""Below this fraction of `max_unimodal_tau`, each Newton step on t at least halves its error."""

Lines = tuple[Array, Array]
"""Slopes and intercepts. The first axis indexes the lines, and the second the rows."""


@dataclass(frozen=True)
class LocalMaxima:
    """The local maxima over t. The first axis indexes them, and the second the rows."""

    value: Array
    """−inf where a row lacks that maximum."""
    shifted_argument: Array | None
    """u + t, unless the loss is piecewise linear."""
    normalized_shift: Array
    """t / τ. It and `slope` broadcast to the shape of `value`."""
    slope: Array | None = None
    """ℓ′(u + t), if it has been computed."""

    is_tangent: Array | None = None
    """With `extends_maxima`, where `value` is that of a tangent, and so has no curvature."""

    def concatenate(self, other: LocalMaxima) -> LocalMaxima:
        fields: list[Any] = [
            None if first is None else np.concatenate([first, second])
            for first, second in zip(vars(self).values(), vars(other).values(), strict=True)
        ]
        return LocalMaxima(*fields)


@dataclass(frozen=True)
class Envelope:
    loss: Loss
    order: float
    extends_maxima: bool = False
    """Whether a local maximum that a row lacks is replaced by the tangent at which it vanishes.
    That is a lower bound, and continuous in u."""

    @cached_property
    def pieces(self) -> Lines | None:
        pieces = self.loss.pieces()
        return pieces and (pieces[0][:, None], pieces[1][:, None])

    @cached_property
    def slope_unit(self) -> float:
        """L."""
        return self.loss.lipschitz if 0 < self.loss.lipschitz < math.inf else 1.0

    @cached_property
    def growth(self) -> tuple[float, float]:
        """The exponent p and the coefficient c of the loss's steeper tail, c·|u|ᵖ."""
        if not (self.loss.is_margin or self.loss.is_residual):
            return math.inf, math.inf
        if math.isfinite(self.loss.lipschitz):
            return 1.0, self.loss.lipschitz
        with np.errstate(all="ignore"):
            arguments = _SIGNS * [_TAIL_ARGUMENT, 2 * _TAIL_ARGUMENT]
            near, far = self.loss.value(arguments.ravel()).reshape(2, 2).max(axis=0)
            exponent = round(float(np.log2(far / near)), 6)
        if not 1 < exponent < _MAX_POLYNOMIAL_DEGREE:
            return math.inf, math.inf
        return exponent, float(near / _TAIL_ARGUMENT**exponent)

    @cached_property
    def max_tau(self) -> float:
        """The τ beyond which E is infinite."""
        exponent, coefficient = self.growth
        if not 1 < self.order == exponent < math.inf:
            return math.inf
        return float((self.slope_unit / (self.order * coefficient)) ** (1 / (self.order - 1)))

    @cached_property
    def max_unimodal_tau(self) -> float:
        """A τ below which a smooth loss has one local maximum, so that E is smooth too."""
        if not 1 < self.order < math.inf:
            return math.inf
        if self.order == 2 and self.loss.curvature:
            return self.slope_unit / self.loss.curvature
        return 0.0

    @cached_property
    def is_huber(self) -> bool:
        """Whether the order is 2, and the loss has its largest curvature up to its largest slope.

        Then E has a kink at `max_unimodal_tau`, and the optimal τ exceeds that only if εκ does.
        """
        if self.order != 2 or not 0 < self.max_unimodal_tau * self.loss.lipschitz < math.inf:
            return False
        slopes = self.loss.derivative(self.max_unimodal_tau * _SIGNS.ravel())
        return bool((slopes * _SIGNS.ravel() >= (1 - 1e-12) * self.slope_unit).all())

    def compute_normalized_shift(self, slope: Array) -> Array:
        """Return t / τ at a stationary point where the loss has this `slope`."""
        if self.order == 2:
            return slope / self.slope_unit
        sizes = np.abs(slope / self.slope_unit)
        return np.asarray(np.sign(slope) * sizes ** (1 / (self.order - 1)))

    def differentiate_normalized_shift(self, slope: Array, second_derivative: Array) -> Array:
        """Return the derivative of t / τ in u + t, from the loss's derivatives there."""
        if self.order == 2:
            return second_derivative / self.slope_unit
        sizes, exponent = np.maximum(np.abs(slope / self.slope_unit), 1e-100), 1 / (self.order - 1)
        return np.asarray(exponent * sizes ** (exponent - 1) * second_derivative / self.slope_unit)

    def compute_maximum(self, u: Array, tau: float) -> tuple[Array, Array]:
        """Return each row's E(u, τ), and the t / τ that attains it."""
        maxima = self.find_maxima(u, tau)
        value, shift = maxima.value[0], np.broadcast_to(maxima.normalized_shift[0], u.shape)
        for other, other_shift in zip(maxima.value[1:], maxima.normalized_shift[1:], strict=True):
            if tau:
                shift = np.where(other > value, other_shift, shift)
            value = np.maximum(value, other)
        return value, shift

    def compute_slopes(self, maxima: LocalMaxima) -> Array:
        """Return ℓ′(u + t) at each of `maxima`."""
        if maxima.slope is not None:
            return maxima.slope
        assert maxima.shifted_argument is not None
        return self.loss.derivative(maxima.shifted_argument.ravel()).reshape(maxima.value.shape)

    def find_maxima(self, u: Array, tau: float, lines: Lines | None = None) -> LocalMaxima:
        """Return all local maxima. With `lines`, their maximum replaces the loss."""
        if lines := lines or self.pieces:
            slopes, intercepts = lines
            if self.order == 1:
                return LocalMaxima(
                    slopes * u + intercepts, None, np.zeros((len(slopes), 1)), slopes
                )
            shift = self.compute_normalized_shift(slopes)
            gain = tau / compute_conjugate_exponent(self.order) * slopes * shift
            return LocalMaxima(slopes * u + (intercepts + gain), None, shift, slopes)
        if self.order == 1:
            return LocalMaxima(self.loss.value(u)[None], u[None], np.zeros((1, 1)))
        if math.isinf(self.order):
            shifted = u + tau * _SIGNS
            return LocalMaxima(self.loss.value(shifted.ravel()).reshape(2, -1), shifted, _SIGNS)
        if tau <= 0:
            return self._evaluate_maxima(u[None], self.loss.derivative(u)[None], 0.0)
        if tau >= self.max_unimodal_tau:
            return self._find_multiple_maxima(u, tau)
        fraction = tau / self.max_unimodal_tau
        near = tau * self.compute_normalized_shift(self.loss.derivative(u))
        far = near / (1 - fraction)
        if self.loss.quadratic or self.is_huber:
            shifted = u + (far if self.loss.quadratic else np.clip(far, -tau, tau))
            return self._evaluate_maxima(shifted[None], self.loss.derivative(shifted)[None], tau)
        start = near / (1 - tau / self.slope_unit * self.loss.second_derivative(u))
        is_contractive = fraction <= _MAX_CONTRACTIVE_TAU
        bracket = None if is_contractive else (np.minimum(near, far), np.maximum(near, far))
        shifted, slope = self._solve_stationarity(u, tau, start, bracket)
        return self._evaluate_maxima(shifted[None], slope[None], tau, u)

    def _evaluate_maxima(
        self, shifted: Array, slope: Array, tau: float, u: Array | None = None
    ) -> LocalMaxima:
        shift = self.compute_normalized_shift(slope)
        value = self.loss.value(shifted.ravel()).reshape(shifted.shape)
        if u is None:
            return LocalMaxima(value - tau / self.order * slope * shift, shifted, shift, slope)
        # This form is stationary in u + t, so it tolerates the inexact root near a double root.
        value = value + slope * (u - shifted + tau / compute_conjugate_exponent(self.order) * shift)
        return LocalMaxima(value, shifted, shift, slope)

    def _find_multiple_maxima(self, u: Array, tau: float) -> LocalMaxima:
        """Invert each increasing branch of v ↦ v − τ·(t/τ)(v), which maps u + t back to u."""
        extent = 1.01 * (np.abs(u).max() + tau)
        for _ in range(_MAX_GRID_EXPANSIONS):
            grid = extent * _GRID
            grid_slopes = self.loss.derivative(grid)
            origins = grid - tau * self.compute_normalized_shift(grid_slopes)
            if origins[0] < u.min() and origins[-1] > u.max():
                break
            extent *= 16
        is_increasing = np.diff(origins) > 0
        breakpoints = [0, *(np.flatnonzero(np.diff(is_increasing)) + 1), len(is_increasing)]
        branches = [
            (first, last, (origins[first] <= u) & (u <= origins[last]))
            for first, last in pairwise(breakpoints)
            if is_increasing[first]
        ]
        branches = [branch for branch in branches if self.extends_maxima or branch[2].any()]
        is_present = np.array([rows for *_, rows in branches])
        indices = np.concatenate(
            [
                first + np.maximum(np.searchsorted(origins[first : last + 1], u[rows]), 1)
                for first, last, rows in branches
            ]
        )
        arguments = u[np.nonzero(is_present)[1]]
        low, high = grid[indices - 1] - arguments, grid[indices] - arguments
        fraction = (arguments - origins[indices - 1]) / (origins[indices] - origins[indices - 1])
        ends = np.array([np.where(u < origins[first], first, last) for first, last, _ in branches])
        shifted, slope = grid[ends], grid_slopes[ends]
        shifted[is_present], slope[is_present] = self._solve_stationarity(
            arguments, tau, low + fraction * (high - low), (low, high)
        )
        maxima = self._evaluate_maxima(shifted, slope, tau, u)
        if self.extends_maxima:
            return replace(maxima, is_tangent=~is_present)
        maxima.value[~is_present] = -math.inf
        return maxima

    def _solve_stationarity(
        self, u: Array, tau: float, shift: Array, bracket: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """Solve for t by Newton steps, kept inside `bracket`. Return u + t and ℓ′(u + t)."""
        tolerance = _SHIFT_TOLERANCE * np.abs(shift) + 4e-16 * np.abs(u)
        for _ in range(_MAX_NEWTON_ITERATIONS):
            shifted = u + shift
            slope = self.loss.derivative(shifted)
            residual = shift - tau * self.compute_normalized_shift(slope)
            is_converged = np.abs(residual) <= tolerance
            if bracket:
                is_converged |= bracket[1] - bracket[0] <= tolerance
            if is_converged.all():
                break
            second_derivative = self.loss.second_derivative(shifted)
            derivative = 1 - tau * self.differentiate_normalized_shift(slope, second_derivative)
            previous, shift = shift, shift - residual / np.maximum(derivative, 1e-12)
            if bracket:
                low = np.where(residual < 0, previous, bracket[0])
                high = np.where(residual > 0, previous, bracket[1])
                is_inside = (low - tolerance <= shift) & (shift <= high + tolerance)
                shift, bracket = np.where(is_inside, shift, (low + high) / 2), (low, high)
                tolerance = _SHIFT_TOLERANCE * np.abs(shift) + 4e-16 * np.abs(u)
        return shifted, slope
