"""The base class of solvers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from ambiset.plugin.component import Component
from ambiset.problems.base import Guarantee, Problem, Solution
from ambiset.problems.stochastic import StochasticProblem


class Solver(Component):
    """One algorithm. Of the solvers with no objections, `auto` takes the best guarantee, and
    then the lowest rank."""

    kind = "solver"
    required_attributes = ("solves",)

    solves: ClassVar[tuple[type[Problem[Any]], ...]]
    """The problem classes that it takes. A subclass of one may add constraints, so it is not
    taken; `StochasticProblem` stands for its direct subclasses."""
    rank: ClassVar[int] = 1000
    """Lower ranks go first. The default follows every built-in."""
    delegates: ClassVar[bool] = False
    """Whether it passes subproblems to `context.solve`, so that a named solver can take those."""
    is_thread_safe: ClassVar[bool] = False
    """Whether `context.solve_each` may run several of its solves at once."""

    tolerance: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The largest relative gap to accept. Default: 1e-9 for transport, else 1e-6.",
    )
    time_limit: float | None = Field(None, gt=0, description="Seconds allowed for the whole run.")

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {"type": "auto", **value} if isinstance(value, Mapping) else super().long_form(value)

    @classmethod
    def takes_class(cls, problem_class: type) -> bool:
        """Return whether `solves` covers `problem_class`."""
        abstract_bases = {Problem, StochasticProblem}.intersection(problem_class.__bases__)
        return any(named is problem_class or named in abstract_bases for named in cls.solves)

    def objections(self, problem: Any) -> list[str]:
        """Return every reason not to take `problem`. It must be cheap, with no side effects."""
        return []

    def guarantee(self, problem: Any) -> Guarantee:
        """Return what its solution of `problem` guarantees."""
        return "exact"

    def solve(
        self, problem: Any, context: Any, start: Solution[Any] | None = None
    ) -> Solution[Any]:
        """Solve, or raise SolveError.

        `context` is the run's `Context`, and `start` is any solution of a similar problem.
        """
        raise NotImplementedError

    def tolerance_for(self, problem: Problem[Any]) -> float:
        """Return the largest relative gap to accept for `problem`."""
        return self.tolerance or problem.tolerance
