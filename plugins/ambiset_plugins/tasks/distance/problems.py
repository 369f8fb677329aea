"""Build the problem that a `distance` spec poses."""

import math

import numpy as np

from ambiset import (
    Array,
    Context,
    Cost,
    DataError,
    Distribution,
    Encoding,
    Sample,
    Source,
    SpecError,
    TrimmingSet,
)
from ambiset.problems.semidiscrete import SemidiscreteProblem
from ambiset.problems.transport import TransportProblem

_MAX_COST = 1e280


def pose_between_samples(context: Context) -> TransportProblem:
    data, reference, metric = context.sample, context.reference, context.metric
    assert isinstance(reference, Sample)
    x, y = metric.embed(data.x), metric.embed(reference.x)
    _check_overflow(metric.cost, (x, data), (y, reference))
    return TransportProblem(x, data.mass, y, reference.mass, metric.cost, *_get_levels(context))


def pose_to_distribution(distribution: Distribution, context: Context) -> SemidiscreteProblem:
    data, metric = context.sample, context.metric
    if distribution.dimension not in (None, len(data.features)):
        raise SpecError(
            f"this distribution has dimension {distribution.dimension}, but the data has "
            f"{len(data.features)} features",
            "reference",
            hint="choose the columns with data.features",
        )
    _check_overflow(metric.cost, (metric.embed(data.x), data))
    return SemidiscreteProblem(data.x, data.mass, distribution, metric, _get_levels(context)[0])


def pose_from_matrix(cost: Cost, context: Context) -> TransportProblem:
    costs = cost.read_matrix()
    data, reference = load_matrix_samples(costs.shape, context)
    sides = zip((data, reference), costs.shape, ("rows", "columns"), strict=True)
    for sample, count, axis_name in sides:
        if sample.rows_in_file not in (0, count):
            raise DataError(
                f"the cost matrix has {count:,} {axis_name}, but {sample.origin} has "
                f"{sample.rows_in_file:,} rows",
                hint="it needs a row for each row of `data`, and a column for each row of "
                "`reference`",
            )
    if (len(data.rows), len(reference.rows)) != costs.shape or data.is_timed or reference.is_timed:
        costs = costs[np.ix_(data.rows - 1, reference.rows - 1)]
    return TransportProblem(
        data.x, data.mass, reference.x, reference.mass, cost, *_get_levels(context), costs
    )


def load_matrix_samples(shape: tuple[int, ...], context: Context) -> tuple[Sample, Sample]:
    """Return the samples of a matrix's rows and columns. One without a table has equal masses."""

    def load_sample(key: str, count: int) -> Sample:
        source = getattr(context.spec, key)
        if context.inputs.has(key, source) or source not in (None, Source()):
            return context.inputs.read(key, source, context.spec.task.needs(context.spec))
        rows = np.arange(1, count + 1)
        return Sample(np.empty((count, 0)), np.full(count, 1 / count), rows, Encoding(()))

    return load_sample("data", shape[0]), load_sample("reference", shape[1])


def _get_levels(context: Context) -> tuple[float, float]:
    trimming = context.spec.ambiguity
    if not isinstance(trimming, TrimmingSet):
        return 0.0, 0.0
    return trimming.alpha, trimming.reference_level


def _check_overflow(cost: Cost, *sides: tuple[Array, Sample]) -> None:
    """Raise DataError at a cell so far from the first row that its cost may exceed `_MAX_COST`."""
    origin = sides[0][0][0]
    power = 2.0 if math.isinf(cost.order) else max(cost.order, 2.0)
    max_offset = _MAX_COST ** (1 / power) / (2 * len(origin))
    for points, sample in sides:
        if max(points.max(), -points.min()) <= max_offset / 2:
            continue
        offsets = np.abs(points - origin)
        if offsets.max() > max_offset:
            row, column = np.unravel_index(offsets.argmax(), offsets.shape)
            raise DataError(
                f"this value is so far from the first row of the data that its cost at order "
                f"{cost.order:g} overflows",
                location=f"{sample.origin}, row {sample.rows[row]}, "
                f"column '{sample.features[column]}'",
                hint="lower cost.order, or set cost.scale",
            )
