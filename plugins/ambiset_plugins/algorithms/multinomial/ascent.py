"""Compiled ascent to the local maxima of each row's term; `envelope` defines the symbols."""

import math

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.jit import kernel

_TOLERANCE = 1e-7
"""On the probabilities. The error of a term is of the order of its square."""
_VALUE_TOLERANCE = 1e-13
_MAX_FIXED_POINT_NORM = 0.4
_MIN_CONTRACTION = 0.01
_FIXED_POINT_ITERATIONS = 2
_MAX_ITERATIONS = 100
_MAX_NEWTON_STEP = 0.25


@kernel()
def ascend_to_maxima(
    scores: Array, indicators: Array, coupling: Array, residuals: Array, coupling_norm: float
) -> tuple[Array, Array]:
    """Return, for each column, the probabilities and the term at the local maximum above its r.

    The iteration q ← softmax(z + 2Mr) never decreases a term, and contracts by `coupling_norm`.
    Where that is slow it takes Newton steps, and replaces one that fails by such an iteration.
    """
    class_count, column_count = scores.shape
    probabilities, values = np.empty(scores.shape), np.empty(column_count)
    r, q = np.empty(class_count), np.empty(class_count)
    change, fallback = np.empty(class_count), np.empty(class_count)
    system = np.empty((class_count, class_count + 1))
    tolerance = _TOLERANCE
    if coupling_norm <= _MAX_FIXED_POINT_NORM:  # q is closer to the maximum than r, by that norm
        tolerance /= max(coupling_norm, _MIN_CONTRACTION)
    for column in range(column_count):
        for k in range(class_count):
            r[k] = residuals[k, column]
        previous_value = -math.inf
        for iteration in range(_MAX_ITERATIONS):
            value, largest, total, error = 0.0, -math.inf, 0.0, 0.0
            for k in range(class_count):
                half_shift = 0.0
                for j in range(class_count):
                    half_shift += coupling[k, j] * r[j]
                q[k] = scores[k, column] + 2 * half_shift
                value -= half_shift * r[k] + q[k] * indicators[k, column]
                largest = max(largest, q[k])
            for k in range(class_count):
                q[k] = math.exp(q[k] - largest)
                total += q[k]
            for k in range(class_count):
                q[k] /= total
                change[k] = q[k] - indicators[k, column] - r[k]
                error = max(error, abs(change[k]))
            is_fixed_point = (
                coupling_norm <= _MAX_FIXED_POINT_NORM or iteration < _FIXED_POINT_ITERATIONS
            )
            is_last = not error > tolerance or iteration == _MAX_ITERATIONS - 1
            if is_last or not is_fixed_point:
                value += largest + math.log(total)
            if is_last:
                break
            if not is_fixed_point:
                if value < previous_value - _VALUE_TOLERANCE:
                    r[:], previous_value = fallback, -math.inf
                    continue
                for k in range(class_count):
                    fallback[k] = r[k] + change[k]
                previous_value = value
                _compute_newton_step(q, coupling, change, system)
            for k in range(class_count):
                r[k] += change[k]
        values[column] = value
        for k in range(class_count):
            probabilities[k, column] = q[k]
    return probabilities, values


@kernel()
def _compute_newton_step(q: Array, coupling: Array, change: Array, system: Array) -> None:
    """Overwrite `change` with Newton's step, or its reverse if that is the ascent."""
    size = len(q)
    for j in range(size):
        mean = 0.0
        for k in range(size):
            mean += q[k] * coupling[k, j]
        for k in range(size):
            system[k, j] = (1 + 1e-12) * (k == j) - 2 * q[k] * (coupling[k, j] - mean)
        system[j, size] = change[j]
    _solve_by_elimination(system)
    slope, length = 0.0, _MAX_NEWTON_STEP
    for k in range(size):
        length = max(length, abs(system[k, size]))
        for j in range(size):
            slope += system[k, size] * coupling[k, j] * change[j]
    for k in range(size):
        change[k] = system[k, size] * math.copysign(_MAX_NEWTON_STEP / length, slope)


@kernel()
def _solve_by_elimination(system: Array) -> None:
    """Overwrite the last column of [A b] with A⁻¹b. A LAPACK call costs far more at this size."""
    size = len(system)
    for k in range(size):
        pivot = k
        for row in range(k + 1, size):
            if abs(system[row, k]) > abs(system[pivot, k]):
                pivot = row
        inverse = 1 / system[pivot, k]
        for j in range(k, size + 1):
            system[pivot, j], system[k, j] = system[k, j], system[pivot, j] * inverse
        for row in range(size):
            factor = system[row, k] * (row != k)
            for j in range(k, size + 1):
                system[row, j] -= factor * system[k, j]
