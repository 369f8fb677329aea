"""`validation` against scores that are computed by hand, and against leaks."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import ambiset
from tests.support import make_registry

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X @ [1.0, -2.0, 0.0] + RNG.standard_t(3, 120)
GROUPS = np.arange(120) // 30
TABLE = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y, "g": GROUPS}
BALL = {"type": "wasserstein", "radius": 0.2}
FIT = {"task": "fit", "loss": "squared", "data": {"target": "y", "id": "g"}, "ambiguity": BALL}
LAST_GROUP = {"type": "holdout", "where": {"g": 3}}


def select_rows(table, mask):
    return {name: np.asarray(column)[mask] for name, column in table.items()}


def test_a_holdout_equals_a_fit_and_a_prediction_by_hand():
    result = ambiset.run(FIT | {"validation": LAST_GROUP}, TABLE)
    is_held_out = GROUPS == 3
    model = ambiset.run(FIT, select_rows(TABLE, ~is_held_out)).values
    residuals = (Y - X @ list(model["coefficients"].values()) - model["intercept"])[is_held_out]
    ordinary = LinearRegression().fit(X[~is_held_out], Y[~is_held_out])
    baseline_losses = (Y - ordinary.predict(X))[is_held_out] ** 2
    differences = residuals**2 - baseline_losses
    expected = {
        "mean_loss": np.mean(residuals**2),
        "mae": np.abs(residuals).mean(),
        "baseline_mean_loss": baseline_losses.mean(),
        "difference": differences.mean(),
        "standard_error": differences.std(ddof=1) / np.sqrt(30),
        "rows_scored": 30,
    }
    assert {key: result.values["validation"][key] for key in expected} == pytest.approx(expected)
    assert result.tables["held_out"]["row"].to_list() == list(range(91, 121))
    assert result.values["coefficients"] == ambiset.run(FIT, TABLE).values["coefficients"]
    assert result.guarantee == "exact"


def test_groups_match_scikit_learn_and_are_the_units_of_the_standard_error():
    result = ambiset.run(FIT | {"validation": {"type": "leave_group_out", "column": "g"}}, TABLE)
    predictions = cross_val_predict(LinearRegression(), X, Y, groups=GROUPS, cv=LeaveOneGroupOut())
    assert result.tables["held_out"]["baseline_loss"].to_numpy() == pytest.approx(
        (Y - predictions) ** 2
    )
    splits = result.tables["splits"]
    assert splits["split"].to_list() == ["0", "1", "2", "3"]
    differences = splits["mean_loss"] - splits["baseline_mean_loss"]
    assert result.values["validation"]["standard_error"] == pytest.approx(differences.std() / 2)


def test_a_classifier_has_pooled_metrics():
    spec = FIT | {"loss": "logistic", "validation": "k_fold"}
    result = ambiset.run(spec, TABLE | {"y": np.where(Y > 0, "yes", "no")})
    rows, scores = result.tables["held_out"].sort("row"), result.values["validation"]
    assert scores["auc"] == pytest.approx(roc_auc_score(Y > 0, rows["probability"]))
    assert scores["accuracy"] == pytest.approx(
        np.mean((rows["prediction"].to_numpy() == "yes") == (Y > 0))
    )
    assert result.guarantee == "estimate"


@pytest.mark.parametrize(
    "validation",
    [LAST_GROUP, {"type": "k_fold", "folds": 2}, {"type": "rolling", "window": 80, "step": 20}],
    ids=lambda validation: validation["type"],
)
@pytest.mark.parametrize(
    "entries",
    [
        {"loss": "huber", "ambiguity": "wasserstein"},
        {"transforms": ["spline", "rare_levels", {"type": "kernel"}]},
        {"ambiguity": {"type": "wasserstein", "radius": "cross_validation"}},
        {"ambiguity": {"type": "trimming", "level": "auto"}},
    ],
    ids=["threshold and radius", "transforms", "cross-validated radius", "level"],
)
def test_held_out_rows_cannot_change_what_their_split_fitted(entries, validation):
    spec = FIT | entries | {"validation": validation}
    spec["data"] = spec["data"] | {"missing": "impute"}
    table = TABLE | {"a": np.where(np.arange(120) % 7, X[:, 0], np.nan), "k": ["p", "q"] * 60}
    before = ambiset.run(spec, table)
    in_split = pl.col("split") == before.tables["splits"]["split"][0]
    is_held_out = np.isin(np.arange(1, 121), before.tables["held_out"].filter(in_split)["row"])
    replacements = {"a": 1e3 * X[:, 1], "b": np.nan, "y": 500 - Y, "k": "unseen"}
    changed = {
        name: np.where(is_held_out, cells, table[name]) for name, cells in replacements.items()
    }
    after = ambiset.run(spec, table | changed)
    fitted = [result.tables["split_values"].filter(in_split) for result in (before, after)]
    assert fitted[0].height > 5 and fitted[0].equals(fitted[1])
    assert after.tables["splits"]["mean_loss"][0] > 10 * before.tables["splits"]["mean_loss"][0]


def test_the_metrics_of_a_transformed_target_are_in_its_units():
    spec = FIT | {"transforms": {"type": "log", "columns": ["y"]}, "validation": LAST_GROUP}
    result = ambiset.run(spec, TABLE | {"y": np.exp(Y / 4)})
    errors = result.tables["held_out"]["prediction"].to_numpy() - np.exp(Y / 4)[GROUPS == 3]
    assert result.values["validation"]["mae"] == pytest.approx(np.abs(errors).mean())
    assert np.median(np.abs(errors)) < 0.5


def test_weights_and_counts_weigh_the_scores():
    counts = 1 + np.arange(120) % 3
    repeated = select_rows(TABLE, np.repeat(np.arange(120), counts))
    spec = FIT | {"validation": LAST_GROUP}
    expected = ambiset.run(spec, repeated).values["validation"]
    for role, keys in ("counts", ["mean_loss", "mae", "standard_error"]), ("weights", ["mae"]):
        weighted = spec | {"data": spec["data"] | {role: "n"}}
        actual = ambiset.run(weighted, TABLE | {"n": counts}).values["validation"]
        assert [actual[key] for key in keys] == pytest.approx([expected[key] for key in keys], 1e-5)


def test_scores_reach_require_and_a_sweeps_summary():
    spec = FIT | {"validation": LAST_GROUP, "require": {"validation.r2": {"min": 0.3}}}
    result = ambiset.run(spec | {"sweep": {"ambiguity.radius": [0, 5]}}, TABLE)
    summary = result.summary
    assert summary["exit_status"].to_list() == [0, 5]
    assert summary["validation.mean_loss"][0] == pytest.approx(
        summary["validation.baseline_mean_loss"][1]
    )
    assert "validation.mean_loss" in str(result)


def test_a_baseline_without_a_solution_is_a_note():
    spec = FIT | {"loss": "logistic", "validation": LAST_GROUP}
    result = ambiset.run(spec, TABLE | {"y": X[:, 0] > 0})
    assert result.values["validation"]["accuracy"] > 0.9
    assert result.values["validation"]["baseline_mean_loss"] is None
    assert "There is no baseline" in result.notes[-1]


def test_an_error_in_a_split_names_it():
    spec = FIT | {"loss": "logistic", "validation": LAST_GROUP}
    with pytest.raises(ambiset.DataError, match=r"^validation, split 'holdout'"):
        ambiset.run(spec, TABLE | {"y": (GROUPS == 3) & (Y > 0)})


def test_a_task_that_chooses_nothing_refuses_validation():
    spec = {"task": "confidence_region", "loss": "squared", "validation": "k_fold"}
    with pytest.raises(
        ambiset.SpecError, match="validation: the task 'confidence_region' does not"
    ):
        ambiset.run(spec, (X, Y))


@dataclass(frozen=True)
class LocationProblem(ambiset.StochasticProblem):
    sample: ambiset.WeightedSample
    ambiguity: ambiset.Ambiguity | None = None

    def compute_losses(self, point):
        return (self.sample.x[:, 0] - point[0]) ** 2


class MeanSolver(ambiset.Solver):
    name = "mean"
    solves = (LocationProblem,)

    def solve(self, problem, context, start=None):
        point = problem.sample.mass @ problem.sample.x
        return ambiset.Solution(point, problem.objective(point), problem.objective(point))


class Locate(ambiset.Task):
    name = "locate"
    reads = frozenset({"ambiguity"})

    def pose(self, context):
        sample = ambiset.WeightedSample(context.sample.x, context.sample.mass)
        return LocationProblem(sample).over(context.spec.ambiguity)

    def answer(self, problem, context):
        return ambiset.Answer("Located.", {}, context.solve(problem))


class FitWithoutHooks(Locate):
    name = "fit_without_hooks"
    reads = frozenset({"ambiguity", "cost", "loss", "data.target"})

    def pose(self, context):
        design = ambiset.Design.of(context.sample, context.metric, True, False, context.spec.loss)
        return ambiset.FitProblem(design, context.spec.loss).over(context.spec.ambiguity)


def test_a_plugins_task_is_validated_without_any_hook():
    registry = make_registry(Locate, MeanSolver, FitWithoutHooks)
    spec = {"task": "locate", "validation": {"type": "k_fold", "folds": 120}}
    result = ambiset.run(spec, {"y": Y}, registry=registry)
    assert result.values["validation"]["mean_loss"] == pytest.approx(Y.var() * (120 / 119) ** 2)
    plugin, built_in = (
        ambiset.run(FIT | {"task": task, "validation": LAST_GROUP}, TABLE, registry=registry)
        for task in ("fit_without_hooks", "fit")
    )
    assert plugin.values["validation"]["mean_loss"] == pytest.approx(
        built_in.values["validation"]["mean_loss"]
    )
