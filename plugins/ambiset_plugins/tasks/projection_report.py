"""The values, text, tables and figures that the tests by projection share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ambiset import Array, Exhibit, Metric, Sample, format_value
from ambiset.problems.projection import Relocation
from ambiset_plugins.statistics.inference.limit import NullDistribution

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_MAX_LISTED_COLUMNS = 8


@dataclass(frozen=True)
class Verdict:
    """The result of a test whose `pivot` has the distribution `null` under the hypothesis."""

    projection: float
    size: float
    pivot: float
    null: NullDistribution
    significance: float

    @cached_property
    def p_value(self) -> float:
        return self.null.compute_tail(self.pivot) if self.pivot else 1.0

    @cached_property
    def critical_value(self) -> float:
        return self.null.compute_quantile(1 - self.significance)

    @cached_property
    def values(self) -> dict[str, Any]:
        """`threshold` is the critical value on the scale of `statistic`, if that has a scale."""
        statistic = self.size * self.projection
        threshold = self.critical_value * statistic / self.pivot if self.pivot else None
        values = {
            "projection": self.projection,
            "statistic": statistic,
            "threshold": threshold,
            "p_value": self.p_value,
            "reject": self.p_value < self.significance,
        }
        if self.null.monte_carlo_error and threshold:
            values["threshold_standard_error"] = 2 * self.null.monte_carlo_error * threshold
        return values

    def write_headline(self, claim: str) -> str:
        verb = "reject" if self.values["reject"] else "do not reject"
        p_value = "p < 1e-16" if self.p_value < 1e-16 else f"p = {self.p_value:.2g}"
        return (
            f"At the {100 * self.significance:g}% level the data {verb} that {claim} ({p_value})."
        )

    def build_exhibit(self, qualifier: str, unit: str = "the cost's scale") -> Exhibit:
        """`qualifier` precedes a distance that is not exact: 'about ' or 'at most '."""
        distance = f"{qualifier}{format_value(math.sqrt(self.projection))}"
        meaning = (
            f"to the nearest data that satisfy the claim (root mean square, in units of {unit})"
        )
        rows = [
            ("distance", f"{distance} {meaning}"),
            ("statistic", f"{format_value(self.values['statistic'])} (rows × distance²)"),
            ("threshold", self.values["threshold"]),
            ("p-value", self.p_value),
        ]
        return Exhibit([row for row in rows if row[1] is not None])

    def draw_null(self, axes: Axes) -> None:
        limit = 1.2 * max(self.null.compute_quantile(0.999), self.critical_value) or 1.0
        scale = self.values["statistic"] / self.pivot if self.pivot else 1.0
        grid = np.linspace(0, limit, 100)
        axes.plot(scale * grid, list(map(self.null.compute_tail, grid)), label="under the claim")
        axes.axvline(scale * self.critical_value, color="grey", linestyle="--", label="threshold")
        label = f"statistic: {format_value(self.values['statistic'])}"
        label = f"{label}, off the scale" if self.pivot > limit else label
        axes.axvline(scale * min(self.pivot, limit), color="C3", label=label)
        axes.set(xlabel="rows × distance²", ylabel="probability of a larger value")
        axes.legend()


@dataclass(frozen=True)
class MovedSample:
    """The atoms of a projection: each one's row index, mass and move."""

    sample: Sample
    metric: Metric
    rows: Array
    mass: Array
    moves: Array

    @classmethod
    def from_relocation(cls, point: Relocation) -> Self:
        return cls(point.condition.sample, point.condition.metric, *point.atoms())

    @cached_property
    def _feature_changes(self) -> Array:
        return self.metric.displace(self.moves[:, :-1])

    def build_exhibit(self) -> Exhibit:
        """List the columns that move most: the root mean square move, and its share when scaled."""
        metric, names = self.metric, self.sample.features
        sizes, scales = np.sqrt(self.mass @ self._feature_changes**2), metric.scales
        if metric.label_reach:
            names, scales = (*names, str(self.sample.target)), np.append(scales, metric.label_reach)
            sizes = np.append(
                sizes, metric.label_reach * np.sqrt(self.mass @ self.moves[:, -1] ** 2)
            )
        squares = (sizes / scales) ** 2
        largest = [index for index in np.argsort(-squares)[:_MAX_LISTED_COLUMNS] if squares[index]]
        rows = [(names[j], sizes[j], f"{squares[j] / squares.sum():.0%}") for j in largest]
        return Exhibit(rows, ("column", "typical move", "share"))

    def build_table(self, unchanged: Mapping[str, Array] | None = None) -> pl.DataFrame:
        """Return the moved distribution, with the columns `unchanged` of the sample's rows."""
        sample, rows = self.sample, self.rows
        columns = dict(
            zip(sample.features, (sample.x[rows] + self._feature_changes).T, strict=True)
        )
        columns |= get_target_column(sample, rows, self.moves[:, -1] * self.metric.label_reach)
        columns |= {name: column[rows] for name, column in (unchanged or {}).items()}
        return sample.table({"mass": self.mass}, columns, rows)


def get_target_column(sample: Sample, rows: Array, changes: Array | float = 0.0) -> dict[str, Any]:
    """Return the target of `rows` by name, if there is one, with classes as the data name them."""
    if sample.y is None or sample.target is None:
        return {}
    if not sample.encoding.classes:
        return {sample.target: sample.y[rows] + changes}
    if np.isnan(sample.y).any():
        return {}
    positive = sample.encoding.positive
    negatives = [name for name in sample.encoding.classes if name != positive]
    negative = negatives[0] if len(negatives) == 1 else f"not {positive}"
    return {sample.target: np.array([negative, positive]).take((sample.y[rows] > 0).astype(int))}
