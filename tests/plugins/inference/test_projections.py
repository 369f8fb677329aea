import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import ambiset
from ambiset.problems.projection import Moment
from tests.plugins.inference.support import (
    LogCosh,
    make_columns,
    make_counted_and_repeated,
    make_linear_data,
    name_slopes,
    read_distribution,
    solve_grid_program,
)
from tests.support import make_registry

DERIVATIVES = {
    "squared": lambda z, y: 2 * (z - y),
    "huber": lambda z, y: np.clip(z - y, -1, 1),
    "log_cosh": lambda z, y: np.tanh(z - y),
    "logistic": lambda z, y: -y * special.expit(-y * z),
    "squared_hinge": lambda z, y: -2 * y * np.maximum(1 - y * z, 0),
}


class UnitVariance(Moment):
    name = "unit_variance"

    def value(self, x, sample):
        return x**2 - 1


REGISTRY = make_registry(LogCosh, UnitVariance)


def run_test(table, loss=None, cost=None, source=None, type="profile_test", **options):
    cost = {"scale": "none", **(cost or {})}
    loss = {"type": "huber", "threshold": 1} if loss == "huber" else loss
    spec = {"task": {"type": type, **options}, "loss": loss, "cost": cost, "data": source or {}}
    return ambiset.run(spec, data=table, registry=REGISTRY)


@pytest.mark.parametrize("loss", DERIVATIVES)
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_the_projection_is_feasible_and_no_grid_does_better(loss, norm):
    slopes, g = np.array([-0.6, 1.5]), DERIVATIVES[loss]
    x, y = make_linear_data(8, classes=loss in ("logistic", "squared_hinge"), seed=3)
    result = run_test((x, y), loss, {"norm": norm}, coefficients=name_slopes(slopes), intercept=0.2)
    rows, mass, z = read_distribution(result, x)
    assert mass * g(z @ slopes + 0.2, y[rows]) @ np.c_[z, np.ones(len(z))] == pytest.approx(
        0, abs=1e-5
    )
    cost = mass @ np.linalg.norm(z - x[rows], norm, axis=1) ** 2
    assert result.values["projection"] == pytest.approx(cost)
    steps = np.stack(np.meshgrid(*[np.sinh(np.linspace(-2.6, 2.6, 41))] * 2), -1).reshape(-1, 2)
    destinations = x[:, None] + steps
    scores = g(destinations @ slopes + 0.2, y[:, None])[..., None] * np.insert(
        destinations, 2, 1, axis=2
    )
    minimum = solve_grid_program(np.tile(np.linalg.norm(steps, norm, axis=1) ** 2, (8, 1)), scores)
    assert 0.95 * minimum < cost <= minimum + 1e-6


@pytest.mark.parametrize(("loss", "norm"), [("squared", 2), ("logistic", 2), ("squared", 3)])
def test_a_free_intercept_is_the_best_given_one(loss, norm):
    table = make_linear_data(30, classes=loss == "logistic")

    def compute_cost(intercept):
        claim = {"coefficients": name_slopes([1.2, -0.1]), "intercept": intercept}
        return run_test(table, loss, {"norm": norm}, **claim).values["projection"]

    minimum = optimize.minimize_scalar(compute_cost, bounds=(-1, 1), options={"xatol": 1e-3}).fun
    assert compute_cost(None) == pytest.approx(minimum, rel=1e-4)


@settings(max_examples=10)
@given(
    st.sampled_from(["squared", "huber", "log_cosh"]),
    st.sampled_from([{}, {"label": 1}, {"fixed": ["x0"]}, {"norm": 3, "label": 4}]),
    st.sampled_from([(0.5, 0.5, 0), (-2, 1, 1), (0, 0.01, 0)]),
    st.integers(0, 50),
)
def test_the_nearest_distribution_satisfies_the_claim(loss, cost, slopes, seed):
    x, y = make_linear_data(25, (0.5, 0.5, 0.0), seed)
    result = run_test((x, y), loss, cost, coefficients=name_slopes(slopes), intercept=0.1)
    rows, mass, z = read_distribution(result, x)
    target = result.tables["distribution"]["y"].to_numpy()
    g = DERIVATIVES[loss](z @ slopes + 0.1, target)
    assert mass * g @ np.c_[z, np.ones(len(z))] == pytest.approx(0, abs=1e-4)
    costs = np.linalg.norm(z - x[rows], cost.get("norm", 2), axis=1) ** 2
    costs += cost.get("label", 0) * (target - y[rows]) ** 2
    assert result.values["projection"] == pytest.approx(mass @ costs)
    assert "fixed" not in cost or (z[:, 0] == x[rows, 0]).all()


