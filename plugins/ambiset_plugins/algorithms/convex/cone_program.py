"""Mehrotra's predictor-corrector method for a cone program with few variables and many hinges."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.algorithms.convex.cones import OrthantScaling, SecondOrderScaling

_MAX_ITERATIONS = 60
_STALL_RATIO = 1e-4
"""Once s·z is this fraction of the best gap, the rest of that gap is rounding error."""
_STEP_TO_BOUNDARY = 0.99
_INITIAL_GAP = 0.1
_WARM_START_WEIGHT = 0.9
_WORKING_SET_FACTOR = 2.5
"""The working set starts at this multiple of `active_fraction`."""
_FEASIBILITY_TOLERANCE = 1e-9
_ABSOLUTE_GAP = 1e-10
_DIVERGENCE_LIMIT = 1e9
_REGULARIZATION = 1e-14
_SPARSE_ROW_ENTRIES = 3

type _Scalings = tuple[OrthantScaling, *tuple[SecondOrderScaling, ...]]


@dataclass(frozen=True)
class ConeProgram:
    """Minimise cost·x + weights·max(hinges·x, 0) over x with x₀ = 1, so column 0 holds constants.

    The constraints are equalities·x = 0, inequalities·x ≥ 0, and (Cx)₀ ≥ ‖(Cx)₁…‖ for each C of
    `cones`. The variables, the rows and the objective should be of order 1.
    """

    cost: Array
    hinges: Array
    weights: Array
    equalities: Array
    inequalities: Array
    cones: list[Array]
    active_fraction: float = 1.0
    """The fraction of the hinges' weight whose argument is positive at the optimum."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of variables, and of rows in each block."""
        blocks = self.cost, self.hinges, self.equalities, self.inequalities, *self.cones
        return tuple(map(len, blocks))


@dataclass(frozen=True)
class ConeSolution:
    """A primal-dual point, from which a program of the same shape can start."""

    shape: tuple[int, ...]
    x: Array
    bound: float
    hinge_duals: Array
    """The subgradient of each maximum, from 0 to 1."""
    slacks: Array
    """Those of the inequalities and the cones."""
    duals: Array
    equality_duals: Array


@np.errstate(all="ignore")
def solve_cone_program(
    program: ConeProgram, center: Array, tolerance: float, start: ConeSolution | None = None
) -> ConeSolution | None:
    """Return the feasible iterate of least duality gap; None if no iterate is feasible.

    It stops at the relative gap `tolerance`, or where rounding errors stop its progress. `center`
    is a rough guess, and need not be feasible. Only a working set of hinges takes part, so the
    dual value is a bound for all of them; the set grows when the others cost more than the gap.
    """
    is_working = _select_hinges(program, start.x if start else center)
    state, best, best_gap = _PrimalDual(program, is_working, center, start), None, math.inf
    while state.step_count < _MAX_ITERATIONS:
        check_time_limit()
        value, bound, infeasibility = state.update_residuals()
        if not abs(value) + abs(bound) < _DIVERGENCE_LIMIT:
            break
        x, complementarity = state.x[: state.size], state.s @ state.z
        omitted = np.maximum(program.hinges @ x, 0) * ~is_working
        if (omitted_cost := float(program.weights @ omitted)) > complementarity:
            is_working = is_working | _select_hinges(program, x) | (omitted > 0)
            state = _PrimalDual(program, is_working, center, state.make_solution(bound))
            continue
        if infeasibility <= _FEASIBILITY_TOLERANCE and value + omitted_cost - bound < best_gap:
            best, best_gap = state.make_solution(bound), value + omitted_cost - bound
        is_converged = best_gap <= max(tolerance * abs(value), _ABSOLUTE_GAP)
        if best and (is_converged or complementarity < _STALL_RATIO * best_gap):
            break
        try:
            state.take_step()
        except np.linalg.LinAlgError:
            break
    if best_gap > math.sqrt(tolerance) and (start or not is_working.all()):
        return solve_cone_program(replace(program, active_fraction=1.0), center, tolerance)
    return best


def _select_hinges(program: ConeProgram, x: Array) -> Array:
    """Return a mask of the hinges with the largest arguments at `x`."""
    order = np.argsort(program.hinges @ -x)
    limit = _WORKING_SET_FACTOR * program.active_fraction * program.weights.sum()
    count = np.searchsorted(np.cumsum(program.weights[order]), limit) + 2 * len(x)
    is_selected = np.zeros(len(order), bool)
    is_selected[order[:count]] = True
    return is_selected


