"""A radius large enough to contain the true distribution."""

import math
from typing import Any

import numpy as np

from ambiset import (
    Array,
    Context,
    Cost,
    DataError,
    FitProblem,
    Metric,
    Radius,
    RadiusRule,
    StochasticProblem,
)
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.radius_rules.base import list_transport_objections, mark_seed_dependent
from ambiset_plugins.statistics.resampling import ObservationCounts

_MAX_HALF_SIZE = 1000
_SPLIT_COUNT = 40


class ConcentrationRadius(RadiusRule):
    """The distance between random halves of the sample: very cautious, for comparison."""

    name = "concentration"

    def objections(self, problem: Any) -> list[str]:
        return list_transport_objections(problem)

    def choose(self, problem: StochasticProblem, confidence: float, context: Context) -> Radius:
        sample, metric = problem.sample, problem.sample_metric
        assert metric is not None
        rows = ObservationCounts.by_content(sample.x, sample.y, sample.mass, sample.counts)
        points = _embed_movable_columns(problem, metric)
        half_size = int(rows.counts.sum()) // 2
        if not half_size:
            raise DataError("the radius rule 'concentration' needs at least two rows, got one")
        if not points.shape[1]:
            return Radius(0.0, self.name, "no column can move")
        mark_seed_dependent(context)
        size = min(half_size, _MAX_HALF_SIZE)
        distances = _sample_distances(rows, points, metric.cost, size, context)
        radius = float(np.quantile(distances, confidence))
        reason = f"the {100 * confidence:g}% quantile of the distance between two random halves"
        if size < half_size and radius:
            coarse = _sample_distances(rows, points, metric.cost, size // 4, context).mean()
            rate = np.clip(math.log(coarse / distances.mean(), 4) if coarse else 0.0, 0.0, 0.5)
            radius *= float((size / half_size) ** rate)
            reason += f", extrapolated from {size:,} rows a side at the rate n^-{rate:.2f}"
        return Radius(radius, self.name, reason)


def _embed_movable_columns(problem: StochasticProblem, metric: Metric) -> Array:
    """Return the columns that can move, the target included, in the cost's coordinates."""
    points = metric.embed(problem.sample.x)[:, metric.movable]
    if isinstance(problem, FitProblem) and math.isfinite(metric.label):
        design = problem.design
        unit = 2 / metric.label ** (1 / metric.order) if design.is_margin else metric.label_reach
        return np.column_stack([points, design.y / unit])
    return points


def _sample_distances(
    rows: ObservationCounts, points: Array, cost: Cost, size: int, context: Context
) -> Array:
    """Return the Wasserstein distances between random disjoint pairs of `size` observations."""
    rng = context.rng(f"halves of {size}")

    def draw_problem() -> TransportProblem:
        first = rng.multivariate_hypergeometric(rows.counts, size)
        second = rng.multivariate_hypergeometric(rows.counts - first, size)
        (a, p), (b, q) = rows.make_subset(first), rows.make_subset(second)
        return TransportProblem(points[a], p / p.sum(), points[b], q / q.sum(), cost)

    problems = (draw_problem() for _ in context.progress(range(_SPLIT_COUNT), "comparing halves"))
    costs = np.array([solution.objective for solution in context.solve_each(problems)])
    return np.asarray(cost.as_distance(costs))
