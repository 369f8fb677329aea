"""Estimating equations: parameters defined by E[h(row, θ)] = 0."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ambiset.data.sample import Needs, Sample
from ambiset.model.cost import Metric
from ambiset.numerics.arrays import Array, weighted_gram
from ambiset.plugin.component import Component
from ambiset.runtime.time_limit import check_time_limit

INTERCEPT_NAME = "(intercept)"

_RELATIVE_STEP = 1e-5
"""A central difference changes h by about this fraction of its root mean square."""
_MAX_STEP_ADJUSTMENTS = 12
_MAX_STEP_FACTOR = 1e4


class EstimatingEquation(Component):
    """A function h(row, θ) whose mean is 0 at the true θ. A subclass needs only `value`.

    h is differentiable in θ, and has at least as many equations as there are parameters.
    `confidence_region` and `profile_test` take one as `equation`.
    """

    kind = "equation"

    parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters' names. By default there is one for each feature."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Columns that are read as features even if `data.features` does not list them."""
        return ()

    def get_needs(self, has_target: bool) -> Needs:
        """Return how to read the data. By default a target is optional, and numeric."""
        if has_target:
            return Needs("number", baseline=True, features="optional")
        return Needs(baseline=True)

    def get_parameter_names(self, sample: Sample) -> tuple[str, ...]:
        """Return the names of θ's entries. One named `(intercept)` is left out of joint regions."""
        return self.parameters or sample.features

    def value(self, x: Array, theta: Array, sample: Sample) -> Array:
        """Return h, with a column for each equation. The target is `sample.y`."""
        raise NotImplementedError

    def compute_start(self, sample: Sample) -> Array:
        """Return the θ from which Gauss-Newton steps start. h must be finite there."""
        return np.zeros(len(self.get_parameter_names(sample)))

    def list_notes(self, sample: Sample) -> list[str]:
        """Return sentences for the user about assumptions that `sample` puts in doubt."""
        return []

    def compute_moments(self, theta: Array, sample: Sample) -> Array:
        """Return `value` on the sample as a matrix, in which an overflow is inf or NaN."""
        with np.errstate(all="ignore"):
            moments = np.asarray(self.value(sample.x, theta, sample), dtype=float)
        return moments[:, None] if moments.ndim == 1 else moments

    def jacobian(self, theta: Array, sample: Sample) -> Array:
        """Return the mean of ∂h/∂θ, as equations × parameters.

        The default uses central differences, and adjusts each step to the units of its parameter.
        """
        scales = np.sqrt(sample.mass @ self.compute_moments(theta, sample) ** 2)
        scales[scales == 0] = 1.0
        columns = []
        for direction, parameter in zip(np.eye(len(theta)), theta, strict=True):
            step = _RELATIVE_STEP * (abs(parameter) or 1.0)
            for _ in range(_MAX_STEP_ADJUSTMENTS):
                check_time_limit()
                above = self.compute_moments(theta + step * direction, sample)
                with np.errstate(all="ignore"):
                    change = above - self.compute_moments(theta - step * direction, sample)
                    column = sample.mass @ change / (2 * step)
                    factor = _RELATIVE_STEP / (sample.mass @ np.abs(change) / scales).max()
                if 0.01 < factor < 100:
                    break
                step *= np.clip(np.nan_to_num(factor), 1 / _MAX_STEP_FACTOR, _MAX_STEP_FACTOR)
            columns.append(column)
        return np.column_stack(columns)

    def compute_profile_matrix(self, theta: Array, sample: Sample, metric: Metric) -> Array:
        """Return A = E[JJᵀ], where J is the Jacobian of h in a Euclidean move of the row.

        A⁻¹ weights the equations where they outnumber the parameters. A numeric target moves like
        a feature unless `cost.label` prices it.
        """
        lengths = _RELATIVE_STEP * sample.scales("standard")[0] / metric.scales
        moves = metric.displace(np.diag(lengths))
        steps = [(move, 0.0, length) for move, length in zip(moves, lengths, strict=True)]
        if sample.y is not None and not sample.encoding.classes:
            target_step = _RELATIVE_STEP * sample.scales("standard")[1]
            unit = metric.label_reach or metric.target_scale
            steps.append((np.zeros(len(lengths)), target_step, target_step / unit))

        def compute_shifted(move: Array, target_step: float) -> Array:
            y = None if sample.y is None else sample.y + target_step
            return self.compute_moments(theta, replace(sample, x=sample.x + move, y=y))

        matrix = np.zeros(())
        for move, target_step, length in steps:
            check_time_limit()
            change = compute_shifted(move, target_step) - compute_shifted(-move, -target_step)
            matrix = matrix + weighted_gram(np.nan_to_num(change) / (2 * length), sample.mass)
        return matrix
