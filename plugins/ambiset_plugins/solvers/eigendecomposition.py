"""Covariances in closed form."""

import numpy as np

from ambiset import Array, Context, Solution, Solver, TransportBall, row_blocks, weighted_gram
from ambiset.problems.covariance import CovarianceProblem
from ambiset_plugins.algorithms.shrinkage import shrink_eigenvalues


class Eigendecomposition(Solver):
    """The sample covariance, or its Wasserstein shrinkage, which changes only the eigenvalues.

    The lower bound is d + ln det Σ for the worst-case covariance Σ, which lies in the ball.
    """

    name = "eigendecomposition"
    solves = (CovarianceProblem,)
    rank = 100

    def objections(self, problem: CovarianceProblem) -> list[str]:
        is_supported = problem.ambiguity is None or isinstance(problem.ambiguity, TransportBall)
        return [] if is_supported else ["needs a Wasserstein ball, or no ambiguity set"]

    def solve(
        self, problem: CovarianceProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        x = problem.sample.x
        mean = problem.row_mass @ x
        covariance = _compute_covariance(problem, mean)
        ball = problem.ambiguity
        # Without a ball the estimate is equivariant, so the columns can be equilibrated.
        scales = np.ones(len(mean)) if ball else np.sqrt(covariance.diagonal())
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
        if isinstance(ball, TransportBall):
            # Shrinkage takes square roots, which would magnify the rounding error of a 0.
            is_small = eigenvalues < len(mean) * np.finfo(float).eps * eigenvalues[-1]
            eigenvalues[is_small] = 0.0
            if is_small.any() and len(x) > 2 * len(mean):  # the radius can then be small too
                basis = eigenvectors[:, is_small]
                variances, rotation = np.linalg.eigh(_compute_covariance(problem, mean, basis))
                eigenvalues[is_small] = variances.clip(min=0.0)
                eigenvectors[:, is_small] = basis @ rotation
            eigenvalues = shrink_eigenvalues(eigenvalues, ball.epsilon)
        else:
            eigenvalues = eigenvalues.clip(min=np.finfo(float).eps)
        point = np.vstack([mean, eigenvectors / np.sqrt(eigenvalues) / scales[:, None]])
        bound = len(mean) + float(np.log(eigenvalues * scales**2).sum())
        return Solution(point, bound, bound)


def _compute_covariance(
    problem: CovarianceProblem, mean: Array, basis: Array | None = None
) -> Array:
    """Return the covariance with the ridge, of the columns or of their projections on `basis`."""
    x, mass = problem.sample.x, problem.row_mass
    covariance = np.diag(problem.ridge) if basis is None else (basis.T * problem.ridge) @ basis
    for rows in row_blocks(len(x), len(mean), max(1 << 18, 4 * len(mean) ** 2)):
        deviations = x[rows] - mean
        covariance += weighted_gram(deviations if basis is None else deviations @ basis, mass[rows])
    return covariance
