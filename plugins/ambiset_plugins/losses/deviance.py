"""The unit deviances of generalised linear models with a log link: the mean is μ = exp(z)."""

from typing import Any

import numpy as np

from ambiset import Array, ScoreLoss

_MAX_EXPONENT = 600.0
"""Keeps the loss of an extreme score finite, so that it can still be ranked and summed."""


def _compute_exp(exponent: Array) -> Array:
    return np.asarray(np.exp(np.minimum(exponent, _MAX_EXPONENT)))


def _compute_exp_remainder(exponent: Array) -> Array:
    """Return exp(t) − 1 − t."""
    exponent = np.minimum(exponent, _MAX_EXPONENT)
    return np.asarray(np.expm1(exponent) - exponent)


class _LogLinkLoss(ScoreLoss):
    convex = True

    def compute_predictions(self, score: Array) -> Array:
        return _compute_exp(score)

    def compute_link(self, prediction: Array) -> Array:
        return np.asarray(np.log(prediction))


class Poisson(_LogLinkLoss):
    """2(y·ln(y/μ) − y + μ) with μ = exp(z), for counts and rates."""

    name = "poisson"
    target_domain = "a target >= 0"

    def is_valid_target(self, target: Array) -> Array:
        return np.asarray(target >= 0)

    def compute_losses(self, target: Array, score: Array) -> Array:
        is_positive = target > 0
        log_ratio = score - np.log(np.where(is_positive, target, 1.0))
        return 2 * np.where(
            is_positive, target * _compute_exp_remainder(log_ratio), _compute_exp(score)
        )

    def compute_gradients(self, target: Array, score: Array) -> Array:
        return np.asarray(2 * (_compute_exp(score) - target))

    def compute_hessians(self, target: Array, score: Array) -> Array:
        return np.asarray(2 * _compute_exp(score) + 0 * target)

    def build_expression(self, target: Array, score: Any) -> Any:
        import cvxpy as cp

        # In units of the mean target, the exponential cone is well scaled.
        unit = float(target.mean()) or 1.0
        constant = target * (np.log(np.where(target > 0, target, 1.0)) - 1)
        return 2 * (unit * cp.exp(score - np.log(unit)) - cp.multiply(target, score) + constant)


class Gamma(_LogLinkLoss):
    """2(y/μ − 1 − ln(y/μ)) with μ = exp(z), for positive amounts with constant relative noise."""

    name = "gamma"
    target_domain = "a target > 0"

    def is_valid_target(self, target: Array) -> Array:
        return np.asarray(target > 0)

    def compute_losses(self, target: Array, score: Array) -> Array:
        return 2 * _compute_exp_remainder(np.log(target) - score)

    def compute_gradients(self, target: Array, score: Array) -> Array:
        return 2 - self.compute_hessians(target, score)

    def compute_hessians(self, target: Array, score: Array) -> Array:
        return 2 * _compute_exp(np.log(target) - score)

    def build_expression(self, target: Array, score: Any) -> Any:
        import cvxpy as cp

        log_ratio = np.log(target) - score
        return 2 * (cp.exp(log_ratio) - 1 - log_ratio)
