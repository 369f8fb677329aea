"""Under ℓ1 norms, solve on a working set of columns that grows until the rest are optimal at 0."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ambiset import Array, Design, FitProblem, Solution
from ambiset_plugins.algorithms.convex.line_search import SolverState
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

type SolveFunction = Callable[[FitProblem, Array], SolverState]

_SMOOTHED_ENTRY_FRACTION = 0.98
"""Smoothing blurs the multipliers, so a column enters at this fraction of the set's gradient."""
_EXACT_ENTRY_FRACTION = 1 - 1e-9
_RETENTION_FRACTION = 0.9
_MIN_BATCH_SIZE = 100
_MAX_FINAL_ENTRY_FRACTION = 0.3
_MIN_RELATIVE_PROGRESS = 1e-3


def has_sparse_solution(problem: FitProblem) -> bool:
    """Return whether there are many columns, and only ℓ1 norms regularise them."""
    design, metric = problem.design, problem.design.metric
    if design.width <= min(200, max(50, 2 * len(design.y))) or not metric.movable.any():
        return False
    if not get_radius(problem):
        return bool(problem.penalty.l1)
    return metric.cost.lp_norm == np.inf and metric.whitening is None


def solve_by_working_set(
    problem: FitProblem, beta: Array, solve: SolveFunction, solve_loosely: SolveFunction
) -> Solution[Array]:
    """Add the columns whose gradient exceeds the largest in the set, until there are none.

    While many of the added columns become nonzero, more will follow, so a loose solve is enough.
    """
    design, metric = problem.design, problem.design.metric
    is_penalized = np.zeros(len(beta), dtype=bool)
    is_penalized[: design.width] = metric.movable
    in_set = ~is_penalized | (beta != 0)
    scales = np.append(metric.scales, np.ones(len(beta) - design.width))
    scores = design.compute_scores(beta)
    multipliers = design.mass * problem.loss.compute_gradients(design.y, scores)
    state, best_value, is_final = None, np.inf, False
    while True:
        gradient = design.products(multipliers) / scales + 2 * problem.penalty.l2 * scales * beta
        sizes = np.abs(gradient) * is_penalized
        is_active = beta != 0
        if state:
            value, level = state.solution.objective, sizes[in_set].max(initial=0.0)
            fraction = _SMOOTHED_ENTRY_FRACTION if state.point.mu else _EXACT_ENTRY_FRACTION
            has_violations = (sizes[~in_set] > fraction * level).any()
            if is_final and not (has_violations and value > state.point.objective.min_value):
                return replace(state.solution, point=beta)
            is_retained = sizes > _RETENTION_FRACTION * level
            if state.point.mu:  # a barrier may leave every coefficient nonzero
                is_active &= is_retained
            if value < best_value - _MIN_RELATIVE_PROGRESS * abs(value):
                best_value = value  # dropping columns only after progress prevents cycling
                in_set &= ~is_penalized | is_active | is_retained
        batch_size = max(_MIN_BATCH_SIZE, int(is_active.sum()))
        added = np.flatnonzero(~in_set)
        if len(added) > batch_size:
            added = added[np.argpartition(-sizes[added], batch_size)[:batch_size]]
        in_set[added] = True
        restricted, start = replace(problem, design=_take_columns(design, in_set)), beta[in_set]
        beta, state = np.zeros(len(beta)), solve_loosely(restricted, start)
        beta[in_set] = state.solution.point
        has_few_entries = (
            int(np.count_nonzero(beta[added])) <= _MAX_FINAL_ENTRY_FRACTION * batch_size
        )
        is_final = has_few_entries or bool(state.point.mu) or solve == solve_loosely
        if is_final and solve != solve_loosely:
            state, solve_loosely = solve(restricted, state.solution.point), solve
        beta[in_set], multipliers = state.solution.point, state.compute_score_multipliers()


def _take_columns(design: Design, mask: Array) -> Design:
    indices, metric = np.flatnonzero(mask[: design.width]), design.metric
    return replace(
        design,
        matrix=design.operator.take_columns(mask),
        metric=replace(metric, scales=metric.scales[indices], movable=metric.movable[indices]),
        features=tuple(design.features[index] for index in indices),
    )
