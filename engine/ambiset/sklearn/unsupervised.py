"""scikit-learn estimators for tables with no target."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin, OutlierMixin
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils.validation import check_is_fitted, validate_data

from ambiset.api import run
from ambiset.numerics.arrays import Array
from ambiset.numerics.trimming import is_trimmed
from ambiset.problems.cluster import find_nearest_centers
from ambiset.result.result import Result
from ambiset.sklearn.base import SpecEstimator, get_kept_fractions

_COMPONENTS = ("cost", "ambiguity", "solver")


class _UnsupervisedEstimator(SpecEstimator):
    def _run_task(self, task: dict[str, Any], x: Any, keys: tuple[str, ...]) -> Result:
        """Run `task` on `x`, and set `values_` and `kept_`."""
        table, data = self._make_table(x, None)
        result = run(self._make_document(task, data, keys), table)
        self.values_: dict[str, Any] = result.values | {"notes": result.notes}
        self.kept_ = get_kept_fractions(result, len(x))
        return result


class RobustCovariance(_UnsupervisedEstimator, EmpiricalCovariance):  # type: ignore[misc]
    """The mean and covariance that the task `covariance` estimates.

    `ambiguity`, `cost`, `solver` and `seed` take what a spec takes. The default, "trimming", is the
    minimum covariance determinant at a level chosen from the data; "wasserstein" is shrinkage,
    which also works with more columns than rows.

    After `fit`: `location_`, `covariance_`, `precision_`, `kept_` (each row's fraction) and
    `values_`. `score` and `mahalanobis` are those of scikit-learn's covariance estimators.
    """

    store_precision = True

    def __init__(
        self, ambiguity: Any = "trimming", cost: Any = None, solver: Any = "auto", *, seed: int = 0
    ) -> None:
        self.ambiguity = ambiguity
        self.cost = cost
        self.solver = solver
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        x = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        values = self._run_task({"type": "covariance"}, x, _COMPONENTS).values
        self.location_ = np.array(list(values["mean"].values()))
        self.covariance_ = np.array(values["covariance"])
        self.precision_ = np.array(values["precision"])
        return self


class TrimmedKMeans(ClusterMixin, _UnsupervisedEstimator):  # type: ignore[misc]
    """The trimmed k-means of the task `cluster`. An outlier has the label −1.

    `clusters` is a number or "auto". `ambiguity`, `cost`, `solver` and `seed` take what a spec
    takes. By default the columns are scaled robustly; `cost={"scale": "none"}` keeps their units.

    After `fit`: `cluster_centers_`, `labels_`, `max_distance_` (that of the farthest kept row from
    its centre, beyond which `predict` gives −1; infinite without trimming), `kept_` and `values_`.
    """

    def __init__(
        self,
        clusters: Any = "auto",
        ambiguity: Any = "trimming",
        cost: Any = None,
        solver: Any = "auto",
        *,
        seed: int = 0,
    ) -> None:
        self.clusters = clusters
        self.ambiguity = ambiguity
        self.cost = cost
        self.solver = solver
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        min_row_count = self.clusters if isinstance(self.clusters, int) else 1
        x = validate_data(self, X, dtype=np.float64, ensure_min_samples=min_row_count)
        task = {"type": "cluster", "clusters": self.clusters}
        values = self._run_task(task, x, _COMPONENTS).values
        self.cluster_centers_ = np.array(values["centers"])
        labels, distances = self._find_centers(x)
        self.max_distance_ = np.inf
        if values["trimmed_rows"]:
            self.max_distance_ = float(distances[~is_trimmed(self.kept_)].max(initial=0.0))
        self.labels_ = np.where(distances > self.max_distance_, -1, labels)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        labels, distances = self._find_centers(
            validate_data(self, X, dtype=np.float64, reset=False)
        )
        return np.where(distances > self.max_distance_, -1, labels)

    def _find_centers(self, x: Array) -> tuple[Array, Array]:
        """Return each row's nearest centre, and its distance in units of the cost's scale."""
        centers, scales = self.cluster_centers_, np.array(list(self.values_["scales"].values()))
        labels, squared = find_nearest_centers(
            (x - centers[0]) / scales, (centers - centers[0]) / scales
        )
        return labels, np.sqrt(squared)


class OutlierDetector(OutlierMixin, _UnsupervisedEstimator):  # type: ignore[misc]
    """The task `outliers`. `X` may have missing cells and, as a frame, text columns.

    `contamination` is the fraction of the training rows to flag, or "auto", which flags none of
    a clean table. As in scikit-learn's detectors, `predict` gives −1 for an outlier and 1
    otherwise, `score_samples` is minus the outlyingness, and `decision_function` is that less
    `offset_`.

    After `fit`: `offset_`, `kept_` and `values_`. `explain` names the cell to blame in each row.
    """

    def __init__(self, contamination: Any = 0.01, *, seed: int = 0) -> None:
        self.contamination = contamination
        self.seed = seed

    @property
    def ambiguity(self) -> dict[str, Any]:
        return {"type": "trimming", "level": self.contamination}

    def fit(self, X: Any, y: Any = None) -> Self:
        x = self._validate_rows(X, reset=True)
        result = self._run_task({"type": "outliers"}, x, ("ambiguity",))
        # The result's tables and figures would hold on to the data.
        self.model_ = replace(result, tables={}, exhibits=(), figures=(), trace=dict)
        self.offset_ = -result.values["cutoff"]
        return self

    def explain(self, X: Any) -> Any:
        """Return the task's table `rows` for `X`: `outlyingness`, and the `column` and `value`."""
        check_is_fitted(self)
        table, data = self._make_table(self._validate_rows(X, reset=False), None)
        document = self._make_document({"type": "outliers", "model": self.model_}, data, ())
        return run(document, table).tables["rows"]

    def score_samples(self, X: Any) -> Array:
        return np.asarray(-self.explain(X)["outlyingness"].to_numpy())

    def decision_function(self, X: Any) -> Array:
        return np.asarray(self.score_samples(X) - self.offset_)

    def predict(self, X: Any) -> Array:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _validate_rows(self, X: Any, reset: bool) -> Any:
        """Pass a frame on as it is, with its text columns. Anything else is read as numbers."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            ensure_min_samples=3 if reset else 1,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
