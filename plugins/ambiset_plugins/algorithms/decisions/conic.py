"""A decision problem as one explicit program in CVXPY, with variables for every row."""

import itertools
import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ambiset import (
    Array,
    Solution,
    SolveError,
    check_time_limit,
    compute_conjugate_exponent,
    get_seconds_left,
)
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.algorithms.conic.polyhedron import state_constraints
from ambiset_plugins.algorithms.conic.programs import solve_program
from ambiset_plugins.algorithms.decisions.evaluator import Risk, get_evaluator
from ambiset_plugins.algorithms.decisions.recourse import Recourse
from ambiset_plugins.algorithms.decisions.terms import SIGNS, Pieces
from ambiset_plugins.algorithms.decisions.transport import Coupling

_MAX_PROGRAM_SIZE = 2_000_000


def solve_decision(problem: DecisionProblem, tolerance: float) -> Solution[Array]:
    """Solve on Clarabel or, with integer variables, on HiGHS."""
    model, evaluator = problem.model, get_evaluator(problem)
    units, decision = evaluator.scaling.symbols, np.arange(1, model.variable_count + 1)
    lower, upper = model.lower[decision], model.upper[decision]
    scaled = cp.Variable(len(units))
    symbols = cp.multiply(units, scaled)
    constraints = [
        scaled[0] == 1,
        *state_constraints(model.table, evaluator.fixed_constraints, symbols),
    ]
    for sign, bounds in zip(SIGNS, (lower, upper), strict=True):
        if len(bounded := decision[np.isfinite(bounds)]):
            constraints.append(sign * (scaled[bounded] - bounds[bounded - 1] / units[bounded]) <= 0)
    if len(integers := decision[model.is_integer[decision]]):
        constraints.append(symbols[integers] == cp.Variable(len(integers), integer=True))
    objective = _RiskProgram(evaluator.get_objective(problem), symbols, constraints).state_risk()
    for risk in evaluator.list_robust_risks(problem) + evaluator.list_chance_risks(problem):
        constraints.append(_RiskProgram(risk, symbols, constraints).state_risk() <= 0)
    program = cp.Problem(cp.Minimize(objective), constraints)

    def read_solution() -> tuple[Array, float]:
        values = np.asarray(symbols.value)
        values[integers] = values[integers].round()
        point = values[decision].clip(lower, upper)
        return point, problem.worst_risk(point) or 0.0

    if not len(integers):
        return solve_program(program, evaluator.loss_unit, read_solution, tolerance, -math.inf)
    with warnings.catch_warnings(action="ignore"):
        options = {"mip_rel_gap": tolerance / 100, "mip_abs_gap": 0.0}
        program.solve(cp.HIGHS, time_limit=get_seconds_left() + 0.01, **options)
    check_time_limit()
    if program.status != cp.OPTIMAL:
        raise SolveError(
            f"HiGHS stopped with the status {program.status}", hint="use `solver: auto`"
        )
    info = program.solver_stats.extra_stats
    bound = program.value + info.mip_dual_bound - info.objective_function_value
    return Solution(*read_solution(), evaluator.loss_unit * bound)


