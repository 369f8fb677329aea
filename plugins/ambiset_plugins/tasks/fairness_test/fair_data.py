"""The nearest data on which a model would be fair, for each way to give the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ambiset import Array, Sample, Solution
from ambiset.problems.projection import Relocation
from ambiset_plugins.algorithms.projection.equal_rates import (
    ScoreChanges,
    equalize_decisions,
    equalize_means,
)
from ambiset_plugins.moments.fairness import ParityCondition
from ambiset_plugins.moments.group_comparison import GroupComparison
from ambiset_plugins.tasks.projection_report import MovedSample

_BOUNDARY_MARGIN = 1e-9
"""How far past the decision boundary a linear model's score moves, so that rounding keeps it."""
_MAX_BOUNDARY_SCORE = 700.0


@dataclass(frozen=True)
class FairData:
    """The sample's scores, and the atoms of the fair distribution with theirs."""

    sample: Sample
    comparison: GroupComparison
    scores: Array
    threshold: float | None
    rows: Array
    mass: Array
    new_scores: Array
    projection: float
    moved: MovedSample | None = None
    """The atoms' features, for a linear model."""
    solution: Solution[Relocation] | None = None

    def compute_outcomes(self, scores: Array) -> Array:
        """Return what the groups are compared on: `scores`, or the decisions as 0 and 1."""
        return scores if self.threshold is None else 1.0 * (scores >= self.threshold)

    @cached_property
    def outcomes(self) -> Array:
        return self.compute_outcomes(self.scores)

    @cached_property
    def has_probabilities(self) -> bool:
        return _is_in_unit_interval(self.scores)


def _is_in_unit_interval(scores: Array) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def build_model_data(solution: Solution[Relocation]) -> FairData:
    """Return the fair data of a solved `ParityCondition`."""
    condition, moved = solution.point.condition, MovedSample.from_relocation(solution.point)
    assert isinstance(condition, ParityCondition)
    new_scores = condition.scores[moved.rows] + moved.moves @ condition.score_gradient
    is_fair = solution.objective <= condition.rounding_distance**2
    return FairData(
        condition.sample,
        condition.comparison,
        condition.link(condition.scores),
        None,
        moved.rows,
        moved.mass,
        condition.link(new_scores),
        0.0 if is_fair else solution.objective,
        moved,
        solution,
    )


def project_scores(
    sample: Sample, scores: Array, comparison: GroupComparison, threshold: float | None
) -> FairData:
    """Move the scores themselves. Probabilities stay between 0 and 1."""
    if threshold is not None:
        boundary = float(np.nextafter(threshold, -np.inf)), threshold
        return _project_strata(sample, scores, comparison, threshold, equalize_decisions, boundary)
    span = np.ptp(scores) or 1.0
    limits = (0, 1) if _is_in_unit_interval(scores) else (scores.min() - span, scores.max() + span)
    return _project_strata(sample, scores, comparison, None, equalize_means, limits)


def project_model_decisions(condition: ParityCondition, threshold: float) -> FairData:
    """Move the rows nearest the decision boundary across it, in the steepest direction."""
    from scipy.optimize import brentq

    sample, link, scores = condition.sample, condition.link, condition.scores
    cutoff = brentq(
        lambda score: float(link(np.array([score]))[0]) - threshold,
        -_MAX_BOUNDARY_SCORE,
        _MAX_BOUNDARY_SCORE,
    )
    # A row within the margin takes the side that its probability gives.
    is_positive = link(scores) >= threshold
    below, above = cutoff - _BOUNDARY_MARGIN, cutoff + _BOUNDARY_MARGIN
    scores = np.where(is_positive, np.maximum(scores, above), np.minimum(scores, below))
    fair = _project_strata(
        sample, scores, condition.comparison, threshold, equalize_decisions, (below, above)
    )
    moves = condition.compute_shift_moves(fair.new_scores - scores[fair.rows])
    is_moved = fair.new_scores != scores[fair.rows]
    probabilities = link(condition.scores)
    return replace(
        fair,
        scores=probabilities,
        new_scores=np.where(is_moved, link(fair.new_scores), probabilities[fair.rows]),
        projection=float(fair.mass @ condition.compute_costs(moves)),
        moved=MovedSample(sample, condition.metric, fair.rows, fair.mass, moves),
    )


def _project_strata(
    sample: Sample,
    scores: Array,
    comparison: GroupComparison,
    threshold: float | None,
    equalize: Callable[[Array, Array, list[Array], tuple[float, float]], ScoreChanges],
    limits: tuple[float, float],
) -> FairData:
    """Equalise each stratum. Each row gives an atom that stays, one that moves, or both."""
    fractions, destinations = np.zeros((len(scores), 2)), np.column_stack([scores, scores])
    for groups in comparison.strata:
        changes, rows = equalize(scores, sample.mass, groups, limits), np.concatenate(groups)
        fractions[rows, 1], destinations[rows, 1] = (
            changes.fractions[rows],
            changes.new_scores[rows],
        )
    fractions[:, 0] = 1 - fractions[:, 1]
    rows, parts = np.nonzero(fractions)
    mass, new_scores = sample.mass[rows] * fractions[rows, parts], destinations[rows, parts]
    projection = float(mass @ (new_scores - scores[rows]) ** 2)
    return FairData(sample, comparison, scores, threshold, rows, mass, new_scores, projection)
