"""The cones of a primal-dual interior-point method, with their Nesterov–Todd scalings.

At a slack s and a dual z, the scaling W is symmetric with Wz = W⁻¹s = λ. The notation is that of
Vandenberghe, "The CVXOPT linear and quadratic cone program solvers" (2010).
"""

import math

import numpy as np

from ambiset import Array


class OrthantScaling:
    """The scaling of the cone s ≥ 0."""

    def __init__(self, slack: Array, dual: Array) -> None:
        self.slack, self.dual, self.weights = slack, dual, dual / slack

    def apply_hessian(self, vector: Array) -> Array:
        """Return W⁻²·vector."""
        return np.asarray(self.weights * vector)

    def compute_correction(self, mu: float, slack_step: Array, dual_step: Array) -> Array:
        """Return Mehrotra's centring and second-order term in the dual step."""
        return np.asarray((mu - slack_step * dual_step) / self.slack)

    def compute_inverse_step_size(self, slack_step: Array, dual_step: Array) -> float:
        """Return 1/α for the step size α that reaches the boundary; at most 0 if none does."""
        rates = np.minimum(slack_step / self.slack, dual_step / self.dual)
        return -float(rates.min(initial=0.0))


class SecondOrderScaling:
    """The scaling of the cone s₀ ≥ ‖s₁‖, with the methods of `OrthantScaling`.

    With J = diag(1, −I), W⁻² = weight·(2vvᵀ − J), where v is `axis`.
    """

    def __init__(self, slack: Array, dual: Array) -> None:
        self._norms = slack_norm, dual_norm = _compute_cone_norm(slack), _compute_cone_norm(dual)
        self._units = unit_slack, unit_dual = slack / slack_norm, dual / dual_norm
        self._inverse_axis = (unit_slack + _reflect_vector(unit_dual)) / np.sqrt(
            2 + 2 * (unit_slack @ unit_dual)
        )
        self.axis, self.weight = _reflect_vector(self._inverse_axis), dual_norm / slack_norm

    def apply_hessian(self, vector: Array) -> Array:
        return np.asarray(
            self.weight * (2 * (self.axis @ vector) * self.axis - _reflect_vector(vector))
        )

    def compute_correction(self, mu: float, slack_step: Array, dual_step: Array) -> Array:
        """Return W⁻¹y, where λ∘y = μe − (W⁻¹Δs)∘(WΔz) in the cone's Jordan algebra."""
        point = _rotate_vector(self._inverse_axis, self._units[1])
        left, right = (
            _rotate_vector(self.axis, slack_step),
            _rotate_vector(self._inverse_axis, dual_step),
        )
        product = -left[0] * right - right[0] * left
        product[0] = mu - left @ right
        head = point[0] * product[0] - point[1:] @ product[1:]
        quotient = (product - head * point) / point[0]
        quotient[0] = head
        return _rotate_vector(self.axis, quotient) / self._norms[0]

    def compute_inverse_step_size(self, slack_step: Array, dual_step: Array) -> float:
        rates = []
        for unit, norm, step in zip(self._units, self._norms, (slack_step, dual_step), strict=True):
            rotated = _rotate_vector(_reflect_vector(unit), step)
            rates.append((math.sqrt(rotated[1:] @ rotated[1:]) - rotated[0]) / norm)
        return float(max(rates))


def _compute_cone_norm(point: Array) -> float:
    """Return √(s₀² − ‖s₁‖²), which is NaN outside the cone."""
    length = math.sqrt(point[1:] @ point[1:])
    norm: float = np.sqrt((point[0] - length) * (point[0] + length))
    return norm


def _reflect_vector(vector: Array) -> Array:
    """Return J·vector."""
    reflected = -vector
    reflected[0] = vector[0]
    return reflected


def _rotate_vector(axis: Array, vector: Array) -> Array:
    """Apply the hyperbolic rotation that maps (1, 0, …, 0) to `axis`, whose cone norm is 1."""
    head = axis @ vector
    rotated = vector + (vector[0] + head) / (1 + axis[0]) * axis
    rotated[0] = head
    return np.asarray(rotated)
