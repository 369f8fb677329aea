"""A loss given as a formula."""

import warnings
from collections.abc import Mapping

from pydantic import Field

from ambiset import DecisionLoss, Expression
from ambiset_plugins.formula import Formula

# The option `expression` hides the method `Loss.expression`, which a decision's loss does not use.
with warnings.catch_warnings(action="ignore", category=UserWarning):

    class FormulaLoss(DecisionLoss):
        """For `optimize`: a convex piecewise linear formula in the variables and the row `x`."""

        name = "formula"

        expression: str = Field(  # type: ignore[assignment]
            description='One row\'s loss: "cost @ order - price @ minimum(order, x)".'
        )

        def build_formula(self, names: Mapping[str, Expression]) -> Expression:
            return Formula(self.expression, "loss.expression", names).build_scalar()
