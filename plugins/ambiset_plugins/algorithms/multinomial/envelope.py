"""The worst move of a row under the multinomial loss, at order 2 and norm 2.

For scores z, class y, and r = q − e_y, a row's term in the dual is the maximum over probability
vectors q of

    q·z − z_y + entropy(q) + rᵀMr,        M = WWᵀ/4ν,

where row k of W is class k's slopes in the cost's coordinates times the radius, and ν is the
multiplier of the budget. It is concave in q if the centred M has norm at most 1. Otherwise it can
have several local maxima, which are searched from each vertex of the simplex.

The class is the first axis of every array here.
"""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.losses.multinomial import compute_softmax


@dataclass(frozen=True)
class RowMaxima:
    """Candidates for each row's maximum. The last two axes index the candidate and the row."""

    values: Array
    probabilities: Array
    residuals: Array

    def select_best(self) -> RowMaxima:
        """Return only the largest candidate of each row."""
        if len(self.values) == 1:
            return self
        index = self.values.argmax(axis=0)[None], np.arange(self.values.shape[1])
        return RowMaxima(
            self.values[index], self.probabilities[:, *index], self.residuals[:, *index]
        )


def compute_centered_norm(coupling: Array) -> float:
    """Return the spectral norm of M on vectors that sum to 0."""
    centering = np.eye(len(coupling)) - 1 / len(coupling)
    return float(np.linalg.eigvalsh(centering @ coupling @ centering)[-1])


def find_row_maxima(
    scores: Array,
    indicators: Array,
    coupling: Array | None,
    start: RowMaxima | None = None,
    lists_all: bool = False,
) -> RowMaxima:
    """Return each row's maximum, for the one-hot classes `indicators` and M as `coupling`.

    Without `coupling`, rows do not move. `start` holds the maxima of a nearby problem. With
    `lists_all` there is a candidate for each class: the local maximum at which that class is the
    most probable, or else its vertex. So a row's candidates change little when a maximum vanishes.
    """
    if coupling is None:
        probabilities, log_total = compute_softmax(scores)
        losses = log_total - np.einsum("kn,kn->n", scores, indicators)
        return _wrap_maxima(probabilities, losses, indicators)
    from ambiset_plugins.algorithms.multinomial.ascent import ascend_to_maxima

    check_time_limit()
    class_count, rows = len(scores), np.arange(scores.shape[1])
    if is_concave := (norm := compute_centered_norm(coupling)) <= 1:
        residuals = start.select_best().residuals[:, 0].copy() if start else 0 * scores
        probabilities, values = ascend_to_maxima(scores, indicators, coupling, residuals, norm)
        if not lists_all:
            return _wrap_maxima(probabilities, values, indicators)
    all_values = scores + coupling.diagonal()[:, None] - 2 * coupling @ indicators
    all_values -= np.einsum("kn,kn->n", all_values, indicators)
    if not is_concave:
        # Start from each vertex whose term is within twice the largest entropy of the best.
        starts, rows = np.nonzero(all_values >= all_values.max(axis=0) - 2 * math.log(class_count))
        residuals = np.eye(class_count).take(starts, axis=1) - indicators.take(rows, axis=1)
        probabilities, values = ascend_to_maxima(
            scores.take(rows, axis=1), indicators.take(rows, axis=1), coupling, residuals, norm
        )
    all_probabilities = np.repeat(np.eye(class_count)[:, :, None], scores.shape[1], axis=2)
    classes = probabilities.argmax(axis=0)
    np.maximum.at(all_values, (classes, rows), values)
    is_best = all_values[classes, rows] == values
    all_probabilities[:, classes[is_best], rows[is_best]] = probabilities[:, is_best]
    maxima = RowMaxima(all_values, all_probabilities, all_probabilities - indicators[:, None])
    return maxima if lists_all else maxima.select_best()


def _wrap_maxima(probabilities: Array, values: Array, indicators: Array) -> RowMaxima:
    return RowMaxima(values[None], probabilities[:, None], (probabilities - indicators)[:, None])


def compute_covariances(probabilities: Array) -> Array:
    """Return diag(q) − qqᵀ, with the row as the first axis."""
    rows = probabilities.T[:, :, None]
    return np.asarray(rows * (np.eye(len(probabilities)) - probabilities.T[:, None, :]))
