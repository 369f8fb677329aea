"""The values, headline, exhibits and figures of `portfolio`."""

import math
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
    format_value,
)
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.tasks.ambiguity_report import describe_set_risk, list_ambiguity_facts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_ASSETS = 25


@dataclass(frozen=True)
class PortfolioReport:
    problem: PortfolioProblem
    holdings: Array
    solution: Solution[Array] | None
    """None if the holdings were given."""
    context: Context

    def make_answer(self, ambiguity_values: dict[str, Any]) -> Answer:
        values = self._compute_values() | ambiguity_values
        facts = list_ambiguity_facts(values)
        facts += [(key, values[key]) for key in ("leverage", "turnover") if key in values]
        figures = [Figure("Holdings", self._draw_holdings)]
        ambiguity = self.problem.ambiguity
        if ambiguity and ambiguity.size and not ambiguity.trims:
            title = f"Worst-case {self.problem.objective_name} against the radius"
            figures.append(Figure(title, self._draw_risk_curve))
        return Answer(
            self._format_headline(values),
            values,
            self.solution,
            [self._list_largest_holdings, self._list_measures(values), Exhibit(facts)],
            {"holdings": self._make_table},
            figures,
        )

    @cached_property
    def _plain_holdings(self) -> Array | None:
        """The holdings that are optimal on the sample alone, for comparison."""
        if not (self.problem.ambiguity and self.solution):
            return None
        try:
            return self.context.solve(self.problem.over(None)).point
        except SolveError:
            return None

    def _compute_values(self) -> dict[str, Any]:
        problem, holdings, solution = self.problem, self.holdings, self.solution
        values: dict[str, Any] = {
            "holdings": dict(zip(problem.assets, (holdings + 0.0).tolist(), strict=True)),
            "objective": solution.objective if solution else problem.compute_objective(holdings),
            "empirical_risk": problem.over(None).compute_objective(holdings),
        }
        measures = {
            "mean": (-1, problem.weighing(1, 0)),
            "variance": (1, replace(problem.weighing(0, 1), risk="variance")),
            "cvar": (1, problem.weighing(0, 1)),
        }
        ball = problem.ambiguity.ball if problem.ambiguity else None
        for name, (sign, measure) in measures.items():
            is_computable = not (name == "variance" and ball and ball.bounds)
            worst = sign * measure.compute_objective(holdings) if is_computable else None
            values[f"worst_case_{name}"] = worst
            values[f"sample_{name}"] = sign * measure.over(None).compute_objective(holdings)
        if holdings.min() < 0 or not problem.long_only:
            values["leverage"] = float(np.abs(holdings).sum())
        if problem.previous is not None:
            values["turnover"] = float(np.abs(holdings - problem.previous).sum())
        return values

    def _make_table(self) -> pl.DataFrame:
        columns = {"asset": self.problem.assets, "holding": self.holdings}
        if (previous := self.problem.previous) is not None:
            columns |= {"previous": previous, "trade": self.holdings - previous}
        return pl.DataFrame(columns)

    def _format_headline(self, values: dict[str, Any]) -> str:
        subject = "With the given holdings"
        if self.solution:
            held_count = np.count_nonzero(self.holdings)
            subject = f"Holding {held_count:,} of {len(self.holdings):,} assets"
        empirical = format_value(values["empirical_risk"])
        headline = f"{subject}, the {self.problem.objective_name} is {empirical} on the sample"
        if ambiguity := self.problem.ambiguity:
            headline += f", and {describe_set_risk(ambiguity, values['objective'], self.solution)}"
        return f"{headline}."

    def _list_measures(self, values: dict[str, Any]) -> Exhibit:
        prefixes = {"sample": "sample"}
        if ambiguity := self.problem.ambiguity:
            prefixes["trimmed" if ambiguity.trims else "worst case"] = "worst_case"
        columns = []
        for prefix in prefixes.values():
            variance = values[f"{prefix}_variance"]
            deviation = None if variance is None else math.sqrt(variance)
            columns.append([values[f"{prefix}_mean"], deviation, values[f"{prefix}_cvar"]])
        mean = "mean return after costs" if self.problem.trading_cost else "mean return"
        labels = [mean, "s.d. of the return", f"CVaR at {100 * self.problem.tail:g}%"]
        return Exhibit(list(zip(labels, *columns, strict=True)), ("per period", *prefixes))

    @cached_property
    def _listed_assets(self) -> Array:
        """The indices of the largest holdings, then of those held only on the plain sample."""
        sizes, plain = np.abs(self.holdings), self._plain_holdings
        combined_sizes = sizes if plain is None else sizes + np.abs(plain)
        order = np.lexsort((-combined_sizes, -sizes.round(9)))
        return order[combined_sizes[order] > 0][:_MAX_LISTED_ASSETS]

    def _list_largest_holdings(self) -> Exhibit:
        columns = {"holding": self.holdings}
        if self._plain_holdings is not None:
            columns = {"robust": self.holdings, "ordinary": self._plain_holdings}
        rows = [
            (self.problem.assets[j], *(round(column[j], 4) for column in columns.values()))
            for j in self._listed_assets
        ]
        is_truncated = np.count_nonzero(self.holdings) > _MAX_LISTED_ASSETS
        title = f"asset ({_MAX_LISTED_ASSETS} largest)" if is_truncated else "asset"
        return Exhibit(rows, (title, *columns))

    def _draw_holdings(self, axes: Axes) -> None:
        assets, plain = self._listed_assets, self._plain_holdings
        positions = np.arange(len(assets))
        axes.barh(positions, self.holdings[assets], color="C0", label="these holdings")
        if plain is not None:
            axes.plot(plain[assets], positions, "o", color="C2", mfc="white", label="ordinary")
            axes.legend()
        axes.set_yticks(positions, [format_value(self.problem.assets[j])[:40] for j in assets])
        axes.invert_yaxis()
        axes.set_xlabel("fraction of wealth")

    def _draw_risk_curve(self, axes: Axes) -> None:
        ambiguity = self.problem.ambiguity
        assert ambiguity and ambiguity.size
        radii = np.linspace(0, 3 * ambiguity.size, 10)
        problems = [self.problem.over(ambiguity.with_size(radius)) for radius in radii]
        for holdings, label, color in (
            (self._plain_holdings, "ordinary", "C2"),
            (self.holdings, "these holdings", "C0"),
        ):
            if holdings is not None:
                risks = [problem.compute_objective(holdings) for problem in problems]
                axes.plot(radii, risks, color=color, label=label)
        axes.axvline(ambiguity.size, color="C1", linestyle=":", label="the radius used")
        axes.set(xlabel="radius", ylabel=f"worst-case {self.problem.objective_name}")
        axes.legend()
