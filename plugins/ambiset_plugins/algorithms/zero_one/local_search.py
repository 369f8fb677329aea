"""Minimise the error rate approximately, by exact line searches from hinge fits."""

import numpy as np

from ambiset import Array, Context, Design, FitProblem, Solution, SolveError, TrimmingSet
from ambiset_plugins.algorithms.concentration.subsets import find_central_rows
from ambiset_plugins.algorithms.zero_one.error_rate import (
    ErrorRate,
    make_hinge_problem,
    maximize_margin,
)

_MAX_ITERATIONS = 150
_MAX_STALLED_ITERATIONS = 12
_SCORE_TOLERANCE = 1e-15
_MAX_ROWS_FOR_ALL_STARTS = 2000
_MAX_PIVOT_ROWS = 30
_MIN_INTERVAL_WIDTH = 1e-11
_NELDER_MEAD_EVALUATIONS_PER_PARAMETER = 80


def minimize_errors_locally(
    problem: FitProblem, context: Context, start: Solution[Array] | None, trimming: TrimmingSet
) -> Solution[Array]:
    """Return the best classifier found. `trimming` concentrates the hinge fits that start it."""
    design, rate = problem.design, ErrorRate.from_problem(problem)
    rng = context.rng("local search")
    starts = _fit_hinge_starts(design, trimming, context) if start is None else [start.point]
    starts.sort(key=rate.score_classifier)
    start_count = 3 if len(design.y) > _MAX_ROWS_FOR_ALL_STARTS else None
    optima = [_run_descent(rate, beta, rng, context) for beta in starts[:start_count]]
    best = maximize_margin(design, min(optima, key=rate.score_classifier), context)
    ambiguity = problem.ambiguity
    if ambiguity.inner if isinstance(ambiguity, TrimmingSet) else ambiguity:
        best = _minimize_worst_case(problem, [best, *starts], context)
    return Solution(best, _evaluate_objective(problem, best))


def _evaluate_objective(problem: FitProblem, beta: Array) -> float:
    objective = problem.objective(beta)
    if objective is None:
        raise SolveError("`local_search` needs an ambiguity set that defines `risk`")
    return objective


def _fit_hinge_starts(design: Design, trimming: TrimmingSet, context: Context) -> list[Array]:
    """Return hinge fits to all rows and to the central rows, before and after concentration."""
    hinge = make_hinge_problem(design, 1e-3)
    subsets = find_central_rows(hinge.sample, 0.5, hinge.classes)
    fits = [context.solve(trimming.restrict(hinge, kept)) for kept in subsets]
    fits += [context.solve(hinge.over(trimming), fit) for fit in fits]
    return [fit.point for fit in fits]


def _run_descent(rate: ErrorRate, beta: Array, rng: np.random.Generator, context: Context) -> Array:
    """Repeat line searches. Neutral moves are accepted, as the rate is piecewise constant."""
    score, stalled_count = rate.score_classifier(beta), 0
    for _ in range(_MAX_ITERATIONS):
        context.checkpoint()
        if stalled_count == _MAX_STALLED_ITERATIONS or not score or not len(beta):
            break
        beta = beta / (np.linalg.norm(beta) or 1.0)
        trial = _search_lines(rate, beta, _draw_directions(rate.design, beta, rng))
        trial_score = rate.score_classifier(trial)
        stalled_count = 0 if trial_score < score - _SCORE_TOLERANCE else stalled_count + 1
        if trial_score <= score + _SCORE_TOLERANCE:
            beta, score = trial, trial_score
    return beta


def _draw_directions(design: Design, beta: Array, rng: np.random.Generator) -> Array:
    """Return random directions, half of which rotate the boundary about rows that are near it."""
    row_count, parameter_count = design.x.shape
    directions = rng.standard_normal((int(np.clip(1e5 / row_count, 4, 32)), parameter_count))
    nearest = np.argsort(np.abs(design.argument(beta)))[: 2 * parameter_count]
    pivot_count = min(parameter_count - 2, len(nearest), _MAX_PIVOT_ROWS)
    if pivot_count > 0:
        rotations = directions[::2]
        pivots = rng.permuted(np.tile(nearest, (len(rotations), 1)), axis=1)[:, :pivot_count]
        bases = np.linalg.qr(design.x[pivots].mT)[0]
        rotations -= np.matvec(bases, np.vecmat(rotations, bases))
    return directions


def _search_lines(rate: ErrorRate, beta: Array, directions: Array) -> Array:
    """Return the midpoint of the best interval on any of the lines β + t·direction.

    The error changes only where a row's margin crosses 0, so one sort evaluates a whole line.
    """
    design = rate.design
    slopes = design.y * (directions @ design.x.T)
    slopes[slopes == 0] = 1e-100
    crossings = -design.argument(beta) / slopes
    order = np.argsort(crossings)
    crossings, slopes = (np.take_along_axis(array, order, 1) for array in (crossings, slopes))
    masses = rate.stratum_masses.T[order]
    initial_errors = (masses * (slopes > 0)[..., None]).sum(axis=1, keepdims=True)
    errors = initial_errors - np.cumsum(masses * np.sign(slopes)[..., None], axis=1)
    ends = np.hstack([crossings[:, 1:], 2 * np.abs(crossings[:, -1:]) + 1])
    is_wide = ends - crossings > _MIN_INTERVAL_WIDTH * (1 + np.abs(crossings))
    scores = np.where(is_wide, rate.compute_score(errors), np.inf)
    line, interval = np.unravel_index(scores.argmin(), scores.shape)
    step_size = (crossings[line, interval] + ends[line, interval]) / 2
    return np.asarray(beta + step_size * directions[line])


def _minimize_worst_case(problem: FitProblem, starts: list[Array], context: Context) -> Array:
    """Run Nelder–Mead from the best starts. Over a ball, the error rate is continuous in β."""
    from scipy.optimize import minimize

    def compute_objective(beta: Array) -> float:
        context.checkpoint()
        return _evaluate_objective(problem, beta)

    design = problem.design
    majority_rule = np.zeros(design.x.shape[1])  # no shift of the features changes its prediction
    majority_rule[design.width :] = np.sign(design.mass @ design.y) or 1.0
    candidates = [majority_rule]
    for beta in sorted(starts, key=compute_objective)[: 2 if len(starts) > 2 else 1]:
        beta = beta / (np.linalg.norm(beta) or 1.0)
        options = {
            "initial_simplex": np.vstack([beta, beta + 0.2 * np.eye(len(beta))]),
            "xatol": 1e-4,
            "fatol": 1e-8,
            "maxfev": _NELDER_MEAD_EVALUATIONS_PER_PARAMETER * len(beta),
        }
        candidates.append(
            minimize(compute_objective, beta, method="Nelder-Mead", options=options).x
        )
    return min(candidates, key=compute_objective)
