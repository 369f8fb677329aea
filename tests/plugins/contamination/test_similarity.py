import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ambiset import DataError, SpecError, TimeLimitError
from tests.plugins.contamination.support import (
    GIVEN,
    compare_tables,
    draw_contaminated,
    draw_series,
    run,
)

VERDICT_KEYS = ("level", "lower_bound", "p_value")


def get_verdict(result):
    return [result.values[key] for key in VERDICT_KEYS]


def test_outliers_on_both_sides_are_found(tmp_path):
    rng = np.random.default_rng(1)
    data, reference = draw_contaminated(rng, 600, 60), draw_contaminated(rng, 400, 40, shift=-8)
    result = compare_tables(data, reference, 0.03)
    values = result.values
    assert values["level"] == pytest.approx(0.1) and 0.05 < values["lower_bound"] < 0.1
    assert values["trimmed_rows"] == list(range(1, 61))
    assert values["reference_trimmed_rows"] == list(range(1, 41))
    assert values["trimmed_distance"] < 2 * values["threshold"] < values["distance"] / 4
    result.save(tmp_path)
    report = (tmp_path / "report.html").read_text()
    sections = ("<h1>Drift in", "Columns that differ", "<svg", "The worst rows")
    assert sorted(sections, key=report.index) == list(sections)


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, 2), st.floats(0.001, 0.3), st.sampled_from([0.01, 0.1]))
def test_headline_level_rows_and_verdict_agree(seed, shift, claim, significance):
    data, reference = np.random.default_rng(seed).standard_normal((2, 90, 2))
    data[:, 0] += shift
    result = compare_tables(data, reference, claim, {"significance": significance})
    values, rows, columns = result.values, result.tables["rows"], result.tables["columns"]
    assert values["reject"] == (claim < values["lower_bound"])
    assert values["lower_bound"] <= values["level"] >= columns["level"].max()
    assert values["p_value"] <= columns["p_value"].min()
    assert abs(len(values["trimmed_rows"]) - 90 * values["level"]) <= 0.5 + 1e-9
    assert (f"{100 * values['level']:.3g}%" if values["level"] else "no row") in result.headline
    assert rows.sort(rows["outlyingness"].round(9), -rows["kept"])["kept"].is_sorted(
        descending=True
    )


@settings(max_examples=5)
@given(st.integers(0, 999), st.sampled_from([1e-9, 3.0, 1e12]))
def test_units_row_order_and_column_order_change_nothing(seed, unit):
    rng = np.random.default_rng(seed)
    tables = []
    for shift in 0.7, 0.0:
        a = rng.normal(shift, 1, 120)
        b = np.where(rng.random(120) < 0.1, np.nan, (a + rng.standard_normal(120)).round())
        tables.append({"a": a, "b": b, "c": rng.choice(list("xyz"), 120)})
    order = rng.permutation(120)
    changed = [
        {"c": t["c"][order], "b": t["b"][order] * unit, "a": t["a"][order] * unit} for t in tables
    ]
    expected, actual = compare_tables(*tables, 0), compare_tables(*changed, 0)
    assert get_verdict(actual) == pytest.approx(get_verdict(expected), rel=1e-6, abs=0)
    assert actual.values["distance"] == pytest.approx(expected.values["distance"])
    assert (
        sorted(order[np.array(actual.values["trimmed_rows"], int) - 1] + 1)
        == expected.values["trimmed_rows"]
    )


def test_distances_and_cost_shares_are_those_of_the_distance_task():
    data, reference = np.random.default_rng(2).standard_normal((2, 50, 3)) * [1, 5, 0.2]
    cost = {"scale": "robust", "norm": 1}
    expected = run("distance", data, reference, cost=cost).values
    result = compare_tables(data, reference, cost=cost)
    for key in "distance", "cost_shares", "scales":
        assert result.values[key] == pytest.approx(expected[key])
    level, distance = result.tables["curve"].row(-1)
    trimming = {"type": "trimming", "level": level, "reference_level": level}
    trimmed = run("distance", data, reference, cost=cost, ambiguity=trimming)
    assert distance == pytest.approx(trimmed.values["distance"])


