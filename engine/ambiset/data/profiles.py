"""Synthetic rows that vary one source column, for drawing a model's curve."""

import numpy as np

from ambiset.data.columns import Column, FeatureTable, Labels
from ambiset.data.encoding import Encoding
from ambiset.numerics.arrays import Array


def build_profile(encoding: Encoding, column: str, point_count: int = 200) -> tuple[Array, Array]:
    """Return a grid over the training range of `column`, and the features at each grid point.

    Every other source column is at its training median or commonest level.
    """
    preprocessor = encoding.preprocessor
    assert preprocessor is not None, "the encoding must have imputation or transforms"
    sources: dict[str, Column] = {}
    for name, summary in preprocessor.summaries.items():
        if preprocessor.source_types[name] == "text":
            sources[name] = Labels([summary], np.zeros(point_count, dtype=int))
            continue
        low, median, high = summary
        values = (
            np.linspace(low, high, point_count) if name == column else np.full(point_count, median)
        )
        is_date = preprocessor.source_types[name] == "date"
        sources[name] = values.astype("datetime64[us]") if is_date else values
    transformed = preprocessor.transform_columns(sources, None)
    for name, levels in encoding.levels.items():
        labels = transformed[name]
        assert isinstance(labels, Labels)
        transformed[name] = labels.map_to_levels(levels)
    table = FeatureTable.from_columns({k: transformed[k] for k in encoding.columns}, point_count)
    return np.asarray(sources[column]), encoding.build_matrix(table)
