"""Build a worst-case distribution from the rows' maximisers in the dual problem."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ambiset import Array, ReweightingSet, ScoreLoss, Solution, TrimmingSet, compute_tail_weights
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import make_adversary
from ambiset_plugins.algorithms.wasserstein.atoms import Atoms
from ambiset_plugins.algorithms.wasserstein.box_constrained import BoxConstrainedAdversary
from ambiset_plugins.algorithms.wasserstein.dual_search import DualEvaluation
from ambiset_plugins.algorithms.wasserstein.event import solve_event
from ambiset_plugins.algorithms.wasserstein.risk import Adversary
from ambiset_plugins.algorithms.wasserstein.saddle_point import find_saddle_distribution

_MAX_ATTAINED_MOVE = 1e7
"""In radii. A longer move within a box stands for an unbounded one."""
_SPLIT_FRACTIONS = np.geomspace(1, 1e-15, 31)


def solve_worst_case(problem: WorstCaseProblem, tolerance: float) -> Solution[Stress]:
    """Return the worst case over trimmings, a reweighting set, or a ball with free moves."""
    ambiguity, model, trim = problem.ambiguity, problem.model, None
    if isinstance(ambiguity, TrimmingSet):
        classes = ambiguity.select_classes(problem.classes)
        trim = partial(
            compute_tail_weights, mass=problem.mass, tail=1 - ambiguity.alpha, classes=classes
        )
        ambiguity = ambiguity.inner
    if ambiguity is None or isinstance(ambiguity, ReweightingSet):
        return _reweight_rows(problem, trim(problem.losses) if trim else problem.mass, ambiguity)
    if problem.event:
        level = problem.ambiguity.alpha if isinstance(problem.ambiguity, TrimmingSet) else 0.0
        return solve_event(problem, ambiguity.ball.epsilon, level)
    assert model
    adversary = make_adversary(ambiguity.ball, model.design, model.loss, model.beta)
    adversary = replace(adversary, reweight=trim)
    lower, upper = adversary.bracket_multiplier(0.0)
    bound = min(lower.bound, upper.bound)
    atoms, attained = _mix_evaluations(adversary, lower, upper), True
    if has_box := isinstance(adversary, BoxConstrainedAdversary):
        is_finite = np.abs(atoms.moves).max() < _MAX_ATTAINED_MOVE * adversary.radius
        attained = bool(is_finite or not model.loss.convex)
    elif adversary.scaled_dual_norm and math.isfinite(adversary.envelope.order) and lower is upper:
        atoms, attained = _allocate_remaining_budget(adversary, atoms, upper, 0.1 * tolerance)
    stress = atoms.to_stress(adversary, attained)
    if (
        model.loss.smooth
        and not isinstance(model.loss, ScoreLoss)
        and attained
        and not has_box
        and not trim
    ):
        saddle = find_saddle_distribution(adversary, atoms, upper)
        if saddle and problem.compute_mean_loss(saddle) >= bound - 0.5 * tolerance * abs(bound):
            stress = saddle
    return Solution(stress, problem.compute_mean_loss(stress), bound)


def _reweight_rows(
    problem: WorstCaseProblem, mass: Array, ambiguity: ReweightingSet | None
) -> Solution[Stress]:
    rows = np.flatnonzero(mass)
    weights = mass[rows]
    if ambiguity:
        weights = ambiguity.take(rows).compute_worst_weights(problem.losses[rows], weights)
    stress = Stress(rows[weights != 0], weights[weights != 0])
    value = problem.compute_mean_loss(stress)
    return Solution(stress, value, value)


def _mix_evaluations(adversary: Adversary, lower: DualEvaluation, upper: DualEvaluation) -> Atoms:
    """Switch rows from their moves at the `upper` multiplier to those at the `lower`, until the
    transport cost equals the budget."""
    if lower is upper or upper.total_cost == 1:
        return Atoms.from_evaluations((upper, upper.mass))
    extra_costs = lower.mass * lower.costs - upper.mass * upper.costs
    if adversary.reweight:
        fractions = np.full(
            len(extra_costs), (1 - upper.total_cost) / (lower.total_cost - upper.total_cost)
        )
    else:
        differs = np.abs(lower.costs - upper.costs) > 1e-9 * lower.costs
        counted_costs = np.where(differs, extra_costs, 0.0)
        remaining = 1 - upper.total_cost - (np.cumsum(counted_costs) - counted_costs)
        fractions = np.clip(remaining / np.where(differs, extra_costs, math.inf), 0.0, 1.0)
    fractions[(lower.costs == upper.costs) & (lower.mass == upper.mass)] = 0.0
    return Atoms.from_evaluations(
        (upper, upper.mass * (1 - fractions)), (lower, lower.mass * fractions)
    )


def _allocate_remaining_budget(
    adversary: Adversary, atoms: Atoms, evaluation: DualEvaluation, tolerance: float
) -> tuple[Atoms, bool]:
    """Spend the budget that is left at the minimum multiplier, and return whether that is exact.

    Atoms on the loss's steepest asymptote gain the multiplier for each unit of cost. If there is
    none, the supremum is not attained: a fraction of one atom moves far enough to come within the
    relative `tolerance`.
    """
    loss, order, remaining = adversary.loss, adversary.envelope.order, 1 - evaluation.total_cost
    required_gain = evaluation.multiplier * remaining
    if required_gain <= 1e-12 * abs(evaluation.bound):
        return atoms, True
    arguments = atoms.sides * adversary.u[atoms.rows]
    losses = loss.value(arguments + atoms.moves * adversary.scaled_dual_norm / adversary.radius)
    costs = np.abs(atoms.moves / adversary.radius) ** order

    def compute_gains(mass: Array | float) -> tuple[Array, Array]:
        """Return each atom's gain and move, if `mass` of it took the whole remaining budget."""
        lengths = (costs + remaining / mass) ** (1 / order)
        down, up = (
            loss.value(arguments + sign * lengths * adversary.scaled_dual_norm) for sign in (-1, 1)
        )
        moves = np.where(up >= down, lengths, -lengths) * adversary.radius
        return mass * (np.maximum(up, down) - losses), moves

    rounding_error = 1e-13 * (required_gain + np.abs(losses))
    on_asymptote = compute_gains(1.0)[0] >= required_gain - rounding_error
    if on_asymptote.any():
        moves = compute_gains(atoms.mass[on_asymptote].sum())[1]
        return replace(atoms, moves=np.where(on_asymptote, moves, atoms.moves)), True
    for fraction in _SPLIT_FRACTIONS:
        gains, moves = compute_gains(fraction * atoms.mass)
        if gains[best := gains.argmax()] >= required_gain - tolerance * abs(evaluation.bound):
            break
    mass = np.insert(atoms.mass, best + 1, fraction * atoms.mass[best])
    mass[best] *= 1 - fraction
    indices = np.insert(np.arange(len(arguments)), best + 1, best)[mass > 0]
    moves = np.insert(atoms.moves, best + 1, moves[best])[mass > 0]
    return Atoms(atoms.rows[indices], mass[mass > 0], moves, atoms.flipped[indices]), False
