"""The cross-entropy of several classes."""

import math
from typing import Literal

import numpy as np

from ambiset import Array, Loss


def compute_softmax(scores: Array) -> tuple[Array, Array]:
    """Return probabilities along the first axis, and the logarithm of their normaliser."""
    maximum = scores.max(axis=0)
    probabilities = np.exp(scores - maximum)
    total = probabilities.sum(axis=0)
    probabilities /= total
    return probabilities, maximum + np.log(total)


class Multinomial(Loss):
    """ln Σₖ exp(zₖ) − z_y, with a score zₖ for each class: multinomial logistic regression."""

    name = "multinomial"
    convex = True
    lipschitz = math.sqrt(2)
    curvature = 0.5

    @property
    def is_margin(self) -> bool:
        return True

    @property
    def target_kind(self) -> Literal["classes"]:
        return "classes"

    @property
    def has_derivative(self) -> bool:
        return True

    def compute_losses(self, target: Array, score: Array) -> Array:
        """`target` holds class indices, and `score` has a column for each class."""
        log_total = compute_softmax(np.ascontiguousarray(score.T))[1]
        return np.asarray(log_total - score[np.arange(len(score)), target.astype(int)])

    def compute_gradients(self, target: Array, score: Array) -> Array:
        return np.asarray(self.probability(score) - (target[:, None] == np.arange(score.shape[1])))

    def probability(self, score: Array) -> Array:
        return compute_softmax(np.ascontiguousarray(score.T))[0].T
