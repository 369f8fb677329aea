"""Trimming: discard a fraction of the mass, starting from the highest scores."""

import numpy as np

from ambiset.numerics.arrays import Array

MASS_TOLERANCE = 4e-15
"""Relative rounding error of a sum of masses: 0.29 of 100 rows evaluates to 28.999... rows."""

_FRACTION_TOLERANCE = 1e-9


def compute_trimming_threshold(scores: Array, mass: Array, level: float) -> Array:
    """Return the largest score that is kept at `level`: the quantile at 1 − level.

    Rows lie along the last axis of `scores`, which the result lacks.
    """
    if (mass == mass[0]).all():
        index = int((1 - level) * len(mass) * (1 - MASS_TOLERANCE))
        return np.partition(scores, index)[..., index]
    order = np.argsort(scores)
    # Extended precision keeps the error of the cumulative sum below MASS_TOLERANCE.
    cumulative = np.cumsum(mass[order], axis=-1, dtype=np.longdouble)
    kept_mass = cumulative[..., -1:] * (1 - level) * (1 - MASS_TOLERANCE)
    indices = (cumulative[..., :-1] < kept_mass).sum(axis=-1, keepdims=True)
    return np.take_along_axis(scores, np.take_along_axis(order, indices, -1), -1)[..., 0]


def compute_trimming_weights(
    scores: Array, mass: Array, level: float, classes: Array | None = None
) -> Array:
    """Return the fraction of each row that is kept when `level` of the mass is trimmed.

    Rows lie along the last axis of `scores`. With `classes`, each class is trimmed separately.
    Rows tied at the threshold keep equal fractions, so the result depends neither on their order
    nor on whether they were merged into counts.
    """
    if classes is not None:
        kept = np.empty(scores.shape)
        for members in (classes == label for label in np.unique(classes)):
            kept[..., members] = compute_trimming_weights(
                scores[..., members], mass[members], level
            )
        return kept
    if not level:
        return np.ones(scores.shape)
    threshold = compute_trimming_threshold(scores, mass, level)[..., None]
    kept = (scores <= threshold).astype(float)
    excess = np.ravel(kept @ mass - (1 - level) * mass.sum())
    if (excess < _FRACTION_TOLERANCE * mass.min()).all():  # no row is split
        return kept
    tied_cells = np.flatnonzero(scores == threshold)
    indices, rows = np.divmod(tied_cells, len(mass))
    fractions = 1 - excess[indices] / np.bincount(indices, mass[rows])[indices]
    kept.put(tied_cells, np.where(fractions > 1 - _FRACTION_TOLERANCE, 1, np.maximum(fractions, 0)))
    return kept


def compute_trimmed_mean(values: Array, mass: Array, level: float) -> float:
    """Return the minimum mean of `values` over the trimmings of `mass`, which sums to 1."""
    if not level:
        return float(mass @ values)
    threshold = compute_trimming_threshold(values, mass, level)
    return float(threshold + mass @ np.minimum(values - threshold, 0) / (1 - level))


def compute_tail_weights(
    losses: Array, mass: Array, tail: float, classes: Array | None = None
) -> Array:
    """Return the distribution of the fraction `tail` of the mass that has the highest losses."""
    weights = mass * compute_trimming_weights(-losses, mass, 1 - tail, classes)
    return np.asarray(weights / weights.sum())


def is_trimmed(kept: Array) -> Array:
    """Return which rows are reported as trimmed: those that keep less than half their mass."""
    return np.asarray(kept < 0.5 - _FRACTION_TOLERANCE)
