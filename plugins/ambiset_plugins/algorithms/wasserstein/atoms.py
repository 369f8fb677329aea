"""A discrete distribution in the coordinates of an `Adversary`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array
from ambiset.problems.worst_case import Stress
from ambiset_plugins.algorithms.wasserstein.dual_search import DualEvaluation
from ambiset_plugins.algorithms.wasserstein.risk import Adversary


@dataclass(frozen=True)
class Atoms:
    """Atom k takes `mass[k]` from row `rows[k]`, moves by `moves[k]`, and may flip its class."""

    rows: Array
    mass: Array
    moves: Array
    flipped: Array

    @classmethod
    def from_evaluations(cls, *parts: tuple[DualEvaluation, Array]) -> Self:
        """Join dual evaluations, each with the mass of every row that takes its move."""
        blocks = []
        for evaluation, mass in parts:
            flipped = evaluation.flipped
            if flipped is None:
                flipped = np.zeros(len(mass), bool)
            rows = np.flatnonzero(mass > 0)
            blocks.append((rows, mass[rows], evaluation.moves[rows], flipped[rows]))
        arrays = [np.concatenate(field) for field in zip(*blocks, strict=True)]
        order = np.argsort(arrays[0], kind="stable")
        return cls(*(array[order] for array in arrays))

    @property
    def sides(self) -> Array:
        """−1 for an atom whose class is flipped, and otherwise 1."""
        return np.where(self.flipped, -1, 1)

    def to_stress(self, adversary: Adversary, attained: bool = True) -> Stress:
        """Return the distribution in the data's units."""
        design, rows = adversary.design, self.rows
        signs = self.sides * design.sign[rows]
        lengths, steps, target_changes = adversary.compute_displacements(rows, self.moves, signs)
        target_changes = target_changes - 2 * design.y[rows] * self.flipped
        steps = steps * design.spread
        return Stress(rows, self.mass, None, lengths, steps, target_changes, attained)
