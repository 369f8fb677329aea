"""The base class of problems that choose a point to minimise the risk of a loss on a sample."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ambiset.errors import SolveError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import TransportBall
from ambiset.model.cost import Metric
from ambiset.numerics.arrays import Array
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.weighted_sample import WeightedSample
from ambiset.problems.base import Problem


class InfeasibleError(SolveError):
    """No point satisfies the constraints on these rows."""


class StochasticProblem(Problem[Array]):
    """Minimise over a vector θ the risk of the rows' losses over `ambiguity`, plus a penalty.

    A subclass is a frozen dataclass with `sample`, a `WeightedSample`, and `ambiguity`. With
    `compute_losses`, and a solver for the plain sample, it gets cross-validation and trimming.
    If it is convex and also has `compute_gradient`, it gets every reweighting set.
    """

    ambiguity: Ambiguity | None

    if TYPE_CHECKING:  # a subclass defines it as a field or as a property

        @property
        def sample(self) -> WeightedSample:
            """The rows."""

    def compute_losses(self, point: Array) -> Array:
        """Return each row's loss at `point`."""
        raise NotImplementedError

    def take_sample(self, rows: Array, mass: Array | None) -> Self:
        """Return a copy on some rows. Override it if `sample` is no field; callers use `take`."""
        return replace(self, sample=self.sample.take(rows, mass))  # type: ignore[type-var]

    def compute_gradient(self, point: Array, weights: Array) -> Array:
        """Return a subgradient in `point` of `weights @ compute_losses(point)`."""
        raise NotImplementedError

    @property
    def has_gradient(self) -> bool:
        """Whether the problem is convex and continuous, and defines `compute_gradient`."""
        return False

    @property
    def parameter_count(self) -> int:
        """The length of θ. The default is one parameter for each column of `sample`."""
        return int(self.sample.x.shape[1])

    @property
    def row_mass(self) -> Array:
        """The rows' masses, which sum to 1."""
        return self.sample.mass

    @property
    def classes(self) -> Array | None:
        """Each row's class, if there are classes to stratify by."""
        return None

    @property
    def sample_metric(self) -> Metric | None:
        """The cost of moving a row of `sample`, if rows can move."""
        return None

    @property
    def risk_measure(self) -> RiskMeasure:
        """How the losses become a risk. The default is their mean."""
        return RiskMeasure()

    def compute_penalty(self, point: Array) -> tuple[float, Array]:
        """Return the part of the objective that depends on no row, and its subgradient."""
        return 0.0, np.zeros(len(point))

    def linearize_constraints(self, point: Array) -> tuple[Array, Array]:
        """Return the values of the convex constraints cⱼ(θ) ≤ 0, and their subgradients as rows.

        Scale them so that a violation of 1e-9 is negligible. An equality is two inequalities.
        """
        return np.zeros(0), np.zeros((0, len(point)))

    def compute_constraint_terms(self, point: Array) -> Array:
        """Return, for each constraint on the distribution, terms whose mean over the rows is ≤ 0.

        Cross-validation rejects a radius whose solutions violate one on the held-out rows.
        """
        return np.zeros((0, len(self.row_mass)))

    def compute_tie_breakers(self, point: Array) -> Array | float:
        """Return tiny additions to the losses, which decide which of equal losses is trimmed."""
        return 0.0

    def check_ball(self, ball: TransportBall) -> None:
        """Raise SpecError if the worst case over `ball` is infinite or not computable."""

    def compute_ball_risk(self, ball: TransportBall, point: Array) -> float | None:
        """Return the worst-case risk of `point` over `ball`; None if it cannot be computed."""
        return None

    def compute_ball_terms(self, ball: TransportBall, point: Array) -> Array | None:
        """Return each row's term in that risk; None if they rank the rows as their losses do."""
        return None

    def over(self, ambiguity: Ambiguity | None) -> Self:
        """Return the problem over another set. One that contains only the sample becomes None."""
        is_trivial = ambiguity and ambiguity.is_trivial
        return replace(self, ambiguity=None if is_trivial else ambiguity)  # type: ignore[type-var]

    def make_pilot(self, trimming: Ambiguity) -> Self:
        """Return the problem over `trimming` whose solution identifies the rows to discard."""
        return self.over(trimming)

    def take(self, rows: Array, mass: Array | None = None) -> Self:
        """Return the problem on the indices `rows`, with their own masses or with `mass`."""
        subset = self.take_sample(rows, mass)
        if self.ambiguity and self.ambiguity.label_columns:
            return subset.over(self.ambiguity.take(rows))
        return subset

    def reweight(self, mass: Array) -> Self:
        """Return the problem on all its rows with other masses, which may be 0."""
        return self.take(np.arange(len(mass)), mass)

    def empirical_risk(self, point: Array) -> float:
        """Return the risk of `point` on the sample as it is, before any penalty."""
        return self.risk_measure.compute_risk(self.compute_losses(point), self.row_mass)

    def worst_risk(self, point: Array) -> float | None:
        """Return the risk of `point` over `ambiguity`, before any penalty or constraint."""
        return self.ambiguity.risk(self, point) if self.ambiguity else self.empirical_risk(point)

    def check(self) -> None:
        if self.ambiguity:
            self.ambiguity.check(self)

    def objective(self, point: Array) -> float | None:
        risk = self.worst_risk(point)
        return None if risk is None else risk + self.compute_penalty(point)[0]
