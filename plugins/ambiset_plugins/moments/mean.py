"""The hypothesis that the features have a given mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ambiset import (
    Array,
    Metric,
    Sample,
    Spec,
    SpecError,
    build_feature_vector,
    format_names,
    require_memory,
)
from ambiset.problems.projection import Condition, JacobianProfileNorm, Moment, ProfileNorm


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Means = Annotated[
    dict[str, float] | list[float],
    BeforeValidator(_wrap_scalar, json_schema_input_type=dict[str, float] | list[float] | float),
]


class Mean(Moment):
    """The features have this mean."""

    name = "mean"

    of: Means = Field(description="{feature: number}, or numbers in the features' order.")

    def describe(self) -> str:
        return "the mean is as given"

    def condition(self, spec: Spec, sample: Sample, metric: Metric) -> Condition:
        return self.build_condition(sample, metric, "task.moment.of")

    def build_condition(self, sample: Sample, metric: Metric, key: str) -> Condition:
        """Return the condition. An error in `of` is reported at the spec's `key`."""
        if not metric.movable.all():
            cause = "a test of the mean moves every column"
            raise SpecError(cause, "cost.fixed", hint="list these under data.exclude")
        feature_count = len(sample.features)
        require_memory(100.0 * feature_count**2, "the test's covariance", "use fewer features")
        if isinstance(self.of, dict):
            return MeanCondition(sample, metric, build_feature_vector(self.of, sample, key))
        if len(self.of) != feature_count:
            names = format_names(sample.features)
            raise SpecError(f"needs a number for each of {names}, got {len(self.of)}", key)
        return MeanCondition(sample, metric, np.array(self.of))


class _PositionProfileNorm(JacobianProfileNorm):
    """Where h is the position itself, N* is the cost's own norm."""

    def estimate_dual_norms(self, errors: Array) -> Array:
        return self.cost.length(errors)


@dataclass(frozen=True)
class MeanCondition(Condition):
    """h = x − mean, in the cost's coordinates."""

    mean: Array

    @cached_property
    def _offsets(self) -> Array:
        return self.metric.embed(self.sample.x - self.mean)

    def compute_moments(self, moves: Array) -> Array:
        return np.asarray(self._offsets + moves[:, :-1])

    @cached_property
    def profile_norm(self) -> ProfileNorm:
        return _PositionProfileNorm(np.eye(len(self.mean))[None], np.ones(1), self.metric.cost)

    def reply(self, multiplier: Array) -> Array:
        move = self.compute_best_moves(np.append(multiplier, 0.0))
        return np.asarray(self.make_zero_moves() + move)

    @property
    def translation(self) -> Array:
        return np.append(-self.sample.mass @ self._offsets, 0.0)
