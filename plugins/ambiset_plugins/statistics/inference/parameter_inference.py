"""Estimates with their intervals and joint region, for a linear model or an estimating equation."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ambiset import INTERCEPT_NAME, Array, DataError, FitProblem, SolveError, weighted_gram
from ambiset.problems.projection import QuadraticProfileNorm, compute_inverse_root
from ambiset_plugins.statistics.inference.bias_reduction import is_generalized_linear, reduce_bias
from ambiset_plugins.statistics.inference.derivatives import shrink_curvatures
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import EmpiricalMinimizer
from ambiset_plugins.statistics.inference.estimating_equations import (
    EquationSolution,
    RegressionEquation,
)
from ambiset_plugins.statistics.inference.intervals import Estimate
from ambiset_plugins.statistics.inference.limit import estimate_corrected_limit
from ambiset_plugins.statistics.inference.region import Region
from ambiset_plugins.statistics.inference.sampling import Blocks, SamplingScheme
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from ambiset_plugins.statistics.inference.score import Score
from ambiset_plugins.statistics.inference.score_norm import ScoreProfileNorm, estimate_profile_limit

_MAX_NEWTON_SCORE_CHANGE = 0.25
"""At a finite optimum a Newton step changes no score; toward an infinite one, some by about 1."""


@dataclass(frozen=True)
class ParameterInference:
    names: tuple[str, ...]
    ordinary: Estimate
    estimate: Estimate
    """Bias-reduced for a generalised linear model, and otherwise `ordinary`."""
    region: Region
    """For the parameters other than the intercept."""
    monte_carlo_error: float = 0.0
    """The relative standard error of the region's radius."""

    @property
    def slope_indices(self) -> Array:
        return np.flatnonzero(np.array(self.names) != INTERCEPT_NAME)

    @property
    def slope_names(self) -> list[str]:
        return [name for name in self.names if name != INTERCEPT_NAME]


def check_full_rank(matrix: Array, features: tuple[str, ...], rows: str = "") -> None:
    """Raise DataError, naming a feature, unless the Gram matrix of `rows` is invertible."""
    root = compute_inverse_root(matrix)
    if root.shape[1] < len(matrix):
        determined = np.einsum("ij,ij->i", matrix @ root, root)[: len(features)]
        name = features[np.flatnonzero(determined <= determined.min() + 1e-6)[-1]]
        raise DataError(
            f"'{name}' is constant or follows from other columns{rows}, so its slope has no "
            "confidence interval",
            hint="put its column under data.exclude",
        )


def _check_finite_optimum(score: Score, features: tuple[str, ...]) -> None:
    """Raise DataError if a slope diverges, as for a level whose rows all have one class."""
    root = compute_inverse_root(score.hessian)
    step = root @ ((score.mass * score.gradients) @ score.x @ root)
    if np.abs(score.x @ step).max() > _MAX_NEWTON_SCORE_CHANGE:
        changes = np.abs(step * np.ptp(score.x, axis=0))[: len(features)]
        raise DataError(
            f"'{features[changes.argmax()]}' predicts some rows' targets perfectly, so its slope "
            "is infinite and has no confidence interval",
            hint="exclude its column, or merge its rare levels",
        )


