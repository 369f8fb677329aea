"""Finite-sample upper bounds on a linear model's risk. Each fails with probability `alpha`."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from ambiset import Array, Design, Loss, Options, Positive

_UNIT_BALL_ENTROPY = 1.3526
"""∫₀¹ √ln(1 + 2/s) ds, rounded up."""
_LOSS_GRID_SIZE = 1001


@dataclass(frozen=True)
class Bound:
    quantity: str
    value: float
    assumptions: list[str]
    trivial_value: float = math.inf
    """A value that the quantity can never exceed."""
    unavailable_reason: str = ""

    @property
    def is_vacuous(self) -> bool:
        return self.value >= self.trivial_value


@dataclass(frozen=True)
class SupportLimits:
    """Upper limits on a scaled row's length, on |target|, and on the coefficients' dual norm."""

    features: float
    target: float
    coefficients: float


class TailConstants(Options):
    """The constants of Theorem 4.7 of Blanchet, Murthy and Nguyen, in the cost's scaled units."""

    tail_bound: Positive = Field(description="A: a bound on E[exp(a·‖row‖)], for some a > 1.")
    c0: float = Field(ge=1, description="The theorem's c₀, which depends on a and A.")
    c1: Positive = Field(description="The theorem's c₁, which depends on a and A.")
    diameter: Positive = Field(description="The diameter of the set of allowed coefficients.")
    least_norm: Positive = Field(description="Ω: the least dual norm of allowed coefficients.")

    def compute_min_rows(self, feature_count: int, confidence: float) -> float:
        """Return the sample size from which the theorem holds."""
        log_term = math.log(self.c0 / (1 - confidence))
        return max((16 * feature_count / self.c1) ** 2, 16 * log_term / self.c1)

    def compute_radius(self, design: Design, confidence: float) -> float:
        """Return the radius at which the worst-case risk bounds the true risk."""
        dimension, root_size = design.width, math.sqrt(design.size)
        max_dual_norm = float(design.metric.cost.dual_norm(np.eye(dimension or 1)).max())
        entropy = dimension * math.log(root_size) + math.log(self.c0 / (1 - confidence))
        deviation = dimension * self.tail_bound * max_dual_norm + math.sqrt(entropy / self.c1)
        return 2 * self.diameter / (root_size * self.least_norm) * deviation


def compute_vc_bound(error_rate: float, size: float, feature_count: int, alpha: float) -> Bound:
    """Return the Vapnik-Chervonenkis bound, which holds for all linear classifiers at once."""
    complexity = 2 * math.sqrt(((feature_count + 1) * math.log(size + 1) + math.log(2)) / size)
    value = error_rate + complexity + math.sqrt(-math.log(alpha) / (2 * size))
    return Bound("error rate", value, ["the features were not chosen on these rows"], 1.0)


def compute_trimmed_bound(bound: Bound, level: float) -> Bound:
    """Return the bound on an error rate after the fraction `level` of the mass is trimmed."""
    value = max(bound.value - level, 0.0) / (1 - level)
    return Bound(f"error rate, trimmed at {level:.3g}", value, bound.assumptions, 1.0)


def compute_holdout_bound(
    losses: Array, design: Design, alpha: float, max_loss: float | None = None
) -> Bound:
    """Return a bound on the mean of `losses` in [0, `max_loss`]; without that, they are 0 or 1.

    It is Clopper and Pearson's for errors, Maurer and Pontil's empirical Bernstein bound for other
    losses, and Hoeffding's for rows of unequal weight.
    """
    size, mean, limit = design.size, float(design.mass @ losses), max_loss or 1.0
    assumptions = ["the model was chosen without these rows"]
    if max_loss:
        assumptions.append(f"every loss lies between 0 and {max_loss:g}")
    if (design.counts is None and np.ptp(design.mass) > 1e-12 / size) or size < 1.5:
        value = mean + limit * math.sqrt(-math.log(alpha) / (2 * size))
    elif max_loss is None:
        from scipy.special import betaincinv

        errors, rows = round(mean * size), round(size)
        value = float(betaincinv(errors + 1, rows - errors, 1 - alpha)) if errors < rows else 1.0
    else:
        variance, log_term = float(design.mass @ (losses - mean) ** 2), math.log(2 / alpha)
        value = mean + math.sqrt(2 * variance * log_term / (size - 1))
        value += 7 * limit * log_term / (3 * (size - 1))
    return Bound("mean loss" if max_loss else "error rate", value, assumptions, limit)


