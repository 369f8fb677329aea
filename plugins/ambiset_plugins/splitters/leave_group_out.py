"""Leave one group out."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from ambiset import Array, Label, Sample, SpecError, Split, SplitInput
from ambiset_plugins.splitters.base import BuiltinSplitter, make_split
from ambiset_plugins.statistics.inference.sampling import SamplingScheme

_MAX_GROUP_COUNT = 1000


class LeaveGroupOut(BuiltinSplitter):
    """Hold out each group in turn, such as each region or each year."""

    name = "leave_group_out"

    column: Label = Field(description="The column that names each row's group.")

    def split_rows(self, rows: SplitInput, rng: np.random.Generator) -> Iterator[Split]:
        codes, names = rows.read_groups(self.column, "column")
        if not 2 <= len(names) <= _MAX_GROUP_COUNT:
            raise SpecError(
                f"expected 2 to {_MAX_GROUP_COUNT:,} groups in '{self.column}', got {len(names):,}",
                f"{rows.key}.column",
                hint="for many groups, use `k_fold` with `data.cluster`",
            )
        for index, name in enumerate(names):
            yield make_split(name, codes == index)

    def get_sampling_scheme(self, sample: Sample, split_indices: Array) -> SamplingScheme:
        """The estimate concerns a new group, so the groups are the independent units."""
        return SamplingScheme(sample.mass, sample.counts, split_indices)