def test_the_fitted_slopes_need_no_move_and_wrong_ones_are_rejected():
    x, y = make_linear_data()
    fitted = np.linalg.lstsq(np.c_[x, np.ones(200)], y)[0]
    assert run_test((x, y), "squared", coefficients=name_slopes(fitted[:2])).values["p_value"] == 1
    exact = run_test((x, x[:, 0]), "squared", coefficients=name_slopes([1, 0]), intercept=0).values
    assert not exact["reject"]
    assert run_test((x, y), "squared", coefficients=name_slopes([0, 1])).values["reject"]


def test_counts_equal_repeats():
    counted, repeated = make_counted_and_repeated(*make_linear_data(30))
    claim = {"loss": {"type": "huber", "threshold": 1}, "coefficients": name_slopes([0.3, 0.6])}
    first = run_test(counted, source={"target": "y", "counts": "count"}, **claim).values
    second = run_test(repeated, source={"target": "y"}, **claim).values
    assert first["p_value"] == pytest.approx(second["p_value"], rel=1e-5)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_mean_is_met_by_a_shift(norm):
    x = make_linear_data(5000)[0] + 1e9
    values = run_test(x, cost={"norm": norm}, mean=[1e9 + 0.01, 1e9]).values
    shift = (x - 1e9).mean(axis=0) - [0.01, 0]
    assert values["projection"] == pytest.approx(np.linalg.norm(shift, norm) ** 2, rel=1e-4)
    draws = np.linalg.norm(make_linear_data(100_000)[0], norm, axis=1) ** 2
    assert values["threshold"] == pytest.approx(np.quantile(draws, 0.95), rel=0.04)


def test_one_column_is_a_t_test():
    x = make_linear_data(50)[0][:, :1]
    z = stats.ttest_1samp(x[:, 0], 0.2).statistic
    assert run_test(x, mean=0.2).values["p_value"] == pytest.approx(2 * stats.t.sf(abs(z), 49))


def test_a_mean_test_standardizes_columns():
    x = make_linear_data(300)[0] * [800, 3] + [4000, 45]
    spec = {"task": {"type": "profile_test", "mean": [4000, 44]}}
    assert ambiset.run(spec, data=x).values["reject"]


def test_a_plugin_supplies_a_moment():
    """The cheapest way to a second moment of 1 is to rescale."""
    x = make_linear_data()[0] * [1.3, 0.9]
    result = run_test(x, moment="unit_variance")
    expected = ((np.sqrt((x**2).mean(axis=0)) - 1) ** 2).sum()
    assert result.values["projection"] == pytest.approx(expected, rel=1e-5)
    assert result.values["reject"]
    assert result.guarantee == "local"


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({}, "exactly one"),
        ({"mean": [0, 0, 0], "loss": "squared"}, "does not use it"),
        ({"mean": [0]}, "a number for each"),
        ({"mean": [0, 0, 0], "intercept": 1}, "goes with"),
        ({"mean": [0, 0, 0], "cost": {"order": 1}}, "order 2"),
        ({"coefficients": name_slopes([1, 1])}, "loss: a test of coefficients needs this key"),
        ({"coefficients": {"x3": 1}, "loss": "squared"}, "task.coefficients: 'x3' is not a"),
        ({"coefficients": {}, "loss": "squared"}, "task.coefficients: is empty"),
        ({"moment": {"type": "mean", "of": [0]}}, "task.moment.of: needs a number"),
        ({"coefficients": name_slopes([1, 1]), "loss": "hinge"}, "smooth"),
        ({"coefficients": name_slopes([0, 0]), "intercept": 1, "loss": "squared"}, "leave it out"),
    ],
)
def test_a_bad_claim_is_refused(options, message_pattern):
    x, y = make_linear_data(20)
    with pytest.raises(ambiset.SpecError, match=message_pattern):
        run_test((x, y) if "coefficients" in options else np.c_[x, y], **options)


