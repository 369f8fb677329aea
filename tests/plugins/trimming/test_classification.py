import math
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize

import ambiset


def fit_classifier(x, y, loss, task="fit", solver="auto", **trimming):
    ambiguity = {"type": "trimming", **trimming} if trimming else None
    return ambiset.run(
        {"task": task, "loss": loss, "ambiguity": ambiguity, "solver": solver}, (x, y)
    )


def compute_scores(result, x):
    return x @ list(result.values["coefficients"].values()) + result.values["intercept"]


def draw_two_classes(rows, seed, gap=2.0, positive_fraction=0.5):
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(rows) < positive_fraction * rows, 1, -1)
    return rng.normal(size=(rows, 2)) + np.outer(y, [gap / 2, 0]), y


def iter_error_masks(x, y):
    """In the plane, some optimal line is a perturbation of one through two of the points."""
    for i, j in combinations(range(len(y)), 2):
        side = (x - x[i]) @ [x[j, 1] - x[i, 1], x[i, 0] - x[j, 0]]
        for sign in (1, -1):
            is_error = sign * side * y < 0
            is_error[[i, j]] = False
            yield is_error


@pytest.mark.parametrize("seed", range(8))
def test_the_fewest_errors_match_brute_force(seed):
    x, y = draw_two_classes(30, seed, gap=1.5)
    expected = min(is_error.mean() for is_error in iter_error_masks(x, y))
    exact, searched = (
        fit_classifier(x, y, "zero_one"),
        fit_classifier(x, y, "zero_one", solver="local_search"),
    )
    assert (exact.solver["name"], exact.guarantee, searched.guarantee) == (
        "highs",
        "exact",
        "local",
    )
    for result in (exact, searched):
        assert result.values["objective"] == pytest.approx(expected)
        assert np.mean(y * compute_scores(result, x) <= 0) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("per_class", [True, False])
def test_the_fewest_trimmed_errors_match_brute_force(seed, per_class):
    x, y = draw_two_classes(24, seed, gap=0.8, positive_fraction=0.3)
    groups = [y > 0, y < 0] if per_class else [y != 0]
    expected = min(
        sum(max(is_error[g].sum() - 0.1 * g.sum(), 0) for g in groups)
        for is_error in iter_error_masks(x, y)
    )
    result = fit_classifier(x, y, "zero_one", level=0.1, per_class=per_class)
    assert result.values["objective"] == pytest.approx(expected / 24 / 0.9)


def test_local_search_ignores_outliers_that_bias_a_hinge_fit():
    x, y = draw_two_classes(2000, 0, gap=6)
    x[:150, 0] -= 40
    assert fit_classifier(x, y, "zero_one").values["objective"] < 0.08
    assert np.mean(y * compute_scores(fit_classifier(x, y, "hinge"), x) <= 0) > 0.2


def test_a_trimmed_logistic_fit_matches_brute_force():
    x, y = draw_two_classes(10, 1, gap=1)
    scale = 1.4826 * np.median(np.abs(x - np.median(x, axis=0)), axis=0)

    def solve_subset(rows):
        def compute_objective(b):
            return np.logaddexp(0, -y[rows] * (x[rows] @ b[:2] + b[2])).mean() + 0.01 * np.sum(
                (scale * b[:2]) ** 2
            )

        return minimize(compute_objective, np.zeros(3), tol=1e-10).fun

    best = min(
        solve_subset(np.delete(np.arange(10), [i, j])) for i in range(5) for j in range(5, 10)
    )
    for solver in ("auto", "concentration"):
        result = fit_classifier(x, y, "logistic", solver=solver, level=0.2)
        assert result.values["objective"] == pytest.approx(best, rel=2e-6)
    assert result.spec["task"]["penalty"]["l2"] == 0.01


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "zero_one"])
def test_a_rare_class_is_trimmed_by_the_level_only(loss):
    x, y = draw_two_classes(400, 2, gap=4, positive_fraction=0.05)
    result = fit_classifier(x, y, loss, level=0.1)
    kept = result.tables["rows"]["kept"].to_numpy()
    assert (kept[y > 0].mean(), kept[y < 0].mean()) == pytest.approx((0.9, 0.9))
    assert np.mean(compute_scores(result, x[y > 0]) > 0) >= 0.8


def test_auto_trims_mislabelled_leverage_outliers():
    x, y = draw_two_classes(300, 3, gap=3)
    x[:24] += [-15, 8]
    test_x, test_y = draw_two_classes(4000, 4, gap=3)
    result = fit_classifier(x, y, "logistic", level="auto")
    assert set(range(1, 25)) <= set(result.values["trimmed_rows"])
    errors = [
        np.mean(test_y * compute_scores(r, test_x) <= 0)
        for r in (result, fit_classifier(x, y, "logistic"))
    ]
    assert errors[0] < 0.09 < 0.12 < errors[1]


