"""Concentration steps for the minimum covariance determinant, as in FAST-MCD (1999)."""

import numpy as np

from ambiset import Array, compute_trimming_weights
from ambiset.problems.covariance import CovarianceProblem, compute_squared_distances
from ambiset_plugins.algorithms.concentration.quadratic import QuadraticSteps

_RELATIVE_RIDGE = 1e-12
"""Exceeds the rounding error of a Gram matrix, so that every Cholesky factor exists."""


class CovarianceSteps(QuadraticSteps[CovarianceProblem]):
    """A refit is the mean and covariance of the kept rows."""

    @property
    def x(self) -> Array:
        return self.problem.sample.x

    def compute_deviations(self, points: Array) -> Array:
        return compute_squared_distances(self.x, points)

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        mass, distances = self.problem.row_mass, self.get_deviations(points)
        kept = compute_trimming_weights(distances, mass, self.level)
        risks = (distances * kept) @ mass / (1 - self.level)
        return kept, risks + self.problem.compute_offsets(points)

    def compute_moments(self, weights: Array, origins: Array) -> tuple[Array, Array]:
        return self.gram_builder.compute_grams(weights), weights @ self.x

    def solve_moments(self, grams: Array, sums: Array, origins: Array) -> Array:
        covariances = grams - sums[:, :, None] * sums[:, None]
        diagonals = np.einsum("sjj->sj", covariances)
        diagonals += _RELATIVE_RIDGE * np.einsum("sjj->sj", grams) + self.problem.ridge
        whitenings = np.linalg.inv(np.linalg.cholesky(covariances, upper=True))
        return np.concatenate([sums[:, None], whitenings], axis=1)

    def fit_subsets(self, kept: Array) -> Array:
        return self.refit_points(kept, np.empty(0))  # the moments are about 0, not about a point

    def finalize_point(self, point: Array) -> tuple[Array, float]:
        points, objectives = self.run_descents(point[None])
        return points[0], float(objectives[0])

    def solve_kept_rows(self, kept: Array, start: Array | None) -> Array:
        return np.asarray(self.fit_subsets(kept[None])[0])
