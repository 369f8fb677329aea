"""The families of deformations, and the best member for given masses and a given plan."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ambiset import Array, Context, Cost, Solution
from ambiset.problems.transport import Plan, TransportProblem, compute_kept_fractions
from ambiset_plugins.statistics.alignment.empirical_measure import EmpiricalMeasure
from ambiset_plugins.statistics.location_scatter import AffineTransform, fit_moments

DeformationKind = Literal["shift", "location_scale", "rigid", "affine"]


@dataclass(frozen=True)
class GroupTransform:
    """The map from a group to the template: standardize by `moments`, and apply `rotation`."""

    moments: AffineTransform
    rotation: Array
    """An orthogonal matrix or, in one dimension, a slope."""

    def transform(self, x: Array) -> Array:
        return np.asarray(self.moments.standardize(x) @ self.rotation)

    def compute_deformation(self, anchor: Self) -> AffineTransform:
        """Return the map that takes the group of `anchor` to this one."""
        relative = np.linalg.solve(self.rotation.T, anchor.rotation.T)
        matrix = self.moments.factor @ relative @ np.linalg.inv(anchor.moments.factor)
        return AffineTransform(self.moments.location - matrix @ anchor.moments.location, matrix)


@dataclass(frozen=True)
class TrimmedTransport:
    problem: TransportProblem
    solution: Solution[Plan]

    @property
    def distance(self) -> float:
        return float(self.problem.cost.as_distance(self.solution.objective))

    @property
    def kept(self) -> Array:
        """The fraction of its mass that each source point keeps."""
        marginal = self.problem.kept(self.solution.point)[0]
        return compute_kept_fractions(marginal, self.problem.mass, self.problem.level)


@dataclass(frozen=True)
class Deformation:
    kind: DeformationKind
    dimension: int
    cost: Cost
    context: Context
    """It solves the transport problems, and supplies random numbers."""

    @property
    def has_scale(self) -> bool:
        return self.kind in ("location_scale", "affine")

    @property
    def has_rotation(self) -> bool:
        return self.kind in ("rigid", "affine") and self.dimension > 1

    @property
    def depends_on_plan(self) -> bool:
        """Whether the moments leave a rotation or, in one dimension, a slope to be estimated."""
        return self.has_rotation or (self.has_scale and self.dimension == 1)

    def fit_moments(self, points: Array, weights: Array) -> AffineTransform:
        """Return the moments that this kind of deformation may change."""
        moments = fit_moments(points, weights / weights.sum())
        if self.kind == "affine":
            return moments
        scales = moments.scales if self.has_scale else np.ones(self.dimension)
        return AffineTransform(moments.location, np.diag(scales))

    def solve_transport(
        self,
        x: Array,
        mass: Array,
        target: EmpiricalMeasure,
        start: TrimmedTransport | None = None,
        level: float = 0.0,
    ) -> TrimmedTransport:
        problem = TransportProblem(x, mass, target.points, target.mass, self.cost, level)
        return TrimmedTransport(
            problem, self.context.solve(problem, start.solution if start else None)
        )

    def fit_rotation(self, z: Array, transport: TrimmedTransport) -> Array:
        """Return the least-squares rotation, or slope, from the points `z` to their partners."""
        plan = transport.solution.point
        weighted = z[plan.rows].T * plan.mass
        cross_moments = weighted @ transport.problem.y[plan.reference_rows]
        if self.has_rotation:
            return self.project_to_rotation(cross_moments)
        variance = weighted @ z[plan.rows]
        return np.asarray(cross_moments / variance) if cross_moments.all() else np.ones((1, 1))

    def project_to_rotation(self, matrix: Array) -> Array:
        """Return the nearest orthogonal matrix (Procrustes), without reflection if rigid."""
        left, _, right = np.linalg.svd(matrix)
        if self.kind == "rigid":
            left[:, -1] *= np.sign(np.linalg.det(left @ right))
        return np.asarray(left @ right)
