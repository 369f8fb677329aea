"""The engine refuses a transport solver's wrong plans and false bounds."""

from dataclasses import replace

import numpy as np
import pytest

import ambiset
from ambiset.problems.transport import Plan, TransportProblem
from tests.plugins.transport.reference import make_problem


def run_with_solver(make_solution, guarantee="exact", row_count=30):
    """Run `distance` on a solver that returns make_solution(problem, suboptimal plan, its cost)."""

    class IdentitySolver(ambiset.Solver):
        name = "identity"
        solves = (TransportProblem,)

        def guarantee(self, problem):
            return guarantee

        def solve(self, problem, context, start=None):
            rows = np.arange(row_count)
            plan = Plan(rows, rows, problem.mass)
            return make_solution(problem, plan, problem.paired(rows, rows).mean())

    x, y = np.random.default_rng(0).normal(size=(2, row_count, 2))
    return ambiset.run({"task": "distance", "solver": IdentitySolver()}, data=x, reference=y)


def add_potentials(plan, f):
    return replace(plan, potentials=f, reference_potentials=np.zeros(len(f)))


FAULTS = {
    "infeasible transport plan": lambda problem, plan, cost: ambiset.Solution(
        replace(plan, rows=0 * plan.rows), cost, cost
    ),
    "exchanging the targets": lambda problem, plan, cost: ambiset.Solution(plan, cost, cost),
    "exceeds the cost of a pair": lambda problem, plan, cost: ambiset.Solution(
        add_potentials(plan, problem.paired(plan.rows, plan.rows)), cost, cost
    ),
    "exceeds the dual value": lambda problem, plan, cost: ambiset.Solution(
        add_potentials(plan, 0 * plan.mass), cost, cost
    ),
    "gap": lambda problem, plan, cost: ambiset.Solution(plan, cost, 0.0),
}


@pytest.mark.parametrize("row_count", [30, 1000])
@pytest.mark.parametrize("message", FAULTS)
def test_a_suboptimal_plan_is_not_accepted_as_exact(message, row_count):
    with pytest.raises(ambiset.SolveError, match=message):
        run_with_solver(FAULTS[message], row_count=row_count)


@pytest.mark.parametrize(
    ("guarantee", "wording"),
    [("bound", "is at most"), ("estimate", "is about"), ("local", "the best found")],
)
def test_the_headline_states_the_guarantee(guarantee, wording):
    assert wording in run_with_solver(FAULTS["gap"], guarantee).headline


def test_a_solver_cannot_change_the_costs_that_verification_reads():
    problem = make_problem(np.eye(3), np.ones((2, 3)))
    with pytest.raises(ValueError, match="read-only"):
        problem.block()[0, 0] = 0