def infer_coefficients(
    problem: FitProblem, minimizer: EmpiricalMinimizer, confidence: float, rng: np.random.Generator
) -> ParameterInference:
    """Return the inference for a linear model's coefficients, in the data's units."""
    design, beta, count = problem.design, minimizer.solution.point, problem.design.width
    score, sandwich = minimizer.score, minimizer.sandwich
    if not design.is_residual:
        _check_finite_optimum(score, design.features)
    check_full_rank(score.hessian, design.features, " on the rows where the loss has curvature")
    contrasts = np.eye(design.length)
    contrasts[count:, :count] = -design.center
    contrasts[:, :count] /= design.spread

    def build_estimate(beta: Array, sandwich: Sandwich) -> Estimate:
        values = np.append(*design.restore(beta))[: design.length]
        covariance, freedom = sandwich.compute_covariance(contrasts)
        if design.is_margin and sandwich.scheme.is_independent:
            # With two classes g² is linear in g, so it has no noise of its own.
            freedom = np.full(design.length, max(design.size - design.length, 1.0))
        return Estimate(values, covariance, freedom)

    ordinary = estimate = build_estimate(beta, sandwich)
    if is_generalized_linear(problem.loss):
        beta, score = reduce_bias(design, problem.loss, beta, score, sandwich)
        sandwich = Sandwich.from_score(score, sandwich.scheme)
        estimate = build_estimate(beta, sandwich)
        # The fitted curvature is least along the estimate's own error, and would hide it.
        shrunk = shrink_curvatures(score.curvatures, score.mass, design.size, design.length)
        score = replace(score, curvatures=shrunk)
    basis = score.build_slope_basis()
    norm = ScoreProfileNorm(score, basis)
    if norm.whitening.shape[1] < count:
        raise SolveError("moving the rows cannot change every slope", hint="shorten cost.fixed")
    transform = sandwich.whitening @ (sandwich.whitening.T @ score.hessian @ basis)
    limit = estimate_profile_limit(norm, sandwich, confidence, rng, transform)
    radius = math.sqrt(limit.compute_quantile(confidence) / design.size)
    hessian = basis.T @ score.hessian @ basis
    return ParameterInference(
        (*design.features, INTERCEPT_NAME)[: design.length],
        ordinary,
        estimate,
        Region(estimate.values[:count], design.spread, hessian, norm, radius),
        limit.monte_carlo_error,
    )


def infer_parameters(
    solution: EquationSolution, scheme: SamplingScheme, confidence: float, rng: np.random.Generator
) -> ParameterInference:
    """Return the inference for an equation's parameters."""
    names, size = solution.equation.get_parameter_names(solution.sample), scheme.effective_size
    blocks, freedom = _estimate_parameter_covariance(solution, scheme)
    is_slope = np.array(names) != INTERCEPT_NAME
    response, selection = solution.response[is_slope], np.eye(len(names))[:, is_slope]
    norm = QuadraticProfileNorm(response @ response.T)
    fitted_count = scheme.count_fitted_blocks(blocks, len(names))
    limit = estimate_corrected_limit(norm, blocks, selection, size, fitted_count, confidence, rng)
    radius = math.sqrt(limit.compute_quantile(confidence) / size)
    region = Region(
        solution.theta[is_slope], np.ones(len(response)), np.eye(len(response)), norm, radius
    )
    estimate = Estimate(solution.theta, blocks.covariance, freedom)
    return ParameterInference(names, estimate, estimate, region)


def _estimate_parameter_covariance(
    solution: EquationSolution, scheme: SamplingScheme
) -> tuple[Blocks, Array]:
    """Return the blocks of the estimate's error, and each parameter's degrees of freedom."""
    equation, sample, count = solution.equation, solution.sample, len(solution.theta)
    influences = solution.moments @ solution.response.T
    blocks, max_freedom = scheme.estimate_mean_covariance(influences, count)
    if not isinstance(equation, RegressionEquation):
        return blocks, (blocks.estimate_degrees_of_freedom(np.eye(count)) - 1).clip(1, max_freedom)
    instruments, residuals = equation.compute_factors(sample.x, solution.theta, sample)
    x = instruments @ (solution.whitening @ solution.response.T)
    gram = weighted_gram(x, scheme.mass)
    sandwich = Sandwich(x, residuals, np.ones(len(x)), gram, scheme)
    freedom = sandwich.compute_covariance(gram)[1]
    # Independent rows keep HC1, the usual covariance of two-stage least squares.
    return blocks if scheme.is_independent else sandwich.blocks, freedom
