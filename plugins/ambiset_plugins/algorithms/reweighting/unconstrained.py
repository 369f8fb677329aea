"""Minimise the worst-case risk by BFGS, and prove the result with a weighted plain solve.

For any q in the set, the optimum of the q-weighted plain problem is a lower bound. It is tight
for the mixture of the maximising weights near the optimum whose subgradients cancel.
"""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from ambiset import Array, FitProblem
from ambiset_plugins.algorithms.reweighting.bfgs import iter_bfgs_steps
from ambiset_plugins.algorithms.reweighting.interior_point import find_saddle_point
from ambiset_plugins.algorithms.reweighting.oracle import Cut, RiskOracle
from ambiset_plugins.algorithms.reweighting.preconditioner import compute_basis

WeightedBound = Callable[[Array, Array], float]
"""From weights and a starting point, a lower bound on the weighted plain problem."""

_ZERO_CUTOFFS = (1e-4, 1e-6, 1e-8)
_MAX_RESTARTS = 8
_CUTS_PER_VARIABLE = 8
_STEPS_PER_VARIABLE = 500


def minimize_unconstrained(
    oracle: RiskOracle, start: Array, bound_by_weights: WeightedBound, tolerance: float
) -> tuple[Array, float]:
    """Return a decision and a lower bound, within `tolerance` unless the search stalls."""
    problem, ratio, bound = oracle.problem, oracle.ambiguity.max_ratio, -math.inf
    is_smooth_fit = (
        isinstance(problem, FitProblem) and problem.loss.smooth and not problem.penalty.l1
    )
    if ratio and is_smooth_fit:
        assert isinstance(problem, FitProblem)
        if saddle := find_saddle_point(problem, ratio * problem.row_mass, start, 0.2 * tolerance):
            start, bound = saddle[0], bound_by_weights(saddle[1], saddle[0])
    decision = start
    if (value := oracle.compute_value(start)) - bound > tolerance * abs(value):
        decision, bound = _minimize_by_bfgs(oracle, start, bound_by_weights, tolerance)
    return _round_to_zero(oracle, decision, bound, tolerance), bound


def _round_to_zero(oracle: RiskOracle, decision: Array, bound: float, tolerance: float) -> Array:
    """Set to 0 the entries that are 0 at the optimum but for the tolerance, as under `l1`."""
    for cutoff in _ZERO_CUTOFFS:
        is_small = np.abs(decision) < cutoff * max(np.abs(decision).max(), 1.0)
        if not is_small.any():
            break
        value = oracle.compute_value(rounded := np.where(is_small, 0.0, decision))
        if value - bound <= tolerance * abs(value):
            return rounded
    return decision


def _minimize_by_bfgs(
    oracle: RiskOracle, start: Array, bound_by_weights: WeightedBound, tolerance: float
) -> tuple[Array, float]:
    """The cuts here are in the coordinates z of the point `origin + basis @ z`."""
    origin = oracle.make_point(start)
    basis = compute_basis(oracle.problem, len(origin))
    cuts: deque[Cut] = deque(maxlen=_CUTS_PER_VARIABLE * (len(origin) + 5))

    def evaluate_step(coordinates: Array) -> Cut:
        original = oracle.compute_cut(origin + basis @ coordinates)
        cut = Cut(coordinates, original.value, original.gradient @ basis)
        if math.isfinite(cut.value):
            cuts.append(cut)
        return cut

    def get_decision() -> Array:
        return oracle.get_decision(origin + basis @ best.point)

    best, bound = evaluate_step(np.zeros(basis.shape[1])), -math.inf

    def get_allowed_gap() -> float:
        rounding = oracle.problem.rounding(get_decision())
        return max(tolerance * abs(best.value), rounding, 1e-300)

    def raise_bound(max_predicted_gap: float) -> bool:
        """Return whether the gap has closed. Solve only if the cuts predict a small one."""
        nonlocal bound
        mixture, predicted_gap = _combine_cuts(
            list(cuts), best, inverse_curvature, get_allowed_gap()
        )
        if predicted_gap > max_predicted_gap:
            return False
        weights = sum(
            fraction * oracle.compute_weights(origin + basis @ cut.point)
            for fraction, cut in mixture
        )
        bound = max(bound, bound_by_weights(np.asarray(weights), get_decision()))
        return best.value - bound <= get_allowed_gap()

    inverse_curvature = _estimate_inverse_curvature(best)
    for restart in range(_MAX_RESTARTS):
        next_check = 0
        steps = iter_bfgs_steps(evaluate_step, best, inverse_curvature / 100**restart)
        for step, (best, decrease) in enumerate(steps):
            if step >= next_check and decrease <= 0.1 * get_allowed_gap():
                if raise_bound(0.5 * get_allowed_gap()):
                    return get_decision(), bound
                next_check = step + 3 + step // 8
            if step > _STEPS_PER_VARIABLE * len(best.point):
                break
        if raise_bound(math.inf):
            break
        # Restart on the far side of the kinks, whose subgradients the mixture lacks.
        noise = np.random.default_rng(restart).normal(size=len(best.point))
        best = evaluate_step(best.point + noise * math.sqrt(get_allowed_gap() * inverse_curvature))
    return get_decision(), bound


def _estimate_inverse_curvature(start: Cut) -> float:
    """Return the inverse curvature of a parabola that falls from the start's value to about 0."""
    return abs(start.value) / float(start.gradient @ start.gradient or 1.0) or 1.0


def _combine_cuts(
    cuts: list[Cut], center: Cut, inverse_curvature: float, gap_unit: float
) -> tuple[list[tuple[float, Cut]], float]:
    """Return the convex combination of `cuts` with a small subgradient and a small linearisation
    error at `center`, and the gap that it predicts. This is non-negative least squares."""
    from scipy.optimize import nnls

    gradients = np.array([cut.gradient for cut in cuts])
    offsets = center.point - np.array([cut.point for cut in cuts])
    errors = center.value - np.array([cut.value for cut in cuts]) - (gradients * offsets).sum(1)
    scaled = gradients.T * math.sqrt(inverse_curvature / gap_unit)
    matrix = np.vstack([scaled, np.maximum(errors, 0) / gap_unit, np.ones(len(cuts))])
    norms = np.hypot.reduce(matrix, axis=0)  # squares overflow under an exponential loss
    fractions = nnls(matrix / norms, np.eye(len(matrix))[-1], maxiter=50 * len(cuts))[0] / norms
    if not fractions.any():
        return [(1.0, center)], math.inf
    fractions /= fractions.sum()
    gap = fractions @ errors + gap_unit * np.sum((scaled @ fractions) ** 2) / 2
    return [
        (fraction, cut) for fraction, cut in zip(fractions, cuts, strict=True) if fraction
    ], float(gap)
