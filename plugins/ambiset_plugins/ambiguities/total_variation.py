"""The total variation ball."""

import numpy as np

from ambiset import MEMBERSHIP_TOLERANCE, Array, DivergenceBall, compute_tail_weights


class TotalVariation(DivergenceBall):
    """Every reweighting q of the rows, from weights p, with ½ Σ |q − p| at most `radius`."""

    name = "total_variation"

    def describe(self) -> str:
        return f"a total variation ball {self.describe_radius()}"

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        """Move the mass `radius` from the lowest losses to the highest one."""
        highest = weights * (losses == losses.max())
        highest /= highest.sum()
        if self.epsilon >= 1:
            return np.asarray(highest)
        remainder = compute_tail_weights(losses, weights, 1 - self.epsilon)
        return np.asarray(self.epsilon * highest + (1 - self.epsilon) * remainder)

    def contains_weights(self, candidate: Array, weights: Array) -> bool:
        return bool(np.abs(candidate - weights).sum() / 2 <= self.epsilon + MEMBERSHIP_TOLERANCE)

    def list_radii(self, effective_size: float) -> list[float]:
        return [radius / 4 for radius in super().list_radii(effective_size)]
