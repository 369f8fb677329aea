"""Align measures to a template: their Wasserstein barycenter, or one of them (the `target`)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ambiset import Array, track_progress
from ambiset_plugins.statistics.alignment.deformation import (
    Deformation,
    GroupTransform,
    TrimmedTransport,
)
from ambiset_plugins.statistics.alignment.empirical_measure import EmpiricalMeasure
from ambiset_plugins.statistics.alignment.rotation_search import search_rotation

_MAX_ITERATIONS = 200
_UNIVARIATE_TOLERANCE, _MULTIVARIATE_TOLERANCE = 1e-11, 2e-3
_NEGLIGIBLE_MISFIT = 1e-24
_MAX_QUANTILES, _MIN_GRID_SIZE = 5_000_000, 100
"""Above this many quantiles in all the groups, a univariate barycenter uses a uniform grid."""
_MIN_QUANTILE_MASS = 1e-13


def initialize_transforms(
    measures: Sequence[EmpiricalMeasure], anchor: int, deformation: Deformation
) -> list[GroupTransform]:
    """Return each measure's moments, with its rotation toward the measure of index `anchor`."""
    identity = np.eye(deformation.dimension)
    transforms = [
        GroupTransform(deformation.fit_moments(measure.points, measure.mass), identity)
        for measure in measures
    ]
    if not deformation.has_rotation:
        return transforms
    standardized, anchor_moments = (
        apply_transforms(measures, transforms),
        transforms[anchor].moments,
    )
    anchor_factor = anchor_moments.factor / anchor_moments.scales[:, None] ** 2
    for group in track_progress(range(len(measures)), "Searching for rotations"):
        if group != anchor:
            # With this rotation the whole deformation is nearest to a symmetric matrix.
            default = deformation.project_to_rotation(
                transforms[group].moments.factor.T @ anchor_factor
            )
            rotation = search_rotation(
                standardized[group], standardized[anchor], default, deformation
            )
            transforms[group] = replace(transforms[group], rotation=rotation)
    return transforms


def apply_transforms(
    measures: Sequence[EmpiricalMeasure], transforms: Sequence[GroupTransform]
) -> list[EmpiricalMeasure]:
    pairs = zip(measures, transforms, strict=True)
    return [
        measure.with_points(transform.transform(measure.points)) for measure, transform in pairs
    ]


def refine_transforms(
    measures: Sequence[EmpiricalMeasure],
    transforms: Sequence[GroupTransform],
    target: int | None,
    deformation: Deformation,
) -> list[GroupTransform]:
    """Return `transforms` with their rotations refitted until the misfit stops decreasing."""
    if not deformation.depends_on_plan:
        return list(transforms)
    standardized = [
        measure.with_points(transform.moments.standardize(measure.points))
        for measure, transform in zip(measures, transforms, strict=True)
    ]
    rotations = [transform.rotation for transform in transforms]
    _minimize_misfit(standardized, rotations, target, deformation, fits_rotations=True)
    pairs = zip(transforms, rotations, strict=True)
    return [replace(transform, rotation=rotation) for transform, rotation in pairs]


def compute_misfit(
    measures: Sequence[EmpiricalMeasure], target: int | None, deformation: Deformation
) -> float:
    """Return the mean squared distance to the target, or to the barycenter over its variance."""
    rotations = [np.eye(deformation.dimension)] * len(measures)
    return _minimize_misfit(measures, rotations, target, deformation, fits_rotations=False)


def _minimize_misfit(
    measures: Sequence[EmpiricalMeasure],
    rotations: list[Array],
    target: int | None,
    deformation: Deformation,
    fits_rotations: bool,
) -> float:
    """Alternately update the plans, `rotations` in place, and the barycenter's points."""
    is_univariate = deformation.dimension == 1
    tolerance = _UNIVARIATE_TOLERANCE if is_univariate else _MULTIVARIATE_TOLERANCE
    pairs = zip(measures, rotations, strict=True)
    rotated = [measure.with_points(measure.points @ rotation) for measure, rotation in pairs]
    template = _initialize_barycenter(rotated) if target is None else rotated[target]
    groups = [group for group in range(len(measures)) if group != target]
    transports: dict[int, TrimmedTransport] = {}
    min_misfit = np.inf
    for _ in track_progress(range(_MAX_ITERATIONS), "Aligning"):
        misfit, partner_sums = 0.0, np.zeros_like(template.points)
        for group in groups:
            z, mass = measures[group].points, measures[group].mass
            transport = transports[group] = deformation.solve_transport(
                z @ rotations[group], mass, template, transports.get(group)
            )
            plan = transport.solution.point
            misfit += transport.solution.objective / len(groups)
            if fits_rotations:
                rotations[group] = deformation.fit_rotation(z, transport)
            for j, weighted in enumerate((z[plan.rows] @ rotations[group]).T * plan.mass):
                partner_sums[:, j] += np.bincount(plan.reference_rows, weighted, len(partner_sums))
        if target is None:
            offsets = template.points - template.mass @ template.points
            variance = template.mass @ (offsets**2).sum(axis=1)
            misfit = misfit / variance if variance else np.inf if misfit else 0.0
            template = template.with_points(partner_sums / (len(groups) * template.mass[:, None]))
        is_converged = misfit >= min_misfit * (1 - tolerance) or misfit < _NEGLIGIBLE_MISFIT
        min_misfit = min(min_misfit, misfit)
        if is_converged or not (fits_rotations or (target is None and not is_univariate)):
            break
    return float(min_misfit)


def has_exact_barycenter(measures: Sequence[EmpiricalMeasure]) -> bool:
    return len(measures) * sum(len(measure.mass) for measure in measures) <= _MAX_QUANTILES


def _initialize_barycenter(measures: Sequence[EmpiricalMeasure]) -> EmpiricalMeasure:
    """Return the mean quantile function or, in several dimensions, the largest measure centered."""
    if measures[0].points.shape[1] > 1:
        largest = max(measures, key=lambda measure: len(measure.mass))
        center = np.mean([measure.mass @ measure.points for measure in measures], axis=0)
        return largest.with_points(largest.points - largest.mass @ largest.points + center)
    cdfs = [np.cumsum(measure.mass, dtype=np.longdouble).astype(float) for measure in measures]
    edges = np.unique(np.concatenate([[0.0], *cdfs]))
    edges = edges[np.diff(edges, prepend=-1) > _MIN_QUANTILE_MASS]
    if len(measures) * len(edges) > _MAX_QUANTILES:
        edges = np.linspace(0, 1, max(_MIN_GRID_SIZE, _MAX_QUANTILES // len(measures)))
    levels, mass = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    points = np.zeros((len(mass), 1))
    for measure, cdf in zip(measures, cdfs, strict=True):
        points += measure.points[np.searchsorted(cdf[:-1], levels)] / len(measures)
    return EmpiricalMeasure(points, mass / mass.sum(), np.ones(len(mass), int))
