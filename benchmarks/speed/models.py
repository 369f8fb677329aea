"""Counts, several classes, many levels and support vectors against scikit-learn, and wide fits."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from scipy import linalg, sparse
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, PoissonRegressor
from sklearn.svm import LinearSVC

import ambiset
from benchmarks.speed.fits import describe_agreement, make_linear_data, time_fit_command
from benchmarks.timing import Race, name_peer, time_call, time_peer

ROW_COUNT, FEATURE_COUNT, CLASS_COUNT, LEVEL_COUNT = 20_000, 50, 5, 1000
SHAPE = f"{ROW_COUNT:,} × {FEATURE_COUNT}"
PEER_SOLVERS = "lbfgs", "newton-cholesky"


def race_likelihood(loss: str, correlation: float) -> Iterator[Race]:
    """Race the plain fit and a robust one against scikit-learn's faster solver."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROW_COUNT, FEATURE_COUNT))
    scores = x @ rng.standard_normal((FEATURE_COUNT, CLASS_COUNT)) / 5
    x = x @ np.linalg.cholesky(linalg.toeplitz(correlation ** np.arange(FEATURE_COUNT))).T
    shape = f"{SHAPE}, correlated" if correlation else SHAPE
    if loss == "poisson":
        y, estimator, order = rng.poisson(np.exp(scores[:, 0] / 3)), PoissonRegressor, "inf"
    else:
        y, estimator, order = (
            (scores + rng.gumbel(size=scores.shape)).argmax(1),
            LogisticRegression,
            2,
        )
    runs = [
        time_peer(partial(estimator(alpha=0, solver=s, tol=1e-6).fit, x, y)) for s in PEER_SOLVERS
    ]
    peer_seconds, peer = min(runs, key=lambda run: run[0])
    peer_name, spec = name_peer("scikit-learn", estimator.__name__), {"task": "fit", "loss": loss}
    seconds, result = time_call(partial(ambiset.run, spec, (x, y)))
    if loss == "poisson":
        peer_objective = metrics.mean_poisson_deviance(y, peer.predict(x))
    else:
        peer_objective = metrics.log_loss(y, peer.predict_proba(x))
    agreement = describe_agreement(result.values["objective"], peer_objective)
    command_seconds = time_fit_command(spec, x, y)
    yield Race(f"{loss} fit, {shape}", peer_name, seconds, peer_seconds, agreement, command_seconds)
    spec |= {"cost": {"order": order}, "ambiguity": {"type": "wasserstein", "radius": 0.05}}
    seconds, _ = time_call(partial(ambiset.run, spec, (x, y)))
    work = f"{loss} fit over a ball of order {order}, {shape}"
    yield Race(work, f"{peer_name}, not robust", seconds, peer_seconds, "an easier problem")


def race_support_vectors() -> Race:
    (x, y), penalty = make_linear_data(ROW_COUNT, FEATURE_COUNT, classes=True), 0.005
    task = {"type": "fit", "fit_intercept": False, "penalty": {"l2": penalty}}
    spec = {"task": task, "loss": "hinge", "cost": {"scale": "none"}}
    seconds, result = time_call(partial(ambiset.run, spec, (x, y)))
    peer = LinearSVC(
        loss="hinge", C=0.5 / (penalty * ROW_COUNT), fit_intercept=False, max_iter=10**5
    )
    peer_seconds, _ = time_peer(partial(peer.fit, x, y))
    slopes = peer.coef_[0]
    peer_objective = np.maximum(1 - y * (x @ slopes), 0).mean() + penalty * slopes @ slopes
    agreement = describe_agreement(result.values["objective"], peer_objective)
    return Race(
        f"support vector machine, {SHAPE}",
        name_peer("scikit-learn", "LinearSVC"),
        seconds,
        peer_seconds,
        agreement,
    )


def race_many_levels() -> Race:
    rng = np.random.default_rng(0)
    x, codes = (
        rng.standard_normal((2 * ROW_COUNT, 10)),
        rng.integers(LEVEL_COUNT, size=2 * ROW_COUNT),
    )
    scores = x @ rng.standard_normal(10) / 2 + rng.standard_normal(LEVEL_COUNT)[codes]
    y = rng.logistic(size=len(x)) < scores
    table = pl.DataFrame(x).with_columns(shop=pl.Series([f"s{code}" for code in codes]), y=y)
    matrix = sparse.hstack([x, sparse.eye_array(LEVEL_COUNT, format="csr")[codes]], "csr")
    spec = {"task": "fit", "loss": "logistic", "data": {"target": "y"}, "ambiguity": "wasserstein"}
    seconds, result = time_call(partial(ambiset.run, spec, table[:ROW_COUNT]))
    peer = LogisticRegressionCV(scoring="neg_log_loss")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        peer_seconds, _ = time_peer(partial(peer.fit, matrix[:ROW_COUNT], y[:ROW_COUNT]))
    scored = ambiset.run({"task": {"type": "predict", "model": result}}, table[ROW_COUNT:])
    peer_loss = metrics.log_loss(y[ROW_COUNT:], peer.predict_proba(matrix[ROW_COUNT:]))
    agreement = f"held-out loss {scored.values['mean_loss'] / peer_loss:.4f} of the peer's"
    work = f"logistic fit with `radius: auto`, {ROW_COUNT:,} rows, {LEVEL_COUNT:,} levels"
    return Race(
        work, name_peer("scikit-learn", "LogisticRegressionCV"), seconds, peer_seconds, agreement
    )


def race_wide_fit(loss: str, row_count: int, feature_count: int) -> Race:
    """Race `radius: auto` against one fit at the radius that it chose."""
    data = make_linear_data(row_count, feature_count, loss == "hinge", nonzero_count=50)
    spec, start_time = {"task": "fit", "loss": loss}, time.perf_counter()
    radius = ambiset.run(spec | {"ambiguity": "wasserstein"}, data).values["radius"]
    seconds, ball = time.perf_counter() - start_time, {"type": "wasserstein", "radius": radius}
    single_seconds, _ = time_call(
        partial(ambiset.run, spec | {"ambiguity": ball}, data), lambda: None
    )
    work = f"{loss} fit with `radius: auto`, {row_count:,} × {feature_count:,}"
    return Race(work, "one fit at that radius", seconds, single_seconds, "the same fit")


def iter_races() -> Iterator[Race]:
    for loss, correlation in product(("multinomial", "poisson"), (0.0, 0.8)):
        yield from race_likelihood(loss, correlation)
    yield race_support_vectors()
    yield race_many_levels()
    yield race_wide_fit("hinge", 2000, 500)
    yield race_wide_fit("huber", 1000, 5000)
