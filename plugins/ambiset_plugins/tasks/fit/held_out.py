"""A fit's losses and metrics on held-out rows, for `validation`."""

from dataclasses import replace

from ambiset import Array, Evaluation, FittedModel, Loss, Sample
from ambiset_plugins.statistics.metrics import (
    Metrics,
    compute_binary_metrics,
    compute_multiclass_metrics,
    compute_regression_metrics,
)
from ambiset_plugins.tasks.predict.results import Predictions


def evaluate_model(model: FittedModel, loss: Loss, sample: Sample) -> Evaluation:
    if model.encoding.features != sample.features:  # the fit chose one of `feature_sets`
        columns = [sample.features.index(name) for name in model.encoding.features]
        sample = replace(sample, x=sample.x[:, columns], encoding=model.encoding)
    assert sample.y is not None
    predictions = Predictions(model, loss, sample)
    outputs = {"target": model.encoding.invert_target(sample.y), "predicted": predictions.predicted}
    if model.family == "margin":
        outputs["score"] = model.calibrate_scores(predictions.scores)
    return Evaluation(
        loss.compute_losses(sample.y, predictions.scores),
        outputs,
        lambda: predictions.build_table().drop(sample.table({}).columns),
    )


def compute_prediction_metrics(evaluation: Evaluation, mass: Array, loss: Loss) -> Metrics:
    target, predicted = evaluation.outputs["target"], evaluation.outputs["predicted"]
    if loss.target_kind == "classes":
        return compute_multiclass_metrics(target.astype(int), predicted, mass)
    if loss.target_kind == "class":
        return compute_binary_metrics(target > 0, predicted > 0, evaluation.outputs["score"], mass)
    return compute_regression_metrics(target, predicted, mass)
