"""Select the adversary of a linear model, and state which problems the ball algorithms take."""

import math

from ambiset import Ambiguity, Array, Design, FitProblem, Loss, StochasticProblem, TransportBall
from ambiset_plugins.algorithms.wasserstein.box import build_box
from ambiset_plugins.algorithms.wasserstein.box_constrained import (
    BoxConstrainedAdversary,
    ZeroOneAdversary,
)
from ambiset_plugins.algorithms.wasserstein.risk import Adversary


def get_radius(problem: StochasticProblem) -> float:
    """Return the radius of the problem's settled ball, or 0 if its set is no transport ball."""
    return problem.ambiguity.epsilon if isinstance(problem.ambiguity, TransportBall) else 0.0


def make_box(ball: TransportBall, design: Design) -> Array | None:
    """Return the ball's `bounds` in the design's units, if it has any."""
    return build_box(design, ball.bounds) if ball.bounds else None


def make_adversary(ball: TransportBall, design: Design, loss: Loss, beta: Array) -> Adversary:
    """Return the adversary that maximises the mean loss of `beta` over `ball`."""
    box = make_box(ball, design)
    if box is None and not loss.counts_errors:
        return Adversary(design, loss, beta, ball.epsilon)
    adversary_class = ZeroOneAdversary if loss.counts_errors else BoxConstrainedAdversary
    return adversary_class(design, loss, beta, ball.epsilon, box=box)


def compute_row_terms(problem: FitProblem, beta: Array) -> Array:
    """Return each row's term in the dual form of an untrimmed fit's risk; its loss with no ball."""
    ball = problem.ambiguity
    if not isinstance(ball, TransportBall) or ball.is_trivial:
        return problem.compute_losses(beta)
    return make_adversary(ball, problem.design, problem.loss, beta).solve_dual().terms


def list_ambiguity_objections(ambiguity: Ambiguity | None) -> list[str]:
    """Return the objections of a solver that takes only a transport ball or the plain sample."""
    if ambiguity is None or isinstance(ambiguity, TransportBall):
        return []
    return [f"needs a Wasserstein ball or no ambiguity, not '{ambiguity.name}'"]


def list_ball_objections(loss: Loss, order: float) -> list[str]:
    """Return the reasons that a row's worst move cannot be computed for `loss`."""
    if not loss.convex:
        return [f"needs a convex loss, but '{loss.name}' is not"]
    if 1 < order < math.inf and not (loss.smooth or loss.pieces()):
        return [f"needs derivatives or pieces at order {order:g}, but '{loss.name}' gives neither"]
    return []
