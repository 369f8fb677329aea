"""The columns that describe rows to the user, as the table has them."""

from collections.abc import Iterator
from contextlib import suppress

from ambiset.data.columns import Column
from ambiset.data.dataset import Dataset
from ambiset.data.roles import assign_roles
from ambiset.data.sample import Needs
from ambiset.data.source import Source
from ambiset.errors import DataError


def iter_descriptors(dataset: Dataset, source: Source) -> Iterator[tuple[str, Column]]:
    """Yield the source columns of the features, for the rows of `dataset.samples[0]`.

    If the task reads no feature, yield the numeric and text columns that could be features.
    Missing cells are NaN, or the code −1.
    """
    parser, roles, needs = dataset.parser, dataset.parsed.roles, dataset.needs
    names = roles.features
    if needs.features == "none":
        every_column = Needs(numbers=needs.numbers, labels=needs.labels)
        names = assign_roles(parser.table, source, every_column, "data").features
    for name in names:
        with suppress(DataError):  # the task does not need this column, so it may be malformed
            column_type = "text" if name in roles.categorical else parser.infer_type(name)
            if column_type == "text":
                yield name, parser.parse_labels(name)[dataset.parsed.sequence]
            elif column_type == "number":
                yield name, parser.parse_numbers(name)[dataset.parsed.sequence]
