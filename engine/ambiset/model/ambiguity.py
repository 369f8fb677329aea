"""The base class of ambiguity sets.

A set knows no problem class. Its methods receive a problem, and the run's `Context`, from the
layers above, so those parameters are annotated `Any`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from ambiset.data.sample import Sample
from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component


@dataclass(frozen=True)
class Settled:
    """An ambiguity set whose automatic options have been resolved to numbers."""

    ambiguity: Ambiguity
    values: dict[str, Any] = field(default_factory=dict)
    """The values that the result reports, such as `radius`."""
    start: Any = None
    """A `Solution` found while resolving, from which the main solve can start."""


@dataclass(frozen=True)
class Perturbation:
    """How a distribution was made from the sample: rows were reweighted, and then moved."""

    weights: Array
    """Each row's mass in the sample."""
    new_weights: Array
    """The mass of the distribution that originates from each row."""
    distance: float = 0.0
    """The power mean, at the cost's order, of the distances moved."""
    classes: Array | None = None
    """Each row's class, if the target has classes."""


class Ambiguity(Component):
    """A set of distributions near the sample.

    Subclass `ReweightingSet`, `TransportBall` or `TrimmingSet` to use the built-in solvers. A
    direct subclass defines `risk`, and needs a solver of its own.
    """

    kind = "ambiguity"

    trims: ClassVar[bool] = False
    """Whether rows may be discarded, so that scales must not depend on outliers."""

    @property
    def is_trivial(self) -> bool:
        """Whether the set is known to contain only the sample."""
        return self.size == 0

    @property
    def size(self) -> float | None:
        """The radius or level, which is 0 for the sample alone; None if unknown or not settled."""
        return None

    def with_size(self, size: float) -> Self:
        """Return a copy of another `size`."""
        raise NotImplementedError

    @property
    def ball(self) -> Any:
        """The `TransportBall` that this set is or contains; None if it moves no row."""
        return None

    @property
    def label_columns(self) -> Mapping[str, str]:
        """The columns that the set reads, by the key that names each. They are not features."""
        return {}

    def bind(self, sample: Sample) -> Self:
        """Return the set on `sample`, whose `roles` hold the `label_columns`."""
        return self

    def take(self, rows: Array) -> Self:
        """Return the set around a subset of the rows that it was bound to."""
        return self

    def describe(self) -> str:
        """Return a noun phrase to follow 'over': 'a Wasserstein ball of radius 0.1'."""
        return f"the '{self.name}' ambiguity set"

    def check(self, problem: Any) -> None:
        """Raise SpecError if `problem` is not defined over this set."""

    def settle(self, problem: Any, context: Any) -> Settled:
        """Resolve the automatic options, such as `radius: auto`, for `problem`."""
        return Settled(self)

    def risk(self, problem: Any, point: Array) -> float | None:
        """Return the risk of `point` in a `StochasticProblem`, before any penalty.

        The engine verifies solvers against it. None means that it cannot be computed.
        """
        return None

    def compute_row_terms(self, problem: Any, point: Array) -> Array | None:
        """Return each row's term in `risk`; None if the terms rank the rows as their losses do."""
        return None

    def contains(self, perturbation: Perturbation) -> bool | None:
        """Return whether the perturbed distribution is in the set; None if that is unknown."""
        return None
