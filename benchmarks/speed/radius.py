"""A fit that chooses its own radius, against scikit-learn's cross-validated fits."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegressionCV, RidgeCV

import ambiset
from benchmarks.timing import Race, name_peer, time_call, time_command, time_peer

ROWS, COLUMNS = 20_000, 50


def race_fit(loss: str) -> Race:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2 * ROWS, COLUMNS)) + 0.5 * rng.normal(size=(2 * ROWS, 1))
    score = x @ rng.normal(size=COLUMNS) / 5
    if loss == "squared":
        y = score + rng.normal(size=len(x))
        peers = [RidgeCV(np.logspace(-2, 4, 10), gcv_mode=mode) for mode in ("auto", "svd")]
    else:
        y = np.where(rng.logistic(size=len(x)) < score, 1, -1)
        solvers = ("lbfgs", "newton-cholesky")
        peers = [LogisticRegressionCV(scoring="neg_log_loss", solver=name) for name in solvers]

    def compute_held_out_loss(slopes: np.ndarray, intercept: float) -> float:
        z, truth = x[ROWS:] @ slopes + intercept, y[ROWS:]
        return np.mean((truth - z) ** 2 if loss == "squared" else np.logaddexp(0, -truth * z))

    spec = {"task": "fit", "loss": loss, "ambiguity": {"type": "wasserstein", "radius": "auto"}}
    seconds, values = time_call(lambda: ambiset.run(spec, data=(x[:ROWS], y[:ROWS])).values)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        runs = [time_peer(partial(peer.fit, x[:ROWS], y[:ROWS])) for peer in peers]
    peer_seconds, peer = min(runs, key=lambda run: run[0])
    ratio = compute_held_out_loss(list(values["coefficients"].values()), values["intercept"])
    ratio /= compute_held_out_loss(peer.coef_.ravel(), peer.intercept_)
    assert ratio < 1.01, f"the held-out loss is {ratio:.4f} of the peer's"
    columns = {f"x{j}": x[:ROWS, j] for j in range(COLUMNS)} | {"y": y[:ROWS]}
    return Race(
        work=f"{loss} fit with `radius: auto`, {ROWS:,} × {COLUMNS}",
        peer=name_peer("scikit-learn", type(peer).__name__),
        seconds=seconds,
        peer_seconds=peer_seconds,
        agreement=f"held-out loss {ratio:.4f} of the peer's",
        command_seconds=time_command(spec | {"data": {"target": "y"}}, data=columns),
    )


def iter_races() -> Iterator[Race]:
    yield race_fit("squared")
    yield race_fit("logistic")
