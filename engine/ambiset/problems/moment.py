"""Moment conditions: the null hypotheses that a projection tests."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ambiset.data.sample import Needs, Sample
from ambiset.errors import DataError, SpecError
from ambiset.model.cost import Metric
from ambiset.model.profile_norm import JacobianProfileNorm, ProfileNorm
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component
from ambiset.problems.condition import Condition
from ambiset.runtime.memory import require_memory

_DIFFERENCE_STEP = 1e-4
"""In standard deviations of the feature."""


class Moment(Component):
    """The hypothesis that E[h(x)] = 0. A smooth h needs only `value`.

    Its projection is then the best found, `local`. For an `exact` one, override `condition`. The
    parameter `spec` is the run's `Spec`, which belongs to a later layer.
    """

    kind = "moment"

    reads: ClassVar[frozenset[str]] = frozenset()
    """Which of `loss`, `data.target` and `data.positive` it reads."""

    def describe(self) -> str:
        """Return the hypothesis as a clause, to follow 'that'."""
        return f"the condition '{self.name}' holds"

    def needs(self, spec: Any) -> Needs:
        return Needs(target="number" if spec.data.target else None, baseline=True)

    def value(self, x: Array, sample: Sample) -> Array:
        """Return h, with a column for each equation. Row i of `x` is the sample's row i, moved."""
        raise NotImplementedError

    def jacobian(self, x: Array, sample: Sample) -> Array:
        """Return ∂h/∂x as rows × equations × features. The default uses central differences."""
        steps = _DIFFERENCE_STEP * sample.scales("standard")[0]
        changes = [self.value(x + e, sample) - self.value(x - e, sample) for e in np.diag(steps)]
        return np.asarray(np.stack(changes, -1).reshape(len(x), -1, len(steps)) / (2 * steps))

    def condition(self, spec: Any, sample: Sample, metric: Metric) -> Condition:
        """Return the hypothesis on `sample`, in the form that solvers take."""
        return SmoothCondition(sample, metric, self)


@dataclass(frozen=True)
class SmoothCondition(Condition):
    """The condition of a `Moment` that defines only h."""

    moment: Moment

    def __post_init__(self) -> None:
        if math.isfinite(self.metric.label):
            cause = f"only features move under '{self.moment.name}'"
            raise SpecError(cause, "cost.label", hint="remove it")

    def _move_rows(self, moves: Array) -> Array:
        return np.asarray(self.sample.x + self.metric.displace(moves[:, :-1]))

    def _compute_jacobians(self, moves: Array) -> Array:
        return self.metric.gradient(self.moment.jacobian(self._move_rows(moves), self.sample))

    def compute_moments(self, moves: Array) -> Array:
        return np.reshape(self.moment.value(self._move_rows(moves), self.sample), (len(moves), -1))

    def compute_gradients(self, moves: Array, multiplier: Array) -> Array:
        return np.pad(multiplier @ self._compute_jacobians(moves), ((0, 0), (0, 1)))

    @cached_property
    def profile_norm(self) -> ProfileNorm:
        moves = self.make_zero_moves()
        moments = self.compute_moments(moves)
        byte_count = 40.0 * moments.size * moves.shape[1]
        require_memory(byte_count, "the moments' Jacobians", "use fewer rows")
        jacobians = self._compute_jacobians(moves)
        is_finite = np.isfinite(moments).all(axis=1) & np.isfinite(jacobians).all(axis=(1, 2))
        if not is_finite.all():
            raise DataError(
                f"the moment '{self.moment.name}' has no finite value or derivative",
                location=f"{self.sample.origin}, row {self.sample.rows[is_finite.argmin()]}",
                hint="correct the row, or leave it out with data.where",
            )
        return JacobianProfileNorm(jacobians, self.sample.mass, self.metric.cost)