@pytest.mark.parametrize(
    "x", [np.ones(9), np.arange(9.0), np.zeros(1), np.eye(150)[:, :3].cumsum(0)]
)
def test_equal_samples(x):
    assert get_verdict(compare_tables(x, x, 0)) == [0, 0, 1]


def test_counts_equal_repeated_rows():
    rng = np.random.default_rng(4)
    x, reference = draw_contaminated(rng, 100, 20, 2).round(), rng.normal(size=(150, 2)).round()
    counts, reference = rng.integers(1, 4, 100), dict(zip("ab", reference.T, strict=True))
    counted = {"a": x[:, 0], "b": x[:, 1], "n": counts}
    repeated = dict(zip("ab", x.repeat(counts, axis=0).T, strict=True))
    actual = get_verdict(compare_tables(counted, reference, 0.1, source={"counts": "n"}))
    assert actual == pytest.approx(get_verdict(compare_tables(repeated, reference, 0.1)))
    assert actual[0] == pytest.approx(counts[:20].sum() / counts.sum())


def test_a_histogram_of_billions_of_observations():
    data = {"kind": ["a", "b", "c"], "n": [3.0e9, 0.9e9, 0.1e9]}
    reference = {"kind": ["a", "b"], "n": [3e9, 1e9]}
    counts = {"counts": "n"}
    values = compare_tables(data, reference, source=counts, reference=counts).values
    assert [values["level"], values["lower_bound"]] == pytest.approx([0.025, 0.025], abs=1e-4)


def test_weights_count_by_mass():
    rng = np.random.default_rng(5)
    x = draw_contaminated(rng, 400, 40, shift=30)[:, 0]
    data, reference = {"x": x, "w": np.where(x > 20, 3, 1)}, {"x": rng.standard_normal(400)}
    values = compare_tables(data, reference, source={"weights": "w"}).values
    assert values["level"] == pytest.approx(120 / 480)
    assert values["trimmed_rows"] == list(range(1, 41))


@pytest.mark.parametrize("role", ["time", "cluster"])
def test_dependent_rows_are_not_drift_but_a_break_is(role):
    rng = np.random.default_rng(6)
    is_timed = role == "time"
    labels = np.arange(2000) // (1 if is_timed else 40)
    data, reference = (
        {
            "x": draw_series(rng, 2000)
            if is_timed
            else rng.normal(rng.normal(size=50)[labels], 0.3),
            "t": labels,
        }
        for _ in range(2)
    )
    spec = {"source": {role: "t"}, "reference": {role: "t"}}
    assert compare_tables({"x": data["x"]}, {"x": reference["x"]}, 0).values["reject"]
    assert not compare_tables(data, reference, 0, **spec).values["reject"]
    data["x"][1000:] = 0.0
    values = compare_tables(data, reference, 0.05, **spec).values
    assert values["reject"] and values["trimmed_rows"] == list(range(1001, 2001))


def test_a_batch_of_one_cluster_takes_the_variance_of_the_reference():
    rng, days = np.random.default_rng(8), np.arange(3000) // 100
    reference = {"x": rng.normal(rng.normal(0, 0.2, 30)[days]), "day": days}
    batch = {"x": rng.normal(0.3, 1, 100), "day": np.full(100, 30)}
    spec = {"source": {"cluster": "day"}, "reference": {"cluster": "day"}}
    assert compare_tables(batch, reference, **spec).values["level"] == 0
    assert compare_tables(batch | {"x": batch["x"] + 3}, reference, 0.05, **spec).values["reject"]
    with pytest.raises(DataError, match="at least 5 clusters, got 1"):
        compare_tables(reference, batch, **spec)
    with pytest.raises(SpecError, match=r"reference\.cluster"):
        compare_tables(batch, reference, source={"cluster": "day"})


def test_a_distribution_is_refused():
    with pytest.raises(SpecError, match="validate_model"):
        compare_tables(np.arange(9.0), None, reference=GIVEN)


def test_the_time_limit_stops_the_test():
    data, reference = np.random.default_rng(7).standard_normal((2, 20_000, 20))
    with pytest.raises(TimeLimitError, match="time_limit"):
        compare_tables(data, reference, solver={"type": "auto", "time_limit": 0.05})
