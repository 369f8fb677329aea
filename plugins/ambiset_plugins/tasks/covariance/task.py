"""Estimate a mean and a covariance."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ambiset import (
    Answer,
    Array,
    Context,
    DataError,
    Evaluation,
    Needs,
    Solution,
    Spec,
    SpecError,
    TransportBall,
    TrimmingSet,
    WeightedSample,
    format_names,
)
from ambiset.problems.covariance import CovarianceProblem, compute_squared_distances
from ambiset_plugins.algorithms.concentration.covariance import CovarianceSteps
from ambiset_plugins.algorithms.concentration.subsets import draw_subsample
from ambiset_plugins.statistics.outliers.normal import (
    compute_chi_square_quantile,
    compute_consistency_factor,
)
from ambiset_plugins.statistics.outliers.ties import compute_tie_ridge
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.covariance.report import CovarianceResult, build_answer
from ambiset_plugins.tasks.euclidean import get_center, standardize_sample

_RELATIVE_RIDGE = 1e-14
"""Keeps the search finite when the kept rows lie in a hyperplane."""
_SINGULAR_EIGENVALUE = 1e-10
_MAX_CROSS_VALIDATED_ROWS = 200_000
_REWEIGHTING_PROBABILITY = 0.975
_SHRINKAGE_HINT = "use `ambiguity: wasserstein`, alone or as a trimming's `then`"


class Covariance(BuiltinTask):
    """Estimate the mean and covariance: despite outliers, or in a ball from few rows."""

    name = "covariance"
    reads = frozenset({"cost", "ambiguity", "transforms"})
    ambiguities = (TrimmingSet, TransportBall)

    def complete(self, spec: Spec) -> Spec:
        then = spec.ambiguity.then if isinstance(spec.ambiguity, TrimmingSet) else None
        if then and not isinstance(then, TransportBall):
            raise SpecError("the task 'covariance' takes only 'wasserstein'", "ambiguity.then")
        return spec

    def needs(self, spec: Spec) -> Needs:
        return Needs(baseline=True)

    def pose(self, context: Context) -> CovarianceProblem:
        sample, metric = standardize_sample(context), context.metric
        problem = CovarianceProblem(sample, np.zeros(sample.x.shape[1]))
        problem = replace(problem, metric=metric.per(metric.scales)).over(context.spec.ambiguity)
        is_trimming = isinstance(problem.ambiguity, TrimmingSet)
        deviations = (context.sample.robust_moments if is_trimming else context.sample.moments)[1]
        variances = np.where(deviations > 0, deviations / metric.scales, 1.0) ** 2
        if not (problem.ambiguity and problem.ambiguity.ball):
            _check_rank(problem, deviations, context)
            problem = replace(problem, ridge=_RELATIVE_RIDGE * variances)
        if is_trimming:
            problem = replace(problem, pilot_ridge=_compute_pilot_ridge(problem, variances))
        problem.check()
        return problem

    def answer(self, problem: CovarianceProblem, context: Context) -> Answer:
        ambiguity, values, start = context.spec.ambiguity, {}, None
        if ambiguity:
            settled = ambiguity.settle(_limit_rows(problem, context), context)
            ambiguity, values, start = settled.ambiguity, settled.values, settled.start
        problem = problem.over(ambiguity)
        if isinstance(problem.ambiguity, TrimmingSet) and not problem.ambiguity.inner:
            solution, kept, point = _solve_trimmed(problem, start, context)
        else:
            solution = context.solve(problem, start)
            point, kept = solution.point, np.ones(len(problem.row_mass))
            if isinstance(problem.ambiguity, TrimmingSet):
                kept = problem.ambiguity.compute_kept(problem, point)
        if not (problem.ambiguity and problem.ambiguity.ball):
            _check_nonsingular(problem, point, kept, context)
        center, scales = get_center(context), context.metric.scales
        result = CovarianceResult(context.sample, problem, point, kept, center, scales)
        return build_answer(result, values, solution)

    def evaluate_answer(self, problem: Any, answer: Answer, held_out: Context) -> Evaluation:
        """The loss is the negative Gaussian log-likelihood, in the data's units."""
        precision = np.asarray(answer.values["precision"])
        deviations = held_out.sample.x - list(answer.values["mean"].values())
        offset = len(precision) * math.log(2 * math.pi) + answer.values["log_determinant"]
        return Evaluation((np.vecdot(deviations @ precision, deviations) + offset) / 2)


def _limit_rows(problem: CovarianceProblem, context: Context) -> CovarianceProblem:
    """Return the rows on which a ball's radius is chosen, as each fold is a copy of them."""
    row_count = len(problem.row_mass)
    if row_count <= _MAX_CROSS_VALIDATED_ROWS or not isinstance(problem.ambiguity, TransportBall):
        return problem
    rng = context.rng("radius subsample")
    return problem.take(draw_subsample(row_count, _MAX_CROSS_VALIDATED_ROWS, None, rng))


