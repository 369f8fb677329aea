"""Search for the rotation between two standardized measures, by successive halving of starts."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.alignment.deformation import Deformation
from ambiset_plugins.statistics.alignment.empirical_measure import EmpiricalMeasure

_ROUNDS = ((128, 3, 6), (512, 8, 2), (2048, 8, 1))
"""For each round: the size of the subsets, the maximum steps, and the starts that are retained."""
_MAX_AXIS_STARTS = 16
_RANDOM_STARTS = 24
_PLANAR_STARTS = 8
_MAX_COST_RATIO_TO_DEFAULT = 0.8
_MIN_RELATIVE_DECREASE = 0.005


def search_rotation(
    measure: EmpiricalMeasure, target: EmpiricalMeasure, default: Array, deformation: Deformation
) -> Array:
    """Return the best rotation found, or the one near `default` if that is almost as good.

    The default wins for a symmetric distribution, whose rotation is not identifiable.
    """
    rng = deformation.context.rng("orientation")
    by_axes, *starts = _iter_starts(measure, target, deformation, rng)
    rotations = [default, by_axes, *starts]
    max_size = max(measure.observation_count, target.observation_count)
    for round_index, (size, max_steps, retained_count) in enumerate(_ROUNDS):
        subsets = measure.draw_subset(size, rng), target.draw_subset(size, rng)
        fits = [_refine_rotation(*subsets, start, max_steps, deformation) for start in rotations]
        best = sorted(fits, key=lambda fit: fit[0])[:retained_count]
        if round_index and size >= max_size:
            break
        rotations = [default, by_axes, *(rotation for _, rotation in best)]
    return best[0][1] if best[0][0] < _MAX_COST_RATIO_TO_DEFAULT * fits[0][0] else fits[0][1]


def _refine_rotation(
    measure: EmpiricalMeasure,
    target: EmpiricalMeasure,
    rotation: Array,
    max_steps: int,
    deformation: Deformation,
) -> tuple[float, Array]:
    """Alternate transport and Procrustes steps. Return the last cost, and the rotation."""
    cost, transport = np.inf, None
    for _ in range(max_steps):
        rotated = measure.points @ rotation
        transport = deformation.solve_transport(rotated, measure.mass, target, transport)
        previous_cost, cost = cost, transport.solution.objective
        rotation = deformation.fit_rotation(measure.points, transport)
        if cost >= (1 - _MIN_RELATIVE_DECREASE) * previous_cost:
            break
    return cost, rotation


def _iter_starts(
    measure: EmpiricalMeasure,
    target: EmpiricalMeasure,
    deformation: Deformation,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield the rotations that match principal axes, and then ones spread over the whole group."""
    dimension = deformation.dimension
    axes, target_axes = (_compute_axes(side, deformation.has_scale) for side in (measure, target))
    for signs in islice(product((1, -1), repeat=dimension), _MAX_AXIS_STARTS):
        yield deformation.project_to_rotation(axes * signs @ target_axes.T)
    if dimension > 2:
        matrices = rng.standard_normal((_RANDOM_STARTS, dimension, dimension))
        yield from map(deformation.project_to_rotation, matrices)
        return
    for angle in np.linspace(0, 2 * np.pi, _PLANAR_STARTS, endpoint=False):
        cos, sin = np.cos(angle), np.sin(angle)
        for determinant in (1, -1) if deformation.has_scale else (1,):
            yield np.array([[cos, sin], [-determinant * sin, determinant * cos]])


def _compute_axes(measure: EmpiricalMeasure, is_whitened: bool) -> Array:
    """Return principal axes of positive skewness: from the fourth moments if `is_whitened`."""
    z = measure.points
    weights = measure.mass * ((z**2).sum(axis=1) if is_whitened else 1)
    axes = np.linalg.eigh(z.T * weights @ z)[1]
    return np.asarray(axes * np.where(measure.mass @ (z @ axes) ** 3 < 0, -1, 1))
