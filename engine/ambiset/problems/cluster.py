"""Cluster the rows around centres."""

from dataclasses import dataclass

import numpy as np

from ambiset.model.ambiguity import Ambiguity
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.problems.stochastic import StochasticProblem


def find_nearest_centers(x: Array, centers: Array) -> tuple[Array, Array]:
    """Return the index of each row's nearest centre, and the squared distance to it."""
    labels, distances = np.empty(len(x), dtype=np.intp), np.empty(len(x))
    half_norms = np.vecdot(centers, centers) / 2
    for rows in row_blocks(len(x), len(centers) + x.shape[1]):
        labels[rows] = (half_norms - x[rows] @ centers.T).argmin(axis=1)
        differences = x[rows] - centers[labels[rows]]
        distances[rows] = np.einsum("ij,ij->i", differences, differences)
    return labels, distances


@dataclass(frozen=True)
class ClusterProblem(StochasticProblem):
    """Minimise the risk of the squared distance to the nearest centre. A point's rows are centres.

    Over trimmings it is trimmed k-means (Cuesta-Albertos, Gordaliza and Matrán, 1997).
    """

    sample: WeightedSample
    """In the cost's coordinates."""
    cluster_count: int
    ambiguity: Ambiguity | None = None

    def describe(self) -> str:
        row_count, column_count = self.sample.x.shape
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        return (
            f"Cluster {row_count:,} rows and {column_count:,} columns, minimising the mean squared "
            f"distance to the nearest centre{over}."
        )

    def compute_losses(self, point: Array) -> Array:
        return find_nearest_centers(self.sample.x, point)[1]

    def rounding(self, point: Array) -> float:
        return float(1e-24 * np.square(point).sum())
