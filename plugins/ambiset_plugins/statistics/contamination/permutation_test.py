"""The score test of two samples: ranks, levels and correlations against permuted labels."""

from collections.abc import Iterator

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.normal_scores import NormalScores
from ambiset_plugins.statistics.contamination.pooled_column import PooledColumn
from ambiset_plugins.statistics.contamination.score_test import ScoreGroup, compute_score_p_values

_MAX_PERMUTED_ROWS = 500
"""For each sample. Larger ones have nearly the same null as a subset, that of normal scores."""
_MIN_LEVEL_SHARE = 0.01
_BATCH_SIZE = 1000

# Fractions of the significance.
_COLUMN_WEIGHT = 0.33
_ALL_LOCATIONS_WEIGHT = 0.56
_ALL_SPREADS_WEIGHT = 0.03
_PAIR_WEIGHT = 0.06
_ALL_PAIRS_WEIGHT = 0.02


def run_permutation_test(
    scores: NormalScores, draw_count: int, rng: np.random.Generator
) -> tuple[float, Array]:
    """Return the overall p-value, and each column's, for the claim that nothing has changed.

    Each statistic is a standardised difference of the samples' means of one feature.
    """
    columns = scores.columns
    samples = columns[0].samples
    subsets = [sample.draw_rows(_MAX_PERMUTED_ROWS, rng) for sample in samples]
    features: list[Array] = []
    differences: list[float] = []
    variances: list[float] = []
    groups: list[ScoreGroup] = []
    locations, spreads = [], []
    for index, column in enumerate(columns):
        check_time_limit()
        table, weights = _make_feature_table(column)
        indices = list(range(len(features), len(features) + len(weights)))
        bins = np.concatenate([b[rows] for b, rows in zip(column.bins, subsets, strict=True)])
        features += list(table[bins].T)
        differences += list((column.histograms[0] - column.histograms[1]) @ table)
        variances += [1.0] * len(indices)
        weights = weights * _COLUMN_WEIGHT / len(columns) / (weights.sum() or 1.0)
        if column.is_ordered or len(indices) < 3:
            locations += indices[:1]
            spreads += indices[1:2] if column.is_ordered and len(column.bin_counts) > 3 else []
        else:
            weights /= 2
            locations += indices
            groups.append(ScoreGroup(indices, weights.sum(), index))
        groups += [ScoreGroup([k], w, index) for k, w in zip(indices, weights, strict=True)]
    if len(columns) > 1 and locations:
        groups.append(ScoreGroup(locations, _ALL_LOCATIONS_WEIGHT))
    if len(spreads) > 1:
        groups.append(ScoreGroup([len(features)], _ALL_SPREADS_WEIGHT))
        features.append(np.sum([features[k] for k in spreads], axis=0))
        differences.append(sum(differences[k] for k in spreads))
        variances.append(features[-1].var())
    first, second, _ = scores.pairs
    if len(first):
        indices = list(range(len(features), len(features) + len(first)))
        normal = np.hstack([scores.get_rows(side, rows) for side, rows in enumerate(subsets)])
        products = normal[first] * normal[second]
        features += list(products)
        differences += list((scores.products[0] - scores.products[1])[first, second])
        variances += list(scores.compute_product_variances())
        groups += [ScoreGroup([k], _PAIR_WEIGHT / len(indices)) for k in indices]
        groups.append(ScoreGroup(indices, _ALL_PAIRS_WEIGHT))
    if not groups:
        return 1.0, np.ones(len(columns))
    scale = np.sqrt(np.maximum(variances, 1e-9) * sum(1 / sample.count for sample in samples))
    null = _iter_permuted_statistics(np.array(features).T, len(subsets[0]), draw_count, rng)
    return compute_score_p_values(np.array(differences) / scale, null, groups, len(columns))


def _make_feature_table(column: PooledColumn) -> tuple[Array, Array]:
    """Return each bin's features with a pooled variance of 1, and the features' weights."""
    shares = column.bin_counts / column.bin_counts.sum()
    is_common = np.minimum(shares, 1 - shares) >= _MIN_LEVEL_SHARE
    if (
        column.is_ordered
        and len(shares) > 3
        and shares[:-1].sum() - shares[:-1].max() >= _MIN_LEVEL_SHARE
    ):
        table = binning.compute_bin_features(shares[:-1])
        table = np.vstack([table, np.average(table, axis=0, weights=shares[:-1])])
        weights = np.array(binning.BIN_FEATURE_WEIGHTS)
        if is_common[-1]:
            table, weights = np.c_[table, np.eye(len(shares))[-1]], np.r_[weights, weights.mean()]
    else:
        table = np.eye(len(shares))[:, is_common]
        table = table[:, :1] if np.count_nonzero(shares) == 2 else table
        weights = np.ones(table.shape[1])
    table = table - shares @ table
    return table / np.sqrt(np.maximum(shares @ table**2, 1e-12)), weights


def _iter_permuted_statistics(
    features: Array, first_size: int, draw_count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield batches of standardised mean differences between random parts of the rows."""
    second_size = len(features) - first_size
    features = features - features.mean(axis=0)
    features /= np.sqrt(np.maximum(features.var(axis=0), 1e-9) * (1 / first_size + 1 / second_size))
    contrast = np.r_[np.full(first_size, 1 / first_size), np.full(second_size, -1 / second_size)]
    for start in range(0, draw_count, _BATCH_SIZE):
        contrasts = np.tile(contrast, (min(_BATCH_SIZE, draw_count - start), 1))
        yield rng.permuted(contrasts, axis=1, out=contrasts) @ features
