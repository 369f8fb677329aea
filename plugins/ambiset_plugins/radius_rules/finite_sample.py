"""The radius of a finite-sample guarantee."""

import math
from typing import Any

from ambiset import Context, FitProblem, Radius, RadiusRule, SpecError
from ambiset_plugins.radius_rules.base import list_transport_objections
from ambiset_plugins.statistics.inference.risk_bounds import TailConstants


class FiniteSample(RadiusRule, TailConstants):
    """A radius at which the worst-case risk bounds the true risk, given the tails' constants."""

    name = "finite_sample"

    def objections(self, problem: Any) -> list[str]:
        if not isinstance(problem, FitProblem):
            return ["serves only fits; use `auto`"]
        reasons = list_transport_objections(problem)
        if not math.isfinite(problem.loss.lipschitz):
            reasons.append(f"needs a loss of bounded slope, and '{problem.loss.name}' has none")
        if problem.design.metric.order != 1:
            reasons.append("needs `cost.order: 1`")
        return reasons

    def choose(self, problem: FitProblem, confidence: float, context: Context) -> Radius:
        design = problem.design
        if design.size < (min_rows := self.compute_min_rows(design.width, confidence)):
            raise SpecError(
                f"with these constants the guarantee starts at {math.ceil(min_rows):,} rows, and "
                f"there are {design.size:,.0f}",
                "ambiguity.radius",
                hint="use `profile` or `auto`",
            )
        reason = f"the finite-sample bound at {100 * confidence:g}% confidence, for given constants"
        return Radius(self.compute_radius(design, confidence), self.name, reason)
