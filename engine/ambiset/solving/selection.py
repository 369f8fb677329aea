"""Select the solver of a problem from the objections of all solvers."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ambiset.errors import SpecError
from ambiset.plugin.registry import Registry
from ambiset.problems.base import GUARANTEES, Problem
from ambiset.solving.solver import Solver


@dataclass(frozen=True)
class SolverSelection:
    solver: Solver
    objections: dict[str, list[str]]
    """Those of every solver that takes the problem's class."""


def choose(problem: Problem[Any], named: Solver, registry: Registry, main: bool) -> SolverSelection:
    """Return `named` if it has no objections; otherwise select by guarantee, rank and name.

    If `named` objects to the `main` problem, raise SpecError, unless the selected solver delegates.
    """
    problem.check()
    solvers = _build_candidates(registry, type(problem), named.tolerance)  # type: ignore[arg-type]
    if named.takes_class(type(problem)):
        solvers = {**solvers, named.name: named}
    objections = {name: solver.objections(problem) for name, solver in solvers.items()}
    if objections.get(named.name) == []:
        return SolverSelection(named, objections)
    best = min(
        (solver for name, solver in solvers.items() if not objections[name]),
        key=lambda s: (GUARANTEES.index(s.guarantee(problem)), s.rank, s.name),
        default=None,
    )
    if best is None:
        reasons = "".join(f"\n  {name}: {'; '.join(why)}" for name, why in objections.items())
        raise SpecError(f"no solver takes this problem. {problem.describe()}{reasons}")
    if main and named.name in objections and not best.delegates:
        reasons = "; ".join(objections[named.name])
        raise SpecError(f"'{named.name}' {reasons}. Use '{best.name}' or 'auto'", "solver")
    return SolverSelection(best, objections)


@lru_cache(maxsize=64)
def _build_candidates(
    registry: Registry, problem_class: type, tolerance: float | None
) -> dict[str, Solver]:
    """Return the solvers of `problem_class` that have no required option, by name."""
    ranked = sorted(registry.of_kind(Solver), key=lambda solver: solver.rank, reverse=True)
    return {
        solver.name: solver.model_construct(tolerance=tolerance)
        for solver in ranked
        if solver.takes_class(problem_class)
        and not any(option.is_required() for option in solver.model_fields.values())
    }
