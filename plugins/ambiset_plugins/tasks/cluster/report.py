"""The values, summary and figures of `cluster`."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ambiset import (
    Answer,
    Array,
    Exhibit,
    Figure,
    Sample,
    Solution,
    TrimmingSet,
    format_value,
    is_trimmed,
    weighted_gram,
)
from ambiset.problems.cluster import ClusterProblem, find_nearest_centers
from ambiset_plugins.tasks.trimmed_rows import (
    add_legend,
    draw_outlyingness,
    get_marker_style,
    list_trimmed_rows,
    list_trimming_facts,
    select_plotted_rows,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_CLUSTERS = 8
_PLOT_MARGIN = 0.5
"""Trimmed rows are in view up to this fraction of the kept rows' range beyond them."""


@dataclass(frozen=True)
class ClusterResult:
    """Clusters in decreasing order of mass. `point` is in the problem's coordinates."""

    sample: Sample
    problem: ClusterProblem
    point: Array
    centers: Array
    """In the data's units."""
    labels: Array
    distances: Array
    kept: Array

    @classmethod
    def from_point(
        cls, sample: Sample, problem: ClusterProblem, point: Array, center: Array, scales: Array
    ) -> Self:
        labels, squared_distances = find_nearest_centers(problem.sample.x, point)
        kept = np.ones(len(labels))
        if isinstance(problem.ambiguity, TrimmingSet):
            kept = problem.ambiguity.compute_kept(problem, point)
        masses = np.bincount(labels, kept * sample.mass, len(point))
        order = np.lexsort((point[:, 0], -masses.round(12)))
        point, labels = point[order], np.argsort(order)[labels]
        centers = center + point * scales
        return cls(sample, problem, point, centers, labels, np.sqrt(squared_distances), kept)

    @cached_property
    def masses(self) -> Array:
        """The fraction of the sample that each cluster keeps."""
        return np.bincount(self.labels, self.kept * self.sample.mass, len(self.point))


def build_answer(
    result: ClusterResult, chosen: dict[str, Any], solution: Solution[Array]
) -> Answer:
    sample, count = result.sample, len(result.point)
    values = {
        "clusters": count,
        "features": sample.features,
        "centers": result.centers,
        "cluster_shares": result.masses,
        "objective": solution.objective,
        **chosen,
        "trimmed_rows": list_trimmed_rows(sample, result.kept),
    }
    trimmed = (
        f", with {100 * values['level']:.3g}% of the rows set aside" if values["level"] else ""
    )
    headline = (
        f"{count:,} {'cluster' if count == 1 else 'clusters'}{trimmed}: the mean squared distance "
        f"to a centre is {format_value(solution.objective)} (the best found)."
    )
    facts = list_trimming_facts(values)
    if "cluster_scores" in values:
        reason = (
            "the best ratio of between to within variance"
            if count > 1
            else "no tighter than a normal sample's"
        )
        facts.insert(0, ("number of clusters", f"{count} (auto: {reason})"))
    columns = {"cluster": result.labels, "kept": result.kept, "outlyingness": result.distances}
    label = "distance in units of the scale"
    draw_rows = partial(draw_outlyingness, sample.rows, result.distances, result.kept, label)
    return Answer(
        headline,
        values,
        solution,
        [partial(_build_center_table, result), Exhibit(facts)],
        {"rows": partial(sample.table, columns)},
        [
            Figure("The clusters", partial(_draw_clusters, result), height=5.0),
            Figure("Distance of each row from its centre", draw_rows),
        ],
    )


def _build_center_table(result: ClusterResult) -> Exhibit:
    listed = slice(_MAX_LISTED_CLUSTERS)
    shares = [f"{100 * mass:.3g}%" for mass in result.masses[listed]]
    rows = [("(share of rows)", *shares)]
    rows += zip(result.sample.features, *result.centers[listed], strict=True)
    title = "centre of cluster"
    if len(shares) < len(result.centers):
        title += f" ({len(shares)} largest of {len(result.centers):,})"
    return Exhibit(rows, (title, *map(str, range(len(shares)))))


def _project_rows(result: ClusterResult, rows: Array) -> tuple[Array, Array, list[str]]:
    """Return the plane coordinates of `rows` and of the centres, and the axes' labels."""
    features = [format_value(name) for name in result.sample.features]
    if len(features) == 2:
        return result.sample.x[rows], result.centers, features
    if len(features) == 1:
        coordinates = np.column_stack([result.sample.x[rows, 0], result.sample.rows[rows]])
        middle = np.full(len(result.centers), result.sample.rows.mean())
        return coordinates, np.column_stack([result.centers, middle]), [*features, "row"]
    x, mass = result.problem.sample.x[rows], (result.kept * result.sample.mass)[rows]
    mean = np.average(x, axis=0, weights=mass)
    variances, directions = np.linalg.eigh(weighted_gram(x - mean, mass))
    plane = directions[:, :-3:-1]
    labels = [
        f"principal component {index + 1} ({100 * variance / (variances.sum() or 1.0):.0f}% of the "
        "variance)"
        for index, variance in enumerate(variances[:-3:-1])
    ]
    return (x - mean) @ plane, (result.point - mean) @ plane, labels


def _draw_clusters(result: ClusterResult, axes: Axes) -> None:
    rows = np.flatnonzero(select_plotted_rows(result.distances))
    coordinates, centers, (x_label, y_label) = _project_rows(result, rows)
    trimmed, style = is_trimmed(result.kept[rows]), get_marker_style(len(rows))
    colors = result.labels[rows][~trimmed] % 10
    x, y = coordinates[~trimmed].T
    axes.scatter(x, y, c=colors, cmap="tab10", vmin=-0.5, vmax=9.5, **style)
    if trimmed.any() and not trimmed.all():
        low, high = coordinates[~trimmed].min(axis=0), coordinates[~trimmed].max(axis=0)
        margin = _PLOT_MARGIN * (high - low)
        clipped = coordinates[trimmed].clip(low - margin, high + margin)
        is_clipped = (clipped != coordinates[trimmed]).any()
        label = "set aside (the farthest are drawn at the edge)" if is_clipped else "set aside"
        style["linewidths"] = 0.7
        axes.scatter(clipped[:, 0], clipped[:, 1], color="black", marker="x", label=label, **style)
        add_legend(axes)
    for index, center in enumerate(centers):
        frame = {"boxstyle": "circle", "facecolor": "white", "edgecolor": "black"}
        axes.annotate(str(index), center, ha="center", va="center", bbox=frame)
    axes.set(xlabel=x_label, ylabel=y_label)
