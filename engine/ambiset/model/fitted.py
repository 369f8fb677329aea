"""A fitted linear model: what `fit` stores in its result, and what later tasks load."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from ambiset.data.encoding import Encoding
from ambiset.data.sample import Sample
from ambiset.errors import SpecError, format_names
from ambiset.model.design import compute_exposure_offset
from ambiset.model.loss import Loss
from ambiset.numerics.arrays import Array
from ambiset.plugin.registry import Registry

Family = Literal["residual", "margin", "score", "multiclass"]


def get_loss_family(loss: Loss) -> Family:
    """Return how `loss` interprets a score. A model is valid under any loss of its family."""
    if loss.target_kind == "classes":
        return "multiclass"
    if loss.is_margin:
        return "margin"
    return "residual" if loss.is_residual else "score"


@dataclass(frozen=True)
class Training:
    """Statistics of the rows that a model was fitted to. Those that are not stored are None."""

    rows_used: int | None = None
    empirical_risk: float | None = None
    radius: float | None = None
    level: float | None = None
    fit_intercept: bool = True
    penalty: Mapping[str, float] = field(default_factory=dict)
    effective_sample_size: float | None = None
    mean_gradient: Array | None = None
    """Σ pᵢ·∂ℓ/∂zᵢ·(xᵢ, 1) over all rows, in the data's units."""


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The score `x @ coefficients.T + intercept`, with all that is needed to apply it."""

    encoding: Encoding
    """How columns become features, including the state of any transforms."""
    coefficients: Array
    """A slope for each feature in the data's units; for several classes, a row for each class."""
    intercept: Any
    """A number; for several classes, an array."""
    family: Family
    components: Mapping[str, Any] = field(default_factory=dict)
    """The spec entries of the resolved `loss`, `cost` and `ambiguity`."""
    exposure: str | None = None
    """The column of `data.exposure`."""
    calibration: Mapping[str, float] | None = None
    """The `slope` and `intercept` that turn a trimmed classifier's score into log-odds."""
    training: Training = field(default_factory=Training)

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], task: Mapping[str, Any], registry: Registry | None = None
    ) -> Self:
        """Return the model in a fit's `values`. `task` is the entry `task` of that fit's spec."""
        stored = values["model"]
        encoding = Encoding.from_dict(stored["encoding"], registry)
        family = stored.get("family", "margin" if encoding.classes else "residual")
        coefficients, intercept = values["coefficients"], values["intercept"]
        if family == "multiclass":
            names = list(map(format_class, encoding.classes))
            slopes = [[coefficients[name][key] for key in encoding.features] for name in names]
            intercept = np.array([intercept[name] for name in names])
        else:
            slopes = [coefficients[key] for key in encoding.features]
        gradient = stored.get("mean_gradient")
        training = Training(
            rows_used=values.get("rows_used"),
            empirical_risk=values.get("empirical_risk"),
            radius=values.get("radius"),
            level=values.get("level"),
            **{key: task[key] for key in ("fit_intercept", "penalty") if key in task},
            effective_sample_size=stored.get("effective_sample_size"),
            mean_gradient=None if gradient is None else np.array(gradient, dtype=float),
        )
        return cls(
            encoding,
            np.array(slopes, dtype=float),
            intercept,
            family,
            {key: stored[key] for key in ("loss", "cost", "ambiguity")},
            stored.get("exposure"),
            stored.get("calibration"),
            training,
        )

    def to_values(self) -> dict[str, Any]:
        """Return the keys `coefficients`, `intercept` and `model` of a fit's `values`."""
        features, intercept = self.encoding.features, self.intercept
        coefficients: dict[str, Any]
        if self.family == "multiclass":
            names = list(map(format_class, self.encoding.classes))
            rows = (dict(zip(features, row, strict=True)) for row in self.coefficients.tolist())
            coefficients = dict(zip(names, rows, strict=True))
            intercept = dict(zip(names, intercept.tolist(), strict=True))
        else:
            coefficients = dict(zip(features, self.coefficients.tolist(), strict=True))
        optional = {
            "exposure": self.exposure,
            "calibration": self.calibration,
            "effective_sample_size": self.training.effective_sample_size,
            "mean_gradient": self.training.mean_gradient,
        }
        model = {
            **self.components,
            "encoding": self.encoding.to_dict(),
            "family": self.family,
            **{key: value for key, value in optional.items() if value is not None},
        }
        return {"coefficients": coefficients, "intercept": intercept, "model": model}

    def compute_scores(self, sample: Sample, loss: Loss) -> Array:
        """Return each row's score, including its exposure; for several classes, a row of scores."""
        scores = sample.x @ self.coefficients.T + self.intercept
        return np.asarray(scores + compute_exposure_offset(sample, loss))

    def apply_calibration(self) -> Self:
        """Return the model whose scores are `calibrate_scores` of this one's."""
        slope = self.calibration["slope"] if self.calibration else 1.0
        intercept = self.calibrate_scores(self.intercept)
        return replace(
            self, coefficients=slope * self.coefficients, intercept=intercept, calibration=None
        )

    def calibrate_scores(self, scores: Array) -> Array:
        """Return the scores from which probabilities and predicted classes are computed."""
        if self.calibration is None:
            return scores
        return self.calibration["slope"] * scores + self.calibration["intercept"]


def format_class(label: Any) -> str:
    """Return a class as the text that a spec or a JSON key uses for it."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def build_feature_vector(given: Mapping[str, float], sample: Sample, key: str) -> Array:
    """Return the option `key`, a number for every feature by name, in the order of `sample.x`."""
    vector = np.full(len(sample.features), np.nan)
    for name, number in given.items():
        positions = sample.positions(name, key)
        if name in sample.encoding.levels:
            indicators = format_names(sample.encoding.features_of(name))
            raise SpecError(
                f"'{name}' is a text column", key, hint=f"give a number for each of {indicators}"
            )
        vector[positions] = number
    if missing := [sample.features[index] for index in np.flatnonzero(np.isnan(vector))]:
        raise SpecError(
            f"has no number for {format_names(missing)}", key, hint="add one, or exclude the column"
        )
    return vector
