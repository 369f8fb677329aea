"""The base class of the losses of the task `optimize`."""

import math
from collections.abc import Mapping

from ambiset.errors import SpecError
from ambiset.model.expression import Expression
from ambiset.model.loss import Loss


class DecisionLoss(Loss):
    """A loss that is convex and piecewise linear in the variables, and in one row of the data."""

    convex = True
    lipschitz = math.inf
    curvature = math.inf

    def build_formula(self, names: Mapping[str, Expression]) -> Expression:
        """Return the loss of one row, as an expression with one element.

        `names` holds the task's variables and parameters, and `x`, the vector of the row's
        features, which takes a column's name as an index.
        """
        raise NotImplementedError

    @property
    def is_margin(self) -> bool:
        raise SpecError(
            f"'{self.name}' is a loss of decisions, not of a model's predictions",
            "loss",
            hint="use it with the task 'optimize'",
        )
