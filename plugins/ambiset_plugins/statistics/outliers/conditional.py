"""A normal distribution, conditioned on the cells that each row has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array, check_time_limit, row_blocks, weighted_gram


@dataclass(frozen=True)
class Conditional:
    """Rows of deviations from the mean, analysed under the precision matrix Ω."""

    deviations: Array
    """With each missing cell replaced by its conditional mean."""
    gradients: Array
    """Ω times `deviations`, which is 0 at the missing cells."""
    precisions: Array
    """The precision of each present cell given the row's others; infinite at the missing cells."""
    missing_covariance: Array
    """The weighted sum, over the rows, of the conditional covariance of their missing cells."""

    @classmethod
    def from_rows(cls, deviations: Array, precision: Array, weights: Array | None = None) -> Self:
        """Condition on the cells that are not NaN. `missing_covariance` needs `weights`."""
        is_missing = np.isnan(deviations)
        filled = np.where(is_missing, 0.0, deviations)
        gradients = filled @ precision
        precisions = np.tile(precision.diagonal(), (len(filled), 1))
        covariance = np.zeros(precision.shape)
        for rows, columns in _iter_missing_cells(is_missing):
            check_time_limit()
            pairs, cells = (columns[:, :, None], columns[:, None]), (rows[:, None], columns)
            inverses, couplings = np.linalg.inv(precision[pairs]), precision[columns]
            filled[cells] = -np.matvec(inverses, gradients[cells])
            gradients[rows] += np.vecmat(filled[cells], couplings)
            precisions[rows] -= np.einsum("imj,imj->ij", inverses @ couplings, couplings)
            if weights is not None:
                np.add.at(covariance, pairs, weights[rows, None, None] * inverses)
        precisions[is_missing | (precisions <= 0)] = np.inf
        return cls(filled, gradients, precisions, covariance)

    @property
    def squared_distances(self) -> Array:
        """The squared Mahalanobis distance of each row's present cells."""
        return np.asarray(np.einsum("ij,ij->i", self.deviations, self.gradients).clip(min=0.0))

    @property
    def residuals(self) -> Array:
        """Each cell's absolute standardised residual from its regression on the row's others."""
        return np.asarray(np.abs(self.gradients) / np.sqrt(self.precisions))


def _iter_missing_cells(is_missing: Array) -> Iterator[tuple[Array, Array]]:
    """Yield batches of rows with equally many missing cells, and the columns of those cells."""
    missing_counts = is_missing.sum(axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]):
        rows = np.flatnonzero(missing_counts == count)
        for batch in row_blocks(len(rows), count * is_missing.shape[1], 1 << 18):
            yield rows[batch], np.nonzero(is_missing[rows[batch]])[1].reshape(-1, count)


def run_em_step(
    x: Array, weights: Array, mean: Array, precision: Array, ridge: Array | float
) -> tuple[Array, Array]:
    """Return the mean and precision after one EM step on `x`, where NaN is a missing cell."""
    weights = weights / weights.sum()
    conditional = Conditional.from_rows(x - mean, precision, weights)
    shift = weights @ conditional.deviations
    covariance = weighted_gram(conditional.deviations - shift, weights)
    covariance += conditional.missing_covariance + ridge * np.eye(len(mean))
    return mean + shift, np.linalg.inv(covariance)
