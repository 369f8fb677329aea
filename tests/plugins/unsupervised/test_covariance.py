from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import ambiset
from tests.plugins.trimming.support import load_public_table


def estimate_covariance(x, ambiguity, **entries):
    return ambiset.run({"task": "covariance", "ambiguity": ambiguity, **entries}, x)


def make_trimming(level, then=None):
    return {"type": "trimming", "level": level, "then": then}


def compute_log_determinant(x):
    return np.linalg.slogdet(np.cov(x.T, bias=True))[1]


def get_kept_rows(result, x):
    return x[result.tables["rows"]["kept"].to_numpy() == 1]


def draw_correlated(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))


# The subset sizes and determinants are those of covMcd in R's robustbase.
@pytest.mark.parametrize(
    ("name", "column_count", "kept_count", "expected"),
    [
        ("hbk", 3, 39, -1.12578494801),
        ("wood", 5, 13, -36.6703079016),
        ("bushfire", 5, 22, 17.9032095223),
    ],
)
def test_determinant_matches_robustbase(name, column_count, kept_count, expected):
    x = load_public_table("robustbase", name).to_numpy(float)[:, :column_count]
    for seed in range(4):
        kept = get_kept_rows(
            estimate_covariance(x, make_trimming(1 - kept_count / len(x)), seed=seed), x
        )
        assert len(kept) == kept_count
        assert compute_log_determinant(kept) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_determinant_matches_enumeration(seed):
    x = np.random.default_rng(seed).standard_t(2, size=(11, 2))
    expected = min(compute_log_determinant(x[list(rows)]) for rows in combinations(range(11), 7))
    kept = get_kept_rows(estimate_covariance(x, make_trimming(4 / 11)), x)
    assert compute_log_determinant(kept) == pytest.approx(expected)


@pytest.mark.parametrize("level", [0.25, 0.5, "auto"])
@pytest.mark.parametrize("outlier_count", [0, 2000])
def test_estimate_is_consistent(level, outlier_count):
    x = draw_correlated(10_000, 3, 0)
    x[:outlier_count] += [6, -6, 6]
    values = estimate_covariance(x, make_trimming(level)).values
    np.testing.assert_allclose(values["covariance"], np.eye(3) + 1, atol=0.16)
    np.testing.assert_allclose(list(values["mean"].values()), 0, atol=0.05)
    product = np.array(values["covariance"]) @ values["precision"]
    np.testing.assert_allclose(product, np.eye(3), atol=1e-10)


@pytest.mark.parametrize(
    ("name", "column_count", "expected"),
    [
        ("hbk", 3, list(range(1, 15))),
        ("wood", 6, [4, 6, 8, 19]),
        ("bushfire", 5, [*range(7, 12), *range(31, 39)]),
    ],
)
def test_auto_finds_published_outliers(name, column_count, expected):
    x = load_public_table("robustbase", name).iloc[:, :column_count]
    assert estimate_covariance(x, "trimming").values["trimmed_rows"] == expected


def test_auto_keeps_skewed_and_tied_columns():
    x = np.exp(draw_correlated(2000, 4, 1) / 2)
    x[:, 0] = np.arange(2000) % 50 == 0
    values = estimate_covariance(x, "trimming").values
    assert values["level"] < 0.015
    assert values["covariance"][0][0] == pytest.approx(0.02 * 0.98, rel=0.1)


def test_no_ambiguity_gives_the_sample_covariance():
    x = draw_correlated(50, 3, 2) * [1e-6, 1, 1e8]
    result = estimate_covariance(x, None, cost={"scale": "none"})
    np.testing.assert_allclose(result.values["covariance"], np.cov(x.T, bias=True), rtol=1e-9)
    assert result.guarantee == "exact"


