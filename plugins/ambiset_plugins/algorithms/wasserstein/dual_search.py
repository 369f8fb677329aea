"""The search for the multiplier of the transport constraint: the dual of every worst case."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ambiset import Array, check_time_limit

_MAX_ITERATIONS = 300
_BISECTION_PERIOD = 8
_MIN_RELATIVE_MULTIPLIER = 1e-30
_MIN_RELATIVE_BRACKET = 1e-15
_MAX_LOG_STEP = 30.0


@dataclass(frozen=True)
class DualEvaluation:
    """The rows' maximisers at one multiplier ν = λεʳ. Costs are in units of the budget εʳ."""

    multiplier: float
    terms: Array
    """Each row's loss after its move, less `multiplier` times its cost."""
    costs: Array
    mass: Array
    moves: Array
    """Each row's move: a signed distance, or whatever else the caller needs to rebuild it."""
    flipped: Array | None = None

    @cached_property
    def bound(self) -> float:
        """The dual objective: an upper bound on the worst case, convex in `multiplier`."""
        return self.multiplier + float(self.mass @ self.terms)

    @cached_property
    def total_cost(self) -> float:
        """The mean cost, which decreases in `multiplier`."""
        return float(self.mass @ self.costs)


type _Bracket = tuple[DualEvaluation, DualEvaluation]


def search_dual_multiplier(
    evaluate: Callable[[float], DualEvaluation],
    initial_multiplier: float,
    min_multiplier: float = 0.0,
    elasticity: float = 1.0,
    tolerance: float = 1e-12,
) -> _Bracket:
    """Bracket the optimal multiplier of the transport constraint.

    Return `(lower, upper)`: evaluations whose total costs are at least 1 and at most 1, and whose
    mixture is the worst case within the relative `tolerance`. Both are the same object if the
    constraint is inactive at `min_multiplier`. `elasticity` estimates −d ln(cost) / d ln(ν).
    """
    lower, upper = _find_bracket(evaluate, initial_multiplier, min_multiplier, elasticity)
    uses_secant, previous_gap = True, math.inf
    for iteration in range(0 if lower is upper else _MAX_ITERATIONS):
        check_time_limit()
        excess, deficit = lower.total_cost - 1, 1 - upper.total_cost
        length = upper.multiplier - lower.multiplier
        # The tangents at the two ends cross at the risk of the mixture.
        crossing = (lower.bound - upper.bound + deficit * length) / (excess + deficit)
        bound = min(lower.bound, upper.bound)
        gap = bound - (upper.bound - deficit * (length - crossing))
        is_converged = tolerance and gap <= tolerance * abs(bound)
        if is_converged or not deficit or length <= _MIN_RELATIVE_BRACKET * upper.multiplier:
            break
        # A secant step suits a continuous cost, and the crossing a jump. Switch when one stalls.
        uses_secant, previous_gap = uses_secant == (gap < 0.2 * previous_gap), gap
        must_bisect = (iteration + 1) % _BISECTION_PERIOD == 0
        fraction = 0.5
        if uses_secant and upper.total_cost > 0 and not must_bisect:
            log_cost = math.log(lower.total_cost)
            fraction = log_cost / (log_cost - math.log(upper.total_cost))
        multiplier = lower.multiplier * (upper.multiplier / lower.multiplier) ** fraction
        if not uses_secant and 0 < crossing < length and not must_bisect:
            multiplier = lower.multiplier + crossing
        latest = evaluate(multiplier)
        lower, upper = (latest, upper) if latest.total_cost > 1 else (lower, latest)
    return lower, upper


def _find_bracket(
    evaluate: Callable[[float], DualEvaluation], initial: float, minimum: float, elasticity: float
) -> _Bracket:
    """Take growing steps in ln ν from `initial`, until the total cost has crossed 1."""
    latest = evaluate(max(initial, minimum))
    lower, upper = (latest, None) if latest.total_cost > 1 else (None, latest)
    step_factor = 1.0
    while lower is None or upper is None:
        check_time_limit()
        is_at_minimum = latest.multiplier <= max(minimum, _MIN_RELATIVE_MULTIPLIER * initial)
        if lower is None and (latest.total_cost == 1 or is_at_minimum):
            return latest, latest
        estimate = math.log(min(max(latest.total_cost, 1e-3), 1e3)) / elasticity
        step = math.copysign(min(max(abs(estimate), 1e-9) * step_factor, _MAX_LOG_STEP), estimate)
        latest = evaluate(max(latest.multiplier * math.exp(step), minimum))
        lower, upper = (latest, upper) if latest.total_cost > 1 else (lower, latest)
        step_factor *= 4
    return lower, upper
