"""The multinomial objective as one function of z = (β of each class, ν), smoothed with μ.

Order 1 adds the largest dual norm of a difference of two classes' slopes, smoothed by log barriers.
Only order 2 has ν. It adds ν − μ·ln(ν), and may smooth the maximum of each row's local maxima by
a log barrier too.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ambiset import Array, compute_conjugate_exponent, weighted_gram
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.jets import Jet
from ambiset_plugins.algorithms.convex.norms import LinearOperator, build_norm
from ambiset_plugins.algorithms.convex.smoothing import Barrier, SmoothedMaximum, build_maximum
from ambiset_plugins.algorithms.multinomial.envelope import (
    RowMaxima,
    compute_centered_norm,
    compute_covariances,
    find_row_maxima,
)
from ambiset_plugins.algorithms.multinomial.problem import MultinomialProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_MAX_NEGLIGIBLE_COUPLING = 0.2
"""Below this norm of M, the Hessian ignores how a row's move responds to its scores."""
_MIN_TIE_CANDIDATES = 4000
"""The Hessian includes the barrier of at least this many candidates, those nearest to a tie."""


class MultinomialObjective:
    def __init__(self, problem: MultinomialProblem, smooths_rows: bool = False) -> None:
        self.problem, self.design = problem, problem.design
        design, metric = self.design, self.design.metric
        self.shape = problem.class_count, design.length
        self.length = problem.parameter_count
        self.ball = LinearOperator(get_radius(problem) * metric.reach, design.length)
        self.has_multiplier = bool(self.ball) and metric.order == 2
        self.smooths_rows = smooths_rows and self.has_multiplier
        self.has_norms = bool(self.ball) and metric.order == 1
        self.size = self.length + self.has_multiplier
        self.dual_exponent = compute_conjugate_exponent(metric.cost.lp_norm or 2.0)
        scales = np.zeros(self.shape)
        scales[:, : design.width] = metric.scales
        self.lasso = LinearOperator(problem.penalty.l1 * scales.ravel(), self.size)
        self.ridge_weights = problem.penalty.l2 * scales.ravel() ** 2
        # Adding one vector to every class changes no loss. A quadratic term fixes that vector at 0,
        # except where an ℓ1 penalty determines it.
        self.gauge_weights = 1.0 * ((scales[0] == 0) | (not self.lasso))
        if self.has_multiplier:
            matrix = self.ball.to_matrix()
            self.ball_gram = matrix.T @ matrix


