"""A sample: the rows that a task works on, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from ambiset.data.encoding import Encoding
from ambiset.data.moments import compute_moments, compute_robust_moments
from ambiset.errors import DataError, SpecError, format_names, suggest_match
from ambiset.numerics.arrays import Array
from ambiset.numerics.weighted_sample import compute_effective_size

Scale = Literal["none", "standard", "robust"]


@dataclass(frozen=True)
class Needs:
    """What a task requires of its data."""

    target: Literal["number", "class", "classes"] | None = None
    """`class` gives ±1, and `classes` gives each row's index in `Encoding.classes`."""
    target_is_optional: bool = False
    """Whether the column may be absent, and its cells missing, which makes them NaN."""
    baseline: bool = False
    """Whether each text column's first level has no indicator."""
    features: Literal["required", "optional", "none"] = "required"
    numbers: Mapping[str, str] = field(default_factory=dict)
    """Numeric columns with a role of their own, by the spec key that names them."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Likewise for columns that name groups."""
    encoding: Encoding | None = None
    """A fitted model's, which the data must match."""
    is_training: bool = True
    """Whether a model is estimated from the rows, which takes both classes."""
    uses_codes: bool = False
    """Whether `x` has one column for each source column, with text and dates as indices into
    `Encoding.levels`. A missing feature cell is then NaN whatever `missing` says; the task
    applies `missing: drop` with `Sample.drop_incomplete_rows`."""
    infers_time: bool = False
    """Whether, without `time`, an index, `id` or unused column of dates takes that role."""
    accepts_sparse: bool = False
    """Whether `x` may be a `scipy.sparse.csr_array`: for sparse input, or for many indicators."""
    accepts_imputation: bool = True
    """Whether `missing: impute`, which adds features, has a meaning for the task."""


