"""The smallest radius whose held-out risk is statistically as good as the best."""

import math
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    Array,
    Ball,
    Context,
    DivergenceBall,
    FitProblem,
    Positive,
    Radius,
    RadiusRule,
    Slot,
    Solution,
    SolveError,
    Splitter,
    StochasticProblem,
    TimeLimitError,
    UnboundedError,
)
from ambiset.problems.covariance import CovarianceProblem
from ambiset.problems.fit import LinearModelProblem
from ambiset.problems.portfolio import UnreachableError
from ambiset.problems.stochastic import InfeasibleError
from ambiset_plugins.algorithms.convex.rotation import rotate_for_folds
from ambiset_plugins.radius_rules.base import (
    get_sampling_scheme,
    get_transport_metric,
    mark_seed_dependent,
)
from ambiset_plugins.radius_rules.path import RadiusPath, build_transport_path
from ambiset_plugins.statistics.resampling import ObservationCounts, Split, Subset

_DEFAULT_FOLD_COUNT = 5
_SUFFICIENT_HELD_OUT_ROWS = 3000
_SOLVER_TOLERANCE = 1e-2
_TIE_TOLERANCE = 1e-4
"""Held-out risks within this relative difference are equal."""
_CRITICAL_VALUE = 1.645
"""A radius is worse than the best if a one-sided paired z test at 5% says so."""
_MAX_EXCESS_LOSS = 0.005
"""A fit gives up at most this fraction of the best held-out loss for a smaller radius."""
_MAX_STALLED_STEPS = 2


