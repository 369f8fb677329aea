"""An ambiguity set. Its worst weights are all that the built-in solvers and tasks need."""

import numpy as np
from pydantic import Field

from ambiset import Array, ReweightingSet

_BISECTION_STEPS = 60


class KullbackLeibler(ReweightingSet):
    """Every reweighting q of the rows with Σ qᵢ ln(qᵢ/pᵢ) at most `divergence`."""

    name = "kullback_leibler"

    divergence: float = Field(0.1, ge=0, description="The largest divergence from the sample.")

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        """Return qᵢ ∝ pᵢ·exp(t·lossᵢ), by bisection on ln t for the largest t in the set."""
        shifted = (losses - losses.max()) / (np.ptp(losses) or 1.0)
        worst, low, high = weights, -30.0, 30.0
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            exponents = np.exp(middle) * shifted
            total = weights @ np.exp(exponents)
            tilted = weights * np.exp(exponents) / total
            if tilted @ exponents - np.log(total) <= self.divergence:
                worst, low = tilted, middle
            else:
                high = middle
        return worst