class _PrimalDual:
    """An iterate. `x` ends with a variable u for each hinge, which every Newton step eliminates.

    The slacks s = Gx are, in order: u, u − hinges·x, the inequalities and the cones.
    """

    def __init__(
        self, program: ConeProgram, is_working: Array, center: Array, start: ConeSolution | None
    ) -> None:
        self.program, self.is_working, self.step_count = program, is_working, 0
        self.hinges = program.hinges[is_working] * program.weights[is_working, None]
        self.size, count = len(center), len(self.hinges)
        self.hinge_count, self.cost = count, np.append(program.cost, np.ones(count))
        self.matrix = np.vstack([-self.hinges, program.inequalities, *program.cones])
        linear_count = 2 * count + len(program.inequalities)
        ends = np.cumsum([0, linear_count, *map(len, program.cones)]).tolist()
        self.blocks = [slice(*pair) for pair in pairwise(ends)]
        self.degree = max(linear_count + len(program.cones), 1)
        self.compute_gram = _prepare_gram(program.inequalities)
        self.cone_grams = [c[1:].T @ c[1:] - np.outer(c[0], c[0]) for c in program.cones]
        self.equalities = np.vstack([np.eye(1, self.size), program.equalities])
        self._initialize_point(center)
        if start:
            self._move_towards(start)

    def _initialize_point(self, center: Array) -> None:
        """Move the slacks of `center` into the cones, with duals of similar complementarity."""
        arguments, count = self.hinges @ center, self.hinge_count
        margin = float(np.abs(arguments).sum() + 1) / max(count, 1)
        self.x = np.append(center, np.maximum(arguments, 0) + margin)
        self.y, self.s = np.zeros(len(self.equalities)), self._multiply_matrix(self.x)
        self.z, rows = np.zeros(len(self.s)), slice(2 * count, self.blocks[0].stop)
        self.s[rows] = np.maximum(self.s[rows], 0) + 1 / self.size
        self.z[: 2 * count], self.z[rows] = 0.5, _INITIAL_GAP / (self.size * self.s[rows])
        for block in self.blocks[1:]:
            self.s[block.start] = np.linalg.norm(self.s[block]) + 1
            self.z[block.start] = 1.0

    def _move_towards(self, start: ConeSolution) -> None:
        """Take a convex combination with `start` (Skajaa, Andersen and Ye, 2013)."""
        arguments, duals = self.hinges @ start.x, start.hinge_duals[self.is_working]
        maxima = np.maximum(arguments, 0)
        for own, parts in (
            (self.x, [start.x, maxima]),
            (self.y, [start.equality_duals]),
            (self.s, [maxima, maxima - arguments, start.slacks]),
            (self.z, [1 - duals, duals, start.duals]),
        ):
            own += _WARM_START_WEIGHT * (np.concatenate(parts) - own)

    def make_solution(self, bound: float) -> ConeSolution:
        count, hinge_duals = self.hinge_count, np.zeros(len(self.is_working))
        hinge_duals[self.is_working] = np.minimum(self.z[count : 2 * count], 1.0)
        slacks, duals = self.s[2 * count :], self.z[2 * count :]
        x = self.x[: self.size]
        return ConeSolution(self.program.shape, x, bound, hinge_duals, slacks, duals, self.y)

    def _multiply_matrix(self, x: Array) -> Array:
        """Return Gx."""
        product = np.concatenate([x[self.size :], self.matrix @ x[: self.size]])
        product[self.hinge_count : 2 * self.hinge_count] += x[self.size :]
        return product

    def _multiply_transposed(self, z: Array) -> Array:
        count = self.hinge_count
        return np.concatenate([z[count:] @ self.matrix, z[:count] + z[count : 2 * count]])

    def update_residuals(self) -> tuple[float, float, float]:
        """Return the primal value, the dual value less its residual's effect, and the violation."""
        self.slack_residual = self._multiply_matrix(self.x) - self.s
        self.equality_residual = self.equalities @ self.x[: self.size]
        self.equality_residual[0] -= 1
        self.dual_residual = self.cost - self._multiply_transposed(self.z)
        self.dual_residual[: self.size] -= self.y @ self.equalities
        error = np.abs(self.dual_residual) @ (np.abs(self.x) + 1 / len(self.x))
        violation = np.abs(np.concatenate([self.slack_residual, self.equality_residual])).max()
        return float(self.cost @ self.x), float(self.y[0] - error), float(violation)

    def take_step(self) -> None:
        s, z, (linear, *cones) = self.s, self.z, self.blocks
        scalings: _Scalings = (
            OrthantScaling(s[linear], z[linear]),
            *(SecondOrderScaling(s[block], z[block]) for block in cones),
        )
        pairs: list[tuple[OrthantScaling | SecondOrderScaling, slice]] = list(
            zip(scalings, self.blocks, strict=True)
        )
        solve = self._factorize_system(scalings)

        def apply_hessian(vector: Array) -> Array:
            return np.concatenate([each.apply_hessian(vector[block]) for each, block in pairs])

        def compute_step(target: Array) -> tuple[Array, Array, Array, Array, float]:
            """Solve the Newton equations with Δz + W⁻²Δs = `target`."""
            right = self._multiply_transposed(target - scaled_residual) - self.dual_residual
            dx, dy = solve(right)
            ds = self._multiply_matrix(dx) + self.slack_residual
            dz = target - apply_hessian(ds)
            rate = max(each.compute_inverse_step_size(ds[b], dz[b]) for each, b in pairs)
            return dx, dy, ds, dz, rate

        scaled_residual = apply_hessian(self.slack_residual)
        _, _, ds, dz, rate = compute_step(-z)
        mu = (1 - 1 / max(rate, 1.0)) ** 3 * float(s @ z) / self.degree
        correction = np.concatenate([e.compute_correction(mu, ds[b], dz[b]) for e, b in pairs])
        dx, dy, ds, dz, rate = compute_step(correction - z)
        step_size = 1 / max(rate / _STEP_TO_BOUNDARY, 1.0)
        self.x, self.y = self.x + step_size * dx, self.y + step_size * dy
        self.s, self.z = s + step_size * ds, z + step_size * dz
        self.step_count += 1

    def _factorize_system(self, scalings: _Scalings) -> Callable[[Array], tuple[Array, Array]]:
        """Return the solver of GᵀW⁻²G·Δx − Aᵀ·Δy = right, with A·Δx = −`equality_residual`."""
        count, size, weights = self.hinge_count, self.size, scalings[0].weights
        hinges, total = self.hinges, weights[:count] + weights[count : 2 * count]
        fraction = weights[count : 2 * count] / total
        weighted = hinges * np.sqrt(weights[:count] * fraction)[:, None]
        hessian = weighted.T @ weighted + self.compute_gram(weights[2 * count :])
        for each, cone, gram in zip(scalings[1:], self.program.cones, self.cone_grams, strict=True):
            gradient = each.axis @ cone
            hessian += each.weight * (np.outer(2 * gradient, gradient) + gram)
        system = np.zeros((size + len(self.y),) * 2)
        system[:size, :size], system[size:, :size] = hessian, self.equalities
        system[:size, size:] = -self.equalities.T
        system.flat[:: len(system) + 1] += _REGULARIZATION * np.append(
            1 + np.abs(hessian.diagonal()), np.arange(len(self.y)) > 1
        )

        def solve(right: Array) -> tuple[Array, Array]:
            reduced = right[:size] + (fraction * right[size:]) @ hinges
            step = np.linalg.solve(system, np.concatenate([reduced, -self.equality_residual]))
            hinge_step = right[size:] / total + fraction * (hinges @ step[:size])
            return np.concatenate([step[:size], hinge_step]), step[size:]

        return solve


def _prepare_gram(matrix: Array) -> Callable[[Array], Array]:
    """Return w ↦ Mᵀ·diag(w)·M. A row with few entries, such as a bound, costs only their pairs."""
    size, is_sparse = matrix.shape[1], np.count_nonzero(matrix, axis=1) <= _SPARSE_ROW_ENTRIES
    dense, sparse = matrix[~is_sparse], matrix[is_sparse]
    columns = np.argsort(sparse == 0, axis=1, kind="stable")[:, :_SPARSE_ROW_ENTRIES]
    values = np.take_along_axis(sparse, columns, axis=1)
    cells = (size * columns[:, :, None] + columns[:, None]).ravel()
    products = values[:, :, None] * values[:, None]

    def compute_gram(weights: Array) -> Array:
        entries = np.bincount(cells, (weights[is_sparse, None, None] * products).ravel(), size**2)
        return np.asarray(entries.reshape(size, size) + dense.T * weights[~is_sparse] @ dense)

    return compute_gram
