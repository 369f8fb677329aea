"""The values, text, tables and figures of `fairness_test`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ambiset import Answer, Array, Exhibit, Figure
from ambiset_plugins.moments.group_comparison import count_observations, describe_stratum
from ambiset_plugins.statistics.inference.parity import compute_mean_interval
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.tasks.fairness_test.fair_data import FairData
from ambiset_plugins.tasks.projection_report import Verdict, get_target_column

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_MAX_PLOTTED_GROUPS = 30


class GroupRate(NamedTuple):
    """A row of the table `groups`."""

    group: str
    among: str
    rows: int
    mean_score: float
    rate: float
    low: float
    high: float
    fair_rate: float


@dataclass(frozen=True)
class FairnessReport:
    fair: FairData
    verdict: Verdict
    scheme: SamplingScheme
    sensitive: str
    group_labels: Array
    score_column: str | None

    @property
    def _measure(self) -> str:
        if self.fair.threshold is not None:
            return "rate of positive decisions"
        return "mean probability" if self.fair.has_probabilities else "mean score"

    @cached_property
    def _rates(self) -> list[GroupRate]:
        fair, mass, comparison = self.fair, self.scheme.mass, self.fair.comparison
        is_binary = bool(((fair.outcomes == 0) | (fair.outcomes == 1)).all())
        limits = (0, 1) if is_binary or fair.has_probabilities else (-np.inf, np.inf)
        fair_sums = np.bincount(fair.rows, fair.mass * fair.compute_outcomes(fair.new_scores))
        confidence, rates = 1 - self.verdict.significance, []
        for among, groups in zip(comparison.stratum_names, comparison.strata, strict=True):
            for name, rows in zip(comparison.group_names, groups, strict=True):
                interval = compute_mean_interval(
                    fair.outcomes, rows, self.scheme, confidence, is_binary
                )
                numbers = (
                    np.average(fair.scores[rows], weights=mass[rows]),
                    np.average(fair.outcomes[rows], weights=mass[rows]),
                    *np.clip(interval, *limits),
                    fair_sums[rows].sum() / mass[rows].sum(),
                )
                size = count_observations(self.scheme.counts, rows)
                rates.append(GroupRate(name, among, size, *map(float, numbers)))
        return rates

    def _key_by_group(self, numbers: list[Any]) -> dict[str, Any]:
        """Return {group: number}, or {group: {stratum: number}} where there are two strata."""
        pairs = list(zip(self._rates, numbers, strict=True))
        if len(self.fair.comparison.strata) == 1:
            return {rate.group: number for rate, number in pairs}
        keyed: dict[str, Any] = {}
        for rate, number in pairs:
            keyed.setdefault(rate.group, {})[rate.among] = number
        return keyed

    @cached_property
    def _changed_atoms(self) -> Array:
        return np.flatnonzero(self.fair.new_scores != self.fair.scores[self.fair.rows])

    def build_answer(self, claim: str) -> Answer:
        fair, verdict, rates = self.fair, self.verdict, self._rates
        strata = [[r for r in rates if r.among == name] for name in fair.comparison.stratum_names]
        widest = max(strata, key=lambda stratum: np.ptp([rate.rate for rate in stratum]))
        lowest, *_, highest = sorted(widest, key=lambda rate: rate.rate)
        values = verdict.values | {
            "disparity": highest.rate - lowest.rate,
            "mean_probabilities": self._key_by_group([rate.mean_score for rate in rates]),
            "rates": self._key_by_group([rate.rate for rate in rates]),
            "rate_intervals": self._key_by_group([[rate.low, rate.high] for rate in rates]),
            "changed_rows": len(np.unique(fair.rows[self._changed_atoms])),
        }
        among = "" if lowest.among == "all" else f" among the {describe_stratum(lowest.among)}"
        headline = (
            f"{verdict.write_headline(claim)} The {self._measure}{among} runs from "
            f"{lowest.rate:.3g} in '{lowest.group}' to {highest.rate:.3g} in '{highest.group}'."
        )
        if lowest.among != "all":
            headline += f" The positive class is '{fair.sample.encoding.positive}'."
        summary = verdict.build_exhibit("", "the cost's scale" if fair.moved else "the score")
        return Answer(
            headline,
            values,
            fair.solution,
            [self._build_exhibit, summary, *([fair.moved.build_exhibit] if fair.moved else [])],
            {
                "distribution": self._build_distribution_table,
                "groups": self._build_group_table,
                "changes": self._build_change_table,
            },
            [
                Figure(f"Each group's {self._measure}, with its interval", self._draw_rates),
                Figure("The statistic and its distribution under the claim", verdict.draw_null),
            ],
            "estimate" if verdict.null.monte_carlo_error else "exact",
        )

    def _build_exhibit(self) -> Exhibit:
        rows = [
            (r.group, f"{r.rows:,} {describe_stratum(r.among)}", r.rate, r.low, r.high, r.fair_rate)
            for r in self._rates
        ]
        return Exhibit(rows, (self.sensitive, "size", self._measure, "low", "high", "if fair"))

    def _build_group_table(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame([rate._asdict() for rate in self._rates])

    def _build_distribution_table(self) -> pl.DataFrame:
        fair = self.fair
        if fair.moved:
            return fair.moved.build_table({self.sensitive: self.group_labels})
        columns = {str(self.score_column): fair.new_scores}
        columns |= get_target_column(fair.sample, fair.rows)
        columns[self.sensitive] = self.group_labels[fair.rows]
        return fair.sample.table({"mass": fair.mass}, columns, fair.rows)

    def _build_change_table(self) -> pl.DataFrame:
        fair, atoms = self.fair, self._changed_atoms
        rows = fair.rows[atoms]
        columns = {
            "score": fair.scores[rows],
            "fair_score": fair.new_scores[atoms],
            "fraction": fair.mass[atoms] / self.scheme.mass[rows],
        }
        return fair.sample.table(columns, {self.sensitive: self.group_labels[rows]}, rows)

    def _draw_rates(self, axes: Axes) -> None:
        comparison = self.fair.comparison
        for index, among in enumerate(comparison.stratum_names):
            rates = [rate for rate in self._rates if rate.among == among][:_MAX_PLOTTED_GROUPS]
            centers, lows, highs = np.array([(r.rate, r.low, r.high) for r in rates]).T
            positions, errors = (
                -np.arange(len(rates)) - 0.2 * index,
                [centers - lows, highs - centers],
            )
            label = describe_stratum(among)
            axes.errorbar(centers, positions, xerr=np.abs(errors), fmt="o", label=label)
            axes.axvline(rates[0].fair_rate, color=f"C{index}", linestyle="--", linewidth=0.8)
        names = comparison.group_names[:_MAX_PLOTTED_GROUPS]
        axes.set_yticks(-np.arange(len(names)), names)
        axes.set(
            xlabel=f"{self._measure} (dashed: in the nearest fair data)", ylabel=self.sensitive
        )
        axes.legend()
