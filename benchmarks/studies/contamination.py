"""The size and the power of the contamination tests, on simulated data.

Run `python -m benchmarks.studies.contamination [size] [power] [bounds] [model] [model_power]`.
The statistics are called directly: the distances that the tasks add decide no verdict.
"""

import argparse
import zlib
from collections.abc import Iterator

import numpy as np
from scipy import spatial, stats
from sklearn.ensemble import HistGradientBoostingClassifier

from ambiset import Array, Distribution
from ambiset_plugins.statistics.contamination.evidence import Settings, Verdict
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.one_sample import compare_with_model
from ambiset_plugins.statistics.contamination.two_sample import compare_samples
from ambiset_plugins.tasks.validate_model.model import make_families
from benchmarks.markdown import print_table
from benchmarks.studies.contamination_data import (
    CLAIM,
    CLUSTER_SIZE,
    Draw,
    Generator,
    change_first,
    draw_bad_clusters,
    draw_clusters,
    draw_gamma,
    draw_levels,
    draw_lognormal,
    draw_normal,
    draw_poisson,
    draw_series,
    draw_student,
    mix_first,
)

SIGNIFICANCE = 0.05
NORMAL = {"distribution": "normal"}
STANDARD = NORMAL | {"mean": 0, "sd": 1}


def make_observations(x: Array, draw: Draw) -> Observations:
    rows = np.arange(len(x))
    clusters = rows // CLUSTER_SIZE if draw in (draw_clusters, draw_bad_clusters) else None
    mass, counts = np.full(len(x), 1 / len(x)), np.ones(len(x), dtype=int)
    return Observations(x, mass, counts, rows, clusters, draw is draw_series)


def run_two_sample(rng: Generator, pair: list[Observations], claim: float) -> Verdict:
    settings = Settings(claim, SIGNIFICANCE, 999)
    return compare_samples(pair, [False] * pair[0].x.shape[1], settings, rng).overall


def run_one_sample(rng: Generator, sample: Observations, model: dict, claim: float) -> Verdict:
    distribution, dimension = Distribution(**model), sample.x.shape[1]
    given = distribution.location(dimension), distribution.factor(dimension)
    families, settings = make_families(distribution, dimension), Settings(claim, SIGNIFICANCE, 999)
    return compare_with_model(sample, families, given, None, settings, rng).result.overall


def iter_generators(label: str, trial_count: int) -> Iterator[Generator]:
    for trial in range(max(1, round(trial_count * OPTIONS.scale))):
        yield np.random.default_rng([zlib.crc32(label.encode()), trial])


def format_rate(p_values: list[float]) -> str:
    return f"{np.mean(np.less_equal(p_values, SIGNIFICANCE)):.1%}"


SHIFT_AT_CLAIM = 2 * stats.norm.ppf((1 + CLAIM) / 2)
"""The shift of a normal column whose total variation distance is CLAIM."""
NULLS: dict[str, tuple[float, Draw, Draw]] = {
    "no change": (0, draw_normal, draw_normal),
    "10% far away": (CLAIM, mix_first(lambda x: x + 8), draw_normal),
    "10% stuck at the mean": (CLAIM, mix_first(np.zeros_like), draw_normal),
    "a shift of 0.25 s.d., which is 10%": (
        CLAIM,
        change_first(lambda rng, x: x[:, 0] + SHIFT_AT_CLAIM),
        draw_normal,
    ),
    "a flag at 55% against 45%": (
        CLAIM,
        change_first(lambda rng, x: rng.random(len(x)) < 0.55),
        change_first(lambda rng, x: rng.random(len(x)) < 0.45),
    ),
    "no change, AR(0.9) with `time`": (0, draw_series, draw_series),
    "no change, clusters of 20": (0, draw_clusters, draw_clusters),
    "10% of the clusters far away": (CLAIM, draw_bad_clusters, draw_clusters),
}
SIZE_TRIALS = {(200, 1): 400, (200, 3): 100, (20_000, 1): 100, (20_000, 2): 20}


def study_size() -> None:
    def iter_rows() -> Iterator[list[str]]:
        for name, (claim, *draws) in NULLS.items():
            row = [name, f"{claim:.0%}"]
            for shape, trial_count in SIZE_TRIALS.items():
                p_values = []
                for rng in iter_generators(f"{name} {shape}", trial_count):
                    pair = [make_observations(draw(rng, shape), draw) for draw in draws]
                    p_values.append(run_two_sample(rng, pair, claim).p_value)
                row.append(format_rate(p_values))
            yield row

    print_table(["truth", "claim", *(f"{n:,} × {d}" for n, d in SIZE_TRIALS)], iter_rows())


