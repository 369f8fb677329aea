"""A gradient-boosted classifier of the two samples, whose score is a witness of any change."""

from collections.abc import Sequence

import numpy as np

from ambiset import Array, check_time_limit, row_blocks
from ambiset_plugins.statistics.contamination.pooled_column import PooledColumn, Split

_TREE_COUNT = 25
_LEAF_COUNT = 12
_LEARNING_RATE = 0.25
_BLOCK_CELLS = 1 << 21


def predict_log_ratios(columns: Sequence[PooledColumn], split: Split) -> list[Array]:
    """Train on the split's training rows, and return every row's log odds of being data."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    def get_bins(side: int, rows: Array | slice) -> Array:
        return np.array([column.bins[side][rows] for column in columns], dtype=float).T

    samples = columns[0].samples
    weights = [(s.mass / s.counts)[rows] for s, rows in zip(samples, split.training, strict=True)]
    sizes = [len(rows) for rows in split.training]
    model = HistGradientBoostingClassifier(
        max_iter=_TREE_COUNT,
        max_leaf_nodes=_LEAF_COUNT,
        learning_rate=_LEARNING_RATE,
        min_samples_leaf=max(5, int(np.sqrt(min(sizes)) / 2)),
        l2_regularization=1.0,
        categorical_features=[not column.is_ordered for column in columns],
        early_stopping=False,
        random_state=0,
    )
    is_weighted = not all(sample.is_exchangeable for sample in samples)
    model.fit(
        np.vstack([get_bins(side, rows) for side, rows in enumerate(split.training)]),
        np.repeat([1, 0], sizes),
        np.concatenate([w / w.mean() for w in weights]) if is_weighted else None,
    )
    log_ratios = [np.empty(len(sample.mass)) for sample in samples]
    for side, scores in enumerate(log_ratios):
        for rows in row_blocks(len(scores), len(columns), _BLOCK_CELLS):
            check_time_limit()
            scores[rows] = model.decision_function(get_bins(side, rows))
    return [scores - np.log(sizes[0] / sizes[1]) for scores in log_ratios]


def compute_rank_p_value(scores: PooledColumn) -> float:
    """Return the one-sided Wilcoxon p-value for higher held-out scores in the data."""
    from scipy.special import stdtr

    shares = scores.bin_counts / scores.bin_counts.sum()
    ranks = np.cumsum(shares) - shares / 2 - 0.5
    variance = shares @ ranks**2 * sum(1 / size.size for size in scores.sizes)
    difference = (scores.histograms[0] - scores.histograms[1]) @ ranks
    degrees_of_freedom = min(size.degrees_of_freedom for size in scores.sizes)
    return float(stdtr(degrees_of_freedom, -difference / np.sqrt(variance))) if variance else 1.0
