"""The best moves for an objective that depends on a move v only through T·v and L·v."""

from collections.abc import Callable

import numpy as np

from ambiset import Array

_POWERS = 10.0 ** np.arange(-1, 13)
_INITIAL_KNOTS = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])
_PARALLEL_TOLERANCE = 1e-14
_INTERPOLATION_TOLERANCE = 1e-6
_MIN_KNOT_SPACING = 1e-9


class PlanarReduction:
    """W(g, t) = max g·L·v − cost(v) over the moves with T·v = t, for any norm.

    The maximiser is g times the best move for the gradient L + μT, at the μ that gives t. So one
    table over μ serves every row. It is refined until linear interpolation is accurate, which
    takes no step for a Euclidean norm, and locates the vertices of a polyhedral one.
    """

    def __init__(
        self,
        compute_best_moves: Callable[[Array], Array],
        score_gradient: Array,
        moment_gradient: Array,
    ) -> None:
        """`score_gradient` is T, and `moment_gradient` is L."""
        self._score_norm = float(np.linalg.norm(score_gradient))
        self._parallel = float(moment_gradient @ score_gradient) / self._score_norm**2
        orthogonal = moment_gradient - self._parallel * score_gradient
        self._orthogonal_norm = float(np.linalg.norm(orthogonal))
        if self._orthogonal_norm <= _PARALLEL_TOLERANCE * np.linalg.norm(moment_gradient):
            orthogonal, self._orthogonal_norm = 0 * orthogonal, 0.0
        first_axis = score_gradient / self._score_norm
        second_axis = orthogonal / (self._orthogonal_norm or 1.0)
        self._knots, self._moves = _tabulate_curve(
            lambda mu: compute_best_moves(second_axis + mu[:, None] * first_axis)
        )
        self._ratios = np.maximum.accumulate(self._moves @ first_axis)
        self._gains = self._moves @ second_axis

    def _normalize_arguments(self, g: Array, t: Array) -> tuple[Array, Array]:
        """Return the factor of the table's moves and the ratio to look up, with g away from 0."""
        g, t = g * self._orthogonal_norm, t / self._score_norm
        scale = np.copysign(np.maximum(np.abs(g), np.abs(t) * (2 / self._ratios[-1]) + 1e-300), g)
        return scale, t / scale

    def compute_derivatives(self, g: Array, t: Array) -> tuple[Array, Array]:
        """Return ∂W/∂g, which is L·v, and ∂W/∂t."""
        scale, ratio = self._normalize_arguments(g, t)
        gains, knots = (np.interp(ratio, self._ratios, v) for v in (self._gains, self._knots))
        return (
            self._parallel * t + self._orthogonal_norm * scale * gains,
            self._parallel * g - scale * knots / self._score_norm,
        )

    def compute_value(self, g: Array, t: Array) -> Array:
        """Return W, by Euler's identity: it is homogeneous of degree 2."""
        by_g, by_t = self.compute_derivatives(g, t)
        return np.asarray((g * by_g + t * by_t) / 2)

    def compute_moves(self, g: Array, t: Array) -> Array:
        scale, ratio = self._normalize_arguments(g, t)
        upper = np.searchsorted(self._ratios, ratio)
        low, high = self._ratios[upper - 1], self._ratios[upper]
        weights = scale * np.stack([high - ratio, ratio - low]) / (high - low)
        return np.asarray(
            weights[0, :, None] * self._moves[upper - 1] + weights[1, :, None] * self._moves[upper]
        )


def _tabulate_curve(curve: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return knots between which `curve` is linear to a relative tolerance, and its values."""
    knots, values = [_INITIAL_KNOTS], [curve(_INITIAL_KNOTS)]
    low, high = knots[0][:-1], knots[0][1:]
    low_values, high_values = values[0][:-1], values[0][1:]
    while len(low):
        middle = 0.6 * low + 0.4 * high  # off centre, where symmetry cannot hide an error
        middle_values = curve(middle)
        error = np.abs(middle_values - 0.6 * low_values - 0.4 * high_values).max(axis=1)
        is_curved = error > _INTERPOLATION_TOLERANCE * np.abs(middle_values).max(axis=1) + 1e-14
        is_curved &= high - low > _MIN_KNOT_SPACING * (1 + np.abs(middle)) ** 2
        middle, middle_values = middle[is_curved], middle_values[is_curved]
        knots.append(middle)
        values.append(middle_values)
        low, high = np.append(low[is_curved], middle), np.append(middle, high[is_curved])
        low_values = np.vstack([low_values[is_curved], middle_values])
        high_values = np.vstack([middle_values, high_values[is_curved]])
    all_knots = np.concatenate(knots)
    order = np.argsort(all_knots)
    return all_knots[order], np.vstack(values)[order]
