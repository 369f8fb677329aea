"""Piecewise linear lower models: of a loss by its tangents, and of a norm by its cuts.

A row's envelope has a kink wherever its optimal shift jumps, and a plugin's norm gives only a
subgradient. Both are maxima of linear functions, so the central path uses a few of those, updated
around the latest point. Each model is below the objective, so its lower bounds are valid.
"""

import math
from copy import copy

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.convex.norms import LinearOperator
from ambiset_plugins.algorithms.convex.objective import Objective, Point
from ambiset_plugins.algorithms.wasserstein.envelope import Lines

_STENCIL = np.array([0.0, -0.5, 0.5, -3.0, 3.0])[:, None]
_PERMANENT_TANGENT_COUNT = 3
"""The first tangents are never replaced: those of the two tails, and the one at 0."""
_RETAINED_TANGENT_COUNT = 5


def add_initial_tangents(objective: Objective) -> Objective:
    design, model = objective.design, copy(objective)
    tail = 1e3 if math.isfinite(objective.problem.loss.lipschitz) else 10.0
    offsets = objective.argument_scale * np.array([-tail, tail, 0, -3, -1, -0.3, 0.3, 1, 3])
    center = np.zeros(len(design.y)) if design.score_offset is None else design.score_offset
    model.tangents = [_compute_tangents(objective, center + offsets[:, None])] * 2
    return model


def add_initial_cuts(objective: Objective) -> Objective:
    """Return the objective with cuts in place of a dual norm that is no ℓp norm."""
    if objective.dual_exponent or not objective.ball:
        return objective
    metric = objective.design.metric
    axes = np.eye(len(metric.scales))[metric.movable]
    return _replace_cuts(objective, _compute_cuts(objective, axes))


def update_lower_model(point: Point, previous: Point) -> tuple[Objective, float]:
    """Return the model updated around `point`, and how far below the objective it was there."""
    objective, error = point.objective, 0.0
    if objective.tangents:
        objective, error = _update_tangents(point, previous)
    if not objective.dual_exponent and objective.ball:
        objective, norm_error = _update_cuts(objective, point.beta, previous.beta)
        error += norm_error * objective.rho_slope_scale
    return objective, error


def _compute_tangents(objective: Objective, arguments: Array) -> Lines:
    loss, flat = objective.envelope.loss, arguments.ravel()
    slopes = loss.derivative(flat)
    intercepts = loss.value(flat) - slopes * flat
    return slopes.reshape(arguments.shape), intercepts.reshape(arguments.shape)


def _update_tangents(point: Point, previous: Point) -> tuple[Objective, float]:
    objective, data_term, tau = copy(point.objective), point.data_term, point.tau
    assert objective.tangents
    mass, line_count = objective.design.mass, len(objective.tangents[0][0])
    mean_shift = (mass * np.abs(data_term.maxima.normalized_shift).mean(axis=0)).sum()
    change = np.abs(point.u - previous.u) + abs(tau - previous.tau) * mean_shift
    spacing = (change + mass @ change) / 2
    tangents, exact = [], np.full(len(mass), -math.inf)
    for side, old_lines in enumerate(objective.tangents[: 1 + objective.can_flip]):
        u, block = point.u * (1 - 2 * side), slice(side * line_count, (side + 1) * line_count)
        probes = u + _STENCIL * spacing
        values, shifts = objective.envelope.compute_maximum(probes.ravel(), tau)
        new_lines = _compute_tangents(objective, probes + tau * shifts.reshape(probes.shape))
        entries = data_term.entries[block]
        exact = np.maximum(exact, values[: len(u)] + entries[0] - data_term.maxima.value[block][0])
        priorities = np.where(_find_repeats(old_lines[0]), -math.inf, entries)
        ranks = np.argpartition(-priorities[_PERMANENT_TANGENT_COUNT:], _RETAINED_TANGENT_COUNT, 0)
        retained = _PERMANENT_TANGENT_COUNT + ranks[:_RETAINED_TANGENT_COUNT]
        slopes, intercepts = (
            np.vstack([old[:_PERMANENT_TANGENT_COUNT], np.take_along_axis(old, retained, 0), new])
            for old, new in zip(old_lines, new_lines, strict=True)
        )
        tangents.append((slopes, intercepts))
    objective.tangents = tangents
    return objective, float(mass @ (exact - data_term.entries.max(axis=0)))


def _find_repeats(slopes: Array) -> Array:
    """Return where a tangent repeats an earlier one, as all those on a linear piece do."""
    return np.array([(slopes[:index] == row).any(axis=0) for index, row in enumerate(slopes)])


def _compute_cuts(objective: Objective, slopes: Array) -> Array:
    """Return, for each row θ of `slopes`, the c with ρ ≥ |c·θ′| for all θ′ and equality at θ."""
    return objective.radius * objective.design.metric.steepest_move(slopes)


def _replace_cuts(objective: Objective, cuts: Array) -> Objective:
    objective = copy(objective)
    objective.ball = LinearOperator(np.unique(cuts, axis=0), objective.size)
    return objective


def _update_cuts(objective: Objective, beta: Array, previous: Array) -> tuple[Objective, float]:
    metric, feature_count, ball = objective.design.metric, objective.design.width, objective.ball
    slopes, cut_values = beta[:feature_count], np.abs(ball(beta))
    change = metric.gradient((beta - previous)[:feature_count])
    spacing = np.linalg.norm(change) / math.sqrt(feature_count)
    axes = np.diag(1 / metric.scales)[metric.movable]
    probes = slopes + np.concatenate([0 * axes[:1], spacing * axes, -spacing * axes])
    retained = ball.to_matrix()[np.argsort(-cut_values)[: 20 + 6 * feature_count], :feature_count]
    cuts = np.vstack([retained, _compute_cuts(objective, probes), _compute_cuts(objective, axes)])
    error = objective.radius * metric.kappa(slopes) - cut_values.max()
    return _replace_cuts(objective, cuts), error
