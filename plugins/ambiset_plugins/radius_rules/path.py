"""The radii that cross-validation tries by default, in the units of the problem's own data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ambiset import Array, Design, Metric, StochasticProblem, mean_and_sd
from ambiset.problems.covariance import CovarianceProblem
from ambiset.problems.fit import LinearModelProblem

_RADIUS_RATIO = 1.8
_MAX_COVARIANCE_FLOOR = 1.2
"""In standard deviations of a column."""
_MAX_STEP_COUNT = 24
_NOISE_TO_SMALLEST = 20.0
_NOISE_TO_SMALLEST_FOR_CLASSES = 6.0
"""From order 2 up: at smaller radii, separable classes only become overconfident."""


@dataclass(frozen=True)
class RadiusPath:
    radii: list[float]
    """In decreasing order."""
    floor: float = 0.0
    """A radius below this is chosen only if every radius from it up is significantly worse."""
    start: float = math.inf
    """Without a floor, the search descends from below this radius before it ascends."""


def build_transport_path(
    problem: StochasticProblem, training: Sequence[StochasticProblem], metric: Metric
) -> RadiusPath:
    """Return radii from one that hides the data's signal to one far below its sampling noise.

    The noise is the standard error of a column's mean, as a distance. A decision's held-out risk
    says little about radii below the median noise, which is therefore its `floor`.
    """
    sample = problem.sample
    deviations = compute_deviations(sample.x, sample.mass)
    signals, depth, target_distances = [deviations], _NOISE_TO_SMALLEST, []
    if isinstance(problem, LinearModelProblem):
        design = problem.design
        deviations = deviations if design.has_intercept else np.ones(len(deviations))
        fits = [each for each in training or [problem] if isinstance(each, LinearModelProblem)]
        signals = [signal for each in fits for signal in _compute_signals(each)]
        target_distances = _measure_target(design, sample.effective_size)
        if problem.classes is not None and metric.order >= 2:
            depth = _NOISE_TO_SMALLEST_FOR_CLASSES
    noise = deviations / math.sqrt(sample.effective_size)
    column_noise = (noise / metric.scales)[metric.movable & (deviations > 0)]
    lengths = [_compute_length(move, metric) for move in [*signals, noise]]
    largest = 1.2 * max(*lengths, *target_distances) or 1.0
    smallest = min(largest, lengths[-1] or largest, *column_noise, *target_distances) / depth
    step_count = min(_MAX_STEP_COUNT, math.ceil(math.log(largest / smallest, _RADIUS_RATIO) + 0.01))
    radii = np.geomspace(largest, smallest, step_count + 1)
    if not len(column_noise):
        return RadiusPath(radii.tolist())
    if isinstance(problem, LinearModelProblem):
        # Under the maximum norm, the noise is the largest of the columns' errors.
        factor = math.sqrt(2 * math.log(2 * len(noise))) if metric.cost.lp_norm == math.inf else 1
        return RadiusPath(radii.tolist(), start=factor * lengths[-1])
    if isinstance(problem, CovarianceProblem):
        # With few rows, a direction can be constant in every fold by chance.
        size = sample.effective_size
        limit = min(2 * (len(noise) / size) ** 1.5, _MAX_COVARIANCE_FLOOR)
        limit *= math.sqrt(size) * np.median(column_noise)
        return RadiusPath(radii[radii >= min(limit, largest)].tolist())
    # The floor is on the path, so that similar samples give similar radii.
    median_noise = float(np.median(column_noise))
    nearest = int(np.abs(np.log(radii / median_noise)).argmin())
    radii *= median_noise / radii[nearest]
    return RadiusPath(radii.tolist(), float(radii[nearest]))


def compute_deviations(x: Array, mass: Array) -> Array:
    """Return each column's s.d., for a dense matrix or a sparse one of standardised columns."""
    if isinstance(x, np.ndarray):
        return mean_and_sd(x, mass)[1]
    return np.sqrt(np.maximum(mass @ (x * x) - (mass @ x) ** 2, 0.0))


def _compute_signals(problem: LinearModelProblem) -> Array:
    """Return Cov(x, y) / E|y − ȳ| as a row: for two classes, half the difference of their means.

    With a score for each class, there is a row for each class against the rest.
    """
    design, targets = problem.design, problem.design.y[None]
    if problem.loss.target_kind == "classes":
        targets = 1.0 * (targets == np.unique(targets)[:, None])
    if design.has_intercept:
        targets = targets - (targets @ design.mass)[:, None]
    covariances = design.products(design.mass * targets)[:, : design.width]
    return np.asarray(covariances / np.maximum(np.abs(targets) @ design.mass, 1e-300)[:, None])


def _measure_target(design: Design, size: float) -> list[float]:
    """Return the distances that move the target by its spread and by its noise, if it can move."""
    if math.isfinite(price := design.flip_price):
        return [(price * fraction) ** (1 / design.metric.order) for fraction in (0.5, 0.5 / size)]
    deviation = float(mean_and_sd(design.y[:, None], design.mass)[1][0])
    if not (design.label_reach and deviation):
        return []
    return [deviation / design.label_reach, deviation / design.label_reach / math.sqrt(size)]


def _compute_length(move: Array, metric: Metric) -> float:
    return float(metric.cost.length(metric.embed(move * metric.movable))) if len(move) else 0.0
