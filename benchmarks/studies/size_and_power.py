"""Do tests hold their level, and match the usual tests' power?

`python -m benchmarks.studies.size_and_power [PART...]`
"""

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

import ambiset
from ambiset.problems.projection import Linearization
from ambiset_plugins.equations.instrumental_variables import InstrumentalVariables
from ambiset_plugins.statistics.inference.coefficient_hypothesis import CoefficientHypothesis
from ambiset_plugins.statistics.inference.coefficient_test import run_coefficient_test
from ambiset_plugins.statistics.inference.estimating_equations import solve_equation
from ambiset_plugins.statistics.inference.parity import run_parity_test
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from ambiset_plugins.statistics.inference.score import Score
from ambiset_plugins.statistics.inference.score_test import run_score_test
from benchmarks.markdown import print_table
from benchmarks.studies.simulation import (
    CLUSTERS,
    REPEAT_COUNT,
    SERIES,
    Model,
    draw_instrumented,
    format_percent,
    make_rng,
    make_sample,
)

SIGNIFICANCE = 0.05
HEADER = ["level", "usual test's level", "power", "usual test's power"]

Trial = Callable[[float, np.random.Generator], tuple[float, float]]
"""Takes the effect, which is 0 under the null. Returns our p-value and the usual test's."""


def measure_rejections(trial: Trial, effect: float, *cell: Any) -> list[str]:
    """Return the cells of `HEADER`."""
    cells = []
    for size in (0.0, effect):
        rng = make_rng(size, *cell)
        p_values = np.array([trial(size, rng) for _ in range(REPEAT_COUNT)])
        cells += [format_percent(p < SIGNIFICANCE) if p.max() <= 1 else "" for p in p_values.T]
    return cells


def compute_p_value(linear: Linearization, sample: ambiset.Sample) -> float:
    scheme = SamplingScheme.from_sample(sample)
    statistic, null = run_score_test(linear.influences, scheme, linear.nuisance_count)
    return null.compute_tail(statistic)


def compute_wald_p_value(error: Any, covariance: Any) -> float:
    return special.chdtrc(len(error), error @ np.linalg.solve(covariance, error))


def run_coefficient_trial(
    model: Model, row_count: int, tested_count: int, effect: float, rng: np.random.Generator
) -> tuple[float, float]:
    """The usual test is Wald's, with the model-based covariance. It needs independent rows."""
    slopes = model.get_slopes(5)
    sample = model.draw_sample(slopes + effect * np.eye(5)[0], row_count, rng)
    problem = model.build_problem(sample)
    design, loss = problem.design, problem.loss
    given = np.where(np.arange(5) < tested_count, slopes, np.nan)
    hypothesis = CoefficientHypothesis.from_values(design, loss, given, math.nan)
    solve = model.context.solve
    scheme = SamplingScheme.from_sample(sample)
    statistic, null = run_coefficient_test(hypothesis.fit_free(solve), scheme)
    p_value = null.compute_tail(statistic)
    if model.dependence or model.noise != "normal":
        return p_value, math.inf
    beta = solve(problem).point
    score = Score.from_design(design, loss, beta)
    dispersion = (score.gradients**2).sum() / score.curvatures.sum() / (row_count - 6)
    covariance = dispersion * np.linalg.inv(score.hessian)[:tested_count, :tested_count]
    return p_value, compute_wald_p_value((beta - hypothesis.beta)[:tested_count], covariance)


def run_equation_trial(row_count: int, effect: float, rng: Any) -> tuple[float, float]:
    """The usual test is the z test of two-stage least squares."""
    sample = draw_instrumented(Model(), [1 + effect, 1], row_count, rng)
    equation = InstrumentalVariables(endogenous=["x0"], instruments=["x2", "x3"])
    metric, given = Model().context.spec.cost.metric(sample, "none"), np.array([1, np.nan, np.nan])
    solution = solve_equation(equation, sample, metric, given)
    linear = solution.linearize_test(np.isnan(given), SamplingScheme.from_sample(sample))
    x, z = (np.c_[columns, np.ones(row_count)] for columns in (sample.x[:, :2], sample.x[:, 1:]))
    projected = z @ np.linalg.lstsq(z, x)[0]
    theta = np.linalg.lstsq(projected, sample.y)[0]
    covariance = np.var(sample.y - x @ theta, ddof=3) * np.linalg.inv(projected.T @ projected)
    return compute_p_value(linear, sample), compute_wald_p_value(theta[:1] - 1, covariance[:1, :1])


def run_mean_trial(is_skewed: bool, effect: float, rng: Any) -> tuple[float, float]:
    """Five columns of correlation 0.8. The usual test is the χ² test."""
    draws = rng.exponential(size=(500, 6)) - 1 if is_skewed else rng.standard_normal((500, 6))
    x = math.sqrt(0.2) * draws[:, 1:] + math.sqrt(0.8) * draws[:, :1] + effect * np.eye(5)[0]
    statistic, null = run_score_test(x, SamplingScheme.from_sample(make_sample(x)))
    return null.compute_tail(statistic), compute_wald_p_value(x.mean(axis=0), np.cov(x.T) / 500)


