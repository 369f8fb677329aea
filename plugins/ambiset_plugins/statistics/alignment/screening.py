"""Estimate how much each group must be trimmed to match the others.

Each group has its own level, up to a maximum. A common level would trim the cleaner groups too
much, and leave their deformations poorly determined.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ambiset import Array, compute_trimming_weights, row_blocks, track_progress
from ambiset.problems.transport import Plan
from ambiset_plugins.statistics.alignment.barycenter import (
    apply_transforms,
    initialize_transforms,
    refine_transforms,
)
from ambiset_plugins.statistics.alignment.deformation import (
    Deformation,
    GroupTransform,
    TrimmedTransport,
)
from ambiset_plugins.statistics.alignment.empirical_measure import (
    EmpiricalMeasure,
    pose_permutations,
)
from ambiset_plugins.statistics.location_scatter import fit_inlier_moments, is_inlier

_LEVEL_ALPHA, _MATCH_ALPHA = 0.1, 0.05
"""The significance of the permutation tests that choose a level, and that declare a match."""
_UNIVARIATE_DRAWS, _MULTIVARIATE_DRAWS = 99, 19
_MIN_OTHERS_SIZE, _UNIVARIATE_OTHERS_RATIO = 500, 4
_NULLS_PER_OCTAVE = 4
"""Groups whose sizes are this close share a null distribution."""
_BATCH_POINTS = 1 << 19
_LEVEL_RESOLUTION = 2000
_MAX_SWEEPS = 3
_MIN_LEVEL_CHANGE = 0.005
_MAX_REFITS = 50
_MIN_RELATIVE_DECREASE = 2e-3


@dataclass(frozen=True)
class GroupFit(TrimmedTransport):
    """The transport from a group, after `transform`, to the pooled other groups."""

    transform: GroupTransform


def screen_groups(
    measures: Sequence[EmpiricalMeasure], max_level: float, anchor: int, deformation: Deformation
) -> tuple[list[GroupFit], list[bool]]:
    """Return each group's fit at its lowest sufficient level, and whether it then matches.

    A group is compared with the inliers of the others: at first by robust distance, and in later
    sweeps by their own trimming.
    """
    dimension = deformation.dimension
    radii = list(map(_compute_robust_radii, measures))
    inliers = [
        measure.trim_observations(1.0 * is_inlier(group_radii, dimension))
        for measure, group_radii in zip(measures, radii, strict=True)
    ]
    transforms = initialize_transforms(inliers, anchor, deformation)
    if deformation.has_rotation:
        transforms = refine_transforms(inliers, transforms, None, deformation)
    inliers = apply_transforms(inliers, transforms)
    nulls: dict[int, Array] = {}

    def screen_group(group: int) -> tuple[GroupFit, bool]:
        rng = deformation.context.rng(f"others of {group}")
        size = inliers[group].observation_count * (
            _UNIVARIATE_OTHERS_RATIO if dimension == 1 else 1
        )
        others = EmpiricalMeasure.from_union(inliers[:group] + inliers[group + 1 :])
        others = others.draw_subset(max(_MIN_OTHERS_SIZE, size), rng)
        key = round(_NULLS_PER_OCTAVE * math.log2(inliers[group].effective_size))
        if key not in nulls:
            nulls[key] = _simulate_null((inliers[group], others), deformation, rng)
        fit = _LevelSearch(
            measures[group], radii[group], transforms[group], others, nulls[key], deformation
        ).find_lowest_level(max_level)
        return fit, bool(fit.distance <= np.quantile(nulls[key], 1 - _MATCH_ALPHA))

    for _ in range(_MAX_SWEEPS):
        groups = track_progress(range(len(measures)), "Trimming each group")
        fits, matches = zip(*map(screen_group, groups), strict=True)
        is_converged = True
        for group, (measure, fit) in enumerate(zip(measures, fits, strict=True)):
            previous_level = 1 - inliers[group].observation_count / measure.observation_count
            has_risen = fit.problem.level - previous_level > _MIN_LEVEL_CHANGE
            if has_risen and (matches[group] or not any(matches)):
                transforms[group], is_converged = fit.transform, False
                trimmed = measure.trim_observations(fit.kept)
                inliers[group] = trimmed.with_points(fit.transform.transform(trimmed.points))
        if is_converged:
            break
    return list(fits), list(matches)


def _compute_robust_radii(measure: EmpiricalMeasure) -> Array:
    """Return robust Mahalanobis distances, scaled so that the inliers vary in every column."""
    points = measure.points
    radii = fit_inlier_moments(points, measure.mass).compute_radii(points)
    varying = points[:, np.ptp(points, axis=0) > 0]
    while not np.ptp(varying[is_inlier(radii, points.shape[1])], axis=0).all():
        radii /= 2
    return radii


def _simulate_null(
    measures: tuple[EmpiricalMeasure, EmpiricalMeasure],
    deformation: Deformation,
    rng: np.random.Generator,
) -> Array:
    """Return the sorted distances between random splits of the pooled `measures`."""
    draw_count = _UNIVARIATE_DRAWS if deformation.dimension == 1 else _MULTIVARIATE_DRAWS
    point_count = sum(len(measure.points) for measure in measures)
    problems = (
        problem
        for batch in row_blocks(draw_count, point_count, _BATCH_POINTS)
        for problem in pose_permutations(measures, batch.stop - batch.start, deformation.cost, rng)
    )
    costs = [
        [solution.objective] if isinstance(solution.point, Plan) else solution.point
        for solution in deformation.context.solve_each(problems)
    ]
    return np.sort(np.asarray(deformation.cost.as_distance(np.concatenate(costs))))


@dataclass(frozen=True)
class _LevelSearch:
    measure: EmpiricalMeasure
    radii: Array
    transform: GroupTransform
    others: EmpiricalMeasure
    null: Array
    deformation: Deformation
    fits: dict[float, GroupFit] = field(default_factory=dict)

    def find_lowest_level(self, max_level: float) -> GroupFit:
        """Bisect on the trimmed rows for the lowest level that the permutation test accepts."""
        size = self.measure.effective_size
        critical_value = self.null[-round(_LEVEL_ALPHA * (len(self.null) + 1))] * (1 + 1e-9)
        low, high, count = -1, math.floor(size * max_level + 1e-9) + 1, 0
        while high - low > max(1, high // _LEVEL_RESOLUTION):
            is_accepted = self._fit_level(count / size).distance <= critical_value
            low, high = (low, count) if is_accepted else (count, high)
            count = (low + high) // 2
        return self._fit_level(min(high / size, max_level))

    def _fit_level(self, level: float) -> GroupFit:
        if level not in self.fits:
            nearest = min(self.fits, key=lambda other: abs(other - level), default=level)
            self.fits[level] = self._alternate_steps(level, self.fits.get(nearest))
        return self.fits[level]

    def _alternate_steps(self, level: float, start: GroupFit | None) -> GroupFit:
        """Alternate fitting and trimming, until the distance is below the null's median."""
        median = np.median(self.null)
        nearest = compute_trimming_weights(self.radii, self.measure.mass, level)
        first = self._take_step(nearest, level, start)
        if not level or first.distance <= median:
            return first
        second = self._take_step(is_inlier(self.radii, self.deformation.dimension), level, first)
        best = min(first, second, key=lambda fit: fit.distance)
        for _ in range(_MAX_REFITS if best.distance > median else 0):
            refit = self._take_step(best.kept, level, best)
            continues = median < refit.distance < (1 - _MIN_RELATIVE_DECREASE) * best.distance
            best = min(refit, best, key=lambda fit: fit.distance)
            if not continues:
                break
        return best

    def _take_step(self, kept: Array, level: float, start: GroupFit | None) -> GroupFit:
        """Fit the transform to the `kept` fractions of the points, and solve at `level`."""
        points, mass, deformation = self.measure.points, self.measure.mass, self.deformation
        if deformation.has_scale and not np.ptp(points[kept > 0], axis=0).all():
            kept = is_inlier(self.radii, deformation.dimension)  # tied points alone give no scale
        moments, rotation = deformation.fit_moments(points, mass * kept), self.transform.rotation
        if deformation.has_rotation and start and start.problem.level == level:
            rotation = deformation.fit_rotation(moments.standardize(points), start)
        transform = GroupTransform(moments, rotation)
        transport = deformation.solve_transport(
            transform.transform(points), mass, self.others, start, level
        )
        return GroupFit(transport.problem, transport.solution, transform)
