"""The values, text, tables and figures of `confidence_region`."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import INTERCEPT_NAME, Answer, Array, Exhibit, Figure, Solution, format_names
from ambiset_plugins.statistics.inference.parameter_inference import ParameterInference
from ambiset_plugins.statistics.inference.sampling import SamplingScheme

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_MAX_PLOTTED_INTERVALS = 20


@dataclass(frozen=True)
class RobustFit:
    """The fit over the ball whose radius is the region's."""

    slopes: Array
    intercept: float
    bias: Array | None


@dataclass(frozen=True)
class RegionReport:
    inference: ParameterInference
    confidence: float
    scheme: SamplingScheme
    solution: Solution[Array] | None = None
    robust: RobustFit | None = None
    extra_values: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def _simultaneous(self) -> Array:
        slopes = self.inference.estimate.take(self.inference.slope_indices)
        return slopes.compute_simultaneous_intervals(self.confidence)

    @cached_property
    def _marginal(self) -> Array:
        return self.inference.estimate.compute_marginal_intervals(self.confidence)

    def _name_slopes(self, numbers: Array | None) -> dict[str, Any] | None:
        if numbers is None:
            return None
        return dict(zip(self.inference.slope_names, numbers.tolist(), strict=True))

    def _name_parameters(self, numbers: Array) -> dict[str, Any]:
        return dict(zip(self.inference.names, numbers.tolist(), strict=True))

    def build_answer(self, point: Array | None, rng: np.random.Generator) -> Answer:
        inference, robust = self.inference, self.robust
        ordinary, estimate, region = inference.ordinary, inference.estimate, inference.region
        standard_errors = self._name_parameters(ordinary.standard_errors)
        values = {
            "center": self._name_slopes(ordinary.values[inference.slope_indices]),
            "intercept": self._name_parameters(ordinary.values).get(INTERCEPT_NAME, 0.0),
            "bias_reduced": self._name_parameters(estimate.values),
            "robust": self._name_slopes(robust.slopes if robust else None),
            "robust_intercept": robust.intercept if robust else None,
            "bias": self._name_slopes(robust.bias if robust else None),
            "intervals": self._name_slopes(self._simultaneous),
            "marginal_intervals": self._name_parameters(self._marginal),
            "p_values": self._name_parameters(estimate.p_values),
            "intercept_standard_error": standard_errors.pop(INTERCEPT_NAME, None),
            "standard_errors": standard_errors,
            "shape": region.shape,
        }
        facts = {"radius": region.radius, **self.extra_values}
        if inference.monte_carlo_error:
            facts["radius_standard_error"] = inference.monte_carlo_error * region.radius
        if self.scheme.clusters is not None:
            facts["clusters"] = round(self.scheme.unit_count)
        if point is not None:
            facts["contains"] = region.contains_point(point)
        labels = {"radius": "radius of the region", "contains": "the region contains the point"}
        rows = [(labels.get(key, key.replace("_", " ")), value) for key, value in facts.items()]
        figures = [Figure("Simultaneous intervals", self._draw_intervals)]
        if len(region.center) > 1:
            figures.append(Figure("The region in the first two slopes", self._draw_outline))
        return Answer(
            self._write_headline(),
            values | facts,
            self.solution,
            exhibits=[self._build_exhibit, Exhibit(rows)],
            tables={
                "coefficients": self._build_coefficient_table,
                "halfspaces": partial(self._build_halfspace_table, rng),
            },
            figures=figures,
            guarantee="estimate" if inference.monte_carlo_error else "exact",
        )

    def _write_headline(self) -> str:
        names, (low, high) = self.inference.slope_names, self._simultaneous.T
        nonzero = [names[index] for index in np.flatnonzero((low > 0) | (high < 0))]
        finding = f"they exclude 0 for {format_names(nonzero, 6)}" if nonzero else "each includes 0"
        subject = "slopes" if self.solution or len(names) < len(self._marginal) else "parameters"
        return (
            f"With {100 * self.confidence:g}% confidence all the {subject} lie in their "
            f"simultaneous intervals; {finding}."
        )

    def _build_coefficient_table(self) -> pl.DataFrame:
        import polars as pl

        ordinary, estimate = self.inference.ordinary, self.inference.estimate
        simultaneous = np.full_like(self._marginal, np.nan)
        simultaneous[self.inference.slope_indices] = self._simultaneous
        columns = {
            "coefficient": self.inference.names,
            "estimate": ordinary.values,
            "standard_error": ordinary.standard_errors,
            "degrees_of_freedom": estimate.degrees_of_freedom,
            "p_value": estimate.p_values,
            "marginal_low": self._marginal[:, 0],
            "marginal_high": self._marginal[:, 1],
            "low": simultaneous[:, 0],
            "high": simultaneous[:, 1],
            "bias_reduced": estimate.values,
        }
        return pl.DataFrame(columns, nan_to_null=True)

    def _build_exhibit(self) -> Exhibit:
        is_reduced, rows = self.inference.estimate is not self.inference.ordinary, []
        for name, value, error, _, p_value, *ends, center in self._build_coefficient_table().rows():
            intervals = _format_interval(*ends[:2]), _format_interval(*ends[2:])
            text = f"{p_value:.2g}" if p_value >= 1e-16 else "<1e-16"
            rows.append((name, value, error, *([center] if is_reduced else []), text, *intervals))
        estimates = "estimate", "std. error", *(["bias-reduced"] if is_reduced else [])
        return Exhibit(rows, ("", *estimates, "p-value", "marginal", "simultaneous"))

    def _build_halfspace_table(self, rng: np.random.Generator) -> pl.DataFrame:
        """In each row, the sum of the numbers times the slopes is at most `bound`."""
        import polars as pl

        normals, bounds = self.inference.region.sample_halfspaces(rng)
        names = ["data.bound" if name == "bound" else name for name in self.inference.slope_names]
        return pl.DataFrame({**dict(zip(names, normals.T, strict=True)), "bound": bounds})

    def _draw_intervals(self, axes: Axes) -> None:
        region, names = self.inference.region, self.inference.slope_names
        margins = self._simultaneous[:, 1] - region.center
        ranking = np.argsort(-np.abs(region.center) / (margins + 1e-300))
        shown = np.sort(ranking[:_MAX_PLOTTED_INTERVALS])
        positions, scales = -np.arange(len(shown)), region.scales[shown]
        centers, margins = region.center[shown] * scales, margins[shown] * scales
        axes.errorbar(centers, positions, xerr=margins, fmt="o", label="estimate and interval")
        if self.robust:
            robust = self.robust.slopes[shown] * scales
            axes.plot(robust, positions, "x", color="C3", label="robust fit", zorder=3)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_yticks(positions, [names[index] for index in shown])
        axes.set_xlabel("slope × the feature's standard deviation" if self.solution else "estimate")
        axes.legend()

    def _draw_outline(self, axes: Axes) -> None:
        """Draw the region's projection on two slopes, from the intersections of its tangents."""
        region, names = self.inference.region, self.inference.slope_names
        angles, plane = np.linspace(0, math.tau, 181), np.eye(2, len(names))
        normals = np.column_stack([np.cos(angles), np.sin(angles)]) / region.compute_support(plane)
        support = region.compute_support(normals @ plane)
        pairs = np.stack([normals[:-1], normals[1:]], axis=1)
        vertices = np.linalg.solve(pairs, np.column_stack([support[:-1], support[1:]])[..., None])
        axes.fill(*(vertices[..., 0] + region.center[:2]).T, alpha=0.25, label="region")
        axes.plot(*region.center[:2], "o", label="estimate")
        if self.robust:
            axes.plot(*self.robust.slopes[:2], "x", color="C3", label="robust fit")
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.legend()


def _format_interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:.4g} to {high:.4g}"
