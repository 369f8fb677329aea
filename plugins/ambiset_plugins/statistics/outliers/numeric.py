"""Transform a numeric column so that its inliers are close to standard normal."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.outliers.cutoff import compute_quantile, find_inliers
from ambiset_plugins.statistics.outliers.ties import Ties

_ATOM_FRACTION = 0.5
_CONTINUOUS_ATOM_FRACTION = 0.2
_MIN_CONTINUOUS_VALUES = 30
_SECOND_ATOM_FRACTION = 0.9
_MIN_FITTED_SIZE = 8
_MIN_POSITIVE_FRACTION = 0.9
_MAX_LOG_DEVIATIONS = 5.5
"""In median absolute deviations: 3.7 normal s.d."""
_MIN_TAIL_FRACTION = 0.05
_MIN_TAIL_SIZE = 6
_MAX_GAP_STEPS = 3.01
_MAX_RELATIVE_GAP = 0.5
_PROBABILITIES = np.linspace(0.02, 0.98, 25)
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(p) for p in _PROBABILITIES])
_SHIFTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_SYMMETRIC_WIDTHS = (0.05, 0.2, 0.5)
_LINEAR_WIDTH = 1e6
_MAX_SCORE = 1e9
_MIN_BOUNDARY_RATIO = 20.0
_NEGATIVE_SCORE = -7.0


@dataclass(frozen=True)
class NumericColumn:
    """A value x has the score (asinh((x − origin)/width) − location)/scale.

    This is Johnson's S_U family, which includes the identity and the logarithm as limits, and is
    defined for zero and negative values too.
    """

    name: str
    atoms: list[float]
    """Values so common that they are treated as categories, such as the zeros of an amount."""
    origin: float
    width: float
    location: float
    scale: float
    is_nonnegative: bool = False
    """Whether the values end abruptly at 0, as counts do, so that a negative one is an error."""

    def standardize_values(self, values: Array) -> Array:
        """Return the scores of `values`: NaN where a value is missing or an atom."""
        scores = (np.arcsinh((values - self.origin) / self.width) - self.location) / self.scale
        if self.is_nonnegative:
            np.minimum(scores, _NEGATIVE_SCORE, out=scores, where=values < 0)
        for atom in self.atoms:
            scores[values == atom] = np.nan
        return np.asarray(scores.clip(-_MAX_SCORE, _MAX_SCORE, out=scores))


def fit_numeric_column(name: str, values: Array, counts: Array) -> NumericColumn:
    """Fit the transformation to the values that are neither missing, atoms nor outliers."""
    values, counts = values[~np.isnan(values)], counts[~np.isnan(values)]
    if not len(values):
        return NumericColumn(name, [], 0.0, 1.0, 0.0, 1.0)
    ties = Ties.from_values(values, counts)
    atoms = _find_atoms(values, counts, ties)
    is_nonnegative = _ends_at_zero(values, counts)
    is_free = ~np.isin(values, atoms)
    # Without enough other values, one step from the mode counts as two standard deviations.
    step = float(np.abs(values - ties.mode)[values != ties.mode].min(initial=np.inf))
    step = step if np.isfinite(step) else abs(ties.mode) / 10 or 1.0
    if counts[is_free].sum() < _MIN_FITTED_SIZE and atoms:
        return NumericColumn(name, atoms, ties.mode, step * _LINEAR_WIDTH, 0.0, 0.5 / _LINEAR_WIDTH)
    values, counts = values[is_free], counts[is_free]
    intervals = None if ties.offsets is None else values + ties.offsets[:, is_free]
    column = NumericColumn(name, atoms, 0.0, 1.0, 0.0, 1.0)
    is_inlier = _find_central_values(values, counts, intervals)
    if (is_positive := values > 0).mean() > _MIN_POSITIVE_FRACTION and intervals is None:
        is_inlier[is_positive] |= _find_lognormal_values(values[is_positive], counts[is_positive])
    is_inlier = _extend_over_common_values(values, counts, is_inlier)
    for is_last in (False, True):
        column = _fit_transformation(column, values[is_inlier], counts[is_inlier], ties, step)
        if not is_last:  # a heavy tail that the raw scale cut off is readmitted on the new scale
            standardize = replace(column, atoms=[]).standardize_values
            scored = None if intervals is None else standardize(intervals)
            is_inlier |= _find_central_values(standardize(values), counts, scored)
    return replace(column, is_nonnegative=is_nonnegative)


def _ends_at_zero(values: Array, counts: Array) -> bool:
    """Return whether far more values lie just above 0 than equally far below it."""
    is_negative = values < 0
    width = -values[is_negative].max() if is_negative.any() else 0.0
    near_count = counts @ ((values >= 0) & (values <= width))
    return bool(near_count >= _MIN_BOUNDARY_RATIO * max(counts[is_negative].sum(), 1.0))


def _find_atoms(values: Array, counts: Array, ties: Ties) -> list[float]:
    is_other = values != ties.mode
    if ties.modal_fraction < _CONTINUOUS_ATOM_FRACTION or counts.sum() < _MIN_FITTED_SIZE:
        return []
    if ties.modal_fraction < _ATOM_FRACTION - 1e-9:
        return [ties.mode] if len(np.unique(values)) >= _MIN_CONTINUOUS_VALUES else []
    if counts[is_other].sum() < _MIN_FITTED_SIZE:
        return [ties.mode]
    others = Ties.from_values(values[is_other], counts[is_other])
    return (
        [ties.mode, others.mode] if others.modal_fraction >= _SECOND_ATOM_FRACTION else [ties.mode]
    )


def _find_central_values(values: Array, counts: Array, intervals: Array | None) -> Array:
    upper = find_inliers(values, counts, intervals=intervals)
    lower = find_inliers(-values, counts, intervals=None if intervals is None else -intervals)
    return np.asarray(upper & lower)


def _find_lognormal_values(values: Array, counts: Array) -> Array:
    """Return a mask of the positive `values` whose logarithms are central.

    The tail rule alone can cut a small sample's tail, and the rest may then look symmetric.
    """
    logarithms = np.log(values)
    deviations = np.abs(logarithms - compute_quantile(logarithms, counts, 0.5))
    is_near = deviations <= _MAX_LOG_DEVIATIONS * compute_quantile(deviations, counts, 0.5)
    return np.asarray(is_near | _find_central_values(logarithms, counts, None))


def _extend_over_common_values(values: Array, counts: Array, is_inlier: Array) -> Array:
    """In a column of few values, extend the inliers over a large tail that follows without a gap.

    The tail rule mistakes each common value of such a column for a group of outliers.
    """
    distinct = np.unique(values)
    if not 2 < len(distinct) < _MIN_CONTINUOUS_VALUES or not is_inlier.any():
        return is_inlier
    median, extended = compute_quantile(values, counts, 0.5), is_inlier.copy()
    min_count = max(_MIN_TAIL_FRACTION * counts.sum(), _MIN_TAIL_SIZE)
    step = np.median(np.diff(distinct))
    for distances in (values - median, median - values):
        chain = np.unique(distances[distances >= distances[is_inlier].max()])
        max_gaps = np.maximum(_MAX_RELATIVE_GAP * chain, _MAX_GAP_STEPS * step)
        end = chain[np.argmax(np.diff(chain, append=np.inf) > max_gaps)]
        if counts @ (is_in_tail := (chain[0] < distances) & (distances <= end)) >= min_count:
            extended |= is_in_tail
    return extended


def _fit_transformation(
    column: NumericColumn, values: Array, counts: Array, ties: Ties, step: float
) -> NumericColumn:
    """Choose the candidate whose quantiles correlate best with the normal's, after a penalty."""
    order = np.argsort(values)
    cumulative = np.cumsum(counts[order])
    quantiles = values[order[np.searchsorted(cumulative, (_PROBABILITIES - 1e-9) * cumulative[-1])]]
    median = compute_quantile(values, counts, 0.5)
    if quantiles[0] == quantiles[-1]:
        width = step * _LINEAR_WIDTH
        return replace(column, origin=median, width=width, location=0.0, scale=0.5 / _LINEAR_WIDTH)
    origins, widths, penalties = np.transpose(_list_candidates(quantiles, median, values))
    transformed = np.arcsinh((quantiles - origins[:, None]) / widths[:, None])
    locations = transformed.mean(axis=1)
    transformed -= locations[:, None]
    covariances = transformed @ _NORMAL_QUANTILES
    scales = covariances / (_NORMAL_QUANTILES @ _NORMAL_QUANTILES)
    misfits = 1 - scales * covariances / np.vecdot(transformed, transformed)
    # A more flexible candidate has to win by a margin that covers both noise and rounding.
    best = np.argmin(misfits * (1 + penalties / 6) + penalties * (1 / cumulative[-1] + 5e-4))
    min_scale = ties.resolution / 2 / np.hypot(median - origins[best], widths[best])
    return replace(
        column,
        origin=float(origins[best]),
        width=float(widths[best]),
        location=float(locations[best]),
        scale=float(max(scales[best], min_scale)),
    )


def _list_candidates(
    quantiles: Array, median: float, values: Array
) -> list[tuple[float, float, float]]:
    """Return (origin, width, penalty): the identity, logarithms, and symmetric heavy tails."""
    span = quantiles[-1] - quantiles[0]
    candidates = [(median, _LINEAR_WIDTH * span, 0.0)]
    if values.min() > 0 or values.max() < 0:
        candidates.append((0.0, np.abs(quantiles).min() / 1000, 0.5))
    for end, sign in ((quantiles[0], -1), (quantiles[-1], 1)):
        for shift in np.multiply(_SHIFTS, abs(median - end) or span / 10):
            candidates.append((end + sign * shift, shift / 2, 3.0))
    candidates += [(median, width * span, 3.0) for width in _SYMMETRIC_WIDTHS]
    return candidates
