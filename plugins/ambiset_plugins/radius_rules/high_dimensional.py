"""The square-root lasso's radius."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Context, FitProblem, Radius, RadiusRule
from ambiset_plugins.radius_rules.base import list_transport_objections
from ambiset_plugins.radius_rules.path import compute_deviations

_SCALE_TOLERANCE = 0.25


class HighDimensional(RadiusRule):
    """constant·Φ⁻¹(1 − α/2d)/√n, for the square-root lasso. It needs no ordinary fit."""

    name = "high_dimensional"

    constant: float = Field(
        math.sqrt(math.pi / (math.pi - 2)),
        gt=0,
        description="The factor. The default is √(π/(π−2)); 1.1 shrinks less.",
    )

    def objections(self, problem: Any) -> list[str]:
        if not isinstance(problem, FitProblem):
            return ["serves only fits; use `auto`"]
        if objections := list_transport_objections(problem):
            return objections
        design, metric = problem.design, problem.design.metric
        if not problem.loss.quadratic:
            return [f"needs the squared loss, not '{problem.loss.name}'"]
        if metric.cost.lp_norm != math.inf or metric.order != 2:
            return ["needs `cost: {norm: inf, order: 2}`"]
        deviations = compute_deviations(problem.sample.x, design.mass)
        is_relevant = metric.movable & (deviations > 0)
        if not np.allclose(
            metric.scales[is_relevant], deviations[is_relevant], rtol=_SCALE_TOLERANCE, atol=0
        ):
            return ["needs `cost.scale: standard`"]
        return []

    def choose(self, problem: FitProblem, confidence: float, context: Context) -> Radius:
        design = problem.design
        feature_count = max(1, int(design.metric.movable.sum()))
        quantile = -NormalDist().inv_cdf((1 - confidence) / (2 * feature_count)) / math.sqrt(
            design.size
        )
        reason = (
            f"outweighs the chance correlations of {feature_count:,} features "
            f"at {100 * confidence:g}% confidence"
        )
        return Radius(self.constant * quantile, self.name, reason)
