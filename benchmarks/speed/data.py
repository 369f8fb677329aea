"""From a file with text columns and missing cells to a fitted model."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

import ambiset
from benchmarks.timing import Race, name_peer, time_call, time_peer

ROW_COUNT = 100_000
NUMERIC_COLUMNS = [f"x{index}" for index in range(10)]


def write_table(path: Path) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 10)).round(5), columns=NUMERIC_COLUMNS)
    target = np.sin(frame).sum(axis=1) + rng.normal(size=ROW_COUNT)
    frame = frame.mask(rng.random(frame.shape) < 0.02)
    frame.assign(kind=rng.choice(list("abcdefgh"), ROW_COUNT), y=target).to_csv(path, index=False)


def fit_ambiset(path: Path, has_splines: bool) -> float:
    data = {"path": path, "target": "y", "missing": "impute"}
    spec = {"task": "fit", "loss": "squared", "data": data}
    return ambiset.run(spec | {"transforms": ["spline"] if has_splines else None}).values[
        "objective"
    ]


def fit_scikit_learn(path: Path, has_splines: bool) -> float:
    frame = pd.read_csv(path)
    splines = SplineTransformer(knots="quantile", include_bias=False) if has_splines else None
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), splines), NUMERIC_COLUMNS),
        (MissingIndicator(), NUMERIC_COLUMNS),
        (OneHotEncoder(drop="first", sparse_output=False), ["kind"]),
    )
    x = encoder.fit_transform(frame)
    return float(np.mean((LinearRegression().fit(x, frame.y).predict(x) - frame.y) ** 2))


def iter_races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as directory:
        write_table(path := Path(directory, "table.csv"))
        for has_splines in (False, True):
            seconds, risk = time_call(partial(fit_ambiset, path, has_splines))
            peer_seconds, peer_risk = time_peer(partial(fit_scikit_learn, path, has_splines))
            work = "CSV to an imputed least-squares fit, 100,000 × 11"
            yield Race(
                f"{work}, with splines" if has_splines else work,
                f"{name_peer('pandas')} and {name_peer('scikit-learn')}",
                seconds,
                peer_seconds,
                f"risks within {abs(risk / peer_risk - 1):.0e}",
            )
