import numpy as np
import pytest

import ambiset

A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 40))


def get_notes(columns, radius=0.05):
    spec = {
        "task": "fit",
        "loss": "squared",
        "data": {"target": "y"},
        "ambiguity": {"type": "wasserstein", "radius": radius},
    }
    return " ".join(ambiset.run(spec, {"a": A, "b": B, "y": A + B + NOISE} | columns).notes)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"c": np.full(40, 0.1)}, "Constant, and so of no use to the fit: 'c'"),
        ({"c": ["same"] * 40}, "Constant, and so of no use to the fit: 'c'"),
        ({"c": 32 - 1.8 * B}, "'b' and 'c' are equal"),
        ({"c": C, "d": A + C}, "'a', 'c', 'd' are linearly dependent"),
        (
            {f"c{j}": np.roll(C, j) ** 3 + j * B**2 for j in range(39)},
            "41 features and only 40 rows",
        ),
    ],
)
def test_degenerate_columns_are_named(columns, message):
    assert message in get_notes(columns)


def test_a_rare_indicator_is_no_cause_for_a_note():
    assert get_notes({"c": np.arange(40) == 39}) == ""


def test_a_radius_that_removes_every_slope_is_noted():
    assert "Every slope is 0" in get_notes({}, radius=50)


def test_reweighting_fit_reports_worst_case_masses_and_no_sensitivity():
    spec = {"task": "fit", "loss": "squared", "ambiguity": {"type": "chi_square", "radius": 0.2}}
    result = ambiset.run(spec, (A, A + NOISE))
    rows = result.tables["rows"]
    assert "sensitivity" not in result.values
    assert rows["worst_case_mass"].dot(rows["loss"]) == pytest.approx(result.values["objective"])


def test_level_without_counts_is_noted():
    table = {"shop": ["a", "a", "b", "b", "c", "c"], "y": [3, 1, 0, 0, 2, 2]}
    result = ambiset.run({"task": "fit", "loss": "poisson", "data": {"target": "y"}}, table)
    assert "separate 2 rows whose target is 0" in " ".join(result.notes)
