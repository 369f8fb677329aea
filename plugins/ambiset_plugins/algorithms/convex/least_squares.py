"""The squared loss with a Euclidean cost or none, whose optimum is on the ridge path."""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, Design, FitProblem, Solution
from ambiset_plugins.algorithms.convex.factorizations import cache_per_design, compute_truncated_svd
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_GRID = np.linspace(0.0, 1.0, 48)
_GRID_REFINEMENTS = 4
_LOG_RIDGE_RANGE = np.array([-80.0, 80.0])
_MAX_RIDGE = 1e100
_MAX_COLUMN_RATIO = 1e8
"""Of squared column lengths. Beyond it, an SVD loses the short columns."""


def solve_closed_form(problem: FitProblem) -> Solution[Array] | None:
    """Return the optimum of a squared loss, if it has this form and is well conditioned."""
    design, radius, ridge = problem.design, get_radius(problem), problem.penalty.l2
    metric = design.metric
    if problem.penalty.l1:
        return None
    if not radius and (not ridge or design.width < 2 * len(design.y)):
        return _solve_least_squares(design, ridge)
    if radius and not (metric.order == metric.cost.lp_norm == 2 and metric.movable.any()):
        return None
    if ridge and not (metric.movable.all() and metric.whitening is None):
        return None
    path = _build_ridge_path(design)
    return path.find_optimum(radius, design.label_reach, ridge) if path else None


def _solve_least_squares(design: Design, ridge: float) -> Solution[Array]:
    """Return the minimum-norm solution, in units of the columns' lengths."""
    roots = np.sqrt(design.mass)
    x, y = design.x * roots[:, None], design.y * roots
    if ridge:
        prior = np.eye(design.width, x.shape[1]) * design.metric.scales[:, None]
        x, y = np.concatenate([x, math.sqrt(ridge) * prior]), np.append(y, np.zeros(design.width))
    lengths = np.sqrt(np.einsum("ij,ij->j", x, x))
    lengths[lengths == 0] = math.inf
    x /= lengths
    unit_beta = np.linalg.lstsq(x, y, rcond=1e-11)[0]
    residuals = y - x @ unit_beta
    value = float(residuals @ residuals)
    return Solution(unit_beta / lengths, value, value)


@dataclass(frozen=True)
class _RidgePath:
    """Ridge fits in the cost's coordinates, after the fixed columns are projected out."""

    singular_values: Array
    loadings: Array
    """The target's component along each left singular vector."""
    unexplained_square: float
    """The mean squared residual of least squares."""
    origin: Array
    axes: Array
    """β = origin + (its coordinates along the right singular vectors) @ axes."""

    def evaluate_ridges(self, ridges: Array, label_reach: float) -> tuple[Array, Array, Array]:
        """Return, for each ridge weight, the coordinates, the root mean squared residual and κ."""
        values = self.singular_values
        ratios = self.loadings / (values**2 + ridges[:, None])
        squares = ratios * ratios
        error = np.sqrt(self.unexplained_square + ridges**2 * squares.sum(axis=1))
        return values * ratios, error, np.sqrt(label_reach**2 + squares @ values**2)

    def find_optimum(self, radius: float, label_reach: float, ridge: float) -> Solution[Array]:
        """Minimise (S + εκ)² + ridge·‖θ‖², where the path's λ equals εS/κ + ridge·S/(S + εκ)."""
        low, high = 2 * math.log(self.singular_values.max(initial=1e-50)) + _LOG_RIDGE_RANGE
        for _ in range(_GRID_REFINEMENTS):
            logs = low + (high - low) * _GRID
            _, error, kappa = self.evaluate_ridges(np.exp(logs), label_reach)
            implied = radius * error / kappa + ridge * error / (error + radius * kappa)
            excess = np.log(implied) - logs
            if not excess[0] > 0 > excess[-1]:  # the fit interpolates, or every slope is 0
                weight = 0.0 if excess[0] <= 0 else math.inf
                break
            index = int(np.argmax(excess <= 0))
            low, high = logs[index - 1 : index + 1]
            fraction = excess[index - 1] / (excess[index - 1] - excess[index])
            weight = math.exp(low + fraction * (high - low))
        ridges = np.array([min(weight, _MAX_RIDGE)])
        (coordinates,), error, kappa = self.evaluate_ridges(ridges, label_reach)
        if math.isinf(weight):
            coordinates, kappa = 0 * coordinates, np.array([label_reach])
        value = float((error[0] + radius * kappa[0]) ** 2 + ridge * coordinates @ coordinates)
        return Solution(self.origin + coordinates @ self.axes, value, value)


@cache_per_design
def _build_ridge_path(design: Design) -> _RidgePath | None:
    metric, length = design.metric, design.length
    is_movable = np.zeros(length, dtype=bool)
    is_movable[: design.width] = metric.movable
    roots, scales = np.sqrt(design.mass), metric.scales[metric.movable]
    fixed, y = design.x[:, ~is_movable] * roots[:, None], design.y * roots
    x = design.x[:, is_movable] * roots[:, None]
    x /= scales
    if metric.whitening is not None:
        x = x @ metric.whitening
    squares = np.einsum("ij,ij->j", x, x)
    max_square = squares.max(initial=0.0)
    if max_square > _MAX_COLUMN_RATIO * squares.min(where=squares > 0, initial=math.inf):
        return None
    fixed_left, fixed_values, fixed_right = compute_truncated_svd(fixed)
    pseudoinverse = (fixed_left / fixed_values) @ fixed_right
    x_on_fixed, y_on_fixed = pseudoinverse.T @ x, y @ pseudoinverse
    x -= fixed @ x_on_fixed
    y = y - fixed @ y_on_fixed
    left, values, right = compute_truncated_svd(x, 1e-12 * math.sqrt(max_square))
    right[:, squares == 0] = 0.0
    loadings = y @ left
    residuals = y - left @ loadings
    origin, axes = np.zeros(length), np.empty((len(values), length))
    origin[~is_movable], axes[:, ~is_movable] = y_on_fixed, -right @ x_on_fixed.T
    unwhitened = right if metric.whitening is None else right @ metric.whitening.T
    axes[:, is_movable] = unwhitened / scales
    interpolates = len(values) + len(fixed_values) == len(y)
    unexplained_square = 0.0 if interpolates else float(residuals @ residuals)
    return _RidgePath(values, loadings, unexplained_square, origin, axes)
