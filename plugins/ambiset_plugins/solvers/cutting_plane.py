"""Decision problems by cutting planes."""

import math

from ambiset import Array, Context, Guarantee, ReweightingSet, Solution, Solver, TransportBall
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.solvers.conic import list_decision_objections

_MAX_CONE_SIZE = 30


class CuttingPlane(Solver):
    """Piecewise linear decision problems, with recourse and integer variables, on HiGHS.

    It minimises the dual form of the worst-case risk (Mohajerin Esfahani and Kuhn, 2018) over the
    decision and the multiplier of the transport budget. Each round evaluates every row in NumPy and
    adds a cut for each term, so the linear program does not grow with the rows. The bound is its
    optimum.
    """

    name = "cutting_plane"
    solves = (DecisionProblem,)
    rank = 100

    def objections(self, problem: DecisionProblem) -> list[str]:
        if not isinstance(problem.ambiguity, TransportBall | ReweightingSet | None):
            return [f"needs a transport ball or a reweighting set, not '{problem.ambiguity.name}'"]
        if _has_large_cone(problem) and not list_decision_objections(problem):
            return [
                f"is slow where over {_MAX_CONE_SIZE} slopes vary under a curved norm at order 1"
            ]
        return []

    def guarantee(self, problem: DecisionProblem) -> Guarantee:
        return problem.guarantee

    def solve(
        self, problem: DecisionProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        from ambiset_plugins.algorithms.decisions.cutting_planes import CuttingPlanes

        method = CuttingPlanes(problem, context, self.tolerance_for(problem) / 100)
        return method.solve(start)


def _has_large_cone(problem: DecisionProblem) -> bool:
    """Return whether a norm of many decision-dependent slopes bounds the multiplier.

    Only one cut in each round approximates that cone, so the explicit program is faster.
    """
    model, cost = problem.model, problem.metric.cost
    if (
        not isinstance(problem.ambiguity, TransportBall)
        or cost.order > 1
        or cost.lp_norm in (1, math.inf)
    ):
        return False
    vectors = [model.loss.monomials, *(block.pieces for block in model.table.maxima)]
    vectors += [constraint.expression.monomials for constraint, _ in model.chance_constraints]
    return any(len(set(m.symbols[m.columns > 0].tolist())) > _MAX_CONE_SIZE for m in vectors)
