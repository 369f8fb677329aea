"""A primal-dual path-following method: Newton steps on the smoothed objective as μ decreases."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from ambiset import Array, Solution, check_time_limit
from ambiset_plugins.algorithms.convex.line_search import SolverState, take_step
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.convex.smoothing import clip_duals
from ambiset_plugins.algorithms.convex.tangents import (
    add_initial_cuts,
    add_initial_tangents,
    update_lower_model,
)
from ambiset_plugins.algorithms.convex.unboundedness import raise_if_separable, raise_if_unbounded

_MAX_ITERATIONS = 2000
_MAX_CENTERING_STEPS = 50
_MAX_TENTATIVE_CENTERING_STEPS = 20
_MU_REDUCTION = 0.1
_GAP_PER_MU = 6
"""The approximate duality gap of a centred point, in units of μ."""
_L1_MU_DIVISOR = 20
"""Rounding the small coefficients to 0 has to fit in the tolerance too."""
_MIN_DUAL_TOLERANCE = 1e-9
_ROUNDING_FRACTION = 0.1
"""Verification estimates the rounding error again, in a basis in which it may be smaller."""
_WARM_START_GAP_FRACTION = 0.4
"""The expected suboptimality of the solution at a nearby radius, over its excess loss."""
_ROUGH_CENTERING_STEPS = 5, 5, 5, 2


def follow_central_path(
    objective: Objective, beta: Array, tolerance: float, initial_gap: float = 0.0
) -> SolverState:
    """Return a point within the relative `tolerance` of its bound, or as near as floats allow.

    A smooth loss is first used directly, and by its tangents if that stalls.
    `initial_gap` is how far `beta` is from optimal for a piecewise linear loss, if that is known.
    """
    objective = add_initial_cuts(objective)
    envelope, (stalled_beta, stalled_tau) = objective.envelope, objective.stalled_iterate
    if envelope.pieces:
        path = _CentralPath(objective, beta, tolerance, initial_gap)
        state = path.run_to_optimum(is_tentative=bool(beta.any()))
        if path.has_converged or not beta.any():
            return state
        # A warm start can lie too far from the path to be centred at its small μ.
        return _CentralPath(objective, 0 * beta, tolerance).run_to_optimum()
    direct, start, tau = copy(objective), beta, 0.0
    if stalled_tau < envelope.max_unimodal_tau or envelope.is_huber:
        direct.max_tau = min(envelope.max_tau, envelope.max_unimodal_tau)
        if stalled_tau and (envelope.is_huber or math.isinf(envelope.order)):
            start = stalled_beta
    else:  # Newton steps met a kink between two local maxima
        direct.envelope = replace(envelope, extends_maxima=True)
        start, tau = stalled_beta, stalled_tau
    if stalled_tau and start is stalled_beta:
        initial_gap = min(10 * objective.stalled_gap, _estimate_gap(direct, start))
    if stalled_tau or envelope.max_unimodal_tau:
        path = _CentralPath(direct, start, tolerance, initial_gap, tau)
        state = path.run_to_optimum(is_tentative=True)
        if path.has_converged:
            return state
    return _CentralPath(add_initial_tangents(objective), beta, tolerance).run_to_optimum()


def find_rough_point(objective: Objective) -> Point:
    """Return a point from the start of the path, which identifies the rows near a kink."""
    path = _CentralPath(objective, np.zeros(objective.length), 0.0)
    for index, max_steps in enumerate(_ROUGH_CENTERING_STEPS):
        if index:
            path.reduce_mu(path.point, _MU_REDUCTION)
        path.center_point(max_steps)
    return path.point


class _CentralPath:
    def __init__(
        self,
        objective: Objective,
        beta: Array,
        tolerance: float,
        initial_gap: float = 0.0,
        tau: float = 0.0,
    ) -> None:
        self.tolerance = tolerance
        self.has_artificial_limit = objective.max_tau < objective.envelope.max_tau
        self.point = objective.make_initial_point(
            beta, 0.1 * (initial_gap or _estimate_gap(objective, beta)), tau
        )
        self.bound, self.iteration_count, self.has_converged = objective.min_value, 0, False
        self.duals: list[Array] = []
        self.incumbent = Solution(beta, math.inf, self.bound)

    def run_to_optimum(self, is_tentative: bool = False) -> SolverState:
        """With `is_tentative`, stop at the first failure to centre, or at the limit on τ."""
        previous, objective = self.point, self.point.objective
        max_steps = _MAX_TENTATIVE_CENTERING_STEPS if is_tentative else _MAX_CENTERING_STEPS
        while self.iteration_count < _MAX_ITERATIONS and math.isfinite(self.point.value):
            first_iteration = self.iteration_count
            is_centered = self.center_point(max_steps)
            point, mu = self.point, self.point.mu
            is_at_limit = self._may_be_restricted(point) and objective.max_tau < 1.001 * point.tau
            if is_tentative and (is_at_limit or not is_centered):
                break
            final_mu = self.tolerance * abs(point.value) / _GAP_PER_MU
            final_mu /= _L1_MU_DIVISOR if objective.has_l1_norm else 1
            excess = point.value - objective.min_value
            if mu <= 1.1 * final_mu or excess < 100 * mu < 1e-3 * objective.value_scale:
                self._update_incumbent()
                if self.has_converged or mu < max(1e-5 * final_mu, 1e-40 * objective.value_scale):
                    break
            can_accelerate = self.iteration_count - first_iteration == 1 and mu > 20 * final_mu
            factor = _MU_REDUCTION / 4 if can_accelerate else _MU_REDUCTION
            if mu > 1.1 * final_mu and factor * mu < 2 * final_mu:  # end at `final_mu` exactly
                factor = final_mu / mu
            self.reduce_mu(previous, factor)
            previous = point
        if not (is_tentative or self.has_converged):
            self._update_incumbent()
        return SolverState(self.incumbent, self.point)

    def center_point(self, max_steps: int) -> bool:
        """Minimise at the current μ, update the lower bound, and return whether that succeeded."""
        for _ in range(max_steps):
            check_time_limit()
            self.iteration_count += 1
            point, mu = self.point, self.point.mu
            for barrier, duals in zip(point.barriers, self.duals, strict=False):
                if duals.shape == barrier.duals.shape:  # the number of local maxima can change
                    barrier.duals = duals
            self.step = step = point.objective.compute_newton_step(point)
            if not math.isfinite(decrement := -float(point.gradient @ step)):
                return False
            predicted = [barrier.predict_duals(step) for barrier in point.barriers]
            self.duals = clip_duals(point.barriers, predicted)
            self.point, step_size = take_step(point, step, -decrement)
            raise_if_unbounded(self.point)
            if abs(decrement) <= mu:
                tolerance = max(_MIN_DUAL_TOLERANCE, 0.1 * mu / point.objective.value_scale)
                if _compute_dual_infeasibility(point, predicted) <= tolerance:
                    self._update_bound(point, predicted, decrement)
                    return True
                if mu > max(1e-3, self.tolerance / 5) * abs(point.value):
                    return True  # the bound would be too weak to matter
            if not step_size:
                break
        return False

    def reduce_mu(self, previous: Point, factor: float) -> None:
        """Update any lower model, and multiply μ by `factor` unless that model is too coarse."""
        point = self.point
        objective, model_error = update_lower_model(point, previous)
        if objective is not point.objective:
            self.point = Point(objective, point.z, point.mu)
            self.duals = [barrier.weights for barrier in self.point.barriers]
        if model_error <= 10 * point.mu:
            self.point = Point(objective, point.z, factor * point.mu)

    def _may_be_restricted(self, point: Point) -> bool:
        """Return whether an artificial limit on τ may exclude the optimum."""
        is_redundant = point.objective.envelope.is_huber and point.rho.value <= point.tau
        return self.has_artificial_limit and not is_redundant

    def _update_bound(self, point: Point, duals: list[Array], decrement: float) -> None:
        # An artificial limit on τ invalidates the bound, unless it is still inactive at a small μ.
        if self._may_be_restricted(point) and point.mu >= 10 * self.tolerance * abs(point.value):
            return
        # Smoothing adds at most μ for the penalty, μ for the flips, and 2μ to ρ. The rows' barriers
        # and a norm's are replaced by their linear lower bounds, which are much tighter.
        objective, data_term, rho = point.objective, point.data_term, point.rho
        relative_slope = abs(point.rho_derivative) / objective.rho_slope_scale
        gap = point.constraint_barrier_value + decrement + point.mu * (2 + 2 * relative_slope)
        if data_term.maximum.is_smoothed:
            gap += data_term.compute_dual_gap(duals[point.barriers.index(data_term.maximum)])
        if objective.ball and not (objective.can_flip or objective.target_shift):
            gap += abs(point.rho_derivative) * (rho.value - float(rho.gradient @ point.z))
        self.bound = max(objective.min_value, point.value - gap)

    def _update_incumbent(self) -> None:
        """Keep the best point so far, preferring one with exact zeros, and test convergence."""
        objective, beta, bound = self.point.objective, self.point.beta, self.bound
        value = objective.compute_upper_value(beta, self.point.tau)
        for candidate in objective.iter_thresholded_candidates(beta, self.point.mu):
            candidate_value = objective.compute_exact_value(candidate)
            if candidate_value <= max(value, bound + self.tolerance * abs(value)):
                beta, value = candidate, candidate_value
                break
        if self.incumbent.objective < value - self.tolerance * abs(value):
            beta, value = self.incumbent.point, self.incumbent.objective
        self.incumbent = Solution(beta, value, bound)
        gap = abs(value - bound)
        rounding_error = _ROUNDING_FRACTION * objective.compute_rounding_error(beta)
        if gap <= max(self.tolerance * abs(value), rounding_error):
            raise_if_separable(objective, self.step[: objective.length], is_last_step=True)
            self.has_converged = True


def _estimate_gap(objective: Objective, beta: Array) -> float:
    """Return how far above the optimum `beta` may be. A warm start needs less smoothing."""
    if not beta[: objective.design.width].any() or math.isinf(objective.min_value):
        return objective.value_scale
    if objective.is_loose:
        excess = objective.make_initial_point(beta).value - objective.min_value
        gap = _WARM_START_GAP_FRACTION * min(objective.value_scale, excess)
    else:
        gap = objective.compute_exact_value(beta) - objective.min_value
    return float(np.clip(gap, 1e-3 * objective.value_scale, objective.value_scale))


def _compute_dual_infeasibility(point: Point, predicted: list[Array]) -> float:
    """Return the total mass of the negative duals."""
    total = 0.0
    for barrier, duals in zip(point.barriers, predicted, strict=True):
        negative = np.minimum(duals, 0.0).sum(axis=0)
        is_per_row = barrier is point.data_term.maximum
        total -= point.objective.design.mass @ negative if is_per_row else negative.sum()
    return total
