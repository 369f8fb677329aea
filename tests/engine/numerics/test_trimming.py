"""Trimming weights, weighted samples and risk measures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import ambiset


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3)), min_size=1), st.floats(0, 0.95))
def test_trimming_minimises_the_mean(rows, level):
    scores, counts = np.array(rows, dtype=float).T
    mass = counts / counts.sum()
    bounds = np.column_stack([0 * mass, mass / (1 - level)])
    expected = linprog(scores, A_eq=[np.ones(len(mass))], b_eq=[1], bounds=bounds).fun
    kept = mass * ambiset.compute_trimming_weights(scores, mass, level)
    assert kept.sum() == pytest.approx(1 - level)
    assert kept @ scores / kept.sum() == pytest.approx(expected, abs=1e-6)
    assert ambiset.compute_trimmed_mean(scores, mass, level) == pytest.approx(expected, abs=1e-6)


def test_tied_rows_keep_equal_fractions():
    kept = ambiset.compute_trimming_weights(np.array([1.0, 2, 2, 2]), np.full(4, 0.25), 0.25)
    assert kept == pytest.approx([1, 2 / 3, 2 / 3, 2 / 3])


@pytest.mark.parametrize("trimmed_count", range(1, 100, 7))
def test_whole_percentages_trim_whole_rows(trimmed_count):
    kept = ambiset.compute_trimming_weights(
        np.arange(100.0), np.full(100, 0.01), trimmed_count / 100
    )
    assert kept.tolist() == [1] * (100 - trimmed_count) + [0] * trimmed_count


def test_merged_duplicates_equal_counts():
    repeated = ambiset.WeightedSample(np.array([[2.0], [1], [2], [2]]), np.full(4, 0.25))
    merged, inverse = repeated.merge_duplicates()
    assert merged.x.tolist() == [[1], [2]] and inverse.tolist() == [1, 0, 1, 1]
    assert merged.mass.tolist() == [0.25, 0.75] and merged.effective_size == 4


def test_risk_measures_match_their_definitions():
    losses, mass = np.arange(10.0), np.full(10, 0.1)
    cvar = ambiset.RiskMeasure(mean_weight=2, cvar_weight=1, tail=0.25)
    assert cvar.compute_risk(losses, mass) == pytest.approx(2 * 4.5 + (9 + 8 + 7 / 2) / 2.5)
    variance = ambiset.RiskMeasure(mean_weight=0, variance_weight=1)
    assert variance.compute_risk(losses, mass) == pytest.approx(losses.var())
