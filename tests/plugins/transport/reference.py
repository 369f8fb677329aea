"""Reference solutions and certificates that share no code with the solvers."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

import ambiset
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.costs.norm import Norm

SOLVERS = ["network_simplex", "highs"]


def make_context(solver="auto", **options):
    spec = {"task": "distance", "reference": {}, "solver": {"type": solver, **options}}
    return ambiset.Context(ambiset.Spec.model_validate(spec))


def make_problem(x, y, p=None, q=None, level=0.0, reference_level=0.0, **cost):
    p, q = (np.ones(len(z)) if w is None else np.asarray(w) for z, w in ((x, p), (y, q)))
    return TransportProblem(x, p / p.sum(), y, q / q.sum(), Norm(**cost), level, reference_level)


def compute_cost_matrix(problem):
    if problem.matrix is not None:
        return problem.matrix
    lengths = np.linalg.norm(problem.x[:, None] - problem.y, problem.cost.norm, axis=2)
    return lengths if problem.is_bottleneck else lengths**problem.cost.order


def solve_full_lp(problem, costs):
    """Return the minimum cost of the full linear program, or None if it is infeasible."""
    n, m = costs.shape
    pairs = np.arange(n * m)
    allowed = np.isfinite(costs).ravel()
    result = linprog(
        np.where(allowed, costs.ravel(), 0),
        A_ub=coo_array(
            (np.ones(2 * n * m), (np.r_[pairs // m, n + pairs % m], np.r_[pairs, pairs]))
        ),
        b_ub=np.r_[
            problem.mass / (1 - problem.level),
            problem.reference_mass / (1 - problem.reference_level),
        ],
        A_eq=np.ones((1, n * m)),
        b_eq=[1],
        bounds=np.c_[np.zeros(n * m), np.where(allowed, np.inf, 0)],
        options={"dual_feasibility_tolerance": 1e-10, "primal_feasibility_tolerance": 1e-10},
    )
    return result.fun if result.success else None


def compute_trimmed_mean(values, mass, level):
    if not level:
        return mass @ values
    order = np.argsort(values)
    kept = np.diff(np.minimum(np.cumsum(mass[order]) / (1 - level), 1), prepend=0)
    return kept @ values[order]


def assert_certified(problem, solution):
    """Assert that the plan and the potentials are feasible, and that their values are equal."""
    costs, plan = compute_cost_matrix(problem), solution.point
    dense = np.zeros(costs.shape)
    np.add.at(dense, (plan.rows, plan.reference_rows), plan.mass)
    assert plan.mass.min() > 0
    assert abs(dense.sum() - 1) < 1e-11
    assert (dense.sum(1) <= problem.mass / (1 - problem.level) + 1e-11).all()
    assert (dense.sum(0) <= problem.reference_mass / (1 - problem.reference_level) + 1e-11).all()
    cost = dense[dense > 0] @ costs[dense > 0]
    f, g = plan.duals
    size = np.abs(f)[:, None] + np.abs(g)
    assert (f[:, None] + g <= costs + 1e-13 * (size + np.abs(costs))).all()
    dual = compute_trimmed_mean(f, problem.mass, problem.level)
    dual += compute_trimmed_mean(g, problem.reference_mass, problem.reference_level)
    slack = 1e-9 * abs(cost) + 1e-13 * (dense * size).sum()
    assert abs(solution.objective - cost) <= slack
    assert abs(dual - cost) <= slack
