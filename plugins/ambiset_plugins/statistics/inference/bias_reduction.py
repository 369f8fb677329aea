"""Remove the bias of order 1/n from the estimate of a generalised linear model.

Let q be a row's leverage over w, v the variance of its fitted score, and t the derivative of w.
Adding u = v·(κw − t/2) to each g cancels the bias (Cox and Snell, 1968), where κ is the slope of w
on g at a fixed score: 0 for a canonical link. If the model's variance is right, v = q, and the
adjusted equations are those of Firth (1993).
"""

from dataclasses import replace

import numpy as np

from ambiset import Array, Design, Loss, check_time_limit
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.sampling import compute_squared_norms
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from ambiset_plugins.statistics.inference.score import Score

_SCORE_STEP = 1e-2
_MAX_ITERATIONS = 30
_MAX_STEP_HALVINGS = 30
_STEP_TOLERANCE = 0.05
"""In standard errors."""


def is_generalized_linear(loss: Loss) -> bool:
    """Return whether `loss` is a deviance, or a classifier's negative log-likelihood."""
    return loss.probability(np.zeros(1)) is not None if loss.is_margin else not loss.is_residual


def compute_adjustments(
    design: Design, loss: Loss, beta: Array, q: Array, variances: Array
) -> tuple[Array, Array]:
    """Return each row's u, and its derivative in the row's score at a fixed ratio v/q."""
    y, scores = design.y, design.compute_scores(beta)
    g = loss.compute_gradients(y, scores)
    below, w, above = (loss.compute_hessians(y, scores + k * _SCORE_STEP) for k in (-1, 0, 1))
    t, t_derivative = (above - below) / (2 * _SCORE_STEP), (above + below - 2 * w) / _SCORE_STEP**2
    reference = np.ones(len(y)) if loss.is_margin else loss.compute_predictions(scores)
    deviations = w - loss.compute_hessians(reference, scores)
    kappa = design.mass @ (deviations * g) / (design.mass @ g**2 or 1.0)
    # The expansion fails once a score's variance exceeds both 1 and its model-based value.
    variances = np.minimum(variances, np.maximum(q, 1.0))
    adjustments = variances * (kappa * w - t / 2)
    return adjustments, variances * (kappa * t - t_derivative / 2) - adjustments * t * q


def reduce_bias(
    design: Design, loss: Loss, beta: Array, score: Score, sandwich: Sandwich
) -> tuple[Array, Score]:
    """Solve the adjusted equations from the minimiser `beta`. Return the root and their score."""
    x, mass, scheme = score.x, score.mass, sandwich.scheme
    dispersions = sandwich.compute_row_dispersions()
    for _ in range(_MAX_ITERATIONS):
        check_time_limit()
        q = scheme.observation_mass * compute_squared_norms(x, compute_inverse_root(score.hessian))
        adjustments, derivatives = compute_adjustments(design, loss, beta, q, dispersions * q)
        gradients = score.gradients + adjustments
        curvatures = np.maximum(score.curvatures + derivatives, score.curvatures / 2)
        adjusted = replace(score, gradients=gradients, curvatures=curvatures, responses=curvatures)
        root = compute_inverse_root(adjusted.hessian)
        step = -root @ ((mass * gradients) @ x @ root)
        weights = mass * curvatures
        mean_variance = weights @ (dispersions * q) / len(beta)
        if weights @ (x @ step) ** 2 <= _STEP_TOLERANCE**2 * mean_variance:
            return beta + step, adjusted
        beta = beta + _shorten_step(design, loss, beta, adjustments, step)
        score = Score.from_design(design, loss, beta)
    return beta, adjusted


def _shorten_step(
    design: Design, loss: Loss, beta: Array, adjustments: Array, step: Array
) -> Array:
    """Halve `step` until it lowers the mean of the loss plus `adjustments` times the score."""

    def compute_objective(point: Array) -> float:
        scores = design.compute_scores(point)
        with np.errstate(all="ignore"):
            losses = loss.compute_losses(design.y, scores)
        return float(design.mass @ (losses + adjustments * scores))

    objective = compute_objective(beta)
    for _ in range(_MAX_STEP_HALVINGS):
        if compute_objective(beta + step) <= objective:
            break
        step = step / 2
    return step
