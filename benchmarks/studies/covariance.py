"""The held-out likelihood of Wasserstein shrinkage on real tables, beside Ledoit and Wolf's."""

import numpy as np
from sklearn.covariance import LedoitWolf

from ambiset.sklearn import RobustCovariance
from benchmarks.markdown import print_table
from benchmarks.public_tables import iter_numeric_tables

ROWS_PER_COLUMN = (1, 2, 10)
SPLIT_COUNT = 3


def compare_likelihoods(x: np.ndarray, training_size: int, seed: int) -> float:
    """Return our held-out log-likelihood less Ledoit–Wolf's, for each row and column.

    Both see the columns that vary in the training rows, standardised on those rows.
    """
    x = np.random.default_rng(seed).permutation(x)
    x = x[:, np.ptp(x[:training_size], axis=0) > 0]
    x = (x - x[:training_size].mean(axis=0)) / x[:training_size].std(axis=0)
    shrinkage_score, peer_score = (
        estimator.fit(x[:training_size]).score(x[training_size:])
        for estimator in (RobustCovariance("wasserstein"), LedoitWolf())
    )
    return (shrinkage_score - peer_score) / x.shape[1]


def main() -> None:
    tables = dict(iter_numeric_tables(20, (400, 5000), (8, 35), seed=1))
    rows = []
    for ratio in ROWS_PER_COLUMN:
        gains = np.array(
            [
                [compare_likelihoods(x, ratio * x.shape[1], seed) for seed in range(SPLIT_COUNT)]
                for x in (frame.to_numpy() for frame in tables.values())
            ]
        ).mean(axis=1)
        worst = f"{gains.min():+.2f} ({list(tables)[gains.argmin()]})"
        rows.append(
            [ratio, f"{np.median(gains):+.2f}", f"{(gains > 0).sum()} of {len(gains)}", worst]
        )
    print_table(["training rows for each column", "median gain", "tables ahead", "worst"], rows)


if __name__ == "__main__":
    main()
