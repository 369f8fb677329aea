"""The hypothesis that a linear classifier gives every group the same mean probability."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import cast

import numpy as np
from pydantic import Field

from ambiset import Array, Loss, Metric, Needs, Sample, Spec, SpecError, build_feature_vector
from ambiset.problems.projection import (
    Condition,
    Linearization,
    Moment,
    ProfileNorm,
    QuadraticProfileNorm,
)
from ambiset_plugins.algorithms.projection.score_moves import (
    Link,
    differentiate_link,
    find_best_shifts,
)
from ambiset_plugins.losses.smooth import Logistic
from ambiset_plugins.moments.group_comparison import (
    CRITERION_DESCRIPTION,
    Criterion,
    GroupComparison,
)
from ambiset_plugins.statistics.inference.parity import build_contrasts, center_strata

_SENSITIVE_KEY = "task.moment.sensitive"


class Fairness(Moment):
    """A linear classifier gives every group the same mean probability."""

    name = "fairness"
    reads = frozenset({"loss", "data.target", "data.positive"})

    slopes: dict[str, float] = Field(description="A slope for every feature, in the data's units.")
    intercept: float = Field(0.0, description="The model's intercept.")
    sensitive: str = Field(description="The column that names the groups.")
    criterion: Criterion = Field("equal_opportunity", description=CRITERION_DESCRIPTION)

    def describe(self) -> str:
        return describe_parity(self.criterion, self.sensitive)

    def needs(self, spec: Spec) -> Needs:
        return build_parity_needs(spec, self.criterion, {_SENSITIVE_KEY: self.sensitive})

    def condition(self, spec: Spec, sample: Sample, metric: Metric) -> Condition:
        slopes = build_feature_vector(self.slopes, sample, "task.moment.slopes")
        groups = GroupComparison.from_sample(sample, _SENSITIVE_KEY, self.sensitive, self.criterion)
        link = get_link(spec.loss, "loss")
        return ParityCondition(sample, metric, groups, slopes, self.intercept, link)


def describe_parity(criterion: Criterion, column: str) -> str:
    return f"the model satisfies {criterion.replace('_', ' ')} for '{column}'"


def build_parity_needs(spec: Spec, criterion: Criterion, labels: dict[str, str]) -> Needs:
    if spec.data.target is None and criterion != "demographic_parity":
        raise SpecError(f"the criterion '{criterion}' needs this key", "data.target")
    return Needs(
        "class" if spec.data.target else None, baseline=True, labels=labels, is_training=False
    )


def get_link(loss: Loss | None, key: str) -> Link:
    """Return the probabilities of `loss`, by default logistic. An error names the spec's `key`."""
    loss = loss or Logistic.model_construct()
    if not loss.is_margin or loss.probability(np.zeros(1)) is None:
        raise SpecError(
            f"the test needs a classifier with probabilities, and '{loss.name}' gives none",
            key,
            hint="use a logistic model, or test a column of this model's scores with task.scores",
        )
    return cast("Link", loss.probability)


@dataclass(frozen=True)
class ParityCondition(Condition):
    """h = c·link(z), where c contrasts each group's mean with the first group's."""

    comparison: GroupComparison
    slopes: Array
    intercept: float
    link: Link

    def __post_init__(self) -> None:
        if math.isfinite(self.metric.label):
            cause = "only features move in a test of fairness"
            raise SpecError(cause, "cost.label", hint="remove it")
        if self.slopes.any() and not self.kappa:
            cause = "lists every feature that the model uses"
            raise SpecError(cause, "cost.fixed", hint="remove one")

    @cached_property
    def kappa(self) -> float:
        """The largest change of the score per unit of distance."""
        return self.metric.kappa(self.slopes)

    @cached_property
    def scores(self) -> Array:
        return np.asarray(self.sample.x @ self.slopes + self.intercept)

    @cached_property
    def score_gradient(self) -> Array:
        return np.append(self.metric.gradient(self.slopes), 0.0)

    @cached_property
    def _contrasts(self) -> Array:
        return build_contrasts(self.comparison.strata, self.sample.mass)

    def compute_moments(self, moves: Array) -> Array:
        probabilities = self.link(self.scores + moves @ self.score_gradient)
        return np.asarray(self._contrasts * probabilities[:, None])

    @cached_property
    def profile_norm(self) -> ProfileNorm:
        weights = self.sample.mass * (self.kappa * differentiate_link(self.link, self.scores)) ** 2
        return QuadraticProfileNorm(self._contrasts.T @ (weights[:, None] * self._contrasts))

    def linearize_hypothesis(self) -> Linearization:
        """The groups' masses are estimated too, which centres each row on the common mean."""
        centered = center_strata(self.link(self.scores), self.comparison.strata, self.sample.mass)
        return Linearization(self._contrasts * centered[:, None], self.profile_norm)

    def compute_shift_moves(self, shifts: Array) -> Array:
        """Return the cheapest moves that change the scores by `shifts`."""
        move = self.compute_best_moves(self.score_gradient) * 2 / (self.kappa**2 or 1.0)
        return np.outer(shifts, move)

    def reply(self, multiplier: Array) -> Array:
        shifts = np.zeros(len(self.scores))
        for rows in chain.from_iterable(self.comparison.strata):
            if reward := float(multiplier @ self._contrasts[rows[0]]) * self.kappa**2:
                shifts[rows] = find_best_shifts(self.link, self.scores[rows], reward)
        return self.compute_shift_moves(shifts)
