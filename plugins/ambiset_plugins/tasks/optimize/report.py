"""The values, headline, tables and figures of `optimize`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ambiset import (
    Answer,
    Array,
    Context,
    Exhibit,
    Figure,
    Solution,
    SolveError,
    TimeLimitError,
    TrimmingSet,
    format_value,
    is_trimmed,
)
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.algorithms.decisions.distribution import MovedRows, find_worst_distribution
from ambiset_plugins.algorithms.decisions.evaluator import FEASIBILITY_TOLERANCE, get_evaluator
from ambiset_plugins.tasks.ambiguity_report import describe_set_risk, list_ambiguity_facts
from ambiset_plugins.tasks.loss_figures import draw_loss_tails

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_VARIABLES = 25


@dataclass(frozen=True)
class DecisionReport:
    problem: DecisionProblem
    point: Array
    solution: Solution[Array] | None
    """None if the decision was given."""
    context: Context

    def make_answer(self, ambiguity_values: dict[str, Any]) -> Answer:
        values = self._compute_values() | ambiguity_values
        if not values["attained"]:
            self.context.note(
                "No distribution attains this worst case: it is the limit as less mass moves "
                "farther. The table shows a distribution that is within the tolerance."
            )
        if self.problem.model.chance_constraints and self.solution:
            self.context.note(
                "Each chance constraint is enforced through the worst-case CVaR of its violation. "
                "That is safe, but a decision of lower risk may also satisfy it."
            )
        exhibits = [self._list_variables(), self._list_risks(values)]
        if "chance_constraints" in values:
            exhibits.append(_list_chance_constraints(values["chance_constraints"]))
        facts = list_ambiguity_facts(values)
        if "trimmed_rows" in values:
            facts.append(("number of rows set aside", len(values["trimmed_rows"])))
        return Answer(
            self._format_headline(values),
            values,
            self.solution,
            [*exhibits, Exhibit(facts)],
            {"variables": self._make_variable_table, "distribution": self._make_distribution_table},
            [
                Figure("Decision", self._draw_variables),
                Figure("The tail of the losses", self._draw_tails),
            ],
        )

    @cached_property
    def _plain_problem(self) -> DecisionProblem:
        return replace(self.problem, ambiguity=None, chance_trimming=None)

    @cached_property
    def _baseline(self) -> Solution[Array] | None:
        """The optimum on the sample alone, if there is one and it is another problem."""
        if not (self.problem.ambiguity and self.solution):
            return None
        try:
            return self.context.solve(self._plain_problem, self.solution)
        except TimeLimitError:
            raise
        except SolveError:
            return None

    @cached_property
    def _kept(self) -> Array | None:
        trimming = self.problem.ambiguity
        if not isinstance(trimming, TrimmingSet):
            return None
        return trimming.compute_kept(self.problem, self.point)

    @cached_property
    def _distribution(self) -> tuple[MovedRows, Array]:
        """The worst case, or under trimming that around the kept rows, and each atom's loss."""
        problem, rows = self.problem, np.arange(len(self.problem.row_mass))
        if isinstance(problem.ambiguity, TrimmingSet) and self._kept is not None:
            problem, rows = (
                problem.ambiguity.restrict(problem, self._kept),
                np.flatnonzero(self._kept),
            )
        risk = get_evaluator(problem).get_objective(problem)
        symbol_values = problem.model.table.evaluate_symbols(self.point)
        atoms = find_worst_distribution(risk, symbol_values)
        losses = risk.function.compute_values(
            symbol_values, problem.sample.x[atoms.rows] + atoms.moves
        )
        return replace(atoms, rows=rows[atoms.rows]), losses

    def _compute_values(self) -> dict[str, Any]:
        problem, point, solution = self.problem, self.point, self.solution
        evaluator = get_evaluator(problem)
        is_feasible = not evaluator.compute_outcomes(problem, point)[1].any()
        is_compact = problem.box is not None and bool(np.isfinite(problem.box).all())
        values: dict[str, Any] = {
            "variables": problem.model.unpack_point(point),
            "objective": solution.objective if solution else problem.worst_risk(point),
            "empirical_risk": problem.empirical_risk(point) if is_feasible else None,
            "attained": problem.metric.order > 1 or is_compact or self._distribution[0].attained,
        }
        if self._kept is not None:
            values["trimmed_rows"] = np.sort(
                self.context.sample.rows[is_trimmed(self._kept)]
            ).tolist()
        if problem.model.chance_constraints:
            values["chance_constraints"] = self._describe_chance_constraints()
        if baseline := self._baseline:
            is_feasible = not evaluator.list_violations(problem, baseline.point)
            values |= {
                "baseline_variables": problem.model.unpack_point(baseline.point),
                "baseline_objective": problem.worst_risk(baseline.point) if is_feasible else None,
                "baseline_empirical_risk": baseline.objective,
            }
        return values

    def _describe_chance_constraints(self) -> list[dict[str, Any]]:
        problem, evaluator = self.problem, get_evaluator(self.problem)
        symbol_values = problem.model.table.evaluate_symbols(self.point)
        frequencies = evaluator.compute_chance_outcomes(problem, self.point) @ problem.row_mass
        risks = evaluator.list_chance_risks(problem)
        return [
            {
                "constraint": constraint.text,
                "probability": probability,
                "sample_probability": float(frequency),
                "guaranteed": risk.compute_value(symbol_values)[0]
                <= FEASIBILITY_TOLERANCE * risk.unit,
            }
            for (constraint, probability), frequency, risk in zip(
                problem.model.chance_constraints, frequencies, risks, strict=True
            )
        ]

    def _format_headline(self, values: dict[str, Any]) -> str:
        subject = "With the chosen decision" if self.solution else "With the given decision"
        parts = []
        if values["empirical_risk"] is not None:
            parts.append(f"{format_value(values['empirical_risk'])} on the sample")
        if ambiguity := self.problem.ambiguity:
            parts.append(describe_set_risk(ambiguity, values["objective"], self.solution))
        headline = f"{subject}, the {self.problem.risk_name} is {', and '.join(parts)}."
        for chance in values.get("chance_constraints", ()):
            if not chance["guaranteed"]:
                headline += f" `{chance['constraint']}` is not guaranteed its probability."
        return headline

    def _list_risks(self, values: dict[str, Any]) -> Exhibit:
        if not self._baseline:
            return Exhibit([])
        assert self.problem.ambiguity
        baseline_objective = values["baseline_objective"]
        return Exhibit(
            [
                ("on the sample", values["empirical_risk"], values["baseline_empirical_risk"]),
                (
                    "trimmed" if self.problem.ambiguity.trims else "worst case",
                    values["objective"],
                    "infeasible" if baseline_objective is None else baseline_objective,
                ),
            ],
            (self.problem.risk_name, "robust", "ordinary"),
        )

    @cached_property
    def _decisions(self) -> dict[str, Array]:
        if self._baseline:
            return {"robust": self.point, "ordinary": self._baseline.point}
        return {"value": self.point}

    @cached_property
    def _listed_indices(self) -> Array:
        """All the variables if they are few, and otherwise the first that are not 0."""
        if len(self.point) <= _MAX_LISTED_VARIABLES:
            return np.arange(len(self.point))
        return np.flatnonzero(np.any([*self._decisions.values()], axis=0))[:_MAX_LISTED_VARIABLES]

    def _list_variables(self) -> Exhibit:
        indices, decisions = self._listed_indices, self._decisions
        rows = [
            (
                self.problem.model.name_symbol(j + 1),
                *(point[j] + 0.0 for point in decisions.values()),
            )
            for j in indices
        ]
        title = "variable"
        if len(indices) < len(self.point):
            title += f" ({len(indices)} of {len(self.point):,})"
        return Exhibit(rows, (title, *decisions))

    def _make_variable_table(self) -> pl.DataFrame:
        names = [self.problem.model.name_symbol(j + 1) for j in range(len(self.point))]
        columns = {"variable": names, "value": self.point + 0.0}
        if self._baseline:
            columns["baseline_value"] = self._baseline.point + 0.0
        return pl.DataFrame(columns)

    def _make_distribution_table(self) -> pl.DataFrame:
        problem, sample, (atoms, losses) = self.problem, self.context.sample, self._distribution
        points, columns = sample.x[atoms.rows] + atoms.moves, {"mass": atoms.mass, "loss": losses}
        if problem.box is not None:  # rounding can put a moved value just outside
            points = points.clip(*problem.box)
        if problem.ambiguity and problem.ambiguity.ball:
            columns["moved"] = problem.metric.cost.length(problem.metric.embed(atoms.moves))
        return sample.table(columns, dict(zip(sample.features, points.T, strict=True)), atoms.rows)

    def _draw_variables(self, axes: Axes) -> None:
        indices = self._listed_indices
        positions = np.arange(len(indices))
        axes.barh(positions, self.point[indices], color="C0", label="this decision")
        if self._baseline:
            baseline = self._baseline.point[indices]
            axes.plot(baseline, positions, "o", color="C2", mfc="white", label="ordinary")
            axes.legend()
        axes.set_yticks(positions, [self.problem.model.name_symbol(j + 1)[:40] for j in indices])
        axes.invert_yaxis()
        axes.set_xlabel("value")

    def _draw_tails(self, axes: Axes) -> None:
        problem, (atoms, losses) = self.problem, self._distribution
        sample_losses, violations = get_evaluator(problem).compute_outcomes(problem, self.point)
        curves = {"sample": (sample_losses[violations == 0], problem.row_mass[violations == 0])}
        if problem.ambiguity:
            curves["trimmed" if problem.ambiguity.trims else "worst case"] = losses, atoms.mass
        draw_loss_tails(curves, axes)


def _list_chance_constraints(chances: list[dict[str, Any]]) -> Exhibit:
    rows = [
        (c["constraint"], c["probability"], c["sample_probability"], c["guaranteed"])
        for c in chances
    ]
    return Exhibit(rows, ("chance constraint", "required", "holds on the sample", "guaranteed"))
