"""Solve min c·y subject to Wy ≥ h and y ≥ 0, for many right-hand sides h at once.

All the programs share their dual feasible set, so any one's basis can start the dual simplex
method on any other. Small programs pivot together, in NumPy. HiGHS solves large ones, and any whose
result fails its check.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ambiset import Array, SolveError, check_time_limit, row_blocks

_MAX_BATCHED_ROWS = 64
_PRIMAL_TOLERANCE = 1e-11
_PIVOT_TOLERANCE = 1e-9
_CHECK_TOLERANCE = 1e-9
INFEASIBILITY_TOLERANCE = 1e-7
"""A relative violation below this, which no pivot can remove, counts as feasible."""


class UnboundedProgramError(Exception):
    """c·y has no lower bound. The argument is the index of a variable that grows without limit."""


@dataclass(frozen=True)
class DualSolutions:
    duals: Array
    """A feasible dual point π for each h. It is optimal, with the value π·h, if h is feasible."""
    rays: Array
    """For an infeasible h, a direction of the dual set with ray·h > 0; otherwise 0."""
    bases: Array


class ParametricProgram:
    """The program for a scaled matrix W and costs c, whose largest entries are near 1."""

    def __init__(self, matrix: Array, costs: Array) -> None:
        self.matrix, self.costs = matrix, costs
        self.row_count, self.column_count = matrix.shape

    @cached_property
    def _full_matrix(self) -> Array:
        """W and the columns of the surplus variables."""
        return np.hstack([self.matrix, -np.eye(self.row_count)])

    def create_model(self) -> Any:
        """Return the program on HiGHS, with h = 0."""
        from ambiset_plugins.algorithms.highs import create_model  # `validate` loads no HiGHS

        model = create_model(
            presolve="off", primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-10
        )
        zeros, unlimited = np.zeros(self.row_count), np.full(self.row_count, np.inf)
        model.addRows(self.row_count, zeros, unlimited, 0, [], [], [])
        columns, rows = np.nonzero(self.matrix.T)
        count, starts = self.column_count, np.searchsorted(columns, np.arange(self.column_count))
        bounds = np.zeros(count), np.full(count, np.inf)
        model.addCols(
            count, self.costs, *bounds, len(rows), starts, rows, self.matrix[rows, columns]
        )
        return model

    @cached_property
    def _root(self) -> tuple[Array, Array]:
        """A dual feasible basis, and its dual point."""
        if (self.costs >= 0).all():
            return self.column_count + np.arange(self.row_count), np.zeros(self.row_count)
        model = self.create_model()
        model.run()
        if model.getModelStatus().name != "kOptimal":
            _, has_ray, ray = model.getPrimalRay()
            raise UnboundedProgramError(int((self.costs * (ray if has_ray else 1)).argmin()))
        basis = model.getBasis()
        statuses = [*basis.col_status, *basis.row_status]
        basic = np.flatnonzero([status.name == "kBasic" for status in statuses])
        return basic, np.array(model.getSolution().row_dual)

    def solve(self, right_sides: Array, bases: Array | None = None) -> DualSolutions:
        """Solve for each row of `right_sides`, starting from `bases` if they are given."""
        root_basis, root_duals = self._root
        count = len(right_sides)
        if bases is None:
            basis = root_basis
            if count > 1:
                basis = self.solve(right_sides.mean(axis=0, keepdims=True)).bases[0]
            bases = np.tile(basis, (count, 1))
        result = DualSolutions(np.tile(root_duals, (count, 1)), 0 * right_sides, bases.copy())
        sizes = np.maximum(np.abs(right_sides).max(axis=1, keepdims=True), 1.0)
        right_sides, is_solved = right_sides / sizes, np.zeros(count, bool)
        if self.row_count <= _MAX_BATCHED_ROWS:
            for block in row_blocks(count, self.row_count**2 + self.column_count, 1 << 18):
                check_time_limit()
                is_solved[block] = self._solve_block(right_sides[block], result, block)
        if len(unsolved := np.flatnonzero(~is_solved)):
            result.bases[unsolved] = root_basis
            self._solve_on_highs(right_sides, result, unsolved)
        return result

    def _solve_block(self, right_sides: Array, result: DualSolutions, block: slice) -> Array:
        """Fill in `result[block]`, and return a mask of the programs that pass the checks."""
        matrix, bases, rays = self._full_matrix, result.bases[block], result.rays[block]
        costs = np.append(self.costs, np.zeros(self.row_count))
        try:
            inverses = np.linalg.inv(matrix.T[bases].swapaxes(1, 2))
        except np.linalg.LinAlgError:
            return np.zeros(len(bases), bool)
        self._run_pivots(inverses, np.matvec(inverses, right_sides), bases, rays, costs)
        duals, values = np.vecmat(costs[bases], inverses), np.matvec(inverses, right_sides)
        residuals = np.vecmat(values, matrix.T[bases]) - right_sides
        is_feasible = values.min(axis=1) >= -2 * INFEASIBILITY_TOLERANCE
        is_infeasible = rays.any(axis=1) & ((rays @ matrix).max(axis=1) <= 10 * _PIVOT_TOLERANCE)
        is_solved = (
            (is_feasible | is_infeasible)
            & (np.abs(residuals).max(axis=1) <= _CHECK_TOLERANCE)
            & ((duals @ matrix - costs).max(axis=1) <= _CHECK_TOLERANCE)
        )
        result.duals[block][is_solved] = duals[is_solved]
        rays[~is_solved] = 0.0
        return np.asarray(is_solved)

    def _run_pivots(
        self, inverses: Array, values: Array, bases: Array, rays: Array, costs: Array
    ) -> None:
        """Run the dual simplex method with steepest-edge pricing. Update the first four arrays."""
        matrix = self._full_matrix
        active = np.flatnonzero(values.min(axis=1) < -_PRIMAL_TOLERANCE)
        inverse, values = inverses[active], values[active]
        reduced_costs = costs - np.vecmat(costs[bases[active]], inverse) @ matrix
        for _ in range(10 * self.row_count + 20):
            if not len(active):
                return
            each = np.arange(len(active))
            violations = np.where(values < -_PRIMAL_TOLERANCE, values, 0.0)
            leaving = (violations**2 / np.einsum("nij,nij->ni", inverse, inverse)).argmax(axis=1)
            pivot_rows = inverse[each, leaving]
            rates = -(pivot_rows @ matrix)
            # The smallest ratio has the largest reciprocal. Ties go to the largest pivot.
            scores = rates / (np.maximum(reduced_costs, 0.0) + 1e-13)
            scores *= rates > _PIVOT_TOLERANCE
            entering = scores.argmax(axis=1)
            is_blocked = scores[each, entering] <= 0
            is_infeasible = is_blocked & (values[each, leaving] < -INFEASIBILITY_TOLERANCE)
            rays[active[is_infeasible]] = -pivot_rows[is_infeasible]
            pivots = np.where(is_blocked, np.inf, -rates[each, entering])
            column = np.matvec(inverse, matrix.T[entering])
            column[each, leaving] -= 1.0
            column /= pivots[:, None]
            inverse -= column[:, :, None] * pivot_rows[:, None]
            values -= column * values[each, leaving, None]
            values[each[is_blocked], leaving[is_blocked]] = 0.0
            rates *= (reduced_costs[each, entering] / pivots)[:, None]
            reduced_costs += rates
            bases[active[~is_blocked], leaving[~is_blocked]] = entering[~is_blocked]
            is_done = is_infeasible | (values.min(axis=1) >= -_PRIMAL_TOLERANCE)
            if is_done.any():
                inverses[active[is_done]] = inverse[is_done]
                active, inverse, values, reduced_costs = (
                    array[~is_done] for array in (active, inverse, values, reduced_costs)
                )

    def _solve_on_highs(self, right_sides: Array, result: DualSolutions, indices: Array) -> None:
        model, rows = self.create_model(), np.arange(self.row_count)
        unlimited = np.full(self.row_count, np.inf)
        for index in indices:
            check_time_limit()
            for slack in 0.0, INFEASIBILITY_TOLERANCE:
                model.changeRowsBounds(len(rows), rows, right_sides[index] - slack, unlimited)
                model.run()
                if (status := model.getModelStatus().name) == "kOptimal":
                    result.duals[index] = model.getSolution().row_dual
                    break
            else:
                _, has_ray, ray = model.getDualRay()
                if not has_ray:
                    raise SolveError(f"HiGHS stopped on a recourse program with status {status}")
                result.rays[index] = np.abs(ray) / np.abs(ray).max()
