"""The base classes of problems and solutions."""

from dataclasses import dataclass
from typing import ClassVar, Literal

Guarantee = Literal["exact", "bound", "estimate", "local"]
GUARANTEES: tuple[Guarantee, ...] = ("exact", "bound", "estimate", "local")
"""From strongest to weakest."""


def qualify_value(text: str, guarantee: Guarantee, is_maximum: bool = False) -> str:
    """Return the formatted optimum `text`, qualified by what `guarantee` supports, to follow 'is'.

    A feasible point bounds a minimum from above, and a maximum from below.
    """
    side = "at least" if is_maximum else "at most"
    return {
        "exact": text,
        "bound": f"{side} {text}",
        "estimate": f"about {text}",
        "local": f"{side} {text} (the best found)",
    }[guarantee]


@dataclass(frozen=True)
class Solution[Point]:
    """A solver sets the first three fields. `context.solve` verifies them and sets the rest."""

    point: Point
    objective: float
    bound: float | None = None
    """A proven bound on the optimum from the other side, such as a dual value. `exact` needs it."""
    solver: str = ""
    guarantee: Guarantee = "exact"
    gap: float | None = None
    seconds: float = 0.0


class Problem[Point]:
    """An optimisation problem whose solutions hold a `Point`. A plugin may define more."""

    tolerance: ClassVar[float] = 1e-6
    """The default limit on the relative gap of an exact solution."""

    def describe(self) -> str:
        """Return the problem in a sentence, for `ambiset explain`."""
        return type(self).__name__

    def check(self) -> None:
        """Raise SpecError if the problem is not well defined. It runs before every solve."""

    def objective(self, point: Point) -> float | None:
        """Return the objective, computed without any solver. Raise SolveError if infeasible."""
        return None

    def verify_bound(self, point: Point, bound: float) -> None:
        """Raise SolveError if the dual solution in `point` does not prove `bound`."""

    def rounding(self, point: Point) -> float:
        """Return the absolute floating-point error of the objective, which matters near 0."""
        return 0.0