def test_penalised_picks_the_set_with_the_least_bound(tmp_path):
    x, y = draw_two_classes(200, 5, gap=4)
    x = np.column_stack([x, np.random.default_rng(0).normal(size=200)])
    task = {"type": "fit", "feature_sets": [["x1"], ["x0"], ["x0", "x1", "x2"]]}
    result = fit_classifier(x, y, "zero_one", task, level="penalised")
    error = min(np.mean((x[:, 0] >= threshold) != (y > 0)) for threshold in x[:, 0])
    bound = (
        error + math.sqrt(math.log(600) / 400) + math.sqrt((2 * math.log(201) + math.log(2)) / 200)
    )
    assert list(result.values["coefficients"]) == result.values["feature_set"] == ["x0"]
    assert (result.values["level"], result.values["objective"]) == pytest.approx((error, 0))
    assert result.values["feature_sets"][1]["bound"] == pytest.approx(bound)
    result.save(tmp_path)
    predicted = ambiset.run(
        {"task": {"type": "predict", "model": tmp_path}}, {"x0": x[:, 0], "y": y}
    )
    assert predicted.values["accuracy"] == pytest.approx(1 - error)


def test_the_worst_case_error_rate_can_be_fitted():
    x, y = draw_two_classes(80, 6, gap=3)
    spec = {
        "task": "fit",
        "cost": {"order": 1},
        "ambiguity": {"type": "wasserstein", "radius": 0.05},
    }
    direct, hinge = (
        ambiset.run(spec | {"loss": loss}, (x, y)).values for loss in ("zero_one", "hinge")
    )
    task = {
        "type": "worst_case",
        "coefficients": hinge["coefficients"],
        "intercept": hinge["intercept"],
    }
    hinge_worst_case = ambiset.run(spec | {"task": task, "loss": "zero_one"}, (x, y)).values[
        "worst_case"
    ]
    assert direct["empirical_risk"] < direct["objective"] <= hinge_worst_case + 1e-9


@pytest.mark.parametrize(
    ("task", "loss", "trimming", "message"),
    [
        ({"type": "fit", "feature_sets": [["x0"]]}, "hinge", {"level": 0.1}, "penalised"),
        ({"type": "fit", "penalty": {"l1": 1}}, "zero_one", {}, "penalty"),
        ("fit", "squared", {"level": "penalised"}, "classifiers"),
        ("fit", "squared", {"level": 0.1, "reference_level": 0.1}, "no reference"),
    ],
)
def test_options_that_would_be_ignored_are_refused(task, loss, trimming, message):
    with pytest.raises(ambiset.SpecError, match=message):
        fit_classifier(*draw_two_classes(20, 0), loss, task, **trimming)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cell", [999_999_999, -999_999_999])
def test_one_huge_cell_does_not_hide_a_separator(seed, cell):
    x = np.random.default_rng(seed).normal(size=(30, 2))
    x[0, 0] = cell
    y = np.where(x[:, 0] > 0.1, 1, -1)
    result = fit_classifier(x, y, "zero_one")
    assert (result.values["objective"], result.guarantee) == (0, "exact")
    assert (y * compute_scores(result, x) > 0).all()


@pytest.mark.parametrize("gap", [1e-7, 1e-10])
@pytest.mark.parametrize("flipped_count", [0, 2])
def test_a_narrow_margin_is_found(gap, flipped_count):
    rng = np.random.default_rng(0)
    y = np.repeat([1, -1], 15)
    along = rng.normal(size=30)
    x = np.column_stack([along, 0.7 * along + y * gap / 2])
    x[:flipped_count] += [0, -1]
    expected = min(is_error.mean() for is_error in iter_error_masks(x, y)) if flipped_count else 0
    result = fit_classifier(x, y, "zero_one")
    assert result.values["objective"] == pytest.approx(expected)
    assert np.mean(y * compute_scores(result, x) <= 0) == pytest.approx(expected)


def test_exact_fits_can_run_in_two_threads():
    samples = [draw_two_classes(40, seed, gap=1) for seed in range(4)]

    def count_errors(sample):
        return fit_classifier(*sample, "zero_one").values["objective"]

    with ThreadPoolExecutor(2) as executor:
        actual = list(executor.map(count_errors, samples))
    expected = [
        min(is_error.mean() for is_error in iter_error_masks(*sample)) for sample in samples
    ]
    assert actual == pytest.approx(expected)


def draw_logistic_sample(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 5))
    log_odds = x @ [1.5, -1, 0.5, 0, 1]
    return x, (log_odds > rng.logistic(size=row_count)).astype(int), log_odds


def test_auto_does_not_trim_clean_classes():
    results = [
        fit_classifier(*draw_logistic_sample(400, seed)[:2], "logistic", level="auto")
        for seed in range(5)
    ]
    assert [result.values["level"] for result in results] == [0] * 5


@pytest.mark.parametrize("then", [None, "wasserstein"])
def test_trimmed_probabilities_are_calibrated(then, tmp_path):
    x, y, log_odds = draw_logistic_sample(1000, 0)
    fit_classifier(x, y, "logistic", level=0.1, then=then).save(tmp_path)
    result = ambiset.run({"task": {"type": "predict", "model": tmp_path}}, x)
    probabilities = result.tables["predictions"]["probability"].to_numpy()
    slope = np.polyfit(log_odds, np.log(probabilities / (1 - probabilities)), 1)[0]
    assert slope == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("level", "expected_level"), [("auto", 0), (0.1, 0.1)])
def test_three_classes_are_each_trimmed_by_the_level(level, expected_level):
    y = np.arange(90) % 3
    x = np.random.default_rng(0).normal(size=(90, 2)) + 3 * np.eye(3)[y, :2]
    kept = fit_classifier(x, y, "multinomial", level=level).tables["rows"]["kept"].to_numpy()
    assert np.bincount(y, kept) == pytest.approx([30 * (1 - expected_level)] * 3)