def print_profile_tests() -> None:
    def iter_rows() -> Iterator[list[Any]]:
        for name, model, effect, shapes in [
            ("squared", Model(), 0.14, [(100, 1), (100, 5), (500, 5)]),
            ("squared, correlation 0.8", Model(correlation=0.8), 0.28, [(500, 1)]),
            ("squared, unequal noise", Model(noise="unequal"), 0.24, [(100, 1), (100, 5)]),
            (
                "squared, mildly unequal noise",
                Model(noise="mildly unequal"),
                0.18,
                [(100, 1), (100, 5)],
            ),
            ("huber", Model("huber"), 0.15, [(100, 5)]),
            ("logistic", Model("logistic"), 0.34, [(100, 1), (100, 5), (500, 5)]),
            ("poisson", Model("poisson"), 0.13, [(100, 1), (500, 5)]),
            ("quantile 0.5", Model("quantile", level=0.5), 0.18, [(100, 1)]),
            ("squared, 40 clusters", CLUSTERS, 0.3, [(500, 1), (500, 5)]),
            ("squared, AR(0.9)", SERIES, 0.5, [(500, 1), (500, 5)]),
        ]:
            for rows, tested in shapes:
                trial = partial(run_coefficient_trial, model, rows, tested)
                size = effect * math.sqrt(500 / rows) * (1.15 if tested > 1 else 0.9)
                yield [name, rows, tested, *measure_rejections(trial, size, name, rows, tested)]
        for effect in (0.28, -0.28):
            cells = measure_rejections(partial(run_equation_trial, 100), effect, "instruments")
            yield [f"instrumental variables, slope {effect:+g}", 100, 1, *cells]
        for name in ("normal", "exponential"):
            cells = measure_rejections(partial(run_mean_trial, name != "normal"), 0.08, name)
            yield [f"mean, {name} columns", 500, 5, *cells]

    print_table(["test", "n", "tested", *HEADER], iter_rows())


def run_fairness_trial(
    sizes: tuple[int, ...], threshold: float | None, strata_count: int, effect: float, rng: Any
) -> tuple[float, float]:
    """Scores are skewed probabilities, whose log-odds rise by `effect` in the first group.

    The usual test is the χ² test: Pearson's for decisions, and Wald's for means.
    """
    codes = np.tile(np.repeat(np.arange(len(sizes)), sizes), strata_count)
    values = special.expit(rng.standard_normal(len(codes)) - 1 + effect * (codes == 0))
    values = values if threshold is None else 1.0 * (values >= threshold)
    blocks = np.split(np.arange(len(codes)), strata_count)
    strata = [np.split(rows, np.cumsum(sizes)[:-1]) for rows in blocks]
    scheme = SamplingScheme(np.full(len(codes), 1 / len(codes)))
    statistic, null = run_parity_test(values, strata, scheme, rng)
    usual = 0.0
    for rows, groups in zip(blocks, strata, strict=True):
        means = np.array([values[group].mean() for group in groups])
        variances = values[rows].var() if threshold else [values[g].var(ddof=1) for g in groups]
        weights = np.divide(sizes, variances)
        usual += weights @ (means - np.average(means, weights=weights)) ** 2
    return null.compute_tail(statistic), stats.chi2.sf(usual, strata_count * (len(sizes) - 1))


def print_fairness_tests() -> None:
    def iter_rows() -> Iterator[list[Any]]:
        for sizes, strata_count, effect in [
            ((2, 100), 1, 2.0),
            ((10, 100), 1, 1.0),
            ((25, 475), 1, 0.6),
            ((25, 475), 1, -0.6),
            ((100, 1900), 1, -0.3),
            ((25, 75, 150, 250), 1, 0.7),
            ((25, 475), 2, 0.5),
        ]:
            for threshold in (None, 0.5):
                trial = partial(run_fairness_trial, sizes, threshold, strata_count)
                size = effect * (1.3 if threshold else 1.0)
                groups = " + ".join(map(str, sizes)) + (
                    " in each class" if strata_count > 1 else ""
                )
                cells = measure_rejections(trial, size, sizes, threshold, strata_count)
                yield [groups, "decisions" if threshold else "means", f"{size:+.2g}", *cells]

    print_table(["group sizes", "compares", "effect", *HEADER], iter_rows())


def print_stored_model_tests() -> None:
    """A model is fitted to 200 rows of 3 features, and tested on new rows of the same kind."""

    def measure_level(ambiguity: Any, row_count: int) -> str:
        model, rng, rejections = Model(), make_rng(ambiguity, row_count), []
        for _ in range(REPEAT_COUNT):
            old, new = (model.draw_sample(model.get_slopes(3), n, rng) for n in (200, row_count))
            spec = {"task": "fit", "loss": "squared", "ambiguity": ambiguity}
            task = {"type": "profile_test", "model": ambiset.run(spec, data=(old.x, old.y))}
            rejections.append(ambiset.run({"task": task}, data=(new.x, new.y)).values["reject"])
        return format_percent(rejections)

    ball = {"type": "wasserstein", "radius": 0.3}
    cells = [("plain", None, 200), ("radius 0.3", ball, 200)]
    rows = ([name, count, measure_level(ambiguity, count)] for name, ambiguity, count in cells)
    print_table(["fit", "new rows", "level"], rows)


PARTS = {
    "profile": print_profile_tests,
    "fairness": print_fairness_tests,
    "stored": print_stored_model_tests,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
