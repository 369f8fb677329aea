"""Kelley's cutting-plane method, stabilised by in-out separation (Ben-Ameur and Neto, 2007).

Each round solves the master problem, which gives a lower bound, and evaluates the risks at a point
between its solution and the best feasible one, which gives cuts and an upper bound. Integer
variables are handled by outer approximation: the integer master problem proposes their values, and
the continuous problem with those fixed is solved in the same way.
"""

import math
from dataclasses import dataclass

import numpy as np

from ambiset import Array, Context, Solution, UnboundedError
from ambiset.problems.decision import DecisionProblem, Monomials
from ambiset_plugins.algorithms.decisions.cuts import RiskCuts, RobustCuts
from ambiset_plugins.algorithms.decisions.evaluator import (
    FEASIBILITY_TOLERANCE,
    Risk,
    get_evaluator,
)
from ambiset_plugins.algorithms.decisions.master import MasterProblem
from ambiset_plugins.algorithms.decisions.shared_weights import SharedWeightCuts
from ambiset_plugins.algorithms.decisions.terms import Cuts

_SEPARABLE_STEP, _COUPLED_STEP, _SINGLE_CUT_STEP = 1.0, 0.25, 0.1
"""How far from the incumbent towards the master's solution a round evaluates."""
_COLD_OFFSETS = 0.4, 0.8, 1.1, 1.4, 2.0
_WARM_OFFSETS = 0.03, 0.15, 0.6
_INTEGER_OFFSETS = 0.5, 1.5, 2.5, 3.5
_MAX_STALLED_ROUNDS = 30
_INITIAL_BOX_SIZE = 4.0
_BOX_GROWTH = 16.0
_MAX_BOX_SIZE = 1e8
"""In magnitudes of a variable. One that wants to go farther is reported as unbounded."""
_INTEGER_GAP_FACTOR = 40
"""Branching is costly, so it stops at this multiple of `tolerance`."""
_BOX_CHECK_GAP = 1e-2
_MAX_SEPARABLE_GAP = 1e-5
"""At a larger gap, the errors in terms of small scale outweigh the effect of a radius."""


@dataclass(frozen=True, kw_only=True)
class _CutSolution(Solution[Array]):
    """A solution with cuts on `risk` that hold at any radius, for the next solve to start from."""

    risk: Risk
    cuts: Monomials

    def applies_to(self, risk: Risk) -> bool:
        own, other = self.risk.function, risk.function
        is_same_mean = risk.mass is self.risk.mass and risk.tail == 1 and not risk.reweighting
        return is_same_mean and own.x is other.x and own.definitions is other.definitions


