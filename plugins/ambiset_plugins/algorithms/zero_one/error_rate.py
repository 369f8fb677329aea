"""The trimmed error rate of a linear classifier, and the choice among equally accurate ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ambiset import Array, Context, Design, FitProblem, Penalty, SolveError, TrimmingSet
from ambiset_plugins.losses.piecewise import Hinge

_TIE_BREAK_WEIGHT = 1e-7
_MAX_ROW_NORM = 1e4
"""Rows of the standardised design that are longer are left out of the hinge fits."""


@dataclass(frozen=True)
class ErrorRate:
    """The misclassified mass, after each stratum has had `level` of its mass trimmed."""

    design: Design
    stratum_masses: Array
    """Shape (strata, rows): a row's mass in its own stratum, and 0 in the others."""
    level: float = 0.0

    @classmethod
    def from_problem(cls, problem: FitProblem) -> Self:
        design, trimming = problem.design, problem.ambiguity
        if not isinstance(trimming, TrimmingSet):
            return cls(design, design.mass[None])
        classes = trimming.select_classes(problem.classes)
        strata = [True] if classes is None else [classes > 0, classes < 0]
        return cls(design, np.array([design.mass * members for members in strata]), trimming.alpha)

    @property
    def trimmed_masses(self) -> Array:
        return np.asarray(self.level * self.stratum_masses.sum(axis=1))

    def compute_errors(self, beta: Array) -> Array:
        """Return the misclassified mass of each stratum."""
        return np.asarray(self.stratum_masses @ (self.design.argument(beta) <= 0))

    def compute_rate(self, errors: Array) -> Array:
        """Return the trimmed error rate, from the strata's `errors` along the last axis."""
        excess = np.maximum(errors - self.trimmed_masses, 0)
        return np.asarray(excess.sum(axis=-1) / (1 - self.level))

    def compute_score(self, errors: Array) -> Array:
        """Return the rate with ties broken by the untrimmed error, as many rates are 0."""
        return np.asarray(self.compute_rate(errors) + _TIE_BREAK_WEIGHT * errors.sum(axis=-1))

    def score_classifier(self, beta: Array) -> float:
        return float(self.compute_score(self.compute_errors(beta)))


def make_hinge_problem(design: Design, ridge: float) -> FitProblem:
    """Return a support vector machine with `ridge` on the standardised slopes."""
    metric = replace(design.metric, scales=np.ones(design.width))
    design = replace(design, matrix=design.x, metric=metric)
    is_moderate = np.linalg.norm(design.x, axis=1) < _MAX_ROW_NORM
    if is_moderate.any() and not is_moderate.all():
        design = design.take(np.flatnonzero(is_moderate))
    return FitProblem(design, Hinge(), penalty=Penalty(l2=ridge))


def maximize_margin(design: Design, beta: Array, context: Context) -> Array:
    """Return a wide-margin classifier that is correct wherever `beta` is, or else `beta`."""
    correct = np.flatnonzero(design.argument(beta) > 0)
    if not len(correct):
        return beta
    try:
        widest = context.solve(make_hinge_problem(design.take(correct), 1e-4 / len(correct))).point
    except SolveError:
        context.checkpoint()  # a timeout is a SolveError too
        return beta
    return widest if (design.argument(widest)[correct] > 0).all() else beta