@pytest.mark.parametrize("unit", [1e-15, 1e9])
def test_a_test_ignores_units(unit):
    x, y = make_linear_data(50)
    claim = {"loss": "squared", "coefficients": name_slopes([0.3, 0.6])}
    expected = run_test((x, y), **claim).values["p_value"]
    assert run_test((unit * x, unit * y), **claim).values["p_value"] == pytest.approx(
        expected, rel=1e-5
    )


def test_a_model_too_steep_to_project_raises():
    with pytest.raises(ambiset.SolveError, match="nearer the data"):
        run_test(make_linear_data(classes=True), "logistic", coefficients=name_slopes([1e6, -1e6]))


@pytest.mark.parametrize(("loss", "intercept"), [("squared", None), ("logistic", 0.1)])
def test_a_subset_projects_onto_the_best_completion(loss, intercept):
    x, y = make_linear_data(40, classes=loss == "logistic")
    table = x + [0, 3] * np.array(intercept or 0), y

    def compute_cost(slope):
        claim = {"coefficients": name_slopes([1.2, slope]), "intercept": intercept}
        return run_test(table, loss, **claim).values["projection"]

    minimum = optimize.minimize_scalar(compute_cost, bounds=(-1, 2), options={"xatol": 2e-3}).fun
    result = run_test(table, loss, coefficients={"x0": 1.2}, intercept=intercept)
    assert result.values["projection"] == pytest.approx(minimum, rel=1e-4)
    assert result.guarantee == "local"


@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute", "poisson"])
def test_one_coefficient_agrees_with_its_marginal_p_value(loss):
    x, y = make_linear_data(3000, (0.05, 0.5, -0.5), classes=loss == "logistic")
    x[:, 1] += 2 * x[:, 2]
    if loss == "poisson":
        y = np.random.default_rng(1).poisson(np.exp(0.04 * x[:, 0] + 0.2 * x[:, 1]))
    region = ambiset.run({"task": "confidence_region", "loss": loss}, data=(x, y)).values
    p_value = run_test((x, y), loss, coefficients={"x0": 0}).values["p_value"]
    expected = stats.norm.isf(region["p_values"]["x0"] / 2)
    assert stats.norm.isf(p_value / 2) == pytest.approx(
        expected, abs=0.6 if loss == "absolute" else 0.03
    )


def test_a_text_column_is_tested_as_a_whole():
    x, y = make_linear_data(300)
    table = make_columns(x, y=y, color=np.array(["red", "green", "blue"] * 100))
    options = {"loss": "squared", "source": {"target": "y"}}
    whole = run_test(table, coefficients={"color": 0}, **options).values
    levels = run_test(table, coefficients={"color=green": 0, "color=red": 0}, **options).values
    assert whole["p_value"] == levels["p_value"]
    with pytest.raises(ambiset.SpecError, match="'color' is a text column"):
        run_test(table, coefficients={"color": 1}, **options)


def test_a_mean_test_is_hotellings_and_profile_calibration_is_not():
    x = make_linear_data(60, (0, 0, 0))[0]
    x = x @ [[1, 1, 1], [0, 0.2, 0], [0, 0, 0.2]] + [0.1, 0, 0]
    t_squared = 60 * x.mean(axis=0) @ np.linalg.solve(np.cov(x.T), x.mean(axis=0))
    values = run_test(x, mean=[0, 0, 0]).values
    assert values["p_value"] == pytest.approx(stats.f.sf(t_squared * 57 / 177, 3, 57), rel=1e-5)
    assert values["reject"] and values["statistic"] > values["threshold"]
    profile = run_test(x, mean=[0, 0, 0], calibration="profile").values
    draws = np.linalg.eigvalsh(np.cov(x.T)) @ np.random.default_rng(0).chisquare(1, (3, 100_000))
    assert profile["threshold"] == pytest.approx(np.quantile(draws, 0.95), rel=0.03)
    assert not profile["reject"]


