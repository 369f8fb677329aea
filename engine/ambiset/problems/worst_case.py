"""Find the distribution in an ambiguity set that maximises the mean loss of a fixed model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset.errors import SolveError, SpecError
from ambiset.model.ambiguity import Ambiguity, Perturbation
from ambiset.model.ball import MEMBERSHIP_TOLERANCE, TransportBall
from ambiset.model.cost import Metric
from ambiset.model.design import Design
from ambiset.model.loss import Loss
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.numerics.norms import compute_lp_norm
from ambiset.problems.base import Problem
from ambiset.problems.fit import FitProblem

_MASS_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Model:
    """A linear model with its loss, on the problem's rows."""

    design: Design
    loss: Loss
    beta: Array

    def losses(self, y: Array, scores: Array) -> Array:
        """Return the loss of `y` and `scores`, which are in the design's units and broadcast."""
        y, scores = np.broadcast_arrays(y, scores)
        return self.loss.compute_losses(y.ravel(), scores.ravel()).reshape(y.shape)


@dataclass(frozen=True)
class Event:
    """The union over k of the half-spaces slopes[k]·x + intercepts[k] ≥ 0, or > 0 if strict."""

    slopes: Array
    intercepts: Array
    is_strict: Array

    def compute_indicators(self, x: Array) -> Array:
        """Return 1 for each row in the event, and 0 for the others. Rounding breaks no tie."""
        indicators = np.empty(len(x))
        for rows in row_blocks(len(x), self.slopes.size):
            values = x[rows] @ self.slopes.T + self.intercepts
            errors = 1e-14 * (np.abs(x[rows]) @ np.abs(self.slopes.T) + np.abs(self.intercepts))
            is_inside = np.where(self.is_strict, values > errors, values >= -errors)
            indicators[rows] = is_inside.any(axis=1)
        return indicators


@dataclass(frozen=True)
class Support:
    """A finite set of points to which all mass is restricted, in the data's units."""

    x: Array
    y: Array | None = None
    """The target at each point. If None, a row keeps its own target."""
    losses: Array | None = None
    """The loss at each point, if the problem has no model."""


@dataclass(frozen=True)
class Stress:
    """A discrete distribution whose atom k takes `mass[k]` from row `rows[k]`, counted from 0.

    The atom lies at the support point with index `places[k]`; or at its row's features plus
    `lengths[k] * steps[k]`; or, if both are None, at its row. Changes are in the data's units.
    """

    rows: Array
    mass: Array
    places: Array | None = None
    lengths: Array | None = None
    steps: Array | None = None
    """A matrix with a row for each atom, or one vector for all atoms."""
    target_changes: Array | None = None
    """A class that flips changes by ±2."""
    attained: bool = True
    """False if no distribution attains the supremum; this one is then within the tolerance."""

    def part(self, atoms: slice) -> Stress:
        """Return a slice of the atoms."""
        arrays = {
            name: getattr(self, name)
            for name in ("rows", "mass", "places", "lengths", "target_changes")
        }
        if self.steps is not None and self.steps.ndim == 2:
            arrays["steps"] = self.steps
        return replace(self, **{k: v[atoms] for k, v in arrays.items() if v is not None})


