"""What the tests by projection share: their options, and the completion of their specs."""

import math

from pydantic import Field

from ambiset import Probability, ScaledCost, Spec, SpecError
from ambiset_plugins.tasks.linear_model import ModelTask


class ProjectionTest(ModelTask):
    """Test a hypothesis, and find the nearest data that satisfy it."""

    significance: Probability = Field(0.05, description="The chance of rejecting a true claim.")

    def complete(self, spec: Spec) -> Spec:
        """A stored model supplies its norm and scales. The projection is always at order 2."""
        if spec.cost and spec.cost.order != 2:
            raise SpecError("a test projects at order 2, where its limit is known", "cost.order")
        if self.model is None:
            return spec
        completed = super().complete(spec)
        if spec.cost or completed.cost is None:
            return completed
        label = {"label": math.inf} if isinstance(completed.cost, ScaledCost) else {}
        cost = completed.cost.model_copy(update={"order": 2.0, **label})
        return completed.model_copy(update={"cost": cost})
