"""Checks of a plugin's own stochastic problem."""

import numpy as np

from ambiset.numerics.arrays import Array
from ambiset.problems.stochastic import StochasticProblem
from ambiset.testing.assertions import assert_close, assert_rule

_POINT_COUNT = 20


def check_problem(problem: StochasticProblem) -> None:
    """Check its losses, its subsets of rows and, if it has them, its subgradients."""
    rng, row_count = np.random.default_rng(0), len(problem.row_mass)
    assert_close(problem, problem.row_mass.sum(), 1.0, "the masses must sum to 1")
    scales = np.geomspace(0.01, 100, _POINT_COUNT)[:, None]
    points = scales * rng.normal(size=(_POINT_COUNT, problem.parameter_count))
    losses = np.array([problem.compute_losses(point) for point in points])
    rule = "`compute_losses` must return one number for each row"
    assert_rule(problem, losses.shape == (_POINT_COUNT, row_count), rule)
    rows = rng.permutation(row_count)[: 1 + row_count // 2]
    mass = rng.dirichlet(np.ones(len(rows)))
    subset = problem.take(rows, mass)
    assert_rule(problem, type(subset) is type(problem), "`take` must keep the problem's class")
    assert_close(problem, subset.row_mass, mass, "`take` must use the given masses")
    rule = "a row's loss must not depend on the other rows"
    assert_close(problem, subset.compute_losses(points[0]), losses[0, rows], rule)
    if not problem.has_gradient:
        return
    weights = rng.dirichlet(np.ones(row_count))
    gradients = np.array([problem.compute_gradient(point, weights) for point in points])
    _check_minorants(problem, points, losses @ weights, gradients, "compute_gradient")
    values, gradients = map(np.array, zip(*map(problem.compute_penalty, points), strict=True))
    _check_minorants(problem, points, values, gradients, "compute_penalty")
    values, jacobians = map(np.array, zip(*map(problem.linearize_constraints, points), strict=True))
    for index in range(values.shape[1]):
        _check_minorants(
            problem, points, values[:, index], jacobians[:, index], "linearize_constraints"
        )


def _check_minorants(
    problem: StochasticProblem, points: Array, values: Array, gradients: Array, method: str
) -> None:
    """Check that the linearisation at each point lies below the function at every other."""
    tangents = values + points @ gradients.T - (points * gradients).sum(axis=1)
    slack = 1e-9 * (1 + np.abs(values)[:, None] + np.abs(values))
    rule = f"`{method}` must return a subgradient of a convex function"
    assert_rule(problem, (tangents <= values[:, None] + slack).all(), rule)
