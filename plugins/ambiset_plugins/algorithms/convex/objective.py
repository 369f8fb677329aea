"""A fit's objective as one unconstrained function, smoothed with a barrier parameter μ.

With ρ = εκ(β) and E the function of `wasserstein.envelope`, it is

    max(ν, Φ) + Σ pᵢ max(E(uᵢ, τ), E(−uᵢ, τ) − ν·a/εʳ) + penalty,    Φ = L·ρʳ / (r·τ^(r−1)),

which is convex in z = (β, τ, ν). Only orders between 1 and ∞ have τ, and only classes that flip
have ν. At μ = 0, ρ can reach 0, so z then holds ln η = ln(τ/ρ), which is defined there.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ambiset import Array, FitProblem, compute_conjugate_exponent, compute_lp_norm
from ambiset_plugins.algorithms.convex.data_term import DataTerm
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.hessian_factory import HessianFactory
from ambiset_plugins.algorithms.convex.jets import Jet, compose_jets
from ambiset_plugins.algorithms.convex.norms import LinearOperator, build_norm, differentiate_norm
from ambiset_plugins.algorithms.convex.smoothing import Barrier, build_log_barrier, build_maximum
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius
from ambiset_plugins.algorithms.wasserstein.envelope import Envelope, Lines
from ambiset_plugins.algorithms.wasserstein.risk import compute_flip_cost

_THRESHOLD_FACTORS = [1e5, 1e3, 10]
_MAX_STEP_TO_BOUNDARY = 0.95
_MAX_LOG_ETA_STEP = 2.0
_MAX_INITIAL_ETA = 6.0
_NEGLIGIBLE_SLOPE = 1e-9
_TIE_SHIFT = 1e-12


class Objective:
    def __init__(self, problem: FitProblem, is_loose: bool = False) -> None:
        """`is_loose` says that the optimum is needed to a few digits only."""
        self.problem, self.design, self.is_loose = problem, problem.design, is_loose
        design, metric = self.design, self.design.metric
        self.radius = get_radius(problem)
        self.target_shift = self.radius * design.label_reach
        """How far the target moves at a distance of the radius."""
        self.moves_rows = bool(self.target_shift or (self.radius and metric.movable.any()))
        self.order = metric.order if self.moves_rows else 1.0
        self.envelope = Envelope(problem.row_loss, self.order)
        self.flip_cost = compute_flip_cost(design, self.radius)
        self.has_tau, self.can_flip = 1 < self.order < math.inf, math.isfinite(self.flip_cost)
        self.length = design.length
        self.size = self.length + self.has_tau + self.can_flip
        self.ball = LinearOperator(self.radius * metric.reach, self.size)
        norm = metric.cost.lp_norm
        self.dual_exponent = compute_conjugate_exponent(norm) if norm else None
        self.lasso = LinearOperator(problem.penalty.l1 * metric.scales, self.size)
        self.ridge = LinearOperator(math.sqrt(problem.penalty.l2) * metric.scales, self.size)
        self.has_l1_norm = bool(self.lasso or (self.ball and self.dual_exponent == 1))
        self.max_tau = self.envelope.max_tau
        self.stalled_iterate = np.zeros(self.length), 0.0
        """The β and τ at which proximal Newton steps stalled, if they were tried."""
        self.stalled_gap = math.inf
        """How far above the optimum that may be."""
        self.tangents: list[Lines] | None = None
        """The lines that replace the loss, at u and at −u."""
        self.kink_width = 0.0
        """At μ = 0, the width of the parabolas that replace the rows' kinks."""
        self.row_mu_factors: Array | float = 1.0
        """Each row's multiple of μ. Their weighted mean is 1."""
        self.hessians = HessianFactory(design, is_loose, self.has_l1_norm, norm == 1)

    @cached_property
    def argument_scale(self) -> float:
        """A typical |u|, or on a link function a typical change of u."""
        if not self.design.is_residual:
            return 1.0
        return float(self.design.mass @ np.abs(self.design.offset)) + self.target_shift or 1.0

    @cached_property
    def slope_scale(self) -> float:
        """A typical slope of the loss."""
        design, loss = self.design, self.envelope.loss
        if design.score_offset is not None:
            return float(design.mass @ np.abs(loss.derivative(design.score_offset + 1.0))) or 1.0
        slopes = loss.derivative(self.argument_scale * np.array([-1.0, 1.0]))
        return float(np.abs(slopes).max()) or self.envelope.slope_unit

    @property
    def rho_slope_scale(self) -> float:
        """A typical derivative of the objective in ρ."""
        return self.envelope.slope_unit if self.order == 1 else self.slope_scale

    @property
    def value_scale(self) -> float:
        """A typical variation of the loss."""
        return self.slope_scale * self.argument_scale

    @cached_property
    def min_value(self) -> float:
        """The minimum of the loss, if it is evident: a lower bound that needs no solve."""
        loss = self.problem.loss
        if self.design.score_offset is not None:
            return 0.0
        if (pieces := loss.pieces()) and pieces[0][0] <= 0 <= pieces[0][-1]:
            return float(loss.value(np.append(-np.diff(pieces[1]) / np.diff(pieces[0]), 0)).min())
        probes = np.array([0.0, -100.0, 100.0])
        is_stationary = np.abs(loss.derivative(probes)) < 1e-30
        return float(loss.value(probes)[is_stationary].max(initial=-math.inf))

    def compute_exact_value(self, beta: Array) -> float:
        value = self.problem.objective(beta)
        assert value is not None
        return value

    def compute_upper_value(self, beta: Array, tau: float) -> float:
        """Return the exact value or, if the solve is loose, its upper bound at this τ."""
        if not (self.is_loose and self.has_tau and self.dual_exponent) or self.can_flip:
            return self.compute_exact_value(beta)
        value = Objective(self.problem).make_initial_point(beta, 0.0, tau).value
        return value if value < math.inf else self.compute_exact_value(beta)

    def compute_rounding_error(self, beta: Array) -> float:
        return self.problem.rounding(beta)

    def iter_thresholded_candidates(self, beta: Array, mu: float) -> Iterator[Array]:
        """Yield copies of β with zeros where only the smoothing may keep an entry from 0."""
        effects = np.abs(beta) * min(self.radius or 1, 1) * self.slope_scale
        previous_count, factors = 0, _THRESHOLD_FACTORS
        if (
            self.is_loose and self.dual_exponent == 2 and not self.has_l1_norm
        ):  # all slopes, or none
            effects[self.ball.columns] = np.linalg.norm(effects[self.ball.columns])
            effects[self.design.width :], factors = math.inf, factors[-1:]
        for factor in factors:
            is_small = (beta != 0) & (effects <= factor * mu)
            if is_small.sum() not in (0, previous_count):
                previous_count = int(is_small.sum())
                yield np.where(is_small, 0.0, beta)

    def make_initial_point(self, beta: Array, mu: float = 0.0, tau: float = 0.0) -> Point:
        """Return the point at β, with ν and, unless it is given, τ near their optimal values."""
        z = np.zeros(self.size)
        z[: self.length] = beta
        if not (self.has_tau or self.can_flip):
            return Point(self, z, mu)
        envelope, order, rho, eta = self.envelope, self.order, self.build_rho(z, mu, []).value, 1.0
        if self.has_tau:
            slopes = envelope.loss.derivative(self.design.argument(beta)) / envelope.slope_unit
            exponent = compute_conjugate_exponent(order)
            slope = float(compute_lp_norm(slopes, exponent, self.design.mass))
            if self.kink_width:  # a row near a kink has a mixture of slopes
                z[self.length] = -math.log(max(slope, 1e-9)) / (order - 1)
                tau_derivative = Point(self, z).data_term.partials[0] / envelope.slope_unit
                slope = (exponent * tau_derivative) ** (1 / exponent)
            shift = max(slope ** (1 / (order - 1)), 1e-9)
            eta = 1 / (shift + (1.5 if mu else 1 + 1e-9) * rho / self.max_tau)
            if rho and self.design.is_margin and order == 2 and envelope.loss.smooth:
                # Rows with large margins have no slope, yet at a large τ they cross the boundary.
                eta = min(eta, max(_MAX_INITIAL_ETA, envelope.max_unimodal_tau / rho))
            if tau and rho:
                eta = tau / rho
            z[self.length] = eta * rho if mu else math.log(eta)
        if self.can_flip:
            z[-1] = envelope.slope_unit * rho / (order * eta ** (order - 1))
        return Point(self, z, mu)

    def build_rho(self, z: Array, mu: float, barriers: list[Barrier]) -> Jet:
        target = Jet(self.target_shift, np.zeros(self.size))
        if not self.ball:
            return target
        mu = mu and mu / self.rho_slope_scale
        features = build_norm(self.ball, z, self.dual_exponent or math.inf, mu, barriers)
        if not self.target_shift:
            return features
        if self.order == 1:
            return build_maximum((features, target), mu, barriers)
        exponent = compute_conjugate_exponent(self.order)
        sizes = np.array([features.value, target.value])
        norm, partials, diagonal = differentiate_norm(sizes, exponent)
        curvature = (exponent - 1) / norm * (np.diag(diagonal) - np.outer(partials, partials))
        return compose_jets(norm, (features, target), partials, lambda: (partials, curvature))

    def list_extra_terms(self, point: Point) -> list[Jet]:
        """Return the terms of the objective besides the risk."""
        z, ridge, terms = point.z, self.ridge, []
        if self.lasso:
            terms.append(build_norm(self.lasso, z, 1.0, point.mu, point.barriers))
        if ridge:
            image = ridge(z)
            gradient = ridge.apply_transpose(2 * image)
            terms.append(
                Jet(float(image @ image), gradient, lambda h, w: ridge.add_quadratic(h, 2 * w))
            )
        return terms

    def compute_newton_step(self, point: Point) -> Array:
        """Return −H⁻¹g, or NaN where the quadratic model has no minimum."""
        hessian = point.compute_hessian()
        if self.has_linear_direction(hessian, point.gradient):
            return np.full(self.size, np.nan)
        return -hessian.solve_system(point.gradient)

    def has_linear_direction(self, hessian: Hessian, gradient: Array) -> bool:
        """Return whether some entry of β has a gradient and no curvature."""
        is_flat = hessian.diagonal[: self.length] <= 0
        slopes = np.abs(gradient[: self.length][is_flat])
        return bool(len(slopes) and slopes.max() > _NEGLIGIBLE_SLOPE * self.slope_scale)

    def compute_max_step_size(self, point: Point, step: Array) -> float:
        """Return the step size with which the line search starts."""
        if not self.has_tau:
            return 1.0
        change = float(step[self.length])
        if point.mu:
            return _MAX_STEP_TO_BOUNDARY / max(-change / point.tau, _MAX_STEP_TO_BOUNDARY)
        return _MAX_LOG_ETA_STEP / max(abs(change), _MAX_LOG_ETA_STEP)


