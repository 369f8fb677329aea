"""`level: auto` for a regression."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ambiset import (
    Array,
    Context,
    Design,
    FitProblem,
    Level,
    Penalty,
    SpecError,
    mean_and_sd,
    weighted_gram,
    weighted_median,
)
from ambiset_plugins.algorithms.concentration.dispatch import make_steps
from ambiset_plugins.algorithms.concentration.steps import ConcentrationSteps
from ambiset_plugins.algorithms.concentration.subsets import draw_subsample
from ambiset_plugins.level_rules.readmission import (
    MIN_SIZE_FOR_TAILS,
    compute_observation_counts,
    get_trimming,
    make_level,
    readmit_rows,
)
from ambiset_plugins.losses.residual_scale import HUBER_TUNING_CONSTANT, MAD_TO_SD
from ambiset_plugins.losses.smooth import Squared
from ambiset_plugins.statistics.outliers.curvature import LinearFit
from ambiset_plugins.statistics.outliers.cutoff import are_outliers_separated
from ambiset_plugins.statistics.outliers.residuals import find_plausible_residuals
from ambiset_plugins.statistics.outliers.ties import Ties

_LARGE_CORE_FRACTION = 0.75
_MIN_SIZE_FOR_DENSITY = 200
_INITIAL_CUTOFF = 2.5
_CUTOFF_PROBABILITY = 0.99875
_MAX_REWEIGHTINGS = 50
_MIN_RELATIVE_SCALE = 1e-9
_MAX_TRAINING_ROWS = 5000
_MAX_CURVED_RESIDUAL_RATIO = 0.4
_MIN_ROWS_PER_COEFFICIENT = 10
_EXCESSIVE_LEVEL = 0.125
_HUBER_STEPS = 15
_HUBER_CUTOFF = 3.0
_MIN_SENTINEL_DEVIATIONS = 25.0
"""In median absolute deviations of the other targets."""


def choose_regression_level(problem: FitProblem, context: Context) -> Level:
    """Fit least trimmed squares at its highest breakdown point, and readmit the plausible rows.

    Rows are first tested against normal noise. From 50 observations up they are also readmitted
    if the noise's own location, scale and tails make them plausible, or if they are far only
    because the model is wrong.
    """
    design, counts = problem.design, compute_observation_counts(problem)
    ties, size = Ties.from_values(design.y, counts), counts.sum()
    is_sparse = size < 2 * design.length + 2 and bool(problem.penalty.l1)
    if size < design.length + 4 and not is_sparse:
        raise SpecError(
            f"'auto' cannot tell outliers from noise with {size:.0f} rows and {design.length} "
            "coefficients",
            "ambiguity.level",
            hint="give a number, or a `penalty` with `l1`",
        )
    # The core exceeds the rows that one hyperplane fits exactly, such as those of a tied target.
    exact_count = max(0 if is_sparse else design.length, _count_modal_targets(design, ties, counts))
    core_fraction = min(math.floor((size + exact_count + 1) / 2 + 1e-9) / size, 1.0)
    if is_sparse:
        core_fraction = max(core_fraction, _LARGE_CORE_FRACTION)
    trimming = get_trimming(problem).with_size(1 - core_fraction)
    pilot = FitProblem(design, Squared(), trimming, problem.penalty if is_sparse else Penalty())
    # A rounded target can be one step from its fit, however small the residuals of the others.
    resolution = ties.resolution or _compute_decimal_step(design)
    min_scale = max(_MIN_RELATIVE_SCALE * _compute_target_scale(design), resolution / 2)
    test = _ResidualTest(pilot, counts, min_scale, ties, is_sparse)
    is_inlier, beta = test.reweight_normally(context)
    if size < _MIN_SIZE_FOR_DENSITY and test.is_unseparated_excess(beta, is_inlier):
        # Half of a few curved or skewed rows can lie on a plane by chance.
        pilot = pilot.over(trimming.with_size(1 - _LARGE_CORE_FRACTION))
        test = replace(test, pilot=pilot)
        is_inlier, beta = test.reweight_normally(context)
    if size >= MIN_SIZE_FOR_TAILS and not is_inlier.all():
        is_inlier, beta = readmit_rows(pilot, is_inlier, beta, test.find_plausible, context)
        if not (is_sparse or is_inlier.all()):
            is_inlier, beta = test.readmit_model_errors(beta, is_inlier, context)
    return make_level(pilot, is_inlier, beta)


def _count_modal_targets(design: Design, ties: Ties, counts: Array) -> float:
    """Return how many targets equal the mode; 0 if it is a distant minority, such as −999."""
    if 1 / 3 < ties.modal_fraction < 1 / 2:
        others, mass = design.y[design.y != ties.mode], design.mass[design.y != ties.mode]
        median = weighted_median(others, mass)
        deviation = weighted_median(np.abs(others - median), mass) or np.inf
        if abs(ties.mode - median) > _MIN_SENTINEL_DEVIATIONS * deviation:
            return 0.0
    return float(ties.modal_fraction * counts.sum())


@dataclass(frozen=True)
class _ResidualTest:
    pilot: FitProblem
    """Least trimmed squares on the core."""
    counts: Array
    min_scale: float
    ties: Ties
    is_sparse: bool

    def reweight_normally(self, context: Context) -> tuple[Array, Array]:
        """Return the rows within Student's cutoff of the fit to them, and that fit."""
        from scipy.special import stdtrit

        pilot, design, trimming = self.pilot, self.pilot.design, get_trimming(self.pilot)
        beta, steps = context.solve(pilot).point, make_steps(pilot, context)
        core, core_fraction = trimming.compute_kept(pilot, beta), 1 - trimming.alpha
        residuals = np.abs(design.argument(beta))
        scale = math.sqrt(np.average(residuals**2, weights=design.mass * core))
        scale = max(scale / _compute_truncated_sd(core_fraction), self.min_scale)
        is_inlier = (core > 0) | (residuals <= _INITIAL_CUTOFF * scale)
        for _ in range(_MAX_REWEIGHTINGS):
            context.checkpoint()
            beta = steps.refit_points(is_inlier[None].astype(float), beta[None])[0]
            parameter_count = np.count_nonzero(beta) if self.is_sparse else design.length
            degrees_of_freedom = max(self.counts @ is_inlier - parameter_count, 1.0)
            residuals = np.abs(self._deflate_residuals(beta, is_inlier))
            scale = math.sqrt(
                self.counts[is_inlier] @ residuals[is_inlier] ** 2 / degrees_of_freedom
            )
            cutoff = stdtrit(degrees_of_freedom, _CUTOFF_PROBABILITY) * max(scale, self.min_scale)
            previous, is_inlier = is_inlier, residuals <= cutoff
            if design.mass @ is_inlier < core_fraction:
                is_inlier |= trimming.compute_kept(pilot, beta) > 0
            if np.array_equal(previous, is_inlier):
                break
        return is_inlier, beta

    def readmit_model_errors(
        self, beta: Array, is_inlier: Array, context: Context
    ) -> tuple[Array, Array]:
        """If the model is wrong even for the inliers, readmit the rows that this explains.

        Of the rows with plausible features, they are those that a curved fit predicts and, unless
        a gap separates the rest, those near Huber's fit, which does not follow half of a curve.
        """
        pilot, design, steps = self.pilot, self.pilot.design, make_steps(self.pilot, context)
        beta = steps.refit_points(is_inlier[None].astype(float), beta[None])[0]
        residuals, row_count = design.argument(beta), len(is_inlier)
        rng = context.rng("lack of fit")
        rows = draw_subsample(row_count, min(row_count, _MAX_TRAINING_ROWS), None, rng)
        origins, fitted = -design.center / design.spread, design.y - residuals
        fit = LinearFit(design.x, origins, residuals, fitted, self.counts, is_inlier, rows)
        is_misspecified = fit.has_lack_of_fit()
        # With few rows for each coefficient the test has no power, and the core is overfitted.
        is_small = self.counts @ is_inlier < _MIN_ROWS_PER_COEFFICIENT * design.length
        if not (is_misspecified or (is_small and design.mass @ ~is_inlier > _EXCESSIVE_LEVEL)):
            return is_inlier, beta
        is_eligible, is_inlier = is_inlier | fit.find_plausible_features(), is_inlier.copy()
        rows = np.flatnonzero(is_eligible & ~is_inlier)
        if is_misspecified:
            max_sizes = _MAX_CURVED_RESIDUAL_RATIO * np.abs(residuals[rows])
            is_inlier[rows] = np.abs(fit.compute_curved_residuals(rows)) < max_sizes
        beta = steps.refit_points(is_inlier[None].astype(float), beta[None])[0]
        is_eligible &= ~self._find_separated_rows(design.argument(beta), is_inlier)
        if not (is_eligible & ~is_inlier).any():
            return is_inlier, beta
        is_exact = fit.is_inlier & (np.abs(residuals) <= self.min_scale)
        is_near, beta = self._fit_huber(steps, beta, is_eligible, is_eligible & ~is_exact)
        return readmit_rows(pilot, is_inlier | is_near, beta, self.find_plausible, context)

    def _find_separated_rows(self, residuals: Array, is_inlier: Array) -> Array:
        """Return a mask of the outliers on each side of the fit that has a gap before them."""
        is_separated = np.zeros(len(residuals), dtype=bool)
        for is_outlier in (~is_inlier & (residuals > 0), ~is_inlier & (residuals < 0)):
            rows = is_inlier | is_outlier
            if is_outlier.any() and are_outliers_separated(
                np.abs(residuals[rows]), self.counts[rows], is_inlier[rows]
            ):
                is_separated |= is_outlier
        return is_separated

    def _fit_huber(
        self, steps: ConcentrationSteps[FitProblem], beta: Array, is_fitted: Array, is_noisy: Array
    ) -> tuple[Array, Array]:
        """Return the fitted rows near Huber's fit, and that fit. Noisy rows set its scale."""
        design, weights = self.pilot.design, is_fitted.astype(float)
        for _ in range(_HUBER_STEPS):
            steps.context.checkpoint()
            beta = steps.refit_points(weights[None], beta[None])[0]
            sizes = np.abs(design.argument(beta))
            median = weighted_median(sizes[is_noisy], design.mass[is_noisy])
            sizes /= max(MAD_TO_SD * median, self.min_scale)
            weights = is_fitted / np.maximum(sizes / HUBER_TUNING_CONSTANT, 1.0)
        return is_fitted & (sizes <= _HUBER_CUTOFF), beta

    def is_unseparated_excess(self, beta: Array, is_inlier: Array) -> bool:
        """Return whether over a quarter of the mass is outlying, with no gap to the inliers."""
        if self.pilot.row_mass @ is_inlier >= _LARGE_CORE_FRACTION - 1e-9:
            return False
        residuals = np.abs(self._deflate_residuals(beta, is_inlier))
        return not are_outliers_separated(residuals, self.counts, is_inlier)

    def find_plausible(self, beta: Array, is_inlier: Array) -> Array:
        design = self.pilot.design
        return find_plausible_residuals(
            self._deflate_residuals(beta, is_inlier),
            design.y - design.argument(beta),
            self.counts,
            is_inlier,
            self.min_scale,
            self.ties.offsets,
        )

    def _deflate_residuals(self, beta: Array, is_inlier: Array) -> Array:
        """Divide by √(1 + leverage) the residuals outside the fit, which include its error."""
        design = self.pilot.design
        x = design.x[:, beta != 0] if self.is_sparse else design.x
        inverse = np.linalg.pinv(weighted_gram(x, self.counts * is_inlier), hermitian=True)
        residuals, outliers = design.argument(beta), x[~is_inlier]
        residuals[~is_inlier] /= np.sqrt(1 + np.abs(np.vecdot(outliers @ inverse, outliers)))
        return residuals


def _compute_truncated_sd(fraction: float) -> float:
    """Return the s.d. of the central `fraction` of a standard normal distribution."""
    if fraction > 1 - 1e-9:
        return 1.0
    limit = NormalDist().inv_cdf((1 + fraction) / 2)
    return math.sqrt(1 - 2 * limit * NormalDist().pdf(limit) / fraction)


def _compute_decimal_step(design: Design) -> float:
    """Return the least gap between targets if all gaps are multiples of it, and otherwise 0."""
    gaps = np.diff(np.unique(design.y))
    if len(gaps) < MIN_SIZE_FOR_TAILS:
        return 0.0
    ratios = gaps / gaps.min()
    return float(gaps.min()) if np.abs(ratios - ratios.round()).max() < 1e-3 else 0.0


def _compute_target_scale(design: Design) -> float:
    """Return the target's MAD; where that is 0, its s.d.; and 1 for a constant."""
    deviations = np.abs(design.y - weighted_median(design.y, design.mass))
    scale = weighted_median(deviations, design.mass)
    return scale or float(mean_and_sd(design.y[:, None], design.mass)[1][0]) or 1.0
