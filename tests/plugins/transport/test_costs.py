"""Costs that are not norms, and the attribution of a cost to the columns."""

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import ambiset
from tests.plugins.transport.reference import SOLVERS


class Clock(ambiset.ScaledCost):
    """Hours on a 24-hour clock. It does not declare that it is not a norm."""

    name = "clock"

    def length(self, moves):
        return np.abs((moves + 12) % 24 - 12).sum(axis=-1)


class Haversine(ambiset.Cost):
    name = "haversine"
    is_norm = False

    def paired(self, a, b):
        sines = np.sin((a - b) / 2) ** 2
        haversine = sines[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * sines[..., 1]
        return (2 * np.arcsin(np.sqrt(haversine))) ** self.order


class Cosine(ambiset.ScaledCost):
    name = "cosine"
    is_norm = False

    def paired(self, a, b):
        with np.errstate(invalid="ignore"):
            return 1 - (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))


class DoubledNorm(ambiset.ScaledCost):
    name = "doubled_norm"

    def length(self, moves):
        return 2 * np.abs(moves).sum(axis=-1)


def run_distance(data, reference, **spec):
    return ambiset.run({"task": "distance", **spec}, data=data, reference=reference)


def test_hours_are_matched_around_the_clock():
    hours = {"hour": [0.5, 8, 16]}
    result = run_distance(hours, {"hour": [8, 16, 23.5]}, cost=Clock(order=1))
    assert (result.values["cost"], result.guarantee) == (pytest.approx(1 / 3), "exact")
    assert run_distance(hours, {"hour": [24.5, 8, 40]}, cost=Clock()).values["cost"] == 0
    with pytest.raises(ambiset.SpecError, match=r"'line' needs a cost that is a multiple"):
        run_distance(hours, hours, cost=Clock(), solver="line")


def test_a_clock_cost_to_a_distribution_is_an_estimate():
    spec = {"task": "distance", "reference": {"distribution": "normal", "mean": 24, "sd": 1}}
    result = ambiset.run(spec | {"cost": Clock()}, data={"hour": [0.0]})
    assert (result.values["cost"], result.guarantee) == (pytest.approx(1, rel=0.01), "estimate")


def test_a_third_party_norm_keeps_the_univariate_solver():
    result = run_distance({"v": [0, 1]}, {"v": [1, 3]}, cost=DoubledNorm())
    assert (result.values["cost"], result.solver["name"]) == (pytest.approx(10), "line")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("row_count", [20, 200])
@pytest.mark.parametrize(
    ("cost", "compute_costs"),
    [(Haversine(order=1), haversine_distances), (Cosine(order=1), lambda x, y: cdist(x, y, "cos"))],
)
def test_non_norm_costs_agree_with_pot(cost, compute_costs, row_count, solver):
    x, y = np.random.default_rng(0).uniform([-1.5, -3.1], [1.5, 3.1], (2, row_count, 2))
    values = run_distance(x, y, cost=cost, solver=solver).values
    assert values["cost"] == pytest.approx(ot.emd2([], [], compute_costs(x, y)), rel=1e-9)
    assert all(0.05 < share < 0.95 for share in values["cost_shares"].values())


def test_an_undefined_cost_names_its_points():
    with pytest.raises(ambiset.DataError, match=r"'cosine' is NaN .* point \[0\. 0\.\]"):
        run_distance(np.array([[0, 0], [1, 2]]), np.eye(2), cost=Cosine(order=1))


def test_a_task_that_needs_a_norm_refuses_other_costs():
    x = np.random.default_rng(0).normal(size=(20, 2))
    spec = {"task": "fit", "loss": "squared", "cost": Cosine()}
    with pytest.raises(ambiset.SpecError, match="needs a norm"):
        ambiset.run(spec | {"ambiguity": {"type": "wasserstein", "radius": 0.1}}, data=(x, x[:, 0]))


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        ({}, 9 / 25),
        ({"order": 1}, 9 / 25),
        ({"norm": 1}, 3 / 7),
        ({"norm": "inf"}, 0),
        ({"type": "mahalanobis", "matrix": [[4, 1], [1, 1]]}, 36 / 52),
        (Clock(order=1), 3 / 7),
    ],
)
def test_cost_shares_of_a_single_move(cost, expected):
    shares = run_distance(np.zeros((1, 2)), np.array([[3, 4]]), cost=cost).values["cost_shares"]
    assert list(shares.values()) == pytest.approx([expected, 1 - expected])