@pytest.mark.parametrize(("row_count", "radius"), [(30, 0.1), (30, 1.5), (3, 0.5)])
def test_shrinkage_matches_its_semidefinite_program(row_count, radius):
    import cvxpy as cp

    x = draw_correlated(row_count, 4, 3)
    covariance = np.cov(x.T, bias=True)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    root = eigenvectors * np.sqrt(eigenvalues.clip(min=0)) @ eigenvectors.T
    precision, slack = cp.Variable((4, 4), PSD=True), cp.Variable((4, 4), PSD=True)
    multiplier = cp.Variable(nonneg=True)
    block = cp.bmat(
        [[slack, multiplier * root], [multiplier * root, multiplier * np.eye(4) - precision]]
    )
    objective = multiplier * (radius**2 - covariance.trace()) + cp.trace(slack)
    cp.Problem(cp.Minimize(objective - cp.log_det(precision)), [block >> 0]).solve("CLARABEL")
    result = estimate_covariance(
        x, {"type": "wasserstein", "radius": radius}, cost={"scale": "none"}
    )
    np.testing.assert_allclose(result.values["precision"], precision.value, rtol=2e-3, atol=2e-3)
    assert result.guarantee == "exact"


def test_cross_validated_shrinkage_beats_the_sample_covariance():
    x = draw_correlated(2030, 20, 4)

    def compute_likelihood(ambiguity):
        values = estimate_covariance(x[:30], ambiguity).values
        normal = multivariate_normal(list(values["mean"].values()), values["covariance"])
        return normal.logpdf(x[30:]).mean()

    assert compute_likelihood("wasserstein") > compute_likelihood(None) + 5


def test_trimming_then_shrinkage_with_more_columns_than_rows():
    x = draw_correlated(30, 40, 5)
    x[:3] += 12 * np.random.default_rng(0).normal(size=(3, 40))
    ball, cost = {"type": "wasserstein", "radius": 2}, {"scale": "none"}
    both = estimate_covariance(x, make_trimming("auto", ball), cost=cost).values
    assert both["trimmed_rows"] == [1, 2, 3]
    expected = estimate_covariance(x[3:], ball, cost=cost).values["precision"]
    np.testing.assert_allclose(both["precision"], expected, atol=1e-8)


def make_degenerate(kind):
    x = draw_correlated(5 if kind == "wide" else 60, 6, 6)
    if kind == "constant":
        x[:, 2] = 7
    if kind == "collinear":
        x[:, 2] = x[:, 0] - x[:, 4]
    return x


@pytest.mark.parametrize("ambiguity", [None, "trimming", make_trimming(0.2)])
@pytest.mark.parametrize(
    ("kind", "message"),
    [("constant", "constant: 'x2'"), ("collinear", "'x0', 'x2', 'x4'"), ("wide", "of 6 columns")],
)
def test_a_singular_covariance_names_its_cause(ambiguity, kind, message):
    with pytest.raises(ambiset.DataError, match=f"{message}.*wasserstein"):
        estimate_covariance(make_degenerate(kind), ambiguity)


@pytest.mark.parametrize("kind", ["constant", "collinear", "wide"])
def test_shrinkage_is_positive_definite_on_singular_data(kind):
    precision = estimate_covariance(make_degenerate(kind), "wasserstein").values["precision"]
    assert np.linalg.eigvalsh(precision).min() > 1e-3


def test_a_mostly_tied_column_keeps_its_variance():
    x = draw_correlated(200, 3, 7)
    x[:, 0] = np.arange(200) < 20
    result = estimate_covariance(x, make_trimming(0.15))
    assert result.values["covariance"][0][0] > 0.04
    assert "Tied values" in result.notes[0]


@pytest.mark.parametrize(
    ("entries", "key"),
    [
        ({"ambiguity": "wasserstein", "cost": {"norm": 1}}, "cost"),
        ({"ambiguity": {"type": "wasserstein", "bounds": {"x0": [-9, 9]}}}, "ambiguity.bounds"),
        ({"ambiguity": make_trimming(0.1, {"type": "cvar", "tail": 0.5})}, "ambiguity.then"),
    ],
)
def test_unsupported_options_are_refused(entries, key):
    with pytest.raises(ambiset.SpecError) as error:
        ambiset.run({"task": "covariance", **entries}, draw_correlated(30, 2, 0))
    assert error.value.key == key