def run_kolmogorov(rng: Generator, x: Array, y: Array) -> float:
    return min(stats.ks_2samp(a, b).pvalue for a, b in zip(x.T, y.T, strict=True)) * x.shape[1]


def run_energy(rng: Generator, x: Array, y: Array) -> float:
    pooled = stats.zscore(np.vstack([x, y]))
    signs = np.tile(np.repeat([1.0, -1.0], len(x)), (200, 1))
    signs[1:] = rng.permuted(signs[1:], axis=1)
    energies = -((signs @ spatial.distance.cdist(pooled, pooled)) * signs).sum(axis=1)
    return float(np.mean(energies >= energies[0]))


def run_classifier(rng: Generator, x: Array, y: Array) -> float:
    """Train boosted trees on half of the rows, and test the ranks of the others' scores."""
    half = len(x) // 2
    model = HistGradientBoostingClassifier(max_iter=30, learning_rate=0.2)
    model.fit(np.vstack([x[:half], y[:half]]), np.repeat([1, 0], half))
    scores = [model.decision_function(rows[half:]) for rows in (x, y)]
    return float(stats.mannwhitneyu(*scores, alternative="greater").pvalue)


ALTERNATIVES: dict[str, tuple[Draw, Draw]] = {
    "one column + 0.35 s.d.": (change_first(lambda rng, x: x[:, 0] + 0.35), draw_normal),
    "every column + 0.11 s.d.": (lambda rng, s: rng.normal(0.11, 1, s), draw_normal),
    "one column × 1.4": (change_first(lambda rng, x: 1.4 * x[:, 0]), draw_normal),
    "every column × 1.15": (lambda rng, s: rng.normal(0, 1.15, s), draw_normal),
    "one t₃ column + 0.4": (change_first(lambda rng, x: x[:, 0] + 0.4, draw_student), draw_student),
    "one lognormal column + 0.2": (
        change_first(lambda rng, x: x[:, 0] + 0.2, draw_lognormal),
        draw_lognormal,
    ),
    "15% of one column + 3 s.d.": (mix_first(lambda x: x + 3, share=0.15), draw_normal),
    "a level from 25% to 40%": (mix_first(np.zeros_like, draw_levels, 0.2), draw_levels),
    "a correlation from 0 to 0.6": (
        change_first(lambda rng, x: 0.8 * x[:, 0] + 0.6 * x[:, 1]),
        draw_normal,
    ),
    "one column follows another's square": (
        change_first(
            lambda rng, x: 0.6 * x[:, 0] + 0.8 * stats.norm.ppf(stats.chi2.cdf(x[:, 1] ** 2, 1))
        ),
        draw_normal,
    ),
}
POWER_SHAPE, POWER_TRIALS = (200, 10), 100


def study_power() -> None:
    def iter_rows() -> Iterator[list[str]]:
        for name, draws in ALTERNATIVES.items():
            p_values = []
            for rng in iter_generators(name, POWER_TRIALS):
                pair = [make_observations(draw(rng, POWER_SHAPE), draw) for draw in draws]
                tests = run_kolmogorov, run_energy, run_classifier
                peers = [run_test(rng, pair[0].x, pair[1].x) for run_test in tests]
                p_values.append([run_two_sample(rng, pair, 0.0).p_value, *peers])
            yield [
                name,
                *(f"{rate:.0%}" for rate in np.mean(np.less_equal(p_values, SIGNIFICANCE), 0)),
            ]

    print_table(["change", "ambiset", "KS, each column", "energy", "classifier"], iter_rows())


CHANGES: dict[str, tuple[float, Draw]] = {
    "one column + 1 s.d.": (0.383, change_first(lambda rng, x: x[:, 0] + 1)),
    "one column × 1.5": (0.194, change_first(lambda rng, x: 1.5 * x[:, 0])),
    "10% of one column stuck": (0.1, mix_first(np.zeros_like)),
    "a correlation from 0 to 0.8": (0.36, change_first(lambda rng, x: x[:, :2] @ [0.6, 0.8])),
}
BOUND_TRIALS = {(200, 10): 15, (2000, 10): 9, (20_000, 10): 3}


def study_bounds() -> None:
    def iter_rows() -> Iterator[list[str]]:
        for name, (truth, draw) in CHANGES.items():
            row = [name, f"{truth:.2f}"]
            for shape, trial_count in BOUND_TRIALS.items():
                verdicts = [
                    run_two_sample(
                        rng, [make_observations(d(rng, shape), d) for d in (draw, draw_normal)], 0
                    )
                    for rng in iter_generators(name, trial_count)
                ]
                level, bound = np.median([(v.level, v.lower_bound) for v in verdicts], axis=0)
                row.append(f"{level:.2f} ({bound:.2f})")
            yield row

    print_table(["change", "true share", *(f"{n:,} rows" for n, _ in BOUND_TRIALS)], iter_rows())


