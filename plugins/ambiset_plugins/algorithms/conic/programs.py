"""State a fit in CVXPY, and solve a conic program on Clarabel."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from scipy import sparse

from ambiset import (
    Array,
    FitProblem,
    Solution,
    SolveError,
    UnboundedError,
    check_time_limit,
    get_seconds_left,
)
from ambiset_plugins.algorithms.conic.risk import Risk
from ambiset_plugins.algorithms.convex.objective import Objective
from ambiset_plugins.algorithms.convex.unboundedness import raise_if_separable

# Clarabel's last iterations sometimes stall, and converge with shorter steps. With a power cone
# and many rows, its first steps can be shorter than its default limits allow.
_SETTINGS_BY_ATTEMPT: tuple[dict[str, Any], ...] = (
    {},
    {"min_switch_step_length": 1e-3, "min_terminate_step_length": 1e-8},
    {"max_step_fraction": 0.8, "equilibrate_enable": False},
    {"max_step_fraction": 0.6, "static_regularization_constant": 1e-11},
)
_POLL_SECONDS = 0.05
_ZERO_THRESHOLD = 1e-7
_THRESHOLDING_TOLERANCE = 1e-9


def solve_conic_fit(problem: FitProblem, tolerance: float) -> Solution[Array]:
    design, penalty, scales = problem.design, problem.penalty, Objective(problem)
    argument_unit, slope_unit = scales.argument_scale, scales.slope_scale
    variable = cp.Variable(design.length)
    risk = Risk(problem, variable, argument_unit, slope_unit)
    objective = risk.expression
    if penalty and design.width:
        scaled = cp.multiply(design.metric.scales, variable[: design.width])
        objective += penalty.l1 / slope_unit * cp.norm1(scaled)
        objective += penalty.l2 * argument_unit / slope_unit * cp.sum_squares(scaled)

    def read_solution() -> tuple[Array, float]:
        beta = argument_unit * np.asarray(variable.value)
        raise_if_separable(scales, beta)
        thresholded = np.where(np.abs(beta) < _ZERO_THRESHOLD * argument_unit, 0.0, beta)
        value, thresholded_value = problem.objective(beta), problem.objective(thresholded)
        if value is None or thresholded_value is None:
            return beta, scales.value_scale * float(objective.value)
        if thresholded_value <= value + _THRESHOLDING_TOLERANCE * abs(value):
            return thresholded, thresholded_value
        return beta, value

    program = cp.Problem(cp.Minimize(objective), risk.constraints)
    return solve_program(program, scales.value_scale, read_solution, tolerance, scales.min_value)


def solve_program(
    program: Any,
    scale: float,
    read_solution: Callable[[], tuple[Array, float]],
    tolerance: float,
    min_value: float,
) -> Solution[Array]:
    """Solve `program`, whose objective is in units of `scale`, to a relative `tolerance`.

    `read_solution` returns the point that the variables hold, and its recomputed objective.
    `min_value` is a known lower bound.
    """
    # CVXPY's default backend needs memory that is quadratic in the number of cones.
    data, chain, inverse = program.get_problem_data(
        cp.CLARABEL, solver_opts={}, canon_backend=cp.SCIPY_CANON_BACKEND
    )
    accuracy = min(1e-4 * tolerance, 1e-9)
    settings = {"tol_gap_abs": 1e-3 * accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy}
    solution = None
    for attempt in _SETTINGS_BY_ATTEMPT:
        raw = _run_clarabel(data, settings | attempt)
        if "DualInfeasible" in str(raw.status):
            raise UnboundedError(
                "the objective has no lower bound", hint="add a radius or a constraint"
            )
        if "Solved" not in str(raw.status):
            continue
        with warnings.catch_warnings(action="ignore"):  # the gap states the accuracy
            program.unpack_results(raw, chain, inverse)
        point, value = read_solution()
        dual_value = scale * (program.solution.opt_val + raw.obj_val_dual - raw.obj_val)
        solution = Solution(point, value, bound := max(dual_value, min_value))
        if abs(value - bound) <= tolerance * abs(value):
            break
    if solution is None:
        raise SolveError(
            f"Clarabel stopped with the status {raw.status}", hint="name another `solver`"
        )
    return solution


def _run_clarabel(data: dict[str, Any], options: dict[str, Any]) -> Any:
    """Solve in a worker thread, so that the main thread can receive Ctrl-C and stop it."""
    check_time_limit()
    settings = CLARABEL.parse_solver_opts(
        False, options | {"time_limit": get_seconds_left() + 0.01}
    )
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size)))).tocsc()
    cones, is_stopped = dims_to_solver_cones(data["dims"]), Event()
    solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, settings)
    solver.set_termination_callback(lambda _: is_stopped.is_set())
    check_time_limit()
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(solver.solve)
            # A signal handler that restarts system calls, as Polars' does, cannot end a plain wait.
            while not wait([future], _POLL_SECONDS).done:
                check_time_limit()
        finally:
            is_stopped.set()
    check_time_limit()
    return future.result()
