"""The Wasserstein ball."""

import math

from ambiset import Array, Design, LinearLoss, Loss, SpecError, TransportBall
from ambiset_plugins.algorithms.wasserstein import portfolio_risk
from ambiset_plugins.algorithms.wasserstein.adversaries import (
    list_ball_objections,
    make_adversary,
    make_box,
)
from ambiset_plugins.algorithms.wasserstein.envelope import Envelope


class Wasserstein(TransportBall):
    """Every distribution that the sample can be moved to, at a mean cost of radius ^ order."""

    name = "wasserstein"

    def describe(self) -> str:
        return f"a Wasserstein ball {self.describe_radius()}"

    def check_model(self, design: Design, loss: Loss) -> None:
        self._check_loss(design, loss, f"the {loss.name} loss", "a piecewise linear loss")

    def check_linear(self, linear: LinearLoss) -> None:
        design, loss = portfolio_risk.make_threshold_model(linear, has_rows=False)
        self._check_loss(design, loss, "the variance", "`risk: cvar`")

    def _check_loss(self, design: Design, loss: Loss, subject: str, alternative: str) -> None:
        metric = design.metric
        if make_box(self, design) is not None:
            if not (loss.pieces() or loss.counts_errors):
                raise SpecError(
                    f"within a box, finding a row's worst move under {subject} is not a convex "
                    "problem",
                    "ambiguity.bounds",
                    hint=f"use {alternative}, or remove the bounds",
                )
            if metric.whitening is not None or not metric.cost.lp_norm:
                raise SpecError(
                    "a box needs the cost `norm`, which keeps columns apart", "ambiguity.bounds"
                )
        if self.is_trivial:
            return
        if not (metric.movable.any() or design.label_reach):
            if self.size and math.isinf(design.flip_price):
                raise SpecError(
                    f"the radius {self.size:g} has no effect, because no column can move",
                    "ambiguity.radius",
                    hint="set cost.label to let the target move, remove a column from cost.fixed, "
                    "or remove `ambiguity`",
                )
        elif loss.convex and (growth := Envelope(loss, metric.order).growth[0]) > metric.order:
            works = "only order inf works" if math.isinf(growth) else f"order {growth:g} works"
            hint = f"{works}, as does {alternative}"
            if design.score_offset is not None:
                hint = "set `cost: {order: inf}`, or use `trimming` or a set such as `chi_square`"
            raise SpecError(
                f"the worst case is infinite, because {subject} grows faster than a cost of order "
                f"{metric.order:g}",
                "cost.order",
                hint=hint,
            )

    def compute_model_risk(self, design: Design, loss: Loss, beta: Array) -> float | None:
        if not loss.counts_errors and list_ball_objections(loss, design.metric.order):
            return None
        return make_adversary(self, design, loss, beta).solve_dual().bound

    def compute_model_terms(self, design: Design, loss: Loss, beta: Array) -> Array:
        return make_adversary(self, design, loss, beta).solve_dual().terms

    def compute_linear_risk(self, linear: LinearLoss, holdings: Array) -> float:
        return portfolio_risk.compute_worst_risk(linear, holdings, self)
