"""K-fold cross-validation."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from ambiset import Sample, SpecError, Split, SplitInput
from ambiset_plugins.splitters.base import BuiltinSplitter, get_strata, make_count_split, make_split
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.resampling import ObservationCounts


class KFold(BuiltinSplitter):
    """Hold out each of several folds in turn: whole clusters, blocks of time, or random rows."""

    name = "k_fold"

    folds: int = Field(5, ge=2, description="The number of folds.")

    def is_random(self, sample: Sample) -> bool:
        return not sample.is_timed or SamplingScheme.from_sample(sample).clusters is not None

    def split_rows(self, rows: SplitInput, rng: np.random.Generator) -> Iterator[Split]:
        sample = rows.sample
        if (clusters := SamplingScheme.from_sample(sample).clusters) is not None:
            self._check_unit_count(clusters.max() + 1, "clusters", rows)
            folds = rng.permutation(clusters.max() + 1)[clusters] % self.folds
        elif sample.is_timed:
            starts = rows.find_period_starts()
            self._check_unit_count(len(starts), "distinct times", rows)
            periods = np.searchsorted(starts, np.arange(len(sample.rows)), side="right") - 1
            folds = periods * self.folds // len(starts)
        else:
            observations = ObservationCounts.in_order(sample.mass, sample.counts)
            self._check_unit_count(observations.counts.sum(), "rows", rows)
            fold_counts = observations.assign_folds(self.folds, get_strata(sample), rng)
            for number, counts in enumerate(fold_counts, 1):
                yield make_count_split(f"fold {number}", observations, counts)
            return
        for index in range(self.folds):
            yield make_split(f"fold {index + 1}", folds == index)

    def _check_unit_count(self, unit_count: int, units: str, rows: SplitInput) -> None:
        if unit_count < self.folds:
            raise SpecError(
                f"{self.folds:,} folds need as many {units}, and the data has {unit_count:,}",
                f"{rows.key}.folds",
                hint="use fewer folds",
            )
