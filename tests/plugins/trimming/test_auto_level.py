import numpy as np
import pytest

import ambiset
from tests.plugins.trimming.support import (
    draw_linear_sample,
    fit_trimmed,
    get_slopes,
    load_public_table,
)
from tests.support import DATA, make_fit_spec


def fit_public_table(package, name, target, ambiguity="trimming"):
    spec = {"task": "fit", "loss": "squared", "data": {"target": target}, "ambiguity": ambiguity}
    return ambiset.run(spec, load_public_table(package, name)).values


def test_stackloss_outliers_are_trimmed():
    spec = make_fit_spec(DATA / "stackloss.csv", "stack_loss") | {"ambiguity": "trimming"}
    assert ambiset.run(spec).values["trimmed_rows"] == [1, 3, 4, 21]


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("hbk", "Y", list(range(1, 11))),
        ("wood", "y", [4, 6, 8, 19]),
        ("starsCYG", "log.light", [11, 20, 30, 34]),
    ],
)
def test_published_outliers_are_trimmed(name, target, expected):
    assert fit_public_table("robustbase", name, target)["trimmed_rows"] == expected


@pytest.mark.parametrize(
    ("package", "name", "target", "max_level"),
    [
        ("AER", "Affairs", "affairs", 0.02),
        ("modeldata", "concrete", "compressive_strength", 0.01),
        ("ggplot2", "diamonds", "price", 0.01),
    ],
)
def test_real_noise_is_kept(package, name, target, max_level):
    trimmed, plain = (fit_public_table(package, name, target, a) for a in ("trimming", None))
    assert trimmed["level"] < max_level
    assert trimmed["empirical_risk"] < 1.03 * plain["empirical_risk"]


@pytest.mark.parametrize("row_count", [200, 1000, 20_000])
def test_targets_moved_by_six_standard_deviations_are_trimmed(row_count):
    x, y = draw_linear_sample(row_count, 3, 0)
    y[: row_count // 10] += 6
    values = fit_trimmed(x, y, "auto").values
    assert values["level"] == pytest.approx(0.1, abs=0.006)
    assert np.mean(np.array(values["trimmed_rows"]) <= row_count // 10) > 0.95


@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_rounded_ratings_keep_their_slope(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    y = np.round(3 + 0.3 * x[:, 0] + noise * rng.normal(size=600))
    result = fit_trimmed(x, y, "auto")
    assert result.values["level"] < 0.01
    assert get_slopes(result) == pytest.approx(np.polyfit(x[:, 0], y, 1)[0], abs=0.02)


@pytest.mark.parametrize("kind", ["lognormal", "heteroscedastic", "zero_inflated", "rare_event"])
def test_nonnormal_noise_is_kept(kind):
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2000, 2)), rng.normal(size=2000)
    y = {
        "lognormal": x[:, 0] + np.exp(noise),
        "heteroscedastic": x[:, 0] + noise * np.exp(x[:, 0] / 2),
        "zero_inflated": np.exp(x[:, 0] / 3 + noise) * (rng.random(2000) < 0.3),
        "rare_event": 1.0 * (x[:, 0] + noise > 3),
    }[kind]
    assert fit_trimmed(x, y, "auto").values["level"] < 0.01


@pytest.mark.parametrize("outlier_count", [30, 120])
def test_a_sentinel_target_is_trimmed(outlier_count):
    x, y = draw_linear_sample(300, 2, 2)
    y[:outlier_count] = -999
    trimmed_rows = fit_trimmed(x, y, "auto").values["trimmed_rows"]
    assert trimmed_rows[:outlier_count] == list(range(1, outlier_count + 1))
    assert len(trimmed_rows) <= outlier_count + 1


def test_a_constant_target_is_not_trimmed():
    x, _ = draw_linear_sample(100, 2, 3)
    assert fit_trimmed(x, np.full(100, 7.0), "auto").values["level"] == 0


def test_clean_normal_data_keep_the_efficiency_of_least_squares():
    errors = np.zeros(2)
    for seed in range(40):
        x, y = draw_linear_sample(100, 2, seed)
        auto = fit_trimmed(x, y, "auto", solver={"type": "concentration", "starts": 30})
        plain = np.linalg.lstsq(np.column_stack([x, np.ones(100)]), y)[0][:2]
        errors += [np.sum((plain - 3) ** 2), np.sum((get_slopes(auto) - 3) ** 2)]
    assert errors[0] / errors[1] > 0.93


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("outlier_count", [0, 40])
def test_a_deviance_is_trimmed_by_its_tail(loss, outlier_count):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(500, 2))
    mean = np.exp(1 + x @ [0.5, -0.3])
    y = rng.poisson(mean).astype(float) if loss == "poisson" else rng.gamma(5, mean / 5)
    y[:outlier_count] += 20 * mean[:outlier_count]
    result = fit_trimmed(x, y, "auto", loss)
    assert result.values["level"] == pytest.approx(outlier_count / 500, abs=0.006)
    assert get_slopes(result) == pytest.approx([0.5, -0.3], abs=0.07)


def test_a_small_curved_table_is_not_halved():
    assert fit_public_table("lattice", "ethanol", "NOx")["level"] < 0.1
    assert fit_public_table("lattice", "ethanol", "E")["level"] < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_old_concrete_is_not_taken_for_bad_leverage(seed):
    table = np.loadtxt(DATA / "concrete.csv", delimiter=",", skiprows=1)
    table = table[np.random.default_rng(seed).permutation(len(table))]
    x, y = table[:, :-1], table[:, -1]
    fits = (fit_trimmed(x[:150], y[:150], level) for level in ("auto", 0))
    auto, plain = (np.mean((y - x @ get_slopes(f) - f.values["intercept"]) ** 2) for f in fits)
    assert auto < 1.1 * plain


def test_a_second_era_is_not_trimmed():
    table = load_public_table("HistData", "Wheat").dropna().to_numpy()
    assert fit_trimmed(table[:, :2], table[:, 2], "auto").values["level"] < 0.1


@pytest.mark.parametrize("error", ["none", "target", "features"])
def test_a_curve_is_kept_and_its_errors_are_trimmed(error):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=(300, 3)))
    y = 5 * np.log(x[:, 0]) + 0.3 * rng.normal(size=300)
    if error == "target":
        y[:30] += 40
    if error == "features":
        x[:30, 0] -= 30
    trimmed_rows = np.array(fit_trimmed(x, y, "auto").values["trimmed_rows"])
    assert np.sum(trimmed_rows > 30) <= 6
    assert error == "none" or np.sum(trimmed_rows <= 30) >= 27


def test_the_rounding_of_an_exact_relation_is_not_trimmed():
    x = np.random.default_rng(0).random((400, 2))
    total = x.sum(axis=1).round(3)
    assert fit_trimmed(x.round(3), total, "auto").values["level"] == 0


def test_a_small_table_keeps_its_breakdown_point():
    x, y = draw_linear_sample(60, 2, 5)
    y[:24] += 10
    assert fit_trimmed(x, y, "auto").values["trimmed_rows"] == list(range(1, 25))
