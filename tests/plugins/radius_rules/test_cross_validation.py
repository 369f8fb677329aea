import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from ambiset_plugins.statistics.resampling import ObservationCounts
from tests.plugins.inference.support import fit_over_ball, make_columns, make_linear_data


@pytest.mark.parametrize("rule", ["cross_validation", "auto"])
def test_a_moving_target_gives_the_same_order_in_any_unit(rule):
    demand, loss = np.random.default_rng(0).gamma(4, 25, 20), {"type": "quantile", "level": 0.9}
    keys = {"cost": {"label": 1, "scale": "none"}, "data": {"target": "y", "features": []}}
    units, hundreds = (fit_over_ball({"y": demand / u}, loss, rule, **keys) for u in (1, 100))
    assert units["radius"] > 0
    assert units["radius"] == pytest.approx(100 * hundreds["radius"])
    assert units["intercept"] == pytest.approx(100 * hundreds["intercept"], rel=1e-4)


def test_a_cvar_radius_is_stable_from_month_to_month():
    rng = np.random.default_rng(0)
    market, noise = rng.standard_t(4, (294, 1)), rng.standard_t(4, (294, 20))
    returns = 5e-4 + 0.007 * market * rng.uniform(0.5, 1.5, 20) + 0.01 * noise
    spec = {"task": {"type": "portfolio", "risk": "cvar"}, "ambiguity": "wasserstein"}
    results = [
        ambiset.run(spec | {"data": {"time": "day"}}, data=make_columns(window, day=np.arange(252)))
        for window in (returns[start : start + 252] for start in (0, 21, 42))
    ]
    radii = [result.values["radius"] for result in results]
    assert max(radii) < 2 * min(radii) < 0.004
    assert results[0].guarantee == "exact"


def test_a_radius_from_random_folds_is_not_exact():
    spec = {"task": "fit", "loss": "squared", "ambiguity": {"type": "wasserstein"}}
    assert ambiset.run(spec, data=make_linear_data()).guarantee == "exact"
    spec["ambiguity"]["radius"] = "cross_validation"
    assert ambiset.run(spec, data=make_linear_data()).guarantee == "estimate"


def test_equally_good_radii_give_the_smallest():
    rule = {"type": "cross_validation", "radii": [1e-4, 1e-3, 3e-3]}
    assert fit_over_ball(make_linear_data(100, [0.2] * 5), radius=rule)["radius"] == 1e-4


@settings(max_examples=4)
@given(st.integers(0, 99))
def test_the_radius_ignores_units_and_order(seed):
    x, y = make_linear_data(40, [0.3] * 12, seed)
    rows = np.random.default_rng(seed).permutation(40)
    moved = (x * np.geomspace(1e-4, 1e4, 12))[rows, ::-1], 1e3 * y[rows]
    first, second = (fit_over_ball(table, radius="cross_validation") for table in ((x, y), moved))
    assert second["radius"] == pytest.approx(first["radius"])


def test_folds_keep_clusters_whole():
    rows, clusters = ObservationCounts.in_order(np.full(30, 1 / 30), None), np.arange(30) % 7
    splits = list(rows.split_clusters(3, clusters, np.random.default_rng(0)))
    assert sorted(np.concatenate([held_out[0] for _, held_out in splits])) == list(range(30))
    assert not any(set(clusters[train[0]]) & set(clusters[test[0]]) for train, test in splits)


def test_a_quantile_profile_meets_the_closed_form():
    """Σ = I/4 and A = (1/4 + f(0)²‖θ‖²)·I, for the median under standard normal noise."""
    radius = fit_over_ball(make_linear_data(8000), "quantile", "profile")["radius"]
    assert 8000 * radius**2 == pytest.approx(5.991 / (1 + 1 / np.pi), rel=0.06)


def test_reweighting_radius_skips_folds_with_separable_classes():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=90), "y": list("abc") * 30, "rare": np.arange(90) < 3}
    spec = {"task": "fit", "data": {"target": "y"}, "loss": "multinomial"}
    values = ambiset.run(spec | {"ambiguity": "chi_square"}, table).values
    assert values["radius"] > 0 and values["objective"] >= values["empirical_risk"]
