from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import ambiset

UNSCALED = {"scale": "none"}


def find_clusters(x, clusters, level=None, **entries):
    ambiguity = None if level is None else {"type": "trimming", "level": level}
    task = {"type": "cluster", "clusters": clusters}
    return ambiset.run({"task": task, "ambiguity": ambiguity, **entries}, x)


def draw_clusters(sizes, outlier_count, seed):
    """Return unit normal clusters on a circle of radius 8, then distant rows, and the labels."""
    rng, angles = np.random.default_rng(seed), 2 * np.pi * np.arange(len(sizes)) / len(sizes)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    x = 8 * np.column_stack([np.cos(angles), np.sin(angles)])[labels]
    directions = rng.uniform(0, 2 * np.pi, outlier_count)
    radii = rng.uniform(20, 60, (outlier_count, 1))
    outliers = radii * np.column_stack([np.cos(directions), np.sin(directions)])
    return np.vstack([x + rng.normal(size=x.shape), outliers]), labels


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("cluster_count", "trimmed_count"), [(2, 2), (3, 1), (3, 0)])
def test_objective_matches_enumeration(seed, cluster_count, trimmed_count):
    x = np.random.default_rng(seed).standard_t(3, size=(8, 2))
    labels = np.array(list(product(range(-1, cluster_count), repeat=8)))
    members = labels[(labels < 0).sum(axis=1) == trimmed_count, None] == np.c_[:cluster_count]
    sums, sizes = members @ x, members.sum(axis=2).clip(min=1)
    costs = members @ np.square(x).sum(axis=1) - np.square(sums).sum(axis=2) / sizes
    result = find_clusters(x, cluster_count, trimmed_count / 8, cost=UNSCALED)
    assert result.values["objective"] == pytest.approx(
        costs.sum(axis=1).min() / (8 - trimmed_count)
    )


def test_no_trimming_is_as_good_as_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 5)) + 3 * rng.normal(size=(12, 5))[rng.integers(12, size=3000)]
    expected = KMeans(12, n_init=10, random_state=0).fit(x).inertia_ / 3000
    assert find_clusters(x, 12, cost=UNSCALED).values["objective"] <= expected * (1 + 1e-4)


def test_the_values_agree_with_the_table():
    x, _ = draw_clusters([50, 30, 20], 7, 1)
    result = find_clusters(x * [1, 100], 3, 0.1)
    values, rows = result.values, result.tables["rows"]
    centers, kept = np.array(values["centers"]), rows["kept"].to_numpy()
    deviations = (x * [1, 100] - centers[rows["cluster"]]) / list(values["scales"].values())
    squared = np.square(deviations).sum(axis=1)
    assert kept.mean() == pytest.approx(0.9)
    assert values["objective"] == pytest.approx(np.average(squared, weights=kept))
    np.testing.assert_allclose(rows["outlyingness"], np.sqrt(squared))
    assert values["cluster_shares"] == sorted(values["cluster_shares"], reverse=True)


@pytest.mark.parametrize(
    ("sizes", "outlier_count"), [([100] * 3, 0), ([80] * 5, 40), ([100] * 3, 70), ([300], 0)]
)
def test_auto_finds_the_clusters_and_the_outliers(sizes, outlier_count):
    x, labels = draw_clusters(sizes, outlier_count, 2)
    result = find_clusters(x, "auto", "auto", cost=UNSCALED)
    assert result.values["clusters"] == len(sizes)
    assert result.values["level"] == pytest.approx(outlier_count / len(x), abs=0.007)
    assert adjusted_rand_score(labels, result.tables["rows"]["cluster"][: len(labels)]) == 1


def test_auto_level_keeps_a_small_cluster():
    x, labels = draw_clusters([600, 350, 50], 15, 3)
    result = find_clusters(x, 3, "auto", cost=UNSCALED)
    assert result.values["level"] == pytest.approx(15 / 1015, abs=0.003)
    assert adjusted_rand_score(labels, result.tables["rows"]["cluster"][:1000]) == 1


def test_an_extreme_row_does_not_reduce_precision():
    x, _ = draw_clusters([40, 40], 0, 4)
    expected = find_clusters(x, 2, cost=UNSCALED).values["objective"]
    actual = find_clusters(np.vstack([x, [1e12, 0]]), 2, 1 / 81, cost=UNSCALED).values["objective"]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("clusters", [2, "auto"])
def test_constant_collinear_and_many_columns_give_a_result(clusters):
    x, labels = draw_clusters([10, 10], 0, 5)
    wide = np.column_stack([np.tile(x[:, :1], 30), np.ones(20), x[:, 1]])
    rows = find_clusters(wide, clusters, "auto").tables["rows"]
    assert adjusted_rand_score(labels, rows["cluster"]) == 1


def test_fewer_distinct_rows_than_clusters():
    result = find_clusters(np.repeat([[0.0], [1.0]], 5, axis=0), 3, "auto")
    assert (result.values["objective"], result.values["cluster_shares"]) == (0, [0.5, 0.5, 0])
    assert "empty" in result.notes[0]
    with pytest.raises(ambiset.DataError, match="2 rows cannot form 3 clusters"):
        find_clusters(np.eye(2), 3)


def test_counts_equal_repeated_rows():
    x, _ = draw_clusters([15, 15], 3, 6)
    counts = np.random.default_rng(0).integers(1, 4, 33)
    counted = find_clusters(
        {"a": x[:, 0], "b": x[:, 1], "n": counts}, 2, 0.15, data={"counts": "n"}
    )
    expected = find_clusters(x.repeat(counts, axis=0), 2, 0.15).values["centers"]
    np.testing.assert_allclose(counted.values["centers"], expected)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.lists(st.sampled_from([1e-6, -3.0, 1e7]), min_size=2, max_size=2))
def test_centers_are_equivariant_to_units_and_order(seed, units):
    x, _ = draw_clusters([40, 30, 20], 10, seed)
    expected = np.array(find_clusters(x, 3, 0.1).values["centers"]) * units
    actual = find_clusters(np.random.default_rng(seed).permutation(x * units)[:, ::-1], 3, 0.1)
    np.testing.assert_allclose(actual.values["centers"], expected[:, ::-1], rtol=1e-8)
