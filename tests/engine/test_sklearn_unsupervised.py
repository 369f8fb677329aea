import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.utils.estimator_checks import parametrize_with_checks

from ambiset.sklearn import OutlierDetector, RobustCovariance, TrimmedKMeans
from tests.support import DATA


@parametrize_with_checks([RobustCovariance(), OutlierDetector(), TrimmedKMeans(3)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_covariance_ignores_outliers_and_scores_by_likelihood():
    x = np.random.default_rng(0).uniform(size=(200, 3))
    x[:20] += 30
    fitted = RobustCovariance().fit(x)
    assert np.flatnonzero(fitted.kept_ == 0).tolist() == list(range(20))
    expected = multivariate_normal(x[20:].mean(axis=0), np.cov(x[20:].T, bias=True))
    assert fitted.score(x[20:]) == pytest.approx(expected.logpdf(x[20:]).mean())


def test_kmeans_labels_outliers_minus_one():
    x = np.random.default_rng(1).normal(size=(103, 2))
    x[60:100] += 10
    x[100:] += [[50, 0], [0, -60], [-40, 40]]
    fitted = TrimmedKMeans().fit(x)
    assert fitted.labels_.tolist() == [0] * 60 + [1] * 40 + [-1] * 3
    assert fitted.predict([[10, 10], [0, 0], [99, 99]]).tolist() == [1, 0, -1]


def test_detector_takes_text_and_missing_cells():
    table = pd.read_csv(DATA / "penguins.csv")
    fitted = OutlierDetector("auto").fit(table)
    batch = table.head(4).copy()
    batch.loc[1, "body_mass_g"] = 3.8
    assert fitted.predict(batch).tolist() == [1, -1, 1, 1]
    assert fitted.explain(batch).select("column", "value").row(1) == ("body_mass_g", "3.8")
