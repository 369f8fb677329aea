"""The options of the two contamination tests."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ambiset import DataError, Sample, Spec, SpecError, TrimmingSet, allow_keywords
from ambiset_plugins.statistics.contamination.evidence import Settings
from ambiset_plugins.statistics.contamination.observations import Observations, sort_by_content
from ambiset_plugins.tasks.base import BuiltinTask

_DEFAULT_DRAW_COUNT = 999
_MIN_CLUSTER_COUNT = 5


def format_percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share == 0 or share >= 1e-6 else "0.0001%"


def get_stated_level(spec: Spec) -> float | None:
    """Return `ambiguity.level` if it is a number. Raise SpecError for unsupported keys."""
    task, trimming = spec.task.name, spec.ambiguity
    if spec.cost and spec.cost.fixed_columns:
        raise SpecError(
            f"'{task}' moves every column", "cost.fixed", hint="`exclude` these instead"
        )
    if not isinstance(trimming, TrimmingSet):
        return None
    for key in ("reference_level", "per_class", "then"):
        if getattr(trimming, key) != type(trimming).model_fields[key].default:
            raise SpecError(
                f"'{task}' uses `level` alone", f"ambiguity.{key}", hint="remove this key"
            )
    if trimming.size is None and trimming.level != "auto":
        raise SpecError(f"'{task}' takes a number or auto", "ambiguity.level")
    return trimming.size


def make_observations(sample: Sample) -> Observations:
    counts = np.ones(len(sample.x)) if sample.counts is None else sample.counts.round()
    weights = sample.mass / counts
    labels = sample.roles.get("data.cluster")
    return Observations(
        sample.x,
        sample.mass,
        counts.astype(np.int64),
        sort_by_content(sample.x, weights / weights.max(), sample.features),
        None if labels is None else np.unique(labels, return_inverse=True)[1],
        sample.is_timed,
    )


def require_clusters(sample: Sample, observations: Observations) -> None:
    """Raise DataError if the sample has too few clusters to estimate their variance."""
    if observations.clusters is not None and observations.cluster_count < _MIN_CLUSTER_COUNT:
        raise DataError(
            f"expected at least {_MIN_CLUSTER_COUNT} clusters, got {observations.cluster_count}",
            location=sample.origin,
            hint="use more, or remove `cluster`",
        )


class ContaminationTest(BuiltinTask):
    reads = frozenset({"cost", "ambiguity", "reference", "data.cluster"})
    requires = frozenset({"reference"})
    ambiguities = (TrimmingSet,)

    significance: float = Field(
        0.05, ge=1e-4, le=0.5, description="The chance of rejecting a true claim, at most."
    )
    simulations: Annotated[
        Literal["auto"] | int, allow_keywords(Annotated[int, Field(ge=39, le=10**6)], "auto")
    ] = Field(
        "auto",
        description="The draws of the null distribution for the claim of no change. auto takes "
        "999, or more if `significance` needs them.",
    )
    max_rows: int = Field(
        500,
        ge=50,
        description="The most rows of each sample that `distance`, `curve` and `cost_shares` "
        "use; 20 times as many for one feature. The test itself uses every row.",
    )

    def complete(self, spec: Spec) -> Spec:
        get_stated_level(spec)
        if self.simulations != "auto" and self.simulations < (minimum := self._min_draw_count // 2):
            raise SpecError(
                f"expected at least {minimum} at significance {self.significance:g}, "
                f"got {self.simulations}",
                "task.simulations",
            )
        return spec

    def make_settings(self, spec: Spec) -> Settings:
        automatic = max(_DEFAULT_DRAW_COUNT, self._min_draw_count)
        draw_count = automatic if self.simulations == "auto" else self.simulations
        return Settings(get_stated_level(spec) or 0.0, self.significance, draw_count)

    @property
    def _min_draw_count(self) -> int:
        return math.ceil(4 / self.significance) - 1
