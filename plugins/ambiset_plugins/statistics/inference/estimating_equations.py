"""Solve estimating equations, and find the sampling distribution of their solution.

θ minimises mᵀA⁻¹m, the quadratic limit of the profile function, where m is the mean of h and A the
profile matrix. With as many equations as parameters, that is the root of m.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from ambiset import (
    Array,
    DataError,
    EstimatingEquation,
    Metric,
    Sample,
    SolveError,
    check_time_limit,
    weighted_gram,
)
from ambiset.problems.projection import Linearization, QuadraticProfileNorm, compute_inverse_root
from ambiset_plugins.statistics.inference.sampling import SamplingScheme

MIN_STRENGTH = 10.0
"""The F statistic below which identification is weak (Staiger and Stock, 1997)."""

_MAX_GAUSS_NEWTON_STEPS = 200
_MAX_STEP_HALVINGS = 50
_MAX_REWEIGHTINGS = 30
_STEP_TOLERANCE = 1e-11
"""For the change of the mean of h that a step predicts, relative to the root mean square of h."""
_LOOSE_STEP_TOLERANCE = 1e-6
_RANK_TOLERANCE = 1e-9
_IMMOVABLE_RIDGE = 1e-8


@runtime_checkable
class RegressionEquation(Protocol):
    """An equation whose h is a row's instruments times its residual."""

    def compute_factors(self, x: Array, theta: Array, sample: Sample) -> tuple[Array, Array]:
        """Return the instruments and the residuals."""


@dataclass(frozen=True)
class EquationSolution:
    """An equation at a θ that is optimal in its free entries. Equations are whitened by A."""

    equation: EstimatingEquation
    sample: Sample
    metric: Metric
    theta: Array

    @cached_property
    def whitening(self) -> Array:
        """W with WᵀAW = I. A combination of equations that no move changes gets a large weight."""
        moments = self.equation.compute_moments(self.theta, self.sample)
        second_moments = weighted_gram(moments, self.sample.mass)
        matrix = self.equation.compute_profile_matrix(self.theta, self.sample, self.metric)
        root, moment_root = compute_inverse_root(matrix), compute_inverse_root(second_moments)
        if root.shape[1] >= moment_root.shape[1]:
            return root
        scale = ((matrix @ moment_root) * moment_root).sum()
        return compute_inverse_root(matrix + (_IMMOVABLE_RIDGE * scale or 1.0) * second_moments)

    @cached_property
    def moments(self) -> Array:
        return np.asarray(self.equation.compute_moments(self.theta, self.sample) @ self.whitening)

    @cached_property
    def jacobian(self) -> Array:
        return np.asarray(self.whitening.T @ self.equation.jacobian(self.theta, self.sample))

    @cached_property
    def response(self) -> Array:
        """The change of θ that cancels a change of the whitened mean of h."""
        scales = np.linalg.norm(self.jacobian, axis=0) + 1e-300
        return np.asarray(-np.linalg.pinv(self.jacobian / scales) / scales[:, None])

    def check_identified(self) -> None:
        """Raise DataError, naming a parameter, unless the Jacobian has full column rank."""
        from scipy.linalg import null_space

        normalized = self.jacobian / (np.linalg.norm(self.jacobian, axis=0) + 1e-300)
        if (kernel := null_space(normalized, _RANK_TOLERANCE)).size:
            name = self.equation.get_parameter_names(self.sample)[np.abs(kernel[:, 0]).argmax()]
            raise DataError(
                f"the equations of '{self.equation.name}' do not determine '{name}'",
                location=self.sample.origin,
                hint="exclude redundant columns, or add equations that depend on it",
            )

    def linearize_test(self, is_free: Array, scheme: SamplingScheme) -> Linearization:
        """Return the efficient score of the parameters that are not free.

        For independent rows its variance is taken toward the unrestricted solution, so that a false
        hypothesis does not inflate it. That needs strong identification, so the step is multiplied
        by 1 − 10/F, where F is the squared t statistic of its effect on the equations.
        """
        normalized = self.jacobian / np.linalg.norm(self.jacobian, axis=0)
        axes = np.linalg.qr(np.hstack([normalized[:, is_free], normalized[:, ~is_free]]))[0]
        linear = self._project_moments(axes[:, is_free.sum() :], int(is_free.sum()))
        if not scheme.is_independent:
            return linear
        mass, influences = self.sample.mass, linear.influences
        theta = self.theta + self.response @ (mass @ self.moments)
        with np.errstate(all="ignore"):
            moments = self.equation.compute_moments(theta, self.sample)
            changes = moments @ (self.whitening @ axes[:, is_free.sum() :]) - influences
        if not np.isfinite(changes).all() or not (effect := mass @ changes).any():
            return linear
        changes -= effect
        variance = scheme.build_blocks(changes @ effect[:, None] / (effect @ effect)).covariance
        fraction = max(1 - MIN_STRENGTH * variance.item(), 0.0)
        return replace(linear, influences=influences + fraction * changes)

    def linearize_overidentification(self) -> Linearization:
        """Return the combinations of the equations that θ cannot set to 0."""
        axes = np.linalg.qr(self.jacobian, mode="complete")[0]
        return self._project_moments(axes[:, len(self.theta) :], len(self.theta))

    def _project_moments(self, axes: Array, nuisance_count: int) -> Linearization:
        norm = QuadraticProfileNorm(np.eye(axes.shape[1]))
        return Linearization(self.moments @ axes, norm, nuisance_count)


