"""Concentration steps for linear models."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ambiset import Array, Context, FitProblem, Penalty, Solution, compute_trimming_weights
from ambiset_plugins.algorithms.concentration.elemental import draw_elemental_fits, refit_null_space
from ambiset_plugins.algorithms.concentration.quadratic import QuadraticSteps
from ambiset_plugins.algorithms.concentration.search import make_stage, screen_starts
from ambiset_plugins.algorithms.concentration.steps import (
    ConcentrationSteps,
    Schedule,
    rank_distinct,
)
from ambiset_plugins.losses.smooth import Squared

_RELATIVE_RIDGE = 1e-11
_PERTURBATIONS_PER_COEFFICIENT = 8
_REFIT_TOLERANCE = 1e-11
"""In root mean squared residuals."""
_MIN_CLASSIFIER_RIDGE = 0.01
_SURROGATE_START_COUNT = 300
_SURROGATE_SURVIVOR_COUNT = 60
_SURROGATE_STEPS = 20


def is_tall(problem: FitProblem) -> bool:
    """Return whether the design has a coefficient, and more rows than coefficients."""
    return len(problem.design.y) > problem.design.length > 0


def propose_start(problem: FitProblem, context: Context) -> Solution[Array]:
    """Return a start that costs no solve, for a trimmed fit that `is_tall`."""
    steps, rng = SurrogateSteps(problem, context), context.rng("concentration")
    stage = make_stage(steps, steps.schedule.subsample_size, rng)
    return Solution(stage.propose_points(rng)[0], np.inf)


class LeastSquaresSteps(QuadraticSteps[FitProblem]):
    """Least trimmed squares, with or without a ridge: all refits share a few matrix products.

    For classes, the loss is the squared hinge and a refit is one Newton step.
    """

    @property
    def parameter_count(self) -> int:
        return self.problem.design.length

    @property
    def x(self) -> Array:
        return self.problem.design.x

    @property
    def schedule(self) -> Schedule:
        schedule = super().schedule
        max_count = _PERTURBATIONS_PER_COEFFICIENT * self.parameter_count
        return replace(schedule, perturbation_count=min(schedule.perturbation_count, max_count))

    def fit_subsets(self, kept: Array) -> Array:
        return self.refit_points(kept, np.zeros((len(kept), self.parameter_count)))

    def draw_random_points(self, count: int, rng: np.random.Generator) -> Array:
        return draw_elemental_fits(self.problem.design, count, rng)

    def compute_deviations(self, points: Array) -> Array:
        residuals: Array = points @ self.x.T
        return np.subtract(self.problem.design.y, residuals, out=residuals)

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        design, residuals = self.problem.design, self.get_deviations(points)
        scores = residuals * (design.y if design.is_margin else residuals)
        kept = compute_trimming_weights(scores, design.mass, self.level, self.classes)
        losses = np.maximum(scores, 0.0) ** 2 if design.is_margin else scores
        losses *= kept
        return kept, losses @ design.mass / (1 - self.level) + points**2 @ self._ridge

    def compute_moments(self, weights: Array, origins: Array) -> tuple[Array, Array]:
        design, residuals = self.problem.design, self.get_deviations(origins)
        if design.is_margin:
            weights = weights * (residuals * design.y > 0)
        return self.gram_builder.compute_grams(weights), (weights * residuals) @ self.x

    def solve_moments(self, grams: Array, sums: Array, origins: Array) -> Array:
        """Solve for the change, so that a direction that the kept rows leave free is unchanged."""
        hessians = grams.copy()
        diagonals = np.einsum("sjj->sj", hessians)
        diagonals += self._ridge + _RELATIVE_RIDGE * diagonals + (diagonals == 0)
        changes = np.linalg.solve(hessians, (sums - self._ridge * origins)[..., None])
        return np.asarray(origins + changes[..., 0])

    def finalize_point(self, point: Array) -> tuple[Array, float]:
        design, (points, objectives) = self.problem.design, self.run_descents(point[None])
        while True:
            kept = self.evaluate_points(points)[0]
            gram = self.gram_builder.compute_grams(kept * design.mass)[0]
            moved = refit_null_space(design, kept[0], gram, points[0])
            if np.array_equal(moved, points[0]):
                break
            trial_points, trial_objectives = self.run_descents(moved[None])
            if not trial_objectives[0] < objectives[0] * (1 - self.tolerance):
                break
            points, objectives = trial_points, trial_objectives
        refit = self.solve_kept_rows(kept[0], points[0])
        if np.abs(refit - points[0]).max() <= _REFIT_TOLERANCE * math.sqrt(objectives[0]):
            return refit, float(objectives[0])
        # The batched refits lost digits, so the verified solver continues the descent.
        return ConcentrationSteps(self.problem, self.context).finalize_point(refit)

    @cached_property
    def _ridge(self) -> Array:
        design = self.problem.design
        ridge = np.zeros(design.length)
        ridge[: design.width] = self.problem.penalty.l2 * design.metric.scales**2
        return ridge


class SurrogateSteps(ConcentrationSteps[FitProblem]):
    """For a loss of the residual or the margin: least squares, which is cheap, proposes starts."""

    @property
    def schedule(self) -> Schedule:
        return replace(super().schedule, start_count=30 if self.problem.penalty.l1 else 5)

    def make_initial_points(self, rng: np.random.Generator) -> Array:
        points = super().make_initial_points(rng)
        proposals = self.propose_points(rng)
        return np.concatenate([points, proposals]) if len(points) else proposals

    def propose_points(self, rng: np.random.Generator) -> Array:
        """Return the least-squares search's models of least trimmed loss, best first."""
        design, penalty = self.problem.design, self.problem.penalty
        trimming = self.trimming.with_inner(None)
        ridge = max(penalty.l2, _MIN_CLASSIFIER_RIDGE) if design.is_margin else penalty.l2
        surrogate = LeastSquaresSteps(
            FitProblem(design, Squared(), trimming, Penalty(l2=ridge)), self.context
        )
        count = min(_SURROGATE_START_COUNT, surrogate.schedule.start_count)
        screened = screen_starts(surrogate, count, min(count, _SURROGATE_SURVIVOR_COUNT), rng)
        optima = surrogate.run_descents(screened, _SURROGATE_STEPS)[0]
        others = 2 * optima if design.is_margin else surrogate.draw_random_points(count, rng)
        points = np.concatenate([optima, others])
        arguments = design.offset + design.sign * (points @ design.x.T)
        losses = self.problem.loss.value(arguments)
        scores = -arguments if design.is_margin else losses
        kept = compute_trimming_weights(scores, design.mass, self.level, self.classes)
        objectives = (kept * losses) @ design.mass / (1 - self.level)
        objectives += [penalty.value(design, point) for point in points]
        best_by_trimming: dict[bytes, int] = {}
        for index in rank_distinct(objectives):
            best_by_trimming.setdefault(kept[index].tobytes(), index)
        return np.asarray(points[list(best_by_trimming.values())[: 20 if len(kept.T) <= 50 else 8]])
