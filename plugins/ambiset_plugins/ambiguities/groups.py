"""The mixtures of given groups."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, PrivateAttr

from ambiset import MEMBERSHIP_TOLERANCE, Array, Label, ReweightingSet, Sample

_COLUMN_KEY = "ambiguity.column"


class Groups(ReweightingSet):
    """Every mixture of the groups that `column` names, so the risk is that of the worst group."""

    name = "groups"

    column: Label = Field(description="The column that names each row's group. It is no feature.")

    _codes: Array = PrivateAttr()
    """Each row's group, as an index."""

    @property
    def label_columns(self) -> Mapping[str, str]:
        return {_COLUMN_KEY: self.column}

    def bind(self, sample: Sample) -> Self:
        return self._with_labels(sample.roles[_COLUMN_KEY])

    def take(self, rows: Array) -> Self:
        return self._with_labels(self._codes[rows])

    def _with_labels(self, labels: Array) -> Self:
        bound = self.model_copy()
        bound._codes = np.unique(labels, return_inverse=True)[1]
        return bound

    def describe(self) -> str:
        return f"the mixtures of the groups in '{self.column}'"

    def compute_worst_weights(self, losses: Array, weights: Array) -> Array:
        group_mass = np.bincount(self._codes, weights)
        worst = np.argmax(np.bincount(self._codes, weights * losses) / group_mass)
        return np.asarray(weights * (self._codes == worst) / group_mass[worst])

    def contains_weights(self, candidate: Array, weights: Array) -> bool:
        ratios = np.bincount(self._codes, candidate) / np.bincount(self._codes, weights)
        return bool(np.abs(candidate - ratios[self._codes] * weights).sum() <= MEMBERSHIP_TOLERANCE)