def solve_equation(
    equation: EstimatingEquation, sample: Sample, metric: Metric, given: Array | None = None
) -> EquationSolution:
    """Return the solution. `given` holds the values of fixed parameters, and NaN for free ones."""
    theta = np.array(equation.compute_start(sample), dtype=float)
    is_free = np.ones(len(theta), dtype=bool)
    if given is not None:
        is_free = np.isnan(given)
        theta = np.where(is_free, theta, given)
    moments = _compute_checked_moments(equation, theta, sample)
    scales = np.sqrt(sample.mass @ moments**2)
    whitening = np.diag(1 / np.where(scales > 0, scales, 1.0))
    for reweighting in range(_MAX_REWEIGHTINGS):
        theta, first_step = _run_gauss_newton(equation, sample, theta, is_free, whitening)
        solution = EquationSolution(equation, sample, metric, theta)
        if reweighting and first_step <= _LOOSE_STEP_TOLERANCE:
            break
        whitening = solution.whitening
    solution.check_identified()
    return solution


def _compute_checked_moments(equation: EstimatingEquation, theta: Array, sample: Sample) -> Array:
    moments = equation.compute_moments(theta, sample)
    if moments.ndim != 2 or len(moments) != len(sample.mass) or moments.shape[1] < len(theta):
        raise SolveError(
            f"the equation '{equation.name}' returned the shape {moments.shape}",
            hint=f"`value` must return {len(sample.mass)} rows, and at least {len(theta)} columns",
        )
    if sample.size < len(theta) + 1.5:
        raise DataError(
            f"{sample.size:,.0f} rows cannot determine {len(theta):,} parameters",
            location=sample.origin,
            hint="use more rows or fewer features",
        )
    if not (is_finite := np.isfinite(moments).all(axis=1)).all():
        raise DataError(
            f"the equation '{equation.name}' is not finite at the start θ = {theta.tolist()}",
            location=f"{sample.origin}, row {sample.rows[is_finite.argmin()]}",
            hint="correct the row, or define `compute_start` in the plugin",
        )
    return moments


def _run_gauss_newton(
    equation: EstimatingEquation, sample: Sample, theta: Array, is_free: Array, whitening: Array
) -> tuple[Array, float]:
    """Minimise ‖Wᵀm‖ over the free entries. Return θ, and the relative size of the first step."""
    moments, sizes = equation.compute_moments(theta, sample) @ whitening, []
    rounding = _STEP_TOLERANCE * np.sqrt((sample.mass @ moments**2).sum())
    for _ in range(_MAX_GAUSS_NEWTON_STEPS):
        mean, step = sample.mass @ moments, np.zeros(len(theta))
        jacobian = whitening.T @ equation.jacobian(theta, sample)[:, is_free]
        scales = np.linalg.norm(jacobian, axis=0) + 1e-300
        step[is_free] = np.linalg.lstsq(jacobian / scales, -mean)[0] / scales
        magnitude = np.sqrt((sample.mass @ moments**2).sum()) + rounding + 1e-300
        sizes.append(float(np.linalg.norm(jacobian @ step[is_free]) / magnitude))
        if sizes[-1] <= _STEP_TOLERANCE:
            return theta, sizes[0]
        for _ in range(_MAX_STEP_HALVINGS):
            check_time_limit()
            with np.errstate(all="ignore"):
                trial = equation.compute_moments(theta + step, sample) @ whitening
                has_decreased = np.linalg.norm(sample.mass @ trial) < np.linalg.norm(mean)
            if has_decreased or sizes[-1] <= _LOOSE_STEP_TOLERANCE:
                break
            step /= 2
        if not has_decreased:
            break
        theta, moments = theta + step, trial
    if sizes[-1] <= _LOOSE_STEP_TOLERANCE or np.linalg.norm(mean) <= rounding:
        return theta, sizes[0]
    raise SolveError(
        f"the equation '{equation.name}' did not converge: at θ = {theta.round(6).tolist()}, the "
        f"mean of h is {sizes[-1]:.2g} of its root mean square",
        hint="check that it has a solution on these rows, or define `compute_start` in the plugin",
    )
