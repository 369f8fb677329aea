"""The studentised score test of a linear model's coefficients.

The covariance comes from the residuals of the unrestricted fit, so that a false hypothesis does not
inflate it. One Newton step approximates that fit, and exists for separable classes too. For
independent rows the covariance is shrunk toward the model-based one, by the weight of Ledoit and
Wolf (2004), but never to a smaller trace.
"""

from dataclasses import replace

import numpy as np

from ambiset import Array
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.bias_reduction import (
    compute_adjustments,
    is_generalized_linear,
)
from ambiset_plugins.statistics.inference.coefficient_hypothesis import CoefficientHypothesis
from ambiset_plugins.statistics.inference.sampling import (
    Blocks,
    SamplingScheme,
    compute_squared_norms,
)
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from ambiset_plugins.statistics.inference.score_test import (
    HotellingDistribution,
    compute_squared_distance,
    run_score_test,
)

_MAX_GROWTH = 1.25
"""Newton's step fails if it multiplies the mean of g² by more, as it does far from the optimum."""


def run_coefficient_test(
    hypothesis: CoefficientHypothesis, scheme: SamplingScheme
) -> tuple[float, HotellingDistribution]:
    """Return T² and its null distribution. `hypothesis` is fitted, with no `mean_gradient`."""
    score, basis = hypothesis.score, hypothesis.tested_basis
    if hypothesis.loss.is_residual:  # the model-based variance of g is constant
        score = replace(score, curvatures=np.ones(len(score.mass)))
    x, mass, root = score.x, score.mass, compute_inverse_root(score.hessian)
    residual_count = scheme.effective_size - root.shape[1]
    basis = basis @ compute_inverse_root(basis.T @ score.hessian @ basis)
    dimension = basis.shape[1]
    if hypothesis.loss.is_residual or hypothesis.loss.is_margin:
        step = root @ ((mass * score.gradients) @ x @ root)
        residuals = score.gradients - score.curvatures * (x @ step)
    else:  # under a log link one step falls far short
        unrestricted = replace(hypothesis, is_given=np.zeros_like(hypothesis.is_given))
        residuals = unrestricted.fit_free_smooth().score.gradients
    is_too_small = residual_count < 0.5 or scheme.unit_count < dimension + 1.5
    diverges = not dimension or mass @ residuals**2 > _MAX_GROWTH * (mass @ score.gradients**2)
    if is_too_small or diverges:  # estimate the covariance under the hypothesis
        linear = hypothesis.linearize_hypothesis()
        return run_score_test(linear.influences, scheme, linear.nuisance_count)
    sandwich = Sandwich(x, residuals, score.curvatures, score.hessian, scheme)
    mean = (mass * (score.gradients + _adjust_for_free(hypothesis, sandwich))) @ x @ basis
    covariance = basis.T @ sandwich.blocks.covariance @ basis
    freedom = _estimate_degrees_of_freedom(sandwich, basis, covariance)
    if scheme.is_independent and sandwich.dispersion:
        covariance, weight = _shrink_to_model(sandwich, basis, covariance)
        modeled_freedom = residual_count * (dimension + 1) / 2
        freedom = 1 / (weight / min(freedom, residual_count) + (1 - weight) / modeled_freedom)
    null = HotellingDistribution(dimension, max(freedom, dimension))
    return compute_squared_distance(mean, covariance), null


def _adjust_for_free(hypothesis: CoefficientHypothesis, sandwich: Sandwich) -> Array | float:
    """Return the change of each g that cancels the bias from fitting the free coefficients."""
    if not is_generalized_linear(hypothesis.loss):
        return 0.0
    restricted = replace(sandwich, directions=hypothesis.free)
    q = sandwich.scheme.observation_mass * compute_squared_norms(sandwich.x, restricted.whitening)
    variances = q * sandwich.compute_row_dispersions()
    return compute_adjustments(hypothesis.design, hypothesis.loss, hypothesis.beta, q, variances)[0]


def _estimate_degrees_of_freedom(sandwich: Sandwich, basis: Array, covariance: Array) -> float:
    """Return the number of normal blocks that have the same fourth moments as the sandwich's."""
    blocks, root = sandwich.blocks, compute_inverse_root(covariance)
    if sandwich.scheme.is_series or not root.size:
        return blocks.degrees_of_freedom
    rank = root.shape[1]
    return min(rank * (rank + 2) / blocks.sum_fourth_powers(basis @ root), blocks.count - 1)


def _shrink_to_model(sandwich: Sandwich, basis: Array, covariance: Array) -> tuple[Array, float]:
    """Return the shrunk covariance, and its share of the sandwich's sampling variance."""
    scheme, dimension = sandwich.scheme, len(covariance)
    weights = scheme.mass * scheme.observation_mass * sandwich.dispersion * sandwich.curvatures
    blocks = Blocks(sandwich.x, weights, scheme.effective_size, scheme.multiplicities)
    modeled = basis.T @ blocks.covariance @ basis
    root = compute_inverse_root(modeled)
    ratios = root.T @ covariance @ root
    noise = blocks.sum_fourth_powers(basis @ root) - dimension / blocks.count
    noise *= sandwich.dispersion_noise
    distance = np.square(ratios - np.eye(len(ratios))).sum()
    weight = 1 - max(noise, 0.0) / distance if distance > max(noise, 0.0) else 0.0
    shrunk, trace = modeled + weight * (covariance - modeled), float(ratios.trace()) / dimension
    if trace <= 1:
        return shrunk, weight**2
    trace_share = 2 / (dimension * (dimension + 1))
    return shrunk * trace / (1 + weight * (trace - 1)), weight**2 + (1 - weight**2) * trace_share
