"""Checks of a solver, against the problem's own objective and against every other solver."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ambiset.context import Context
from ambiset.errors import SolveError, UnboundedError
from ambiset.model.loss import ScoreLoss
from ambiset.plugin.component import Component
from ambiset.problems.base import GUARANTEES, Problem, Solution
from ambiset.problems.fit import FitProblem
from ambiset.solving.solver import Solver
from ambiset.solving.verification import verify_solution
from ambiset.spec.document import Document, SpecLike
from ambiset.testing.assertions import assert_rule, build_instance, build_registry
from ambiset.testing.cases import (
    Case,
    build_default_components,
    capture_problem,
    iter_standard_cases,
)

_MAX_CASES = 12
_AGREEMENT_TOLERANCE = 1e-5


def check_solver(
    solver: Solver | type[Solver],
    specs: Iterable[SpecLike] = (),
    components: Iterable[type[Component]] = (),
) -> None:
    """Check it on the problems that `specs` pose, or on small standard ones that it accepts.

    The standard fits have losses of one argument: pass `specs` to check a `ScoreLoss`.
    `components` are others that the specs need, if they are not installed.
    """
    solver = build_instance(solver)
    if not solver.solves:
        return
    registry = build_registry(solver, *components)
    given_cases = [Case(Document.open(spec)) for spec in specs]
    cases = given_cases or list(iter_standard_cases(registry))
    accepted = []
    for search in (False, True):
        posed = filter(
            None, (capture_problem(case, registry, solver.solves, search) for case in cases)
        )
        if accepted := [
            (problem, context)
            for problem, context in posed
            if (given_cases or not _has_score_loss(problem)) and _is_accepted(solver, problem)
        ]:
            break
    assert_rule(solver, accepted, "it must accept some problem; pass `specs` that pose one")
    for problem, context in accepted[:: 1 + len(accepted) // _MAX_CASES]:
        _check_solutions(solver, problem, context)


def _has_score_loss(problem: Problem[Any]) -> bool:
    return isinstance(problem, FitProblem) and isinstance(problem.loss, ScoreLoss)


def _is_accepted(solver: Solver, problem: Problem[Any]) -> bool:
    objections = solver.objections(problem)
    is_text = isinstance(objections, list) and all(isinstance(o, str) and o for o in objections)
    assert_rule(solver, is_text, "`objections` must return a list of reasons")
    return not objections


def _check_solutions(solver: Solver, problem: Problem[Any], context: Context) -> None:
    on = f" On: {problem.describe()}"
    assert_rule(
        solver, solver.guarantee(problem) in GUARANTEES, f"`guarantee` must be one of {GUARANTEES}."
    )
    try:
        solution = verify_solution(solver, problem, solver.solve(problem, context))
        again = verify_solution(solver, problem, solver.solve(problem, context))
        restarted = verify_solution(solver, problem, solver.solve(problem, context, solution))
    except UnboundedError:
        return
    except SolveError as error:
        assert_rule(solver, False, f"its answer must pass the engine's check, but {error}.{on}")
    assert_rule(
        solver,
        _is_close(solution.objective, again.objective, 1e-12),
        f"the same problem must give the same answer.{on}",
    )
    if solution.guarantee != "exact":
        return
    assert_rule(
        solver,
        _is_close(solution.objective, restarted.objective),
        f"a `start` must not change an exact optimum.{on}",
    )
    for name, objective in _solve_with_reference_solvers(solver, problem, solution, context):
        rule = (
            f"it claims an optimum of {solution.objective:.8g}, but {name} finds {objective:.8g}."
        )
        assert_rule(solver, _is_close(solution.objective, objective), rule + on)


def _is_close(first: float, second: float, tolerance: float = _AGREEMENT_TOLERANCE) -> bool:
    return abs(first - second) <= tolerance * max(abs(first), abs(second), 1e-4)


def _solve_with_reference_solvers(
    solver: Solver, problem: Problem[Any], solution: Solution[Any], context: Context
) -> Iterator[tuple[str, float]]:
    for reference in build_default_components(context.registry, Solver):
        is_able = (
            reference.name != solver.name
            and reference.takes_class(type(problem))
            and not reference.objections(problem)
        )
        if is_able and reference.guarantee(problem) == "exact":
            with suppress(SolveError):  # the reference's failures are not this solver's
                yield (
                    f"'{reference.name}'",
                    verify_solution(
                        reference, problem, reference.solve(problem, context)
                    ).objective,
                )
    if isinstance(problem, FitProblem) and problem.objective(solution.point) is not None:
        from scipy.optimize import minimize

        simplex = np.vstack([solution.point, solution.point + 0.1 * np.eye(len(solution.point))])
        options = {"initial_simplex": simplex, "maxfev": 150}
        yield (
            "a search nearby",
            minimize(problem.objective, solution.point, method="Nelder-Mead", options=options).fun,
        )
