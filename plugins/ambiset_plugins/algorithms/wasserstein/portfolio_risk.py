"""The worst case of a portfolio's mean, CVaR and variance."""

import math

import numpy as np

from ambiset import (
    Array,
    Design,
    FitProblem,
    LinearLoss,
    Loss,
    RiskMeasure,
    TransportBall,
    WeightedSample,
    compute_conjugate_exponent,
    compute_lp_norm,
    compute_trimming_weights,
)
from ambiset.problems.portfolio import PortfolioProblem
from ambiset_plugins.algorithms.wasserstein.box import build_box
from ambiset_plugins.algorithms.wasserstein.box_constrained import BoxConstrainedAdversary
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)
from ambiset_plugins.algorithms.wasserstein.risk import Adversary
from ambiset_plugins.losses.piecewise import PiecewiseLinear
from ambiset_plugins.losses.smooth import Squared

_CENTER_TOLERANCE = 1e-11
_BISECTION_STEPS = 50


def make_threshold_model(linear: LinearLoss, has_rows: bool = True) -> tuple[Design, Loss]:
    """Return the model in β = (θ, b), with u = −θ·x − b, that represents the risk of `linear`.

    Mean-CVaR is the minimum over b of the model's risk plus b times the sum of the two weights.
    With mean weight w and variance weight γ, it is that of γ·risk + wb + w²/4γ. A caller that
    reads only the columns and the loss passes `has_rows=False`, and gets a design of one row.
    """
    sample = linear.sample if has_rows else WeightedSample(linear.sample.x[:1], np.ones(1))
    row_count, asset_count = sample.x.shape
    design = Design(
        np.column_stack([sample.x, np.ones(row_count)]),
        np.zeros(row_count),
        sample.mass,
        sample.counts,
        is_margin=False,
        has_intercept=True,
        metric=linear.metric,
        features=linear.features,
        center=np.zeros(asset_count),
        spread=np.ones(asset_count),
        shift=0.0,
    )
    if linear.measure.variance_weight:
        return design, Squared.model_construct()
    slopes = tuple(_compute_slopes(linear.measure))
    return design, PiecewiseLinear.model_construct(slopes=slopes, intercepts=(0.0, 0.0))


def make_threshold_fit(problem: PortfolioProblem, has_rows: bool = True) -> FitProblem:
    """Return the fit of `make_threshold_model` over the portfolio's ambiguity set."""
    return FitProblem(*make_threshold_model(problem.linear_loss, has_rows), problem.ambiguity)


def _compute_slopes(measure: RiskMeasure) -> Array:
    """Return the weight of a loss outside the tail, and inside it."""
    return np.cumsum([measure.mean_weight, measure.cvar_weight / measure.tail])


def compute_cvar_premium(linear: LinearLoss) -> float:
    """Return the increase of mean-CVaR for each unit of εκ, where returns have no bounds."""
    masses = np.array([1 - linear.measure.tail, linear.measure.tail])
    exponent = compute_conjugate_exponent(linear.metric.order)
    return float(compute_lp_norm(_compute_slopes(linear.measure), exponent, masses))


def compute_worst_risk(linear: LinearLoss, holdings: Array, ball: TransportBall) -> float:
    """Return the worst-case risk of the loss −holdings·x over `ball`."""
    order, shift = linear.metric.order, ball.epsilon * linear.metric.kappa(holdings)
    losses = -(linear.sample.x @ holdings)
    empirical = linear.measure.compute_risk(losses, linear.sample.mass)
    if not shift:
        return empirical
    if not linear.measure.variance_weight:
        if not ball.bounds or _fits_within_bounds(linear, holdings, ball):
            return empirical + shift * compute_cvar_premium(linear)
        return _compute_bounded_cvar(linear, holdings, ball)
    if order < 2:
        return math.inf
    measure, mass = linear.measure, linear.sample.mass
    if order == 2:
        mean = float(mass @ losses)
        return compute_mean_variance(measure, mean, math.sqrt(mass @ (losses - mean) ** 2), shift)
    from scipy.optimize import minimize_scalar

    design, loss = make_threshold_model(linear)
    offset = measure.mean_weight / (2 * measure.variance_weight)

    def compute_bound(center: float) -> float:
        beta = np.append(holdings, center - offset)
        squared_error = Adversary(design, loss, beta, ball.epsilon).solve_dual().bound
        return measure.variance_weight * (squared_error + offset * (2 * center - offset))

    # `center` is the worst case's mean loss. The golden method also converges at a kink.
    low, high = losses.min() - shift, losses.max() + shift
    result = minimize_scalar(
        lambda position: compute_bound(low + (position - 1) * (high - low)),
        bracket=(1.0, 2.0),
        method="golden",
        tol=_CENTER_TOLERANCE,
    )
    return float(result.fun)


