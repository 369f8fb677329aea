"""Concentration steps for losses that are quadratic in a row, so that a refit needs only sums."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ambiset import Array, StochasticProblem, compute_trimming_weights
from ambiset_plugins.algorithms.concentration.gram import GramBuilder
from ambiset_plugins.algorithms.concentration.steps import ConcentrationSteps, Schedule

_MIN_ROWS_FOR_BAND = 20_000
_BAND_FRACTION = 0.04
"""The fraction of the rows, on each side of the trimming threshold, that may change sides."""
_MAX_BAND_STEPS = 20
_KEPT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class QuadraticSteps[P: StochasticProblem](ConcentrationSteps[P]):
    """A subclass supplies `x`, `compute_deviations`, `compute_moments` and `solve_moments`."""

    _last_deviations: dict[bytes, Array] = field(default_factory=dict, init=False)

    @property
    def x(self) -> Array:
        raise NotImplementedError

    def compute_deviations(self, points: Array) -> Array:
        """Return, for each point, values whose absolute size ranks the rows by loss."""
        raise NotImplementedError

    def compute_moments(self, weights: Array, origins: Array) -> tuple[Array, Array]:
        """Return the second and first moments, which are linear in each row of `weights`."""
        raise NotImplementedError

    def solve_moments(self, grams: Array, sums: Array, origins: Array) -> Array:
        """Return the minimisers for the moments, about `origins`, of weights that sum to 1."""
        raise NotImplementedError

    @property
    def schedule(self) -> Schedule:
        return Schedule.for_batched_steps(self.row_count, self.parameter_count, self.level)

    @cached_property
    def gram_builder(self) -> GramBuilder:
        return GramBuilder(self.x)

    def get_deviations(self, points: Array) -> Array:
        """Return `compute_deviations`, read-only, since a refit reuses those of the evaluation."""
        if (key := points.tobytes()) not in self._last_deviations:
            self._last_deviations.clear()
            self._last_deviations[key] = self.compute_deviations(points)
        return self._last_deviations[key]

    def refit_points(self, kept: Array, points: Array) -> Array:
        # Unnormalised weights change in few rows between steps, which the Gram builder exploits.
        weights = kept * self.problem.row_mass
        totals = weights.sum(axis=1, keepdims=True)
        grams, sums = self.compute_moments(weights, points)
        return self.solve_moments(grams / totals[..., None], sums / totals, points)

    def advance_points(self, kept: Array, points: Array) -> Array:
        if self.row_count < _MIN_ROWS_FOR_BAND or self.problem.classes is not None:
            return self.refit_points(kept, points)
        pairs = zip(kept, points[:, None], strict=True)
        return np.concatenate([self._run_band_steps(*pair) for pair in pairs])

    def _run_band_steps(self, kept: Array, origin: Array) -> Array:
        """Take several steps in which only the rows near the trimming threshold change sides.

        The other rows enter through their fixed moments, so no step raises the objective.
        """
        sizes, kept_count = np.abs(self.get_deviations(origin)[0]), np.count_nonzero(kept)
        ranks = kept_count + _BAND_FRACTION * self.row_count * np.array([-1, 1])
        lower, upper = (np.partition(sizes, k)[k] for k in ranks.astype(int).clip(0, len(kept) - 1))
        rows = np.flatnonzero((sizes >= lower) & (sizes <= upper))
        mass = self.problem.row_mass / (1 - self.level)
        fixed_weights = kept * mass
        fixed_weights[rows] = 0.0
        fixed_grams, fixed_sums = self.compute_moments(fixed_weights[None], origin)
        band, kept, mass = self.take(rows), kept[rows], mass[rows]
        level = 1 - np.average(kept, weights=mass)
        for _ in range(_MAX_BAND_STEPS):
            self.context.checkpoint()
            grams, sums = band.compute_moments((kept * mass)[None], origin)
            point = self.solve_moments(fixed_grams + grams, fixed_sums + sums, origin)
            sizes = np.abs(band.compute_deviations(point)[0])
            previous, kept = kept, compute_trimming_weights(sizes, mass, level)
            if np.abs(kept - previous).max() < _KEPT_TOLERANCE:
                break
        return point
