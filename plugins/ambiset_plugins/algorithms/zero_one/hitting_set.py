"""Minimise the error rate exactly, as an implicit hitting-set problem.

A classifier errs on some row of each set that no hyperplane separates. A MIP picks the rows of
least mass that hit all the known sets, which bounds the error from below. An LP then separates the
other rows, or finds more sets among them. Unlike the big-M formulation, this assumes no bound on
the coefficients.
"""

import numpy as np

from ambiset import Array, Context, Design, FitProblem, Solution, SolveError
from ambiset_plugins.algorithms.highs import create_model, solve_model
from ambiset_plugins.algorithms.zero_one.error_rate import ErrorRate, maximize_margin
from ambiset_plugins.algorithms.zero_one.separation import SeparationOracle

_GREEDY_ROUNDS_PER_MIP = 12
_GAP_TOLERANCE = 1e-9


def minimize_errors_exactly(problem: FitProblem, context: Context) -> Solution[Array]:
    design, trimmed = problem.design, ErrorRate.from_problem(problem)
    search = _HittingSetSearch(design, context)
    beta, untrimmed_bound = search.minimize_rate(ErrorRate(design, design.mass[None]))
    bound = max(untrimmed_bound - trimmed.level, 0.0) / (1 - trimmed.level)
    if _evaluate_rate(trimmed, beta) > bound + _GAP_TOLERANCE:
        # One class has more errors than it can trim, so the classes are counted separately.
        beta, bound = search.minimize_rate(trimmed)
    beta = maximize_margin(design, beta, context)
    rate = _evaluate_rate(trimmed, beta)
    return Solution(beta, rate, rate if abs(rate - bound) < _GAP_TOLERANCE else bound)


def _evaluate_rate(rate: ErrorRate, beta: Array) -> float:
    return float(np.round(rate.compute_rate(rate.compute_errors(beta)), 14))


class _HittingSetSearch:
    def __init__(self, design: Design, context: Context) -> None:
        self.design, self.context, self.rng = design, context, context.rng("hitting set")
        self.oracle = SeparationOracle(design, context)
        self.inseparable_sets: dict[tuple[int, ...], None] = {}
        self.membership_counts = np.zeros(len(design.y))

    def minimize_rate(self, rate: ErrorRate) -> tuple[Array, float]:
        """Return the best classifier, and the lower bound that proves its optimality."""
        is_excluded, bound = np.zeros(len(self.design.y), dtype=bool), 0.0
        best = np.zeros(self.design.x.shape[1])
        while True:
            set_count = len(self.inseparable_sets)
            for _ in range(_GREEDY_ROUNDS_PER_MIP):
                candidate = self._separate_greedily(is_excluded.copy())
                best = min(best, candidate, key=lambda beta: _evaluate_rate(rate, beta))
                if _evaluate_rate(rate, best) <= bound + _GAP_TOLERANCE:
                    return best, bound
            if len(self.inseparable_sets) == set_count:
                raise SolveError(
                    f"the error rate stalled at {_evaluate_rate(rate, best):.3g}, above its bound "
                    f"of {bound:.3g}, as rows differ only by rounding; use `solver: local_search`"
                )
            is_excluded, bound = self._solve_hitting_set(rate)

    def _separate_greedily(self, is_excluded: Array) -> Array:
        """Exclude one row of each inseparable set found, and return a classifier of the rest.

        Overwrites `is_excluded`, and records the sets.
        """
        self.oracle.randomize_costs(self.rng)
        while (separation := self.oracle.separate_rows(is_excluded)).inseparable_rows is not None:
            rows = separation.inseparable_rows
            self.inseparable_sets[tuple(rows)] = None
            self.membership_counts[rows] += 1
            priorities = self.membership_counts[rows] / self.design.mass[rows]
            is_excluded[rows[np.argmax(priorities * self.rng.uniform(0.5, 1, len(rows)))]] = True
        assert separation.beta is not None
        return separation.beta

    def _solve_hitting_set(self, rate: ErrorRate) -> tuple[Array, float]:
        """Return a mask of rows that hits every known set at the least rate, and that rate."""
        row_count = len(self.design.y)
        rows = np.arange(row_count, dtype=np.int32)
        model = create_model(mip_rel_gap=0.0, mip_abs_gap=1e-9, mip_feasibility_tolerance=1e-9)
        model.addVars(row_count, np.zeros(row_count), np.ones(row_count))
        model.changeColsIntegrality(row_count, rows, np.ones(row_count, dtype=np.uint8))
        for members in self.inseparable_sets:
            indices = np.array(members, np.int32)
            model.addRow(1.0, np.inf, len(indices), indices, np.ones(len(indices)))
        # Masses are counted in rows, so that HiGHS detects an integer objective.
        costs, allowances = row_count * rate.stratum_masses, row_count * rate.trimmed_masses
        if rate.level:
            for stratum, allowance in enumerate(allowances):
                model.addCol(1.0, 0.0, np.inf, 0, [], [])  # the errors beyond the allowance
                indices = np.append(rows, row_count + stratum).astype(np.int32)
                values = np.append(costs[stratum], -1.0)
                model.addRow(-np.inf, allowance, len(indices), indices, values)
        else:
            model.changeColsCost(row_count, rows, costs.sum(axis=0))
        if not solve_model(model, self.context):
            raise SolveError(
                f"HiGHS ended the integer program with status {model.getModelStatus().name}; "
                "use `solver: local_search`"
            )
        is_excluded = np.array(model.getSolution().col_value[:row_count]) > 0.5
        return is_excluded, model.getInfo().mip_dual_bound / row_count / (1 - rate.level)
