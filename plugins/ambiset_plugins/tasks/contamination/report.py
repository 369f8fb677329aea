"""A contamination test's values, tables and report: the verdict, the columns, then the rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import Answer, Array, Exhibit, Figure, Sample, format_names, is_trimmed
from ambiset_plugins.statistics.contamination.evidence import (
    MIN_P_VALUE,
    ContaminationResult,
    compute_kept_shares,
)
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.tasks.contamination.base import format_percent
from ambiset_plugins.tasks.contamination.marginals import Marginal, make_scatter_figure

if TYPE_CHECKING:
    import polars as pl

_MAX_FIGURE_COUNT = 6
_MAX_HEADLINE_COLUMNS = 3
_WORST_ROW_COUNT = 10
_WORST_ROW_COLUMNS = 5


@dataclass(frozen=True)
class Report:
    result: ContaminationResult
    samples: Sequence[Sample]
    """The data, and the reference if it is a table."""
    observations: Sequence[Observations]
    marginals: Sequence[Marginal]
    claim: float | None
    significance: float

    @cached_property
    def kept(self) -> list[Array]:
        """For each sample, the share of each row that is not set aside."""
        pairs = zip(self.result.outlyingness, self.observations, strict=True)
        level = self.result.overall.level
        return [compute_kept_shares(scores, s.mass, s.order, level) for scores, s in pairs]

    def describe_subject(self) -> str:
        """Name what changed, to follow 'in'. It is empty if no column stands out."""
        names = [self.marginals[j].name for j in self._changed_columns]
        if not names and self.result.joint_columns:
            first, second = (self.marginals[j].name for j in self.result.joint_columns)
            return f" in how '{first}' and '{second}' go together"
        if not names:
            return " in the columns taken together" if len(self.marginals) > 1 else ""
        if (extra := len(names) - _MAX_HEADLINE_COLUMNS) > 0:
            return f" in {format_names(names[:_MAX_HEADLINE_COLUMNS])} and {extra} more"
        return f" in {format_names(names)}"

    def make_answer(self, own: Answer) -> Answer:
        """Add the shared parts to a task's own headline, values, exhibits and tables."""
        overall = self.result.overall
        values: dict[str, Any] = {
            "level": overall.level,
            "lower_bound": overall.lower_bound,
            "significance": self.significance,
        }
        headline = own.headline
        if self.claim is not None:
            is_rejected = overall.p_value <= self.significance
            values |= {"claim": self.claim, "p_value": overall.p_value, "reject": is_rejected}
            values["standard_error"] = self.result.standard_error
            claim = f"at most {format_percent(self.claim)}" if self.claim else "no"
            verdict = "is rejected" if is_rejected else "is not rejected"
            p_value = f"{'<' if overall.p_value <= MIN_P_VALUE else '='} {overall.p_value:.2g}"
            headline += f" The claim of {claim} contamination {verdict} (p {p_value})."
        values["drifted_columns"] = [
            self.marginals[j].name
            for j in self._ranking
            if self.result.columns[j].p_value <= self.significance
        ]
        tables = {"columns": self._make_column_table}
        for side, (prefix, sample) in enumerate(
            zip(("", "reference_"), self.samples, strict=False)
        ):
            values[f"{prefix}trimmed_rows"] = np.sort(sample.rows[is_trimmed(self.kept[side])])
            tables[f"{prefix}rows"] = lambda side=side: self._make_row_table(side)  # type: ignore[misc]
        confidence = format_percent(1 - self.significance)
        facts = [
            ("estimated share", format_percent(overall.level)),
            ("lower bound", f"{format_percent(overall.lower_bound)}, with {confidence} confidence"),
            ("rows set aside", f"{len(values['trimmed_rows']):,} of {len(self.samples[0].rows):,}"),
        ]
        return Answer(
            headline,
            values | own.values,
            own.solution,
            [Exhibit(facts), self._make_column_exhibit, *own.exhibits, self._make_row_exhibit],
            {**tables, **own.tables},
            self._make_figures(),
            own.guarantee,
        )

    @cached_property
    def _ranking(self) -> list[int]:
        """The columns, worst first."""
        verdicts = self.result.columns
        keys = [(-round(v.lower_bound, 9), -round(v.level, 9), v.p_value) for v in verdicts]
        return sorted(range(len(keys)), key=lambda j: (keys[j], self.marginals[j].name))

    @cached_property
    def _changed_columns(self) -> list[int]:
        return [j for j in self._ranking if self.result.columns[j].level]

    def _make_column_table(self) -> pl.DataFrame:
        import polars as pl

        names = ("missing_share", "reference_missing_share")
        return pl.DataFrame(
            {"column": self.marginals[j].name}
            | asdict(self.result.columns[j])
            | dict(zip(names, self.marginals[j].missing_shares, strict=True))
            for j in self._ranking
        )

    def _make_column_exhibit(self) -> Exhibit:
        rows = [
            (
                self.marginals[j].name,
                format_percent(verdict.level),
                format_percent(verdict.lower_bound),
                self.marginals[j].describe_change(verdict.level),
            )
            for j in self._changed_columns
            for verdict in [self.result.columns[j]]
        ]
        return Exhibit(rows, ("column", "share", "at least", "what differs"), "Columns that differ")

    def _make_row_table(
        self, side: int, rows: Array | slice = slice(None), columns: Sequence[int] = ()
    ) -> pl.DataFrame:
        import polars as pl

        sample, cells = self.samples[side], {}
        for index in columns or range(len(sample.features)):
            name = sample.features[index]
            cells[name] = pl.Series(sample.x[rows, index], nan_to_null=True)
            if name in sample.encoding.levels:
                levels = pl.Series(sample.encoding.levels[name], dtype=pl.String)
                cells[name] = levels.gather(cells[name].cast(pl.UInt32))
        scores = {
            "kept": self.kept[side][rows],
            "outlyingness": self.result.outlyingness[side][rows],
        }
        return sample.table(scores, cells, rows)

    def _make_row_exhibit(self) -> Exhibit:
        trimmed = np.flatnonzero(self.kept[0] < 1)
        order = np.argsort(-self.result.outlyingness[0][trimmed], kind="stable")
        ranked_columns = [
            *self._changed_columns,
            *(self.result.joint_columns or ()),
            *self._ranking,
        ]
        columns = list(dict.fromkeys(ranked_columns))[:_WORST_ROW_COLUMNS]
        table = self._make_row_table(0, trimmed[order[:_WORST_ROW_COUNT]], columns).drop("kept")
        rows = [["missing" if cell is None else cell for cell in row] for row in table.rows()]
        return Exhibit(rows, table.columns, "The worst rows", follows_figures=True)

    def _make_figures(self) -> list[Figure]:
        columns = self._changed_columns[:_MAX_FIGURE_COUNT]
        figures = [self.marginals[j].make_figure() for j in columns]
        if self.result.joint_columns:
            figures.append(
                make_scatter_figure(*(self.marginals[j] for j in self.result.joint_columns))
            )
        if figures:
            return figures
        figure = self.marginals[self._ranking[0]].make_figure()
        return [replace(figure, title=f"{figure.title}, where no change was found")]
