"""Figures of a transport plan."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ambiset import Array, Distribution, Figure, Quantiles, Sample, is_trimmed
from ambiset.problems.transport import Plan, TransportProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MARKS = 1500


def make_plan_figures(
    problem: TransportProblem, plan: Plan, samples: tuple[Sample, Sample], kept: tuple[Array, Array]
) -> list[Figure]:
    """`kept` has the fraction that each row of the two `samples` keeps."""
    costs = Figure("What the moves cost", partial(_draw_costs, problem, plan))
    if problem.matrix is not None:
        return [costs]
    if problem.x.shape[1] == 1:
        return [Figure("Where each value goes", partial(_draw_map, plan, *samples)), costs]
    draw = partial(_draw_moves, problem, plan, samples, kept)
    return [Figure("The plan, in the two columns that move most", draw), costs]


def make_distribution_figures(
    data: Sample, kept: Array, distribution: Distribution
) -> list[Figure]:
    if len(data.features) == 1:
        title, draw = "Kept rows against the distribution", _draw_quantiles
    else:
        title, draw = "Rows and draws, in the first two columns", _draw_rows_and_draws
    return [Figure(title, partial(draw, data, kept, distribution))]


def _subsample_marks(values: Array) -> Array:
    return values[:: 1 + len(values) // _MAX_MARKS]


def _draw_points(axes: Axes, points: Array, kept: Array, label: str, color: str) -> None:
    retained, trimmed = (
        _subsample_marks(points[rows]) for rows in (~is_trimmed(kept), is_trimmed(kept))
    )
    axes.scatter(
        retained[:, 0], retained[:, 1], s=12, color=color, label=label, zorder=2, rasterized=True
    )
    if len(trimmed):
        axes.scatter(
            trimmed[:, 0],
            trimmed[:, 1],
            s=22,
            color=color,
            marker="x",
            label=f"{label}, set aside",
            rasterized=True,
        )


def _draw_moves(
    problem: TransportProblem,
    plan: Plan,
    samples: tuple[Sample, Sample],
    kept: tuple[Array, Array],
    axes: Axes,
) -> None:
    from matplotlib.collections import LineCollection

    data, reference = samples
    moved = plan.mass @ np.abs(problem.x[plan.rows] - problem.y[plan.reference_rows])
    pair = np.sort(np.argsort(moved)[-2:])
    x, y = data.x[:, pair], reference.x[:, pair]
    ends = _subsample_marks(np.stack([x[plan.rows], y[plan.reference_rows]], axis=1))
    axes.add_collection(
        LineCollection(list(ends), colors="0.8", linewidths=0.5, zorder=0, rasterized=True)
    )
    _draw_points(axes, x, kept[0], "data", "C0")
    _draw_points(axes, y, kept[1], "reference", "C1")
    axes.set(xlabel=data.features[pair[0]], ylabel=data.features[pair[1]])
    axes.legend()


def _draw_diagonal(axes: Axes, sources: Array, targets: Array, name: str) -> None:
    axes.scatter(sources, targets, s=12, rasterized=True)
    axes.axline((sources[0], sources[0]), slope=1, color="0.6", linewidth=1, label="no move")
    axes.set(xlabel=f"{name} in the data", ylabel=f"{name} in the reference")
    axes.legend()


def _draw_map(plan: Plan, data: Sample, reference: Sample, axes: Axes) -> None:
    sources = data.x[_subsample_marks(plan.rows), 0]
    targets = reference.x[_subsample_marks(plan.reference_rows), 0]
    _draw_diagonal(axes, sources, targets, data.features[0])


def _draw_quantiles(data: Sample, kept: Array, distribution: Distribution, axes: Axes) -> None:
    order = np.argsort(data.x[:, 0])
    order = order[kept[order] > 0]
    mass = (kept * data.mass)[order]
    levels = _subsample_marks((np.cumsum(mass) - mass / 2) / mass.sum())
    quantiles = Quantiles(distribution)
    targets = quantiles.location + quantiles.scale * quantiles.evaluate_masses(levels, 1 - levels)
    _draw_diagonal(axes, _subsample_marks(data.x[order, 0]), targets, data.features[0])


def _draw_rows_and_draws(data: Sample, kept: Array, distribution: Distribution, axes: Axes) -> None:
    draws = distribution.draw(np.random.default_rng(0), _MAX_MARKS - 1, len(data.features))
    _draw_points(axes, draws[:, :2], np.ones(len(draws)), "distribution", "0.8")
    _draw_points(axes, data.x[:, :2], kept, "data", "C0")
    axes.set(xlabel=data.features[0], ylabel=data.features[1])
    axes.legend()


def _draw_costs(problem: TransportProblem, plan: Plan, axes: Axes) -> None:
    costs = problem.paired(plan.rows, plan.reference_rows)
    order = np.argsort(costs)
    marks = np.linspace(0, 1, 501)
    indices = np.searchsorted(np.cumsum(plan.mass[order]), marks).clip(max=len(costs) - 1)
    axes.plot(marks, costs[order][indices])
    axes.set(xlabel="share of the mass, cheapest moves first", ylabel="cost of the move")
