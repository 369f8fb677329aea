"""The worst case of given losses, on enough rows to use the pilot and the transport pricers."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import ambiset
from tests.plugins.transport.test_costs import Haversine


def compute_worst_case(x, losses, cost, radius, solver="auto"):
    spec = {
        "task": {"type": "worst_case", "losses": "loss"},
        "cost": cost,
        "ambiguity": {"type": "wasserstein", "radius": radius},
        "solver": solver,
    }
    data = {f"x{index}": column for index, column in enumerate(x.T)} | {"loss": losses}
    return ambiset.run(spec, data=data).values["worst_case"]


def minimize_dual(losses, costs):
    """Return min λ + mean maxⱼ (ℓⱼ − λcᵢⱼ), by golden-section search on the whole matrix."""

    def evaluate_dual(multiplier):
        return abs(multiplier) + (losses - abs(multiplier) * costs).max(axis=1).mean()

    options = {"xtol": 1e-7, "maxiter": 40}
    return minimize_scalar(evaluate_dual, (0, 1), method="golden", options=options).fun


@pytest.mark.parametrize(
    ("norm", "order", "radius", "is_binary", "solver"),
    [
        (2, 2, 0.3, False, "auto"),
        (2, 1, 0.05, True, "auto"),
        (1, 1, 50, True, "auto"),
        (3, 2, 1, False, "highs"),
    ],
)
def test_the_worst_case_equals_the_dual_minimum(norm, order, radius, is_binary, solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1700, 3)).round(1)
    losses = (x[:, 0] + rng.normal(size=len(x))) ** 2
    losses = 1.0 * (losses > 4) if is_binary else losses
    cost = {"norm": norm, "order": order, "scale": "none"}
    expected = minimize_dual(losses, (cdist(x, x, "minkowski", p=norm) / radius) ** order)
    assert compute_worst_case(x, losses, cost, radius, solver) == pytest.approx(expected, rel=1e-7)


def test_a_cost_that_is_no_norm_uses_the_points_themselves():
    rng = np.random.default_rng(0)
    x, losses = rng.uniform([-1.5, -3.1], [1.5, 3.1], (60, 2)), rng.exponential(size=60)
    expected = minimize_dual(losses, haversine_distances(x) / 0.2)
    assert compute_worst_case(x, losses, Haversine(order=1), 0.2) == pytest.approx(expected)
