"""The minimum covariance determinant and trimmed k-means, against scikit-learn and R."""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans
from sklearn.covariance import MinCovDet

import ambiset
from benchmarks.r_peer import time_in_r
from benchmarks.timing import Race, name_peer, time_call, time_peer


def draw_contaminated_normal(row_count: int, column_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    x[: row_count // 10] += 3 * rng.choice([-1, 1], column_count)
    return x


def race_covariance(x: np.ndarray, peer: str, peer_seconds: float, peer_rows: np.ndarray) -> Race:
    """Time our search for as many rows as the peer's best subset, `peer_rows`, has."""
    trimming = {"type": "trimming", "level": 1 - len(peer_rows) / len(x)}
    own_seconds, result = time_call(
        lambda: ambiset.run({"task": "covariance", "ambiguity": trimming}, x)
    )
    subsets = x[result.tables["rows"]["kept"].to_numpy() == 1], x[peer_rows]
    difference = np.subtract(*(np.linalg.slogdet(np.cov(rows.T))[1] for rows in subsets))
    work = f"minimum covariance determinant, {len(x):,} × {x.shape[1]}"
    agreement = f"log-determinant less the peer's: {difference:+.1e}"
    return Race(work, peer, own_seconds, peer_seconds, agreement)


def race_kmeans() -> Race:
    rng = np.random.default_rng(0)
    x = 2 * rng.normal(size=(8, 10))[rng.integers(8, size=100_000)] + rng.normal(size=(100_000, 10))
    x[:5000] = rng.uniform(-12, 12, (5000, 10))
    peer_seconds, peer = time_peer(lambda: KMeans(8, n_init=10, random_state=0).fit(x))
    spec = {
        "task": {"type": "cluster", "clusters": 8},
        "cost": {"scale": "none"},
        "ambiguity": {"type": "trimming", "level": 0.05},
    }
    own_seconds, result = time_call(lambda: ambiset.run(spec, x))
    objective = np.sort(peer.transform(x).min(axis=1) ** 2)[:95_000].mean()
    return Race(
        "trimmed k-means, 100,000 × 10, 8 clusters",
        f"{name_peer('scikit-learn', 'KMeans')}, 10 starts, not trimmed",
        own_seconds,
        peer_seconds,
        f"objective over the peer's, less 1: {result.values['objective'] / objective - 1:+.1e}",
    )


def iter_races() -> Iterator[Race]:
    x = draw_contaminated_normal(20_000, 10)
    seconds, peer = time_peer(
        lambda: MinCovDet(random_state=0).fit(x), lambda: MinCovDet().fit(x[:99])
    )
    rows = np.flatnonzero(peer.raw_support_)
    yield race_covariance(x, name_peer("scikit-learn", "MinCovDet"), seconds, rows)
    x = draw_contaminated_normal(100_000, 20)
    seconds, rows, r_version = time_in_r(x, "covMcd(table)", "fit$best")
    peer_name = f"`covMcd` of robustbase {r_version}"
    yield race_covariance(x, peer_name, seconds, rows.astype(int) - 1)
    yield race_kmeans()