GAMMA, POISSON = {"distribution": "gamma", "loc": 0}, {"distribution": "poisson"}
MODEL_NULLS: dict[str, tuple[dict, int, float, Draw]] = {
    "normal, given; clean": (STANDARD, 1, 0, draw_normal),
    "normal, given; 10% far away": (STANDARD, 1, CLAIM, mix_first(lambda x: x + 8)),
    "normal, given; 10% in the middle": (STANDARD, 1, CLAIM, mix_first(lambda x: x / 10)),
    "normal, estimated; clean": (NORMAL, 1, 0, draw_normal),
    "normal, estimated; 10% far away": (NORMAL, 1, CLAIM, mix_first(lambda x: x + 8)),
    "normal, estimated; 10% at 3 s.d.": (NORMAL, 1, CLAIM, mix_first(lambda x: x + 3)),
    "normal, estimated; rounded to 2 s.d.": (
        NORMAL,
        1,
        0,
        lambda rng, s: 2 * rng.normal(0, 0.5, s).round(),
    ),
    "normal, estimated; AR(0.9) with `time`": (NORMAL, 1, 0, draw_series),
    "normal in 3 columns, estimated; clean": (NORMAL, 3, 0, draw_normal),
    "the same; 10% at 4 s.d.": (NORMAL, 3, CLAIM, mix_first(lambda x: x + 4)),
    "gamma, estimated; clean": (GAMMA, 1, 0, draw_gamma),
    "gamma, estimated; 10% far away": (GAMMA, 1, CLAIM, mix_first(lambda x: x + 100, draw_gamma)),
    "Poisson, estimated; clean": (POISSON, 1, 0, draw_poisson),
    "Poisson, estimated; 10% zeros": (POISSON, 1, CLAIM, mix_first(np.zeros_like, draw_poisson)),
}
MODEL_TRIALS = {200: 100, 20_000: 40}


def study_model() -> None:
    def iter_rows() -> Iterator[list[str]]:
        for name, (model, dimension, claim, draw) in MODEL_NULLS.items():
            row = [name, f"{claim:.0%}"]
            for size, trial_count in MODEL_TRIALS.items():
                verdicts = [
                    run_one_sample(
                        rng, make_observations(draw(rng, (size, dimension)), draw), model, claim
                    )
                    for rng in iter_generators(f"{name} {size}", trial_count)
                ]
                level = np.median([verdict.level for verdict in verdicts])
                row += [format_rate([verdict.p_value for verdict in verdicts]), f"{level:.3f}"]
            yield row

    header = [
        text for size in MODEL_TRIALS for text in (f"rejected, {size:,} rows", "median level")
    ]
    print_table(["model; data", "claim", *header], iter_rows())


MODEL_ALTERNATIVES: dict[str, tuple[dict, Draw]] = {
    "normal + 0.2": (STANDARD, lambda rng, s: rng.normal(0.2, 1, s)),
    "normal × 1.2": (STANDARD, lambda rng, s: rng.normal(0, 1.2, s)),
    "normal with 15% in the middle": (STANDARD, mix_first(lambda x: x / 10, share=0.15)),
    "t₃ + 0.3": (
        {"distribution": "t", "df": 3, "loc": 0, "scale": 1},
        lambda rng, s: draw_student(rng, s) + 0.3,
    ),
    "Cauchy + 0.3": (
        {"distribution": "cauchy", "loc": 0, "scale": 1},
        lambda rng, s: rng.standard_cauchy(s) + 0.3,
    ),
}


def study_model_power() -> None:
    def iter_rows() -> Iterator[list[str]]:
        for name, (model, draw) in MODEL_ALTERNATIVES.items():
            p_values, cdf = [], Distribution(**model).law().cdf
            for rng in iter_generators(name, 200):
                sample = make_observations(draw(rng, (200, 1)), draw)
                p_value = run_one_sample(rng, sample, model, 0.0).p_value
                p_values.append([p_value, stats.ks_1samp(sample.x[:, 0], cdf).pvalue])
            yield [
                name,
                *(f"{rate:.0%}" for rate in np.mean(np.less_equal(p_values, SIGNIFICANCE), 0)),
            ]

    print_table(["data", "ambiset", "KS"], iter_rows())


STUDIES = {
    "size": study_size,
    "power": study_power,
    "bounds": study_bounds,
    "model": study_model,
    "model_power": study_model_power,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of trials")
    OPTIONS = parser.parse_args()
    for study in OPTIONS.studies or STUDIES:
        STUDIES[study]()
