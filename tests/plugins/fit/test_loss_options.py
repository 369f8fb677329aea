"""Loss options that are resolved from the data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize

import ambiset
from tests.plugins.fit.reference import get_coefficients
from tests.support import DATA

FIT = {"task": "fit", "loss": "huber"}


def make_regression(row_count=2000, noise=100.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 3))
    return x, x @ [900.0, -400.0, 0.0] + noise * rng.normal(size=row_count)


def get_threshold(result):
    return result.values["model"]["loss"]["threshold"]


@pytest.mark.parametrize("outlier_shift", [0, 1e3, 1e12])
def test_huber_threshold_matches_statsmodels_robust_scale(outlier_shift):
    x, y = make_regression()
    y[:100] += outlier_shift
    expected = sm.RLM(y, sm.add_constant(x, prepend=False)).fit(maxiter=200, conv="coefs")
    result = ambiset.run(FIT, (x, y))
    assert get_threshold(result) == pytest.approx(1.345 * expected.scale, rel=5e-3)
    assert get_coefficients(result) == pytest.approx(expected.params, abs=0.05)
    assert result.spec["loss"]["threshold"] == "auto"


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
@pytest.mark.parametrize("unit", [1e-6, 145, 1e9])
def test_default_fit_is_equivariant_in_the_target(loss, unit):
    x, y = make_regression(200)
    spec = FIT | {"loss": loss, "ambiguity": {"type": "wasserstein", "radius": 0.05}}
    expected = get_coefficients(ambiset.run(spec, (x, y)))
    assert get_coefficients(ambiset.run(spec, (x, unit * y))) / unit == pytest.approx(
        expected, abs=0.1
    )


def test_threshold_is_resolved_in_confidence_region():
    x, y = make_regression(300)
    threshold = get_threshold(ambiset.run(FIT, (x, y)))
    default, explicit = (
        ambiset.run({"task": "confidence_region", "loss": loss}, (x, y)).values["intervals"]
        for loss in ("huber", {"type": "huber", "threshold": threshold})
    )
    assert default == explicit


def test_predict_uses_the_stored_threshold(tmp_path):
    x, y = make_regression(300)
    fit = ambiset.run(FIT, (x, y), out=tmp_path)
    scored = ambiset.run({"task": {"type": "predict", "model": tmp_path}}, (x[:9], y[:9]))
    expected = fit.tables["rows"]["loss"][:9].mean()
    assert scored.values["mean_loss"] == pytest.approx(expected)


def test_mostly_tied_targets_keep_a_nonzero_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    y = np.maximum(np.round(x[:, 0] + rng.normal(size=600) - 0.5), 0)
    assert (y == 0).mean() > 0.7
    assert get_coefficients(ambiset.run(FIT, (x, y)))[0] > 0.2


def test_exact_line_with_an_outlier_is_recovered():
    x = np.arange(20.0)[:, None]
    y = 2 * x[:, 0] + 50 * (x[:, 0] == 7)
    assert get_coefficients(ambiset.run(FIT, (x, y))) == pytest.approx([2, 0], abs=1e-3)


@pytest.mark.parametrize("unit", [145, 1e4, 1e8])
def test_threshold_far_below_the_noise_is_solved(unit):
    table = pd.read_csv(DATA / "concrete.csv")
    y = unit * table.pop("compressive_strength").to_numpy()
    x = sm.add_constant(((table - table.mean()) / table.std()).to_numpy())
    result = ambiset.run(FIT | {"loss": {"type": "huber", "threshold": 1}}, (table, y))

    def compute_risk(beta):
        size = np.abs(y - unit * x @ beta)
        return np.where(size < 1, size**2 / 2, size - 0.5).mean() / unit

    start = sm.QuantReg(y / unit, x).fit().params
    expected = unit * minimize(compute_risk, start).fun
    assert result.values["objective"] == pytest.approx(expected, rel=2e-6)