def compute_mean_variance(
    measure: RiskMeasure, mean: float, deviation: float, shift: float
) -> float:
    """Return the maximum of w(μ + m) + γ(σ + s)² over m² + s² ≤ ρ², the worst case at order 2.

    w and γ are the measure's weights, μ is `mean`, σ `deviation` and ρ `shift`. The dual is the
    minimum over 0 < τ < 1/γ of wμ + γσ²/(1 − γτ) + w²τ/4 + ρ²/τ, which bisection finds.
    """
    w, gamma = measure.mean_weight, measure.variance_weight
    if not w:
        return gamma * (deviation + shift) ** 2
    low, high = shift / (w / 2 + gamma * (deviation + shift)), 1 / gamma
    for _ in range(_BISECTION_STEPS):
        tau = math.sqrt(low * high)
        slack = 1 - gamma * tau
        is_falling = (gamma * deviation) ** 2 < ((shift / tau) ** 2 - w**2 / 4) * slack**2
        low, high = (tau, high) if is_falling else (low, tau)
    variance = deviation**2 / (1 - gamma * low) if deviation else 0.0
    return w * mean + gamma * variance + w**2 * low / 4 + shift**2 / low


def _fits_within_bounds(linear: LinearLoss, holdings: Array, ball: TransportBall) -> bool:
    """Return whether a worst case of mean-CVaR without the bounds also satisfies them.

    It moves rows along the steepest direction: at order 1 any rows of the tail, and otherwise
    every row, with those of the tail moving farthest.
    """
    sample, measure, order = linear.sample, linear.measure, linear.metric.order
    move = linear.metric.steepest_move(-holdings)
    moved = np.flatnonzero(move)
    lower, upper = build_box(make_threshold_model(linear, has_rows=False)[0], ball.bounds)[:, moved]
    distances = (np.where(move[moved] > 0, upper, lower) - sample.x[:, moved]) / move[moved]
    max_distances = np.maximum(distances.min(axis=1), 0.0)
    if order > 1:
        ratio = _compute_slopes(measure)[1] / compute_cvar_premium(linear)
        return bool(ratio ** (1 / (order - 1)) * ball.epsilon <= max_distances.min())
    mass = sample.mass
    if measure.cvar_weight:
        mass = mass * compute_trimming_weights(sample.x @ holdings, mass, 1 - measure.tail)
    return bool(mass[mass > 0] @ max_distances[mass > 0] >= ball.epsilon)


def _compute_bounded_cvar(linear: LinearLoss, holdings: Array, ball: TransportBall) -> float:
    """Minimise the dual. At each multiplier, the tail holds the rows whose terms it raises most."""
    (design, loss), slopes = make_threshold_model(linear), _compute_slopes(linear.measure)
    adversary = BoxConstrainedAdversary(
        design, loss, np.append(holdings, 0.0), ball.epsilon, box=build_box(design, ball.bounds)
    )

    def evaluate_dual(multiplier: float) -> DualEvaluation:
        gains, moves = zip(
            *(adversary.maximize_piece(slope, multiplier) for slope in slopes), strict=True
        )
        outside, inside = slopes[:, None] * adversary.u + gains
        tail = compute_trimming_weights(outside - inside, design.mass, 1 - linear.measure.tail)
        costs = (1 - tail) * adversary.compute_costs(moves[0])
        costs += tail * adversary.compute_costs(moves[1])
        return adversary.make_evaluation(
            multiplier, outside + tail * (inside - outside), costs, tail
        )

    if math.isinf(linear.metric.order):
        return evaluate_dual(0.0).bound
    initial = adversary.scaled_dual_norm * compute_cvar_premium(linear) / linear.metric.order
    return min(
        evaluation.bound for evaluation in search_dual_multiplier(evaluate_dual, initial, 0.0, 2.0)
    )
