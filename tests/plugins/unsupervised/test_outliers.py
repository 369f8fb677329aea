import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from ambiset_plugins.statistics.outliers.conditional import Conditional
from tests.plugins.trimming.support import load_public_table
from tests.support import DATA


def find_outliers(table, **entries):
    return ambiset.run({"task": "outliers", **entries}, table)


def get_attribution(result, row):
    return result.tables["rows"].select("column", "value").row(row - 1)


def draw_correlated(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    return 0.7 * (rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1)))


def draw_shop_table(row_count=1000, seed=0):
    """Return skewed, tied, binary and text columns, with missing cells."""
    rng = np.random.default_rng(seed)
    region = rng.choice(3, row_count)
    area = np.exp(rng.normal(4, 0.5, row_count))
    table = pd.DataFrame(
        {
            "region": np.array(["north", "south", "west"])[region],
            "area": area,
            "rent": area * np.exp(rng.normal(region, 0.05)),
            "staff": rng.poisson(2, row_count).astype(float),
            "debt": np.exp(rng.normal(8, 1, row_count)) * (rng.random(row_count) < 0.3),
            "open": (rng.random(row_count) < 0.9).astype(float),
            "temperature": rng.normal(10 + 8 * region, 1),
        }
    )
    return table.mask((rng.random(table.shape) < 0.05) & (np.arange(row_count) >= 20)[:, None])


def test_the_impossible_diamonds_rank_first():
    table = load_public_table("ggplot2", "diamonds")
    result = find_outliers(table)
    sizes = table[["x", "y", "z"]]
    impossible = np.flatnonzero(((sizes == 0) | (sizes > 20)).any(axis=1))
    rows = result.tables["rows"]
    assert len(impossible) == 23
    assert set(impossible) <= set(np.argsort(-rows["outlyingness"].to_numpy())[:100])
    assert result.values["level"] < 0.02
    assert all(float(value) == 0 or float(value) > 20 for value in rows["value"].gather(impossible))


@pytest.mark.parametrize("transform", [np.positive, np.exp])
@pytest.mark.parametrize("shape", [(300, 1), (400, 20), (3000, 5)])
def test_clean_tables_are_barely_flagged(transform, shape):
    assert find_outliers(transform(draw_correlated(*shape, 0))).values["level"] < 0.005


@pytest.mark.parametrize(
    ("package", "name"),
    [("Ecdat", "USnewspapers"), ("Ecdat", "NaturalPark"), ("AER", "GSOEP9402")],
)
def test_trends_and_common_values_are_not_flagged(package, name):
    assert find_outliers(load_public_table(package, name)).values["level"] < 0.02


def test_a_common_sentinel_in_a_rating_is_flagged():
    ratings = np.random.default_rng(0).choice([1, 2, 3, 4, 5], 500, p=[0.1, 0.2, 0.4, 0.2, 0.1])
    ratings[:40] = 9
    assert find_outliers({"rating": ratings}).values["trimmed_rows"] == list(range(1, 41))


def test_a_wide_lognormal_table_is_barely_flagged():
    tables = (np.random.default_rng(seed).lognormal(0, 0.7, (60, 100)) for seed in (106, 112))
    assert sum(len(find_outliers(table).values["trimmed_rows"]) for table in tables) <= 3


def test_each_kind_of_error_is_found_and_blamed():
    table = draw_shop_table()
    assert find_outliers(table).values["level"] < 0.005
    table.loc[0, "area"] /= 1000
    table.loc[1, "staff"] = -1
    table.loc[2, "region"] = "nroth"
    table.loc[3, "open"] = 9
    table.loc[4, "rent"] *= 2  # typical for the column, but not for the area
    table.loc[5, "region"] = "north" if table.loc[5, "region"] != "north" else "west"
    table.loc[6, "debt"] = 1e9
    result = find_outliers(table)
    assert result.values["trimmed_rows"][:7] == list(range(1, 8))
    assert len(result.values["trimmed_rows"]) <= 10
    columns = [get_attribution(result, row)[0] for row in range(1, 8)]
    assert columns[4] in ("rent", "area")
    assert columns[:4] + columns[5:] == ["area", "staff", "region", "open", "region", "debt"]
    assert [get_attribution(result, row)[1] for row in (2, 3)] == ["-1", "nroth"]


