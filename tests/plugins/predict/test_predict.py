import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import ambiset
from tests.support import DATA, SPECS

PENGUINS = pd.read_csv(DATA / "penguins.csv").dropna()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    values = ambiset.run(SPECS / "fit_logistic.yaml", out=directory).values
    return values, {"task": {"type": "predict", "model": directory / "result.json"}}


def test_predictions_and_scores_match_a_direct_calculation(fitted):
    values, spec = fitted
    columns = pd.get_dummies(PENGUINS, prefix_sep="=")[list(values["coefficients"])].astype(float)
    probability = 1 / (
        1 + np.exp(-(columns @ pd.Series(values["coefficients"]) + values["intercept"]))
    )
    result, is_male = ambiset.run(spec, PENGUINS[PENGUINS.columns[::-1]]), PENGUINS.sex == "male"
    table = result.tables["predictions"]
    np.testing.assert_allclose(table["probability"], probability, rtol=1e-9)
    assert table["prediction"].to_list() == list(np.where(probability > 0.5, "male", "female"))
    expected = {
        "mean_loss": metrics.log_loss(is_male, probability),
        "accuracy": metrics.accuracy_score(is_male, probability > 0.5),
        "precision": metrics.precision_score(is_male, probability > 0.5),
        "recall": metrics.recall_score(is_male, probability > 0.5),
        "auc": metrics.roc_auc_score(is_male, probability),
    }
    assert {name: result.values[name] for name in expected} == pytest.approx(expected)


def test_new_data_may_have_one_class_one_level_or_no_target(fitted):
    spec = fitted[1]
    whole = ambiset.run(spec, PENGUINS).tables["predictions"]["score"].to_numpy()
    some = ((PENGUINS.sex == "female") & (PENGUINS.species == "Gentoo")).to_numpy()
    for data in (
        PENGUINS[some],
        PENGUINS[some].drop(columns="sex"),
        PENGUINS[some].assign(sex=None),
    ):
        np.testing.assert_allclose(
            ambiset.run(spec, data).tables["predictions"]["score"], whole[some]
        )
    assert ambiset.run(spec, PENGUINS[some]).values["auc"] is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PENGUINS.assign(island="Anvers"), "row 1, column 'island': the model never saw 'Anvers'"),
        (PENGUINS.assign(sex="m"), "column 'sex': the model never saw 'm'"),
        (PENGUINS.drop(columns="body_mass_g"), "no column 'body_mass_g'"),
    ],
)
def test_new_data_that_differs_is_named(fitted, data, message):
    with pytest.raises(ambiset.DataError, match=message):
        ambiset.run(fitted[1], data)


def test_given_coefficients_predict_and_must_cover_the_features():
    task = {"type": "predict", "coefficients": {"a": 2}, "intercept": 1}
    spec = {"task": task, "loss": "absolute", "data": {"target": "y"}}
    result = ambiset.run(spec, {"a": [0, 1, 2], "y": [1, 3, 8]})
    assert result.tables["predictions"]["prediction"].to_list() == [1, 3, 5]
    assert [result.values[key] for key in ("mean_loss", "rmse", "r2")] == pytest.approx(
        [1, 3**0.5, 1 - 9 / 26]
    )
    with pytest.raises(ambiset.SpecError, match="no number for 'b'"):
        ambiset.run(spec, {"a": [0], "b": [1], "y": [1]})


def test_threshold_applies_to_the_probability(fitted):
    spec = {"task": fitted[1]["task"] | {"threshold": 0.9}}
    result = ambiset.run(spec, PENGUINS)
    table, is_male = result.tables["predictions"], PENGUINS.sex == "male"
    is_predicted = table["probability"].to_numpy() > 0.9
    assert ((table["prediction"] == "male").to_numpy() == is_predicted).all()
    assert result.values["recall"] == pytest.approx(metrics.recall_score(is_male, is_predicted))
    assert result.values["recall"] < ambiset.run(fitted[1], PENGUINS).values["recall"]
    with pytest.raises(ambiset.SpecError, match="between 0 and 1, got 2"):
        ambiset.run({"task": fitted[1]["task"] | {"threshold": 2}}, PENGUINS)


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        ("squared", [1, 2, 9], {"mean_loss": 38 / 3, "r2": 0}),
        ("absolute", [1, 2, 9], {"mean_loss": 8 / 3, "mae": 8 / 3}),
        ("logistic", [0, 1, 1], {"mean_loss": np.log(27 / 4) / 3, "accuracy": 2 / 3, "auc": 0.5}),
        ("hinge", [0, 0, 1], {"mean_loss": 2 / 3, "accuracy": 2 / 3}),
        ("zero_one", [0, 0, 1], {"mean_loss": 1 / 3, "accuracy": 2 / 3}),
    ],
)
def test_constant_prediction_minimizes_the_loss(loss, y, expected):
    task = {"type": "predict", "coefficients": {"x0": 2}}
    result = ambiset.run({"task": task, "loss": loss}, (np.arange(3.0), np.array(y)))
    constant = result.values["constant"]
    assert {key: constant[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert "for a constant prediction" in result.headline
