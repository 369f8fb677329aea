"""Weighted metrics against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ambiset_plugins.statistics.metrics import (
    compute_binary_metrics,
    compute_multiclass_metrics,
    compute_regression_metrics,
)

generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(generators)
def test_regression_metrics_agree(rng):
    target, prediction, mass = rng.exponential(size=(3, 30))
    expected = {
        "rmse": metrics.root_mean_squared_error(target, prediction, sample_weight=mass),
        "mae": metrics.mean_absolute_error(target, prediction, sample_weight=mass),
        "r2": metrics.r2_score(target, prediction, sample_weight=mass),
    }
    assert compute_regression_metrics(target, prediction, mass) == pytest.approx(expected)


@given(generators)
def test_binary_metrics_agree_on_tied_scores(rng):
    is_positive, mass = np.arange(60) < 20, rng.exponential(size=60)
    scores = np.round(rng.normal(size=60) + is_positive)
    is_predicted = scores > 0
    expected = {
        "accuracy": metrics.accuracy_score(is_positive, is_predicted, sample_weight=mass),
        "precision": metrics.precision_score(is_positive, is_predicted, sample_weight=mass),
        "recall": metrics.recall_score(is_positive, is_predicted, sample_weight=mass),
        "auc": metrics.roc_auc_score(is_positive, scores, sample_weight=mass),
    }
    assert compute_binary_metrics(is_positive, is_predicted, scores, mass) == pytest.approx(
        expected
    )


@given(generators)
def test_multiclass_metrics_agree_when_a_class_is_absent(rng):
    classes, predicted = rng.choice([0, 1, 3], 60), rng.integers(4, size=60)
    mass, labels = rng.exponential(size=60), np.unique(classes)
    expected = {
        "accuracy": metrics.accuracy_score(classes, predicted, sample_weight=mass),
        "balanced_accuracy": metrics.recall_score(
            classes, predicted, labels=labels, average="macro", sample_weight=mass
        ),
    }
    assert compute_multiclass_metrics(classes, predicted, mass) == pytest.approx(expected)


def test_undefined_metrics_are_none():
    is_positive, ones = np.zeros(4, bool), np.ones(4)
    expected = {"accuracy": 1, "precision": None, "recall": None, "auc": None}
    assert compute_binary_metrics(is_positive, is_positive, ones, ones) == expected
    assert compute_regression_metrics(0.1 * ones, ones, ones)["r2"] is None
