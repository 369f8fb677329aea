"""Trimmed problems by concentration steps."""

from pydantic import Field

from ambiset import (
    Array,
    Context,
    FitProblem,
    Guarantee,
    Solution,
    Solver,
    StochasticProblem,
    TrimmingSet,
)
from ambiset.problems.cluster import ClusterProblem
from ambiset_plugins.algorithms.concentration.dispatch import make_steps
from ambiset_plugins.algorithms.concentration.search import run_search


def list_refit_objections(problem: StochasticProblem) -> list[str]:
    """Return the reasons that `problem` cannot be solved by refits on trimmings."""
    if not isinstance(problem.ambiguity, TrimmingSet):
        return ["needs a trimming"]
    if isinstance(problem, ClusterProblem) and problem.ambiguity.inner:
        return ["clusters over a trimming with no `then`"]
    if isinstance(problem, FitProblem) and problem.loss.counts_errors:
        return ["needs a loss that can be refitted, not a count of errors"]
    return []


class Concentration(Solver):
    """Any trimmed problem: keep the rows of least loss, refit, and repeat, from many starts.

    It minimises, over the point and the trimmings q, the point's risk on q (its worst case, with
    `then`) plus the penalty. No step increases that, but the problem is not convex. Large samples
    are first searched on subsamples, as in Rousseeuw and Van Driessen's FAST-LTS (2006). Given a
    `start`, it only descends from there.
    """

    name = "concentration"
    solves = (StochasticProblem,)
    rank = 300
    delegates = True

    starts: int | None = Field(
        None,
        ge=1,
        description="Random starts. Default: up to 3,000 for least squares, covariances and "
        "clusters; otherwise 5 to 30.",
    )

    def objections(self, problem: StochasticProblem) -> list[str]:
        if isinstance(problem, ClusterProblem) and problem.ambiguity is None:
            return []
        return list_refit_objections(problem)

    def guarantee(self, problem: StochasticProblem) -> Guarantee:
        return "local"

    def solve(
        self, problem: StochasticProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        return run_search(make_steps(problem, context), start, self.starts)
