"""scikit-learn estimators over the tasks `fit`, `covariance`, `outliers` and `cluster`."""

from ambiset.sklearn.linear import RobustClassifier, RobustRegressor
from ambiset.sklearn.unsupervised import OutlierDetector, RobustCovariance, TrimmedKMeans

__all__ = [
    "OutlierDetector",
    "RobustClassifier",
    "RobustCovariance",
    "RobustRegressor",
    "TrimmedKMeans",
]
