"""Subsets of rows from which a concentration search starts."""

import numpy as np

from ambiset import Array, WeightedSample, compute_trimming_weights, mean_and_sd
from ambiset_plugins.losses.residual_scale import MAD_TO_SD


def find_central_rows(sample: WeightedSample, level: float, classes: Array | None) -> Array:
    """Return rows of kept fractions: all the rows, and those nearest to the median.

    Distance is measured in the features, the target (or within the class) and both. With many
    columns no random subset is likely to be free of outliers, but distant rows are found here.
    """
    x, mass = sample.x, sample.mass
    distances = [_compute_squared_distances(x, mass)]
    if classes is not None:
        distances.append(np.empty(len(x)))
        for members in (classes == label for label in np.unique(classes)):
            distances[1][members] = _compute_squared_distances(x[members], mass[members])
    elif sample.y is not None:
        distances.append(_compute_squared_distances(sample.y[:, None], mass))
    if len(distances) > 1:
        distances.append(distances[0] + distances[1])
    nearest = [
        compute_trimming_weights(np.array(distances), mass, fraction, classes)
        for fraction in sorted({level, max(level, 0.5)})
    ]
    return np.vstack([np.ones(len(x)), *nearest])


def _compute_squared_distances(x: Array, mass: Array) -> Array:
    """Return each row's squared distance from the median, in robust standard deviations."""
    middle = len(x) // 2
    deviations = np.abs(x - np.partition(x, middle, axis=0)[middle])
    scales = MAD_TO_SD * np.partition(deviations, middle, axis=0)[middle]
    if not scales.all():
        scales = np.where(scales > 0, scales, mean_and_sd(x, mass / mass.sum())[1])
    deviations /= np.where(scales > 0, scales, 1.0)
    return np.asarray(np.vecdot(deviations, deviations))


def draw_subsets(
    row_count: int, count: int, size: int, classes: Array | None, rng: np.random.Generator
) -> Array:
    """Return the indices of `count` subsets of `size` distinct rows, each with every class."""
    keys = rng.random((count, row_count), dtype=np.float32)
    labels = np.empty(0) if classes is None else np.unique(classes)
    for label in labels:
        keys[np.arange(count), rng.choice(np.flatnonzero(classes == label), count)] = -1.0
    size = min(max(size, len(labels)), row_count)
    return np.argpartition(keys, size - 1)[:, :size]


def draw_subset_masks(
    row_count: int, count: int, size: int, classes: Array | None, rng: np.random.Generator
) -> Array:
    """Return the subsets of `draw_subsets` as rows of kept fractions."""
    masks = np.zeros((count, row_count))
    np.put_along_axis(masks, draw_subsets(row_count, count, size, classes, rng), 1.0, axis=1)
    return masks


def draw_subsample(
    row_count: int, size: int, classes: Array | None, rng: np.random.Generator
) -> Array:
    """Return about `size` sorted row indices. A rare class gets up to a tenth of `size`."""
    if classes is None:
        return np.sort(rng.choice(row_count, size, replace=False))
    rows = []
    for members in (np.flatnonzero(classes == label) for label in np.unique(classes)):
        class_size = max(size * len(members) // row_count, size // 10)
        rows.append(rng.choice(members, min(class_size, len(members)), replace=False))
    return np.sort(np.concatenate(rows))
