"""Second-order methods for untrimmed fits. They need only NumPy, and compile nothing."""

from typing import ClassVar

from ambiset import Array, Context, FitProblem, Solution, Solver, TransportBall
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.wasserstein.adversaries import list_ambiguity_objections


class _SecondOrderSolver(Solver):
    solves = (FitProblem, PortfolioProblem)
    uses_proximal_steps: ClassVar[bool]

    def objections(self, problem: FitProblem | PortfolioProblem) -> list[str]:
        reasons = list_ambiguity_objections(problem.ambiguity)
        if isinstance(problem.ambiguity, TransportBall) and problem.ambiguity.bounds:
            reasons.append("takes no bounds")
        if isinstance(problem, PortfolioProblem):
            if not problem.is_basic:
                reasons.append("takes no formula constraints, trading cost or weighted variance")
            if self.uses_proximal_steps:
                reasons.append("fits models, and takes no constraints")
        elif not (loss := problem.loss).convex:
            reasons.append(f"needs a convex loss, but '{loss.name}' is not")
        elif not (loss.smooth or (loss.pieces() and not self.uses_proximal_steps)):
            kinds = "smooth" if self.uses_proximal_steps else "smooth or piecewise linear"
            reasons.append(f"needs a {kinds} loss, but '{loss.name}' is not")
        return reasons

    def solve(
        self,
        problem: FitProblem | PortfolioProblem,
        context: Context,
        start: Solution[Array] | None = None,
    ) -> Solution[Array]:
        if isinstance(problem, PortfolioProblem):
            from ambiset_plugins.algorithms.convex.portfolio import solve_portfolio

            return solve_portfolio(problem, context, self.tolerance_for(problem))
        from ambiset_plugins.algorithms.convex.dispatch import solve_fit

        beta = start.point if start and start.point.shape == (problem.design.length,) else None
        return solve_fit(problem, beta, self.tolerance_for(problem), self.uses_proximal_steps)


class Newton(_SecondOrderSolver):
    """Proximal Newton steps for any smooth convex loss, at any order and norm.

    It minimises the dual form of the worst-case risk (Blanchet, Murthy and Nguyen, 2021) jointly in
    β and the budget's multiplier, and handles a Euclidean or an ℓ1 norm exactly in each step. The
    squared loss needs one Gram matrix. Other kinks use the central path of `interior_point`. The
    bound is the Newton decrement.
    """

    name = "newton"
    rank = 100
    uses_proximal_steps = True


class InteriorPoint(_SecondOrderSolver):
    """A primal-dual barrier method for any piecewise linear or smooth loss, and for portfolios.

    The program is that of `newton`. Each maximum in it is smoothed by a log barrier whose slacks
    are eliminated, so that a step costs one weighted Gram matrix. The bound comes from a step whose
    duals are feasible.
    """

    name = "interior_point"
    rank = 200
    uses_proximal_steps = False
