"""The worst-case risk of a convex loss: min over ν of ν + Σ pᵢ·(row i's envelope at ν).

ν is the multiplier of the whole budget, λ·εʳ in the usual dual (Blanchet and Murthy, 2019).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, Design, Loss, SolveError, compute_conjugate_exponent, compute_lp_norm
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)
from ambiset_plugins.algorithms.wasserstein.envelope import Envelope

_KINK_TOLERANCE = 1e-9
_LOG_FLIP_COST_RANGE = -600.0, 60.0
_MAX_LOG_TAU = 200.0
_MAX_SHIFT = 1e100
_MAX_ROW_COST = 1e200


def compute_flip_cost(design: Design, radius: float) -> float:
    """Return the cost of flipping a class in units of the budget; inf if classes cannot flip."""
    if math.isinf(design.flip_price) or not radius:
        return math.inf
    log_cost = math.log(design.flip_price) - design.metric.order * math.log(radius)
    low, high = _LOG_FLIP_COST_RANGE
    return math.exp(max(log_cost, low)) if log_cost < high else math.inf


def scale_by_radius(shift: float, radius: float) -> float:
    """Return `shift` times `radius`, or raise SolveError if its square would overflow."""
    if (scaled := shift * radius) > _MAX_SHIFT:
        raise SolveError(
            f"at the radius {radius:g} a row's score shifts by {scaled:.3g}, so the worst case "
            "would overflow",
            hint="lower ambiguity.radius",
        )
    return scaled


def compute_sensitivity(design: Design, loss: Loss, beta: Array) -> float | None:
    """Return the derivative of the worst-case risk in the radius at 0; None if there is none."""
    order, kappa, loss = design.metric.order, design.kappa(beta), loss.bind_target(design.y)
    if not loss.convex or Envelope(loss, order).growth[0] > order:
        return None
    u = design.argument(beta)
    if order == 1:
        flip_gain = (loss.value(-u) - loss.value(u)).max() if design.is_margin else 0.0
        return max(kappa * loss.lipschitz, float(flip_gain) / design.flip_price)
    if pieces := loss.pieces():  # a row on a kink moves along the steeper piece
        margin = _KINK_TOLERANCE * (np.abs(design.offset) + np.abs(u - design.offset))
        kinks = -np.diff(pieces[1]) / np.diff(pieces[0])
        indices = np.searchsorted(kinks, u - margin), np.searchsorted(kinks, u + margin, "right")
        slopes = np.maximum(*np.abs(pieces[0][np.array(indices)]))
    elif loss.has_derivative:
        slopes = loss.derivative(u)
    else:
        return None
    return kappa * float(compute_lp_norm(slopes, compute_conjugate_exponent(order), design.mass))


@dataclass(frozen=True)
class Adversary:
    """Moves rows along the model's steepest direction, and flips classes, within a budget."""

    design: Design
    loss: Loss
    beta: Array
    radius: float
    reweight: Callable[[Array], Array] | None = None
    """Maps the rows' terms to their masses, if the adversary also chooses a trimming."""
    argument_shift: float = 0.0
    """Added to every u, to detect rows that have two maximisers."""

    @cached_property
    def u(self) -> Array:
        return self.design.argument(self.beta) + self.argument_shift

    @cached_property
    def scaled_dual_norm(self) -> float:
        """εκ: the shift of u when a row moves by the radius."""
        return scale_by_radius(self.design.kappa(self.beta), self.radius)

    @cached_property
    def envelope(self) -> Envelope:
        order = self.design.metric.order if self.scaled_dual_norm else 1.0
        return Envelope(self.loss.bind_target(self.design.y), order)

    def solve_dual(self) -> DualEvaluation:
        """Return the evaluation whose `bound` is the worst-case risk."""
        return min(self.bracket_multiplier(), key=lambda evaluation: evaluation.bound)

    def bracket_multiplier(self, tolerance: float = 1e-12) -> tuple[DualEvaluation, DualEvaluation]:
        """Return the result of `search_dual_multiplier`, in closed form where there is one."""
        envelope, rho, order = self.envelope, self.scaled_dual_norm, self.envelope.order
        can_flip = math.isfinite(compute_flip_cost(self.design, self.radius))
        if math.isinf(order) or (order == 1 and not can_flip):
            optimum = self.evaluate_dual(envelope.slope_unit * rho if order == 1 else 0.0, rho)
            return optimum, optimum
        if order == 1:
            minimum = self.loss.lipschitz * rho if rho else 0.0
            initial = minimum or float(np.ptp(self.loss.value(np.append(self.u, -self.u)))) or 1.0
            return search_dual_multiplier(self.evaluate_dual, initial, minimum, 1.0, tolerance)
        exponent = compute_conjugate_exponent(order)
        slope = float(compute_lp_norm(self.loss.derivative(self.u), exponent, self.design.mass))
        minimum = envelope.slope_unit * rho / order * (rho / envelope.max_tau) ** (order - 1)
        min_slope = 0.0 if minimum else 1e-9 * envelope.slope_unit
        initial = max(slope, min_slope) * rho / order + minimum
        is_closed_form = self.loss.quadratic and order == 2 and not self.reweight
        if is_closed_form and initial > minimum * (1 + 1e-12):
            optimum = self.evaluate_dual(initial)
            return optimum, optimum
        return search_dual_multiplier(
            self.evaluate_dual, initial, minimum * (1 + 1e-13), exponent, tolerance
        )

    def evaluate_dual(self, multiplier: float, tau: float | None = None) -> DualEvaluation:
        """Return the rows' maximisers. At order inf, `tau` is the shift of every row."""
        envelope, rho, order = self.envelope, self.scaled_dual_norm, self.envelope.order
        if order == 1:
            tau = 0.0
        elif tau is None:
            log_ratio = math.log(envelope.slope_unit * rho / (order * multiplier)) / (order - 1)
            tau = rho * math.exp(min(log_ratio, _MAX_LOG_TAU))
        terms, shifts = envelope.compute_maximum(self.u, tau)
        flipped, costs = None, np.zeros(len(terms))
        if math.isfinite(flip_cost := compute_flip_cost(self.design, self.radius)):
            flipped_terms, flipped_shifts = envelope.compute_maximum(-self.u, tau)
            flipped_terms = flipped_terms - multiplier * flip_cost
            flipped = flipped_terms > terms
            terms = np.where(flipped, flipped_terms, terms)
            shifts = np.where(flipped, flipped_shifts, shifts)
            costs += flip_cost * flipped
        distances = shifts * (tau / rho if tau else 0.0)  # in radii
        if 1 < order < math.inf:
            costs += np.minimum(np.abs(distances), _MAX_ROW_COST ** (1 / order)) ** order
        return self.make_evaluation(multiplier, terms, costs, self.radius * distances, flipped)

    def make_evaluation(
        self,
        multiplier: float,
        terms: Array,
        costs: Array,
        moves: Array,
        flipped: Array | None = None,
    ) -> DualEvaluation:
        mass = self.reweight(terms) if self.reweight else self.design.mass
        return DualEvaluation(multiplier, terms, costs, mass, moves, flipped)

    def compute_displacements(
        self, rows: Array, moves: Array, signs: Array
    ) -> tuple[Array, Array, Array]:
        """Return `moves` as the lengths and the step of the features, and the target's changes.

        `signs` is the derivative of each u in the score. The step is in the design's units.
        """
        design, slopes = self.design, self.beta[: self.design.width]
        parts = np.array([design.metric.kappa(slopes), design.label_reach])
        exponent = compute_conjugate_exponent(design.metric.order) - 1
        fractions = (parts / (design.kappa(self.beta) or 1.0)) ** exponent
        if not design.label_reach or (design.metric.order == 1 and parts[0] >= parts[1]):
            fractions = np.array([1.0, 0.0])
        step = design.metric.steepest_move(slopes) if len(slopes) else slopes
        return signs * moves * fractions[0], step, moves * fractions[1] * design.label_reach
