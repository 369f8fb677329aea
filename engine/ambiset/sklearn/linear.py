"""scikit-learn estimators over the task `fit`."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ambiset.api import run
from ambiset.data.inputs import Inputs
from ambiset.data.sample import Needs
from ambiset.data.source import Source
from ambiset.errors import SpecError
from ambiset.model.fitted import FittedModel
from ambiset.model.loss import Loss
from ambiset.numerics.arrays import Array
from ambiset.plugin.registry import load_registry
from ambiset.plugin.slot import build_component
from ambiset.sklearn.base import SpecEstimator, check_sample_weight, get_kept_fractions

_COMPONENTS = ("loss", "cost", "ambiguity", "solver")
_TARGET_COLUMN = "(target)"


class _LinearEstimator(SpecEstimator):
    def __init__(
        self,
        loss: Any,
        cost: Any,
        ambiguity: Any,
        solver: Any,
        fit_intercept: bool,
        penalty: Any,
        missing: str,
        seed: int,
    ) -> None:
        self.loss = loss
        self.cost = cost
        self.ambiguity = ambiguity
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.penalty = penalty
        self.missing = missing
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _validate_numbers(self, *data: Any, **options: Any) -> Any:
        options["ensure_all_finite"] = self.missing == "error" or "allow-nan"
        return validate_data(self, *data, accept_sparse="csr", dtype=np.float64, **options)

    def _validate_training_data(self, x: Any, y: Any, is_numeric: bool) -> tuple[Any, Array]:
        """Return a frame with text columns as it is, and any other X as a matrix of floats."""
        self._reads_frames = _has_text_columns(x)
        if not self._reads_frames:
            return tuple(self._validate_numbers(x, y, y_numeric=is_numeric))
        y = validate_data(self, y=y, y_numeric=is_numeric)
        check_consistent_length(x, y)
        return validate_data(self, x, skip_check_array=True), y

    def _fit_models(
        self, x: Any, targets: list[Array], weights: Array | None, is_classifier: bool
    ) -> tuple[list[dict[str, Any]], list[Array]]:
        """Fit each of `targets`. Return the values and the kept fractions of each fit.

        The results are not stored, since they refer to the data.
        """
        table, data = self._make_table(x, weights)
        task = {"type": "fit", "fit_intercept": self.fit_intercept, "penalty": self.penalty or {}}
        data |= {"target": _TARGET_COLUMN, "missing": self.missing}
        document = self._make_document(task, data, _COMPONENTS)
        loss = document.resolve(load_registry()).loss
        if loss and loss.is_margin != is_classifier:
            estimator = "RobustClassifier" if loss.is_margin else "RobustRegressor"
            raise SpecError(f"'{loss.name}' is for {estimator}", "loss")
        values, kept = [], []
        for target in targets:
            result = run(document, table.add_column(_TARGET_COLUMN, pl.Series(target)))
            values.append(result.values | {"notes": result.notes})
            kept.append(get_kept_fractions(result, len(target)))
        self._models = [FittedModel.from_values(each, task) for each in values]
        self.feature_names_out_ = np.array(self._models[0].encoding.features, dtype=object)
        return values, kept

    def _compute_scores(self, x: Any) -> Array:
        check_is_fitted(self)
        if self._reads_frames:
            x = validate_data(self, x, reset=False, skip_check_array=True)
        else:
            x = self._validate_numbers(x, reset=False)
        if self._reads_frames or self.missing != "error":
            encoding = self._models[0].encoding
            needs = Needs(
                encoding=encoding, target_is_optional=True, is_training=False, accepts_sparse=True
            )
            inputs = Inputs({"data": self._make_table(x, None)[0]}, load_registry())
            x = inputs.load(Source(), None, needs, ()).samples[0].x
        return np.asarray(x @ self.coef_.T + self.intercept_)

    def _build_loss(self) -> Loss:
        loss: Loss = build_component(Loss, self.loss)
        return loss


class RobustRegressor(RegressorMixin, _LinearEstimator):  # type: ignore[misc]
    """A linear regression that minimises the worst-case loss over an ambiguity set.

    `loss`, `cost`, `ambiguity`, `solver`, `penalty`, `missing` and `seed` take what a spec takes.
    By default the set is a Wasserstein ball whose radius is chosen from the data. X is an array, a
    sparse matrix, or a frame, whose text columns become indicators. Integers in `sample_weight`
    count as repeated rows, and other weights as relative masses.

    After `fit`: `coef_` (in the order of `feature_names_out_`), `intercept_`, `kept_` (each row's
    fraction, under trimming) and `values_` (the result's values, such as `radius`, and its notes).
    """

    def __init__(
        self,
        loss: Any = "squared",
        cost: Any = None,
        ambiguity: Any = "wasserstein",
        solver: Any = "auto",
        *,
        fit_intercept: bool = True,
        penalty: Any = None,
        missing: str = "error",
        seed: int = 0,
    ) -> None:
        super().__init__(loss, cost, ambiguity, solver, fit_intercept, penalty, missing, seed)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = self._validate_training_data(X, y, is_numeric=True)
        weights = check_sample_weight(sample_weight, len(y))
        (self.values_,), (self.kept_,) = self._fit_models(x, [y.astype(float)], weights, False)
        self.coef_, self.intercept_ = self._models[0].coefficients, self._models[0].intercept
        return self

    def predict(self, X: Any) -> Array:
        scores = self._compute_scores(X)
        return self._build_loss().compute_predictions(scores)


class RobustClassifier(ClassifierMixin, _LinearEstimator):  # type: ignore[misc]
    """A linear classifier that minimises the worst-case loss; see RobustRegressor.

    The loss `multinomial` fits all classes at once. With any other loss and more than two classes,
    each class is fitted against the rest. `kept_` and `values_` have an entry for each fit. `coef_`
    and `intercept_` have one for each class, or just one for two classes; under trimming they are
    calibrated, unlike those in `values_`.
    """

    def __init__(
        self,
        loss: Any = "logistic",
        cost: Any = None,
        ambiguity: Any = "wasserstein",
        solver: Any = "auto",
        *,
        fit_intercept: bool = True,
        penalty: Any = None,
        missing: str = "error",
        seed: int = 0,
    ) -> None:
        super().__init__(loss, cost, ambiguity, solver, fit_intercept, penalty, missing, seed)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = self._validate_training_data(X, y, is_numeric=False)
        check_classification_targets(y)
        weights = check_sample_weight(sample_weight, len(y))
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}; a classifier needs two")
        if self._is_multinomial():
            targets = [np.searchsorted(self.classes_, y)]
        else:
            positives = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
            targets = [(y == label).astype(float) for label in positives]
        self.values_, kept = self._fit_models(x, targets, weights, True)
        self.kept_ = np.array(kept)
        models = [model.apply_calibration() for model in self._models]
        self.coef_ = np.vstack([model.coefficients for model in models])
        self.intercept_ = np.hstack([model.intercept for model in models])
        if len(self.coef_) == len(self.classes_) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        return self

    def decision_function(self, X: Any) -> Array:
        scores = self._compute_scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def _is_multinomial(self) -> bool:
        try:
            return self._build_loss().target_kind == "classes"
        except ValueError:  # the spec reports an invalid loss, with its key
            return False

    def _has_probabilities(self) -> bool:
        return self._build_loss().probability(np.zeros((1, 1))) is not None

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        scores = self._compute_scores(X)
        if len(self.classes_) == 2:
            scores = np.hstack([0 * scores if self._is_multinomial() else -scores, scores])
        probabilities = self._build_loss().probability(scores)
        assert probabilities is not None
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _has_text_columns(x: Any) -> bool:
    if isinstance(x, pl.DataFrame):
        return not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in x.dtypes)
    return hasattr(x, "columns") and any(
        dtype.kind not in "fiub" for dtype in getattr(x, "dtypes", ())
    )
