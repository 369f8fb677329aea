"""The hypothesis that some coefficients of a linear model have given values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ambiset import Array, Design, FitProblem, Loss, Metric, check_time_limit, weighted_gram
from ambiset.problems.projection import Linearization, compute_inverse_root
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import Solve
from ambiset_plugins.statistics.inference.score import Score
from ambiset_plugins.statistics.inference.score_norm import ScoreProfileNorm

_MAX_NEWTON_ITERATIONS = 200
_INITIAL_DAMPING = 1e-6
_DAMPING_FACTOR = 10.0
_GRADIENT_TOLERANCE = 1e-13
"""For the whitened mean gradient, relative to the root mean square of g."""
_RELATIVE_ROUNDING_ERROR = 1e-14


@dataclass(frozen=True)
class CoefficientHypothesis:
    """At some β = beta + free @ γ, the expected gradient of the loss equals `mean_gradient`."""

    design: Design
    loss: Loss
    beta: Array
    is_given: Array
    """Which coefficients are tested; the last is the intercept."""
    mean_gradient: Array | float = 0.0
    """0 for a minimiser of the loss. A robust or penalised fit has another value."""

    @classmethod
    def from_values(cls, design: Design, loss: Loss, slopes: Array, intercept: float) -> Self:
        """Take coefficients in the data's units, with NaN for those that are free."""
        is_given = ~np.isnan(np.append(slopes, intercept))
        beta = design.express(np.nan_to_num(slopes), float(np.nan_to_num(intercept)))
        beta[-1] *= is_given[-1]
        return cls(design, loss, beta, is_given)

    @cached_property
    def free(self) -> Array:
        """Columns that span the changes of β that keep the given coefficients."""
        design, directions = self.design, np.eye(len(self.beta))
        if self.is_given[-1]:  # β's own intercept is that of the centred features
            directions[-1, :-1] = design.center / design.spread
        return np.asarray(directions[:, ~self.is_given])

    def shift_free(self, step: Array) -> Self:
        return replace(self, beta=self.beta + self.free @ step)

    def with_mean_gradient(self, gradient: Array) -> Self:
        """Take Σ pᵢgᵢ(xᵢ, 1) in the data's units. Keep the part that these rows can test."""
        design = self.design
        standardized = (gradient[:-1] - design.center * gradient[-1]) / design.spread
        root = compute_inverse_root(design.gram)
        testable = design.gram @ root @ (np.append(standardized, gradient[-1]) @ root)
        return replace(self, mean_gradient=testable)

    def fit_free(self, solve: Solve) -> Self:
        return self.fit_free_smooth() if self.loss.smooth else self._fit_free_kinked(solve)

    def fit_free_smooth(self) -> Self:
        """Minimise a smooth loss over the free coefficients, by damped Newton steps."""
        design, loss, mass = self.design, self.loss, self.design.mass
        columns = design.x @ self.free
        root = compute_inverse_root(weighted_gram(columns, mass))
        columns = columns @ root
        scores, position = design.compute_scores(self.beta), np.zeros(root.shape[1])
        risk, damping = mass @ loss.compute_losses(design.y, scores), _INITIAL_DAMPING
        for _ in range(_MAX_NEWTON_ITERATIONS):
            check_time_limit()
            g, w = loss.compute_gradients(design.y, scores), loss.compute_hessians(design.y, scores)
            gradient = (mass * g) @ columns
            if gradient @ gradient <= _GRADIENT_TOLERANCE**2 * (mass @ g**2):
                break
            ridge = damping * (mass @ w or loss.curvature) * np.eye(len(gradient))
            step = -np.linalg.solve(weighted_gram(columns, mass * w) + ridge, gradient)
            trial = scores + columns @ step
            if np.abs(trial - scores).max() <= _RELATIVE_ROUNDING_ERROR * np.abs(scores).max():
                break
            with np.errstate(all="ignore"):
                new_risk = mass @ loss.compute_losses(design.y, trial)
            if new_risk <= risk + _RELATIVE_ROUNDING_ERROR * abs(risk):
                scores, position, risk = trial, position + step, new_risk
                damping = max(damping / _DAMPING_FACTOR, _RELATIVE_ROUNDING_ERROR)
            else:
                damping *= _DAMPING_FACTOR**2
        return self.shift_free(root @ position)

    def _fit_free_kinked(self, solve: Solve) -> Self:
        """Minimise a residual loss with kinks over the free coefficients."""
        design, columns = self.design, self.design.x @ self.free
        root = compute_inverse_root(weighted_gram(columns, design.mass))
        ones = np.ones(root.shape[1])
        if not len(ones):
            return self
        restricted = replace(
            design,
            matrix=columns @ root,
            y=design.argument(self.beta),
            has_intercept=False,
            metric=Metric(design.metric.cost, ones, ones > 0),
            features=tuple(map(str, range(len(ones)))),
            center=0 * ones,
            spread=ones,
            shift=0.0,
        )
        return self.shift_free(root @ solve(FitProblem(restricted, self.loss)).point)

    @cached_property
    def score(self) -> Score:
        return Score.from_design(self.design, self.loss, self.beta, self.free)

    @cached_property
    def tested_basis(self) -> Array:
        """The combinations of equations that test the given coefficients, net of the free ones."""
        score, tested = self.score, np.eye(len(self.beta))[:, self.is_given]
        basis = score.orthogonalize_directions(tested, self.free)
        # A tested column that the free ones determine has no equation, only rounding errors.
        return np.asarray(basis[:, score.mass @ (score.x @ basis) ** 2 > _RELATIVE_ROUNDING_ERROR])

    def linearize_hypothesis(self) -> Linearization:
        """Return the efficient score of the tested coefficients. The free ones must be fitted."""
        score, basis = self.score, self.tested_basis
        influences = (score.x @ basis) * score.gradients[:, None]
        influences -= (self.mean_gradient * basis.T).sum(axis=1)
        return Linearization(influences, ScoreProfileNorm(score, basis), self.free.shape[1])
