"""The interval of exact values that each recorded value stands for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset import Array, mean_and_sd
from ambiset_plugins.statistics.contamination.binning import round_mantissas

_MAX_RELATIVE_STEP = 2.6
"""In standard deviations. Wider steps make a discrete variable, not a rounded one."""
_GRID_TOLERANCE = 0.02


@dataclass(frozen=True)
class Cells:
    """Sorted distinct values. Rows whose value is impossible have the code `len(values)`."""

    codes: Array
    values: Array
    counts: Array
    mass: Array
    lower: Array
    upper: Array
    step: float = 0.0
    """That of the grid on which the values lie, or 0."""

    @classmethod
    def from_rows(cls, column: Array, mass: Array, counts: Array) -> Self:
        """Return cells of no width. NaN marks an impossible value."""
        values, first, codes = np.unique(round_mantissas(column), True, True)
        values = column[first[~np.isnan(values)]]
        counts, mass = (np.bincount(codes, w)[: len(values)] for w in (counts, mass))
        return cls(codes.astype(np.int32), values, counts, mass, values, values)

    def with_step(self, step: float) -> Self:
        return replace(self, lower=self.values - step / 2, upper=self.values + step / 2, step=step)

    def widen_bounds(self, margin: float) -> Self:
        return replace(self, lower=self.lower - margin, upper=self.upper + margin)

    def infer_rounding(self, model_sd: float | None) -> Self:
        """Return the cells of the grid that the repeated values show.

        Without a grid, a repeated value reaches halfway to its neighbours. `model_sd`, or else the
        data's, limits the width.
        """
        values, is_repeated = self.values, self.counts > 1
        if len(values) < 3 or not is_repeated.any():
            return self
        bulk = values.clip(
            *np.quantile(values, [0.01, 0.99], weights=self.mass, method="inverted_cdf")
        )
        sd = model_sd or mean_and_sd(bulk[:, None], self.mass / self.mass.sum())[1].item()
        if 0 < (step := self._find_step()) <= _MAX_RELATIVE_STEP * sd:
            return self.with_step(step)
        gaps = np.diff(values)
        reach = np.where(gaps <= _MAX_RELATIVE_STEP * sd, gaps / 2, 0.0)
        return replace(
            self,
            lower=values - np.r_[reach[0], reach] * is_repeated,
            upper=values + np.r_[reach, reach[-1]] * is_repeated,
        )

    def round_to_grid(self, x: Array) -> Array:
        """Return the nearest points of the grid, which equal the recorded values where they can."""
        if not self.step:
            return x
        points = self.snap_cuts(x + self.step / 2) - self.step / 2
        recorded = self.values[np.searchsorted(self.upper, points).clip(max=len(self.upper) - 1)]
        return np.where(np.abs(recorded - points) < _GRID_TOLERANCE * self.step, recorded, points)

    def snap_cuts(self, cuts: Array) -> Array:
        """Move each cut to a boundary between cells."""
        if self.step:
            origin = self.values[self.counts.argmax()]
            steps = np.floor((cuts - origin) / self.step + 1e-9) + 0.5
            return np.asarray(origin + steps * self.step)
        index = np.searchsorted(self.upper, cuts).clip(max=len(self.upper) - 1)
        is_inside = (self.lower[index] < cuts) & (cuts < self.upper[index])
        return np.where(is_inside, self.upper[index], cuts)

    def _find_step(self) -> float:
        """Return the gap of which nearly all gaps between repeated values are multiples, or 0."""
        repeated = self.values[self.counts > 1]
        gaps = np.sort(np.diff(repeated))
        for step in gaps[[len(gaps) // 2, len(gaps) // 10]] if len(gaps) > 1 else ():
            multiples = gaps / step
            is_multiple = np.abs(multiples - np.maximum(multiples.round(), 1)) < _GRID_TOLERANCE
            step = float(f"{gaps[is_multiple & (multiples < 1.5)].mean():.6g}")
            offsets = (self.values - self.values[self.counts.argmax()]) / step
            is_on_grid = np.abs(offsets - offsets.round()) < _GRID_TOLERANCE
            if is_multiple.mean() >= 0.9 and self.mass @ is_on_grid >= 0.5:
                return step
        return 0.0