class CrossValidation(RadiusRule):
    """The smallest radius whose held-out risk is statistically as good as the best."""

    name = "cross_validation"
    default_confidence = None

    folds: int | None = Field(
        None,
        ge=2,
        le=1000,
        description="How many folds. Default: five, using only enough to hold out 3,000 rows.",
    )
    radii: tuple[Positive, ...] | None = Field(
        None, min_length=1, description="The radii to try. Default: a path that suits the data."
    )
    splits: Slot[Splitter] | None = Field(
        None,
        description="In place of `folds`: a splitter, as in `validation`, to tune for a shift "
        "between groups or over time.",
    )

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        if self.folds and self.splits:
            raise ValueError("give `folds` or `splits`, not both")
        return self

    def objections(self, problem: Any) -> list[str]:
        if not isinstance(problem, StochasticProblem):
            return ["chooses a radius only for a task that optimises; give a number"]
        has_path = isinstance(problem.ambiguity, DivergenceBall) or get_transport_metric(problem)
        return [] if has_path or self.radii else ["has no default radii for this set; give `radii`"]

    def choose(self, problem: StochasticProblem, confidence: float, context: Context) -> Radius:
        splits, suffix = self.make_splits(problem, context)
        if (classes := problem.classes) is not None:  # in time order, early rows may be one class
            splits = [split for split in splits if np.ptp(classes[split[0][0]])]
        if isinstance(problem, LinearModelProblem) and isinstance(
            problem.ambiguity, DivergenceBall
        ):
            # No reweighting gives a minimum to a fold in which a rare level separates the classes.
            splits = [s for s in splits if _has_minimum(problem.take(*s[0]).over(None), context)]
        training = [problem.take(*subset) for subset, _ in splits]
        path = self._build_path(problem, training)
        if not splits:
            metric = get_transport_metric(problem)
            index = 0 if metric and math.isinf(metric.order) else len(path.radii) // 4
            return Radius(path.radii[index], self.name, "a cautious value: no row can be held out")
        rotated = rotate_for_folds(problem) if isinstance(problem, FitProblem) else problem
        if rotated is not problem:
            training = [rotated.take(*subset) for subset, _ in splits]
        curve = _ValidationCurve(rotated, splits, training, context)
        try:
            self._search_path(path, curve, context)
        except UnreachableError:
            return Radius(0.0, self.name, "no radius let every fold reach the target return")
        acceptable = [radius for radius in curve.terms if curve.is_acceptable(radius)]
        largest = max(acceptable or curve.solutions)  # every radius may violate a constraint
        radius = min((r for r in acceptable if r >= path.floor), default=largest)
        folds = f"{len(splits)} folds" if len(splits) > 1 else "one fold"
        limit = ", down to the sampling noise," if 0 < path.floor <= radius else ""
        reason = f"the smallest{limit} whose held-out risk is statistically as good as the best"
        start = curve.model_starts.get(radius) if rotated is problem else None
        return Radius(radius, self.name, f"{reason}, on {folds}{suffix}", start)

    def make_splits(self, problem: StochasticProblem, context: Context) -> tuple[list[Split], str]:
        """Return the splits, and words that describe them after 'on 5 folds'."""
        if self.splits:
            return _apply_splitter(self.splits, problem, context), f" from '{self.splits.name}'"
        sample, fold_count = problem.sample, self.folds or _DEFAULT_FOLD_COUNT
        scheme, rng = get_sampling_scheme(sample, context), context.rng("folds")
        rows = ObservationCounts.in_order(sample.mass, sample.counts)
        if scheme.clusters is not None:
            splits, suffix = rows.split_clusters(fold_count, scheme.clusters, rng), " of clusters"
        elif scheme.is_timed:
            splits, suffix = rows.split_forward(fold_count), " in time order"
        else:
            rows = ObservationCounts.by_content(sample.x, sample.y, sample.mass, sample.counts)
            strata = np.zeros(len(sample.mass)) if problem.classes is None else problem.classes
            splits, suffix = rows.split(fold_count, strata[rows.rows], rng), ""
        if scheme.clusters is not None or not scheme.is_timed:
            mark_seed_dependent(context)
        sufficient = fold_count * _SUFFICIENT_HELD_OUT_ROWS / sample.effective_size
        return list(islice(splits, self.folds or math.ceil(sufficient - 1e-9))), suffix

    def _build_path(
        self, problem: StochasticProblem, training: list[StochasticProblem]
    ) -> RadiusPath:
        if self.radii:
            return RadiusPath(sorted(self.radii, reverse=True))
        if metric := get_transport_metric(problem):
            return build_transport_path(problem, training, metric)
        assert isinstance(problem.ambiguity, DivergenceBall)
        return RadiusPath(problem.ambiguity.list_radii(problem.sample.effective_size))

    def _search_path(self, path: RadiusPath, curve: _ValidationCurve, context: Context) -> None:
        """Evaluate the radii in both directions from `path.floor`, or from `path.start`.

        On a default path, each direction ends once no further radius can be chosen. A radius at
        which some fold has no solution is skipped. If all are, its error is raised.
        """
        rising = [radius for radius in reversed(path.radii) if radius >= (path.floor or path.start)]
        falling, failure = path.radii[len(rising) :], None
        for radii in (rising, falling) if path.floor else (falling, rising):
            stalled_steps = curve.count_rejected_largest() if radii is rising else 0
            if stalled_steps >= _MAX_STALLED_STEPS:
                continue
            for radius in context.progress(radii, "cross-validating"):
                try:
                    curve.evaluate_radius(radius)
                except TimeLimitError:
                    raise
                except SolveError as error:
                    failure = error
                    if isinstance(error, InfeasibleError if radii is rising else UnboundedError):
                        break  # every further radius fails in the same way
                    continue
                is_stalled = not curve.is_acceptable(radius) or (
                    radius < path.floor and radius != curve.best_radius
                )
                stalled_steps = stalled_steps + 1 if is_stalled else 0
                limit = _MAX_STALLED_STEPS + (curve.best_radius == path.radii[0])
                is_last = radii is falling and curve.is_interpolating(radius)
                if (stalled_steps >= limit or is_last) and not self.radii:
                    break
        if failure and not curve.solutions:
            raise failure


def _has_minimum(problem: StochasticProblem, context: Context) -> bool:
    try:
        context.solve(problem, None, _SOLVER_TOLERANCE)
    except UnboundedError:
        return False
    return True


def _apply_splitter(
    splitter: Splitter, problem: StochasticProblem, context: Context
) -> list[Split]:
    """Split the rows of `context`, which are those of `problem` with possibly other masses."""
    mass_ratios = problem.row_mass / context.sample.mass

    def make_subset(rows: Array, mass: Array | None) -> Subset:
        return rows, problem.row_mass[rows] if mass is None else mass * mass_ratios[rows]

    return [
        (
            make_subset(split.training, split.training_mass),
            make_subset(split.held_out, split.held_out_mass),
        )
        for split in context.list_splits(splitter, "ambiguity.radius.splits")
    ]


