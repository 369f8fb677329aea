"""Transport to a continuous distribution in several dimensions."""

import math

from ambiset import Context, Guarantee, Solution, Solver
from ambiset.problems.semidiscrete import Partition, SemidiscreteProblem

_RELATIVE_ERROR = 0.004


class Semidiscrete(Solver):
    """Estimate the cost from a sample to a normal distribution, by stochastic gradients.

    It maximises E[minᵢ c(xᵢ, Y) − fᵢ] + Σ fᵢpᵢ/(1 − α), over f ≤ 0 under trimming, by averaged
    projected steps (docs/methods/transport.md), and evaluates f on fresh draws.
    `tolerance` is the standard error to reach, relative to the cost: 0.004 by default.
    """

    name = "semidiscrete"
    solves = (SemidiscreteProblem,)
    rank = 200

    def objections(self, problem: SemidiscreteProblem) -> list[str]:
        reasons = []
        if not problem.reference.is_normal:
            reasons.append(f"needs a normal distribution, not '{problem.reference.distribution}'")
        elif math.isinf(problem.metric.order):
            reasons.append(
                "needs a finite cost.order: a normal distribution has points at any distance"
            )
        return reasons

    def guarantee(self, problem: SemidiscreteProblem) -> Guarantee:
        return "estimate"

    def solve(
        self,
        problem: SemidiscreteProblem,
        context: Context,
        start: Solution[Partition] | None = None,
    ) -> Solution[Partition]:
        from ambiset_plugins.algorithms.transport.stochastic_ascent import StochasticAscent

        return StochasticAscent(problem, context).solve(self.tolerance or _RELATIVE_ERROR)
