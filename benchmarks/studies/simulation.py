"""Seeded data sets for the studies of intervals and tests, and the means to analyse them quickly.

The studies call the tasks' statistics on arrays, which skips only parsing and reporting.
"""

import math
import os
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import signal, special, stats

import ambiset
from ambiset.runner import prepare_run
from ambiset.spec.document import Document

REPEAT_COUNT = int(os.environ.get("AMBISET_STUDY_REPEATS", "1000"))
CLUSTER_COUNT = 40


def make_rng(*cell: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(cell).encode()))


def name_slopes(slopes: Any) -> dict[str, float]:
    return {f"x{index}": float(slope) for index, slope in enumerate(slopes)}


def format_percent(outcomes: Any) -> str:
    return f"{100 * np.mean(outcomes):.1f}"


def make_sample(x: Any, y: Any = None, is_binary: bool = False, **fields: Any) -> ambiset.Sample:
    encoding = ambiset.Encoding(tuple(name_slopes(x[0])), classes=(-1, 1) if is_binary else ())
    return ambiset.Sample(x, np.full(len(x), 1 / len(x)), np.arange(len(x)), encoding, y, **fields)


@cache
def get_context(loss: str, level: float | None) -> ambiset.Context:
    """Return a context that supplies the loss, the default cost and the solvers."""
    entry = {"type": loss} | ({"level": level} if level else {})
    spec = {"task": "fit", "loss": entry}
    data = np.arange(4.0)[:, None], np.array([1.0, 2.0, 1.0, 2.0])
    return prepare_run(Document.open(spec), ambiset.load_registry(), data).context


@dataclass(frozen=True)
class Model:
    """Normal features of variance 1, and a target with known best coefficients under `loss`."""

    loss: str = "squared"
    noise: str = "normal"
    correlation: float = 0.0
    dependence: str | None = None
    """`clusters`, `unequal clusters` or `time`, in both the features and the noise."""
    strength: float = 0.0
    """The intraclass correlation or the autocorrelation."""
    level: float | None = None

    def get_slopes(self, feature_count: int) -> Any:
        """Return equal slopes, for which the score has the same variance in every design."""
        norm = 0.5 if self.loss in ("poisson", "gamma") else 1.0
        variance = feature_count * (1 + self.correlation * (feature_count - 1))
        return np.full(feature_count, norm / math.sqrt(variance))

    @property
    def intercept(self) -> float:
        return float(stats.norm.ppf(self.level)) if self.level else 0.0

    def draw_normals(self, shape: tuple[int, int], rng: np.random.Generator) -> tuple[Any, Any]:
        """Return standard normal columns, and the fields of a sample that describe their rows."""
        normals = rng.standard_normal(shape)
        if self.dependence is None:
            return normals, {}
        if self.dependence == "time":
            normals[1:] *= math.sqrt(1 - self.strength**2)
            return signal.lfilter([1], [1, -self.strength], normals, axis=0), {"is_timed": True}
        exponent = 2.0 if self.dependence == "unequal clusters" else 1.0
        positions = (np.arange(shape[0]) + 0.5) / shape[0]
        clusters = (CLUSTER_COUNT * positions**exponent).astype(int)
        effects = math.sqrt(self.strength) * rng.standard_normal((CLUSTER_COUNT, shape[1]))
        normals = math.sqrt(1 - self.strength) * normals + effects[clusters]
        return normals, {"roles": {"data.cluster": clusters}}

    def draw_sample(self, slopes: Any, row_count: int, rng: np.random.Generator) -> ambiset.Sample:
        normals, fields = self.draw_normals((row_count, len(slopes) + 2), rng)
        x = math.sqrt(1 - self.correlation) * normals[:, 2:]
        x += math.sqrt(self.correlation) * normals[:, 1:2]
        scores, noise = x @ slopes, normals[:, 0]
        if self.loss == "logistic":
            y = np.where(special.ndtr(noise) < special.expit(scores), 1.0, -1.0)
        elif self.loss == "poisson":
            y = rng.poisson(np.exp(scores)).astype(float)
        elif self.loss == "gamma":
            y = np.exp(scores) * rng.gamma(4, 0.25, row_count)
        elif self.noise == "t₃":
            y = scores + rng.standard_t(3, row_count) / math.sqrt(3)
        else:
            scale = {
                "normal": 1,
                "× 100": 100,
                "unequal": np.abs(x[:, 0]),
                "mildly unequal": np.sqrt(1 + 0.3 * x[:, 0] ** 2),
            }[self.noise]
            y = scores + scale * noise
        return make_sample(x, y, self.loss == "logistic", **fields)

    @property
    def context(self) -> ambiset.Context:
        return get_context(self.loss, self.level)

    def build_problem(self, sample: ambiset.Sample) -> ambiset.FitProblem:
        spec, loss = self.context.spec, self.context.spec.loss
        if self.loss == "huber":
            loss = type(loss)().resolve(sample)
        metric = spec.cost.metric(sample, "standard")
        return ambiset.FitProblem(ambiset.Design.of(sample, metric, loss=loss), loss)


CLUSTERS = Model(dependence="clusters", strength=0.5)
SERIES = Model(dependence="time", strength=0.9)


def draw_instrumented(
    model: Model, slopes: Any, row_count: int, rng: np.random.Generator
) -> ambiset.Sample:
    """x0 is endogenous, the last two columns are instruments, and the others are exogenous."""
    normals, fields = model.draw_normals((row_count, len(slopes) + 3), rng)
    x, noise = normals[:, 1:], normals[:, 0]
    x[:, 0] = 0.7 * (x[:, -2] + x[:, -1]) + 0.8 * x[:, 0] + 0.6 * noise
    return make_sample(x, x[:, :-2] @ slopes + noise, **fields)