class Point:
    """The objective at z. Outside its domain `value` is inf, and there is no gradient."""

    def __init__(self, objective: Objective, z: Array, mu: float = 0.0) -> None:
        self.objective, self.z, self.mu = objective, z, mu
        self.beta = z[: objective.length]
        self.barriers: list[Barrier] = []
        self.value = math.inf
        self.constraint_barrier_value = 0.0
        self.rho = objective.build_rho(z, mu, self.barriers)
        tau, budget_term, self._rho_derivatives = self._build_tau_and_budget_term()
        if budget_term and not math.isfinite(budget_term.value):
            return
        self.tau = tau.value if tau else 0.0
        self._terms = objective.list_extra_terms(self)
        if tau and math.isfinite(objective.max_tau):
            slack = np.array([1 - self.tau / objective.max_tau])
            self._terms.append(self.add_constraints(slack, tau.gradient[None] / -objective.max_tau))
        if not all(term.value < math.inf for term in self._terms):
            return
        flip_cost = None
        if objective.can_flip:
            multiplier, cost = self._build_variable(-1), objective.flip_cost
            flip_cost = Jet(cost * multiplier.value, cost * multiplier.gradient)
            parts = multiplier, budget_term or Jet(0.0, 0 * z)
            budget_term = build_maximum(parts, mu, self.barriers)
        self.u = objective.design.argument(self.beta)
        envelope, tangents = objective.envelope, objective.tangents or (None, None)
        if math.isinf(objective.order) and not self.tau:  # resolve the tie of the two shifts
            self.tau = _TIE_SHIFT * objective.argument_scale
        sides = [envelope.find_maxima(self.u, self.tau, tangents[0])]
        if flip_cost:
            sides.append(envelope.find_maxima(-self.u, self.tau, tangents[1]))
        row_mu = mu and mu * objective.row_mu_factors
        self.data_term = DataTerm(
            objective.design, envelope, sides, tau, flip_cost, row_mu, objective.kink_width
        )
        if self.data_term.maximum.is_smoothed:
            self.barriers.append(self.data_term.maximum)
        self._terms.append(self.data_term.build_jet(len(z)))
        if budget_term:
            self._terms.append(budget_term)
        self.value = sum(term.value for term in self._terms)
        self.gradient: Array = np.sum([term.gradient for term in self._terms], axis=0)

    def add_constraints(self, slack: Array, gradients: Array) -> Jet:
        """Return the barrier that keeps each `slack`, which is at most 1, positive."""
        barrier = build_log_barrier(slack, gradients, self.mu / len(slack), self.barriers)
        self.constraint_barrier_value += barrier.value
        return barrier

    def compute_hessian(self) -> Hessian:
        objective, is_smooth = self.objective, not (self.mu or self.objective.kink_width)
        relative_mu = self.mu and self.mu / objective.value_scale
        hessian = objective.hessians.make_hessian(len(self.z), relative_mu, is_smooth)
        for term in self._terms:
            term.add_hessian(hessian, 1.0)
        return hessian

    @property
    def rho_derivative(self) -> float:
        """The derivative of the objective in ρ; where classes flip, an upper bound on it."""
        tau_derivative, budget_derivative = self._rho_derivatives
        return budget_derivative + (tau_derivative and tau_derivative * self.data_term.partials[0])

    def _build_variable(self, index: int) -> Jet:
        gradient = np.zeros(len(self.z))
        gradient[index] = 1.0
        return Jet(float(self.z[index]), gradient)

    def _build_tau_and_budget_term(self) -> tuple[Jet | None, Jet | None, tuple[float, float]]:
        """Return τ, Φ, and their derivatives in ρ."""
        objective, rho, order = self.objective, self.rho, self.objective.order
        if not objective.moves_rows:
            return None, None, (0.0, 0.0)
        if math.isinf(order):
            return rho, None, (1.0, 0.0)
        if order == 1:
            slope = objective.envelope.loss.lipschitz
            return None, compose_jets(slope * rho.value, [rho], [slope]), (0.0, slope)
        parts = rho, self._build_variable(objective.length)
        eta = np.float64(parts[1].value) / rho.value if self.mu else np.exp(parts[1].value)
        slope_unit = objective.envelope.slope_unit
        ratio = slope_unit / (order * eta ** (order - 1)) if eta > 0 else math.nan  # Φ/ρ
        value = float(ratio * rho.value)
        if self.mu:
            tau, partials = parts[1], (order * ratio, (1 - order) * ratio / eta)
            log_eta_gradient = np.array([-1, 1 / eta]) / rho.value
            derivatives = 0.0, order * ratio
        else:
            tau = compose_jets(float(eta * rho.value), parts, (eta, eta * rho.value))
            partials, log_eta_gradient = (ratio, (1 - order) * value), np.array([0, 1.0])
            derivatives = eta, ratio
        curvature = order * (order - 1) * value * log_eta_gradient * log_eta_gradient[:, None]
        return tau, compose_jets(value, parts, partials, lambda: (partials, curvature)), derivatives
