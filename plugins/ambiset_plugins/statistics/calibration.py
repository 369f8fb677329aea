"""Calibration of a classifier's scores, from labels of which some may be wrong."""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, weighted_median
from ambiset_plugins.losses.residual_scale import MAD_TO_SD

_MAX_SCORE_DEVIATION = 4.0
"""In robust s.d. from the nearer class's median score."""
_MAX_LABEL_NOISE = 0.4
_MAX_ITERATIONS = 100
_MAX_STEP_HALVINGS = 30
_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Calibration:
    """The log-odds that a row's correct class is positive are `slope * score + intercept`."""

    slope: float
    intercept: float
    label_noise: float
    """The estimated probability that a training label is flipped."""


def fit_calibration(
    scores: Array, y: Array, mass: Array, effective_sample_size: float
) -> Calibration:
    """Fit P(y = 1 | score) = ε + (1 − 2ε)·σ(slope·score + intercept) by maximum likelihood.

    `y` is ±1. The label noise ε is 0 unless it lowers the Bayesian information criterion. Rows
    whose scores are outliers for both classes are excluded, which does not bias P(y | score).
    Targets are smoothed as in Platt (1999), so that separable classes give a finite slope.
    """
    is_included = _find_typical_scores(scores, y, mass)
    scores, is_positive = scores[is_included], y[is_included] > 0
    counts = effective_sample_size * mass[is_included]
    positive_count, negative_count = counts[is_positive].sum(), counts[~is_positive].sum()
    targets = np.where(is_positive, 1 - 1 / (positive_count + 2), 1 / (negative_count + 2))
    base_log_odds = math.log((positive_count + 1) / (negative_count + 1))
    if np.ptp(scores) <= 1e-12 * np.abs(scores).max():
        return Calibration(0.0, base_log_odds, 0.0)
    center = np.average(scores, weights=counts)
    scale = math.sqrt(np.average((scores - center) ** 2, weights=counts))
    likelihood = _Likelihood((scores - center) / scale, targets, counts)
    noiseless = likelihood.find_maximum(np.array([0.0, base_log_odds, 0.0]), parameter_count=2)
    noisy = likelihood.find_maximum(noiseless * [1.5, 1.5, 0.0] + [0, 0, 0.05], parameter_count=3)
    statistic = 2 * (likelihood.compute_value(noisy) - likelihood.compute_value(noiseless))
    slope, intercept, noise = noisy if statistic > math.log(counts.sum() + 2) else noiseless
    return Calibration(
        float(slope / scale), float(intercept - slope * center / scale), float(noise)
    )


def _find_typical_scores(scores: Array, y: Array, mass: Array) -> Array:
    """Return a mask of the scores that lie between the classes or near either one."""
    limits = []
    for members in (y > 0, y < 0):
        if members.any():
            median = weighted_median(scores[members], mass[members])
            deviations = np.abs(scores[members] - median)
            scale = MAD_TO_SD * weighted_median(deviations, mass[members]) or np.inf
            limits += [median - _MAX_SCORE_DEVIATION * scale, median + _MAX_SCORE_DEVIATION * scale]
    return np.asarray((scores >= min(limits)) & (scores <= max(limits)))


@dataclass(frozen=True)
class _Likelihood:
    """The log-likelihood of the parameters (slope, intercept, ε)."""

    scores: Array
    targets: Array
    counts: Array

    def _compute_probabilities(self, parameters: Array) -> tuple[Array, Array]:
        """Return the probabilities that the correct class, and the label, are positive."""
        slope, intercept, noise = parameters
        correct = (1 + np.tanh((slope * self.scores + intercept) / 2)) / 2
        return correct, np.clip(noise + (1 - 2 * noise) * correct, 1e-14, 1 - 1e-14)

    def compute_value(self, parameters: Array) -> float:
        labelled = self._compute_probabilities(parameters)[1]
        terms = self.targets * np.log(labelled) + (1 - self.targets) * np.log1p(-labelled)
        return float(self.counts @ terms)

    def find_maximum(self, parameters: Array, parameter_count: int) -> Array:
        """Run Fisher scoring with step halving on the first `parameter_count` parameters."""
        value = self.compute_value(parameters)
        for _ in range(_MAX_ITERATIONS):
            correct, labelled = self._compute_probabilities(parameters)
            derivative = (1 - 2 * parameters[2]) * correct * (1 - correct)
            jacobian = np.array([derivative * self.scores, derivative, 1 - 2 * correct])
            jacobian = jacobian[:parameter_count]
            weighted = jacobian * (self.counts / (labelled * (1 - labelled)))
            step = np.zeros(3)
            step[:parameter_count] = np.linalg.lstsq(
                weighted @ jacobian.T, weighted @ (self.targets - labelled)
            )[0]
            for halving in range(_MAX_STEP_HALVINGS):
                trial = parameters + step / 2**halving
                trial[2] = np.clip(trial[2], 0.0, _MAX_LABEL_NOISE)
                if (gain := self.compute_value(trial) - value) >= 0:
                    parameters, value = trial, value + gain
                    break
            if gain <= _TOLERANCE * abs(value):
                break
        return parameters
