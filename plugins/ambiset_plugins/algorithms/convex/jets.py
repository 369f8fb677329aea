"""Second-order jets: scalar functions of the variables, with their derivatives at one point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ambiset import Array
from ambiset_plugins.algorithms.convex.hessian import Hessian

type Weights = Sequence[float] | Array


@dataclass(slots=True)
class Jet:
    value: float
    gradient: Array
    add_hessian: Callable[[Hessian, float], None] = lambda hessian, weight: None
    """Adds `weight` times the function's Hessian to `hessian`."""


def compose_jets(
    value: float,
    parts: Sequence[Jet],
    partials: Weights,
    compute_curvature: Callable[[], tuple[Weights, Array]] | None = None,
) -> Jet:
    """Return the jet of a convex function of `parts`, given its `value` and `partials`.

    `compute_curvature` returns the weights of the parts' own Hessians, and the function's Hessian
    in the parts. Without it, the function is linear.
    """
    gradients = np.array([part.gradient for part in parts])

    def add_hessian(hessian: Hessian, weight: float) -> None:
        part_weights = partials
        if compute_curvature:
            part_weights, curvature = compute_curvature()
            hessian.add_low_rank(gradients, weight * curvature)
        for part, part_weight in zip(parts, part_weights, strict=True):
            part.add_hessian(hessian, weight * part_weight)

    return Jet(value, np.dot(partials, gradients), add_hessian)
