import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ambiset
from ambiset_plugins.statistics.resampling import ObservationCounts
from tests.plugins.inference.support import (
    LogCosh,
    fit_over_ball,
    make_columns,
    make_counted_and_repeated,
    make_linear_data,
    to_vector,
)

TAILS = {"tail_bound": 2, "c0": 1, "c1": 4, "diameter": 3, "least_norm": 1}


def test_profile_meets_the_closed_form():
    radius = fit_over_ball(make_linear_data(100_000), radius="profile")["radius"]
    assert 100_000 * radius**2 == pytest.approx(5.991 / 1.5, rel=0.02)


def test_a_label_price_enters_the_closed_form():
    cost = {"scale": "none", "label": 0.5}
    radius = fit_over_ball(make_linear_data(100_000), radius="profile", cost=cost)["radius"]
    assert 100_000 * radius**2 == pytest.approx(5.991 / (1.5 + 2), rel=0.02)


@pytest.mark.parametrize("feature_count", [2, 12])
def test_norm_inf_without_signal_is_the_largest_of_normals(feature_count):
    radius = fit_over_ball(
        make_linear_data(40_000, [0.0] * feature_count), radius="profile", cost={"norm": "inf"}
    )["radius"]
    assert 200 * radius == pytest.approx(
        stats.norm.ppf((1 + 0.95 ** (1 / feature_count)) / 2), rel=0.03
    )


def test_the_radius_ignores_units_and_origins():
    x, y = make_linear_data(slopes=(0.0, 0.05))
    moved = x * [1e-9, 1e6] + [1e-6, 1e9], 1e-6 * y + 1e-3
    assert fit_over_ball(moved)["radius"] == pytest.approx(
        fit_over_ball((x, y))["radius"], rel=1e-6
    )


def test_auto_is_the_median_profile_and_says_so():
    chosen = fit_over_ball(make_linear_data())
    assert (
        chosen["radius"]
        == fit_over_ball(make_linear_data(), radius="profile", confidence=0.5)["radius"]
    )
    assert chosen["radius_rule"] == "profile"
    assert "50%" in chosen["radius_reason"]


def test_auto_shrinks_alike_at_orders_1_and_2():
    data = make_linear_data(classes=True)
    first, second = (
        to_vector(fit_over_ball(data, "logistic", cost={"order": r})["coefficients"])
        for r in (1, 2)
    )
    assert first == pytest.approx(second, rel=0.05)


def test_autocorrelated_rows_get_a_larger_radius():
    x, y = make_linear_data(300)
    data = make_columns(np.repeat(x, 4, axis=0), y=np.repeat(y, 4), day=np.arange(1200))
    source = {"target": "y", "features": ["x0", "x1"]}
    timed, untimed = (
        fit_over_ball(data, data=source | more)["radius"] for more in ({"time": "day"}, {})
    )
    assert 1.6 < timed / untimed < 2.1


def test_high_dimensional_is_its_formula_and_serves_wide_data():
    data = make_linear_data(40, [2.0] + [0.0] * 99)
    noise = stats.norm.ppf(1 - 0.05 / 200) / math.sqrt(40)
    given = fit_over_ball(
        data, radius={"type": "high_dimensional", "constant": 1.1}, cost={"norm": "inf"}
    )
    assert given["radius"] == pytest.approx(1.1 * noise)
    default = fit_over_ball(data, radius="high_dimensional", cost={"norm": "inf"})
    assert default["radius"] == pytest.approx(math.sqrt(math.pi / (math.pi - 2)) * noise)
    assert fit_over_ball(data, cost={"norm": "inf"})["radius_rule"] == "high_dimensional"


def test_finite_sample_is_its_formula():
    rule = {"type": "finite_sample", **TAILS}
    radius = fit_over_ball(make_linear_data(400), "absolute", rule, cost={"order": 1})["radius"]
    assert radius == pytest.approx(6 / 20 * (4 + math.sqrt((2 * math.log(20) + math.log(20)) / 4)))