class _RiskProgram:
    """State one risk, in units of its magnitude, appending to `constraints`.

    The dual is that of Mohajerin Esfahani and Kuhn (2018), term by term. A recourse term gets a
    copy of its variables for each corner that each row can move to.
    """

    def __init__(self, risk: Risk, symbols: Any, constraints: list[Any]) -> None:
        self.risk, self.symbols, self.constraints = risk, symbols, constraints
        self.x, self.transport = risk.function.x, risk.function.transport
        self.multiplier: Any = cp.Constant(0.0)
        if risk.tail and risk.function.has_multiplier:
            self.multiplier = cp.Variable(nonneg=True)
        self.term_slopes: list[Any] = []

    def state_risk(self) -> Any:
        risk, values = self.risk, cp.Constant(np.zeros(len(self.x)))
        for term in risk.function.definitions:
            check_time_limit()
            values += (
                self._state_recourse(term)
                if isinstance(term, Recourse)
                else self._state_maxima(term)
            )
        if self.term_slopes:
            self.constraints.append(
                self._state_dual_norm(cp.hstack(self.term_slopes)) <= self.multiplier
            )
        if risk.tail == 0:
            return cp.max(values)
        if risk.tail == 1:
            return self.multiplier + risk.mass @ values
        threshold = cp.Variable()
        return threshold + (self.multiplier + risk.mass @ cp.pos(values - threshold)) / risk.tail

    def _build_matrix(self, pieces: Pieces) -> Any:
        """Return the matrix from the symbols to the flattened `pieces.compute_coefficients`."""
        monomials, shape = pieces.monomials, (math.prod(pieces.shape), self.symbols.size)
        return sparse.csr_array((monomials.coefficients, (pieces.slots, monomials.symbols)), shape)

    def _check_size(self, size: int) -> None:
        if size > _MAX_PROGRAM_SIZE:
            raise SolveError(
                f"the explicit program needs {size:,} entries for one term, and the limit is "
                f"{_MAX_PROGRAM_SIZE:,}",
                hint="use `solver: cutting_plane`",
            )

    def _state_maxima(self, pieces: Pieces) -> Any:
        term_count, piece_count, width = pieces.shape
        self._check_size(len(self.x) * math.prod(pieces.shape))
        matrix = self._build_matrix(pieces) / self.risk.unit
        values = cp.Variable((term_count, len(self.x)))
        for term, columns in enumerate(pieces.columns):
            points = np.column_stack([np.ones(len(self.x)), self.x[:, columns]])
            max_slope = self.multiplier
            if self.transport and self.transport.coupling is Coupling.BY_TERM:
                self.term_slopes.append(max_slope := cp.Variable(nonneg=True))
            for start in (term * piece_count + np.arange(piece_count)) * width:
                coefficients = matrix[start : start + width] @ self.symbols
                gain = self._state_gain(coefficients, columns, max_slope)
                self.constraints.append(points @ coefficients + gain <= values[term])
        return cp.sum(values, axis=0)

    def _state_dual_norm(self, gradients: Any) -> Any:
        """Return the dual norm of a vector, or of each row of a matrix."""
        assert self.transport
        if not self.transport.norm:
            return self.transport.metric.cost.dual_expression(gradients)
        exponent = compute_conjugate_exponent(self.transport.norm)
        if gradients.ndim == 1:
            return cp.norm(gradients, exponent)
        if exponent in (1, 2, math.inf):
            return cp.norm(gradients, exponent, axis=1)
        return cp.hstack([cp.norm(row, exponent) for row in gradients])

    def _state_gain(self, coefficients: Any, columns: Array, max_slope: Any) -> Any:
        """Return the most that a move, less its cost, adds to an affine piece at each row."""
        transport = self.transport
        if transport is None or not transport.steps[columns].any():
            return 0.0
        jacobian = transport.scale_slopes(np.eye(len(columns))[None], columns[None])[0]
        gradients, gain = coefficients[1:] @ jacobian, 0.0
        for side, sign in enumerate(SIGNS):
            if len(bounded := np.flatnonzero(transport.is_bounded[side, columns])):
                own = columns[bounded]
                duals = cp.Variable((len(self.x), len(own)), nonneg=True)
                slack = np.abs(transport.box[side, own] - self.x[:, own]) / transport.steps[own]
                gain += cp.sum(cp.multiply(duals, slack), axis=1)
                if gradients.ndim == 1:
                    gradients = cp.outer(np.ones(len(self.x)), gradients)
                gradients -= sign * duals @ np.eye(len(columns))[bounded]
        norms = self._state_dual_norm(gradients)
        if math.isinf(transport.order):
            return gain + norms
        if transport.order == 1:
            self.constraints.append(norms <= max_slope)
            return gain
        slopes, conjugates = cp.Variable(norms.size), cp.Variable(norms.size)
        weights = transport.order * self.multiplier * np.ones(norms.size)
        exponent = compute_conjugate_exponent(transport.order)
        cone = cp.PowCone3D(weights, exponent * conjugates, slopes, 1 / transport.order)
        self.constraints += [norms <= slopes, cone]
        return gain + conjugates

    def _state_recourse(self, recourse: Recourse) -> Any:
        transport, x = self.transport, self.x[:, recourse.columns]
        values, corners = cp.Variable(len(x)), x[None]
        steps = transport.steps[recourse.columns] if transport else np.zeros(x.shape[1])
        if transport and steps.any():
            is_bounded = transport.is_bounded[:, recourse.columns]
            axes = (SIGNS[:, None, None] * np.diag(steps))[~is_bounded & (steps > 0)]
            if transport.order > 1:
                corners = x + axes[:, None]
            else:
                box = transport.box[:, recourse.columns]
                choices = [[np.nan, *box[is_bounded[:, j], j]] for j in range(len(steps))]
                self._check_size(math.prod(map(len, choices)) * x.size)
                targets = np.array(list(itertools.product(*choices)))[:, None]
                corners = np.where(np.isnan(targets), x, targets)
                if len(axes):
                    self.constraints.append(
                        self._state_optima(recourse, 0, axes) <= self.multiplier
                    )
        costs = np.zeros(corners.shape[:2])
        if transport and transport.order == 1:
            costs = (np.abs(corners - x) / np.where(steps, steps, 1.0)).sum(axis=2)
        optima = self._state_optima(recourse, 1, corners.reshape(costs.size, x.shape[1]))
        rows = np.tile(np.arange(len(x)), len(corners))
        self.constraints.append(optima - self.multiplier * costs.ravel() <= values[rows])
        return values

    def _state_optima(self, recourse: Recourse, constant: float, points: Array) -> Any:
        """Return the term at `points`; with `constant` 0, its asymptotic slope along them."""
        program, pieces = recourse.program, recourse.pieces
        self._check_size(len(points) * int(np.count_nonzero(program.matrix)))
        coefficients = cp.reshape(
            self._build_matrix(pieces) @ self.symbols, pieces.shape[1:], order="C"
        )
        affine = np.column_stack([np.full(len(points), constant), points]) @ coefficients.T
        variables = cp.Variable((len(points), program.column_count), nonneg=True)
        self.constraints.append(variables @ sparse.csr_array(program.matrix.T) >= affine[:, :-1])
        return (recourse.cost_unit * variables @ program.costs + affine[:, -1]) / self.risk.unit
