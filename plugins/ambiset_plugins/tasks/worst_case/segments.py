"""Where the harm lies, in the user's columns, and how much of it chance alone would give."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ambiset import Answer, Array, Column, Context, Exhibit, Labels, ReweightingSet, format_value
from ambiset.problems.worst_case import Support
from ambiset_plugins.statistics.segments import SIGNIFICANCE, Segment, find_segments
from ambiset_plugins.tasks.worst_case.results import WorstCaseResult

_MAX_TABLE_SEGMENTS = 20
_MAX_LISTED_SEGMENTS = 5
_MAX_SHUFFLES = 10
_SHUFFLED_ROW_BUDGET = 3000
_SHUFFLE_TOLERANCE = 1e-3


def add_segments(answer: Answer, result: WorstCaseResult, context: Context) -> Answer:
    """Return `answer` with the table `segments`, its exhibit, and `chance_worst_case`."""
    report = _SegmentReport(result, context)
    chance = _estimate_chance_worst_case(result, context)
    exhibits = [*answer.exhibits[:1], report.make_exhibit, *answer.exhibits[1:]]
    if chance is not None and not _ignores_columns(result):
        text = f"{format_value(chance)}, the worst case with the losses shuffled among the rows"
        exhibits.insert(1, Exhibit([("by chance alone", text)]))
    return replace(
        answer,
        values=answer.values | {"chance_worst_case": chance},
        exhibits=exhibits,
        tables={**answer.tables, "segments": report.make_table},
    )


def _ignores_columns(result: WorstCaseResult) -> bool:
    """Return whether the set reweights single rows, so that a shuffle changes nothing."""
    ambiguity = result.problem.ambiguity
    return not (ambiguity and (ambiguity.ball or ambiguity.label_columns))


def _estimate_chance_worst_case(result: WorstCaseResult, context: Context) -> float | None:
    """Return the mean worst case if the losses were unrelated to the columns.

    It is None where rows move to points whose losses are not those of the sample.
    """
    problem = result.problem
    has_own_support = problem.support is not None and problem.support.x is problem.x
    if _ignores_columns(result):
        return result.solution.objective
    if not (has_own_support or isinstance(problem.ambiguity, ReweightingSet)):
        return None
    rng, order = context.rng("shuffled losses"), np.argsort(problem.losses, kind="stable")
    increases = []
    for _ in range(np.clip(_SHUFFLED_ROW_BUDGET // len(order), 1, _MAX_SHUFFLES)):
        losses = np.empty(len(order))
        losses[order] = rng.permutation(problem.losses[order])
        support = Support(problem.x, losses=losses) if has_own_support else None
        shuffled = replace(problem, losses=losses, support=support)
        worst = context.solve(shuffled, tolerance=_SHUFFLE_TOLERANCE).objective
        increases.append(worst - problem.mass @ losses)
    return float(problem.mass @ problem.losses + np.mean(increases))


@dataclass(frozen=True)
class _SegmentReport:
    result: WorstCaseResult
    context: Context

    @cached_property
    def _columns(self) -> dict[str, Column]:
        columns, ambiguity = self.context.read_descriptors(), self.result.ambiguity
        for key, name in ambiguity.label_columns.items() if ambiguity else ():
            levels, codes = np.unique(self.result.sample.roles[key], return_inverse=True)
            columns[name] = Labels(list(map(str, levels)), codes)
        return columns

    @cached_property
    def _segments(self) -> list[Segment]:
        problem, size = self.result.problem, self.result.sample.size
        return find_segments(self._columns, problem.losses, problem.mass, size)[
            :_MAX_TABLE_SEGMENTS
        ]

    def _move_column(self, name: str) -> Column:
        """Return the column at each atom of the worst case. Text keeps its row's level unless
        the atom lies on another row."""
        problem, stress, column = self.result.problem, self.result.stress, self._columns[name]
        if stress.places is not None and problem.support and problem.support.x is problem.x:
            moved: Array = stress.places
        else:
            moved = stress.rows
        if isinstance(column, Labels):
            return Labels(column.levels, column.codes[moved])
        features = self.result.sample.features
        if moved is stress.rows and self.result.ball and name in features:
            return np.asarray(column[moved] + self._changes[:, features.index(name)])
        return np.asarray(column[moved])

    @cached_property
    def _changes(self) -> Array:
        return self.result.problem.changes(self.result.stress)[0]

    @cached_property
    def _rows(self) -> list[tuple[str, float, float, float, float]]:
        rows = []
        for segment in self._segments:
            moved = {each.column: self._move_column(each.column) for each in segment.conditions}
            worst_share = float(self.result.stress.mass @ segment.match_rows(moved))
            rows.append(
                (str(segment), segment.share, worst_share, segment.mean_loss, segment.p_value)
            )
        return rows

    def make_table(self) -> pl.DataFrame:
        numbers = dict.fromkeys(("share", "worst_case_share", "mean_loss", "p_value"), pl.Float64)
        return pl.DataFrame(self._rows, {"segment": pl.String, **numbers}, orient="row")

    def make_exhibit(self) -> Exhibit:
        rows = [
            (segment, f"{share:.1%}", f"{worst_share:.1%}", mean_loss)
            for segment, share, worst_share, mean_loss, p_value in self._rows
            if p_value <= SIGNIFICANCE
        ]
        if not rows and self._columns:
            return Exhibit([("weak segments", "none has a significantly higher loss")])
        header = ("weak segment", "share of the sample", "share in the worst case", "mean loss")
        return Exhibit(rows[:_MAX_LISTED_SEGMENTS], header)
