"""How well `outliers` ranks planted errors in real tables, beside scikit-learn's detectors."""

import sys
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.covariance import MinCovDet
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import scale

import ambiset
from benchmarks.markdown import print_table
from benchmarks.public_tables import iter_numeric_tables

ERROR_FRACTION = 0.02
ERROR_KINDS = ("changed units", "swapped columns", "another row's cell", "sentinel values")


def plant_errors(x: np.ndarray, kind: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of `x` with one error in each of 2% of the rows, and a mask of those rows."""
    rng, corrupted = np.random.default_rng(seed), x.copy()
    for row in rng.choice(len(x), round(ERROR_FRACTION * len(x)), replace=False):
        column, other = rng.choice(x.shape[1], 2, replace=False)
        if kind == "changed units":
            corrupted[row, column] *= rng.choice([0.001, 0.1, 2.54, 12, 100])
        elif kind == "swapped columns":
            corrupted[row, [column, other]] = x[row, [other, column]]
        elif kind == "another row's cell":
            corrupted[row, column] = rng.choice(x[:, column])
        else:
            corrupted[row, column] = rng.choice([0, -1, 99, -999, 9999])
    return corrupted, (corrupted != x).any(axis=1)


def score_with_ambiset(x: np.ndarray) -> np.ndarray:
    return ambiset.run({"task": "outliers"}, x).tables["rows"]["outlyingness"].to_numpy()


DETECTORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "`outliers`": score_with_ambiset,
    "`IsolationForest`": lambda x: -IsolationForest(random_state=0).fit(x).score_samples(x),
    "`LocalOutlierFactor`": lambda x: -LocalOutlierFactor().fit(scale(x)).negative_outlier_factor_,
    "`MinCovDet`": lambda x: MinCovDet(support_fraction=0.75, random_state=0).fit(scale(x)).dist_,
}


def main(table_count: int = 20, seed: int = 1) -> None:
    names, levels, precisions = [], [], []
    for name, frame in iter_numeric_tables(table_count, (300, 5000), (4, 20), seed):
        names.append(name)
        levels.append(ambiset.run({"task": "outliers"}, frame).values["level"])
        for index, kind in enumerate(ERROR_KINDS):
            x, is_error = plant_errors(frame.to_numpy(), kind, 10 * len(names) + index)
            precisions += [average_precision_score(is_error, f(x)) for f in DETECTORS.values()]
    scores = np.reshape(precisions, (len(names), len(ERROR_KINDS), len(DETECTORS)))
    deficits = scores[:, :, 1:].max(axis=2) - scores[:, :, 0]
    print_table(
        ["error", *DETECTORS, "tables where a peer leads by over 0.05"],
        (
            [kind, *(f"{s:.2f}" for s in scores[:, k].mean(axis=0)), (deficits[:, k] > 0.05).sum()]
            for k, kind in enumerate(ERROR_KINDS)
        ),
    )
    means = scores.mean(axis=1)
    print_table(
        ["tables where `outliers` does worst", *DETECTORS],
        (
            [names[index], *(f"{score:.2f}" for score in means[index])]
            for index in np.argsort(means[:, 0] - means[:, 1:].max(axis=1))[:4]
        ),
    )
    print_table(
        ["untouched tables: the median level", "the 90th percentile", "the largest"],
        [[f"{level:.1%}" for level in np.quantile(levels, [0.5, 0.9, 1])]],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' warnings about ties and rank
    main(*map(int, sys.argv[1:]))
