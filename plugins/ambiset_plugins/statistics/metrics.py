"""Weighted accuracy metrics of predictions. A metric that the rows cannot define is None."""

import math

import numpy as np

from ambiset import Array, Loss, weighted_median

Metrics = dict[str, float | None]

_SCORE_SEARCH_RANGE = 40.0
"""In log-odds or on a log link, the largest distance of a constant score from its start."""


def compute_regression_metrics(target: Array, prediction: Array, mass: Array) -> Metrics:
    residuals, deviations = target - prediction, target - np.average(target, weights=mass)
    mean_square = float(np.average(residuals**2, weights=mass))
    variance = float(np.average(deviations**2, weights=mass))
    return {
        "rmse": math.sqrt(mean_square),
        "mae": float(np.average(np.abs(residuals), weights=mass)),
        "r2": 1 - mean_square / variance if variance and np.ptp(target) else None,
    }


def compute_binary_metrics(
    is_positive: Array, is_predicted_positive: Array, scores: Array, mass: Array
) -> Metrics:
    return {
        "accuracy": _compute_rate(is_positive == is_predicted_positive, mass),
        "precision": _compute_rate(is_positive, mass * is_predicted_positive),
        "recall": _compute_rate(is_predicted_positive, mass * is_positive),
        "auc": _compute_auc(is_positive, scores, mass),
    }


def compute_multiclass_metrics(classes: Array, predicted: Array, mass: Array) -> Metrics:
    """Return the accuracy, and the mean recall of the classes that occur."""
    is_correct, codes = classes == predicted, np.unique_inverse(classes).inverse_indices
    recalls = np.bincount(codes, mass * is_correct) / np.bincount(codes, mass)
    return {"accuracy": _compute_rate(is_correct, mass), "balanced_accuracy": float(recalls.mean())}


def _compute_rate(is_true: Array, mass: Array) -> float | None:
    return float(np.average(is_true, weights=mass)) if mass.any() else None


def _compute_auc(is_positive: Array, scores: Array, mass: Array) -> float | None:
    """Return the probability that a positive row outscores a negative one. A tie counts half."""
    ranks = np.unique_inverse(scores).inverse_indices
    positive, negative = (np.bincount(ranks, mass * side) for side in (is_positive, ~is_positive))
    if not (positive.any() and negative.any()):
        return None
    mass_below = np.cumsum(negative) - negative / 2
    return min(float(np.average(mass_below, weights=positive) / negative.sum()), 1.0)


def fit_constant_score(loss: Loss, target: Array, mass: Array, offset: Array | float) -> float:
    """Return the c that minimises Σ massᵢ·ℓ(targetᵢ, c + offsetᵢ).

    It is a root of the derivative. A loss without one gets the median target or the majority class.
    """
    from scipy.optimize import brentq

    def compute_derivative(constant: float) -> float:
        return float(mass @ loss.compute_gradients(target, np.zeros(len(mass)) + constant + offset))

    if not loss.has_derivative:
        return weighted_median(target, mass) or -1.0 * loss.is_margin
    low, high = float(target.min()), float(target.max())
    if not loss.is_residual:
        low, high = -_SCORE_SEARCH_RANGE, _SCORE_SEARCH_RANGE
    if compute_derivative(low) >= 0:
        return low
    if compute_derivative(high) < 0:
        return high
    return float(brentq(compute_derivative, low, high, xtol=1e-14 * (high - low), maxiter=500))
