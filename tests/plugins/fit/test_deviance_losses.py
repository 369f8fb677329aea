"""Poisson and gamma fits against statsmodels and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics

import ambiset
from tests.plugins.fit.reference import get_coefficients

FAMILIES = {"poisson": sm.families.Poisson(), "gamma": sm.families.Gamma(sm.families.links.Log())}
pytestmark = pytest.mark.parametrize("loss", FAMILIES)


def make_table(loss, row_count=200):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=row_count), rng.normal(50, 10, row_count)
    exposure = rng.uniform(0.2, 3, row_count)
    mean = exposure * np.exp(0.5 * a - 0.03 * b + 2.5)
    y = rng.poisson(mean) if loss == "poisson" else rng.gamma(8, mean / 8)
    return {"a": a, "b": b, "years": exposure, "y": y.astype(float)}


def make_spec(loss, **entries):
    return {"task": "fit", "loss": loss, "data": {"target": "y", "exposure": "years"}, **entries}


def get_matrix(table):
    return np.column_stack([table["a"], table["b"], np.ones(len(table["y"]))])


def build_deviances(loss, y, score):
    if loss == "gamma":
        return 2 * (cp.multiply(y, cp.exp(-score)) - 1 - np.log(y) + score)
    return 2 * (cp.exp(score) - cp.multiply(y, score) + y * np.log(np.maximum(y, 1)) - y)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_fit_matches_statsmodels(loss, unit):
    table = make_table(loss)
    model = sm.GLM(table["y"], get_matrix(table), FAMILIES[loss], exposure=table["years"])
    expected = model.fit(tol=1e-14)
    result = ambiset.run(make_spec(loss), table | {"y": unit * table["y"]})
    shifted = expected.params + np.array([0, 0, np.log(unit)])
    assert get_coefficients(result) == pytest.approx(shifted, abs=1e-7)
    deviance = expected.deviance * (unit if loss == "poisson" else 1)
    assert result.values["objective"] == pytest.approx(deviance / 200, rel=1e-9, abs=0)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize(("norm", "dual_norm"), [(2, 2), ("inf", 1), (1, "inf")])
def test_order_inf_matches_cvxpy(loss, norm, dual_norm, solver):
    table, beta = make_table(loss, 60), cp.Variable(3)
    score, shift = get_matrix(table) @ beta + np.log(table["years"]), cp.Variable()
    worst = cp.maximum(*(build_deviances(loss, table["y"], score + s) for s in (shift, -shift)))
    constraints = [0.2 * cp.norm(beta[:2], dual_norm) <= shift]
    expected = cp.Problem(cp.Minimize(cp.mean(worst)), constraints).solve("CLARABEL")
    cost = {"order": "inf", "norm": norm, "scale": "none"}
    ball = {"type": "wasserstein", "radius": 0.2}
    result = ambiset.run(make_spec(loss, cost=cost, ambiguity=ball, solver=solver), table)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_reweighting_set_matches_cvxpy(loss):
    table, beta = make_table(loss, 60), cp.Variable(3)
    deviances = build_deviances(loss, table["y"], get_matrix(table) @ beta + np.log(table["years"]))
    expected = cp.Problem(cp.Minimize(cp.sum_largest(deviances, 15) / 15)).solve("CLARABEL")
    result = ambiset.run(make_spec(loss, ambiguity={"type": "cvar", "tail": 0.25}), table)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_trimming_discards_the_largest_deviances(loss):
    table = make_table(loss, 100)
    table["y"][:5] = 100 * (table["y"][:5] + 1)
    result = ambiset.run(make_spec(loss, ambiguity={"type": "trimming", "level": 0.05}), table)
    assert result.values["trimmed_rows"] == list(range(1, 6))
    clean = ambiset.run(make_spec(loss), {name: column[5:] for name, column in table.items()})
    assert get_coefficients(result) == pytest.approx(get_coefficients(clean), abs=1e-6)


def test_predictions_are_means_with_the_stored_exposure(loss, tmp_path):
    table = make_table(loss)
    beta = get_coefficients(ambiset.run(make_spec(loss), table, out=tmp_path))
    result = ambiset.run({"task": {"type": "predict", "model": tmp_path}}, table)
    expected = table["years"] * np.exp(get_matrix(table) @ beta)
    np.testing.assert_allclose(result.tables["predictions"]["prediction"], expected)
    compute_deviance = getattr(metrics, f"mean_{loss}_deviance")
    assert result.values["mean_loss"] == pytest.approx(compute_deviance(table["y"], expected))
    null = sm.GLM(table["y"], np.ones(200), FAMILIES[loss], exposure=table["years"]).fit()
    assert result.values["constant"]["mean_loss"] == pytest.approx(null.deviance / 200)
    with pytest.raises(ambiset.SpecError, match="link function"):
        ambiset.run({"task": {"type": "predict", "model": tmp_path}, "loss": "squared"}, table)


def test_finite_order_is_refused_with_the_alternatives(loss):
    with pytest.raises(ambiset.SpecError, match=r"infinite.*order.*inf.*trimming.*chi_square"):
        ambiset.run(make_spec(loss, ambiguity="wasserstein"), make_table(loss))


def test_invalid_target_and_exposure_are_named(loss):
    table = make_table(loss)
    table["y"][6] = -1
    with pytest.raises(ambiset.DataError, match=r"row 7, column 'y': expected a target >.*got -1"):
        ambiset.run(make_spec(loss), table)
    with pytest.raises(ambiset.SpecError, match=r"data\.exposure: needs a loss with a log link"):
        ambiset.run(make_spec("squared"), table)
