"""Neyman's smooth test of one variable, on cells between the fitted model's quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.model_variable import ModelVariable
from ambiset_plugins.statistics.contamination.score_test import ScoreGroup

_MAX_CELL_COUNT = 32
_MIN_EXPECTED_COUNT = 3
_MIN_RESIDUAL_VARIANCE = 0.05
_FEATURE_WEIGHTS = (*binning.BIN_FEATURE_WEIGHTS, 0.04, 0.04)
"""Those of the rank scores, and of the third and fourth Hermite polynomials."""
_CHI_SQUARE_WEIGHT = 0.03
_DISCRETE_CHI_SQUARE_WEIGHT = 0.6


@dataclass(frozen=True)
class SmoothTest:
    """Standardised features of the cells, orthogonal to the scores of the estimated parameters.

    That makes the statistics insensitive, to first order, to the error of the estimate.
    """

    counts: Array
    probabilities: Array
    features: Array
    groups: list[ScoreGroup]

    @classmethod
    def from_variable(cls, variable: ModelVariable, column: int) -> Self:
        family, cells, parameters = variable.family, variable.cells, variable.plain_fit
        cell_count = int(np.clip(variable.sample.count / _MIN_EXPECTED_COUNT, 2, _MAX_CELL_COUNT))
        quantiles = family.compute_quantiles(np.arange(1, cell_count) / cell_count, parameters)
        if family.is_discrete:
            quantiles = np.r_[quantiles, quantiles - 1]
        cuts = np.unique(cells.snap_cuts(quantiles[np.isfinite(quantiles)]))
        cdf = family.compute_cdf(cuts, parameters)
        is_used = (np.diff(np.r_[0, cdf]) > 1e-3) & (cdf < 1 - 1e-3)
        cuts, probabilities = cuts[is_used], np.diff(np.r_[0, cdf[is_used], 1])
        counts = np.bincount(np.searchsorted(cuts, cells.values), cells.counts, len(cuts) + 1)
        if not len(cuts):
            return cls(counts, probabilities, np.empty((1, 0)), [])

        ranks = binning.compute_bin_features(probabilities)
        hermite = np.polynomial.hermite_e.hermevander(ranks[:, 0], 4)[:, 3:]
        features = np.c_[ranks, hermite, np.eye(len(counts))]
        roots = np.sqrt(probabilities)[:, None]
        features = roots * (features - probabilities @ features)
        jacobian = np.diff(family.differentiate_cdf(cuts, parameters), axis=0, prepend=0, append=0)
        scores = jacobian / roots
        residuals = features - scores @ (np.linalg.pinv(scores, rtol=1e-5) @ features)
        variances = (residuals**2).sum(axis=0)
        is_kept = variances > _MIN_RESIDUAL_VARIANCE * (features**2).sum(axis=0) + 1e-12
        weights = np.array(_FEATURE_WEIGHTS)[is_kept[: len(_FEATURE_WEIGHTS)]]
        groups = [ScoreGroup([k], weight, column) for k, weight in enumerate(weights)]
        if len(indices := np.arange(len(weights), is_kept.sum())):
            weight = _DISCRETE_CHI_SQUARE_WEIGHT if family.is_discrete else _CHI_SQUARE_WEIGHT
            groups.append(ScoreGroup(indices, weight, column))
        scale = variable.weight / (sum(group.weight for group in groups) or 1.0)
        groups = [group._replace(weight=group.weight * scale) for group in groups]
        standardized = residuals[:, is_kept] / roots / np.sqrt(variances[is_kept])
        return cls(counts, probabilities, standardized, groups)

    def compute_statistics(self, counts: Array) -> Array:
        return np.asarray(counts @ self.features / np.sqrt(self.counts.sum()))

    def draw_statistics(self, draw_count: int, rng: np.random.Generator) -> Array:
        total = round(self.counts.sum())
        return self.compute_statistics(rng.multinomial(total, self.probabilities, draw_count))
