"""A batch of untrimmed univariate transport problems, as simulations need."""

from dataclasses import dataclass
from typing import ClassVar

from ambiset.model.cost import Cost
from ambiset.numerics.arrays import Array
from ambiset.problems.base import Problem


@dataclass(frozen=True)
class MatchingsProblem(Problem[Array]):
    """The least cost of moving each row of `x` onto the same row of `y`.

    A row holds the points of one sample, in order, and its masses sum to 1. An array of one row
    serves every sample. Matching in order is optimal if `is_on_line`, and the objective is then
    its own bound.
    """

    x: Array
    mass: Array
    y: Array
    reference_mass: Array
    cost: Cost

    tolerance: ClassVar[float] = 1e-9

    @property
    def is_on_line(self) -> bool:
        """Whether the cost is a multiple of |x − y| ^ order."""
        return self.cost.is_univariate_norm(*(side[0, :, None] for side in (self.x, self.y)))

    def describe(self) -> str:
        count = max(map(len, (self.x, self.mass, self.y, self.reference_mass)))
        return f"Match the quantiles of {count:,} pairs of samples."