class MultinomialPoint:
    """The objective at z. For ν ≤ 0, `value` is inf and there is no gradient."""

    def __init__(
        self, objective: MultinomialObjective, z: Array, mu: float, start: RowMaxima | None = None
    ) -> None:
        self.objective, self.z, self.mu, self.value = objective, z, mu, math.inf
        problem, design = objective.problem, objective.design
        self.beta = z[: objective.length].reshape(objective.shape)
        self.coupling, self.coupling_norm = None, 0.0
        if objective.has_multiplier:
            self._half_gradient = self.beta @ objective.ball_gram
            self.coupling = self._half_gradient @ self.beta.T / (4 * z[-1])
            if not (z[-1] > 0 and np.isfinite(self.coupling).all()):
                return
            self.coupling_norm = compute_centered_norm(self.coupling)
        self.scores = self.beta @ design.x.T
        self.maxima = find_row_maxima(
            self.scores, problem.indicators, self.coupling, start, objective.smooths_rows
        )
        self._maximum = SmoothedMaximum(self.maxima.values, mu / len(self.beta), np.asarray)
        self._barriers: list[Barrier] = []
        terms = self._maximum.value
        weighted = self.maxima.residuals * (self._maximum.weights * design.mass)
        gradient = np.zeros(objective.size)
        gradient[: objective.length] = (weighted.sum(axis=1) @ design.x).ravel()
        self._terms = [self._build_quadratic_terms(), *self._list_norm_terms()]
        if objective.has_multiplier:
            self._terms.append(self._build_budget_term())
        self.value = float(design.mass @ terms) + sum(term.value for term in self._terms)
        self.gradient: Array = gradient + np.sum([term.gradient for term in self._terms], axis=0)

    @property
    def barriers(self) -> list[Barrier]:
        return [*self._barriers, self._maximum] if self._maximum.is_smoothed else self._barriers

    def predict_duals(self, step: Array) -> list[Array]:
        """Return the duals of each of `barriers` after the Newton `step`."""
        predicted = [barrier.predict_duals(step) for barrier in self._barriers]
        if self._maximum.is_smoothed:
            objective, residuals = self.objective, self.maxima.residuals
            scores = step[: objective.length].reshape(objective.shape) @ objective.design.x.T
            coupling = (self._differentiate_coupling() @ step / 2).reshape(len(scores), -1)
            shifts = scores[:, None] + np.tensordot(coupling, residuals, 1)
            predicted.append(self._maximum.predict_duals((residuals * shifts).sum(axis=0)))
        return predicted

    def compute_row_smoothing(self) -> float:
        """Return what the rows' barriers take from the value."""
        deficits = self.maxima.values.max(axis=0) - self._maximum.value
        return float(self.objective.design.mass @ deficits)

    def compute_mean_curvature(self) -> Array:
        """Return `compute_row_curvature` if every row had the mean covariance and did not move."""
        design, probabilities = self.objective.design, self.maxima.probabilities[:, 0]
        weighted = probabilities * design.mass
        covariance = np.diag(weighted.sum(axis=1)) - weighted @ probabilities.T
        padding = len(self.beta) * self.objective.has_multiplier
        return np.kron(covariance, np.pad(design.gram, (0, padding)))

    def compute_row_curvature(self) -> Array:
        """Return the rows' Hessian in the coefficients [β, 2M] of the features [x, r]."""
        design, class_count = self.objective.design, len(self.beta)
        features, is_smoothed = design.x, self._maximum.is_smoothed
        # A vertex has no curvature of its own.
        index = np.nonzero(self.maxima.probabilities.max(axis=0) < 1) if is_smoothed else (0,)
        mass = (self._maximum.duals * design.mass)[index]
        probabilities = self.maxima.probabilities[:, *index]
        if is_smoothed:
            features = features[index[-1]]
        responses = None
        if self.coupling is not None:
            features = np.column_stack([features, self.maxima.residuals[:, *index].T])
            if self.coupling_norm > _MAX_NEGLIGIBLE_COUPLING:
                covariances = compute_covariances(probabilities)
                jacobians = (1 + 1e-12) * np.eye(class_count) - covariances @ (2 * self.coupling)
                responses = np.linalg.solve(jacobians, covariances)
        curvature = np.zeros((class_count, features.shape[1]) * 2)
        for pair in combinations(range(class_count), 2):  # each row's response sums to 0
            if responses is None:
                block = weighted_gram(
                    features, mass * probabilities[pair[0]] * probabilities[pair[1]]
                )
            else:
                block = (features.T * (-mass * responses[:, *pair])) @ features
            _add_pair_block(curvature, pair, block)
        matrix = curvature.reshape(class_count * features.shape[1], -1)
        return matrix + self._compute_tie_curvature() if is_smoothed else matrix

    def compute_hessian(self, row_curvature: Array) -> Hessian:
        """Return the Hessian in z. `row_curvature` may be that of a nearby point."""
        objective, hessian = self.objective, Hessian(self.objective.size)
        matrix, length = hessian.matrix, objective.length
        if self.coupling is None:
            matrix += row_curvature
        else:
            class_count, column_count = objective.shape
            is_beta = np.tile(np.arange(column_count + class_count) < column_count, class_count)
            jacobian = self._differentiate_coupling()
            cross = row_curvature[np.ix_(is_beta, ~is_beta)] @ jacobian
            matrix[:length, :length] += row_curvature[np.ix_(is_beta, is_beta)]
            matrix[:length] += cross
            matrix[:, :length] += cross.T
            hessian.add_low_rank(jacobian, row_curvature[np.ix_(~is_beta, ~is_beta)])
        for term in self._terms:
            term.add_hessian(hessian, 1.0)
        return hessian

    def _differentiate_coupling(self) -> Array:
        """Return the Jacobian of 2M in z."""
        assert self.coupling is not None
        half = np.einsum("ac,bj->abcj", np.eye(len(self.beta)), self._half_gradient)
        in_beta = (half + half.swapaxes(0, 1)).reshape(self.coupling.size, -1) / 2
        return np.asarray(np.column_stack([in_beta, -2 * self.coupling.ravel()]) / self.z[-1])

    def _compute_tie_curvature(self) -> Array:
        """Return the curvature of the rows' barriers: a covariance of the candidates' gradients."""
        design, curvatures = self.objective.design, self._maximum.curvatures
        runner_up = np.partition(curvatures, -2, axis=0)[-2] * design.mass
        row_count = max(_MIN_TIE_CANDIDATES // len(self.beta), self.objective.size)
        rows = np.argsort(-runner_up)[:row_count]
        curvatures, residuals = curvatures[:, rows], self.maxima.residuals[:, :, rows]
        x = np.broadcast_to(design.x[rows], (len(self.beta), len(rows), design.length))
        features = np.concatenate([x, np.moveaxis(residuals, 0, -1) / 2], axis=-1)
        gradients = residuals.transpose(1, 2, 0)[..., None] * features[:, :, None]
        gradients -= np.einsum("sn,snkj->nkj", curvatures / curvatures.sum(axis=0), gradients)
        weights = (curvatures * design.mass[rows]).ravel()
        return weighted_gram(gradients.reshape(len(weights), -1), weights)

    def _build_budget_term(self) -> Jet:
        """Return ν − μ·ln(ν), with the derivatives of Σ pᵢrᵢᵀMrᵢ at fixed rᵢ."""
        assert self.coupling is not None
        objective, multiplier, mu = self.objective, float(self.z[-1]), self.mu
        residuals, maximum = self.maxima.residuals, self._maximum
        coupling, half_gradient = self.coupling, self._half_gradient

        def differentiate_quadratic(weights: Array) -> tuple[Array, float, Array]:
            """Return Σ pᵢrᵢrᵢᵀ, the total cost of the moves, and the gradient in β."""
            weighted = residuals * (weights * objective.design.mass)
            moment = np.tensordot(weighted, residuals, ((1, 2), (1, 2)))
            cost = float((moment * coupling).sum()) / multiplier
            return moment, cost, (moment @ half_gradient).ravel() / (2 * multiplier)

        def add_hessian(hessian: Hessian, weight: float) -> None:
            moment, cost, in_beta = differentiate_quadratic(maximum.duals)
            matrix, factor = hessian.matrix, weight / multiplier
            matrix[:-1, :-1] += np.kron(factor / 2 * moment, objective.ball_gram)
            matrix[:-1, -1] -= factor * in_beta
            matrix[-1, :-1] -= factor * in_beta
            matrix[-1, -1] += factor * (2 * cost + mu / multiplier)

        _, cost, in_beta = differentiate_quadratic(maximum.weights)
        gradient = np.append(in_beta, 1 - cost - mu / multiplier)
        return Jet(multiplier - mu * math.log(multiplier), gradient, add_hessian)

    def _build_quadratic_terms(self) -> Jet:
        """Return the ridge penalty and the term that centres the classes' coefficients."""
        objective, length = self.objective, self.objective.length
        total, flat = self.beta.sum(axis=0), self.z[:length]
        gradient = np.zeros(objective.size)
        gradient[:length] = 2 * objective.ridge_weights * flat
        gradient[:length] += np.tile(objective.gauge_weights * total, len(self.beta))

        def add_hessian(hessian: Hessian, weight: float) -> None:
            hessian.add_diagonal(np.arange(length), 2 * weight * objective.ridge_weights)
            gauge = np.diag(weight * objective.gauge_weights)
            hessian.matrix[:length, :length] += np.tile(gauge, (len(self.beta),) * 2)

        return Jet(float(gradient @ self.z) / 2, gradient, add_hessian)

    def _list_norm_terms(self) -> list[Jet]:
        objective, terms = self.objective, []
        if objective.lasso:
            terms.append(build_norm(objective.lasso, self.z, 1.0, self.mu, self._barriers))
        if objective.has_norms:
            norms = [self._build_pair_norm(pair) for pair in combinations(range(len(self.beta)), 2)]
            terms.append(build_maximum(norms, self.mu / len(norms), self._barriers))
        return terms

    def _build_pair_norm(self, pair: Sequence[int]) -> Jet:
        objective, (first, second) = self.objective, pair
        difference = self.beta[first] - self.beta[second]
        norm = build_norm(
            objective.ball, difference, objective.dual_exponent, self.mu, self._barriers
        )
        barrier = self._barriers[-1]
        assert isinstance(barrier, SmoothedMaximum)
        differentiate = barrier.differentiate
        barrier.differentiate = lambda step: differentiate(
            np.subtract(*step.reshape(objective.shape)[[first, second]])
        )
        gradient = np.zeros(objective.shape)
        gradient[first], gradient[second] = norm.gradient, -norm.gradient

        def add_hessian(hessian: Hessian, weight: float) -> None:
            block = Hessian(len(difference))
            norm.add_hessian(block, weight)
            _add_pair_block(hessian.matrix.reshape(objective.shape * 2), pair, block.matrix)

        return Jet(norm.value, gradient.ravel(), add_hessian)


def _add_pair_block(hessian: Array, pair: Sequence[int], block: Array) -> None:
    """Add the Hessian of a function of the difference of two classes' coefficients."""
    first, second = pair
    hessian[first, :, first] += block
    hessian[second, :, second] += block
    hessian[first, :, second] -= block
    hessian[second, :, first] -= block
