"""The master problem: a linear or integer program on HiGHS, whose columns are symbols."""

from collections.abc import Sequence

import numpy as np

from ambiset import Array, Context, SolveError
from ambiset.problems.decision import Constraint, DecisionModel, Monomials
from ambiset.problems.stochastic import InfeasibleError
from ambiset_plugins.algorithms.decisions.terms import Cuts
from ambiset_plugins.algorithms.highs import create_model, solve_model

_FEASIBILITY_TOLERANCE = 1e-9
_MAX_UNPRESOLVED_INTEGERS = 50
_MAX_EASY_GENERAL_INTEGERS = 10
_SEARCH_OPTIONS = (
    "mip_heuristic_run_rins",
    "mip_heuristic_run_rens",
    "mip_heuristic_run_root_reduced_cost",
    "mip_allow_restart",
)
"""These cost more than they save, unless many integer variables have over two values."""
_MAX_IDLE_SOLVES = 30
_MAX_IDLE_ENTRIES = 10_000
"""With more entries, a cut is removed after `_MIN_IDLE_SOLVES`, since every pivot prices them."""
_MIN_IDLE_SOLVES = 4
_MIN_REMOVED_CUTS = 100
_MAX_INLINE_ENTRIES = 200_000
"""A linear program with more entries runs in a thread, so that Ctrl-C can stop it."""


