"""The values, summary and figures of `covariance`."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import Answer, Array, Exhibit, Figure, Sample, Solution, format_value
from ambiset.problems.covariance import CovarianceProblem, compute_squared_distances
from ambiset_plugins.tasks.trimmed_rows import (
    draw_outlyingness,
    list_trimmed_rows,
    list_trimming_facts,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELLED_COLUMNS = 30
_MAX_ANNOTATED_COLUMNS = 12


@dataclass(frozen=True)
class CovarianceResult:
    """An estimate in the problem's coordinates, which are (x − center)/scales."""

    sample: Sample
    problem: CovarianceProblem
    point: Array
    kept: Array
    center: Array
    scales: Array

    @cached_property
    def mean(self) -> Array:
        return np.asarray(self.center + self.point[0] * self.scales)

    @cached_property
    def covariance(self) -> Array:
        factor = np.linalg.inv(self.point[1:]) * self.scales
        return np.asarray(factor.T @ factor)

    @property
    def precision(self) -> Array:
        whitening = self.point[1:] / self.scales[:, None]
        return np.asarray(whitening @ whitening.T)

    @property
    def log_determinant(self) -> float:
        return float(2 * (np.log(self.scales).sum() - np.linalg.slogdet(self.point[1:])[1]))

    @cached_property
    def correlation(self) -> Array:
        deviations = np.sqrt(self.covariance.diagonal())
        return np.asarray(self.covariance / np.outer(deviations, deviations))

    @cached_property
    def distances(self) -> Array:
        """Each row's Mahalanobis distance."""
        squared = compute_squared_distances(self.problem.sample.x, self.point[None])
        return np.asarray(np.sqrt(squared[0]))


def build_answer(
    result: CovarianceResult, settled: dict[str, Any], solution: Solution[Array]
) -> Answer:
    sample = result.sample
    values = {
        "mean": dict(zip(sample.features, result.mean.tolist(), strict=True)),
        "covariance": result.covariance,
        "precision": result.precision,
        "log_determinant": result.log_determinant,
        **settled,
    }
    if "level" in values:
        values["trimmed_rows"] = list_trimmed_rows(sample, result.kept)
    facts = list_trimming_facts(values)
    if "radius" in values:
        facts.append(("radius", f"{format_value(values['radius'])} ({values['radius_reason']})"))

    def draw_rows(axes: Axes) -> None:
        draw_outlyingness(sample.rows, result.distances, result.kept, "Mahalanobis distance", axes)

    figures = [Figure("Distance of each row from the mean", draw_rows)]
    if len(sample.features) > 1:
        figures.insert(0, Figure("Correlations", partial(_draw_correlations, result), height=5.0))
    return Answer(
        _format_headline(result, values),
        values,
        solution,
        [partial(_build_column_table, result), Exhibit(facts)],
        {"rows": lambda: sample.table({"kept": result.kept, "outlyingness": result.distances})},
        figures,
    )


def _format_headline(result: CovarianceResult, values: dict[str, Any]) -> str:
    count, clauses = len(result.mean), []
    if "level" in values:
        clauses.append(f"with {100 * values['level']:.3g}% of the rows set aside")
    if values.get("radius"):
        clauses.append(
            f"shrunk within a Wasserstein ball of radius {format_value(values['radius'])}"
        )
    subject = f"Mean and covariance of {count:,} {'column' if count == 1 else 'columns'}"
    return f"{subject}, {' and '.join(clauses) or 'from the sample as it is'}."


def _build_column_table(result: CovarianceResult) -> Exhibit:
    features, columns = result.sample.features, [result.mean, np.sqrt(result.covariance.diagonal())]
    header = ["column", "mean", "s.d."]
    if result.problem.ambiguity:
        header += ["sample mean", "sample s.d."]
        columns += result.sample.moments
    if len(features) > 1:
        correlations = result.correlation - np.eye(len(features))
        partners = (np.abs(correlations) - np.eye(len(features))).argmax(axis=1)
        header += ["most correlated with", "correlation"]
        columns += [np.array(features)[partners], correlations[np.arange(len(features)), partners]]
    return Exhibit(list(zip(features, *columns, strict=True)), header)


def _draw_correlations(result: CovarianceResult, axes: Axes) -> None:
    names = [format_value(name)[:24] for name in result.sample.features]
    image = axes.imshow(result.correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label="correlation")
    axes.grid(visible=False)
    if len(names) <= _MAX_LABELLED_COLUMNS:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
    if len(names) <= _MAX_ANNOTATED_COLUMNS:
        for (row, column), value in np.ndenumerate(result.correlation):
            color = "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=7, color=color)
