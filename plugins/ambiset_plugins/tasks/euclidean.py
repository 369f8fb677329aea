"""The coordinates of the tasks that measure Euclidean distances between rows."""

import numpy as np

from ambiset import Array, Context, SpecError, WeightedSample


def get_center(context: Context) -> Array:
    """Return the columns' medians under trimming, and otherwise their means."""
    sample, ambiguity = context.sample, context.spec.ambiguity
    return (sample.robust_moments if ambiguity and ambiguity.trims else sample.moments)[0]


def standardize_sample(context: Context) -> WeightedSample:
    """Return the rows less `get_center`, in units of `cost.scale`, which is all that applies."""
    sample, metric = context.sample, context.metric
    is_euclidean = metric.cost.lp_norm == 2 and metric.order == 2 and metric.whitening is None
    if not (is_euclidean and metric.movable.all()):
        raise SpecError(
            f"the task '{context.spec.task.name}' uses squared Euclidean distances",
            "cost",
            hint="give only `scale`",
        )
    x = sample.x - get_center(context)
    return WeightedSample(np.divide(x, metric.scales, out=x), sample.mass, sample.counts)
