"""Exact transport by the network simplex."""

from ambiset import Context, Solution, Solver
from ambiset.problems.transport import Plan, TransportProblem


class NetworkSimplex(Solver):
    """Exact transport between two samples, trimmed or not, in memory linear in their sizes.

    It minimises Σ πᵢⱼcᵢⱼ over the plans π, for any costs, by the primal network simplex on
    strongly feasible trees. The arcs come from a pool that starts with a coarser problem's plan,
    and grows until no pair has a negative reduced cost. Assignments (equal sizes and masses)
    use a primal-dual method on the same pool. At order inf it bisects on the longest move, with a
    maximum flow for each trial. See docs/methods/transport.md.
    """

    name = "network_simplex"
    solves = (TransportProblem,)
    rank = 100
    is_thread_safe = True

    def solve(
        self, problem: TransportProblem, context: Context, start: Solution[Plan] | None = None
    ) -> Solution[Plan]:
        from ambiset_plugins.algorithms.transport.multiscale import MultiscaleSolver
        from ambiset_plugins.algorithms.transport.network_simplex.flows import SimplexFlowSolver

        method = MultiscaleSolver(
            SimplexFlowSolver, self.tolerance_for(problem), uses_assignment=True
        )
        return method.solve(problem, start.point if start else None)