@dataclass
class _ValidationCurve:
    """The risk of the pooled held-out rows at each radius. One fold has too short a tail."""

    problem: StochasticProblem
    splits: list[Split]
    training: list[StochasticProblem]
    context: Context
    terms: dict[float, Array] = field(default_factory=dict)
    """For each radius, the held-out rows' terms, whose weighted mean is the risk."""
    solutions: dict[float, list[Solution[Array]]] = field(default_factory=dict)
    """Each fold's solution at the smallest and the largest radius, as starts for the next."""
    model_starts: dict[float, Solution[Array]] = field(default_factory=dict)
    """For a linear model, the first fold's solution at each radius."""

    def __post_init__(self) -> None:
        subsets = [held_out for _, held_out in self.splits]
        rows, mass = (np.concatenate(parts) for parts in zip(*subsets, strict=True))
        unit_mass = get_sampling_scheme(self.problem.sample, self.context).observation_mass
        self._held_out = [self.problem.take(*subset) for subset in subsets]
        self._mass = mass / mass.sum()
        self._variance_weights = self._mass * unit_mass[rows] / mass.sum()

    def evaluate_radius(self, radius: float) -> None:
        """Add the terms at `radius`, which lies outside the range of the radii so far."""
        nearest = min(self.solutions, key=lambda other: abs(other - radius), default=radius)
        solutions = []
        for problem, start in zip_longest(self.training, self.solutions.get(nearest, [])):
            assert isinstance(problem.ambiguity, Ball)
            sized = problem.over(problem.ambiguity.with_size(radius))
            solutions.append(self.context.solve(sized, start, _SOLVER_TOLERANCE))
        if isinstance(self.problem, LinearModelProblem):
            self.model_starts[radius] = solutions[0]
        known, measure = self.solutions | {radius: solutions}, self.problem.risk_measure
        self.solutions = {each: known[each] for each in (min(known), max(known))}
        pairs = zip(self._held_out, solutions, strict=True)
        terms = np.hstack([rows.compute_constraint_terms(each.point) for rows, each in pairs])
        if (terms @ self._mass > 1e-12).any():
            raise SolveError(f"at radius {radius:g}, the held-out rows violate a constraint")
        pairs = zip(self._held_out, solutions, strict=True)
        losses = np.concatenate([rows.compute_losses(solution.point) for rows, solution in pairs])
        self.terms[radius] = measure.compute_terms(
            losses, measure.compute_threshold(losses, self._mass)
        )

    @property
    def best_radius(self) -> float:
        return min(self.terms, key=lambda radius: float(self._mass @ self.terms[radius]))

    def count_rejected_largest(self) -> int:
        """Return how many of the radii so far lie above the largest acceptable one."""
        largest = max(filter(self.is_acceptable, self.terms), default=0.0)
        return sum(radius > largest for radius in self.terms)

    def is_interpolating(self, radius: float) -> bool:
        """Return whether every fold's regression has no residual, as at every smaller radius."""
        if not (isinstance(self.problem, LinearModelProblem) and self.problem.loss.is_residual):
            return False
        limit = _TIE_TOLERANCE * float(self._mass @ self.terms[radius])
        pairs = zip(self.training, self.solutions[radius], strict=True)
        return all(0 <= problem.empirical_risk(best.point) <= limit for problem, best in pairs)

    def is_acceptable(self, radius: float) -> bool:
        """Return whether the risk at `radius` is statistically as good as the best so far."""
        best_terms = self.terms[self.best_radius]
        differences = self.terms[radius] - best_terms
        excess, best = float(self._mass @ differences), abs(float(self._mass @ best_terms))
        margin = _CRITICAL_VALUE * math.sqrt(self._variance_weights @ (differences - excess) ** 2)
        if isinstance(self.problem, CovarianceProblem):
            margin = 0.0  # too small a radius has a heavy-tailed loss, which inflates the margin
        if isinstance(self.problem, LinearModelProblem):
            margin = min(margin, _MAX_EXCESS_LOSS * best)
        return excess <= max(margin, _TIE_TOLERANCE * best)
