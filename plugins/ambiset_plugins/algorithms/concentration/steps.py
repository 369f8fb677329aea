"""Concentration steps for any `StochasticProblem`, on a batch of points at once."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ambiset import (
    Array,
    Context,
    Solution,
    SolveError,
    SpecError,
    StochasticProblem,
    TrimmingSet,
    row_blocks,
)
from ambiset_plugins.algorithms.concentration.subsets import draw_subset_masks, find_central_rows

_MAX_STEPS = 500
_MAX_CATCH_UP_STEPS = 50
"""A descent is abandoned if, at its present rate, it needs more steps to reach the best."""
_EQUALITY_TOLERANCE = 1e-12
_MIN_SUBSAMPLE_SIZE = 300
_CLEAN_START_COUNT = 20
"""The expected number of random starts that are free of outliers."""
_MIN_START_CELLS = 15_000
_MAX_PHASE_OPERATIONS = 2e9


@dataclass(frozen=True)
class Schedule:
    """How much work each phase of the search gets."""

    start_count: int
    """The number of random starts."""
    survivor_count: int
    """How many of the best points continue after two steps."""
    perturbation_count: int
    """The number of perturbed restarts from the best optimum, in each round."""
    subsample_size: int
    """The number of rows that the starts see, if the sample has more than twice as many."""

    @classmethod
    def for_batched_steps(cls, row_count: int, parameter_count: int, level: float) -> Self:
        """Return a schedule for steps that cost about rows × parameters² operations each."""
        subsample_size = max(_MIN_SUBSAMPLE_SIZE, 10 * parameter_count)
        screening_rows = row_count if row_count <= 2 * subsample_size else subsample_size
        clean_probability = max((1 - level) ** parameter_count, 1e-6)
        start_count = max(_CLEAN_START_COUNT / clean_probability, _MIN_START_CELLS / screening_rows)
        max_count = 3000 if row_count <= _MIN_SUBSAMPLE_SIZE and parameter_count <= 12 else 500
        affordable = _MAX_PHASE_OPERATIONS / parameter_count**2
        start_count = int(max(min(start_count, max_count, affordable / screening_rows), 5))
        perturbation_count = min(60, 25_000 // row_count, int(affordable / (30 * row_count)))
        survivor_count = max(start_count // 12, min(start_count // 4, 30), 3)
        return cls(start_count, survivor_count, perturbation_count, subsample_size)


@dataclass(frozen=True)
class ConcentrationSteps[P: StochasticProblem]:
    """A step keeps the rows of least loss at a point, and refits on them.

    Points are stacked along the first axis of an array, as are the kept fractions of the rows.
    Each refit here goes to `context.solve`. A subclass for one kind of problem overrides
    `evaluate_points` and `refit_points` with batched array operations.
    """

    problem: P
    context: Context
    _refits: dict[bytes, Array | None] = field(default_factory=dict, init=False)

    tolerance: ClassVar[float] = 1e-13
    """The relative improvement below which a descent stops."""

    @property
    def trimming(self) -> TrimmingSet:
        assert isinstance(self.problem.ambiguity, TrimmingSet)
        return self.problem.ambiguity

    @property
    def level(self) -> float:
        return self.trimming.alpha if self.problem.ambiguity else 0.0

    @cached_property
    def classes(self) -> Array | None:
        """Each row's class, if the classes are trimmed separately."""
        return self.trimming.select_classes(self.problem.classes)

    @cached_property
    def row_count(self) -> int:
        return len(self.problem.row_mass)

    @property
    def parameter_count(self) -> int:
        """The number of rows that are expected to determine a point."""
        return int(self.problem.sample.x.shape[1]) + 1

    @property
    def schedule(self) -> Schedule:
        perturbation_count = min(4, 2000 // self.row_count)
        subsample_size = max(_MIN_SUBSAMPLE_SIZE, 10 * self.parameter_count)
        return Schedule(20, 5, perturbation_count, subsample_size)

    def take(self, rows: Array) -> Self:
        return replace(self, problem=self.problem.take(rows))

    def make_initial_points(self, rng: np.random.Generator) -> Array:
        """Return the starts that do not count as random: refits on all and on central rows."""
        return self.fit_subsets(find_central_rows(self.problem.sample, self.level, self.classes))

    def draw_random_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return refits on up to `count` small random subsets."""
        # With few rows, only a penalty or a ball determines a point, so three rows are enough.
        size = self.parameter_count + 1 if self.row_count > 2 * self.parameter_count else 3
        masks = draw_subset_masks(self.row_count, count, size, self.problem.classes, rng)
        return self.fit_subsets(masks)

    def fit_subsets(self, kept: Array) -> Array:
        """Return the refit on each row of `kept` that has one."""
        points = (self._solve_subset(fractions, None) for fractions in kept)
        return np.array([point for point in points if point is not None])

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        """Return each point's kept fractions and its objective."""
        problem, trimming = self.problem, self.trimming
        kept, objectives = np.empty((len(points), self.row_count)), np.empty(len(points))
        for index, point in enumerate(points):
            self.context.checkpoint()
            kept[index] = trimming.compute_kept(problem, point)
            risk = trimming.compute_kept_risk(problem, point, kept[index])
            if risk is None:
                raise SolveError(f"`concentration` cannot evaluate {trimming.describe()}")
            objectives[index] = risk + problem.compute_penalty(point)[0]
        return kept, objectives

    def refit_points(self, kept: Array, points: Array) -> Array:
        """Return the minimiser for each row of `kept`, warm-started from `points`."""
        refits = points.copy()
        for index, point in enumerate(points):
            if (refit := self._solve_subset(kept[index], point)) is not None:
                refits[index] = refit
        return refits

    def advance_points(self, kept: Array, points: Array) -> Array:
        """Return the next points of descents: the refits, or points of lower objective still."""
        return self.refit_points(kept, points)

    def _solve_subset(self, kept: Array, start: Array | None) -> Array | None:
        """Return None if the subproblem has no solution, as with too few rows."""
        if (key := _hash_kept(kept)) not in self._refits:  # descents often merge
            try:
                self._refits[key] = self.solve_kept_rows(kept, start)
            except SolveError, SpecError:
                self.context.checkpoint()  # a timeout is a SolveError too
                self._refits[key] = None
        return self._refits[key]

    def solve_kept_rows(self, kept: Array, start: Array | None) -> Array:
        """Return the verified solution of the untrimmed problem on the `kept` fractions."""
        subproblem = self.trimming.restrict(self.problem, kept)
        warm_start = None if start is None else Solution(start, np.inf)
        return self.context.solve(subproblem, warm_start).point

    def perturb_point(self, point: Array, count: int, rng: np.random.Generator) -> Array:
        """Return refits on randomly reweighted kept rows, which vary as bootstrap fits do."""
        kept = self.evaluate_points(point[None])[0]
        factors = rng.exponential(size=(count, self.row_count)) ** rng.uniform(0.5, 2, (count, 1))
        return self.refit_points(kept * factors, point[None].repeat(count, axis=0))

    def finalize_point(self, point: Array) -> tuple[Array, float]:
        """Return the local optimum below `point`, and its objective. A failed refit raises."""
        kept = self.evaluate_points(point[None])[0][0]
        refit = self._refits[_hash_kept(kept)] = self.solve_kept_rows(kept, point)
        points, objectives = self.run_descents(refit[None])
        return points[0], float(objectives[0])

    def run_descents(self, points: Array, max_steps: int = _MAX_STEPS) -> tuple[Array, Array]:
        """Return the distinct points after up to `max_steps`, best first, and their objectives."""
        best, objectives = points.copy(), np.full(len(points), np.inf)
        active = np.arange(len(points))
        for step in range(max_steps + 1):
            next_active, next_points = [], []
            for batch in row_blocks(len(active), self.row_count + points[0].size):
                self.context.checkpoint()
                kept, values = self.evaluate_points(points[batch])
                indices = active[batch]
                previous = objectives[indices]
                better = (values < previous * (1 - self.tolerance * np.sign(values))).nonzero()[0]
                indices, values = indices[better], values[better]
                best[indices], objectives[indices] = points[batch][better], values
                if step == max_steps:
                    continue
                gains = previous[better] - values
                continues = values - _MAX_CATCH_UP_STEPS * gains <= objectives.min()
                if len(indices := indices[continues]):
                    origins = best[indices]
                    refits = self.advance_points(kept[better[continues]], origins)
                    is_changed = abs(refits - origins) > _EQUALITY_TOLERANCE * abs(refits)
                    has_moved = is_changed.reshape(len(indices), -1).any(axis=1)
                    next_active.append(indices[has_moved])
                    next_points.append(refits[has_moved])
            if not any(map(len, next_active)):
                break
            active = np.concatenate(next_active)
            distinct = rank_distinct(objectives[active])  # descents that merged continue as one
            active, points = active[distinct], np.concatenate(next_points)[distinct]
        order = rank_distinct(objectives)
        return best[order], objectives[order]


def _hash_kept(kept: Array) -> bytes:
    return hashlib.sha1(kept.tobytes(), usedforsecurity=False).digest()


def rank_distinct(objectives: Array) -> Array:
    """Return the indices of the distinct objectives, in increasing order."""
    if len(objectives) == 1:
        return np.zeros(1, dtype=int)
    order = objectives.argsort(kind="stable")
    ranked = np.minimum(objectives[order], 1e300)
    is_distinct = np.ones(len(order), dtype=bool)
    is_distinct[1:] = ranked[1:] - ranked[:-1] > _EQUALITY_TOLERANCE * np.abs(ranked[1:])
    return np.asarray(order[is_distinct])