@pytest.mark.parametrize(
    ("loss", "radius", "cost", "message_pattern"),
    [
        ("hinge", "profile", {}, "not smooth"),
        ("squared", "high_dimensional", {}, "norm: inf"),
        ("huber", "high_dimensional", {"norm": "inf"}, "squared loss"),
        ("squared", "high_dimensional", {"norm": "inf", "scale": {"x0": 9, "x1": 1}}, "standard"),
        ("absolute", {"type": "finite_sample", **TAILS}, {}, "order: 1"),
        ("absolute", {"type": "finite_sample", **TAILS, "c1": 0.1}, {"order": 1}, "102,400 rows"),
    ],
)
def test_a_rule_that_does_not_apply_says_why(loss, radius, cost, message_pattern):
    with pytest.raises(ambiset.SpecError, match=message_pattern):
        fit_over_ball(make_linear_data(classes=loss == "hinge"), loss, radius, cost=cost)


def test_separable_classes_fail_profile_but_not_auto():
    data = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])
    with pytest.raises(ambiset.SolveError, match=r"separable.*auto"):
        fit_over_ball(data, "logistic", "profile")
    chosen = fit_over_ball(data, "logistic")
    assert chosen["radius"] > 0
    assert 0 < chosen["coefficients"]["x0"] < 100


def make_degenerate_tables():
    x, y = make_linear_data(24, (1.0, -1.0, 0.0))
    return {
        "two rows": (x[:2], np.array([-1.0, 1.0])),
        "wide": make_linear_data(8, [1.0] * 20),
        "constant and equal columns": (np.c_[x, x[:, 0], np.ones(24)], y),
        "only a constant": (np.ones((24, 1)), y),
        "exact or separable": (x, x[:, 0]),
        "one positive row": (x, np.r_[1.0, -np.ones(23)]),
    }


@pytest.mark.parametrize("table", make_degenerate_tables())
@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        ("squared", {}),
        ("squared", {"norm": 1}),
        (LogCosh(), {"order": 1}),
        ("quantile", {"norm": "inf", "order": 1}),
        ("logistic", {}),
        ("logistic", {"order": "inf"}),
        ("hinge", {"order": 1, "label": 1}),
        ("squared_hinge", {}),
    ],
)
def test_auto_serves_every_loss_on_degenerate_data(table, loss, cost):
    x, y = make_degenerate_tables()[table]
    y = y > 0 if loss in ("logistic", "hinge", "squared_hinge") else y
    chosen = fit_over_ball((x, y), loss, cost=cost)
    # The worst case is at least the sample's risk, and at most that of the best constant.
    spec = {"task": "fit", "loss": loss, "data": {"features": []}}
    constant_risk = ambiset.run(spec, data=(x, y)).values["objective"]
    assert chosen["empirical_risk"] <= chosen["objective"] + 1e-9
    if "label" not in cost:
        assert chosen["objective"] <= constant_risk * (1 + 1e-6)
    assert chosen["radius"] > 0 or table == "only a constant"


def test_auto_keeps_the_signal_under_the_error_rate():
    x, y = make_linear_data(60, (3.0, 0.0), classes=True)
    chosen = fit_over_ball((x, y), "zero_one", cost={"order": 1})
    assert chosen["radius"] > 0
    assert chosen["empirical_risk"] < 0.25


def test_nothing_to_move_needs_no_radius():
    assert fit_over_ball(make_linear_data(), cost={"fixed": ["x0", "x1"]})["radius"] == 0


