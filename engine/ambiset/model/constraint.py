"""A convex piecewise linear constraint."""

from dataclasses import dataclass, replace

import numpy as np

from ambiset.model.expression import Expression
from ambiset.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Constraint:
    """Each element of the convex `expression` is at most 0, or equals 0."""

    expression: Expression
    text: str
    """How errors refer to it."""
    is_equality: bool = False

    def to_inequality(self) -> Expression:
        """Return a vector that is at most 0 exactly if the constraint holds."""
        sides = [self.expression, -self.expression] if self.is_equality else [self.expression]
        stacked = self.expression.table.stack(sides)
        return replace(stacked, shape=(stacked.size,))

    def linearize(self, point: Array) -> tuple[Array, Array]:
        """Return the values and subgradients of `to_inequality`, which must not depend on the row.

        Each row is divided by its largest coefficient.
        """
        vector, table = self.to_inequality(), self.expression.table
        values, monomials = table.evaluate_symbols(point), vector.monomials
        adjoints = np.zeros((len(values), vector.size))
        adjoints[monomials.symbols, monomials.rows] = monomials.coefficients
        sizes = np.abs(adjoints).max(axis=0)
        for block in reversed(table.maxima):
            owners = np.arange(len(block.symbols))
            active = owners * block.piece_count + block.evaluate_pieces(values).argmax(axis=1)
            pieces = block.pieces.take_rows(active)
            products = pieces.coefficients[:, None] * adjoints[block.symbols[pieces.rows]]
            np.add.at(adjoints, pieces.symbols, products)
        sizes[sizes == 0] = 1.0
        gradients = adjoints[1 : len(point) + 1] / sizes
        return monomials.evaluate(values, vector.size) / sizes, gradients.T
