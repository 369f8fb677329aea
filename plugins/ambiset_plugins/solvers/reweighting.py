"""Convex problems over any reweighting set."""

import math

import numpy as np

from ambiset import (
    Array,
    Context,
    ReweightingSet,
    Solution,
    Solver,
    StochasticProblem,
    UnboundedError,
)

_START_TOLERANCE = 1e-3


class Minimax(Solver):
    """Any convex problem over any reweighting set, from the set's worst weights alone.

    Without constraints it runs BFGS on the worst-case risk, or an interior-point method for a
    smooth fit over `cvar`, and the bound is the optimum of the plain problem under one member of
    the set. With constraints it runs cutting planes in a trust region on HiGHS, whose master
    problem gives the bound.
    """

    name = "minimax"
    solves = (StochasticProblem,)
    rank = 700
    delegates = True

    def objections(self, problem: StochasticProblem) -> list[str]:
        if not isinstance(problem.ambiguity, ReweightingSet):
            return ["needs a reweighting set"]
        return [] if problem.has_gradient else ["needs a convex loss with a subgradient"]

    def solve(
        self, problem: StochasticProblem, context: Context, start: Solution[Array] | None = None
    ) -> Solution[Array]:
        from ambiset_plugins.algorithms.reweighting.oracle import RiskOracle

        assert isinstance(problem.ambiguity, ReweightingSet)
        oracle, plain = RiskOracle(problem, problem.ambiguity), problem.over(None)
        tolerance, point = 0.9 * self.tolerance_for(problem), np.zeros(problem.parameter_count)
        has_constraints = len(problem.linearize_constraints(point)[0]) > 0
        try:
            point = (start or context.solve(plain, tolerance=_START_TOLERANCE)).point
        except UnboundedError:  # the set may bound what the sample alone does not
            if not has_constraints:
                raise

        if has_constraints:
            from ambiset_plugins.algorithms.reweighting.constrained import minimize_constrained

            point, bound = minimize_constrained(oracle, point, context, tolerance)
        else:
            from ambiset_plugins.algorithms.reweighting.unconstrained import minimize_unconstrained

            def bound_by_weights(weights: Array, near: Array) -> float:
                rows = np.flatnonzero(weights)
                weighted = plain.take(rows, weights[rows])
                try:
                    bound = context.solve(weighted, Solution(near, 0.0), 0.05 * tolerance).bound
                except UnboundedError:  # the rows of positive weight may be separable
                    bound = None
                return -math.inf if bound is None else bound

            point, bound = minimize_unconstrained(oracle, point, bound_by_weights, tolerance)
        return Solution(point, oracle.compute_value(point), bound)
