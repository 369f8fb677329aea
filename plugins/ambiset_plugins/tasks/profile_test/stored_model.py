"""Compare new rows with those that a stored model was fitted to.

At the stored coefficients, the two samples' mean gradients differ by a normal error of covariance
Σ·(1/n + 1/m), whatever estimator gave the coefficients.
"""

from statistics import NormalDist

import numpy as np

from ambiset import Array, Context, Design, FitProblem, FittedModel, Penalty, Spec


def get_training_gradient(model: FittedModel, context: Context) -> Array:
    """Return the training rows' mean gradient of the spec's loss, in the data's units.

    If the model does not store it, it is estimated by that of the same estimator on the new rows.
    """
    sample, loss, training = context.sample, context.spec.loss, model.training
    fit_spec = Spec.model_validate(
        {"task": "fit", **model.components}, context={"registry": context.registry}
    )
    assert loss is not None and fit_spec.loss is not None and fit_spec.cost is not None
    is_same_loss, penalty = fit_spec.loss.dump() == loss.dump(), Penalty(**training.penalty)
    if is_same_loss and training.mean_gradient is not None:
        return training.mean_gradient
    if is_same_loss and training.fit_intercept and not (fit_spec.ambiguity or penalty):
        return np.zeros(len(sample.features) + 1)
    metric = fit_spec.cost.metric(sample, "standard")
    design = Design.of(sample, metric, training.fit_intercept, loss=fit_spec.loss)
    problem = FitProblem(design, fit_spec.loss, penalty=penalty).over(fit_spec.ambiguity)
    scores = design.compute_scores(context.solve(problem).point)
    weights = sample.mass * loss.compute_gradients(design.y, scores)
    return np.append(weights @ sample.x, weights.sum())


def compute_variance_factor(model: FittedModel, size: float) -> float:
    """Return the variance of the difference of the mean gradients, over that of the new rows'."""
    training = model.training
    factor = 1 + size / (training.effective_sample_size or training.rows_used or np.inf)
    if training.mean_gradient is None and training.level:
        # Two trimmed fits are compared, so divide by their efficiency under normal noise.
        normal = NormalDist()
        cutoff = normal.inv_cdf(1 - training.level / 2)
        factor /= 1 - training.level - 2 * cutoff * normal.pdf(cutoff)
    return float(factor)
