"""Evaluate the loss and the constraints of a decision model on a sample."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, ReweightingSet, RiskMeasure, SpecError, TransportBall, TrimmingSet
from ambiset.problems.decision import (
    Constraint,
    DecisionModel,
    DecisionProblem,
    Monomials,
    SymbolKind,
)
from ambiset_plugins.algorithms.decisions.decomposition import Decomposer
from ambiset_plugins.algorithms.decisions.random_function import MIN_MULTIPLIER, RandomFunction
from ambiset_plugins.algorithms.decisions.recourse import Recourse, RecourseTerm
from ambiset_plugins.algorithms.decisions.scaling import Scaling
from ambiset_plugins.algorithms.decisions.terms import Pieces
from ambiset_plugins.algorithms.decisions.transport import Coupling, Transport

FEASIBILITY_TOLERANCE = 1e-7
"""The largest violation that is accepted, relative to the magnitude of a constraint's terms."""
_INFEASIBLE_LOSS = 1e6
"""In magnitudes of the loss. It is finite so that held-out rows can still be averaged."""
_MAX_RADIUS = 1e50
_MAX_CACHED_SAMPLES = 2


@dataclass(frozen=True)
class Risk:
    """The worst-case CVaR at `tail` of `function`. At a tail of 0 it is the largest value."""

    function: RandomFunction
    mass: Array
    tail: float
    reweighting: ReweightingSet | None
    unit: float
    """The magnitude of the function."""
    cause: str = ""
    """For a constraint, how errors refer to it."""

    def compute_value(self, symbol_values: Array) -> tuple[float, Array]:
        """Return the risk, and each row's term in it."""
        function = self.function
        if self.tail == 0:
            while function.refine_moves(symbol_values, 0.0):
                pass
            values = function.add_values(function.find_maximizers(symbol_values, 0.0))
            rays = function.find_rays(symbol_values)
            slope = rays.compute_min_multiplier(symbol_values) if rays else 0.0
            return float(values.max()) + slope, values
        if self.reweighting:
            values, measure = (
                function.compute_values(symbol_values),
                RiskMeasure.from_tail(self.tail),
            )
            return self.reweighting.compute_worst_case(values, self.mass, measure)[0], values
        best = function.evaluate_worst_case(symbol_values, self.mass, self.tail, self.unit)
        if best.multiplier <= MIN_MULTIPLIER * self.unit:  # the unspent budget is worth nothing
            return best.bound - best.multiplier * (1 - best.total_cost), best.terms
        return best.bound, best.terms