def test_a_constant_column_decides_only_its_own_mean():
    x = np.c_[make_linear_data(50)[0][:, 0], np.full(50, 0.1)]
    alone = run_test(x[:, :1], mean=[0]).values["p_value"]
    assert run_test(x, mean=[0, 0.1]).values["p_value"] == pytest.approx(alone)
    assert run_test(x, mean=[0, 0.1001]).values["p_value"] < 1e-16


def test_copies_in_a_cluster_count_once():
    x = make_linear_data(40)[0]
    table = make_columns(np.repeat(x, 5, axis=0), household=np.repeat(np.arange(40), 5))
    clustered = run_test(table, source={"cluster": "household"}, mean=[0.2, 0]).values
    assert clustered["p_value"] == pytest.approx(run_test(x, mean=[0.2, 0]).values["p_value"])


def remove_training_statistics(result, directory):
    """Save the result without the keys that the first release did not store."""
    result.save(directory)
    stored = json.loads((directory / "result.json").read_text())
    for key in ("mean_gradient", "effective_sample_size"):
        del stored["values"]["model"][key]
    (directory / "result.json").write_text(json.dumps(stored))
    return str(directory)


@pytest.mark.parametrize("ambiguity", [None, {"type": "wasserstein", "radius": 0.3}])
def test_a_stored_model_is_not_treated_as_known(ambiguity):
    spec, p_values = {"task": "fit", "loss": "squared", "ambiguity": ambiguity}, []
    for seed in range(60):
        old, new = (make_linear_data(200, (1, 0.5, 0), 2 * seed + k) for k in (0, 1))
        task = {"type": "profile_test", "model": ambiset.run(spec, data=old)}
        p_values.append(ambiset.run({"task": task}, data=new).values["p_value"])
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert ambiset.run({"task": task}, data=old).values["p_value"] > 0.99
    assert ambiset.run({"task": task}, data=(new[0], new[1] + 0.6)).values["reject"]


@pytest.mark.parametrize("ambiguity", [None, {"type": "wasserstein", "radius": 0.2}])
def test_a_model_without_training_statistics_gets_a_similar_test(ambiguity, tmp_path):
    old, new = (make_linear_data(2000, (1, 0.5, -0.7), seed) for seed in (0, 1))
    fitted = ambiset.run({"task": "fit", "loss": "squared", "ambiguity": ambiguity}, data=old)
    current, released = (
        ambiset.run({"task": {"type": "profile_test", "model": model}}, data=new).values["p_value"]
        for model in (fitted, remove_training_statistics(fitted, tmp_path / "fit"))
    )
    assert released == pytest.approx(current, abs=0.15 if ambiguity else 1e-6)


@settings(max_examples=6)
@given(st.sampled_from(["squared", "logistic", "quantile"]), st.integers(0, 99))
def test_a_subset_test_ignores_units_and_order(loss, seed):
    x, y = make_linear_data(60, (0.5, 0.5, 0), seed, classes=loss == "logistic")
    rows, unit = np.random.default_rng(seed).permutation(60), 1 if loss == "logistic" else 1e4
    moved = (x * [1e-5, 7, 1e6] + [0, 1e4, 0])[rows, ::-1], unit * y[rows]
    first, second = (
        ambiset.run({"task": {"type": "profile_test", **claim}, "loss": loss}, data=table).values
        for table, claim in [
            ((x, y), {"coefficients": {"x0": 0.2}}),
            (moved, {"coefficients": {"x2": 0.2e5 * unit}}),
        ]
    )
    assert second["p_value"] == pytest.approx(first["p_value"], rel=1e-4)
    assert second["projection"] == pytest.approx(first["projection"], rel=1e-3)


def test_a_projection_stops_at_the_time_limit():
    x, y = make_linear_data(100_000, classes=True)
    task = {"type": "profile_test", "coefficients": {"x0": 0}}
    spec = {"task": task, "loss": "logistic", "cost": {"norm": 1}}
    with pytest.raises(ambiset.TimeLimitError):
        ambiset.run(spec | {"solver": {"type": "auto", "time_limit": 0.3}}, data=(x, y))
