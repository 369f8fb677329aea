"""A model's predictions for a sample, and their metrics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ambiset import Array, FittedModel, Loss, Sample, compute_exposure_offset, format_class
from ambiset_plugins.statistics.metrics import (
    Metrics,
    compute_binary_metrics,
    compute_multiclass_metrics,
    compute_regression_metrics,
    fit_constant_score,
)

_MIN_CLASS_MASS = 1e-300


@dataclass(frozen=True)
class Predictions:
    model: FittedModel
    loss: Loss
    sample: Sample
    threshold: float | None = None
    """The probability, or for a loss without one the score, above which a row is positive."""

    @cached_property
    def scores(self) -> Array:
        return self.model.compute_scores(self.sample, self.loss)

    @cached_property
    def probabilities(self) -> Array | None:
        """Of the positive class; for several classes, a column for each."""
        return self.loss.probability(self.model.calibrate_scores(self.scores))

    @cached_property
    def predicted(self) -> Array:
        """Numbers in the target's units, or indices into the classes (1 is the positive class)."""
        if self.model.family == "multiclass":
            return np.asarray(self.scores.argmax(axis=1))
        if self.model.family != "margin":
            return self.model.encoding.invert_target(self.loss.compute_predictions(self.scores))
        if self.threshold is not None and self.probabilities is not None:
            return (self.probabilities > self.threshold).astype(int)
        return (self.model.calibrate_scores(self.scores) > (self.threshold or 0.0)).astype(int)

    @cached_property
    def is_scored(self) -> Array:
        """Whether each row's target is known."""
        y = self.sample.y
        return np.zeros(len(self.sample.rows), dtype=bool) if y is None else ~np.isnan(y)

    def build_table(self) -> pl.DataFrame:
        if not self.loss.is_margin:
            return self.sample.table({"prediction": self.predicted})
        labels = self._list_labels()
        columns: dict[str, Any] = {
            "prediction": pl.Series(labels, strict=False).gather(self.predicted)
        }
        if self.model.family == "multiclass":
            if self.probabilities is not None:
                names = (f"probability={format_class(label)}" for label in labels)
                columns |= dict(zip(names, self.probabilities.T, strict=True))
            return self.sample.table(columns)
        if self.probabilities is not None:
            columns["probability"] = self.probabilities
        return self.sample.table(columns | {"score": self.scores})

    def compute_metrics(self) -> Metrics:
        """Return the metrics of the rows whose target is known, of which there must be some."""
        target, mass = self._get_scored_rows()
        scores, predicted = self.scores[self.is_scored], self.predicted[self.is_scored]
        metrics: Metrics = {"mean_loss": float(mass @ self.loss.compute_losses(target, scores))}
        if self.model.family == "multiclass":
            return metrics | compute_multiclass_metrics(target.astype(int), predicted, mass)
        if self.model.family == "margin":
            return metrics | compute_binary_metrics(target > 0, predicted > 0, scores, mass)
        target = self.model.encoding.invert_target(target)
        return metrics | compute_regression_metrics(target, predicted, mass)

    def fit_constant(self) -> Predictions:
        """Return the predictions of the model without slopes that suits the scored rows best."""
        model, (target, mass) = self.model, self._get_scored_rows()
        intercept: Any
        if model.family == "multiclass":
            class_mass = np.bincount(target.astype(int), mass, len(model.intercept))
            intercept = np.log(np.maximum(class_mass, _MIN_CLASS_MASS))
        else:
            offset = np.zeros(len(self.is_scored)) + compute_exposure_offset(self.sample, self.loss)
            intercept = fit_constant_score(self.loss, target, mass, offset[self.is_scored])
        constant = replace(
            model, coefficients=0 * model.coefficients, intercept=intercept, calibration=None
        )
        return Predictions(constant, self.loss, self.sample)

    def _get_scored_rows(self) -> tuple[Array, Array]:
        assert self.sample.y is not None
        mass = self.sample.mass[self.is_scored]
        return self.sample.y[self.is_scored], mass / mass.sum()

    def _list_labels(self) -> list[Any]:
        """Return the labels that `predicted` indexes."""
        encoding = self.sample.encoding
        if self.model.family == "multiclass":
            return list(encoding.classes)
        if (positive := encoding.positive) is None:
            return [-1, 1]
        others = [label for label in encoding.classes if label != positive]
        return [others[0], positive] if len(others) == 1 else [f"not {positive}", str(positive)]
