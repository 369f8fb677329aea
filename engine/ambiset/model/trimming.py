"""The trimmings of a sample, and the rules that choose their level."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo, field_validator

from ambiset.data.sample import Sample
from ambiset.errors import SolveError
from ambiset.model.ambiguity import Ambiguity, Perturbation
from ambiset.model.ball import MEMBERSHIP_TOLERANCE, TransportBall
from ambiset.numerics.arrays import Array, weighted_median
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.trimming import compute_trimming_weights
from ambiset.plugin.component import Component
from ambiset.plugin.options import Share
from ambiset.plugin.registry import load_registry
from ambiset.plugin.slot import Slot

_MAX_RERANKINGS = 10
_SHARE_ADAPTER = TypeAdapter(Share)


@dataclass(frozen=True)
class Level:
    """A chosen trimming level, with the reason."""

    value: float
    reason: str
    start: Any = None
    """A `Solution` found while choosing, from which the main solve can start."""
    values: dict[str, Any] = field(default_factory=dict)
    """Further values for the result."""


class LevelRule(Component):
    """A method that chooses a trimming level from the data. A spec names it as `level`."""

    kind = "level_rule"

    def objections(self, problem: Any) -> list[str]:
        """Return every reason that the rule cannot serve `problem`, without solving it."""
        return []

    def choose(self, problem: Any, context: Any) -> Level:
        """Return the level for `problem`, whose `ambiguity` is the trimming, without `then`."""
        raise NotImplementedError


def _read_level(value: Any, info: ValidationInfo) -> str | float:
    if not (isinstance(value, str) and value.replace("_", "").isalpha()):
        return _SHARE_ADAPTER.validate_python(value)
    registry = (info.context or {}).get("registry") or load_registry()
    return registry.find(LevelRule, value).name


class TrimmingSet(Ambiguity):
    """The distributions that remain when at most the fraction `level` of the mass is discarded.

    A `StochasticProblem` minimises its risk over them, so it discards the rows of highest loss.
    """

    trims = True

    level: Annotated[
        str | float, PlainValidator(_read_level, json_schema_input_type=Share | str)
    ] = Field(
        "auto",
        description="The fraction of the data that may be set aside, or the rule that chooses "
        "it: auto or, for classifiers, penalised.",
    )
    reference_level: Share = Field(0.0, description="The same fraction for the reference.")
    per_class: bool = Field(True, description="Whether to trim at most `level` of each class.")
    then: Slot[Ambiguity] | None = Field(
        None, description="A ball or a reweighting set around the trimmed sample."
    )

    @field_validator("then")
    @classmethod
    def _refuse_nested_trimming(cls, then: Ambiguity | None) -> Ambiguity | None:
        if then and then.trims:
            raise ValueError("a trimming cannot follow another; raise `level`, or name a ball")
        return then

    @property
    def size(self) -> float | None:
        return None if isinstance(self.level, str) else self.level

    @property
    def alpha(self) -> float:
        """The level of a settled trimming."""
        if isinstance(self.level, str):
            raise SolveError(
                f"the trimming level is still the rule '{self.level}'",
                hint="the task must call `ambiguity.settle` before `context.solve`",
            )
        return self.level

    def with_size(self, size: float) -> Self:
        return self.model_copy(update={"level": float(size)})

    def with_inner(self, inner: Ambiguity | None) -> Self:
        """Return a copy with another set, or none, as `then`."""
        return self.model_copy(update={"then": inner})

    @property
    def inner(self) -> Ambiguity | None:
        """`then`, unless it contains only the sample."""
        return None if self.then is None or self.then.is_trivial else self.then

    @property
    def ball(self) -> TransportBall | None:
        return self.inner.ball if self.inner else None

    @property
    def is_trivial(self) -> bool:
        return self.level == 0 and not self.reference_level and self.inner is None

    @property
    def label_columns(self) -> Mapping[str, str]:
        return self.then.label_columns if self.then else {}

    def bind(self, sample: Sample) -> Self:
        return self.with_inner(self.then.bind(sample)) if self.then else self

    def take(self, rows: Array) -> Self:
        return self.with_inner(self.then.take(rows)) if self.then else self

    def describe(self) -> str:
        level = "a fraction, to be chosen," if self.size is None else f"{100 * self.size:.4g}%"
        then = f", and then {self.inner.describe()}" if self.inner else ""
        return f"the ways to set aside {level} of the rows{then}"

    def select_classes(self, classes: Array | None) -> Array | None:
        """Return `classes` if each is trimmed separately, and otherwise None."""
        return classes if self.per_class else None

    def compute_kept(self, problem: Any, point: Array) -> Array:
        """Return the fraction of each row in the trimming that minimises the risk of `point`."""
        mass, classes = problem.row_mass, self.select_classes(problem.classes)
        losses, tie_breakers = problem.compute_losses(point), problem.compute_tie_breakers(point)
        if problem.risk_measure.variance_weight:
            return self._compute_central_kept(losses, mass, problem.risk_measure)
        kept = compute_trimming_weights(losses + tie_breakers, mass, self.alpha, classes)
        # A row's term in the inner set's risk depends on which other rows are kept.
        for _ in range(_MAX_RERANKINGS if self.ball and self.alpha else 0):
            assert self.inner
            terms = self.inner.compute_row_terms(problem.reweight(mass * kept), point)
            if terms is None:
                break
            previous = kept
            kept = compute_trimming_weights(terms + tie_breakers, mass, self.alpha, classes)
            if np.array_equal(previous, kept):
                break
        return kept

    def _compute_central_kept(self, losses: Array, mass: Array, measure: RiskMeasure) -> Array:
        """A variance rises with losses on both sides, so keep the best window of sorted losses."""
        order = np.argsort(losses)
        centered = losses[order] - weighted_median(losses, mass)
        edges = np.append(0.0, np.cumsum(mass[order]))
        # The risk is concave in the masses, so an optimal window starts or ends at an edge.
        starts = np.append(edges, edges - (1 - self.alpha)).clip(0, self.alpha)
        mean, square = (
            np.diff(np.interp([starts, starts + 1 - self.alpha], edges, integral), axis=0)[0]
            / (1 - self.alpha)
            for integral in (np.append(0.0, np.cumsum(mass[order] * centered**k)) for k in (1, 2))
        )
        best = (measure.mean_weight * mean + measure.variance_weight * (square - mean**2)).argmin()
        center = mean[best] + losses[order[0]] - centered[0]
        return compute_trimming_weights(measure.compute_terms(losses, center), mass, self.alpha)

    def restrict[P](self, problem: P, kept: Array) -> P:
        """Return `problem` on the `kept` fractions of its rows, over the inner set."""
        inner: Any = replace(problem, ambiguity=self.inner)  # type: ignore[type-var]
        rows = np.flatnonzero(kept)
        restricted: P = inner.take(rows, inner.row_mass[rows] * kept[rows])
        return restricted

    def risk(self, problem: Any, point: Array) -> float | None:
        return self.compute_kept_risk(problem, point, self.compute_kept(problem, point))

    def compute_kept_risk(self, problem: Any, point: Array, kept: Array) -> float | None:
        """Return the risk of `point` on one trimming."""
        if self.inner:
            restricted = self.restrict(problem, kept)
            risk: float | None = restricted.ambiguity.risk(restricted, point)
            return risk
        mass = (problem.row_mass * kept)[kept > 0]
        losses = problem.compute_losses(point)[kept > 0]
        return float(problem.risk_measure.compute_risk(losses, mass / mass.sum()))

    def contains(self, perturbation: Perturbation) -> bool | None:
        """With a reweighting set as `then`, membership is unknown: it depends on the trimming."""
        weights, new_weights = perturbation.weights, perturbation.new_weights
        if self.inner and not self.ball:
            return None
        excess = np.maximum(new_weights - weights / (1 - self.alpha), 0).sum()
        if (classes := self.select_classes(perturbation.classes)) is not None:
            codes = np.unique(classes, return_inverse=True)[1]
            excess += np.abs(np.bincount(codes, new_weights - weights)).sum()
        if excess > MEMBERSHIP_TOLERANCE:
            return False
        if self.ball:
            return self.ball.contains(replace(perturbation, weights=new_weights))
        return not perturbation.distance
