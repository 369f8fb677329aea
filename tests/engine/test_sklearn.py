import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ambiset
from ambiset.sklearn import RobustClassifier, RobustRegressor


@parametrize_with_checks([RobustRegressor(), RobustRegressor(missing="impute"), RobustClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_estimator_gives_the_specs_answer_with_columns_by_name():
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    parts = {
        "loss": "huber",
        "cost": {"fixed": ["sex"]},
        "ambiguity": {"type": "wasserstein", "radius": 0.1},
    }
    values = ambiset.run({"task": "fit", **parts}, (x, y)).values
    np.testing.assert_allclose(
        RobustRegressor(**parts).fit(x, y).coef_, list(values["coefficients"].values()), rtol=1e-6
    )


def test_no_ambiguity_is_least_squares():
    x, y = load_diabetes(return_X_y=True)
    weights = np.random.default_rng(0).random(len(y))
    model, expected = (
        m.fit(x, y, sample_weight=weights)
        for m in (RobustRegressor(ambiguity=None), LinearRegression())
    )
    np.testing.assert_allclose(model.predict(x), expected.predict(x))


def test_a_grid_search_reaches_inside_a_component():
    x, y = load_iris(return_X_y=True)
    grid = {
        "robustclassifier__ambiguity__radius": [5.0, 0.02],
        "robustclassifier__loss": ["logistic", "hinge"],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), RobustClassifier()), grid, cv=3).fit(x, y)
    assert search.best_params_["robustclassifier__ambiguity__radius"] == 0.02
    assert search.best_score_ > 0.9
    assert not hasattr(RobustClassifier("hinge"), "predict_proba")


def test_trimming_shows_which_rows_were_kept():
    x = pd.DataFrame({"y": np.arange(20.0)})
    model = RobustRegressor(ambiguity="trimming").fit(x, 2 * x.y + 50 * (x.y == 7))
    assert model.coef_ == pytest.approx([2])
    assert np.flatnonzero(model.kept_ == 0).tolist() == [7]


def test_a_loss_of_the_other_kind_is_refused():
    with pytest.raises(ambiset.SpecError, match="RobustClassifier"):
        RobustRegressor("hinge").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("class_count", [2, 3])
def test_multinomial_probabilities_match_logistic_regression(class_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3))
    y = np.array(["c", "a", "b"])[(x + rng.gumbel(size=x.shape))[:, :class_count].argmax(axis=1)]
    model = RobustClassifier("multinomial", ambiguity=None).fit(x, y)
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x), expected.predict_proba(x), atol=1e-7)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert (model.predict(x) == expected.predict(x)).all()


def test_poisson_regressor_predicts_means():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(x, y)
    model = RobustRegressor("poisson", ambiguity=None).fit(sparse.csr_array(x), y)
    np.testing.assert_allclose(model.predict(sparse.csr_array(x)), expected.predict(x), rtol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_text_columns_become_indicators(convert):
    rng = np.random.default_rng(0)
    columns = {"size": rng.normal(size=40), "shop": rng.choice(["a", "b", "c"], 40).tolist()}
    frame, y = convert(columns), rng.normal(size=40)
    indicators = pd.get_dummies(pd.DataFrame(columns), drop_first=True, dtype=float)
    expected = LinearRegression().fit(indicators, y)
    model = RobustRegressor(ambiguity=None).fit(frame, y)
    assert list(model.feature_names_out_) == ["size", "shop=b", "shop=c"]
    np.testing.assert_allclose(model.predict(frame[:1]), expected.predict(indicators[:1]))
    with pytest.raises(ambiset.DataError, match="'d'"):
        model.predict(convert({"size": [0.0], "shop": ["d"]}))


def make_incomplete_data(has_text):
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.03)
    return x.assign(ward=np.resize(["a", "b", None], len(x))) if has_text else x, y


@pytest.mark.parametrize("has_text", [False, True])
def test_imputation_predicts_as_the_tasks_do(has_text):
    x, y = make_incomplete_data(has_text)
    spec = {"task": "fit", "loss": "squared", "ambiguity": "wasserstein"}
    model = ambiset.run(spec | {"data": {"missing": "impute"}}, (x[:300], y[:300]))
    expected = ambiset.run({"task": {"type": "predict", "model": model}}, x[300:])
    actual = RobustRegressor(missing="impute").fit(x[:300], y[:300]).predict(x[300:])
    np.testing.assert_allclose(actual, expected.tables["predictions"]["prediction"])


def test_imputation_takes_arrays_and_several_classes():
    x, y = load_iris(return_X_y=True)
    x[::7, 0] = np.nan
    assert RobustClassifier(missing="impute").fit(x, y).score(x, y) > 0.9


def test_dropped_rows_are_not_kept_and_cannot_be_predicted():
    x, y = make_incomplete_data(has_text=False)
    is_complete = x.notna().all(axis=1)
    model = RobustRegressor(missing="drop").fit(x, y)
    assert model.kept_.tolist() == is_complete.tolist()
    np.testing.assert_allclose(model.coef_, RobustRegressor().fit(x.dropna(), y[is_complete]).coef_)
    with pytest.raises(ambiset.DataError, match="missing"):
        model.predict(x)