def compute_excess_risk_bound(
    design: Design, loss: Loss, radius: float, limits: SupportLimits, alpha: float
) -> Bound:
    """Return the bound of Theorem 4.6 of Blanchet, Murthy and Nguyen.

    (1 + 2/s)^(d+1) points cover the ball of coefficients to within s times the largest score,
    which bounds Dudley's integral.
    """
    order, max_score = design.metric.order, limits.coefficients * (limits.features + 1)
    ends = np.array([-1.0, 1.0]) * (max_score + limits.target)
    min_loss = float(loss.value(np.linspace(ends[0], ends[1], _LOSS_GRID_SIZE)).min())
    loss_range = float(loss.value(ends).max()) - min(min_loss, 0.0)
    max_slope = float(np.abs(loss.derivative(ends)).max())
    lipschitz = max_slope * (limits.coefficients + design.label_reach)
    diameter = (2 * limits.features) ** order
    if math.isfinite(design.flip_price):
        lipschitz += loss_range / design.flip_price ** (1 / order)
        diameter += design.flip_price
    elif design.label_reach:
        diameter += (2 * limits.target / design.label_reach) ** order
    entropy = math.sqrt(design.width + 1) * max_slope * max_score * _UNIT_BALL_ENTROPY
    log_term = max(math.log(2 / alpha), math.sqrt(math.log(2 / alpha)))
    total = 48 * (entropy + lipschitz * diameter * radius ** (1 - order))
    total += 3 * loss_range * log_term / math.sqrt(2)
    assumptions = [f"scaled rows, moved or not, are no longer than {limits.features:g}"]
    if not design.is_margin:
        assumptions.append(f"the target lies within ±{limits.target:g}")
    assumptions.append(
        f"the model is the robust fit to these rows at radius {radius:.4g}, among those whose "
        f"scaled slopes and intercept are each within {limits.coefficients:g}"
    )
    return Bound("excess worst-case risk", total / math.sqrt(design.size), assumptions, loss_range)


def compute_generalization_bound(
    design: Design, loss: Loss, beta: Array, constants: TailConstants, alpha: float
) -> Bound:
    """Return Theorem 4.7's bound: the worst-case risk at order 1, with the target free to move."""
    metric = design.metric
    assumptions = [
        f"E[exp(a·‖scaled row‖)] ≤ {constants.tail_bound:g} for an a > 1 that gives "
        f"c0 = {constants.c0:g} and c1 = {constants.c1:g}",
        f"the coefficients lie in a set of diameter {constants.diameter:g}, "
        f"with dual norms of at least {constants.least_norm:g}",
    ]
    slopes = metric.gradient(beta[: design.width])
    slopes = slopes if design.is_margin else np.append(slopes, metric.target_scale)
    norm = float(metric.cost.dual_norm(slopes))
    if design.size < (min_rows := constants.compute_min_rows(design.width, 1 - alpha)):
        reason = f"with these constants it needs {math.ceil(min_rows):,} rows"
        return Bound("mean loss", math.inf, assumptions, unavailable_reason=reason)
    if norm < constants.least_norm:
        reason = f"the model's dual norm, {norm:.4g}, is below least_norm"
        return Bound("mean loss", math.inf, assumptions, unavailable_reason=reason)
    value = design.mass @ loss.value(design.argument(beta))
    value += constants.compute_radius(design, 1 - alpha) * loss.lipschitz * norm
    return Bound("mean loss", float(value), assumptions)