class ModelEvaluator:
    """The `DecisionEvaluator` of one model. `x` holds the rows that set its magnitudes."""

    def __init__(self, model: DecisionModel, x: Array) -> None:
        self.model, self.scaling = model, Scaling.from_model(model, x)
        self.loss_unit = self.scaling.measure_terms(model.loss.monomials)
        self.is_random = is_random = model.table.find_outcome_symbols()
        uses_recourse = model.table.find_outcome_symbols(includes_columns=False)
        self.fixed_constraints: list[Constraint] = []
        """Those that depend on no outcome."""
        self.robust_rows: list[tuple[Monomials, str]] = []
        """Single rows that depend on the data, but on no recourse variable."""
        self._recourse_causes: list[str] = []
        recourse_rows = []
        for constraint in model.constraints:
            if not _find_rows(constraint.expression.monomials, is_random, True).size:
                self.fixed_constraints.append(constraint)
                continue
            vector, cause = constraint.to_inequality(), f"`{constraint.text}`"
            rows = _find_rows(vector.monomials, uses_recourse, False)
            own = vector.monomials.take_rows(rows)
            recourse_rows.append(own.with_rows(own.rows + len(self._recourse_causes)))
            self._recourse_causes += [cause] * len(rows)
            for row in np.setdiff1d(vector.monomials.rows, rows):
                self.robust_rows.append((vector.monomials.take_rows(row[None]), cause))
        self._recourse_rows = Monomials.concatenate(recourse_rows)
        self._terms: dict[tuple[Monomials, object], list[Pieces | Recourse]] = {}
        self._functions: list[tuple[Array, float, dict[Monomials, RandomFunction]]] = []

    def _get_function(
        self, monomials: Monomials, x: Array, transport: Transport | None
    ) -> RandomFunction:
        """Return a cached function, which keeps its warm starts and its candidate moves."""
        radius = transport.radius if transport else 0.0
        cache = next((c for rows, r, c in self._functions if rows is x and r == radius), None)
        if cache is None:
            cache = {}
            self._functions = [(x, radius, cache), *self._functions[:_MAX_CACHED_SAMPLES]]
        if monomials not in cache:
            cache[monomials] = RandomFunction(self._get_terms(monomials, transport), x, transport)
        return cache[monomials]

    def _get_terms(
        self, monomials: Monomials, transport: Transport | None
    ) -> list[Pieces | Recourse]:
        key = monomials, transport and (transport.order, transport.is_bounded.any())
        if key not in self._terms:
            constraints, causes = Monomials.concatenate([]), []
            if monomials is self.model.loss.monomials:
                constraints, causes = self._recourse_rows, self._recourse_causes
            decomposer = Decomposer(self.model, self.scaling, transport)
            terms = self._terms[key] = decomposer.split_terms(monomials, constraints, causes)
            if transport and transport.coupling is Coupling.BY_COLUMN:
                self._terms.setdefault((monomials, None), terms)  # they suit unmoved rows as well
        return self._terms[key]

    def get_objective(self, problem: DecisionProblem) -> Risk:
        """Return the risk that an untrimmed problem minimises."""
        sample, transport = problem.sample, _build_transport(problem)
        function = self._get_function(self.model.loss.monomials, sample.x, transport)
        return Risk(function, sample.mass, problem.tail, _get_reweighting(problem), self.loss_unit)

    def list_robust_risks(self, problem: DecisionProblem) -> list[Risk]:
        """Return a risk, at most 0 where it holds, for each constraint on every outcome."""
        (x, mass), transport = (problem.sample.x, problem.row_mass), _build_transport(problem)
        support = transport and transport.to_support()
        return [
            Risk(
                self._get_function(row, x, support),
                mass,
                0,
                None,
                self.scaling.measure_terms(row),
                text,
            )
            for row, text in self.robust_rows
        ]

    def list_chance_risks(self, problem: DecisionProblem) -> list[Risk]:
        """Return the worst-case CVaR of each chance constraint's violation.

        Over all trimmings at level α, the tail and the transport budget both shrink by 1 − α.
        """
        sample, level = problem.chance_trimming or (problem.sample, 0.0)
        if transport := _build_transport(problem):
            radius = transport.radius * (1 - level) ** (1 / transport.order)
            transport = replace(transport, radius=radius)
        return [
            Risk(
                self._get_function(constraint.expression.monomials, sample.x, transport),
                sample.mass,
                (1 - probability) * (1 - level),
                _get_reweighting(problem),
                self.scaling.measure_terms(constraint.expression.monomials),
                f"`{constraint.text}` with probability {probability:g}",
            )
            for constraint, probability in self.model.chance_constraints
        ]

    def compute_outcomes(self, problem: DecisionProblem, point: Array) -> tuple[Array, Array]:
        """Return each unmoved row's loss, and its relative violation of the constraints."""
        symbol_values, plain = self.model.table.evaluate_symbols(point), problem.over(None)
        function = self.get_objective(plain).function
        violations = np.zeros(len(problem.row_mass))
        for risk in self.list_robust_risks(plain):
            violations = np.maximum(
                violations, risk.function.compute_values(symbol_values) / risk.unit
            )
        for block in function.blocks:
            if isinstance(block, RecourseTerm):
                violations = np.maximum(violations, block.measure_infeasibility(symbol_values))
        return function.compute_values(symbol_values), violations * (
            violations > FEASIBILITY_TOLERANCE
        )

    def compute_losses(self, problem: DecisionProblem, point: Array) -> Array:
        losses, violations = self.compute_outcomes(problem, point)
        penalties = _INFEASIBLE_LOSS * self.loss_unit * (1 + violations / (1 + violations))
        return np.where(violations > 0, penalties, losses)

    def compute_chance_outcomes(self, problem: DecisionProblem, point: Array) -> Array:
        symbol_values = self.model.table.evaluate_symbols(point)
        risks = self.list_chance_risks(replace(problem, ambiguity=None, chance_trimming=None))
        holds = [
            r.function.compute_values(symbol_values) <= FEASIBILITY_TOLERANCE * r.unit
            for r in risks
        ]
        return np.reshape(holds, (len(risks), len(problem.row_mass)))

    def compute_ball_risk(self, problem: DecisionProblem, point: Array) -> tuple[float, Array]:
        return self.get_objective(problem).compute_value(self.model.table.evaluate_symbols(point))

    def check_ball(self, problem: DecisionProblem, ball: TransportBall) -> None:
        if ball.is_trivial:
            return
        if (ball.size or 0.0) > _MAX_RADIUS:
            raise SpecError(
                f"expected at most {_MAX_RADIUS:g}, got {ball.size:g}", "ambiguity.radius"
            )
        transport = Transport.from_problem(problem, 1.0)
        if transport.is_bounded.any() and not transport.norm:
            raise SpecError(
                "a box needs the cost `norm`, which keeps columns apart", "ambiguity.bounds"
            )
        if not problem.metric.cost.is_norm:
            raise SpecError("a decision needs a cost that is a norm", "cost", hint="use `norm`")
        if ball.size and not problem.metric.movable.any():
            raise SpecError(
                f"the radius {ball.size:g} has no effect, because no column can move",
                "ambiguity.radius",
                hint="remove a column from cost.fixed, or remove `ambiguity`",
            )
        self._get_terms(self.model.loss.monomials, transport)
        for row, _ in self.robust_rows:
            self._get_terms(row, transport.to_support())
        for constraint, _ in self.model.chance_constraints:
            self._get_terms(constraint.expression.monomials, transport)

    def list_violations(
        self, problem: DecisionProblem, point: Array, includes_chance: bool = True
    ) -> list[str]:
        if isinstance(trimming := problem.ambiguity, TrimmingSet):
            problem = trimming.restrict(problem, trimming.compute_kept(problem, point))
        symbol_values = self.model.table.evaluate_symbols(point)
        violations = self._list_fixed_violations(symbol_values)
        risks = self.list_robust_risks(problem)
        if includes_chance:
            risks += self.list_chance_risks(problem)
        for risk in risks:
            if (
                not (excess := risk.compute_value(symbol_values)[0])
                <= FEASIBILITY_TOLERANCE * risk.unit
            ):
                violations.append(f"{risk.cause}, by {excess:.3g}")
        if (self.model.table.kinds == SymbolKind.RECOURSE).any():
            objective = self.get_objective(problem)
            if objective.function.transport:
                objective.compute_value(symbol_values)  # finds the moves that make it infeasible
            if causes := objective.function.list_infeasibility_causes(symbol_values):
                violations.append(f"for some outcome, no recourse satisfies {', '.join(causes)}")
        return violations

    def _list_fixed_violations(self, symbol_values: Array) -> list[str]:
        model, violations = self.model, []
        values = symbol_values[: model.variable_count + 1]
        sizes = np.abs(symbol_values) + self.scaling.symbols
        bounded = values.clip(model.lower[: len(values)], model.upper[: len(values)])
        is_outside = ~(np.abs(values - bounded) <= FEASIBILITY_TOLERANCE * sizes[: len(values)])
        is_fractional = model.is_integer[: len(values)] & (np.abs(values - values.round()) > 1e-9)
        for mask, subject in (is_outside, "the bounds"), (is_fractional, "the integrality"):
            for symbol in np.flatnonzero(mask)[:1]:
                violations.append(f"{subject} of {model.name_symbol(symbol)} = {values[symbol]:g}")
        for constraint in self.fixed_constraints:
            vector = constraint.to_inequality()
            monomials, excess = (
                vector.monomials,
                vector.monomials.evaluate(symbol_values, vector.size),
            )
            magnitudes = monomials.scale(np.sign(monomials.coefficients)).evaluate(
                sizes, vector.size
            )
            if (excess > FEASIBILITY_TOLERANCE * magnitudes).any():
                violations.append(f"`{constraint.text}`, by {excess.max():.3g}")
        return violations

    def estimate_magnitude(self, problem: DecisionProblem, point: Array) -> float:
        return self.measure_loss(self.model.table.evaluate_symbols(point))

    def measure_loss(self, symbol_values: Array) -> float:
        """Return the size of the loss's terms. Those that depend on the row count for little,
        since a large penalty that is never paid says nothing of the loss's rounding error."""
        loss = self.model.loss.monomials
        sizes = np.where(self.is_random, 0.0, np.abs(symbol_values))[loss.symbols]
        sizes *= self.scaling.columns[loss.columns]
        return float(np.abs(loss.coefficients) @ sizes) + 1e-4 * self.loss_unit


def _find_rows(monomials: Monomials, is_marked: Array, includes_columns: bool) -> Array:
    """Return the rows that have a marked symbol or, with `includes_columns`, a column."""
    is_selected = is_marked[monomials.symbols] | (includes_columns & (monomials.columns > 0))
    return np.unique(monomials.rows[is_selected])


def _build_transport(problem: DecisionProblem) -> Transport | None:
    ambiguity = problem.ambiguity
    if not isinstance(ambiguity, TransportBall) or not 0 < ambiguity.epsilon < math.inf:
        return None
    return Transport.from_problem(problem, ambiguity.epsilon)


def _get_reweighting(problem: DecisionProblem) -> ReweightingSet | None:
    return problem.ambiguity if isinstance(problem.ambiguity, ReweightingSet) else None


def get_evaluator(problem: DecisionProblem) -> ModelEvaluator:
    """Return the problem's evaluator, or a new one if a plugin supplied another kind."""
    if isinstance(problem.evaluator, ModelEvaluator):
        return problem.evaluator
    return ModelEvaluator(problem.model, problem.sample.x)
