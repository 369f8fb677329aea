"""The trimmed transport distances that describe a difference. No verdict depends on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ambiset import Array, Context, Encoding, Sample, Solution
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.statistics.contamination.observations import Observations

_UNIVARIATE_ROW_FACTOR = 20
_CURVE_POINT_COUNT = 11
_PENALTY_GRID_SIZE = 17
_NULL_DRAW_COUNT = 9
"""The largest of this many clean distances exceeds a further one nine times in ten."""


def draw_subset(
    sample: Sample, observations: Observations, max_rows: int, rng: np.random.Generator
) -> Sample:
    """Return the sample in a canonical order, or a random subset if it exceeds the limit."""
    limit = max_rows * (_UNIVARIATE_ROW_FACTOR if len(sample.features) == 1 else 1)
    if len(sample.x) <= limit:
        return sample.take(observations.order)
    rows = observations.draw_rows(limit, rng)
    mass = (observations.mass / observations.counts)[rows]
    return replace(sample.take(rows), mass=mass / mass.sum(), counts=None)


def encode_indicators(samples: Sequence[Sample]) -> list[Sample]:
    """Replace level codes by indicators, and missing numbers by the pooled median."""
    encoding, pooled = samples[0].encoding, np.vstack([sample.x for sample in samples])
    blocks, levels = [], {}
    for name, column in zip(encoding.columns, pooled.T, strict=True):
        present = column[~np.isnan(column)]
        if name in encoding.levels and len(present):
            codes = np.unique(present).astype(int)
            levels[name] = tuple(encoding.levels[name][code] for code in codes)
            blocks.append(column[:, None] == codes)
        else:
            blocks.append(np.nan_to_num(column, nan=np.median(present) if len(present) else 0.0))
    parts = np.split(np.column_stack(blocks).astype(float), [len(samples[0].x)])
    encoding = Encoding(encoding.columns, levels)
    return [replace(s, x=x, encoding=encoding) for s, x in zip(samples, parts, strict=True)]


@dataclass(frozen=True)
class DistanceCurve:
    """The transport problem's optimum as a function of the trimming level."""

    problem: TransportProblem
    trims_reference: bool
    row_count: int
    context: Context
    _solutions: dict[float, Solution[Plan]] = field(default_factory=dict)

    def solve(self, level: float) -> Solution[Plan]:
        level = min(level, 1 - 1 / self.row_count)
        if level not in self._solutions:
            nearest = min(self._solutions, key=lambda seen: abs(seen - level), default=math.nan)
            problem = replace(
                self.problem, level=level, reference_level=level * self.trims_reference
            )
            self._solutions[level] = self.context.solve(problem, self._solutions.get(nearest))
        return self._solutions[level]

    def compute_distance(self, level: float) -> float:
        return float(self.problem.cost.as_distance(self.solve(level).objective))

    def compute_points(self, reach: float) -> dict[str, Array]:
        """Return the distances on a grid of levels that extends beyond `reach`."""
        top = max(0.2, min(2 * reach, (1 + reach) / 2))
        grid = np.linspace(0, top, _CURVE_POINT_COUNT) * self.row_count
        levels = np.unique(grid.round().clip(max=self.row_count - 1)) / self.row_count
        distances = [self.compute_distance(level) for level in levels.tolist()]
        return {"level": levels, "distance": np.minimum.accumulate(distances)}

    def minimize_penalized_cost(self, penalty: float) -> float:
        """Return the level that minimises cost + penalty × level, on grids that close in on it."""
        low = 0
        high = min(
            self.row_count - 1, math.ceil(self.row_count * self.solve(0).objective / penalty)
        )
        while True:
            grid = np.unique(np.linspace(low, high, _PENALTY_GRID_SIZE).round().astype(int))
            levels = (grid / self.row_count).tolist()
            best = int(np.argmin([self.solve(a).objective + penalty * a for a in levels]))
            if len(grid) > high - low:
                return float(levels[best])
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]

    def compute_values(
        self, level: float, draw_clean: Callable[[], TransportProblem]
    ) -> dict[str, Any]:
        """Return the result's distances. `draw_clean` poses a problem between clean samples."""
        clean = self.context.solve_each(draw_clean() for _ in range(_NULL_DRAW_COUNT))
        return {
            "distance": self.compute_distance(0.0),
            "trimmed_distance": self.compute_distance(level),
            "threshold": self.problem.cost.as_distance(max(s.objective for s in clean)),
        }


def make_curve_tables(curve: DistanceCurve | None, reach: float) -> dict[str, Callable[[], Any]]:
    """Trace the curve now, within the time limit, and build its table on first use."""
    columns = (
        curve.compute_points(reach) if curve else dict.fromkeys(("level", "distance"), np.empty(0))
    )

    def make_table() -> Any:
        import polars as pl

        return pl.DataFrame(columns)

    return {"curve": make_table}
