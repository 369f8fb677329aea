"""One column's distribution in the data and in the reference, in words and in a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ambiset import Array, Figure, Sample, format_value
from ambiset_plugins.tasks.contamination.base import format_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BAR_COUNT = 12
_HISTOGRAM_BIN_COUNT = 40
_MAX_POINT_COUNT = 1500
_MAX_LABEL_LENGTH = 30
_MIN_LOG_AXIS_RATIO = 30
_QUANTILES = (0.001, 0.1, 0.5, 0.9, 0.999)
_MAIN_CAUSE_SHARE = 0.6
_NOISE_ERRORS = 3.0
_MAX_TAIL_SHARE = 0.3
_MIN_QUANTILE_CHANGE = 0.05
_COLORS = ("C1", "C0")


@dataclass(frozen=True)
class Marginal:
    name: str
    values: Sequence[Array]
    """Those of the data and of the reference, with NaN for missing cells."""
    masses: Sequence[Array]
    levels: Sequence[str] | None
    reference_name: str

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], index: int, reference_name: str) -> Marginal:
        name = samples[0].features[index]
        values, masses = [s.x[:, index] for s in samples], [s.mass for s in samples]
        return cls(name, values, masses, samples[0].encoding.levels.get(name), reference_name)

    @cached_property
    def missing_shares(self) -> list[float]:
        return [float(m[np.isnan(v)].sum()) for v, m in zip(self.values, self.masses, strict=True)]

    def describe_change(self, level: float) -> str:
        """Name the value or the tail that explains most of `level`, or else compare quantiles."""
        distinct, shares = self._frequencies
        gains = shares[0] - shares[1]
        index = int(gains.argmax() if gains.max() >= level / 2 else np.abs(gains).argmax())
        noise = _NOISE_ERRORS * np.sqrt(shares[:, index].sum() / len(self.values[0]))
        has_numbers = self.levels is None and max(self.missing_shares) < 1 - 1e-9
        if not has_numbers or abs(gains[index]) >= max(_MAIN_CAUSE_SHARE * level, noise):
            now, before = map(format_percent, shares[:, index])
            return self._format_comparison(
                f"{now} are {self._format_level(distinct[index])}", before
            )
        data, reference = (self._compute_quantiles(side, _QUANTILES) for side in range(2))
        for side, is_beyond in enumerate((distinct < reference[0], distinct > reference[-1])):
            if level < _MAX_TAIL_SHARE and gains[is_beyond].sum() >= _MAIN_CAUSE_SHARE * level:
                now, before = map(format_percent, shares[:, is_beyond].sum(axis=1))
                limit = f"{('below', 'above')[side]} {format_value(reference[-side])}"
                return self._format_comparison(f"{now} are {limit}", before)
        changes = np.abs(data - reference)[1:4]
        if changes.max() <= _MIN_QUANTILE_CHANGE * (reference[3] - reference[1]):
            return "the shape or the rounding, with similar quantiles"
        if changes[1] >= changes.max() / 3:
            return self._format_comparison(
                f"median {format_value(data[2])}", format_value(reference[2])
            )
        now, before = (f"{format_value(q[1])} to {format_value(q[3])}" for q in (data, reference))
        return self._format_comparison(f"middle 80% from {now}", before)

    def _format_comparison(self, now: str, before: str) -> str:
        return f"{now} ({self.reference_name}: {before})"

    def make_figure(self) -> Figure:
        distinct = self._frequencies[0]
        if self.levels is not None or len(distinct) <= _MAX_BAR_COUNT:
            height = 1.0 + 0.3 * min(len(distinct), _MAX_BAR_COUNT)
            return Figure(self.name, self._draw_bars, height)
        return Figure(self.name, self._draw_histograms, 2.6)

    @cached_property
    def _frequencies(self) -> tuple[Array, Array]:
        """The distinct values, and each side's share of each."""
        distinct, inverse = np.unique(np.concatenate(self.values), return_inverse=True)
        codes = np.split(inverse, [len(self.values[0])])
        shares = [np.bincount(c, m, len(distinct)) for c, m in zip(codes, self.masses, strict=True)]
        return distinct, np.array(shares)

    def _compute_quantiles(self, side: int, probabilities: Sequence[float]) -> Array:
        distinct, shares = self._frequencies
        is_present = ~np.isnan(distinct) & (shares[side] > 0)
        weights = shares[side, is_present]
        return np.asarray(
            np.quantile(distinct[is_present], probabilities, weights=weights, method="inverted_cdf")
        )

    def _format_level(self, value: float) -> str:
        if np.isnan(value):
            return "missing"
        if self.levels is None:
            return format_value(value)
        level = format_value(self.levels[int(value)])
        return (
            f"'{level[: _MAX_LABEL_LENGTH - 1]}…'"
            if len(level) > _MAX_LABEL_LENGTH
            else f"'{level}'"
        )

    def _draw_bars(self, axes: Axes) -> None:
        distinct, shares = self._frequencies
        shown = np.sort(np.argsort(-np.abs(shares[0] - shares[1]), kind="stable")[:_MAX_BAR_COUNT])
        positions = np.arange(len(shown))
        for side, label in enumerate(("data", self.reference_name)):
            offset = 0.4 * side - 0.2
            axes.barh(
                positions + offset,
                100 * shares[side, shown],
                0.38,
                color=_COLORS[side],
                label=label,
            )
        axes.set_yticks(positions, [self._format_level(value) for value in distinct[shown]])
        axes.invert_yaxis()
        which = (
            f", for the {len(shown)} levels that changed most" if len(shown) < len(distinct) else ""
        )
        axes.set_xlabel(f"% of rows{which}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    def _draw_histograms(self, axes: Axes) -> None:
        distinct, shares = self._frequencies
        sides = [side for side in range(2) if self.missing_shares[side] < 1 - 1e-9]
        ends = np.array([self._compute_quantiles(side, [0.005, 0.995]) for side in sides])
        low, high = ends.min(), ends.max()
        distinct, shares = distinct[is_present := ~np.isnan(distinct)], shares[:, is_present]
        if high > _MIN_LOG_AXIS_RATIO * low > 0 and np.median(distinct) < high / 4:
            edges = np.geomspace(low, high, _HISTOGRAM_BIN_COUNT + 1)
            axes.set_xscale("log")
        else:
            edges = np.histogram_bin_edges([low, high], _HISTOGRAM_BIN_COUNT)
            step = np.median(np.diff(distinct))
            if step > (high - low) / 500:  # Bins of whole steps, or else the bars alternate.
                width = step * np.ceil((edges[1] - edges[0]) / step)
                edges = np.arange(low - step / 2, high + width, width)
        for side, label in reversed(list(enumerate(("data", self.reference_name)))):
            heights = 100 * np.histogram(distinct.clip(low, high), edges, weights=shares[side])[0]
            if missing := self.missing_shares[side]:
                label += f" ({format_percent(missing)} missing)"
            axes.stairs(heights, edges, fill=True, alpha=0.55, color=_COLORS[side], label=label)
        axes.set(xlabel="value (the end bins hold all beyond them)", ylabel="% of rows")
        axes.legend()


def make_scatter_figure(first: Marginal, second: Marginal) -> Figure:
    def draw_scatter(axes: Axes) -> None:
        for side, label in (1, first.reference_name), (0, "data"):
            rows = slice(None, None, 1 + len(first.values[side]) // _MAX_POINT_COUNT)
            x, y = first.values[side][rows], second.values[side][rows]
            axes.scatter(x, y, 9, _COLORS[side], alpha=0.5, lw=0, label=label, rasterized=True)
        axes.set(xlabel=first.name, ylabel=second.name)
        axes.legend()

    return Figure(f"{first.name} and {second.name}", draw_scatter)
