"""The task `portfolio`: choose holdings, or evaluate given ones."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from ambiset import (
    Ambiguity,
    Answer,
    Array,
    Context,
    Evaluation,
    Needs,
    Positive,
    Sample,
    Scale,
    SolveError,
    Spec,
    SpecError,
    TransportBall,
)
from ambiset.problems.decision import Constraint, SymbolKind, SymbolTable
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.formula import Formula
from ambiset_plugins.tasks.base import BuiltinTask, Formulas
from ambiset_plugins.tasks.portfolio.held_out import compute_return_metrics, evaluate_holdings
from ambiset_plugins.tasks.portfolio.report import PortfolioReport
from ambiset_plugins.tasks.portfolio.returns import convert_to_returns, describe_time_gaps
from ambiset_plugins.tasks.portfolio.target import check_feasibility, solve_with_diagnosis

_BOUND_OPTIONS = ("target_return", "long_only", "max_holding")
_FORMULA_OPTIONS = ("constraints", "max_leverage", "max_turnover")
_BUDGET_TOLERANCE = 0.011
"""Given holdings may be rounded to whole percentages."""


def _convert_series(value: Any) -> Any:
    """Convert a pandas Series, which has `items` but is not a Mapping, to a dict."""
    return dict(value.items()) if hasattr(value, "items") else value


Holdings = Annotated[dict[str, float], BeforeValidator(_convert_series)]


class Portfolio(BuiltinTask):
    """Choose holdings of least worst-case variance or mean-CVaR, or evaluate given ones."""

    name = "portfolio"
    reads = frozenset({"cost", "ambiguity"})

    input: Literal["returns", "percentages", "prices"] = Field(
        "returns",
        description="What the columns hold: returns as fractions or in percent, or prices.",
    )
    risk: Literal["variance", "cvar"] = Field(
        "variance", description="The measure of risk: the variance of the return, or its CVaR."
    )
    tail: float = Field(0.05, gt=0, lt=1, description="The fraction of worst outcomes in the CVaR.")
    risk_aversion: float = Field(1.0, ge=0, description="The weight of the variance or the CVaR.")
    mean_weight: float | None = Field(
        None, ge=0, description="The weight of the mean loss. Default: 0 for variance, 1 for cvar."
    )
    target_return: float | None = Field(
        None, description="The minimum worst-case mean return, for one row's period."
    )
    long_only: bool = Field(True, description="Whether short sales are ruled out.")
    max_holding: Positive | None = Field(
        None, description="The largest fraction of wealth in any one asset, long or short."
    )
    constraints: Formulas = Field(
        (),
        description='Formulas in the assets\' names, or holdings["BRK-B"]: "JNJ + MRK <= 0.2".',
    )
    max_leverage: float | None = Field(
        None, ge=1, description="The limit on the sum of the holdings' absolute values."
    )
    previous: Holdings | None = Field(
        None, description="{asset: fraction}: the holdings before trading. Others were 0."
    )
    max_turnover: float | None = Field(
        None, ge=0, description="The limit on the sum of the absolute changes from `previous`."
    )
    trading_cost: float = Field(
        0.0, ge=0, description="The cost of each unit traded, charged against the mean return."
    )
    holdings: Holdings | None = Field(
        None, description="{asset: fraction}: evaluate these, and choose nothing. Others hold 0."
    )

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for name in (*_BOUND_OPTIONS, *_FORMULA_OPTIONS) if self.holdings is not None else ():
            if getattr(self, name) != Portfolio.model_fields[name].default:
                raise ValueError(f"given `holdings` are not chosen, so `{name}` has no use")
        if not (self.risk_aversion or self._get_mean_weight()):
            raise ValueError("with `risk_aversion` and `mean_weight` both 0, nothing is minimised")
        return self

    def _get_mean_weight(self) -> float:
        return float(self.risk == "cvar") if self.mean_weight is None else self.mean_weight

    def default_scale(self, spec: Spec) -> Scale:
        return "none"

    def complete(self, spec: Spec) -> Spec:
        if self.input == "prices" and spec.data.counts:
            raise SpecError("prices follow one another, and cannot be counted", "data.counts")
        is_trading_limited = self.max_turnover is not None or self.trading_cost
        if is_trading_limited and self.previous is None and not _is_backtest(spec):
            raise SpecError(
                "`max_turnover` and `trading_cost` need the `previous` holdings",
                "task",
                hint="give them, or backtest with `validation: rolling`",
            )
        return spec

    def needs(self, spec: Spec) -> Needs:
        return Needs(infers_time=True, accepts_imputation=False)

    def prepare_sample(self, sample: Sample) -> Sample:
        return convert_to_returns(sample, self.input)

    @property
    def lookback_rows(self) -> int:
        return int(self.input == "prices")

    def pose(self, context: Context) -> PortfolioProblem:
        sample = context.sample
        previous = None
        if self.previous is not None:
            previous = _order_holdings(self.previous, sample, "task.previous")
        problem = PortfolioProblem(
            sample.x,
            sample.mass,
            sample.counts,
            sample.features,
            context.metric,
            mean_weight=self._get_mean_weight(),
            is_timed=sample.is_timed,
            constraints=self._build_constraints(sample.features, previous),
            previous=previous,
            trading_cost=0.0 if previous is None else self.trading_cost,
            **self.model_dump(include={"risk", "tail", "risk_aversion", *_BOUND_OPTIONS}),
        ).over(context.spec.ambiguity)
        if not self.risk_aversion:
            problem = replace(problem, risk="cvar")  # the mean alone is piecewise linear
        problem.check()
        self._read_given_holdings(sample)
        if (asset_count := len(sample.features)) * problem.limits[1] < 1 - 1e-9:
            raise SolveError(
                f"{asset_count} assets of at most task.max_holding {self.max_holding:g} each "
                "cannot sum to 1",
                hint=f"raise it to {math.ceil(1e4 / asset_count) / 1e4:g}, or add to data.features",
            )
        return problem

    def _build_constraints(
        self, assets: tuple[str, ...], previous: Array | None
    ) -> tuple[Constraint, ...]:
        table = SymbolTable()
        holdings = replace(table.add_variable(SymbolKind.DECISION, (len(assets),)), labels=assets)
        names = {"holdings": holdings}
        if previous is not None:
            names["previous"] = replace(table.convert(previous), labels=assets)
        constraints = []
        for index, text in enumerate(self.constraints):
            formula = Formula(text, f"task.constraints.{index}", names, "holdings")
            constraints += formula.build_constraints()
        for name, limit, origin in (
            ("max_leverage", self.max_leverage, 0.0),
            ("max_turnover", self.max_turnover, previous),
        ):
            if limit is not None and origin is not None:
                excess = abs(holdings - origin).sum() - limit
                constraints.append(Constraint(excess, f"{name}: {limit:g}"))
        return tuple(constraints)

    def _read_given_holdings(self, sample: Sample) -> Array | None:
        if self.holdings is None:
            return None
        holdings = _order_holdings(self.holdings, sample, "task.holdings")
        if abs(holdings.sum() - 1) > _BUDGET_TOLERANCE:
            raise SpecError(
                f"they sum to {holdings.sum():.6g}",
                "task.holdings",
                hint="give fractions of wealth that sum to 1",
            )
        return holdings

    def answer(self, problem: PortfolioProblem, context: Context) -> Answer:
        values: dict[str, Any] = {"radius": 0.0}
        prices = context.dataset.samples[0] if context.dataset and self.input == "prices" else None
        if prices and (note := describe_time_gaps(prices)):
            context.note(note)
        if problem.constraints and self.holdings is None:
            check_feasibility(problem, context)
        if ambiguity := context.spec.ambiguity:
            settled = ambiguity.settle(_make_radius_problem(problem, ambiguity), context)
            problem, values = problem.over(settled.ambiguity), settled.values
        if (holdings := self._read_given_holdings(context.sample)) is not None:
            return PortfolioReport(problem, holdings, None, context).make_answer(values)
        is_unlimited = self.target_return is None and self.max_turnover is None
        if self.trading_cost and not problem.mean_weight and is_unlimited:
            context.note(
                "The trading cost lowers only the mean return, which this objective omits. Set "
                "task.mean_weight, task.target_return or task.max_turnover to limit trading."
            )
        solution = solve_with_diagnosis(problem, values.get("radius_rule", "fixed"), context)
        return PortfolioReport(problem, solution.point, solution, context).make_answer(values)

    def evaluate_answer(
        self, problem: PortfolioProblem, answer: Answer, held_out: Context
    ) -> Evaluation:
        holdings = np.array([answer.values["holdings"][asset] for asset in problem.assets])
        return evaluate_holdings(holdings, problem.previous, self.trading_cost, held_out.sample)

    def compute_metrics(
        self, evaluation: Evaluation, mass: Array, spec: Spec
    ) -> dict[str, float | None]:
        return compute_return_metrics(evaluation, mass, self.tail, _is_backtest(spec))

    def continue_from(self, answer: Answer) -> Self:
        return self.model_copy(update={"previous": answer.values["holdings"]})


def _make_radius_problem(problem: PortfolioProblem, ambiguity: Ambiguity) -> PortfolioProblem:
    """Return the problem for which a rule chooses the radius.

    The sampling error of a variance is that of the returns, so it is measured without the
    constraints that the rule `profile` cannot take.
    """
    rule = ambiguity.radius.name if isinstance(ambiguity, TransportBall) else None
    if rule in ("auto", "profile") and problem.risk == "variance" and not problem.mean_weight:
        return replace(problem, constraints=(), trading_cost=0.0, risk_aversion=1.0)
    return problem


def _is_backtest(spec: Spec) -> bool:
    return bool(spec.validation and spec.validation.is_sequential)


def _order_holdings(given: dict[str, float], sample: Sample, key: str) -> Array:
    holdings = np.zeros(len(sample.features))
    for asset, fraction in given.items():
        holdings[sample.positions(asset, key)] = fraction
    return holdings
