"""The χ² divergence ball."""

import numpy as np

from ambiset import MEMBERSHIP_TOLERANCE, Array, DivergenceBall


class ChiSquare(DivergenceBall):
    """Every reweighting q of the rows, from weights p, with Σ (q − p)² / p at most `radius`."""

    name = "chi_square"

    def describe(self) -> str:
        return f"a χ² ball {self.describe_radius()}"

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        """Return q ∝ p·(loss − η)₊, with η such that the divergence equals the radius.

        η has a closed form on a given support. It is too low while the support is too large, so
        removing the rows below it converges (Duchi and Namkoong, 2021, for the dual).
        """
        if not self.epsilon:
            return weights
        shifted = (losses - losses.max()) / (np.ptp(losses) or 1.0)
        worst = weights * (shifted == 0)
        if (1 + self.epsilon) * worst.sum() >= 1:
            return np.asarray(worst / worst.sum())
        values, mass = shifted, weights
        while True:
            total = mass.sum()
            mean = mass @ values / total
            slack = max(self.epsilon * total - (weights.sum() - total), 1e-300)
            threshold = mean - np.sqrt(mass @ (values - mean) ** 2 / total / slack)
            if (is_above := values >= threshold).all():
                worst = weights * np.maximum(shifted - threshold, 0)
                return np.asarray(worst / worst.sum())
            values, mass = values[is_above], mass[is_above]

    def contains_weights(self, candidate: Array, weights: Array) -> bool:
        divergence = (candidate - weights) ** 2 @ (1 / weights)
        return bool(divergence <= self.epsilon * (1 + MEMBERSHIP_TOLERANCE) + 1e-20)
