"""Project a sample onto the distributions that satisfy a moment condition."""

import math
from dataclasses import dataclass

import numpy as np

from ambiset.errors import SolveError
from ambiset.model.profile_norm import (
    JacobianProfileNorm,
    ProfileNorm,
    QuadraticProfileNorm,
    compute_inverse_root,
    run_subgradient_ascent,
)
from ambiset.numerics.arrays import Array
from ambiset.problems.base import Problem
from ambiset.problems.condition import Condition, ExactCondition, Linearization
from ambiset.problems.moment import Moment, SmoothCondition

__all__ = [
    "Condition",
    "ExactCondition",
    "JacobianProfileNorm",
    "Linearization",
    "Moment",
    "ProfileNorm",
    "ProjectionProblem",
    "QuadraticProfileNorm",
    "Relocation",
    "SmoothCondition",
    "compute_inverse_root",
    "run_subgradient_ascent",
]

_DISTANCE_TOLERANCE = 1e-6
"""The distance left to move, relative to the distance moved."""
_MOMENT_TOLERANCE = 1e-4
"""The remaining E[h], relative to the magnitude of h."""


@dataclass(frozen=True)
class Relocation:
    """A mixture of ways to move every row. Most rows have the same move in all of them."""

    condition: Condition
    """With its free parameters, if any, at their best values."""
    shares: Array
    """The mixture's weights."""
    moves: list[Array]
    multiplier: Array | None = None

    @property
    def cost(self) -> float:
        condition = self.condition
        costs = [condition.sample.mass @ condition.compute_costs(moves) for moves in self.moves]
        return float(self.shares @ costs)

    @property
    def mean(self) -> Array:
        """E[h] after the moves."""
        condition = self.condition
        means = [condition.sample.mass @ condition.compute_moments(moves) for moves in self.moves]
        return np.asarray(self.shares @ means)

    def atoms(self) -> tuple[Array, Array, Array]:
        """Return the row index, mass and move of each atom of the moved distribution."""
        mass, moves = self.condition.sample.mass, np.stack(self.moves, axis=1)
        fractions = np.tile(self.shares, (len(mass), 1))
        for index in range(1, len(self.shares)):
            first_equal = (moves[:, : index + 1] == moves[:, index, None]).all(axis=2).argmax(1)
            fractions[:, index] = 0.0
            fractions[np.arange(len(mass)), first_equal] += self.shares[index]
        rows, components = np.nonzero(fractions)
        return rows, mass[rows] * fractions[rows, components], moves[rows, components]


@dataclass(frozen=True)
class ProjectionProblem(Problem[Relocation]):
    """The least mean cost, at order 2, of moving the sample until E[h] = 0."""

    condition: Condition
    claim: str

    def describe(self) -> str:
        row_count = len(self.condition.sample.mass)
        return f"Move {row_count:,} rows, at the least mean cost, so that {self.claim}."

    def objective(self, point: Relocation) -> float:
        cost, condition, mean = point.cost, point.condition, point.mean
        magnitudes, remaining = condition.magnitudes, condition.estimate_distance(mean)
        is_near = remaining <= _DISTANCE_TOLERANCE * math.sqrt(cost) + condition.rounding_distance
        is_small = (np.abs(mean) <= _MOMENT_TOLERANCE * (magnitudes + magnitudes.max())).all()
        is_mixture = point.shares.min() >= 0 and math.isclose(point.shares.sum(), 1.0)
        if not (is_near and is_small and is_mixture):
            raise SolveError(
                "the moved rows do not satisfy the condition: the largest |E[h]| is "
                f"{np.abs(mean).max():.3g}, and the mixture's weights sum to "
                f"{point.shares.sum():.6g}",
                hint="test a claim nearer the data",
            )
        return cost

    def rounding(self, point: Relocation) -> float:
        distance = point.condition.rounding_distance
        return 4 * distance * (distance + math.sqrt(point.cost))