@dataclass(frozen=True)
class WorstCaseProblem(Problem[Stress]):
    """Maximise the mean loss over the ambiguity set. A solution's `bound` is an upper bound."""

    x: Array
    """The features, in the data's units."""
    y: Array | None
    mass: Array
    losses: Array
    """The loss of each row before it moves."""
    metric: Metric
    ambiguity: Ambiguity | None = None
    model: Model | None = None
    support: Support | None = None
    box: Array | None = None
    """The ball's lower and upper bounds on each feature and then the target, if it has any."""
    event: Event | None = None
    """In place of a model. The loss is its indicator, so the mean loss is its probability."""

    @property
    def classes(self) -> Array | None:
        """Each row's class, if the model is a classifier."""
        return self.y if self.model and self.model.design.is_margin else None

    def over(self, ambiguity: Ambiguity | None) -> Self:
        """Return the problem over another set. One that contains only the sample becomes None."""
        if ambiguity and ambiguity.is_trivial:
            return replace(self, ambiguity=None, support=None)
        return replace(self, ambiguity=ambiguity)

    def describe(self) -> str:
        subject = f"mean {self.model.loss.name} loss" if self.model else "mean of the given losses"
        if self.event:
            subject = "probability of an event"
        over = f" over {self.ambiguity.describe()}" if self.ambiguity else ""
        support = f", on a support of {len(self.support.x):,} points" if self.support else ""
        return f"Find the largest {subject} on {len(self.x):,} rows{over}{support}."

    @cached_property
    def place_scores(self) -> Array:
        """The model's score at each support point, in its design's units."""
        assert self.model and self.support
        design, beta = self.model.design, self.model.beta
        slopes = beta[: design.width] / design.spread
        return np.asarray((self.support.x - design.center) @ slopes + beta[design.width :].sum())

    def losses_at(self, rows: Array, places: Array) -> Array:
        """Return the loss of `rows` at the support indices `places`. The two broadcast."""
        assert self.support
        if self.support.losses is not None:
            return np.asarray(self.support.losses[places])
        assert self.model and self.y is not None
        y = self.y[rows] if self.support.y is None else self.support.y[places]
        design, scores = self.model.design, self.place_scores[places]
        if design.score_offset is None:
            return self.model.losses(y - design.shift, scores)
        return self.model.losses(y, scores + design.score_offset[rows])

    def changes(self, stress: Stress) -> tuple[Array, Array]:
        """Return the change in each atom's features, and in its target, from its row's."""
        rows, places = stress.rows, stress.places
        target_changes = stress.target_changes
        if target_changes is None:
            target_changes = np.zeros(len(rows))
        if places is not None:
            assert self.support
            if self.support.y is not None and self.y is not None:
                target_changes = self.support.y[places] - self.y[rows]
            return self.support.x[places] - self.x[rows], target_changes
        if stress.lengths is None:
            return np.broadcast_to(0.0, (len(rows), self.x.shape[1])), target_changes
        return stress.lengths[:, None] * stress.steps, target_changes

    def compute_distances(self, stress: Stress) -> Array:
        """Return the distance of each atom from its row, including the cost of a changed target.

        It is infinite if the atom changes a column that `metric` holds fixed.
        """
        metric = self.metric
        lengths, target_changes = np.zeros((2, len(stress.rows)))
        for block in row_blocks(len(lengths), self.x.shape[1]):
            feature_changes, target_changes[block] = self.changes(stress.part(block))
            if feature_changes.size:
                moves_fixed_column = feature_changes[:, ~metric.movable].any(axis=1)
                if metric.cost.is_norm:
                    block_lengths = metric.cost.length(metric.embed(feature_changes))
                else:
                    x = self.x[stress.rows[block]]
                    costs = metric.cost.paired(metric.embed(x), metric.embed(x + feature_changes))
                    block_lengths = metric.cost.as_distance(costs)
                lengths[block] = np.where(moves_fixed_column, np.inf, block_lengths)
        if not (is_changed := target_changes != 0).any():
            return lengths
        if np.isinf(metric.label):
            return np.where(is_changed, np.inf, lengths)
        sizes = np.abs(target_changes) / metric.target_scale
        if self.classes is not None:
            sizes = is_changed.astype(float)
        costs = lengths**metric.order + metric.label * sizes**metric.order
        return np.asarray(costs ** (1 / metric.order))

    def losses_under(self, stress: Stress) -> Array:
        """Return the loss of each atom."""
        if stress.places is not None:
            return self.losses_at(stress.rows, stress.places)
        if self.event:
            return self.event.compute_indicators(self.x[stress.rows] + self.changes(stress)[0])
        if self.model is None or stress.lengths is None or stress.steps is None:
            return np.asarray(self.losses[stress.rows])
        design, beta = self.model.design, self.model.beta
        shifts = stress.lengths * (stress.steps @ (beta[: design.width] / design.spread))
        y = design.y[stress.rows] + (
            0.0 if stress.target_changes is None else stress.target_changes
        )
        return self.model.losses(y, design.compute_scores(beta)[stress.rows] + shifts)

    def check(self) -> None:
        if self.ambiguity and self.ambiguity.ball:
            self.check_ball(self.ambiguity.ball)

    def check_ball(self, ball: TransportBall) -> None:
        """Raise SpecError if the worst case over `ball` is infinite or not computable."""
        if self.support and ball.bounds:
            raise SpecError("the support already says where rows may go", "ambiguity.bounds")
        if self.model and not self.support:
            ball.check_model(self.model.design, self.model.loss)
        if self.event and not self.support:
            if not self.metric.cost.is_norm:
                raise SpecError("an event needs a cost that is a norm", "cost", hint="use `norm`")
            if ball.bounds and (self.metric.whitening is not None or not self.metric.cost.lp_norm):
                raise SpecError(
                    "a box needs the cost `norm`, which keeps columns apart", "ambiguity.bounds"
                )

    def objective(self, point: Stress) -> float:
        if not (point.mass.min() >= 0 and abs(point.mass.sum() - 1) <= _MASS_TOLERANCE):
            raise SolveError(
                f"the solver's masses are not a distribution: they sum to {point.mass.sum():.12g} "
                f"and the smallest is {point.mass.min():.3g}; set `solver` to another solver"
            )
        self._check_membership(point)
        return self.compute_mean_loss(point)

    def compute_mean_loss(self, stress: Stress) -> float:
        return float(stress.mass @ self.losses_under(stress))

    def make_perturbation(self, stress: Stress) -> Perturbation:
        """Return the weights and the transport distance by which a set judges `stress`."""
        distances = np.where(stress.mass > 0, self.compute_distances(stress), 0.0)
        distance = np.inf
        if np.isfinite(distances).all():
            distance = float(compute_lp_norm(distances, self.metric.order, stress.mass))
        weights = np.bincount(stress.rows, stress.mass, len(self.mass))
        return Perturbation(self.mass, weights, distance, self.classes)

    def _check_membership(self, stress: Stress) -> None:
        perturbation = self.make_perturbation(stress)
        mass_change = np.abs(perturbation.new_weights - self.mass).sum() / 2
        if self.ambiguity:
            is_inside = self.ambiguity.contains(perturbation) is not False
        else:
            is_inside = mass_change <= MEMBERSHIP_TOLERANCE and not perturbation.distance
        if not is_inside:
            reason = (
                f"it reweights {mass_change:.6g} of the mass, and moves rows by a distance of "
                f"{perturbation.distance:.8g}"
            )
        elif self.support and stress.places is None and stress.lengths is not None:
            reason = "it moves rows off the support"
        elif self._violates_bounds(stress):
            reason = "it moves rows beyond ambiguity.bounds"
        else:
            return
        subject = self.ambiguity.describe() if self.ambiguity else "the sample"
        raise SolveError(
            f"the solver's distribution is outside {subject}: {reason}",
            hint="set `solver` to another solver",
        )

    def _violates_bounds(self, stress: Stress) -> bool:
        if self.box is None:
            return False
        y = np.zeros(len(self.x)) if self.y is None else self.y
        for block in row_blocks(len(stress.rows), self.x.shape[1]):
            atoms = stress.part(block)
            changes = np.column_stack(self.changes(atoms))
            original = np.column_stack([self.x[atoms.rows], y[atoms.rows]])
            excess = np.abs(original + changes - (original + changes).clip(*self.box))
            if (excess > MEMBERSHIP_TOLERANCE * np.abs(changes) + 1e-12 * np.abs(original)).any():
                return True
        return False

    def rounding(self, point: Stress) -> float:
        summation_error = 1e-13 * float(point.mass @ np.abs(self.losses_under(point)))
        if not self.model:
            return summation_error
        fit = FitProblem(self.model.design, self.model.loss)
        return summation_error + fit.rounding(self.model.beta)
