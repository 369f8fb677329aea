"""The rows that a fairness criterion compares, by stratum and group."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ambiset import Array, DataError, Sample, format_names
from ambiset_plugins.statistics.inference.sampling import SamplingScheme, encode_labels

Criterion = Literal[
    "equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity"
]
CRITERION_DESCRIPTION = (
    "Among which rows the groups are compared: the positive class (equal_opportunity), the "
    "negative class (predictive_equality), each of the two (equalized_odds) or all "
    "(demographic_parity)."
)

_STRATA = {
    "equal_opportunity": ("positive",),
    "predictive_equality": ("negative",),
    "equalized_odds": ("positive", "negative"),
    "demographic_parity": ("all",),
}
_MIN_GROUP_SIZE = 2


@dataclass(frozen=True)
class GroupComparison:
    group_names: list[str]
    stratum_names: tuple[str, ...]
    """Each is `positive`, `negative` or `all`."""
    strata: list[list[Array]]
    """For each stratum, the row indices of each group."""

    @classmethod
    def from_sample(cls, sample: Sample, key: str, column: str, criterion: Criterion) -> Self:
        """Group by the role `key`, which holds `column`. Raise DataError for untestable groups."""
        labels, codes = encode_labels(sample.roles[key])
        names, location = list(map(str, labels)), f"{sample.origin}, column '{column}'"
        if len(names) < 2:
            cause = f"expected at least two groups, got {format_names(names)}"
            raise DataError(cause, location=location, hint="include the other groups' rows")
        scheme, strata = SamplingScheme.from_sample(sample), []
        for stratum in _STRATA[criterion]:
            rows = np.argsort(codes, kind="stable")
            if stratum != "all":
                assert sample.y is not None
                rows = rows[sample.y[rows] == (1 if stratum == "positive" else -1)]
            groups = np.split(rows, np.searchsorted(codes[rows], np.arange(1, len(names))))
            sizes = [_count_units(scheme, group) for group in groups]
            if small := [n for n, size in zip(names, sizes, strict=True) if size < _MIN_GROUP_SIZE]:
                units = describe_stratum(stratum)
                units = units if scheme.clusters is None else f"clusters with {units}"
                raise DataError(
                    f"groups with fewer than two {units} are too small to test: "
                    f"{format_names(small)}",
                    location=location,
                    hint="merge them with other groups, or leave them out with data.where",
                )
            strata.append(groups)
        return cls(names, _STRATA[criterion], strata)


def describe_stratum(stratum: str) -> str:
    return "rows" if stratum == "all" else f"{stratum} rows"


def count_observations(counts: Array | None, rows: Array) -> int:
    return len(rows) if counts is None else round(counts[rows].sum())


def _count_units(scheme: SamplingScheme, rows: Array) -> int:
    if scheme.clusters is None:
        return count_observations(scheme.counts, rows)
    return len(np.unique(scheme.clusters[rows]))
