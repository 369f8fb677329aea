"""A solved worst case, in the data's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ambiset import (
    Ambiguity,
    Array,
    Sample,
    Solution,
    TransportBall,
    TrimmingSet,
    compute_trimming_weights,
)
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset_plugins.algorithms.wasserstein.risk import compute_sensitivity


@dataclass(frozen=True)
class WorstCaseResult:
    problem: WorstCaseProblem
    solution: Solution[Stress]
    sample: Sample
    ambiguity: Ambiguity | None
    """The settled set. `problem.ambiguity` is None instead if it contains only the sample."""

    @property
    def stress(self) -> Stress:
        return self.solution.point

    @property
    def ball(self) -> TransportBall | None:
        return self.problem.ambiguity.ball if self.problem.ambiguity else None

    @cached_property
    def losses(self) -> Array:
        """The loss of each atom of the worst-case distribution."""
        return self.problem.losses_under(self.stress)

    @cached_property
    def distances(self) -> Array:
        return self.problem.compute_distances(self.stress)

    def compute_values(self) -> dict[str, Any]:
        problem, stress = self.problem, self.stress
        values = {
            "worst_case": self.solution.objective if stress.attained else self.solution.bound,
            "empirical_risk": float(problem.mass @ problem.losses),
            "sensitivity": self._compute_sensitivity(),
            "attained": stress.attained,
        }
        if isinstance(trimming := self.ambiguity, TrimmingSet):
            classes = trimming.select_classes(problem.classes)
            kept = compute_trimming_weights(problem.losses, problem.mass, trimming.alpha, classes)
            values["best_case"] = float(np.average(problem.losses, weights=problem.mass * kept))
        if self.ball:
            values["distance"] = problem.make_perturbation(stress).distance
            values["moved_mass"] = float(stress.mass @ (self.distances > 0))
        elif problem.ambiguity:
            weights = np.bincount(stress.rows, stress.mass, len(problem.mass))
            values["moved_mass"] = float(np.maximum(weights - problem.mass, 0).sum())
        return values

    def _compute_sensitivity(self) -> float | None:
        """Return the slope in a transport ball's radius at 0; None over any other set."""
        model = self.problem.model
        if model is None or self.problem.support:
            return None
        if not isinstance(self.ambiguity, TransportBall | None):
            return None
        return compute_sensitivity(model.design, model.loss, model.beta)

    def make_table(self) -> pl.DataFrame:
        """Return the worst-case distribution, with a row for each atom."""
        sample, stress, problem = self.sample, self.stress, self.problem
        feature_changes, target_changes = problem.changes(stress)
        features = sample.x[stress.rows] + feature_changes
        if problem.support and stress.places is not None:
            features = problem.support.x[stress.places]
        elif problem.box is not None:  # rounding can put a moved value just outside
            features = features.clip(*problem.box[:, :-1])
        data_columns: dict[str, Any] = dict(zip(sample.features, features.T, strict=True))
        if sample.y is not None and sample.target:
            data_columns[sample.target] = self._decode_targets(
                sample.y[stress.rows] + target_changes
            )
        columns = {"mass": stress.mass, "loss": self.losses}
        if self.ball:
            columns["moved"] = self.distances
        return sample.table(columns, data_columns, stress.rows)

    def _decode_targets(self, y: Array) -> Any:
        encoding, box = self.sample.encoding, self.problem.box
        if not encoding.classes:
            return y if box is None else y.clip(*box[:, -1])
        negatives = [label for label in encoding.classes if label != encoding.positive]
        labels = [*negatives, encoding.positive]
        if len(negatives) != 1:
            labels = [f"not {encoding.positive}", str(encoding.positive)]
        return pl.Series(labels, strict=False).gather((y > 0).astype(int))
