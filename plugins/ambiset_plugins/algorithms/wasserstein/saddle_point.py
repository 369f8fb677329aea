"""Among several worst-case distributions, select one that forms a saddle point with the model.

If the model is the robust fit, it is then also the plain fit to that distribution. Two choices are
free: the direction of the moves, where the dual norm is not differentiable, and how a row with two
maximisers splits between them. Both are chosen to make the gradient of the mean loss 0.
"""

import math
from dataclasses import replace

import numpy as np

from ambiset import Array, compute_conjugate_exponent, compute_lp_norm
from ambiset.problems.worst_case import Stress
from ambiset_plugins.algorithms.wasserstein.atoms import Atoms
from ambiset_plugins.algorithms.wasserstein.dual_search import DualEvaluation
from ambiset_plugins.algorithms.wasserstein.risk import Adversary, compute_flip_cost

_TIE_TOLERANCE = 1e-6
"""The relative shift of a row's argument within which its two maximisers count as tied."""
_MAX_TIED_ROWS = 1000
_BUDGET_PENALTY = 1e4
"""The weight of the budget equation, relative to the gradient equations."""
_MAX_BUDGET_EXCESS = 1e-4


def find_saddle_distribution(
    adversary: Adversary, atoms: Atoms, evaluation: DualEvaluation
) -> Stress | None:
    """Return `atoms` adjusted to cancel the gradient; None if that would lower the mean loss."""
    design, loss, metric = adversary.design, adversary.loss, adversary.design.metric
    if not adversary.scaled_dual_norm and metric.order > 1 and not atoms.flipped.any():
        derivatives = loss.derivative(adversary.u)[atoms.rows]
        exponent = compute_conjugate_exponent(metric.order)
        sizes = np.abs(derivatives / (compute_lp_norm(derivatives, exponent, atoms.mass) or 1))
        moves = adversary.radius * np.sign(derivatives) * sizes ** (exponent - 1)
        atoms = replace(atoms, moves=moves)
    atoms = _split_tied_rows(adversary, atoms, evaluation)
    stress = atoms.to_stress(adversary)
    assert stress.lengths is not None
    weighted_derivatives = atoms.mass * _compute_score_derivatives(adversary, atoms)
    # The gradient is `unmoved_gradient + step_coefficient * step`.
    if not (step_coefficient := weighted_derivatives @ stress.lengths) or not design.width:
        return stress
    row_derivatives = np.bincount(atoms.rows, weighted_derivatives, len(design.x))
    unmoved_gradient = row_derivatives @ design.x[:, : design.width]
    step = -unmoved_gradient * metric.movable / step_coefficient
    length = float(metric.cost.length(metric.embed(step)))
    if length > 1 + 1e-3:
        return stress
    step /= length if adversary.scaled_dual_norm and length else max(length, 1.0)
    slopes = adversary.beta[: design.width]
    is_steepest = step @ slopes >= (1 - 1e-7) * metric.kappa(slopes)
    return replace(stress, steps=step * design.spread) if is_steepest else stress


def _compute_score_derivatives(adversary: Adversary, atoms: Atoms) -> Array:
    """Return the derivative of each atom's loss in its score."""
    shifts = atoms.moves * adversary.scaled_dual_norm / adversary.radius
    derivatives = adversary.loss.derivative(atoms.sides * adversary.u[atoms.rows] + shifts)
    return np.asarray(atoms.sides * adversary.design.sign[atoms.rows] * derivatives)


def _split_tied_rows(adversary: Adversary, atoms: Atoms, evaluation: DualEvaluation) -> Atoms:
    """Split rows between two maximisers, by bounded least squares on the gradient and budget."""
    order, mass = adversary.envelope.order, adversary.design.mass
    if not adversary.scaled_dual_norm or not order > 1:
        return atoms
    shift = _TIE_TOLERANCE * (adversary.scaled_dual_norm + float(mass @ np.abs(adversary.u)))
    tau = adversary.scaled_dual_norm if math.isinf(order) else None
    left, right = (
        replace(adversary, argument_shift=s * shift).evaluate_dual(evaluation.multiplier, tau)
        for s in (-1, 1)
    )
    is_tied = np.abs(left.moves - right.moves) > 1e-2 * adversary.radius
    if left.flipped is not None:
        is_tied |= left.flipped != right.flipped
    if not 0 < is_tied.sum() <= _MAX_TIED_ROWS:
        return atoms
    from scipy.optimize import lsq_linear

    untied = evaluation, mass * ~is_tied
    left_terms, right_terms = (
        _compute_equation_terms(adversary, Atoms.from_evaluations((side, mass * is_tied)))
        for side in (left, right)
    )
    budget = _compute_equation_terms(adversary, atoms)[:, -1].sum()
    residual = _compute_equation_terms(adversary, Atoms.from_evaluations(untied)).sum(axis=0)
    residual += left_terms.sum(axis=0)
    residual[-1] -= budget
    fractions = np.zeros(len(is_tied))
    solution = lsq_linear((right_terms - left_terms).T, -residual, (0, 1), method="bvls")
    fractions[is_tied] = solution.x.clip(0, 1)
    split = Atoms.from_evaluations(
        untied, (left, mass * is_tied * (1 - fractions)), (right, mass * fractions)
    )
    excess = _compute_equation_terms(adversary, split)[:, -1].sum() / (budget or 1.0) - 1
    if excess >= _MAX_BUDGET_EXCESS:
        return atoms
    return replace(split, moves=split.moves / (1 + max(excess, 0.0)))


def _compute_equation_terms(adversary: Adversary, atoms: Atoms) -> Array:
    """Return each atom's term in the gradient and, in the last column, in the weighted budget."""
    design, order = adversary.design, adversary.envelope.order
    stress = atoms.to_stress(adversary)
    assert stress.lengths is not None and stress.steps is not None
    step = np.append(stress.steps / design.spread, np.zeros(int(design.has_intercept)))
    moved = design.x[atoms.rows] + stress.lengths[:, None] * step
    gradients = _compute_score_derivatives(adversary, atoms)[:, None] * moved
    costs = np.where(atoms.flipped, compute_flip_cost(design, adversary.radius), 0.0)
    if math.isfinite(order):
        costs += np.abs(atoms.moves / adversary.radius) ** order
    weight = _BUDGET_PENALTY * np.abs(adversary.loss.derivative(adversary.u)).max()
    return np.asarray(np.column_stack([gradients, weight * costs]) * atoms.mass[:, None])
