"""The distribution of a weighted sum of χ²₁ variables, by numerical integration."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ambiset import Array

_STEP = 1 / 12
_NODES = (np.arange(300) + 0.5) * _STEP
_CONTOUR = 1j * np.sinh(_NODES) + (np.cosh(_NODES) - 1) / 2
_CONTOUR_DERIVATIVE = 1j * np.cosh(_NODES) + np.sinh(_NODES) / 2
_SADDLE_GRID = np.exp(np.linspace(-10, 25, 280))
_MAX_NEWTON_ITERATIONS = 60
_QUANTILE_TOLERANCE = 1e-7


@dataclass(frozen=True)
class ChiSquareSum:
    """Σ weightⱼ·Zⱼ² for independent standard normal Zⱼ."""

    weights: Array
    monte_carlo_error: float = 0.0

    def compute_tail(self, value: float) -> float:
        """Return the probability of a sum of at least `value`."""
        largest = self.weights.max(initial=0.0)
        if value <= 1e-18 * largest:
            return 1.0
        if value >= (4000 + 4 * len(self.weights)) * largest:  # the tail underflows
            return 0.0
        return min(1.0, _compute_tail_and_density(self.weights / largest, value / largest)[0])

    def compute_quantile(self, level: float) -> float:
        """Solve by Newton's method on the log of the tail, from Wilson and Hilferty's estimate."""
        largest = self.weights.max(initial=0.0)
        if largest <= 0:
            return 0.0
        weights = self.weights / largest
        variance = 2 * (weights @ weights) / (9 * weights.sum() ** 2)
        cube_root = 1 - variance + NormalDist().inv_cdf(level) * math.sqrt(variance)
        value = weights.sum() * max(cube_root, 0.05) ** 3
        for _ in range(_MAX_NEWTON_ITERATIONS):
            tail, density = _compute_tail_and_density(weights, value)
            step = (math.log(tail) - math.log1p(-level)) * tail / density
            value = min(max(value + step, value / 4), 4 * value)
            if abs(step) <= _QUANTILE_TOLERANCE * value:
                break
        return float(value * largest)


def _compute_tail_and_density(weights: Array, value: float) -> tuple[float, float]:
    """Invert the moment generating function along a hyperbola through its saddle point.

    The trapezoid rule converges geometrically there, so even a tiny tail has a small relative
    error. The largest of `weights` is 1, which puts the first singularity at 1/2.
    """

    def compute_exponent(t: Array) -> Array:
        return np.asarray(-np.log(1 - 2 * np.outer(t, weights)).sum(axis=1) / 2 - t * value)

    is_upper = value >= weights.sum()
    candidates = _SADDLE_GRID / (2 + 2 * _SADDLE_GRID) if is_upper else -_SADDLE_GRID / value
    saddle = candidates[np.argmin(compute_exponent(candidates) - np.log(np.abs(candidates)))]
    scale = (2 * np.square(weights / (1 - 2 * saddle * weights)).sum() + saddle**-2) ** -0.5
    is_significant = _CONTOUR.real * scale * value < 80 + len(weights)
    contour = saddle + scale * _CONTOUR[is_significant]
    terms = np.exp(compute_exponent(contour)) * _CONTOUR_DERIVATIVE[is_significant]
    terms *= scale * _STEP / math.pi
    return float((terms / contour).imag.sum()) + (not is_upper), float(terms.imag.sum())
