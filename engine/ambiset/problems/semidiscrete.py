"""Optimal transport from a sample, which may be trimmed, to a continuous distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ambiset.data.distribution import Distribution
from ambiset.data.quantiles import Quantiles
from ambiset.model.cost import Metric
from ambiset.numerics.arrays import Array
from ambiset.problems.base import Problem
from ambiset.problems.transport import check_trimming, describe_trimming


@dataclass(frozen=True)
class Partition:
    """A point y of the distribution goes to the row with the least c(xᵢ, y) − fᵢ."""

    kept: Array
    """The trimmed sample's masses, which sum to 1."""
    potentials: Array | None = None
    """f. There are none at order inf."""
    standard_error: float | None = None
    """The standard error of the cost, if that is a Monte Carlo estimate."""


@dataclass(frozen=True)
class SemidiscreteProblem(Problem[Partition]):
    """Minimise the transport cost to `reference` over masses of at most mass / (1 − level).

    The points and the distribution are in the data's units; `metric.embed` serves both.
    """

    x: Array
    mass: Array
    reference: Distribution
    metric: Metric
    level: float = 0.0

    tolerance: ClassVar[float] = 1e-9

    @cached_property
    def is_on_line(self) -> bool:
        """Whether the cost is a multiple of |x − y| ^ order, in one dimension."""
        if self.x.shape[1] != 1 or self.metric.cost.lp_norm:
            return bool(self.x.shape[1] == 1)
        reference = self.reference.law().interval(1 - 1e-9)
        samples = (self.metric.embed(x) for x in (self.x, np.array(reference)[:, None]))
        return self.metric.cost.is_univariate_norm(*samples)

    def describe(self) -> str:
        return (
            f"Move {len(self.x):,} rows onto the {self.reference.distribution} distribution with "
            f"the least mean cost{describe_trimming(self.level, 'data')}."
        )

    def objective(self, point: Partition) -> float | None:
        check_trimming(point.kept, self.mass, self.level)
        is_exact = self.is_on_line and point.standard_error is None
        return self.line_cost(point.kept) if is_exact else None

    @cached_property
    def quantiles(self) -> Quantiles:
        """The quantile function of the reference, in one dimension."""
        return Quantiles(self.reference)

    @property
    def unit_cost(self) -> float:
        """In one dimension, the cost of a move as long as the reference's scale."""
        move = self.metric.embed(np.array([[self.quantiles.scale]]))
        return float(self.metric.cost.paired(move, 0 * move)[0])

    def line_cost(self, kept: Array) -> float:
        """Return the minimum cost of moving the masses `kept`, in one dimension."""
        rows = np.flatnonzero(kept)
        rows = rows[np.argsort(self.x[rows, 0])]
        points = self.quantiles.standardize(self.x[rows, 0])
        return self.unit_cost * self.quantiles.compute_transport_cost(
            points, kept[rows], self.metric.order
        )
