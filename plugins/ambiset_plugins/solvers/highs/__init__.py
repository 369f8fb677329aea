"""Linear and integer programs on HiGHS. Each module here formulates one kind of problem."""

from types import ModuleType
from typing import Any

from ambiset import Context, Solution, Solver
from ambiset_plugins.solvers.highs import finite_support, transport, zero_one

_FORMULATIONS = (transport, finite_support, zero_one)


class Highs(Solver):
    """Transport and finite supports by column generation, and small error counts by a MIP."""

    name = "highs"
    solves = tuple(kind for module in _FORMULATIONS for kind in module.SOLVES)
    rank = 500

    def objections(self, problem: Any) -> list[str]:
        return list(_get_formulation(problem).objections(problem))

    def solve(
        self, problem: Any, context: Context, start: Solution[Any] | None = None
    ) -> Solution[Any]:
        tolerance = self.tolerance_for(problem)
        solution: Solution[Any] = _get_formulation(problem).solve(
            problem, context, start, tolerance
        )
        return solution


def _get_formulation(problem: Any) -> ModuleType:
    return next(module for module in _FORMULATIONS if isinstance(problem, module.SOLVES))
