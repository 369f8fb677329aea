"""Risk measures: how the losses of all the rows become one number."""

from dataclasses import dataclass

import numpy as np

from ambiset.numerics.arrays import Array
from ambiset.numerics.trimming import compute_trimming_threshold


@dataclass(frozen=True)
class RiskMeasure:
    """mean_weight·E[L], plus either cvar_weight·CVaR(L) or variance_weight·Var(L).

    It equals the minimum over a threshold η of E[φ(L, η)], with φ jointly convex (Rockafellar and
    Uryasev, 2000). The default is the mean.
    """

    mean_weight: float = 1.0
    cvar_weight: float = 0.0
    variance_weight: float = 0.0
    tail: float = 0.05
    """The fraction of the mass, with the highest losses, that CVaR averages."""

    @classmethod
    def from_tail(cls, tail: float) -> RiskMeasure:
        """Return the CVaR at `tail`, which at 1 is the mean."""
        return cls() if tail == 1 else cls(0.0, 1.0, tail=tail)

    @property
    def has_threshold(self) -> bool:
        """Whether φ depends on η, so that the risk is not linear in the masses."""
        return bool(self.cvar_weight or self.variance_weight)

    def describe(self) -> str:
        """Return the measure's name in a summary, such as `mean loss + 2 × variance`."""
        weights = {
            "mean loss": self.mean_weight,
            f"CVaR at {100 * self.tail:g}%": self.cvar_weight,
            "variance": self.variance_weight,
        }
        return " + ".join(
            name if weight == 1 else f"{weight:g} × {name}"
            for name, weight in weights.items()
            if weight
        )

    def compute_risk(self, losses: Array, mass: Array) -> float:
        """Return the risk of `losses` under `mass`, which sums to 1."""
        return float(mass @ self.compute_terms(losses, self.compute_threshold(losses, mass)))

    def compute_threshold(self, losses: Array, mass: Array) -> float:
        """Return the optimal η: the value at risk for CVaR, and otherwise the mean."""
        if self.cvar_weight:
            return -float(compute_trimming_threshold(-losses, mass, 1 - self.tail))
        return float(mass @ losses)

    def compute_terms(self, losses: Array, threshold: float) -> Array:
        """Return φ(L, η) for each row."""
        terms = self.mean_weight * losses
        if self.cvar_weight:
            terms += self.cvar_weight * (threshold + np.maximum(losses - threshold, 0) / self.tail)
        if self.variance_weight:
            terms += self.variance_weight * (losses - threshold) ** 2
        return terms

    def compute_slopes(self, losses: Array, threshold: float) -> tuple[Array, Array]:
        """Return a subgradient of φ for each row: its derivatives in L and in η."""
        excess = self.cvar_weight / self.tail * (losses > threshold)
        excess += 2 * self.variance_weight * (losses - threshold)
        return self.mean_weight + excess, self.cvar_weight - excess
