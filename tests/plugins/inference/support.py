import numpy as np
import pytest
from scipy import optimize, sparse

import ambiset


class LogCosh(ambiset.ResidualLoss):
    name = "log_cosh"
    convex = True
    lipschitz = 1.0
    curvature = 1.0

    def value(self, u):
        return np.logaddexp(u, -u) - np.log(2)

    def derivative(self, u):
        return np.tanh(u)

    def second_derivative(self, u):
        return 1 - np.tanh(u) ** 2


def make_linear_data(row_count=200, slopes=(0.5, 0.5), seed=0, classes=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, len(slopes)))
    if classes:
        return x, np.where(rng.logistic(size=row_count) < x @ slopes, 1, -1)
    return x, x @ slopes + rng.normal(size=row_count)


def name_slopes(numbers):
    return {f"x{j}": float(number) for j, number in enumerate(numbers)}


def to_vector(mapping):
    return np.array(list(mapping.values()))


def make_columns(x, **others):
    return {f"x{j}": column for j, column in enumerate(x.T)} | others


def fit_over_ball(table, /, loss="squared", radius="auto", confidence=None, **keys):
    ball = {"type": "wasserstein", "radius": radius, "confidence": confidence}
    return ambiset.run({"task": "fit", "loss": loss, "ambiguity": ball, **keys}, data=table).values


def make_counted_and_repeated(x, y, seed=0):
    """Return the same observations with a column of counts, and as shuffled copies."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, len(x))
    copies = rng.permutation(np.repeat(np.arange(len(x)), counts))
    return make_columns(x, y=y, count=counts), make_columns(x[copies], y=y[copies])


def run_region(table, loss="squared", cost=None, source=None, **options):
    task = {"type": "confidence_region", **options}
    spec = {"task": task, "loss": loss, "cost": cost or {}, "data": source or {}}
    return ambiset.run(spec, data=table)


def read_distribution(result, x):
    """Return the distribution's row indices, masses and features. Each row keeps its mass."""
    table = result.tables["distribution"]
    rows, mass = table["row"].to_numpy() - 1, table["mass"].to_numpy()
    assert np.bincount(rows, mass) == pytest.approx(1 / len(x))
    return rows, mass, table.select(list(name_slopes(x[0]))).to_numpy()


def solve_grid_program(costs, moments):
    """Return the least mean cost with zero mean moments. Both arrays are rows × destinations."""
    row_count, destination_count = costs.shape
    marginals = sparse.kron(sparse.eye(row_count), np.ones((1, destination_count)))
    system = sparse.vstack([marginals, moments.reshape(costs.size, -1).T])
    totals = np.r_[np.full(row_count, 1 / row_count), np.zeros(system.shape[0] - row_count)]
    return optimize.linprog(costs.ravel(), A_eq=system, b_eq=totals).fun
