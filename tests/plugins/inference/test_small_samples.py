"""The corrections for few rows a coefficient, and for dependent rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, optimize, signal, special, stats

import ambiset
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.inference.sandwich import Sandwich
from tests.plugins.inference.support import (
    make_columns,
    make_linear_data,
    name_slopes,
    run_region,
    to_vector,
)


def compute_p_value(table, loss, slopes, **source):
    task = {"type": "profile_test", "coefficients": name_slopes(slopes)}
    return ambiset.run({"task": task, "loss": loss, "data": source}, data=table).values["p_value"]


def estimate_least_squares_variances(x, y, **fields):
    row_count, residuals = len(y), x @ np.linalg.lstsq(x, y)[0] - y
    scheme = SamplingScheme(np.full(row_count, 1 / row_count), **fields)
    sandwich = Sandwich(x, residuals, np.ones(row_count), x.T @ x / row_count, scheme)
    return sandwich.compute_covariance(np.eye(x.shape[1]))[0].diagonal()


def test_the_bias_reduced_logistic_estimate_is_near_firths():
    x, y = make_linear_data(150, [0.5] * 6, classes=True)
    design = np.c_[x, np.ones(150)]

    def compute_penalized_loss(beta):
        scores = design @ beta
        information = design.T * (special.expit(scores) * special.expit(-scores)) @ design
        return np.logaddexp(0, -y * scores).sum() - np.linalg.slogdet(information)[1] / 2

    expected = optimize.minimize(compute_penalized_loss, np.zeros(7)).x
    values = run_region((x, y), "logistic").values
    ordinary = np.append(to_vector(values["center"]), values["intercept"])
    error = np.linalg.norm(to_vector(values["bias_reduced"]) - expected)
    assert error < 0.25 * np.linalg.norm(ordinary - expected)
    midpoints = to_vector(values["marginal_intervals"]).mean(axis=1)
    assert midpoints == pytest.approx(to_vector(values["bias_reduced"]))


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_log_mean_is_raised_by_half_its_variance(loss):
    """The log of a sample mean is biased by minus half its variance."""
    y = np.random.default_rng(0).gamma(2, 5, 60).round() + 1
    values = run_region((np.arange(60)[:, None] % 2, y), loss).values
    shift = values["bias_reduced"]["(intercept)"] - values["intercept"]
    assert shift == pytest.approx(stats.sem(y[::2]) ** 2 / y[::2].mean() ** 2 / 2, rel=0.1)


def test_the_ellipsoid_is_centered_on_the_bias_reduced_estimate():
    table = make_linear_data(60, classes=True)
    values = run_region(table, "logistic").values
    center = to_vector(values["bias_reduced"])[:2]
    for factor in (0.999, 1.001):
        point = name_slopes(center + factor * np.linalg.cholesky(values["shape"]) @ [0.6, 0.8])
        assert run_region(table, "logistic", point=point).values["contains"] == (factor < 1)


def test_the_density_at_a_median_allows_for_interpolated_rows():
    """With 21 coefficients and 100 rows, the implied variance is that of the estimates."""
    implied, observed = [], []
    for seed in range(60):
        table = make_linear_data(100, [0.0] * 20, seed)
        values = run_region(table, "absolute").values
        implied.append(to_vector(values["standard_errors"]))
        observed.append(to_vector(values["center"]))
    assert np.mean(implied) == pytest.approx(np.std(observed), rel=0.08)


@pytest.mark.parametrize("kind", ["clusters", "series", "persistent features"])
def test_the_variance_of_dependent_rows_is_nearly_unbiased_with_many_slopes(kind):
    rng, clusters = np.random.default_rng(0), np.arange(240) // 8
    if kind == "clusters":
        covariance, fields = np.eye(240) + (clusters[:, None] == clusters), {"clusters": clusters}
        x = np.linalg.cholesky(covariance) @ rng.normal(size=(240, 12))
    else:
        covariance = linalg.toeplitz((0.85 if kind == "series" else 0.0) ** np.arange(240))
        x = signal.lfilter([1], [1, -0.85], rng.normal(size=(240, 12)), axis=0)
        fields = {"is_timed": True}
    x = np.c_[x, np.ones(240)]
    errors = np.linalg.cholesky(covariance) @ rng.normal(size=(240, 40))
    estimates = [estimate_least_squares_variances(x, y, **fields) for y in errors.T]
    expected = np.diag(np.linalg.pinv(x) @ covariance @ np.linalg.pinv(x).T)
    assert np.mean(estimates / expected) == pytest.approx(1, abs=0.2)


def test_a_joint_test_is_near_the_f_test_under_equal_noise():
    log_ratios = []
    for seed in range(9):
        x, y = make_linear_data(100, [0.15] * 8, seed)
        expected = sm.OLS(y, sm.add_constant(x)).fit().f_pvalue
        log_ratios.append(np.log(compute_p_value((x, y), "squared", [0] * 8) / expected))
    assert abs(np.median(log_ratios)) < 0.7


def test_a_joint_test_is_far_from_the_f_test_under_unequal_noise():
    x, noise = make_linear_data(1000, [0.0] * 3, seed=1)
    y = noise * x[:, 0] ** 2
    y += x[:, 0] * (0.22 - np.polyfit(x[:, 0], y, 1)[0])
    assert sm.OLS(y, sm.add_constant(x)).fit().f_pvalue < 0.005
    assert compute_p_value((x, y), "squared", [0] * 3) > 0.1


def test_a_rare_level_without_events_is_not_rejected():
    """At a rate of 5%, 30 rows have no event with probability 0.21."""
    rows = np.arange(430)
    table = make_columns(1.0 * (rows[:, None] >= 400), y=1 * ((rows < 400) & (rows % 20 == 0)))
    assert compute_p_value(table, "poisson", [0], target="y") > 0.05


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("error", [-3, -1, 1, 3])
def test_a_distant_claim_is_rejected_under_a_log_link(loss, error):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 3))
    means = np.exp(0.3 * x.sum(axis=1))
    y = rng.poisson(means) if loss == "poisson" else means * rng.gamma(4, 0.25, 150)
    assert compute_p_value((x, y), loss, [0.3 + error, 0.3, 0.3]) < 1e-4