def _compute_pilot_ridge(problem: CovarianceProblem, variances: Array) -> Array:
    sample: WeightedSample = problem.sample
    is_wide = sample.effective_size < 2 * len(variances) + 2
    has_ball = problem.ambiguity and problem.ambiguity.ball
    fraction = 0.0 if not has_ball else 1.0 if is_wide else 1e-6
    return np.asarray(
        problem.ridge + fraction * variances + compute_tie_ridge(sample.x, sample.mass)
    )


def _solve_trimmed(
    problem: CovarianceProblem, start: Solution[Array] | None, context: Context
) -> tuple[Solution[Array], Array, Array]:
    """Return the minimum covariance determinant, its kept fractions, and the final estimate.

    A chosen level trims only outliers, so the estimate is that of the kept rows. A given level also
    trims the inliers' tail, so the estimate is corrected for consistency and then reweighted.
    """
    trimming, given = problem.ambiguity, context.spec.ambiguity
    assert isinstance(trimming, TrimmingSet) and given
    pilot = problem.make_pilot(trimming)
    searched = pilot if given.size is None else problem
    solution = context.solve(searched, start)
    if (pilot.ridge > searched.ridge).any() and _find_singular_columns(problem, solution.point):
        context.note(
            "Tied values make the minimum determinant 0, so the rows were chosen with a ridge on "
            "the tied columns."
        )
        searched, solution = pilot, context.solve(pilot)
    kept, steps = trimming.compute_kept(searched, solution.point), CovarianceSteps(problem, context)
    if given.size is None:
        return solution, kept, steps.solve_kept_rows(kept, None)
    dimension = len(problem.ridge)
    cutoff = compute_chi_square_quantile(_REWEIGHTING_PROBABILITY, dimension)
    cutoff *= compute_consistency_factor(1 - trimming.alpha, dimension)
    is_near = compute_squared_distances(problem.sample.x, solution.point[None])[0] <= cutoff
    point = steps.solve_kept_rows(np.maximum(kept, is_near), None)
    kept_fraction = max(_REWEIGHTING_PROBABILITY, 1 - trimming.alpha)
    point[1:] /= math.sqrt(compute_consistency_factor(kept_fraction, dimension))
    return solution, kept, point


def _check_rank(problem: CovarianceProblem, deviations: Array, context: Context) -> None:
    """Raise DataError for the causes of a singular covariance that need no solve."""
    sample, trimming = context.sample, problem.ambiguity
    level = (trimming and trimming.size) or 0.0
    row_count = math.ceil((1 - level) * len(sample.rows) - 1e-9)
    if row_count <= len(deviations):
        raise DataError(
            f"{row_count:,} {'kept ' if level else ''}rows cannot determine the covariance of "
            f"{len(deviations):,} columns",
            location=sample.origin,
            hint=_SHRINKAGE_HINT,
        )
    if constant := [sample.features[j] for j in np.flatnonzero(deviations == 0)]:
        raise DataError(
            f"the covariance is singular, because these columns are constant: "
            f"{format_names(constant)}",
            location=sample.origin,
            hint=f"list them in data.exclude, or {_SHRINKAGE_HINT}",
        )


def _find_singular_columns(problem: CovarianceProblem, point: Array) -> list[int]:
    """Return the columns of which some combination has no variance besides the ridge."""
    factor = np.linalg.inv(point[1:])
    deviations = np.linalg.norm(factor, axis=0)
    has_no_variance = deviations**2 < _SINGULAR_EIGENVALUE * (problem.ridge / _RELATIVE_RIDGE)
    _, singular_values, directions = np.linalg.svd(factor / deviations)
    null_space = directions[singular_values**2 < _SINGULAR_EIGENVALUE]
    is_involved = np.abs(null_space).max(axis=0, initial=0.0) > 1e-3
    return list(np.flatnonzero(is_involved | has_no_variance))


def _check_nonsingular(
    problem: CovarianceProblem, point: Array, kept: Array, context: Context
) -> None:
    if columns := _find_singular_columns(problem, point):
        names = format_names(context.sample.features[j] for j in columns)
        subject = names if len(columns) == 1 else f"a linear combination of {names}"
        rows = (
            "every row" if kept.all() else f"the {100 * problem.row_mass @ kept:.3g}% of rows kept"
        )
        raise DataError(
            f"the covariance is singular, because {subject} is constant in {rows}",
            location=context.sample.origin,
            hint=f"list a column in data.exclude, or {_SHRINKAGE_HINT}",
        )
