"""Options that give numbers to some of a list of names."""

from collections.abc import Mapping, Sequence

import numpy as np

from ambiset import Array, Sample, SpecError, format_names, suggest_match


def build_partial_vector(
    given: Mapping[str, float], names: Sequence[str], sample: Sample, key: str
) -> Array:
    """Return the option `key` in the order of `names`, with NaN for each name that it omits.

    The name of a text column, with the value 0, stands for all of that column's indicators.
    """
    vector, indices = np.full(len(names), np.nan), {name: j for j, name in enumerate(names)}
    folded = {name.casefold(): name for name in [*sample.encoding.levels, *names]}
    for spelling, value in given.items():
        name = spelling if spelling in indices else folded.get(spelling.casefold(), spelling)
        members = [name] if name in indices else sample.encoding.features_of(name)
        if not all(member in indices for member in members):
            cause = f"'{spelling}' is not a feature or parameter of the model"
            raise SpecError(cause, key, hint=suggest_match(spelling, names))
        if name not in indices and value:
            hint = f"give 0 for all its levels, or a number for each of {format_names(members)}"
            raise SpecError(f"'{name}' is a text column", key, hint=hint)
        vector[[indices[member] for member in members]] = value
    return vector
