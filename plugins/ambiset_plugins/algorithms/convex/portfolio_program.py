"""A portfolio whose worst case has a closed form, as a `ConeProgram`."""

import math

import numpy as np

from ambiset import Array, require_memory
from ambiset.problems.decision import Monomials
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.convex.cone_program import (
    ConeProgram,
    ConeSolution,
    solve_cone_program,
)
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius
from ambiset_plugins.algorithms.wasserstein.portfolio_risk import compute_cvar_premium

_MAX_SCALAR_VARIABLES = 4
_BYTES_PER_ENTRY = 150.0


def solve_portfolio_program(
    problem: PortfolioProblem, tolerance: float, start: ConeSolution | None
) -> tuple[Array, float, ConeSolution] | None:
    """Return nearly feasible holdings, a lower bound on the objective, and a warm start.

    Return None on failure. A `start` of another shape is ignored.
    """
    builder = _ProgramBuilder(problem)
    program = builder.build_program()
    center = np.zeros(len(program.cost))
    center[0], center[builder.holdings] = 1.0, 1 / len(problem.assets)
    start = start if start and start.shape == program.shape else None
    if (solution := solve_cone_program(program, center, tolerance, start)) is None:
        return None
    return solution.x[builder.holdings], builder.convert_objective(solution.bound), solution


