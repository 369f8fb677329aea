"""One held-out set."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import Array, Filter, Probability, Sample, SpecError, Split, SplitInput
from ambiset_plugins.splitters.base import BuiltinSplitter, get_strata, make_count_split, make_split
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.resampling import ObservationCounts

_DEFAULT_FRACTION = 0.2


class Holdout(BuiltinSplitter):
    """Hold out the rows that match `where`, or a `fraction` of the rows."""

    name = "holdout"

    where: dict[str, Filter] | None = Field(
        None, min_length=1, description="{column: value, list or {min, max}}: the rows to hold out."
    )
    fraction: Probability | None = Field(
        None,
        description="The fraction to hold out: the latest rows if there is `data.time`, and "
        "otherwise random ones. Default: 0.2.",
    )

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        if self.where and self.fraction:
            raise ValueError("give `where` or `fraction`, not both")
        return self

    def is_random(self, sample: Sample) -> bool:
        return not (self.where or sample.is_timed)

    def split_rows(self, rows: SplitInput, rng: np.random.Generator) -> Iterator[Split]:
        sample, fraction = rows.sample, self.fraction or _DEFAULT_FRACTION
        clusters = SamplingScheme.from_sample(sample).clusters
        if self.where:
            yield make_split(self.name, self._match_rows(rows))
        elif sample.is_timed:
            starts = rows.find_period_starts()
            candidates = starts[1:] if len(starts) > 1 else starts
            first = candidates[np.abs(candidates - (1 - fraction) * len(sample.rows)).argmin()]
            yield make_split(self.name, np.arange(len(sample.rows)) >= first)
        elif clusters is not None:
            ranks = rng.permutation(clusters.max() + 1)
            yield make_split(self.name, ranks[clusters] < _count_held_out(len(ranks), fraction))
        else:
            observations = ObservationCounts.in_order(sample.mass, sample.counts)
            held_out_counts, strata = np.zeros_like(observations.counts), get_strata(sample)
            for stratum in np.unique(strata):
                counts = observations.counts[is_member := strata == stratum]
                size = _count_held_out(int(counts.sum()), fraction)
                held_out_counts[is_member] = rng.multivariate_hypergeometric(counts, size)
            yield make_count_split(self.name, observations, held_out_counts)

    def _match_rows(self, rows: SplitInput) -> Array:
        is_held_out = rows.match_rows(self.where or {}, "where")
        if is_held_out.all() or not is_held_out.any():
            raise SpecError(
                f"matches {is_held_out.sum():,} of {len(is_held_out):,} rows",
                f"{rows.key}.where",
                hint="it must hold some rows out, and leave some for training",
            )
        return is_held_out


def _count_held_out(total: int, fraction: float) -> int:
    """Round `fraction` of `total` to at least 1, but leave at least 1 for training."""
    return min(max(round(fraction * total), 1), total - 1)