@dataclass(frozen=True)
class Sample:
    """Rows of positive mass, in the order of the file or of `time`. Never write to its arrays."""

    x: Array
    """The features, in the data's units."""
    mass: Array
    rows: Array
    """Each row's number in the file, from 1."""
    encoding: Encoding
    y: Array | None = None
    """The target after any transform: numbers, or classes as `Needs.target` says."""
    counts: Array | None = None
    roles: Mapping[str, Array] = field(default_factory=dict)
    """The columns of `Needs.numbers` and `Needs.labels` by key, and `data.group`,
    `data.cluster` and `data.exposure`. A reference has its own under the same keys."""
    tags: Mapping[str, pl.Series] = field(default_factory=dict)
    """The `id` and `time` columns."""
    is_timed: bool = False
    rows_in_file: int = 0
    rows_dropped: int = 0
    """The count of rows that were dropped for a missing cell."""
    origin: str = "data"
    """The file's name, for messages."""
    sequence: Array | None = None
    """Each row's index after `where` and `time`, before rows with missing cells were dropped."""
    all_times: Array | None = None
    """The `time` at each index of `sequence`, as dates or numbers. Every subset keeps it whole."""
    extra_columns: tuple[str, ...] = ()
    """Of a reference: its columns that the data lacks and that no key leaves out."""

    @property
    def features(self) -> tuple[str, ...]:
        return self.encoding.features

    @property
    def target(self) -> str | None:
        return self.encoding.target

    @property
    def size(self) -> float:
        """The effective number of observations."""
        return compute_effective_size(self.mass, self.counts)

    @property
    def is_adjacent(self) -> Array:
        """For each row but the first, whether no dropped row lay between it and the one before."""
        sequence = np.arange(len(self.rows)) if self.sequence is None else self.sequence
        return np.asarray(np.diff(sequence) == 1)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each feature's mean and s.d."""
        return compute_moments(self.x, self.mass)

    @cached_property
    def robust_moments(self) -> tuple[Array, Array]:
        """Each feature's median and 1.4826 × MAD, or its s.d. where that is 0."""
        return compute_robust_moments(self.x, self.mass)

    def take(self, indices: Array) -> Sample:
        """Return the rows at the integer `indices`, with their masses scaled to sum to 1."""
        mass = self.mass[indices]
        return replace(
            self,
            x=self.x[indices],
            mass=mass / mass.sum(),
            rows=self.rows[indices],
            y=None if self.y is None else self.y[indices],
            counts=None if self.counts is None else self.counts[indices],
            roles={key: column[indices] for key, column in self.roles.items()},
            tags={name: column.gather(indices) for name, column in self.tags.items()},
            sequence=indices if self.sequence is None else self.sequence[indices],
        )

    def drop_incomplete_rows(self) -> Sample:
        """Return the rows with no NaN in `x`, and count the others in `rows_dropped`."""
        complete = np.flatnonzero(~np.isnan(self.x).any(axis=1))
        if not len(complete):
            raise DataError(
                "every row has a missing cell", location=self.origin, hint="remove `missing: drop`"
            )
        dropped_count = self.rows_dropped + len(self.rows) - len(complete)
        return replace(self.take(complete), rows_dropped=dropped_count)

    def target_moments(self, robust: bool) -> tuple[float, float]:
        """Return the target's center and scale, as in `robust_moments` or `moments`."""
        assert self.y is not None
        compute = compute_robust_moments if robust else compute_moments
        center, scale = compute(self.y[:, None], self.mass)
        return float(center[0]), float(scale[0])

    def scales(self, rule: Scale | Mapping[str, float]) -> tuple[Array, float]:
        """Return the features' scales and the target's. A constant column gets 1."""
        if isinstance(rule, Mapping):
            return self._expand_scales(rule), rule.get(self.target or "", 1.0)
        if rule == "none":
            return np.ones(len(self.features)), 1.0
        is_robust = rule == "robust"
        scales = (self.robust_moments if is_robust else self.moments)[1]
        is_numeric = self.y is not None and not self.encoding.classes
        target_scale = self.target_moments(is_robust)[1] if is_numeric else 0.0
        return np.where(scales > 0, scales, 1.0), target_scale or 1.0

    def positions(self, name: str, key: str) -> list[int]:
        """Return the index in `x` of a feature, or those of the features made from a column.

        `key` is the spec's, for the error.
        """
        if name in self._feature_indices:
            return [self._feature_indices[name]]
        encoding = self.encoding
        known = list(dict.fromkeys([*encoding.levels, *self.features, *encoding.source_columns]))
        matches = [other for other in known if other.casefold() == name.casefold()]
        if not matches:
            raise SpecError(f"'{name}' is not a feature", key, hint=suggest_match(name, known))
        name = name if name in matches else matches[0]
        is_encoded = name in encoding.levels or name in self._feature_indices
        features = (
            encoding.features_of(name) if is_encoded else encoding.list_derived_features(name)
        )
        return [self._feature_indices[feature] for feature in features]

    def table(
        self,
        ours: Mapping[str, Any],
        theirs: Mapping[str, Any] | None = None,
        at: Array | slice = slice(None),
    ) -> pl.DataFrame:
        """Return the rows `at`: `row`, id and time, the task's columns `ours`, the user's `theirs`.

        A user's column that is named like one of the task's becomes `data.NAME`.
        """
        reserved = {"row", *ours}

        def add_prefixes(columns: Mapping[str, Any]) -> dict[str, Any]:
            return {f"data.{k}" if k in reserved else k: column for k, column in columns.items()}

        tags = {name: column[at] for name, column in self.tags.items()}
        return pl.DataFrame(
            {"row": self.rows[at], **add_prefixes(tags), **ours, **add_prefixes(theirs or {})}
        )

    @cached_property
    def _feature_indices(self) -> dict[str, int]:
        return {feature: index for index, feature in enumerate(self.features)}

    def _expand_scales(self, given: Mapping[str, float]) -> Array:
        scales = np.zeros(len(self.features))
        for column, scale in given.items():
            if column != self.target:
                scales[self.positions(column, "cost.scale")] = scale
        if absent := [self.features[index] for index in np.flatnonzero(scales == 0)]:
            raise SpecError(
                f"gives no scale for {format_names(absent)}", "cost.scale", hint="add each one"
            )
        return scales
