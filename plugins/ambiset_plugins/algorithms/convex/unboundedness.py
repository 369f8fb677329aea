"""Detection of fits that have no finite optimum."""

import math

import numpy as np

from ambiset import Array, UnboundedError, format_names
from ambiset_plugins.algorithms.convex.objective import Objective, Point

_MIN_RELATIVE_VALUE = -1e9
_MIN_DIVERGING_MARGIN = 0.1
_LARGE_MARGIN = 15.0
_MARGIN_TOLERANCE = 1e-6
_MIN_RELATIVE_SLOPE = 1e-3


def raise_if_unbounded(point: Point) -> None:
    objective = point.objective
    raise_if_separable(objective, point.beta)
    if point.value < _MIN_RELATIVE_VALUE * objective.value_scale:
        raise UnboundedError(
            f"the {objective.problem.loss.name} loss has no lower bound on these data",
            hint="give it an increasing and a decreasing piece, or add a radius or task.penalty",
        )


def raise_if_separable(objective: Objective, direction: Array, is_last_step: bool = False) -> None:
    """Raise UnboundedError if the objective decreases for ever along `direction` in β.

    Complete separation shows in the iterates. Quasi-complete separation shows in the last Newton
    step, which still increases some margins when the value has converged.
    """
    design, problem = objective.design, objective.problem
    if not (design.is_margin and problem.loss.smooth) or objective.can_flip:
        return
    if not is_last_step and (problem.penalty or (objective.ball and objective.order < math.inf)):
        return
    margins = design.argument(direction)
    max_margin = margins.max()
    is_decreasing = problem.loss.derivative(np.array([_LARGE_MARGIN]))[0] < 0
    if not (max_margin >= _MIN_DIVERGING_MARGIN and is_decreasing):
        return
    tolerance = _MARGIN_TOLERANCE * max_margin if is_last_step else 0.0
    slopes = direction[: design.width]
    rho = objective.radius * design.metric.kappa(slopes)
    if problem.penalty and np.abs(slopes).max(initial=0.0) > tolerance:
        return
    if (objective.order < math.inf and rho > tolerance) or (margins - rho).min() < -tolerance:
        return
    if (design.y == design.y[0]).all():
        raise UnboundedError("the rows have one class only, so the optimal intercept is infinite")
    indices = np.flatnonzero(np.abs(slopes) > _MIN_RELATIVE_SLOPE * max_margin)
    features, extent = [design.features[index] for index in indices], ""
    if is_last_step and margins.min() <= tolerance:
        extent = f" in part, by {format_names(features, 6)}" if all(features) else " in part"
    if not objective.radius:
        hint = "give a Wasserstein radius (`ambiguity: wasserstein` finds one)"
    elif rho > tolerance:
        hint = "raise the radius, or use a finite cost.order"
    else:
        hint = "remove columns from cost.fixed"
    raise UnboundedError(
        f"the classes are separable{extent}, so the {problem.loss.name} loss has no finite optimum",
        hint=f"{hint}, or add task.penalty",
    )
