"""The forms of a sample that a task can request."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ambiset
from ambiset import Needs, Source
from ambiset.data.inputs import Inputs

DAYS = pd.date_range("2024-01-01", periods=4)


def load_samples(needs, data, reference=None, **keys):
    inputs = Inputs({"data": data, "reference": reference})
    return inputs.load(Source(**keys), None if reference is None else Source(), needs).samples


def test_codes_keep_missing_cells_and_share_levels():
    data, reference = load_samples(
        Needs(uses_codes=True),
        {"a": [None, None], "k": ["v", None], "empty": [np.nan] * 2, "day": DAYS[:2].date},
        {"day": ["2024-01-02"] * 2, "k": ["u", "V"], "a": [1, 2], "empty": ["p", "q"]},
    )
    assert data.encoding.levels["k"] == ("V", "u", "v")
    np.testing.assert_array_equal(data.x, [[np.nan, 2, np.nan, 0], [np.nan, np.nan, np.nan, 1]])
    assert reference.x.tolist() == [[1, 1, 0, 1], [2, 0, 1, 1]]


def test_extra_columns_omit_excluded_ones():
    data = {"a": [1, 2]}
    _, reference = load_samples(Needs(), data, data | {"b": [1, 2], "c": [1, 2]}, exclude="c")
    assert reference.extra_columns == ("b",)


@pytest.mark.parametrize(
    ("add_dates", "keys"),
    [
        (lambda frame, days: frame.set_index(days), {}),
        (lambda frame, days: frame.set_index(days.to_period("D")), {}),
        (lambda frame, days: frame.assign(d=days.strftime("%d %B %Y")), {"id": "d"}),
        (lambda frame, days: frame.assign(d=days.strftime("%Y%m%d").astype(int)), {"exclude": "d"}),
    ],
)
def test_inferred_time_sorts_rows_and_marks_gaps(add_dates, keys):
    frame = add_dates(pd.DataFrame({"price": [4, 3, None, 1]}), DAYS[::-1])
    (sample,) = load_samples(Needs(infers_time=True), frame, missing="drop", **keys)
    assert sample.x[:, 0].tolist() == [1, 3, 4]
    assert sample.is_adjacent.tolist() == [False, True]


def test_conflicting_date_columns_raise():
    data = {"a": range(4), "start": DAYS, "end": DAYS[::-1]}
    with pytest.raises(ambiset.DataError, match=r"'start', 'end'.*`time`"):
        load_samples(Needs(infers_time=True), data, features="a")


def test_cluster_and_exposure_are_roles():
    data = {"a": [1, 2], "site": ["p", "q"], "years": [0.5, 2]}
    (sample,) = load_samples(Needs(), data, cluster="site", exposure="years")
    assert sample.features == ("a",)
    assert sample.roles["data.cluster"].tolist() == ["p", "q"]
    assert sample.roles["data.exposure"].tolist() == [0.5, 2]
    with pytest.raises(ambiset.DataError, match="row 2, column 'years': expected an exposure > 0"):
        load_samples(Needs(), data | {"years": [1, 0]}, cluster="site", exposure="years")


def test_classes_are_indices():
    (sample,) = load_samples(Needs("classes"), {"a": range(4), "y": list("cabc")}, target="y")
    assert (sample.encoding.classes, sample.y.tolist()) == (("a", "b", "c"), [2, 0, 1, 2])


def make_sparse_input(rng):
    x = rng.normal(size=(600, 5)) * (rng.random((600, 5)) < [0, 0.1, 0.6, 1, 1])
    x[:, 4] = 0.1
    return sparse.coo_matrix(x), rng.normal(size=600)


def make_many_levels(rng):
    levels = [f"k{index % 250}" for index in range(600)]
    return {"k": levels, "a": rng.normal(size=600), "y": rng.normal(size=600)}


@pytest.mark.parametrize("make_data", [make_sparse_input, make_many_levels])
def test_sparse_sample_matches_dense(make_data):
    data = make_data(np.random.default_rng(0))
    (expected,), (actual,) = (
        load_samples(Needs("number", baseline=True, accepts_sparse=flag), data, target="y")
        for flag in (False, True)
    )
    rows = np.arange(0, 600, 2)
    assert isinstance(actual.x, sparse.csr_array)
    np.testing.assert_array_equal(actual.take(rows).x.toarray(), expected.x[rows])
    np.testing.assert_allclose(actual.moments, expected.moments, rtol=1e-9)
    np.testing.assert_allclose(actual.robust_moments, expected.robust_moments, rtol=1e-9)
