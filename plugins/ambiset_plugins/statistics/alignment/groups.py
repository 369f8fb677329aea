"""Align groups of rows: trim each, estimate its deformation, and measure the misfit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, WeightedSample, compute_trimming_weights
from ambiset_plugins.statistics.alignment import barycenter
from ambiset_plugins.statistics.alignment.deformation import Deformation
from ambiset_plugins.statistics.alignment.empirical_measure import EmpiricalMeasure
from ambiset_plugins.statistics.alignment.screening import GroupFit, screen_groups
from ambiset_plugins.statistics.location_scatter import AffineTransform


@dataclass(frozen=True)
class Alignment:
    """Each list has an entry for each group."""

    deformations: list[AffineTransform]
    """The maps from the anchor: the target, or else the first group."""
    kept: list[Array]
    """The fraction that each row keeps."""
    matches: list[bool]
    """False where the maximum level of trimming was too low to match the other groups."""
    misfit_before: float
    misfit_after: float
    uses_subsets: bool
    is_exact: bool


def align_groups(
    groups: Mapping[str, WeightedSample],
    deformation: Deformation,
    target: int | None,
    max_level: float,
    max_rows: int,
) -> Alignment:
    """Align `groups` to the one of index `target`, or to their barycenter if that is None.

    In several dimensions, transport uses a random subset of at most `max_rows` rows a group.
    The moments always use every row.
    """
    samples, anchor = list(groups.values()), target or 0
    measures: list[EmpiricalMeasure] = []
    row_indices: list[Array | None] = []
    for name, sample in groups.items():
        measure, indices = EmpiricalMeasure.from_sample(sample)
        is_subset = deformation.dimension > 1 and len(measure.points) > max_rows
        if is_subset:
            measure = measure.draw_subset(max_rows, deformation.context.rng(f"subset of {name}"))
        measures.append(measure)
        row_indices.append(None if is_subset else indices)

    if max_level:
        fits, matches = screen_groups(measures, max_level, anchor, deformation)
        kept = [
            _extend_trimming(fit, sample, max_level) if indices is None else fit.kept[indices]
            for fit, sample, indices in zip(fits, samples, row_indices, strict=True)
        ]
        measures = [
            measure.trim_mass(fit.kept) for measure, fit in zip(measures, fits, strict=True)
        ]
        transforms = [fit.transform for fit in fits]
    else:
        kept, matches = [np.ones(len(sample.x)) for sample in samples], [True] * len(samples)
        transforms = barycenter.initialize_transforms(measures, anchor, deformation)
    transforms = [
        replace(transform, moments=deformation.fit_moments(sample.x, sample.mass * fractions))
        for transform, sample, fractions in zip(transforms, samples, kept, strict=True)
    ]
    transforms = barycenter.refine_transforms(measures, transforms, target, deformation)

    deformations = [transform.compute_deformation(transforms[anchor]) for transform in transforms]
    deformations[anchor] = AffineTransform.make_identity(deformation.dimension)
    aligned = [
        measure.with_points(group_map.standardize(measure.points))
        for measure, group_map in zip(measures, deformations, strict=True)
    ]
    is_convex = deformation.dimension == 1 and not max_level
    return Alignment(
        deformations,
        kept,
        matches,
        misfit_before=barycenter.compute_misfit(measures, target, deformation),
        misfit_after=barycenter.compute_misfit(aligned, target, deformation),
        uses_subsets=any(indices is None for indices in row_indices),
        is_exact=is_convex and barycenter.has_exact_barycenter(measures),
    )


def _extend_trimming(fit: GroupFit, sample: WeightedSample, max_level: float) -> Array:
    """Trim every row whose potential exceeds those of the rows that a subset's `fit` keeps."""
    from ambiset_plugins.algorithms.transport.pricing.search import compute_row_potentials

    problem, g = fit.problem, fit.solution.point.duals[1]
    threshold = compute_row_potentials(problem, g)[fit.kept > 0].max()
    all_rows = replace(problem, x=fit.transform.transform(sample.x), mass=sample.mass)
    potentials = compute_row_potentials(all_rows, g)
    level = float(sample.mass @ (potentials > threshold + 1e-9 * abs(threshold)))
    return compute_trimming_weights(potentials, sample.mass, min(level, max_level))
