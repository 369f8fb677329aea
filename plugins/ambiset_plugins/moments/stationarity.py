"""The condition that the gradient of a linear model's expected loss has a given value."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, row_blocks
from ambiset.problems.projection import Condition, Linearization, ProfileNorm
from ambiset_plugins.algorithms.projection.planar_reduction import PlanarReduction
from ambiset_plugins.algorithms.projection.root_finding import find_global_maxima, refine_grid
from ambiset_plugins.statistics.inference.coefficient_hypothesis import CoefficientHypothesis
from ambiset_plugins.statistics.inference.score_norm import ScoreProfileNorm

_MAX_CELL_COUNT = 256
_CELLS_PER_TRANSITION = 16
_EXTRA_NONSMOOTH_CELLS = 14
_PROBE_COUNT = 2000
_MAX_SMOOTH_JUMP = 0.05
"""The largest step of the second derivative between probes, relative to its maximum."""


@dataclass(frozen=True)
class Stationarity(Condition):
    """h = g·(x, 1) − mean_gradient, with g the derivative of the loss in the score."""

    hypothesis: CoefficientHypothesis

    @cached_property
    def _scores(self) -> Array:
        return self.hypothesis.design.compute_scores(self.hypothesis.beta)

    @cached_property
    def _score_gradient(self) -> Array:
        """T: a move v acts on the loss as a change T·v of the score."""
        design = self.hypothesis.design
        return np.append(design.metric.gradient(self.hypothesis.beta[:-1]), -design.label_reach)

    @property
    def _is_concave(self) -> bool:
        """Whether each row's gain is a concave quadratic in its move."""
        return self.hypothesis.loss.quadratic and self.metric.cost.lp_norm == 2

    def _move_rows(self, moves: Array) -> tuple[Array, Array]:
        """Return the rows of the design and their scores, after `moves`."""
        design = self.hypothesis.design
        x = design.x.copy()
        x[:, :-1] += design.metric.displace(moves[:, :-1])
        return x, self._scores + moves @ self._score_gradient

    def compute_moments(self, moves: Array) -> Array:
        hypothesis, (x, scores) = self.hypothesis, self._move_rows(moves)
        x *= hypothesis.loss.compute_gradients(hypothesis.design.y, scores)[:, None]
        x -= hypothesis.mean_gradient
        return x

    @cached_property
    def profile_norm(self) -> ProfileNorm:
        return ScoreProfileNorm(self.hypothesis.score, np.eye(len(self.hypothesis.beta)))

    @cached_property
    def magnitudes(self) -> Array:
        """A residual may be a small difference of large numbers."""
        design, score = self.hypothesis.design, self.hypothesis.score
        sizes = np.abs(score.gradients) + score.responses * np.abs(design.offset) / 100
        return np.asarray((design.mass * sizes) @ np.abs(design.x))

    def linearize_hypothesis(self) -> Linearization:
        return self.hypothesis.linearize_hypothesis()

    @property
    def has_nuisance(self) -> bool:
        """A free intercept alone needs no search if there is no slope, which determines it, or in
        Euclidean least squares, whose best moves have mean 0."""
        is_given = self.hypothesis.is_given
        if not is_given[:-1].all():
            return True
        return not is_given[-1] and bool(self._score_gradient.any()) and not self._is_concave

    def shift_nuisance(self, step: Array) -> Self:
        return replace(self, hypothesis=self.hypothesis.shift_free(step))

    def compute_nuisance_jacobian(self, moves: Array) -> Array:
        hypothesis, (x, scores) = self.hypothesis, self._move_rows(moves)
        weights = self.sample.mass * hypothesis.loss.compute_hessians(hypothesis.design.y, scores)
        return np.asarray(x.T @ (weights[:, None] * (x @ hypothesis.free)))

    def reply(self, multiplier: Array) -> Array | None:
        """A row gains g(t)·s + W(g(t), t) by changing its score by t, where s = multiplier·x."""
        design, loss, scores = self.hypothesis.design, self.hypothesis.loss, self._scores
        moment_gradient = np.append(design.metric.gradient(multiplier[:-1]), 0.0)
        if not self._score_gradient.any():
            move = self.compute_best_moves(moment_gradient)
            return np.outer(self.hypothesis.score.gradients, move)
        plane = PlanarReduction(self.compute_best_moves, self._score_gradient, moment_gradient)
        s = design.x @ multiplier

        def compute_g(rows: Array, t: Array) -> Array:
            return loss.compute_gradients(design.y[rows], scores[rows] + t)

        def compute_gains(rows: Array, t: Array) -> Array:
            g = compute_g(rows, t)
            return np.asarray(g * s[rows] + plane.compute_value(g, t))

        def compute_terms(rows: Array, t: Array) -> tuple[Array, Array, Array]:
            by_g, by_t = plane.compute_derivatives(compute_g(rows, t), t)
            return loss.compute_hessians(design.y[rows], scores[rows] + t), s[rows] + by_g, by_t

        def compute_slopes(rows: Array, t: Array) -> Array:
            w, by_g, by_t = compute_terms(rows, t)
            return np.asarray(w * by_g + by_t)

        if (bounds := self._bound_score_changes(plane, moment_gradient, s)) is None:
            return None
        indices, t = np.arange(len(scores)), np.zeros(len(scores))
        cell_count, needs_refinement = self._choose_grid(float(bounds.max()))
        for block in row_blocks(len(scores), cell_count + 8):
            rows = indices[block]
            grid = np.outer(bounds[block], np.linspace(-1.01, 1.01, cell_count + 1))
            if needs_refinement:
                rows, grid = refine_grid(compute_terms, rows, grid)
            rows, maximizers = find_global_maxima(compute_gains, compute_slopes, rows, grid)
            t[rows] = maximizers
        return plane.compute_moves(compute_g(indices, t), t)

    def _bound_score_changes(
        self, plane: PlanarReduction, moment_gradient: Array, s: Array
    ) -> Array | None:
        """Return a bound on |t| at each row's best move, whose gain is not negative."""
        loss, g = self.hypothesis.loss, self.hypothesis.score.gradients
        best_moves = self.compute_best_moves(np.stack([self._score_gradient, moment_gradient]))
        kappa, moment_norm = np.sqrt(4 * self.compute_costs(best_moves))
        # The fraction of the cost that the product (T·v)(L·v) cannot recover.
        fractions = 0.5 ** np.arange(1, 40)
        values = plane.compute_value(loss.curvature / (1 - fractions), np.ones(len(fractions)))
        direct = loss.curvature * kappa * np.abs(s)
        bounds = [direct + loss.lipschitz * moment_norm] if math.isfinite(loss.lipschitz) else []
        if len(valid := fractions[values < 0]):
            fraction = max(valid[0], 1 - loss.curvature * kappa * moment_norm)
            bounds.append((direct + np.abs(g) * moment_norm) / fraction)
        return kappa * np.min(bounds, axis=0) if bounds else None

    def _choose_grid(self, bound: float) -> tuple[int, bool]:
        """Return the number of cells, and whether kinks of the norm or loss can crowd maxima."""
        if self._is_concave:
            return 1, False
        loss, arguments = (
            self.hypothesis.loss,
            self.hypothesis.design.argument(self.hypothesis.beta),
        )
        transition = loss.lipschitz / loss.curvature  # the width over which the slope saturates
        cell_count = 2 + math.ceil(min(_CELLS_PER_TRANSITION * bound / transition, _MAX_CELL_COUNT))
        probes = np.linspace(arguments.min() - bound, arguments.max() + bound, _PROBE_COUNT)
        jump = np.abs(np.diff(loss.second_derivative(probes))).max() / loss.curvature
        if self.metric.cost.lp_norm != 2 or jump > _MAX_SMOOTH_JUMP:
            return cell_count + _EXTRA_NONSMOOTH_CELLS, True
        return cell_count, False