@pytest.mark.parametrize("error", ["sentinel", "shift", "correlation"])
def test_a_tenth_of_outliers_do_not_mask_each_other(error):
    x = draw_correlated(1000, 4, 1)
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    x[:100, 1] = {"sentinel": -999, "shift": x[:100, 1] + 8, "correlation": x[:100, 1] + 1}[error]
    trimmed_rows = find_outliers(x).values["trimmed_rows"]
    assert trimmed_rows[:100] == list(range(1, 101))
    assert len(trimmed_rows) <= 103


def test_a_given_level_trims_the_highest_scores():
    result = find_outliers(
        draw_correlated(200, 3, 2), ambiguity={"type": "trimming", "level": 0.05}
    )
    expected = result.tables["rows"].sort("outlyingness").tail(10)["row"]
    assert result.values["trimmed_rows"] == sorted(expected)


@pytest.mark.parametrize("kind", ["constant", "collinear", "wide", "empty", "identifier"])
def test_degenerate_columns_give_a_result(kind):
    table = pd.DataFrame(draw_correlated(40, 60 if kind == "wide" else 3, 3)).add_prefix("x")
    table["extra"] = {
        "constant": 7.0,
        "collinear": table["x1"] + table["x2"],
        "wide": 0.0,
        "empty": np.nan,
        "identifier": [f"order {index}" for index in range(40)],
    }[kind]
    table.loc[4, "x0"] = 50
    result = find_outliers(table)
    assert (result.values["trimmed_rows"], get_attribution(result, 5)[0]) == ([5], "x0")


def test_a_table_of_text_only():
    result = find_outliers({"color": ["red"] * 600 + ["blue"] * 399 + ["bleu"]})
    assert (result.values["trimmed_rows"], get_attribution(result, 1000)) == (
        [1000],
        ("color", "bleu"),
    )


def test_missing_drop_counts_the_dropped_rows():
    spec = {"task": "outliers", "data": {"path": DATA / "penguins.csv", "missing": "drop"}}
    values = ambiset.run(spec).values
    assert (values["rows_used"], values["rows_dropped"]) == (333, 11)


def test_a_stored_model_scores_new_rows(tmp_path):
    table = draw_shop_table(500)
    fitted = find_outliers(table)
    fitted.save(tmp_path)
    batch = table.iloc[:3, ::-1].copy().assign(unused="a")
    batch.loc[2, "region"] = "east"
    result = find_outliers(batch, task={"type": "outliers", "model": tmp_path})
    actual, expected = (each.tables["rows"]["outlyingness"][:2] for each in (result, fitted))
    np.testing.assert_allclose(actual, expected)
    assert (result.values["trimmed_rows"], get_attribution(result, 3)) == ([3], ("region", "east"))
    with pytest.raises(ambiset.DataError, match="column 'region': the model expects text"):
        find_outliers(batch.assign(region=1), task={"type": "outliers", "model": tmp_path})


def test_missing_cells_are_marginalized():
    x, rng = draw_correlated(30, 5, 4), np.random.default_rng(0)
    covariance = np.cov(x.T)
    x[rng.random(x.shape) < 0.3] = np.nan
    actual = Conditional.from_rows(x, np.linalg.inv(covariance))
    for index, row in enumerate(x):
        present = np.flatnonzero(~np.isnan(row))
        precision = np.linalg.inv(covariance[np.ix_(present, present)])
        residuals = np.abs(precision @ row[present]) / np.sqrt(precision.diagonal())
        assert actual.residuals[index, present] == pytest.approx(residuals)
        assert actual.squared_distances[index] == pytest.approx(
            row[present] @ precision @ row[present]
        )


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1e-6, 3.0, 1e7]))
def test_outliers_are_invariant_to_units_and_order(seed, unit):
    table = draw_shop_table(300, seed)
    table.loc[:4, "rent"] *= 50
    expected = find_outliers(table).tables["rows"]["outlyingness"].to_numpy()
    shuffled = table.assign(rent=unit * table["rent"]).sample(frac=1, random_state=seed)
    actual = find_outliers(shuffled.reset_index(drop=True).iloc[:, ::-1]).tables["rows"]
    # The search for the core is random, so the scores agree only closely.
    np.testing.assert_allclose(actual["outlyingness"], expected[shuffled.index], rtol=0.1, atol=0.3)


def test_a_row_counter_is_not_modelled():
    trend = np.maximum(np.arange(500) - 100, 0) + np.random.default_rng(0).normal(size=500)
    assert find_outliers({"day": np.arange(500), "price": trend}).values["level"] < 0.01
