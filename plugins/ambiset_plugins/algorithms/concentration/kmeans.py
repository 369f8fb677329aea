"""Concentration steps for trimmed k-means. At level 0 they are Lloyd's algorithm."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ambiset import Array, compute_trimming_threshold, compute_trimming_weights, row_blocks
from ambiset.problems.cluster import ClusterProblem
from ambiset_plugins.algorithms.concentration.steps import ConcentrationSteps, Schedule

_SUBSAMPLE_ROWS_PER_CLUSTER = 80
_PHASE_CELLS = 250_000
"""The number of starts times rows times clusters that one phase aims for."""
_MIN_RELATIVE_DISTANCE = 1e-7
"""A squared distance below this fraction of the row's squared norm has lost its digits."""


class KMeansSteps(ConcentrationSteps[ClusterProblem]):
    """A refit moves each centre to the mean of the kept rows that are nearest to it."""

    tolerance = 1e-6

    @property
    def schedule(self) -> Schedule:
        cluster_count = self.problem.cluster_count
        subsample_size = max(600, _SUBSAMPLE_ROWS_PER_CLUSTER * cluster_count)
        screening_cells = cluster_count * min(self.row_count, 2 * subsample_size)
        start_count = int(np.clip(_PHASE_CELLS // screening_cells, 16, 200))
        perturbation_count = min(40, _PHASE_CELLS // (cluster_count * self.row_count))
        return Schedule(start_count, max(start_count // 4, 10), perturbation_count, subsample_size)

    def make_initial_points(self, rng: np.random.Generator) -> Array:
        return np.empty(0)

    def draw_random_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return greedy k-means++ seeds (Arthur and Vassilvitskii, 2007) for the trimmed loss."""
        x, mass = self.problem.sample.x, self.problem.row_mass
        trial_count = 2 + int(math.log(self.problem.cluster_count))
        seeds = [rng.choice(len(x), count, p=mass)]
        distances = self._compute_distances(x[seeds[0], None])
        for _ in range(1, self.problem.cluster_count):
            self.context.checkpoint()
            rows = self._draw_distant_rows(distances, trial_count, rng)
            trials = self._compute_distances(x[rows.reshape(-1, 1)]).reshape(count, trial_count, -1)
            trials = np.minimum(trials, distances[:, None])
            costs = (compute_trimming_weights(trials, mass, self.level) * trials) @ mass
            best = np.arange(count), costs.argmin(axis=1)
            seeds.append(rows[best])
            distances = trials[best]
        return np.asarray(x[np.transpose(seeds)])

    def perturb_point(self, point: Array, count: int, rng: np.random.Generator) -> Array:
        """Return copies of `point` in which one centre has moved to a distant row."""
        rows = self._draw_distant_rows(self._compute_distances(point[None]), count, rng)[0]
        points = point[None].repeat(count, axis=0)
        points[np.arange(count), rng.integers(len(point), size=count)] = self.problem.sample.x[rows]
        return points

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        distances, mass = self._compute_distances(points), self.problem.row_mass
        kept = compute_trimming_weights(distances, mass, self.level)
        distances *= kept
        return kept, distances @ mass / (1 - self.level)

    def refit_points(self, kept: Array, points: Array) -> Array:
        x, weights = self.problem.sample.x, kept * self.problem.row_mass
        sums, totals = np.zeros(points.shape), np.zeros((*points.shape[:2], 1))
        for rows, scores in self._iter_scores(points):
            np.equal(scores, scores.min(axis=1, keepdims=True), out=scores)
            scores *= (weights[:, rows] / scores.sum(axis=1))[:, None]  # a tied row is split
            sums += (scores.reshape(-1, scores.shape[2]) @ x[rows]).reshape(points.shape)
            totals += scores.sum(axis=2, keepdims=True)
        return np.asarray(np.divide(sums, totals, out=points.copy(), where=totals > 0))

    def finalize_point(self, point: Array) -> tuple[Array, float]:
        points = self.run_descents(point[None])[0]
        centers = self.refit_points(self.evaluate_points(points)[0], points)
        return centers[0], float(self.evaluate_points(centers)[1][0])

    def _iter_scores(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of rows with ‖c‖² − 2c·x, of shape (points, centres, rows)."""
        x, centers = self.problem.sample.x, points.reshape(-1, points.shape[2])
        norms, doubled = np.vecdot(centers, centers)[:, None], -2 * centers
        for rows in row_blocks(len(x), len(centers), max(1 << 16, 256 * len(centers))):
            scores = doubled @ x[rows].T
            scores += norms
            yield rows, scores.reshape(*points.shape[:2], -1)

    def _compute_distances(self, points: Array) -> Array:
        """Return each row's squared distance to the nearest centre of each point."""
        distances = np.empty((len(points), self.row_count))
        for rows, scores in self._iter_scores(points):
            scores.min(axis=1, out=distances[:, rows])
        distances += self._squared_norms
        indices, inexact = np.nonzero(distances < _MIN_RELATIVE_DISTANCE * self._squared_norms)
        for block in row_blocks(len(inexact), points[0].size):
            differences = self.problem.sample.x[inexact[block], None] - points[indices[block]]
            distances[indices[block], inexact[block]] = np.vecdot(differences, differences).min(1)
        return distances

    def _draw_distant_rows(self, distances: Array, count: int, rng: np.random.Generator) -> Array:
        """Draw rows in proportion to `distances`, capped so that outliers are seldom drawn."""
        mass = self.problem.row_mass
        caps = compute_trimming_threshold(distances, mass, self.level)[:, None]
        cumulative = np.cumsum(np.minimum(distances, caps) * mass, axis=1)
        draws = rng.random((len(distances), count)) * cumulative[:, -1:]
        return np.asarray((cumulative[:, None, :-1] < draws[..., None]).sum(axis=2))

    @cached_property
    def _squared_norms(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.problem.sample.x, self.problem.sample.x))