class CuttingPlanes:
    """One solve of an untrimmed `problem`, to the relative gap `tolerance`."""

    def __init__(self, problem: DecisionProblem, context: Context, tolerance: float) -> None:
        self.model, self.evaluator, self.tolerance = (
            problem.model,
            get_evaluator(problem),
            tolerance,
        )
        evaluator, units = self.evaluator, self.evaluator.scaling.symbols
        self.master = MasterProblem(self.model, evaluator.fixed_constraints, units, context)
        risk = evaluator.get_objective(problem)
        shares_weights = SharedWeightCuts.applies_to(risk, self.model.variable_count)
        self.objective = (SharedWeightCuts if shares_weights else RiskCuts)(risk, self.master)
        self.chances = [
            RiskCuts(risk, self.master) for risk in evaluator.list_chance_risks(problem)
        ]
        self.constraints: list[RiskCuts | RobustCuts] = [*self.chances]
        self.constraints += [RobustCuts(risk) for risk in evaluator.list_robust_risks(problem)]
        self.decision = self.master.decision
        self.lower, self.upper = self.model.lower[self.decision], self.model.upper[self.decision]
        # An artificial box keeps the master problem bounded. It grows while it is active.
        self.box_center, self.box_size = np.zeros(len(self.decision)), _INITIAL_BOX_SIZE
        self.step = _COUPLED_STEP
        if self.objective.is_separable:
            self.step, self.tolerance = _SEPARABLE_STEP, min(tolerance, _MAX_SEPARABLE_GAP)
        if risk.reweighting and not shares_weights and len(self.decision) > 5:
            self.step = _SINGLE_CUT_STEP
        self.incumbent: Array | None = None
        self.incumbent_value, self.round_count = math.inf, 0

    def solve(self, start: Solution[Array] | None = None) -> Solution[Array]:
        master = self.master
        if master.solve() == "infeasible":
            raise master.make_infeasibility_error()
        values = master.read_solution()[0]
        if start is not None:
            symbol_values = self.model.table.evaluate_symbols(start.point)
            values[: len(symbol_values)] = symbol_values
        for risk in (self.objective, *self.chances):
            for cuts in risk.make_initial_cuts(values):
                master.add_rows(cuts)
        for risk in self.chances:
            master.add_rows(Cuts(risk.expression, [frozenset({risk.risk.cause})], risk.unit))
        master.set_objective(self.objective.expression)
        self.box_center = values[self.decision]
        if isinstance(start, _CutSolution) and start.applies_to(self.objective.risk):
            master.add_rows(Cuts(start.cuts, unit=self.objective.unit))
        if self.objective.is_separable:
            offsets = _COLD_OFFSETS if start is None else _WARM_OFFSETS
            units = self.evaluator.scaling.symbols[self.decision]
            self._add_surrounding_cuts(values, np.outer(offsets, units))
        self._evaluate_point(values, None)
        bound = self._solve_continuous(removes_cuts=True)
        if len(master.integers) and bound < math.inf:
            bound = self._solve_integer()
        if bound == math.inf:
            raise master.make_infeasibility_error()
        values = master.read_solution()[0]
        best = values if self.incumbent is None else self.incumbent
        point = best[self.decision].clip(self.lower, self.upper)
        reusable = self.objective.list_reusable_cuts(values)
        return _CutSolution(
            point, self.incumbent_value, bound, risk=self.objective.risk, cuts=reusable
        )

    def _add_surrounding_cuts(self, values: Array, offsets: Array) -> None:
        """Cut at each row of `offsets` to either side of `values`, in all variables at once.

        Each term then has a rough model of its own, which rounds would build a few terms at a time.
        """
        center = values[self.decision]
        points = center + np.vstack([offsets, -offsets])
        parts = []
        for point in points.clip(self.lower, self.upper):
            if (point != center).any():
                query = values.copy()
                query[self.decision] = point
                parts.append(self.objective.make_rough_cuts(query).monomials)
        self.master.add_rows(Cuts(Monomials.stack(parts), unit=self.objective.unit))

    def _evaluate_point(self, values: Array, candidate: Array | None) -> int:
        """Update the incumbent with `values`, and return how many cuts `candidate` violates."""
        self.round_count += 1
        value, all_cuts = self.objective.evaluate_cuts(values)
        for constraint in self.constraints:
            excess, cuts = constraint.evaluate_cuts(values)
            all_cuts += cuts
            if excess > 0.05 * FEASIBILITY_TOLERANCE * constraint.risk.unit:
                value = math.inf
        if value < math.inf and value <= self.incumbent_value + 1e-14 * abs(value):
            self.incumbent, self.incumbent_value = values, value
        return sum(self.master.add_rows(cuts, candidate) for cuts in all_cuts)

    def _is_within(self, bound: float, tolerance: float) -> bool:
        if self.incumbent is None:
            return False
        magnitude = self.evaluator.measure_loss(self.incumbent[: len(self.model.table.kinds)])
        limit = max(tolerance * abs(self.incumbent_value), 2e-10 * magnitude)
        return self.incumbent_value - bound <= limit

    def _solve_continuous(self, removes_cuts: bool, cutoff: float = math.inf) -> float:
        """Return a lower bound within `lower` and `upper`: inf if infeasible, and otherwise one
        that is within the tolerance of the incumbent, or above `cutoff`."""
        master, stalled_rounds = self.master, 0
        self._set_box()
        while True:
            self.objective.update_model()
            if master.solve() != "optimal":
                master.set_bounds(self.decision, self.lower, self.upper)
                if self.box_size > _MAX_BOX_SIZE**2 or master.solve() == "infeasible":
                    return math.inf
                self.box_size *= _BOX_GROWTH
                self._set_box()
                continue
            candidate, bound, reduced_costs = master.read_solution()
            is_finished = stalled_rounds > _MAX_STALLED_ROUNDS or bound > cutoff
            if is_finished or self._is_within(bound, _BOX_CHECK_GAP):
                if self._grow_box(candidate, reduced_costs):
                    stalled_rounds = 0
                    continue
                if is_finished:
                    return bound
            if self._is_within(bound, self.tolerance):
                if self.incumbent_value - bound > 1e-14 * abs(bound):  # a vertex is often optimal
                    self._evaluate_point(candidate.copy(), candidate)
                if not self._refine_incumbent(candidate):
                    return bound
                continue
            query = candidate.copy()
            if self.incumbent is not None and not stalled_rounds:
                size = len(self.incumbent)  # the master may have gained variables since
                query[:size] += (1 - self.step) * (self.incumbent - candidate[:size])
            if removes_cuts:
                master.remove_idle_cuts()
            stalled_rounds = 0 if self._evaluate_point(query, candidate) else stalled_rounds + 1

    def _refine_incumbent(self, candidate: Array) -> bool:
        """Return whether a recourse term had missed a move at the incumbent. If so, evaluate it."""
        values = self.incumbent
        assert values is not None
        if not sum(risk.refine_moves(values) for risk in (self.objective, *self.constraints)):
            return False
        self.incumbent, self.incumbent_value = None, math.inf
        self._evaluate_point(values, candidate)
        return True

    def _get_box(self) -> tuple[Array, Array]:
        half_widths = self.box_size * self.evaluator.scaling.symbols[self.decision]
        center = self.box_center.clip(self.lower, self.upper)
        return np.maximum(center - half_widths, self.lower), np.minimum(
            center + half_widths, self.upper
        )

    def _set_box(self) -> None:
        self.master.set_bounds(self.decision, *self._get_box())

    def _grow_box(self, candidate: Array, reduced_costs: Array) -> bool:
        """Enlarge the box, and return True, if it limits the master problem's optimum."""
        lower, upper = self._get_box()
        slopes = reduced_costs[self.decision] * self.evaluator.scaling.symbols[self.decision]
        is_active = np.where(slopes > 0, lower > self.lower, upper < self.upper)
        is_active &= np.abs(slopes) > 1e-13 * self.evaluator.loss_unit
        if not is_active.any():
            return False
        is_unbounded = is_active & np.isinf(np.where(slopes > 0, self.lower, self.upper))
        if self.box_size > _MAX_BOX_SIZE and is_unbounded.any():
            index = np.abs(slopes * is_unbounded).argmax()
            direction, key = ("falls", "min") if slopes[index] > 0 else ("rises", "max")
            raise UnboundedError(
                f"the model is unbounded: the objective falls without limit as "
                f"{self.model.name_symbol(index + 1)} {direction}",
                hint=f"give it a `{key}`, or add a constraint",
            )
        self.box_size *= _BOX_GROWTH
        self._set_box()
        return True

    def _solve_integer(self) -> float:
        """Return a lower bound, with an integer incumbent, or inf if there is no such point."""
        master, indices = self.master, self.master.integers - 1
        lower, upper = self.lower, self.upper
        best, best_value, tried = None, math.inf, set()
        if self.objective.is_separable and self.incumbent is not None:
            center = self.incumbent.copy()
            center[master.integers] = np.floor(center[master.integers]) + 0.5
            is_integer = self.model.is_integer[self.decision]
            self._add_surrounding_cuts(center, np.outer(_INTEGER_OFFSETS, is_integer))
        while True:
            self.lower, self.upper = lower, upper
            self.incumbent, self.incumbent_value = best, best_value
            master.set_bounds(self.decision, lower, upper)
            master.set_integrality(True, _INTEGER_GAP_FACTOR * self.tolerance)
            if master.solve(best) != "optimal":
                return best_value
            candidate, bound, _ = master.read_solution()
            assignment = candidate[master.integers]
            if (
                self._is_within(bound, 2 * _INTEGER_GAP_FACTOR * self.tolerance)
                or tuple(assignment) in tried
            ):
                return bound
            tried.add(tuple(assignment))
            for point in master.list_integer_solutions()[1:]:  # these would be proposed later
                self._evaluate_point(point, point.copy())
            master.set_integrality(False)
            self.lower, self.upper = lower.copy(), upper.copy()
            self.lower[indices] = self.upper[indices] = assignment
            self.box_center = candidate[self.decision]
            self.incumbent, self.incumbent_value = None, math.inf
            self._solve_continuous(removes_cuts=False, cutoff=best_value)
            if self.incumbent is not None and self.incumbent_value < best_value:
                best, best_value = self.incumbent, self.incumbent_value
                best[master.integers] = assignment
                if self._is_within(bound, 2 * _INTEGER_GAP_FACTOR * self.tolerance):
                    return bound