@settings(max_examples=6)
@given(
    st.sampled_from([(4, 9), (10, 30), (40, 3)]),
    st.sampled_from([("squared", 2), ("logistic", 2), ("huber", 2), ("squared", 1)]),
    st.integers(0, 99),
)
def test_counts_equal_shuffled_repeats(shape, model, seed):
    (rows, feature_count), (loss, norm) = shape, model
    x, y = make_linear_data(rows, np.r_[1.0, np.zeros(feature_count - 1)], seed)
    counted, repeated = make_counted_and_repeated(x, y > np.median(y) if loss == "logistic" else y)
    first = fit_over_ball(
        counted, loss, cost={"norm": norm}, data={"target": "y", "counts": "count"}
    )
    second = fit_over_ball(repeated, loss, cost={"norm": norm}, data={"target": "y"})
    assert first["radius"] == pytest.approx(second["radius"], rel=1e-7 if norm == 2 else 1e-3)


def test_cross_validation_finds_the_best_of_the_given_radii():
    rule = {"type": "cross_validation", "radii": [1e-4, 0.4, 5]}
    assert fit_over_ball(make_linear_data(50, [0.3] * 35), radius=rule)["radius"] == 0.4
    assert fit_over_ball(make_linear_data(400, [3.0]), radius=rule)["radius"] == 1e-4


@settings(max_examples=25)
@given(st.lists(st.integers(1, 5), min_size=6, max_size=30), st.integers(2, 6))
def test_folds_are_stratified(counts, folds):
    counts, strata = np.array(counts), np.arange(len(counts)) % 2
    rows = ObservationCounts.in_order(counts / counts.sum(), counts)
    fold_counts = np.array(list(rows.assign_folds(folds, strata, np.random.default_rng(0))))
    assert (fold_counts.sum(axis=0) == counts).all()
    assert all(np.ptp(fold_counts[:, strata == k].sum(axis=1)) <= 1 for k in (0, 1))


def test_timed_folds_train_only_on_the_past():
    splits = list(ObservationCounts.in_order(np.full(40, 1 / 40), None).split_forward(5))
    assert all(past[0].max() < future[0].min() for past, future in splits)
    assert sorted(np.concatenate([future[0] for _, future in splits])) == list(range(20, 40))


def test_concentration_holds_a_fresh_sample_and_falls_slowly():
    import ot

    x, y = make_linear_data(120, [0.3] * 10)
    small, large = (
        fit_over_ball((x[:n], y[:n]), radius="concentration")["radius"] for n in (30, 120)
    )
    fresh = make_linear_data(1000, [0.3] * 10, seed=1)[0]
    assert math.sqrt(ot.emd2([], [], ot.dist(x, fresh))) < large < small < 1.4 * large


def run_portfolio(returns, radius="auto", **options):
    ball = {"type": "wasserstein", "radius": radius}
    spec = {"task": {"type": "portfolio", **options}, "ambiguity": ball}
    return ambiset.run(spec, data=returns).values


def test_a_portfolio_profile_meets_the_closed_form():
    """For d independent assets of s.d. s, Σ = 4s⁴/d and A = 8s²/d in d − 1 free directions."""
    returns = np.random.default_rng(0).normal(0.001, 0.02, (40_000, 4))
    expected = 0.02 * math.sqrt(stats.chi2.ppf(0.95, 3) / 2 / 40_000)
    assert run_portfolio(returns, "profile")["radius"] == pytest.approx(expected, rel=0.02)


def test_auto_cross_validates_where_a_portfolio_has_no_profile():
    returns = np.random.default_rng(0).normal(0.001, 0.02, (120, 30))
    assert run_portfolio(returns[:, :4])["radius_rule"] == "profile"
    for values in run_portfolio(returns[:, :4], risk="cvar"), run_portfolio(returns[:20]):
        assert values["radius_rule"] == "cross_validation"
        assert values["radius"] > 0


def test_fixed_columns_do_not_make_auto_shrink_the_rest_away():
    chosen = fit_over_ball(make_linear_data(10_000, (1.0, 1.0, 0.1)), cost={"fixed": ["x0", "x1"]})
    assert chosen["coefficients"]["x2"] == pytest.approx(0.1, abs=0.03)