class _ProgramBuilder:
    """An affine function is a row over: 1, the holdings, the formulas' maxima, new variables.

    Returns are divided by `unit`, their mean absolute value.
    """

    def __init__(self, problem: PortfolioProblem) -> None:
        self.problem, asset_count = problem, len(problem.assets)
        self.holdings, self.variable_count = slice(1, asset_count + 1), asset_count + 1
        if problem.constraints:
            self.variable_count = len(problem.constraints[0].expression.table.kinds)
        self.radius, self.norm = get_radius(problem), problem.metric.cost.lp_norm
        vector_count = bool(problem.trading_cost) + bool(self.radius and self.norm == math.inf)
        self.width = self.variable_count + vector_count * asset_count + _MAX_SCALAR_VARIABLES
        require_memory(_BYTES_PER_ENTRY * self.width**2, "a Newton step", "use fewer assets")
        self.unit = problem.mean_absolute_return or 1.0
        self.one = np.eye(1, self.width)
        self.hinges, self.weights = np.empty((0, self.width)), np.empty(0)
        self.equalities = [self._embed_rows(np.ones((1, asset_count))) - self.one]
        self.inequalities = [np.empty((0, self.width))]
        self.cones: list[Array] = []
        self.scale, self.is_deviation = 1.0, problem.risk == "variance" and not problem.mean_weight

    def convert_objective(self, value: float) -> float:
        """Convert a value of the program, which for a variance alone is its root."""
        value *= self.scale * self.unit
        return self.problem.risk_aversion * max(value, 0.0) ** 2 if self.is_deviation else value

    def build_program(self) -> ConeProgram:
        problem = self.problem
        self._add_bounds()
        self._add_formulas()
        shift, mean_loss = self._add_shift(), self._embed_rows(-problem.means[None] / self.unit)
        if problem.trading_cost and (problem.mean_weight or problem.target_return is not None):
            assert problem.previous is not None
            trades = (
                self._embed_rows(np.eye(len(problem.assets))) - problem.previous[:, None] * self.one
            )
            mean_loss += problem.trading_cost / self.unit * self._add_dual_norm(trades, math.inf)
        if problem.target_return is not None:
            target = problem.target_return / self.unit * self.one
            self.inequalities.append(-mean_loss - shift - target)
        add_risk = self._add_cvar if problem.risk == "cvar" else self._add_variance
        cost = add_risk(shift) + problem.mean_weight * mean_loss
        self.scale, used = float(np.abs(cost).max()) or 1.0, slice(self.variable_count)
        return ConeProgram(
            cost[0, used] / self.scale,
            self.hinges[:, used],
            self.weights / self.scale,
            np.vstack(self.equalities)[:, used],
            np.vstack(self.inequalities)[:, used],
            [cone[:, used] for cone in self.cones],
            problem.tail,
        )

    def _embed_rows(self, coefficients: Array) -> Array:
        """Return the rows for the linear functions `coefficients @ holdings`."""
        rows = np.zeros((len(coefficients), self.width))
        rows[:, self.holdings] = coefficients
        return rows

    def _add_variables(self, count: int = 1) -> Array:
        self.variable_count += count
        return np.eye(count, self.width, self.variable_count - count)

    def _add_bounds(self) -> None:
        holdings = self._embed_rows(np.eye(len(self.problem.assets)))
        for sign, limit in zip((1, -1), self.problem.limits, strict=True):
            if math.isfinite(limit):
                self.inequalities.append(sign * (holdings - limit * self.one))

    def _add_formulas(self) -> None:
        if not (constraints := self.problem.constraints):
            return
        table = constraints[0].expression.table
        epigraph = table.build_epigraph(np.arange(len(table.kinds)))
        self.inequalities.append(-self._build_rows(epigraph))
        for each in constraints:
            group = self.equalities if each.is_equality else self.inequalities
            group.append(-self._build_rows(each.expression.monomials))

    def _build_rows(self, monomials: Monomials) -> Array:
        """Return the nonzero rows of `monomials`, each divided by its largest coefficient."""
        rows = np.zeros((monomials.rows.max(initial=-1) + 1, self.width))
        np.add.at(rows, (monomials.rows, monomials.symbols), monomials.coefficients)
        sizes = np.abs(rows).max(axis=1)
        return np.asarray(rows[sizes > 0] / sizes[sizes > 0, None])

    def _add_dual_norm(self, rows: Array, norm: float | None) -> Array:
        """Return an upper bound on the dual of the ℓ1, ℓ2 or ℓ∞ `norm` of `rows`."""
        bounds = self._add_variables(len(rows) if norm == math.inf else 1)
        if norm == 2:
            self.cones.append(np.vstack([bounds, rows]))
        else:
            self.inequalities += [bounds - rows, bounds + rows]
        return np.asarray(bounds.sum(axis=0, keepdims=True))

    def _add_shift(self) -> Array:
        """Return an upper bound on εκ(θ), the largest shift of the mean return."""
        reach = self.problem.metric.reach
        if not (self.radius and (size := float(np.abs(reach).max()))):
            return 0 * self.one
        slopes = self._embed_rows((reach if reach.ndim == 2 else np.diag(reach)) / size)
        return self.radius * size / self.unit * self._add_dual_norm(slopes, self.norm)

    def _add_cvar(self, shift: Array) -> Array:
        """Return the objective without its mean loss, and set the hinges of the CVaR."""
        problem, weight = self.problem, self.problem.risk_aversion
        cost = compute_cvar_premium(problem.linear_loss) * shift
        if weight:
            threshold = self._add_variables()
            self.hinges = np.repeat(-threshold, len(problem.mass), axis=0)
            np.divide(problem.returns, -self.unit, out=self.hinges[:, self.holdings])
            self.weights = weight / problem.tail * problem.mass
            cost += weight * threshold
        return cost

    def _add_variance(self, shift: Array) -> Array:
        """Return σ + ρ or, with a mean weight w, γσ²/(1 − γτ) + w²τ/4 + ρ²/τ, where ρ is `shift`.

        The second is the dual of `compute_mean_variance`.
        """
        problem = self.problem
        deviations = np.sqrt(problem.mass)[:, None] / self.unit * (problem.returns - problem.means)
        if len(deviations) > 2 * len(problem.assets):
            deviations = np.asarray(np.linalg.qr(deviations, mode="r"))
        factors = self._embed_rows(deviations)
        if self.is_deviation:
            return self._add_dual_norm(factors, 2) + shift
        w, gamma = problem.mean_weight, problem.risk_aversion * self.unit
        if not (size := float(shift.max())):
            return gamma * self._add_quotient(factors, self.one)
        tau, tau_unit = self._add_variables(), size / (w / 2 + gamma * (1 + size))
        cost = gamma * self._add_quotient(factors, self.one - gamma * tau_unit * tau)
        cost += size**2 / tau_unit * self._add_quotient(shift / size, tau)
        return cost + w**2 * tau_unit / 4 * tau

    def _add_quotient(self, rows: Array, divisor: Array) -> Array:
        """Return an upper bound on ‖rows‖² / divisor."""
        bound = self._add_variables()
        self.cones.append(np.vstack([bound + divisor, bound - divisor, 2 * rows]))
        return bound