class MasterProblem:
    """The model's bounds, the `constraints` that depend on no outcome, and cuts.

    Arguments and results are in the model's units. HiGHS sees each symbol divided by its `units`
    entry, except that integer variables keep their scale.
    """

    def __init__(
        self,
        model: DecisionModel,
        constraints: Sequence[Constraint],
        units: Array,
        context: Context,
    ) -> None:
        self.model, self.context = model, context
        self.highs = create_model(
            primal_feasibility_tolerance=_FEASIBILITY_TOLERANCE,
            dual_feasibility_tolerance=_FEASIBILITY_TOLERANCE,
            mip_feasibility_tolerance=1e-8,
            mip_heuristic_run_feasibility_jump=False,
            mip_pscost_minreliable=0,
            mip_improving_solution_save=True,
            small_matrix_value=1e-12,
            large_matrix_value=1e20,
            presolve="off",
            simplex_dual_edge_weight_strategy=1,  # Devex: exact weights are costly after new rows
            simplex_scale_strategy=0,
        )
        self.decision = np.arange(1, model.variable_count + 1)
        self.integers = self.decision[model.is_integer[self.decision]]
        self.is_integer, self.objective_unit, self.objective_offset = False, 1.0, 0.0
        self.units = np.empty(0)
        self.causes: list[frozenset[str]] = []
        self.idle_counts = np.empty(0)
        """For each row, the solves since it was last active; −inf for a permanent row."""
        is_maximum = ~model.table.find_outcome_symbols()
        is_maximum[: model.variable_count + 1] = False
        units = units.copy()
        units[self.integers] = 1.0
        self.add_variables(units, np.where(is_maximum, -np.inf, 0), np.where(is_maximum, np.inf, 0))
        self.set_bounds(self.decision, model.lower[self.decision], model.upper[self.decision])
        self.add_rows(Cuts(model.table.build_epigraph(np.flatnonzero(is_maximum))))
        for constraint in constraints:
            vector = constraint.to_inequality()
            self.add_rows(
                Cuts(vector.monomials, [frozenset({f"`{constraint.text}`"})] * vector.size)
            )

    def add_variables(self, units: Array, lower: Array | float, upper: Array | float) -> Array:
        """Return the symbols of new variables of the magnitudes `units`."""
        self.highs.addVars(len(units), lower / units, upper / units)
        self.units = np.append(self.units, units)
        return np.arange(len(self.units) - len(units), len(self.units))

    def set_bounds(self, symbols: Array, lower: Array, upper: Array) -> None:
        units = self.units[symbols]
        self.highs.changeColsBounds(len(symbols), symbols, lower / units, upper / units)

    def set_integrality(self, is_integer: bool, gap: float = 0.0) -> None:
        self.is_integer = is_integer and bool(len(self.integers))
        kinds = np.full(len(self.integers), is_integer, np.uint8)
        self.highs.changeColsIntegrality(len(kinds), self.integers, kinds)
        ranges = (self.model.upper - self.model.lower)[self.integers]
        is_hard = is_integer and int((ranges > 1).sum()) > _MAX_EASY_GENERAL_INTEGERS
        is_large = is_integer and len(kinds) > _MAX_UNPRESOLVED_INTEGERS
        self.highs.setOptionValue("presolve", "on" if is_hard or is_large else "off")
        for option in _SEARCH_OPTIONS:
            self.highs.setOptionValue(option, is_hard)
        self.highs.setOptionValue("mip_rel_gap", gap)
        self.highs.setOptionValue("mip_abs_gap", _FEASIBILITY_TOLERANCE)

    def set_objective(self, monomials: Monomials) -> None:
        """Minimise `monomials`, which have no constant."""
        costs = np.bincount(monomials.symbols, monomials.coefficients, len(self.units)) * self.units
        self.objective_unit = (
            float(np.abs(costs[costs != 0]).min(initial=np.inf)) if costs.any() else 1.0
        )
        self.highs.changeColsCost(len(costs), np.arange(len(costs)), costs / self.objective_unit)

    def add_rows(
        self, cuts: Cuts, violated_at: Array | None = None, is_removable: bool = False
    ) -> int:
        """Require each row of `cuts` to be at most 0, and return how many were added.

        With `violated_at`, add only those that it violates. `remove_idle_cuts` may remove those,
        and any that are `is_removable`.
        """
        monomials = cuts.monomials
        if not len(monomials):
            return 0
        count, is_variable = monomials.rows.max() + 1, monomials.symbols > 0
        monomials = monomials.scale(np.where(is_variable, self.units[monomials.symbols], 1.0))
        sizes = np.zeros(count)
        np.maximum.at(sizes, monomials.rows, np.abs(monomials.coefficients) * is_variable)
        constants = np.bincount(monomials.rows, monomials.coefficients * ~is_variable, count)
        sizes = np.where(sizes > 0, sizes, np.where(constants, np.abs(constants), 1.0))
        if cuts.unit:
            sizes = np.maximum(cuts.unit, 1e-7 * sizes)
        is_added = np.bincount(monomials.rows, minlength=count) > 0
        if violated_at is not None:
            is_added = cuts.monomials.evaluate(violated_at, count) > _FEASIBILITY_TOLERANCE * sizes
        rows = np.flatnonzero(is_added)
        entries = monomials[is_added[monomials.rows] & is_variable].coalesce()
        status = self.highs.addRows(
            len(rows),
            np.full(len(rows), -np.inf),
            -constants[rows] / sizes[rows],
            len(entries),
            np.searchsorted(entries.rows, rows),
            entries.symbols,
            entries.coefficients / sizes[entries.rows],
        )
        if status.name == "kError":
            raise SolveError("HiGHS rejected a constraint", hint="check the sizes of the numbers")
        self.causes += [cuts.causes[row] if cuts.causes else frozenset() for row in rows.tolist()]
        is_permanent = (violated_at is None and not is_removable) or bool(cuts.causes)
        self.idle_counts = np.append(
            self.idle_counts, np.full(len(rows), -np.inf if is_permanent else 0)
        )
        return len(rows)

    def solve(self, start: Array | None = None) -> str:
        """Return 'optimal', 'infeasible' or 'unbounded'. `start` is a known integer point."""
        if start is not None:
            self.highs.setSolution(len(self.integers), self.integers, start[self.integers])
        is_long = self.is_integer or self.highs.getNumNz() > _MAX_INLINE_ENTRIES
        for _ in range(2):
            solve_model(self.highs, self.context, interruptible=is_long)
            status = self.highs.getModelStatus().name
            if status in ("kOptimal", "kInfeasible", "kUnbounded"):
                return str(status[1:].lower())
            self.highs.clearSolver()  # an ill-conditioned warm start is the usual cause
            self.highs.setOptionValue("presolve", "off")
        raise SolveError(
            f"HiGHS stopped on the master problem with status {status}",
            hint="bound the variables with `min` and `max`, or set `solver: cvxpy`",
        )

    def read_solution(self) -> tuple[Array, float, Array]:
        """Return the symbols' values, a lower bound on the optimum, and the reduced costs."""
        solution = self.highs.getSolution()
        values = np.array(solution.col_value) * self.units
        values[0] = 1.0
        if self.is_integer:
            values[self.integers] = values[self.integers].round()
            return values, self.highs.getInfo().mip_dual_bound * self.objective_unit, 0 * values
        is_active = np.array(solution.row_dual) != 0
        self.idle_counts = np.where(
            is_active, np.minimum(self.idle_counts, 0), self.idle_counts + 1
        )
        reduced_costs = np.array(solution.col_dual) * self.objective_unit / self.units
        return values, self.highs.getObjectiveValue() * self.objective_unit, reduced_costs

    def list_integer_solutions(self) -> list[Array]:
        """Return the feasible points that the latest branch and bound found, the best first."""
        points = [
            np.array(each.col_value) * self.units for each in self.highs.getSavedMipSolutions()
        ]
        for point in points:
            point[0], point[self.integers] = 1.0, point[self.integers].round()
        return points[::-1]

    def remove_idle_cuts(self) -> None:
        is_large = self.highs.getNumNz() > _MAX_IDLE_ENTRIES
        is_idle = self.idle_counts > (_MIN_IDLE_SOLVES if is_large else _MAX_IDLE_SOLVES)
        if is_idle.sum() >= _MIN_REMOVED_CUTS:
            self.highs.deleteRows(int(is_idle.sum()), np.flatnonzero(is_idle))
            self.causes = [
                cause for cause, idle in zip(self.causes, is_idle, strict=True) if not idle
            ]
            self.idle_counts = self.idle_counts[~is_idle]

    def make_infeasibility_error(self) -> InfeasibleError:
        """Name constraints that are infeasible together, by Chinneck's deletion filter."""
        model, limits = self.model, np.array(self.highs.getLp().row_upper_)
        self.set_objective(Monomials.concatenate([]))
        bounds = np.array([model.lower, model.upper])[:, : model.variable_count + 1]
        bound_causes = {
            f"the `{side}` of {name}": (index, variable.monomials.symbols)
            for name, variable in model.variables.items()
            for index, side in enumerate(("min", "max"))
            if variable.monomials.symbols[0] <= model.variable_count
        }
        integrality = "`integer: true`"
        needed = [integrality, *bound_causes, *sorted(frozenset().union(*self.causes))]
        for cause in list(needed):
            remaining, relaxed = set(needed) - {cause}, bounds.copy()
            for name, (index, symbols) in bound_causes.items():
                if name not in remaining:
                    relaxed[index, symbols] = (-np.inf, np.inf)[index]
            self.set_bounds(self.decision, *relaxed[:, 1:])
            self.set_integrality(integrality in remaining)
            upper = np.where([own <= remaining for own in self.causes], limits, np.inf)
            rows = np.arange(len(upper))
            self.highs.changeRowsBounds(len(rows), rows, np.full(len(rows), -np.inf), upper)
            if self.solve() == "infeasible":
                needed.remove(cause)
        subject = "this cannot hold" if len(needed) == 1 else "these cannot all hold"
        return InfeasibleError(
            f"the model is infeasible, because {subject}: {'; '.join(reversed(needed))}",
            hint="relax or remove one" if len(needed) > 1 else "relax or remove it",
        )
