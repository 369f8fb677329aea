"""Minimise a projection's cost over the free parameters of its condition."""

import numpy as np

from ambiset import Array, Solution, SolveError
from ambiset.problems.projection import Relocation, compute_inverse_root
from ambiset_plugins.algorithms.projection.dual import project_sample, update_inverse_hessian

_MAX_PROJECTIONS = 100
_MAX_STEP_GROWTH = 4.0


def minimize_over_nuisance(best: Solution[Relocation], tolerance: float) -> Solution[Relocation]:
    """Return a local minimum near `best`, by BFGS steps that shrink until they descend.

    With D the Jacobian of E[h] in the parameters, the cost's gradient is −λᵀD by the envelope
    theorem, and its Hessian would be 2DᵀA⁻¹D if h were linear.
    """
    gradient, jacobian = _compute_derivatives(best.point)
    whitened = best.point.condition.profile_norm.whitening.T @ jacobian
    root = compute_inverse_root(2 * whitened.T @ whitened)
    inverse = root @ root.T
    step = -inverse @ gradient
    for _ in range(_MAX_PROJECTIONS):
        if abs(slope := float(gradient @ step)) <= tolerance * best.objective:
            return best
        point = best.point
        trial = project_sample(point.condition.shift_nuisance(step), tolerance, point.multiplier)
        change = _compute_derivatives(trial.point)[0] - gradient
        curvature = float(change @ step)
        if trial.objective < best.objective:
            if curvature > 0:
                inverse = update_inverse_hessian(inverse, step, change)
            else:
                inverse = _MAX_STEP_GROWTH * inverse
            best, gradient = trial, gradient + change
            limit = _MAX_STEP_GROWTH * np.linalg.norm(whitened @ step)
            step = -inverse @ gradient
            step *= limit / max(np.linalg.norm(whitened @ step), limit)
        else:
            step = step * (np.clip(-slope / curvature, 0.1, 0.5) if curvature > 0 else 0.5)
    raise SolveError(
        f"the search over the free coefficients did not converge in {_MAX_PROJECTIONS} steps",
        hint="give a value for each coefficient and the intercept",
    )


def _compute_derivatives(point: Relocation) -> tuple[Array, Array]:
    """Return the cost's gradient in the free parameters, and the Jacobian D."""
    assert point.multiplier is not None
    jacobians = [point.condition.compute_nuisance_jacobian(moves) for moves in point.moves]
    jacobian = np.tensordot(point.shares, jacobians, 1)
    return -point.multiplier @ jacobian, jacobian
