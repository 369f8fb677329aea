"""Fits on sparse matrices and on text columns of many levels, against the dense computation."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import ambiset
from tests.plugins.fit.reference import get_coefficients, measure_peak_bytes


def make_table(row_count, level_count):
    rng = np.random.default_rng(0)
    codes = rng.permutation(row_count) % level_count
    a, b = rng.normal(size=row_count), rng.normal(1e6, 1, row_count)
    y = a + (b - 1e6) + rng.normal(size=level_count)[codes] + rng.normal(size=row_count)
    return pl.DataFrame({"a": a, "b": b, "shop": [f"s{code:04}" for code in codes], "y": y})


@pytest.mark.parametrize(
    ("loss", "radius", "cost"),
    [
        ("squared", 0, {}),
        ("squared", 0.1, {}),
        ("squared", 0.04, {"norm": "inf"}),
        ("huber", 0.1, {"fixed": ["x0"]}),
        ("logistic", 0.2, {}),
        ("hinge", 0.2, {"order": 1}),
        ("poisson", 0.1, {"order": "inf"}),
    ],
)
def test_sparse_matrix_gives_the_dense_fit(loss, radius, cost):
    table = make_table(900, 210)
    x, y = table.drop("y").to_dummies("shop", drop_first=True).to_numpy(), table["y"].to_numpy()
    y = {"logistic": y > 0, "hinge": y > 0, "poisson": np.round(np.exp(y / 3))}.get(loss, y)
    ball = {"type": "wasserstein", "radius": radius}
    spec = {"task": "fit", "loss": loss, "cost": cost, "ambiguity": ball}
    result, expected = (ambiset.run(spec, (matrix, y)) for matrix in (sparse.csr_array(x), x))
    assert result.values["objective"] == pytest.approx(expected.values["objective"], rel=1e-5)
    assert get_coefficients(result)[:-1] == pytest.approx(get_coefficients(expected)[:-1], abs=1e-3)


def test_memory_is_linear_in_the_nonzero_cells():
    table = make_table(6000, 1500)
    spec = {"task": "fit", "loss": "squared", "data": {"target": "y"}, "ambiguity": "wasserstein"}
    fit = ambiset.run(spec, table)
    predict = {"task": {"type": "predict", "model": fit}}
    assert ambiset.run(predict, table).values["mean_loss"] == pytest.approx(
        fit.values["empirical_risk"]
    )
    gram_bytes = 8 * 1500**2
    assert measure_peak_bytes(lambda: ambiset.run(spec, table)) < gram_bytes / 2
    assert measure_peak_bytes(lambda: ambiset.run(predict, table)) < gram_bytes / 2
