"""Adaptive quadrature over many intervals at once, and adaptive polynomial interpolation."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from ambiset.numerics.arrays import Array, row_blocks

_GAUSS_NODES = np.r_[np.array([-1, 1]) / 3**0.5, np.array([-1, 0, 1]) * 0.6**0.5]
_GAUSS_WEIGHTS = np.array([[1, 1, 0, 0, 0], [0, 0, 5 / 9, 8 / 9, 5 / 9]]).T
"""The Gauss-Legendre rules of two and three nodes. Their difference estimates the error."""
_QUADRATURE_TOLERANCE = 1e-12
_MIN_RADIUS = 1e-9

_DEGREE = 16
_CHEBYSHEV_NODES = chebyshev.chebpts2(_DEGREE + 1)
_VALUES_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_CHEBYSHEV_NODES, _DEGREE))
_MAX_PANELS = 400


def integrate_intervals(integrand: Callable[[Array, Array], Array], edges: Array) -> float:
    """Return the integral from `edges[0]` to `edges[-1]` of a non-negative function.

    `integrand(intervals, nodes)` evaluates row k of `nodes` on the piece that begins at
    `edges[intervals[k]]`. An interval is bisected while its error estimate exceeds 1e-12 of the
    whole integral.
    """
    radii = np.diff(edges) / 2
    intervals, centers = np.arange(len(radii)), edges[:-1] + radii
    total, tolerance = 0.0, 0.0
    while len(intervals):
        estimates = np.empty((len(intervals), 2))
        for block in row_blocks(len(intervals), len(_GAUSS_NODES)):
            nodes = centers[block, None] + radii[block, None] * _GAUSS_NODES
            estimates[block] = integrand(intervals[block], nodes) @ _GAUSS_WEIGHTS
        coarse, fine = estimates.T * radii
        tolerance = tolerance or _QUADRATURE_TOLERANCE * fine.sum()
        is_split = (np.abs(fine - coarse) > tolerance) & (radii > _MIN_RADIUS)
        total += fine[~is_split].sum()
        intervals, radii = np.repeat(intervals[is_split], 2), np.repeat(radii[is_split] / 2, 2)
        centers = np.repeat(centers[is_split], 2) + radii * np.resize([-1, 1], len(radii))
    return float(total)


@dataclass(frozen=True)
class PiecewiseChebyshev:
    """A Chebyshev series on each panel between `edges`. It is constant outside them."""

    edges: Array
    coefficients: Array
    """A row for each degree, and a column for each panel."""
    error: float
    """The largest error estimate of a panel, as a multiple of its tolerance."""

    @classmethod
    def interpolate(
        cls,
        function: Callable[[Array], Array],
        edges: Array,
        get_tolerance: Callable[[Array, Array], float],
    ) -> Self:
        """Interpolate `function`, bisecting the least accurate panel until all are accurate.

        A panel's error estimate is the size of its last coefficients, and
        `get_tolerance(nodes, values)` is the error that it may have. Noise in `function` can
        prevent convergence, so callers check `error`.
        """

        def fit_panel(start: float, stop: float) -> tuple[float, float, float, Array]:
            nodes = (start + stop) / 2 + (stop - start) / 2 * _CHEBYSHEV_NODES
            values = function(nodes)
            series = _VALUES_TO_COEFFICIENTS @ values
            return np.abs(series[-3:]).max() / get_tolerance(nodes, values), start, stop, series

        panels = [fit_panel(*ends) for ends in pairwise(edges)]
        while len(panels) < _MAX_PANELS:
            worst = int(np.argmax([panel[0] for panel in panels]))
            error, start, stop, _ = panels[worst]
            if not error > 1:
                break
            middle = (start + stop) / 2
            panels[worst : worst + 1] = fit_panel(start, middle), fit_panel(middle, stop)
        errors, starts, _, series = zip(*panels, strict=True)
        return cls(np.r_[starts, edges[-1]], np.array(series).T, float(np.max(errors)))

    def evaluate(self, x: Array) -> Array:
        """Return the values at `x`, by Clenshaw's recurrence."""
        x = x.clip(self.edges[0], self.edges[-1])
        panels = np.searchsorted(self.edges[1:-1], x)
        doubled = 4 * (x - self.edges[panels]) / np.diff(self.edges)[panels] - 2
        current, previous = np.zeros(x.shape), np.zeros(x.shape)
        for row in self.coefficients[:0:-1]:
            current, previous = row[panels] + doubled * current - previous, current
        return np.asarray(self.coefficients[0, panels] + doubled / 2 * current - previous)
