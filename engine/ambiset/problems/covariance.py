"""Estimate a mean and a covariance by Gaussian likelihood."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset.errors import SpecError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import TransportBall
from ambiset.model.cost import Metric
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.problems.stochastic import StochasticProblem

_MIN_RELATIVE_EXCESS = 1e-15
_BISECTION_STEPS = 50


def compute_squared_distances(x: Array, points: Array) -> Array:
    """Return the squared Mahalanobis distances of the rows of `x`, one row for each point."""
    count, column_count = len(points), x.shape[1]
    whitenings = points[:, 1:].mT
    shifts = np.matvec(whitenings, points[:, 0]).reshape(-1, 1)
    stacked, distances = whitenings.reshape(-1, column_count), np.empty((count, len(x)))
    for rows in row_blocks(len(x), len(stacked), max(1 << 16, 32 * len(stacked))):
        whitened = stacked @ x[rows].T
        whitened -= shifts
        whitened = whitened.reshape(count, column_count, -1)
        np.einsum("sji,sji->si", whitened, whitened, out=distances[:, rows])
    return distances


@dataclass(frozen=True)
class CovarianceProblem(StochasticProblem):
    """Minimise the risk of ℓ(x) = (x − μ)ᵀΩ(x − μ) − ln det Ω + Σⱼ ridgeⱼ·Ωⱼⱼ over μ and Ω.

    On the sample, Ω⁻¹ is the covariance plus the ridge. Over trimmings it is the minimum covariance
    determinant (Rousseeuw, 1985), and over a ball the Wasserstein shrinkage estimator (Nguyen, Kuhn
    and Mohajerin Esfahani, 2022). A point is the row μ above a matrix W, with Ω = WWᵀ.
    """

    sample: WeightedSample
    """In the cost's coordinates, where moves have their Euclidean length."""
    ridge: Array
    ambiguity: Ambiguity | None = None
    metric: Metric | None = None
    pilot_ridge: Array | None = None
    """The ridge with which a level is chosen, if tied or many columns call for a larger one."""

    @property
    def sample_metric(self) -> Metric | None:
        return self.metric

    def describe(self) -> str:
        row_count, column_count = self.sample.x.shape
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        return (
            f"Estimate the mean and covariance of {row_count:,} rows and {column_count:,} columns, "
            f"maximising the Gaussian likelihood{over}."
        )

    def compute_losses(self, point: Array) -> Array:
        losses: Array = compute_squared_distances(self.sample.x, point[None])[0]
        losses += self.compute_offsets(point[None])[0]
        return losses

    def compute_offsets(self, points: Array) -> Array:
        """Return, for each point, the part of the loss that is the same in every row."""
        whitenings = points[:, 1:]
        ridge_terms = np.vecdot(whitenings, whitenings) @ self.ridge
        return np.asarray(ridge_terms - 2 * np.linalg.slogdet(whitenings)[1])

    def make_pilot(self, trimming: Ambiguity) -> Self:
        ridge = self.ridge if self.pilot_ridge is None else self.pilot_ridge
        return replace(self, ridge=ridge).over(trimming)

    def check_ball(self, ball: TransportBall) -> None:
        if ball.bounds:
            raise SpecError("a covariance takes no bounds", "ambiguity.bounds", hint="remove them")

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float:
        multiplier, terms = self._solve_dual(ball.epsilon, point)
        offset = self.compute_offsets(point[None])[0]
        return float(multiplier * ball.epsilon**2 + self.row_mass @ terms + offset)

    def compute_ball_terms(self, ball: TransportBall, point: Array) -> Array:
        return self._solve_dual(ball.epsilon, point)[1]

    def _solve_dual(self, radius: float, point: Array) -> tuple[float, Array]:
        """Minimise γ·radius² + E Σₖ uₖ²·γωₖ/(γ − ωₖ) over γ > max ω. Return γ and the rows' terms.

        Here ω are the eigenvalues of Ω, and u the coordinates of x − μ along its eigenvectors.
        """
        eigenvectors, singular_values, _ = np.linalg.svd(point[1:])
        eigenvalues, x = singular_values**2, self.sample.x
        blocks = list(row_blocks(len(x), x.shape[1], max(1 << 16, 32 * x.shape[1])))

        def project(rows: slice) -> Array:
            return np.asarray(np.square((x[rows] - point[0]) @ eigenvectors))

        numerators = sum(self.row_mass[rows] @ project(rows) for rows in blocks) * eigenvalues**2
        gaps = eigenvalues[0] - eigenvalues
        lower = _MIN_RELATIVE_EXCESS * eigenvalues[0]
        upper = max(math.sqrt(np.sum(numerators)) / radius, lower)
        for _ in range(_BISECTION_STEPS):
            excess = math.sqrt(lower) * math.sqrt(upper)
            if np.sum(numerators / (gaps + excess) ** 2) > radius**2:
                lower = excess
            else:
                upper = excess
        multiplier = eigenvalues[0] + upper
        weights = multiplier * eigenvalues / (gaps + upper)
        return float(multiplier), np.concatenate([project(rows) @ weights for rows in blocks])

    def rounding(self, point: Array) -> float:
        """The objective is a logarithm, so its error is absolute. Collinearity magnifies it."""
        variances = np.square(np.linalg.inv(point[1:])).sum(axis=0)
        return float(1e-7 * len(point) + 1e-14 * variances @ np.square(point[1:]).sum(axis=1))
