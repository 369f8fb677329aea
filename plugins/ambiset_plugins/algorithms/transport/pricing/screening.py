"""Screens: fast lower bounds on the reduced costs of a tile of pairs.

A bound is never too high, so pricing computes the exact cost only of the few pairs that pass.
Bounds are in multiples of the screen's `unit`, which keeps them in the range of single precision.
"""

import math
from collections.abc import Callable

import numpy as np

from ambiset import Array
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.algorithms.jit import kernel

TileScreen = Callable[[slice, slice], tuple[Array, Array]]
"""Maps rows and columns to their bounds, and to their costs or else an empty array."""

_NO_COSTS = np.empty((0, 0))
_CENTER_SAMPLE_SIZE = 32


class ExactScreen:
    """Bounds for any cost, computed from the costs themselves."""

    unit = 1.0

    def __init__(self, problem: TransportProblem) -> None:
        self._problem = problem

    def bind_potentials(self, f: Array, g: Array) -> TileScreen:
        def screen_tile(rows: slice, columns: slice) -> tuple[Array, Array]:
            costs = np.require(self._problem.block(rows, columns), float, ["C", "W"])
            return _subtract_potentials(costs, f[rows], g[columns]), costs

        return screen_tile


class NormScreen:
    """Bounds for the norms 1, 2 and inf: costs of centered points, less their rounding error."""

    def __init__(self, problem: TransportProblem, dtype: type[np.floating]) -> None:
        self._dtype, self._norm, self._power = dtype, problem.cost.lp_norm, problem.power
        self._relative_error = (problem.x.shape[1] + 8) * float(np.finfo(dtype).eps)
        sides = problem.x, problem.y
        sample = np.concatenate([side[:: 1 + len(side) // _CENTER_SAMPLE_SIZE] for side in sides])
        center = np.sort(sample, axis=0)[len(sample) // 2]
        scale = np.sort(np.abs(sample - center).max(axis=1))[len(sample) // 2] or np.float64(1)
        self.unit = float(scale**self._power)
        self._x, self._y = (((side - center) / scale).astype(dtype) for side in sides)
        if self._norm == 2:
            self._x, self._y = self._lift_points(self._x, -2, -1), self._lift_points(self._y, 1, -2)
        else:
            self._x_error, self._y_error = (
                self._relative_error * self._mask_overflow(np.linalg.norm(side, self._norm, axis=1))
                for side in (self._x, self._y)
            )

    def _lift_points(self, points: Array, factor: int, square_index: int) -> Array:
        """Append two columns, so that inner products of the two sides are squared distances."""
        lifted = np.ones((len(points), points.shape[1] + 2), self._dtype)
        lifted[:, :-2] = factor * points
        squares = np.einsum("ij,ij->i", points, points)
        lifted[:, square_index] = self._mask_overflow(squares) * (1 - 2 * self._relative_error)
        return lifted

    def _mask_overflow(self, values: Array) -> Array:
        """Replace the values whose sums could overflow with NaN, which passes every screen."""
        max_value = np.finfo(self._dtype).max / 16
        return np.where(np.abs(values) < max_value, values, np.nan).astype(self._dtype)

    def bind_potentials(self, f: Array, g: Array) -> TileScreen:
        f, g = (
            self._mask_overflow((side + self._relative_error * np.abs(side)) / self.unit)
            for side in (f, g)
        )
        x, y = self._x, self._y
        is_squared_euclidean = self._norm == self._power == 2
        if is_squared_euclidean:
            x, y = x.copy(), y.copy()
            x[:, -1] -= f
            y[:, -2] -= g

        def screen_tile(rows: slice, columns: slice) -> tuple[Array, Array]:
            if is_squared_euclidean:
                bounds = x[rows] @ y[columns].T
            else:
                bounds = self._bound_costs(rows, columns)
                bounds -= f[rows, None]
                bounds -= g[columns]
            return bounds.astype(np.float32, copy=False), _NO_COSTS

        return screen_tile

    def _bound_costs(self, rows: slice, columns: slice) -> Array:
        if self._norm == 2:
            bounds = self._x[rows] @ self._y[columns].T
        else:
            bounds = _compute_distances(self._x[rows], self._y[columns].T.copy(), self._norm == 1)
            bounds -= self._x_error[rows, None]
            bounds -= self._y_error[columns]
        power = self._power / 2 if self._norm == 2 else self._power
        if power != 1:
            np.maximum(bounds, 0, out=bounds)
            bounds **= power
        return np.asarray(bounds)


def has_norm_screen(problem: TransportProblem) -> bool:
    return problem.matrix is None and problem.cost.lp_norm in (1, 2, math.inf)


@kernel()
def _subtract_potentials(costs: Array, f: Array, g: Array) -> Array:
    bounds = np.empty(costs.shape, np.float32)
    for i in range(len(f)):
        for j in range(len(g)):
            bounds[i, j] = costs[i, j] - f[i] - g[j]
    return bounds


@kernel(fastmath={"nnan", "nsz"})
def _compute_distances(x: Array, y_transposed: Array, is_l1: bool) -> Array:
    """Return the ℓ1 or else the ℓ∞ distances, in a loop order that can be vectorized."""
    distances = np.zeros((len(x), y_transposed.shape[1]), x.dtype)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            coordinate = x[i, k]
            for j in range(y_transposed.shape[1]):
                term = abs(coordinate - y_transposed[k, j])
                distances[i, j] = distances[i, j] + term if is_l1 else max(distances[i, j], term)
    return distances
