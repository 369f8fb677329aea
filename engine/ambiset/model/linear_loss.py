"""A loss that is linear in the row, such as that of a portfolio."""

from dataclasses import dataclass

from ambiset.model.cost import Metric
from ambiset.numerics.risk_measure import RiskMeasure
from ambiset.numerics.weighted_sample import WeightedSample


@dataclass(frozen=True)
class LinearLoss:
    """The loss −θ·x on `sample`, with the measure of its risk."""

    sample: WeightedSample
    features: tuple[str, ...]
    metric: Metric
    measure: RiskMeasure
