"""Imputation and transforms, through a fit, a stored model and a prediction."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import ambiset
from ambiset.data.inputs import Inputs
from ambiset.result.serialization import to_json
from ambiset.testing import ConformanceError, check_transform
from tests.support import load_sample, make_registry

TRANSFORMS = ambiset.load_registry().of_kind(ambiset.Transform)
ALL_TRANSFORMS = ["rare_levels", "log", "interactions", "spline", "calendar", "kernel"]


def make_frame(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.lognormal(size=row_count), "b": rng.normal(size=row_count)})
    return frame.assign(y=np.exp(np.sin(2 * frame.b) + 0.1 * rng.normal(size=row_count)))


def make_mixed_frame(row_count=120, seed=0):
    frame, rng = make_frame(row_count, seed), np.random.default_rng(seed + 1)
    frame["k"] = [f"k{code}" for code in rng.geometric(0.3, row_count)]
    frame["day"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        rng.integers(0, 700, row_count), "D"
    )
    return frame.mask((rng.random(frame.shape) < 0.1) & (frame.columns != "y"))


def make_spec(transforms=None, **keys):
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y", **keys}}
    return spec | ({"transforms": transforms} if transforms else {})


@pytest.fixture
def fit_and_predict(tmp_path):
    def run(spec, training, new, **keys):
        (tmp_path / "model.json").write_text(to_json(ambiset.run(spec, training).to_dict()))
        task = {"type": "predict", "model": tmp_path / "model.json"}
        result = ambiset.run({"task": task, "data": keys}, new)
        return result.tables["predictions"]["prediction"].to_numpy()

    return run


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_built_in_transform_conforms(transform):
    check_transform(transform)


def test_impute_fills_median_and_adds_indicator():
    data = {"a": [1, None, 3, 20, 99], "b": [1, 2, 3, 5, 7], "k": ["u", "v", None, "u", "w"]}
    sample = load_sample(make_spec(missing="impute"), data | {"y": [1, 2, 3, 4, None]})
    assert sample.features == ("a", "a=missing", "b", "k=v", "k=missing")
    assert sample.x.tolist() == [
        [1, 0, 1, 0, 0],
        [3, 1, 2, 1, 0],
        [3, 0, 3, 0, 1],
        [20, 0, 5, 0, 0],
    ]
    assert sample.rows_dropped == 1


def test_imputing_model_scores_every_row(fit_and_predict):
    training = {"a": [1, 2, 6, 2], "k": list("uuuv"), "empty": [None] * 4, "y": [1, 2, 6, 10]}
    new = {"a": [None, 4], "k": ["u", None]}
    spec = make_spec(missing="impute")
    assert fit_and_predict(spec, training, new) == pytest.approx([2, 4 + 8 / 4])
    assert fit_and_predict(spec, training, new | {"a": [1, 4]}, missing="drop") == pytest.approx(
        [1]
    )


@pytest.mark.parametrize(
    ("new", "keys", "message"),
    [
        ({"a": [1, None], "k": ["u", "v"]}, {}, "row 2.*fit the model with `missing: impute`"),
        ({"a": [1, None], "k": ["u", "v"]}, {"missing": "impute"}, "row 2.*fit the model with"),
        ({"a": [1, 2], "k": ["u", "z"]}, {}, "row 2.*never saw 'z'.*rare_levels"),
    ],
)
def test_prediction_error_names_remedy(fit_and_predict, new, keys, message):
    training = {"a": [1, 2, 6, 2], "k": list("uuuv"), "y": [1, 2, 6, 10]}
    with pytest.raises(ambiset.DataError, match=message):
        fit_and_predict(make_spec(), training, new, **keys)


@pytest.mark.parametrize(("rare", "expected"), [("wxyz", [1, 9, 9]), ("", [1, 2, 2])])
def test_unseen_level_is_pooled_or_average(fit_and_predict, rare, expected):
    training = {"k": list("uuuvvv" + rare), "y": [1, 1, 1, 3, 3, 3] + [9] * len(rare)}
    spec = make_spec([{"type": "rare_levels", "min_count": 3}])
    assert fit_and_predict(spec, training, {"k": ["u", "w", "new"]}) == pytest.approx(expected)


def test_rare_levels_keeps_levels_that_differ_in_case():
    data = {"k": list("aaAAb"), "y": range(5)}
    sample = load_sample(make_spec([{"type": "rare_levels", "min_count": 1}]), data)
    assert sample.features == ("k=a", "k=b")


def test_column_and_level_named_inf_survive_storage(fit_and_predict):
    data = {"k": ["inf", "a", "inf", "a"], "inf": [1, 2, 4, 5], "y": [2, 2, 5, 5]}
    assert fit_and_predict(make_spec(missing="impute"), data, data) == pytest.approx(data["y"])


def test_rare_levels_takes_few_numbers_beside_a_word_as_text():
    data = {"grade": ["9", "10", "other"] * 5, "y": range(15)}
    assert load_sample(make_spec(["rare_levels"]), data).features == ("grade=9", "grade=other")
    with pytest.raises(ambiset.DataError, match="'other' is not a number"):
        load_sample(make_spec(), data)


def test_spline_matches_scikit_learn(fit_and_predict):
    training, new = make_frame(), 3 * make_frame(seed=1)
    knots = np.quantile(training[["a", "b"]], np.linspace(0, 1, 5), axis=0, method="inverted_cdf")
    basis = SplineTransformer(knots=knots, include_bias=False).fit(training[["a", "b"]])
    reference = LinearRegression().fit(basis.transform(training[["a", "b"]]), training.y)
    expected = reference.predict(basis.transform(new[["a", "b"]]))
    assert fit_and_predict(make_spec(["spline"]), training, new) == pytest.approx(
        expected, abs=1e-6
    )


def test_spline_of_few_values_fits_each_value(fit_and_predict):
    data = {"a": [0, 0, 0, 0, 1, 5], "flag": [0, 1, 0, 1, 0, 0], "y": [1, 2, 1, 2, 7, 3]}
    assert load_sample(make_spec(["spline"]), data).features == ("a[1]", "a[2]", "flag")
    assert fit_and_predict(make_spec(["spline"]), data, data) == pytest.approx(data["y"])


def test_interactions_match_scikit_learn(fit_and_predict):
    training, new = make_frame(), make_frame(seed=1)
    expand = PolynomialFeatures(interaction_only=True).fit_transform
    reference = LinearRegression().fit(expand(training[["a", "b"]]), training.y)
    expected = reference.predict(expand(new[["a", "b"]]))
    assert fit_and_predict(make_spec(["interactions"]), training, new) == pytest.approx(expected)


def test_interaction_with_text_gives_slope_for_each_level(fit_and_predict):
    training = {"a": [0, 1, 0, 1], "k": list("uuvv"), "y": [0, 2, 1, -2]}
    spec = make_spec([{"type": "interactions", "columns": ["a", "k"]}])
    assert fit_and_predict(spec, training, {"a": [3], "k": ["v"]}) == pytest.approx([-8])


def test_kernel_features_reproduce_kernel():
    frame = make_frame(40)
    features = load_sample(make_spec([{"type": "kernel", "gamma": 0.7}]), frame).x[:, 2:]
    x = frame[["a", "b"]].to_numpy()
    expected = rbf_kernel(x / x.std(axis=0), gamma=0.7)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-5)


def test_log_of_target_predicts_in_its_units(tmp_path):
    training = {"a": [1, 2, 4, 8], "y": [3, 12, 48, 192]}
    fit = ambiset.run(make_spec([{"type": "log", "columns": ["a", "y"]}]), training, out=tmp_path)
    assert fit.values["coefficients"] == pytest.approx({"log(a)": 2})
    new = {"a": [3, 10, 1], "y": [27 + 2, None, 3 - 2]}
    result = ambiset.run({"task": {"type": "predict", "model": tmp_path}}, new)
    assert result.tables["predictions"]["prediction"].to_list() == pytest.approx([27, 300, 3])
    assert result.values["rmse"] == pytest.approx(2)


def test_log_domain(fit_and_predict):
    data = {"a": [1, 2, 4], "b": [0, 5, 9], "y": [0, 1, 2]}
    assert load_sample(make_spec(["log"]), data).features == ("log(a)", "b")
    assert fit_and_predict(make_spec(["log"]), data, {"a": [0], "b": [0]}) == pytest.approx(
        [0], abs=1e-9
    )
    with pytest.raises(ambiset.DataError, match=r"row 1, column 'b'.*for 0.*`offset`"):
        load_sample(make_spec([{"type": "log", "columns": "b"}]), data)


@pytest.mark.parametrize("keys", [{}, {"time": "t"}])
def test_calendar_matches_pandas(keys):
    times = pd.date_range("1969-11-30", periods=60, freq="251h", tz="Asia/Tokyo")
    parts = ["year", "quarter", "month", "day", "weekday", "hour"]
    spec = make_spec([{"type": "calendar", "parts": parts}], **keys)
    sample = load_sample(spec, pd.DataFrame({"t": times, "y": range(60)}))
    expected = {
        "t.year": times.year,
        "t.quarter=Q3": times.quarter == 3,
        "t.month=Dec": times.month == 12,
        "t.day": times.day,
        "t.weekday=Sun": times.day_of_week == 6,
        "t.hour=11": times.hour == 11,
    }
    for feature, values in expected.items():
        np.testing.assert_array_equal(sample.x[:, sample.features.index(feature)], values)


def test_calendar_averages_unseen_month(fit_and_predict):
    training = {"t": ["2024-01-01", "2024-02-01"], "y": [1, 3]}
    new = {"t": ["2024-02-20", "2025-07-04"]}
    assert fit_and_predict(make_spec(["calendar"]), training, new) == pytest.approx([3, 2])
    with pytest.raises(ambiset.DataError, match=r"is a date.*`calendar`"):
        load_sample(make_spec(), training)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"type": "spline", "columns": "aa"}, "did you mean 'a'"),
        ({"type": "spline", "columns": "k"}, "takes numbers, not text"),
        ({"type": "spline", "columns": "y"}, "cannot transform the target"),
    ],
)
def test_invalid_columns_raise(transform, message):
    with pytest.raises(ambiset.SpecError, match=rf"transforms\.1\.columns: .*{message}"):
        load_sample(make_spec(["calendar", transform], missing="impute"), make_mixed_frame())


def test_source_column_names_its_features():
    sample = load_sample(make_spec(["spline"]), make_frame())
    assert sample.positions("b", "cost.fixed") == list(range(6, 12))


def test_stored_model_reproduces_training_risk(fit_and_predict):
    frame = make_mixed_frame()
    spec = make_spec(ALL_TRANSFORMS, missing="impute") | {
        "ambiguity": {"type": "wasserstein", "radius": 0.1}
    }
    risk = np.mean((fit_and_predict(spec, frame, frame) - frame.y) ** 2)
    assert risk == pytest.approx(ambiset.run(spec, frame).values["empirical_risk"])


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([1e-6, 1e6]))
def test_objective_ignores_units_and_order(seed, factor):
    frame = make_mixed_frame(seed=seed)
    changed = frame.assign(a=frame.a * factor, b=frame.b * factor).iloc[::-1, ::-1]
    spec = make_spec(["log", "kernel", "rare_levels", "calendar"], missing="impute")
    spec |= {"ambiguity": {"type": "wasserstein", "radius": 0.1}}
    for transforms in (spec["transforms"], ["interactions", "spline", "rare_levels", "calendar"]):
        expected, actual = (
            ambiset.run(spec | {"transforms": transforms}, f).values["objective"]
            for f in (frame, changed)
        )
        assert actual == pytest.approx(expected, rel=1e-5)


def test_counts_match_repeated_rows():
    frame = make_mixed_frame().assign(n=np.arange(120) % 3 + 1)
    counted = load_sample(make_spec(ALL_TRANSFORMS, missing="impute", counts="n"), frame)
    repeated = load_sample(
        make_spec(ALL_TRANSFORMS, missing="impute", exclude="n"),
        frame.loc[frame.index.repeat(frame.n)],
    )
    np.testing.assert_allclose(np.repeat(counted.x, frame.n, axis=0), repeated.x, atol=1e-6)


def test_held_out_rows_cannot_change_training_split():
    frame, held_out = make_mixed_frame(), np.arange(0, 120, 4)
    changed = frame.copy()
    changed.loc[held_out, ["a", "b", "k", "y"]] = [-1e6, np.nan, "unseen", 1e6]
    changed.loc[held_out, "day"] = pd.Timestamp("1990-01-01 05:00")
    spec = ambiset.Spec.model_validate(make_spec(ALL_TRANSFORMS, missing="impute"))
    (expected, _), (actual, changed_held_out) = (
        Inputs({"data": data})
        .load(spec.data, None, spec.task.needs(spec), spec.transforms)
        .split(np.delete(np.arange(120), held_out), held_out)
        for data in (frame, changed)
    )
    assert actual.encoding.to_dict() == expected.encoding.to_dict()
    np.testing.assert_array_equal(actual.x, expected.x)
    assert np.isfinite(changed_held_out.x).all()


def test_report_draws_curve_of_each_column():
    from matplotlib.figure import Figure

    result = ambiset.run(make_spec(["spline", {"type": "log", "columns": "y"}]), make_frame())
    curves = [figure for figure in result.figures if figure.title.startswith("Fitted curve")]
    assert len(curves) == 2
    curves[1].draw(axes := Figure().subplots())
    b, predictions = axes.lines[0].get_data()
    is_central = np.abs(b) < 1
    np.testing.assert_allclose(predictions[is_central], np.exp(np.sin(2 * b[is_central])), rtol=0.2)


class Center(ambiset.Transform):
    """Subtract the mean."""

    name = "center"

    def fit(self, columns, weights):
        return {name: np.average(column, weights=weights) for name, column in columns.items()}

    def transform_columns(self, columns, state):
        return {name: column - state[name] for name, column in columns.items()}


class BatchCenter(Center):
    def transform_columns(self, columns, state):
        return {name: column - column.mean() for name, column in columns.items()}


class InPlaceCenter(Center):
    def transform_columns(self, columns, state):
        return {name: np.subtract(column, 1, out=column) for name, column in columns.items()}


@pytest.mark.parametrize(
    ("transform", "rule"), [(BatchCenter, "from that row"), (InPlaceCenter, "must not write")]
)
def test_check_transform_rejects_violation(transform, rule):
    with pytest.raises(ConformanceError, match=rule):
        check_transform(transform)


def test_model_needs_its_transform_plugin(tmp_path):
    data, registry = {"a": [1, 2, 6], "y": [1, 2, 6]}, make_registry(Center)
    fit = ambiset.run(make_spec(["center"]), data, out=tmp_path, registry=registry)
    assert fit.values["intercept"] == pytest.approx(3)
    spec = {"task": {"type": "predict", "model": tmp_path}}
    result = ambiset.run(spec, {"a": [10]}, registry=registry)
    assert result.tables["predictions"]["prediction"].to_list() == pytest.approx([10])
    with pytest.raises(ambiset.SpecError, match="needs the transform 'center'"):
        ambiset.run(spec, data)


def test_interactions_with_imputation_have_full_rank():
    frame = make_mixed_frame()[["a", "b", "y"]]
    features = load_sample(make_spec(["interactions"], missing="impute"), frame).x
    assert np.linalg.matrix_rank(features - features.mean(axis=0)) == features.shape[1] == 8


def test_default_columns_exclude_those_that_later_transforms_name():
    log = {"type": "log", "columns": ["a"]}
    implicit = load_sample(make_spec(["spline", log]), make_frame())
    explicit = load_sample(make_spec([{"type": "spline", "columns": ["b"]}, log]), make_frame())
    assert implicit.features == explicit.features and "log(a)" in implicit.features
    assert implicit.x == pytest.approx(explicit.x)


def test_automatic_radius_regularizes_collinear_kernel_features(fit_and_predict):
    rng = np.random.default_rng(0)
    training, new = (pd.DataFrame({"a": rng.lognormal(size=size)}) for size in (300, 2000))
    training["y"] = np.sin(training.a) + 0.5 * rng.normal(size=300)
    spec = make_spec(["kernel"]) | {"ambiguity": "wasserstein"}
    errors = np.asarray(fit_and_predict(spec, training, new)) - np.sin(new.a)
    assert np.sqrt(np.mean(errors**2)) < 0.3
