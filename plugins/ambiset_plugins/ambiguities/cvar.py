"""The subpopulations of a given size."""

from typing import Self

import numpy as np
from pydantic import Field

from ambiset import MEMBERSHIP_TOLERANCE, Array, ReweightingSet, compute_tail_weights


class Cvar(ReweightingSet):
    """Every reweighting q of the rows, from weights p, with q ≤ p / `tail`."""

    name = "cvar"

    tail: float = Field(
        gt=0, le=1, description="The fraction of the mass in the smallest subpopulation."
    )

    @property
    def size(self) -> float:
        return 1 - self.tail

    @property
    def max_ratio(self) -> float:
        return 1 / self.tail

    def with_size(self, size: float) -> Self:
        return self.model_copy(update={"tail": 1 - size})

    def describe(self) -> str:
        return f"the subpopulations that hold at least {100 * self.tail:.4g}% of the rows"

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        return compute_tail_weights(losses, weights, self.tail)

    def contains_weights(self, candidate: Array, weights: Array) -> bool:
        return bool(np.maximum(candidate - weights / self.tail, 0).sum() <= MEMBERSHIP_TOLERANCE)
