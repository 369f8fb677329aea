"""Apply a fitted model to data."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Answer, Context, Loss, Needs, Spec, SpecError
from ambiset_plugins.tasks.linear_model import MODEL_KEYS, ModelTask
from ambiset_plugins.tasks.predict.report import build_exhibits, build_figures, format_headline
from ambiset_plugins.tasks.predict.results import Predictions


class Predict(ModelTask):
    """Predict each row with a model, and score it where the target is known."""

    name = "predict"
    reads = MODEL_KEYS
    accepts_multiclass = True

    threshold: float | None = Field(
        None,
        description="The probability above which a row is positive (default 0.5); for a loss "
        "that gives no probability, the score (default 0).",
    )

    def complete(self, spec: Spec) -> Spec:
        spec = super().complete(spec)
        if spec.loss is None:
            raise SpecError("`coefficients` need a loss, which says what they predict", "loss")
        if self.threshold is not None:
            _check_threshold(self.threshold, spec.loss)
        return spec

    def needs(self, spec: Spec) -> Needs:
        return replace(super().needs(spec), target_is_optional=True, accepts_sparse=True)

    def pose(self, context: Context) -> None:
        self.get_coefficients(context.sample)

    def answer(self, problem: None, context: Context) -> Answer:
        sample, loss = context.sample, context.spec.loss
        assert loss is not None
        predictions = Predictions(self.get_model(sample, loss), loss, sample, self.threshold)
        values: dict[str, Any] = {}
        if predictions.is_scored.any():
            values = {
                **predictions.compute_metrics(),
                "rows_scored": int(predictions.is_scored.sum()),
                "constant": predictions.fit_constant().compute_metrics(),
            }
        return Answer(
            format_headline(predictions, values),
            values,
            exhibits=build_exhibits(predictions, values),
            tables={"predictions": predictions.build_table},
            figures=build_figures(predictions),
        )


def _check_threshold(threshold: float, loss: Loss) -> None:
    if loss.target_kind != "class":
        raise SpecError(
            f"applies to a classifier with one positive class, and '{loss.name}' is not one",
            "task.threshold",
            hint="remove this key",
        )
    if loss.probability(np.zeros(1)) is not None and not 0 < threshold < 1:
        raise SpecError(
            f"expected a probability between 0 and 1, got {threshold:g}", "task.threshold"
        )