def test_validation_reports_the_negative_log_likelihood():
    x = draw_correlated(100, 2, 8) * [1, 50]
    data = {"a": x[:, 0], "b": x[:, 1], "part": np.arange(100) // 80}
    values = estimate_covariance(
        data,
        {"type": "wasserstein", "radius": 1e-9},
        data={"features": ["a", "b"]},
        validation={"type": "holdout", "where": {"part": 1}},
    ).values
    normal = multivariate_normal(x[:80].mean(axis=0), np.cov(x[:80].T, bias=True))
    assert values["validation"]["mean_loss"] == pytest.approx(-normal.logpdf(x[80:]).mean())


@settings(max_examples=10)
@given(
    st.integers(0, 1000),
    st.sampled_from(["trimming", make_trimming(0.2), {"type": "wasserstein", "radius": 0.3}]),
    st.lists(st.sampled_from([1e-6, 1.0, -3.0, 1e7]), min_size=3, max_size=3),
)
def test_estimate_is_equivariant_to_units_and_order(seed, ambiguity, units):
    x, rng = draw_correlated(60, 3, seed), np.random.default_rng(seed)
    x[:12] += [20, -20, 0]
    rows, columns = rng.permutation(60), rng.permutation(3)
    expected = estimate_covariance(x, ambiguity).values["covariance"] * np.outer(units, units)
    actual = estimate_covariance((x * units)[rows][:, columns], ambiguity).values["covariance"]
    np.testing.assert_allclose(actual, expected[columns][:, columns], rtol=1e-6)


def test_auto_does_not_halve_a_curved_table():
    table = load_public_table("medicaldata", "indometh")
    assert estimate_covariance(table, "trimming").values["level"] < 0.15


@pytest.mark.parametrize(
    ("package", "name", "columns"),
    [("AER", "FrozenJuice", slice(None)), ("Ecdat", "USPS", slice(-13, -5))],
)
def test_auto_keeps_a_second_era(package, name, columns):
    table = load_public_table(package, name).iloc[:, columns].dropna()
    assert estimate_covariance(table, "trimming").values["level"] < 0.15


def test_auto_trims_a_quarter_of_scattered_errors():
    x = np.random.default_rng(0).normal(size=(400, 5))
    x[:100] *= 8
    assert estimate_covariance(x, "trimming").values["level"] == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("row_count", [80, 1000])
def test_auto_keeps_its_breakdown_point(row_count):
    x = np.random.default_rng(0).normal(size=(row_count, 5))
    x[: 2 * row_count // 5] += 4
    assert estimate_covariance(x, "trimming").values["level"] == pytest.approx(0.4, abs=0.015)


@pytest.mark.parametrize("level", [0.01, 0.1, 0.4])
def test_a_large_subset_is_the_nearest_to_its_own_estimate(level):
    x = draw_correlated(25_000, 3, 9)
    x[: int(24_900 * level)] *= 1e6
    is_kept = estimate_covariance(x, make_trimming(level)).tables["rows"]["kept"].to_numpy() == 1
    deviations = x - x[is_kept].mean(axis=0)
    distances = np.vecdot(deviations @ np.linalg.inv(np.cov(x[is_kept].T)), deviations)
    assert distances[is_kept].max() < distances[~is_kept].min()


def test_shrinkage_allows_for_a_relation_that_few_rows_have_by_chance():
    x = draw_correlated(1000, 12, 10)
    x[:12, 6:] = x[:12, :6]
    values = estimate_covariance(x[:12], "wasserstein").values
    assert np.linalg.eigvalsh(values["covariance"]).min() > 0.1


def test_shrinkage_of_columns_that_are_collinear_in_single_precision():
    x = draw_correlated(2000, 4, 11)
    x = np.column_stack([x, x[:, :2] + x[:, 2:]]).astype(np.float32).astype(float)
    result = estimate_covariance(x, {"type": "wasserstein", "radius": 1e-4})
    assert result.guarantee == "exact"
