import numpy as np
import pytest

import ambiset
from tests.plugins.inference.support import (
    LogCosh,
    fit_over_ball,
    make_columns,
    make_counted_and_repeated,
    make_linear_data,
    name_slopes,
    run_region,
    to_vector,
)


def test_center_and_standard_errors_are_the_sandwich_ones():
    x, y = make_linear_data()
    x = x * [1e-6, 50] + [0, 1000]
    values = run_region((x, y)).values
    inverse = np.linalg.pinv(np.c_[x * [1e6, 1] - [0, 1000], np.ones(200)])
    hat = np.c_[x * [1e6, 1] - [0, 1000], np.ones(200)] @ inverse
    errors = np.sqrt(inverse**2 @ ((y - hat @ y) ** 2 / (1 - hat.diagonal())))
    assert to_vector(values["center"]) == pytest.approx((inverse @ y)[:2] * [1e6, 1])
    assert to_vector(values["standard_errors"]) == pytest.approx(errors[:2] * [1e6, 1])
    profile = fit_over_ball((x, y), radius="profile")
    assert values["radius"] == pytest.approx(profile["radius"], rel=1e-12)
    assert values["robust"] == pytest.approx(profile["coefficients"])


def test_the_ellipsoid_agrees_with_contains():
    values = run_region(make_linear_data()).values
    center, shape = to_vector(values["center"]), np.array(values["shape"])
    boundary = np.linalg.cholesky(shape) @ [0.6, -0.8]
    for factor in (0.999, 1.001):
        point = name_slopes(center + factor * boundary)
        assert run_region(make_linear_data(), point=point).values["contains"] == (factor < 1)


@pytest.mark.parametrize("norm", [1, "inf"])
def test_halfspaces_agree_with_contains(norm):
    result = run_region(make_linear_data(), cost={"norm": norm})
    assert result.values["shape"] is None
    assert result.guarantee == "estimate"
    table, center = result.tables["halfspaces"].to_numpy(), to_vector(result.values["center"])
    direction = np.array([1.0, 0.4])
    boundary = 1 / np.max(table[:, :2] @ direction / (table[:, 2] - table[:, :2] @ center))
    for factor in (0.98, 1.01):
        point = name_slopes(center + factor * boundary * direction)
        assert run_region(make_linear_data(), cost={"norm": norm}, point=point).values[
            "contains"
        ] == (factor < 1)


@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        ("squared", {}),
        ("squared", {"label": 2}),
        ("logistic", {}),
        ("logistic", {"order": 1}),
        (LogCosh(), {"norm": "inf"}),
        (LogCosh(), {"order": "inf"}),
        ("huber", {"type": "mahalanobis"}),
    ],
)
def test_bias_is_the_robust_estimates_first_order_shift(loss, cost):
    x, y = make_linear_data(20_000, (1.0, -0.5), classes=loss == "logistic")
    values = run_region((x * [3, 0.1], y), loss, cost).values
    shift = to_vector(values["robust"]) - to_vector(values["center"])
    assert to_vector(values["bias"]) == pytest.approx(shift, rel=0.1)


def test_a_region_of_weighted_rows_holds_its_level():
    slopes, covered = np.full(2, 0.3), []
    for seed in range(200):
        x, y = make_linear_data(300, slopes, seed)
        table = make_columns(x, y=y, w=1 + 3 * x[:, 0] ** 2)
        options = {"point": name_slopes(slopes), "confidence": 0.8}
        result = run_region(table, source={"target": "y", "weights": "w"}, **options)
        covered.append(result.values["contains"])
    assert np.mean(covered) == pytest.approx(0.8, abs=0.06)


def test_counts_equal_repeats():
    counted, repeated = make_counted_and_repeated(*make_linear_data(40))
    first = run_region(counted, source={"target": "y", "counts": "count"}).values["intervals"]
    second = run_region(repeated, source={"target": "y"}).values["intervals"]
    assert to_vector(first) == pytest.approx(to_vector(second), rel=1e-8)


def test_impossible_inference_is_refused():
    x, y = make_linear_data(30)
    for table, loss, error, message_pattern in [
        ((np.c_[x, x[:, 0]], y), "squared", ambiset.DataError, "'x2' is constant or follows"),
        ((np.c_[np.ones(30), x], y), "squared", ambiset.DataError, "'x0' is constant"),
        (
            make_linear_data(5, [1.0] * 9),
            "squared",
            ambiset.DataError,
            "5 rows cannot determine 10",
        ),
        ((x, x[:, 0] > 0), "logistic", ambiset.SolveError, "separable"),
        ((x, x[:, 0]), "squared", ambiset.SolveError, "no residual"),
        ((x, y), {"type": "quantile", "level": 0.97}, ambiset.SolveError, "beyond the quantile"),
        ((x, y > 0), "hinge", ambiset.SpecError, "smooth"),
    ]:
        with pytest.raises(error, match=message_pattern):
            run_region(table, loss)
