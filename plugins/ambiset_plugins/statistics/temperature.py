"""Calibration of the scores of several classes by one factor, allowing for wrong labels."""

import math

import numpy as np

from ambiset import Array
from ambiset_plugins.losses.multinomial import compute_softmax

_LOG_FACTOR_RANGE = -5.0, 3.0
_MAX_LABEL_NOISE = 0.5


def fit_inverse_temperature(
    scores: Array, classes: Array, mass: Array, effective_sample_size: float
) -> float:
    """Return the a of highest likelihood for P(k) = (1 − ε)·softmax(a·scores)ₖ + ε/K.

    The label noise ε is 0 unless it lowers the Bayesian information criterion. Labels are smoothed
    by one observation, so that separable classes give a finite factor.
    """
    from scipy.optimize import minimize

    class_count = scores.shape[1]
    indicators = np.equal.outer(np.arange(class_count), classes)
    targets = (effective_sample_size * indicators + 1 / class_count) / (effective_sample_size + 1)

    def compute_cross_entropy(parameters: Array) -> float:
        log_factor, noise = parameters
        probabilities = compute_softmax(math.exp(log_factor) * scores.T)[0]
        noisy = np.maximum((1 - noise) * probabilities + noise / class_count, 1e-300)
        return float(-(targets * np.log(noisy)).sum(axis=0) @ mass)

    noiseless, noisy = (
        minimize(compute_cross_entropy, [0.0, limit / 10], bounds=[_LOG_FACTOR_RANGE, (0, limit)])
        for limit in (0.0, _MAX_LABEL_NOISE)
    )
    min_gain = math.log(effective_sample_size) / (2 * effective_sample_size)
    return math.exp((noisy if noisy.fun < noiseless.fun - min_gain else noiseless).x[0])
