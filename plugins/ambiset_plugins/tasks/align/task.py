"""Align groups of rows to one template."""

import numpy as np
from pydantic import Field

from ambiset import (
    Answer,
    Array,
    Context,
    DataError,
    Label,
    Sample,
    Scale,
    ScaledCost,
    Spec,
    SpecError,
    TrimmingSet,
    WeightedSample,
    format_names,
    suggest_match,
)
from ambiset_plugins.statistics.alignment.deformation import Deformation, DeformationKind
from ambiset_plugins.statistics.alignment.groups import align_groups
from ambiset_plugins.statistics.location_scatter import find_degenerate_column
from ambiset_plugins.tasks.align.report import report_alignment
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.contamination.base import get_stated_level

_AUTO_MAX_LEVEL = 0.25


class Align(BuiltinTask):
    """Undo the shift, scale, rotation or affine map that sets each group apart."""

    name = "align"
    reads = frozenset({"cost", "ambiguity", "data.group"})
    requires = frozenset({"data.group"})
    ambiguities = (TrimmingSet,)

    deformation: DeformationKind = Field(
        "location_scale",
        description="What may differ between groups: shift, location_scale (each column's own), "
        "rigid (a rotation and a shift) or affine.",
    )
    to: Label = Field("barycenter", description="barycenter, or the group to bring the others to.")
    max_rows: int = Field(
        5000,
        ge=50,
        description="With several features, rotations, levels and misfits come from a random "
        "subset of this many rows a group. Locations and scales use every row.",
    )

    def complete(self, spec: Spec) -> Spec:
        get_stated_level(spec)
        cost = spec.cost
        if cost and not (cost.order == cost.lp_norm == 2 and isinstance(cost, ScaledCost)):
            raise SpecError("'align' is least squares, and takes only `scale` here", "cost")
        return spec

    def default_scale(self, spec: Spec) -> Scale:
        return "none"

    def pose(self, context: Context) -> None:
        """Check the groups. There is no main problem: each step of the search poses its own."""
        sample = context.sample
        if text_columns := sample.encoding.levels:
            raise DataError(
                f"text such as {format_names(text_columns)} cannot be aligned",
                location=sample.origin,
                hint="list the numeric columns in data.features",
            )
        groups = _split_groups(sample)
        if len(groups) < 2:
            raise DataError(
                f"aligning takes two groups, and data.group has only {format_names(groups)}",
                location=sample.origin,
            )
        if self.to not in ("barycenter", *groups):
            hint = suggest_match(self.to, ["barycenter", *groups])
            raise SpecError(f"there is no group '{self.to}'", "task.to", hint=hint)
        if self.deformation in ("location_scale", "affine"):
            for name, rows in groups.items():
                self._check_scales(name, sample.take(rows))

    def _check_scales(self, name: str, group: Sample) -> None:
        if column := find_degenerate_column(group, self.deformation != "affine"):
            raise DataError(
                f"group '{name}' has no scale, because '{column}' is constant in its "
                f"{len(group.x):,} row(s) or a linear function of other columns",
                location=group.origin,
                hint="exclude that column or group, or use the deformation 'shift'",
            )

    def answer(self, problem: None, context: Context) -> Answer:
        sample, metric, spec = context.sample, context.metric, context.spec
        groups = _split_groups(sample)
        target = None if self.to == "barycenter" else list(groups).index(self.to)
        max_level = get_stated_level(spec)
        if max_level is None:
            max_level = _AUTO_MAX_LEVEL if spec.ambiguity else 0.0
        embedded = WeightedSample(metric.embed(sample.x), sample.mass, sample.counts)
        alignment = align_groups(
            {name: embedded.take(rows) for name, rows in groups.items()},
            Deformation(self.deformation, len(sample.features), metric.cost, context),
            target,
            max_level,
            self.max_rows,
        )
        if alignment.uses_subsets:
            context.note(
                f"Distances use {self.max_rows:,} rows of each larger group, picked at random. "
                "Raise task.max_rows to see finer differences, at a cost in time."
            )
        anchor = list(groups)[target or 0]
        return report_alignment(alignment, self.deformation, groups, anchor, max_level > 0, context)


def _split_groups(sample: Sample) -> dict[str, Array]:
    """Return each group's indices in `sample`, with the groups in the order of the file."""
    labels, codes, sizes = np.unique(
        sample.roles["data.group"], return_inverse=True, return_counts=True
    )
    indices = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    names = [
        str(label).lower() if isinstance(label, bool) else str(label) for label in labels.tolist()
    ]
    groups = zip(names, indices, strict=True)
    return dict(sorted(groups, key=lambda group: sample.rows[group[1]].min()))
