import math

import numpy as np
import pytest
from scipy import integrate, stats

import ambiset
from tests.plugins.inference.support import make_linear_data, name_slopes


def run_bounds(table, loss="logistic", **options):
    task = {"type": "risk_bound", "coefficients": name_slopes([0.5, 0.5]), **options}
    return ambiset.run({"task": task, "loss": loss, "cost": {"scale": "none"}}, data=table)


def test_a_classifiers_bounds_are_their_formulas():
    x, y = make_linear_data(2000, classes=True)
    errors = int((y * x.sum(axis=1) <= 0).sum())
    actual = run_bounds((x, y), level=0.1).values["bounds"]
    interval = stats.binomtest(errors, 2000, alternative="less").proportion_ci(0.95)
    assert actual["holdout"]["value"] == pytest.approx(interval.high)
    vc = errors / 2000 + 2 * math.sqrt((3 * math.log(2001) + math.log(2)) / 2000)
    vc += math.sqrt(math.log(20) / 4000)
    assert actual["vc"]["value"] == pytest.approx(vc)
    assert actual["vc_trimmed"]["value"] == pytest.approx((vc - 0.1) / 0.9)
    assert not actual["vc"]["vacuous"]


def test_a_vacuous_bound_says_so():
    result = run_bounds(make_linear_data(20, classes=True))
    assert result.values["bounds"]["vc"]["vacuous"]
    assert "Vacuous" in str(result)
    assert (
        "loss_bound"
        in run_bounds(make_linear_data(), "squared").values["bounds"]["holdout"]["assumptions"][1]
    )


def test_the_bernstein_bound_covers_and_is_tight():
    rng, actual = np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=(500, 2))
        table = x, x.sum(axis=1) / 2 + rng.uniform(-1, 1, 500)
        actual.append(
            run_bounds(table, "absolute", loss_bound=1).values["bounds"]["holdout"]["value"]
        )
    assert np.mean(np.array(actual) >= 0.5) >= 0.95
    assert np.mean(actual) < 0.56


def test_excess_risk_is_the_theorems_formula():
    limits = {"feature_bound": 5, "coefficient_bound": 1, "radius": 0.5}
    actual = run_bounds(make_linear_data(100, classes=True), "hinge", **limits).values["bounds"][
        "excess_risk"
    ]
    entropy = integrate.quad(lambda s: math.sqrt(3 * math.log(1 + 12 / s)), 0, 6)[0]
    expected = 48 * entropy + 48 * 10**2 / 0.5 + 3 * 7 / math.sqrt(2) * math.log(40)
    assert actual["value"] == pytest.approx(expected / 10, rel=1e-5)
    assert actual["vacuous"]


def test_generalization_is_the_worst_case_at_the_theorems_radius():
    constants = {"tail_bound": 2, "c0": 1, "c1": 4, "diameter": 3, "least_norm": 1}
    values = run_bounds(make_linear_data(400), "absolute", generalization=constants).values
    radius = 6 / 20 * (4 + math.sqrt(3 * math.log(20) / 4))
    expected = values["empirical_risk"] + radius * math.sqrt(1.5)
    assert values["bounds"]["generalization"]["value"] == pytest.approx(expected)
    assert run_bounds(make_linear_data(30), "absolute", generalization=constants).values["bounds"][
        "generalization"
    ]["vacuous"]


def test_constants_that_the_data_contradict_are_refused():
    with pytest.raises(ambiset.DataError, match=r"row \d+: the loss"):
        run_bounds(make_linear_data(), "squared", loss_bound=1)
    with pytest.raises(ambiset.DataError, match="feature_bound"):
        run_bounds(make_linear_data(classes=True), feature_bound=1, coefficient_bound=1, radius=0.1)
    with pytest.raises(ambiset.SpecError, match="coefficient_bound"):
        run_bounds(make_linear_data(classes=True), feature_bound=9)


def test_training_rows_are_not_taken_for_fresh_ones(tmp_path):
    ambiset.run(
        {"task": "fit", "loss": "logistic"},
        data=make_linear_data(classes=True),
        out=tmp_path / "fit",
    )
    spec = {"task": {"type": "risk_bound", "model": str(tmp_path / "fit" / "result.json")}}
    for seed in (0, 1):
        result = ambiset.run(spec, data=make_linear_data(classes=True, seed=seed))
        assert result.values["bounds"]["holdout"]["applies"] == (seed == 1)
        assert ("holdout" in result.headline) == (seed == 1)
