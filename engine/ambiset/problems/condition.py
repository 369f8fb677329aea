"""A moment condition E[h] = 0 on a sample, in the form that projection solvers take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, runtime_checkable

import numpy as np

from ambiset.data.sample import Sample
from ambiset.model.cost import Metric
from ambiset.model.profile_norm import ProfileNorm
from ambiset.numerics.arrays import Array

_RELATIVE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class Linearization:
    """A hypothesis to first order: it holds if the weighted mean of `influences` is 0."""

    influences: Array
    """A row for each row of the sample, and a column for each tested equation."""
    profile_norm: ProfileNorm
    nuisance_count: int = 0
    """How many free parameters were fitted under the hypothesis."""


@runtime_checkable
class ExactCondition(Protocol):
    """A condition that finds each row's globally best move, which makes its projection `exact`."""

    def reply(self, multiplier: Array) -> Array | None:
        """Return the moves that maximise multiplier·h less their cost; None if one is unbounded."""


@dataclass(frozen=True)
class Condition:
    """E[h] = 0 on a sample. A subclass defines `compute_moments` and `profile_norm`.

    It also defines `reply` (see `ExactCondition`) or, for a `local` answer, `compute_gradients`.
    A move has the cost's coordinates and one more for the target, in units that cost 1.
    """

    sample: Sample
    metric: Metric

    def compute_moments(self, moves: Array) -> Array:
        """Return h at each row after its move, with a column for each equation."""
        raise NotImplementedError

    @property
    def profile_norm(self) -> ProfileNorm:
        raise NotImplementedError

    def compute_gradients(self, moves: Array, multiplier: Array) -> Array:
        """Return the gradient of multiplier·h in each row's move."""
        raise NotImplementedError

    def linearize_hypothesis(self) -> Linearization:
        """Return the first-order form, from which a test computes its p-value."""
        return Linearization(self.compute_moments(self.make_zero_moves()), self.profile_norm)

    @property
    def translation(self) -> Array | None:
        """The one move that takes every row to the projection, if h is x less a constant."""
        return None

    @property
    def has_nuisance(self) -> bool:
        """Whether h has free parameters, over which the projection's cost is minimised."""
        return False

    def shift_nuisance(self, step: Array) -> Self:
        """Return the condition with `step` added to its free parameters."""
        raise NotImplementedError

    def compute_nuisance_jacobian(self, moves: Array) -> Array:
        """Return the Jacobian of E[h] after `moves`, as equations × free parameters."""
        raise NotImplementedError

    def make_zero_moves(self) -> Array:
        return np.zeros((len(self.sample.mass), len(self.metric.scales) + 1))

    def compute_costs(self, moves: Array) -> Array:
        return np.asarray(self.metric.cost.length(moves[:, :-1]) ** 2 + moves[:, -1] ** 2)

    def compute_best_moves(self, gradients: Array) -> Array:
        """Return the moves that maximise gradient·move less their cost, along the last axis."""
        cost, feature_gradients = self.metric.cost, gradients[..., :-1]
        moves = cost.dual_norm(feature_gradients)[..., None] * cost.direction(feature_gradients)
        return np.concatenate([moves / 2, gradients[..., -1:] / 2], axis=-1)

    @property
    def magnitudes(self) -> Array:
        """The mean absolute value of the numbers from which each equation's E[h] is computed."""
        return np.asarray(self.sample.mass @ np.abs(self.compute_moments(self.make_zero_moves())))

    @cached_property
    def rounding_distance(self) -> float:
        """The distance that cancels an error in E[h] of the size of its rounding errors."""
        whitened = self.magnitudes @ np.abs(self.profile_norm.whitening)
        return _RELATIVE_ROUNDING_ERROR * float(np.linalg.norm(whitened))

    def estimate_distance(self, mean: Array) -> float:
        """Return the first-order Euclidean distance that cancels the value `mean` of E[h]."""
        return float(np.linalg.norm(mean @ self.profile_norm.whitening))
