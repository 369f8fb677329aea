"""Solve on the line through a run's own checks, and solve the same problem as a plain LP."""

import numpy as np
from scipy.optimize import linprog

from ambiset import Context, Spec
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.costs.norm import Norm


def solve_on_line(problem, start=None):
    solution = Context(Spec(task="fit")).solve(problem, start)
    assert solution.solver == "line"
    return solution


def make_transport_problem(x, y, p=None, q=None, level=0.0, reference_level=0.0, order=2.0):
    x, y = (np.asarray(points, float)[:, None] for points in (x, y))
    p, q = (np.ones(len(z)) if w is None else np.asarray(w, float) for w, z in ((p, x), (q, y)))
    cost = Norm(order=order)
    return TransportProblem(x, p / p.sum(), y, q / q.sum(), cost, level, reference_level)


def solve_reference_lp(problem, costs):
    n, m = problem.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    capacities = np.r_[
        problem.mass / (1 - problem.level), problem.reference_mass / (1 - problem.reference_level)
    ]
    return linprog(costs.ravel(), sums, capacities, np.ones((1, n * m)), [1.0]).fun
