"""Do intervals and regions cover? `python -m benchmarks.studies.coverage [PART...]`"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, stats

import ambiset
from ambiset_plugins.equations.instrumental_variables import InstrumentalVariables
from ambiset_plugins.statistics.inference.empirical_risk_minimizer import (
    DegenerateError,
    minimize_fit,
)
from ambiset_plugins.statistics.inference.estimating_equations import solve_equation
from ambiset_plugins.statistics.inference.parameter_inference import (
    ParameterInference,
    infer_coefficients,
    infer_parameters,
)
from ambiset_plugins.statistics.inference.sampling import SamplingScheme
from benchmarks.markdown import print_table
from benchmarks.studies.simulation import (
    CLUSTERS,
    REPEAT_COUNT,
    SERIES,
    Model,
    draw_instrumented,
    format_percent,
    make_rng,
)

CONFIDENCE = 0.95
LOSSES = {
    "squared": Model(),
    "huber, noise of s.d. 100": Model("huber", "× 100"),
    "logistic": Model("logistic"),
    "poisson": Model("poisson"),
    "gamma": Model("gamma"),
    "quantile 0.5": Model("quantile", level=0.5),
}
INDEPENDENT = LOSSES | {
    "quantile 0.9": Model("quantile", level=0.9),
    "squared, t₃ noise": Model(noise="t₃"),
    "squared, unequal noise": Model(noise="unequal"),
    "instrumental variables": Model(),
}
CORRELATED = {name: replace(model, correlation=0.8) for name, model in LOSSES.items()} | {
    "quantile 0.9": Model("quantile", correlation=0.8, level=0.9)
}
DEPENDENT = {
    "squared, 40 clusters": CLUSTERS,
    "squared, 40 unequal clusters, 0.2": Model(dependence="unequal clusters", strength=0.2),
    "logistic, 40 clusters": replace(CLUSTERS, loss="logistic"),
    "instrumental variables, 40 clusters": CLUSTERS,
    "squared, AR(0.9)": SERIES,
    "squared, AR(0.6), unequal noise": replace(SERIES, strength=0.6, noise="unequal"),
    "instrumental variables, AR(0.9)": SERIES,
}


def measure_coverage(infer: Callable[[], ParameterInference], truth: Any) -> str:
    """Return the coverage of a slope's interval, the intercept's, the sup-t ones and the region."""
    outcomes = []
    for _ in range(REPEAT_COUNT):
        try:
            inference = infer()
        except ambiset.DataError, DegenerateError:
            continue
        estimate = inference.estimate
        is_covered = replace(estimate, values=estimate.values - truth).p_values >= 1 - CONFIDENCE
        simultaneous = is_covered[:-1].all()
        if not simultaneous:  # simultaneous intervals contain the marginal ones
            slopes = estimate.take(inference.slope_indices)
            low, high = slopes.compute_simultaneous_intervals(CONFIDENCE).T
            simultaneous = np.all((low <= truth[:-1]) & (truth[:-1] <= high))
        joint = inference.region.contains_point(truth[:-1])
        outcomes.append([is_covered[:-1].mean(), is_covered[-1], simultaneous, joint])
    if not outcomes:
        return "refused"
    refused = REPEAT_COUNT - len(outcomes)
    text = " / ".join(map(format_percent, np.transpose(outcomes)))
    return f"{text} ({refused} refused)" if refused else text


def measure_model(name: str, model: Model, row_count: int, feature_count: int) -> str:
    slopes, rng = model.get_slopes(feature_count), make_rng(name, row_count, feature_count)

    def infer_model() -> ParameterInference:
        sample = model.draw_sample(slopes, row_count, rng)
        problem, scheme = model.build_problem(sample), SamplingScheme.from_sample(sample)
        minimizer = minimize_fit(problem, scheme, model.context.solve)
        return infer_coefficients(problem, minimizer, CONFIDENCE, rng)

    def infer_instrumented() -> ParameterInference:
        sample = draw_instrumented(model, slopes, row_count, rng)
        equation = InstrumentalVariables(endogenous=["x0"], instruments=list(sample.features[-2:]))
        solution = solve_equation(equation, sample, model.context.spec.cost.metric(sample, "none"))
        return infer_parameters(solution, SamplingScheme.from_sample(sample), CONFIDENCE, rng)

    infer = infer_instrumented if name.startswith("instrumental") else infer_model
    return measure_coverage(infer, np.append(slopes, model.intercept))


def print_models(models: dict[str, Model], shapes: list[tuple[int, int]]) -> None:
    print_table(
        ["model", *(f"n = {row_count}, d = {count}" for row_count, count in shapes)],
        (
            [name, *(measure_model(name, model, *shape) for shape in shapes)]
            for name, model in models.items()
        ),
    )


def print_refused_quantile() -> None:
    """Pairs-bootstrap standard errors of the 0.9 quantile at n = 100 and d = 20, by a plain LP."""
    model, rng, outcomes = INDEPENDENT["quantile 0.9"], make_rng("refused quantile"), []
    truth = np.append(model.get_slopes(20), model.intercept)

    def fit_quantile(x: Any, y: Any) -> Any:
        program = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(21), bounds=(-0.1, 0.9))
        return -program.eqlin.marginals

    for _ in range(REPEAT_COUNT // 5):
        sample = model.draw_sample(truth[:-1], 100, rng)
        x, y = np.c_[sample.x, np.ones(100)], sample.y
        refits = [fit_quantile(x[rows], y[rows]) for rows in rng.integers(100, size=(40, 100))]
        errors = np.abs(fit_quantile(x, y) - truth) / np.std(refits, axis=0, ddof=1)
        is_covered = errors <= stats.t.ppf((1 + CONFIDENCE) / 2, 39)
        outcomes.append([is_covered[:-1].mean(), is_covered[-1]])
    cells = map(format_percent, np.transpose(outcomes))
    print_table(["method", "slope", "intercept"], [["pairs bootstrap", *cells]])


PARTS = {
    "independent": partial(print_models, INDEPENDENT, [(100, 2), (100, 10), (100, 20)]),
    "correlated": partial(print_models, CORRELATED, [(100, 5), (100, 20), (300, 20)]),
    "dependent": partial(print_models, DEPENDENT, [(500, 2), (500, 20)]),
    "refused": print_refused_quantile,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
