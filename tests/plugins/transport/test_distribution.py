"""The distance to a normal distribution in several dimensions, against closed forms."""

import numpy as np
import pytest
from scipy.stats import chi, norm

import ambiset


def estimate_distance(x, seed=0, level=0.0, cost=None, **parameters):
    spec = {
        "task": "distance",
        "reference": {"distribution": "normal", **(parameters or {"mean": 0, "sd": 1})},
        "cost": cost or {},
        "ambiguity": {"type": "trimming", "level": level},
        "seed": seed,
    }
    return ambiset.run(spec, data=np.asarray(x, float))


def make_product_grid(rng, side, dimension):
    """Return a grid and its cost, which for product measures is a sum over the coordinates."""
    axes = np.sort(rng.normal(size=(dimension, side)))
    slice_moments = -np.diff(norm.pdf(norm.ppf(np.linspace(0, 1, side + 1))))
    cost = (1 + (axes**2).mean(axis=1) - 2 * axes @ slice_moments).sum()
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, dimension), cost


def assert_within_its_error(result, expected):
    values = result.values
    assert result.guarantee == "estimate"
    assert values["standard_error"] < 0.005 * values["cost"]
    assert abs(values["cost"] - expected) < 3 * values["standard_error"]


def test_the_stated_error_is_the_size_of_the_actual_one():
    errors = []
    for seed, (side, dimension) in enumerate([(2, 2), (12, 2), (6, 3), (2, 7)] * 5):
        x, expected = make_product_grid(np.random.default_rng(seed), side, dimension)
        values = estimate_distance(x, seed).values
        errors.append((values["cost"] - expected) / values["standard_error"])
    assert 0.2 < np.sqrt(np.mean(np.square(errors))) < 1.4


def test_trimming_removes_outliers():
    x, expected = make_product_grid(np.random.default_rng(0), 6, 2)
    result = estimate_distance(np.r_[x, 1e9 + x[:4]], level=0.1)
    assert_within_its_error(result, expected)
    assert result.values["trimmed_rows"] == [37, 38, 39, 40]


def test_a_mean_and_covariance_with_equal_rows():
    covariance = [[2, 1], [1, 3]]
    result = estimate_distance([[1, 2]] * 3, mean=[0, 4], covariance=covariance)
    assert_within_its_error(result, 1 + 4 + np.trace(covariance))


def test_order_one():
    assert_within_its_error(estimate_distance([[0, 0, 0]], cost={"order": 1}), chi(3).mean())


def test_the_seed_fixes_the_estimate():
    x = np.random.default_rng(0).normal(size=(20, 2))
    assert (
        estimate_distance(x).values
        == estimate_distance(x).values
        != estimate_distance(x, seed=1).values
    )


def test_unsolvable_specs_are_refused():
    with pytest.raises(ambiset.SpecError, match=r"finite cost\.order"):
        estimate_distance(np.eye(2), cost={"order": "inf"})
    with pytest.raises(ambiset.SpecError, match="dimension 3, but the data has 2"):
        estimate_distance(np.eye(2), mean=[0, 0, 0])
