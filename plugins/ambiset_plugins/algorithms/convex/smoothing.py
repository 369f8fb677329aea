"""Smooth approximations of maxima, and log barriers with parameter μ for constraints."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.convex.hessian import Hessian
from ambiset_plugins.algorithms.convex.jets import Jet, compose_jets

_MAX_DEFICIT = 1e30
"""In units of μ. An entry further below the maximum, such as −inf, has no barrier term."""
_MIN_DUAL_FRACTION = 0.05
_MAX_ROOT_ITERATIONS = 50
_ROOT_TOLERANCE = 1e-6


class SmoothedMaximum:
    """For each column of entries fₖ: min over s of s − μΣₖ ln((s − fₖ)/μ), less μ.

    The barrier's `weights` μ/(s − fₖ) give the gradient. As in primal-dual methods, the Hessian
    uses `duals` in their place, which keeps steps long just after μ falls. μ = 0 is the maximum.
    """

    def __init__(
        self, entries: Array, mu: Array | float, differentiate: Callable[[Array], Array]
    ) -> None:
        """`differentiate` maps a step of the variables to the change of `entries`."""
        self.differentiate, self.mu = differentiate, mu
        self.is_smoothed = len(entries) > 1 and (isinstance(mu, np.ndarray) or bool(mu))
        if len(entries) == 1:
            self.value, self.weights = entries[0], np.ones((1, 1))
        elif not self.is_smoothed:
            self.value = entries.max(axis=0)
            self.weights = np.equal.outer(np.arange(len(entries)), entries.argmax(axis=0)) * 1.0
        else:
            maximum = entries.max(axis=0)
            deficits = np.minimum((maximum - entries) / mu, _MAX_DEFICIT)
            slack = _solve_slack(deficits)
            self.weights = 1 / (slack + deficits)
            logs = np.log(self.weights, where=deficits < _MAX_DEFICIT, out=deficits * 0)
            self.value = maximum + mu * (slack - 1 + logs.sum(axis=0))
        self.duals = self.weights

    @cached_property
    def curvatures(self) -> Array:
        """The second derivative of each barrier term."""
        return np.asarray(self.duals * self.weights / self.mu)

    @cached_property
    def _curvature_fractions(self) -> Array:
        return np.asarray(self.curvatures / self.curvatures.sum(axis=0))

    def center_changes(self, changes: Array) -> Array:
        """Return `changes` of the entries, less the change of s that they cause."""
        return np.asarray(changes - (self._curvature_fractions * changes).sum(axis=0))

    def predict_duals(self, step: Array) -> Array:
        """Return the duals after a Newton step. If none is negative, they prove a lower bound."""
        changes = self.center_changes(self.differentiate(step))
        return np.asarray(self.weights + self.curvatures * changes)


class QuadraticMaximum(SmoothedMaximum):
    """For each column of entries f: max over weights w on the simplex of w·f + (1 − ‖w‖²)·h/2.

    It equals the maximum wherever that exceeds the other entries by the width h.
    """

    def __init__(self, entries: Array, width: float) -> None:
        self.mu, self.is_smoothed = width, True
        maximum = entries.max(axis=0)
        deficits = np.minimum((maximum - entries) / width, 1.0)
        level = (1 + deficits.sum(axis=0)) / len(entries)
        for _ in range(len(entries) - 2):  # Michelot's projection on the simplex
            is_active = deficits < level
            level = (1 + (deficits * is_active).sum(axis=0)) / is_active.sum(axis=0)
        self.weights = self.duals = np.maximum(level - deficits, 0.0)
        squares = np.einsum("kn,kn->n", self.weights, self.weights)
        self.value = maximum + width * ((1 + squares) / 2 - level)

    @cached_property
    def curvatures(self) -> Array:
        return np.asarray((self.weights > 0) / self.mu)


class LogBarrier:
    """The barrier −μΣₖ ln(slackₖ), whose weights are μ/slackₖ."""

    def __init__(self, slack: Array, gradients: Array, mu: float) -> None:
        self.log_gradients = gradients / slack[:, None]
        self.weights = self.duals = mu / slack[:, None]

    def predict_duals(self, step: Array) -> Array:
        return np.asarray(self.weights - self.duals * (self.log_gradients @ step)[:, None])


Barrier = SmoothedMaximum | LogBarrier


def clip_duals(barriers: list[Barrier], predicted: list[Array]) -> list[Array]:
    """Return the duals for the next point: the `predicted` ones, kept away from 0."""
    return [
        np.maximum(duals, _MIN_DUAL_FRACTION * np.minimum(barrier.duals, barrier.weights))
        for barrier, duals in zip(barriers, predicted, strict=True)
    ]


def build_maximum(parts: Sequence[Jet], mu: float, barriers: list[Barrier]) -> Jet:
    """Return the smoothed maximum of `parts`, and append its barrier to `barriers`."""
    gradients = np.array([part.gradient for part in parts])
    entries = np.array([[part.value] for part in parts])
    maximum = SmoothedMaximum(entries, mu, lambda step: (gradients @ step)[:, None])
    if len(parts) > 1:
        barriers.append(maximum)

    def compute_curvature() -> tuple[Array, Array]:
        if not maximum.is_smoothed:
            return maximum.duals[:, 0], np.zeros((len(parts), len(parts)))
        curvatures = maximum.curvatures[:, 0]
        coupling = np.outer(curvatures, curvatures / curvatures.sum())
        np.fill_diagonal(coupling, 0.0)
        return maximum.duals[:, 0], np.diag(coupling.sum(axis=1)) - coupling

    return compose_jets(float(maximum.value[0]), parts, maximum.weights[:, 0], compute_curvature)


def build_log_barrier(slack: Array, gradients: Array, mu: float, barriers: list[Barrier]) -> Jet:
    """Return the barrier of `slack` > 0, or inf outside, and append it to `barriers`."""
    if not slack.min() > 0:
        return Jet(np.inf, gradients[0])
    if not mu:
        return Jet(0.0, 0 * gradients[0])
    barrier = LogBarrier(slack, gradients, mu)
    barriers.append(barrier)

    def add_hessian(hessian: Hessian, weight: float) -> None:
        hessian.add_low_rank(gradients, weight * barrier.duals[:, 0] / slack)

    return Jet(-mu * float(np.log(slack).sum()), -barrier.weights[:, 0] @ gradients, add_hessian)


def _solve_slack(deficits: Array) -> Array:
    """Return the s with Σₖ 1/(s + deficitₖ) = 1, where each column's least deficit is 0."""
    if len(deficits) == 2:
        half = (deficits[0] + deficits[1]) / 2
        return np.asarray(1 + 1 / (half + np.sqrt(1 + half * half)))
    slack = np.ones(deficits.shape[1])
    for _ in range(_MAX_ROOT_ITERATIONS):  # Newton's method on the concave 1/Σ, from below
        weights = 1 / (slack + deficits)
        total = weights.sum(axis=0)
        slack += total * (total - 1) / np.einsum("kn,kn->n", weights, weights)
        if total.max() < 1 + _ROOT_TOLERANCE:
            break
    return slack
