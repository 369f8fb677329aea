import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ambiset_plugins.statistics.calibration import fit_calibration


def draw_labels(row_count, seed, flip_rate=0.0):
    """Return scores that overstate the log-odds by a factor of 2 and an offset of 1, and labels."""
    rng = np.random.default_rng(seed)
    log_odds = 2.5 * rng.normal(size=row_count)
    y = np.where(rng.logistic(size=row_count) < log_odds, 1.0, -1.0)
    return 2 * log_odds + 1, np.where(rng.random(row_count) < flip_rate, -y, y)


def calibrate_scores(scores, y):
    return fit_calibration(scores, y, np.full(len(y), 1 / len(y)), len(y))


def test_clean_labels_give_the_logistic_regression():
    scores, y = draw_labels(5000, 0)
    expected = LogisticRegression(alpha=0).fit(scores[:, None], y)
    actual = calibrate_scores(scores, y)
    assert actual.label_noise == 0
    assert actual.slope == pytest.approx(expected.coef_[0, 0], rel=0.01)
    assert actual.intercept == pytest.approx(expected.intercept_[0], abs=0.01)


def test_flipped_labels_do_not_flatten_the_slope():
    actual = calibrate_scores(*draw_labels(20_000, 1, flip_rate=0.1))
    assert (actual.slope, actual.intercept, actual.label_noise) == pytest.approx(
        (0.5, -0.5, 0.1), rel=0.15
    )


def test_outlying_scores_are_ignored():
    scores, y = draw_labels(2000, 2)
    contaminated = calibrate_scores(np.append(scores, [-80.0] * 150), np.append(y, [1.0] * 150))
    assert contaminated.slope == pytest.approx(calibrate_scores(scores, y).slope, rel=0.01)


def test_separable_classes_give_a_finite_slope():
    y = np.repeat([-1.0, 1.0], 9)
    assert calibrate_scores(y, y).slope == pytest.approx(np.log(10), rel=1e-4)


def test_constant_scores_give_the_base_rate():
    actual = calibrate_scores(np.ones(100), np.repeat([-1.0, 1.0], [79, 21]))
    assert (actual.slope, actual.intercept) == pytest.approx((0, np.log(22 / 80)))
