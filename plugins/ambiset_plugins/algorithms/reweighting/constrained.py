"""Minimise the worst-case risk under convex constraints by cutting planes in a trust region.

The method is that of Linderoth and Wright (2003). Constraints enter through an exact penalty on
their largest violation, so the master problem is always feasible, and without the trust region
its value is a lower bound.
"""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, Context, SolveError, UnboundedError
from ambiset_plugins.algorithms.highs import create_model, solve_model
from ambiset_plugins.algorithms.reweighting.oracle import Cut, RiskOracle

_FEASIBILITY_TOLERANCE = 2e-9
_INITIAL_PENALTY, _MAX_PENALTY = 1e3, 1e8
_MAX_RADIUS = 1e9
_STEPS_PER_VARIABLE = 400
_CUTS_PER_VARIABLE = 4


@dataclass(frozen=True)
class _Iterate:
    cut: Cut
    violation: float


class _Master:
    """min t + penalty·s over (z, t, s ≥ 0), with t above each objective cut and s above each
    constraint cut. t is in units of `scale`."""

    def __init__(self, oracle: RiskOracle, start: Array, context: Context) -> None:
        self._oracle, self._context, self._size = oracle, context, len(start)
        first = oracle.compute_cut(start)
        self.scale = abs(first.value) or float(np.abs(first.gradient).max()) or 1.0
        self._model = create_model(
            presolve="off", primal_feasibility_tolerance=1e-10, dual_feasibility_tolerance=1e-10
        )
        lower = np.append(np.full(self._size + 1, -math.inf), 0.0)
        self._model.addVars(self._size + 2, lower, np.full(self._size + 2, math.inf))
        self._model.changeColCost(self._size, 1.0)
        self.set_penalty(_INITIAL_PENALTY)
        self._add_constraint_cuts(start, -math.inf)
        self._permanent_row_count = self._model.getNumRow()

    def set_penalty(self, penalty: float) -> None:
        self.penalty = penalty
        self._model.changeColCost(self._size + 1, penalty)

    def compute_merit(self, iterate: _Iterate) -> float:
        is_feasible = iterate.violation <= _FEASIBILITY_TOLERANCE
        return iterate.cut.value + (
            0 if is_feasible else self.scale * self.penalty * iterate.violation
        )

    def add_cuts(self, point: Array) -> _Iterate:
        """Evaluate `point`, and add the cuts of the objective and of the violated constraints."""
        cut = self._oracle.compute_cut(point)
        slopes = cut.gradient / self.scale
        self._add_row(
            np.append(slopes, [-1.0, 0.0]), float(slopes @ point) - cut.value / self.scale
        )
        return _Iterate(cut, self._add_constraint_cuts(point, _FEASIBILITY_TOLERANCE / 2))

    def _add_constraint_cuts(self, point: Array, min_violation: float) -> float:
        decision = self._oracle.get_decision(point)
        values, gradients = self._oracle.problem.linearize_constraints(decision)
        padding = np.append(np.zeros(self._size - len(decision) + 1), -1.0)
        for index in np.flatnonzero(values > min_violation):
            row = gradients[index]
            self._add_row(np.append(row, padding), row @ decision - values[index])
        return float(values.max(initial=0.0))

    def _add_row(self, coefficients: Array, upper: float) -> None:
        indices = np.flatnonzero(coefficients).astype(np.int32)
        self._model.addRow(-math.inf, upper, len(indices), indices, coefficients[indices])

    def prune_cuts(self) -> None:
        """Delete the older half of the cuts, but for the active ones, once there are too many."""
        first, row_count = self._permanent_row_count, self._model.getNumRow()
        if row_count - first > 2 * _CUTS_PER_VARIABLE * (self._size + 10):
            duals = np.array(self._model.getSolution().row_dual)[first : (first + row_count) // 2]
            rows = (first + np.flatnonzero(duals == 0)).astype(np.int32)
            self._model.deleteRows(len(rows), rows)

    def solve(self, center: Array, radius: float) -> tuple[Array, float] | None:
        """Return the minimiser within `radius` of `center`, and the minimum; None on failure."""
        columns = np.arange(self._size, dtype=np.int32)
        self._model.changeColsBounds(self._size, columns, center - radius, center + radius)
        if not solve_model(self._model, self._context, interruptible=False):
            self._model.clearSolver()
            if not solve_model(self._model, self._context, interruptible=False):
                return None
        point = np.array(self._model.getSolution().col_value)[: self._size]
        return point, self.scale * self._model.getObjectiveValue()


def minimize_constrained(
    oracle: RiskOracle, start: Array, context: Context, tolerance: float
) -> tuple[Array, float]:
    """Return a feasible decision and a lower bound, within `tolerance` unless the steps run out."""
    point = oracle.make_point(start)
    master, bound = _Master(oracle, point, context), -math.inf
    center, failure_count = master.add_cuts(point), 0
    unit = float(np.abs(start).max()) or 1.0
    radius = 0.1 * unit
    for _ in range(_STEPS_PER_VARIABLE * (len(point) + 5)):
        merit = master.compute_merit(center)
        rounding = oracle.problem.rounding(oracle.get_decision(center.cut.point))
        allowed_gap = max(tolerance * abs(merit), rounding)
        if not (solution := master.solve(center.cut.point, radius)):
            break
        if merit - solution[1] <= 0.5 * allowed_gap:
            relaxed = master.solve(center.cut.point, math.inf)
            bound = relaxed[1] if relaxed else -math.inf
            if merit - bound > allowed_gap:
                radius *= 4
            elif center.violation <= _FEASIBILITY_TOLERANCE:
                break
            elif master.penalty < _MAX_PENALTY:
                master.set_penalty(100 * master.penalty)
                continue
            else:
                raise SolveError(
                    "no point satisfies the constraints over the whole ambiguity set",
                    hint="relax the constraints, or use a smaller set",
                )
        master.prune_cuts()
        trial = master.add_cuts(solution[0])
        ratio = (merit - master.compute_merit(trial)) / max(merit - solution[1], 1e-300)
        if ratio > 1e-4:
            is_on_boundary = np.abs(trial.cut.point - center.cut.point).max() > 0.99 * radius
            radius *= 2 if ratio > 0.5 and is_on_boundary else 1
            center, failure_count = trial, 0
        elif (failure_count := failure_count + (ratio < 0)) >= 3 and ratio < -1:
            radius, failure_count = radius / min(-ratio, 2), 0
        if np.abs(center.cut.point).max() > _MAX_RADIUS * unit:
            raise UnboundedError("the objective falls without limit", hint="add a constraint")
    return oracle.get_decision(center.cut.point), bound
