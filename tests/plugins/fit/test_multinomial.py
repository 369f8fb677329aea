"""Multinomial fits against CVXPY, scikit-learn, the logistic loss and a direct maximisation."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp, softmax
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import ambiset
from tests.plugins.fit.reference import get_coefficients


def make_classes(row_count=60, class_count=3, signal=1.0, feature_count=3):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(row_count, feature_count))
    scores = signal * x @ rng.normal(size=(feature_count, class_count))
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def run_fit(x, y, radius=None, loss="multinomial", task=None, ambiguity=None, **cost):
    spec = {
        "task": {"type": "fit", **(task or {})},
        "loss": loss,
        "cost": {"scale": "none", **cost},
    }
    if radius is not None:
        ambiguity = {"type": "wasserstein", "radius": radius}
    return ambiset.run(spec | {"ambiguity": ambiguity}, (x, y))


def get_model(result):
    slopes = [list(row.values()) for row in result.values["coefficients"].values()]
    return np.array(slopes), np.array(list(result.values["intercept"].values()))


def build_losses(x, y):
    slopes, intercepts = cp.Variable((y.max() + 1, x.shape[1])), cp.Variable(y.max() + 1)
    scores = x @ slopes.T + cp.outer(np.ones(len(y)), intercepts)
    own_scores = cp.sum(cp.multiply(np.eye(y.max() + 1)[y], scores), axis=1)
    return slopes, cp.log_sum_exp(scores, axis=1) - own_scores


def solve_reference(objective):
    return cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_rel=1e-9, tol_gap_abs=1e-9)


@pytest.mark.parametrize("row_count", [60, 20_000])
def test_plain_fit_matches_scikit_learn(row_count):
    x, y = make_classes(row_count, class_count=4, feature_count=6, signal=0.4)
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, y)
    slopes, intercepts = get_model(run_fit(x, y))
    assert slopes == pytest.approx(expected.coef_, abs=1e-6)
    assert intercepts == pytest.approx(expected.intercept_, abs=1e-6)


@pytest.mark.parametrize(("norm", "dual_norm"), [(2, 2), ("inf", 1), (1, "inf"), (3, 1.5)])
@pytest.mark.parametrize("radius", [0.02, 0.2])
def test_order_1_matches_cvxpy(norm, dual_norm, radius):
    x, y = make_classes(class_count=4)
    slopes, losses = build_losses(x, y)
    pairs = itertools.combinations(range(4), 2)
    largest = cp.maximum(*(cp.norm(slopes[k] - slopes[j], dual_norm) for k, j in pairs))
    expected = solve_reference(cp.mean(losses) + radius * largest)
    result = run_fit(x, y, radius, order=1, norm=norm)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


def test_penalties_match_cvxpy_with_exact_zeros():
    x, y = make_classes()
    slopes, losses = build_losses(x, y)
    penalty = 0.05 * cp.sum(cp.abs(slopes)) + 0.02 * cp.sum_squares(slopes)
    expected = solve_reference(cp.mean(losses) + penalty)
    result = run_fit(x, y, task={"penalty": {"l1": 0.05, "l2": 0.02}})
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
    assert ((get_model(result)[0] == 0) == (np.abs(slopes.value) < 1e-6)).all()


def test_reweighting_set_matches_cvxpy():
    x, y = make_classes(signal=2)
    expected = solve_reference(cp.sum_largest(build_losses(x, y)[1], 45) / 45)
    result = run_fit(x, y, ambiguity={"type": "cvar", "tail": 0.75})
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("signal", [1, 30])
@pytest.mark.parametrize(("order", "radius"), [(1, 0.05), (2, 0.02), (2, 0.3)])
def test_two_classes_reproduce_logistic(order, radius, signal):
    x, y = make_classes(class_count=2, signal=signal)
    expected = run_fit(x, y, radius, "logistic", order=order)
    result = run_fit(x, y, radius, order=order)
    assert result.values["objective"] == pytest.approx(expected.values["objective"], rel=1e-6)
    slopes, intercepts = get_model(result)
    difference = np.append(slopes[1] - slopes[0], intercepts[1] - intercepts[0])
    assert difference == pytest.approx(get_coefficients(expected), rel=1e-3, abs=1e-3)


def compute_worst_risk(x, y, slopes, intercepts, radius):
    """Maximise each row's move on a grid in the plane and then by BFGS, for each multiplier."""
    axis = np.linspace(-3, 3, 25)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

    def compute_gains(moves, multiplier):
        scores = (x + moves) @ slopes.T + intercepts
        losses = logsumexp(scores, axis=-1) - scores[..., np.arange(len(y)), y]
        gradients = softmax(scores, axis=-1) @ slopes - slopes[y] - 2 * multiplier * moves
        return losses - multiplier * (moves**2).sum(axis=-1), gradients

    def compute_bound(multiplier):
        def negate_gains(flat):
            gains, gradients = compute_gains(flat.reshape(-1, 2), multiplier)
            return -gains.sum(), -gradients.ravel()

        gains = compute_gains(grid[:, None], multiplier)[0]
        # A row on a kink has two distant maxima, so refine a near start and a far start.
        is_near = (np.linalg.norm(grid, axis=1) < 0.3)[:, None]
        starts = (grid[np.where(m, gains, -np.inf).argmax(axis=0)] for m in (is_near, ~is_near))
        moves = (minimize(negate_gains, s.ravel(), jac=True, tol=1e-9).x for s in starts)
        best = np.max([compute_gains(m.reshape(-1, 2), multiplier)[0] for m in moves], axis=0)
        return multiplier * radius**2 + best.mean()

    return minimize_scalar(compute_bound, bounds=(0.3, 30), options={"xatol": 1e-4}).fun


@pytest.mark.parametrize(("signal", "radius"), [(20, 0.2)])
def test_order_2_is_optimal_under_a_direct_maximisation(signal, radius):
    x, y = make_classes(15, signal=signal, feature_count=2)
    result = run_fit(x, y, radius)
    objective, (slopes, intercepts) = result.values["objective"], get_model(result)
    assert compute_worst_risk(x, y, slopes, intercepts, radius) == pytest.approx(
        objective, rel=1e-5
    )
    for factor in 0.97, 1.03:
        assert compute_worst_risk(x, y, factor * slopes, intercepts, radius) > objective


@pytest.mark.parametrize("order", [1, 2])
def test_large_radius_gives_the_class_frequencies(order):
    x, y = make_classes()
    slopes, intercepts = get_model(run_fit(x, y, 50, order=order))
    assert not slopes.any()
    assert softmax(intercepts) == pytest.approx(np.bincount(y) / len(y), abs=1e-6)


def test_separable_classes_need_a_radius():
    x, y = load_iris(return_X_y=True)
    with pytest.raises(ambiset.UnboundedError, match=r"separable.*radius"):
        run_fit(x, y)
    assert run_fit(x, y, "auto", order=1, scale="auto").values["empirical_risk"] < 0.1


def test_trimming_discards_wrong_labels():
    x, y = load_iris(return_X_y=True)
    y[:3], y[-3:] = 2, 0
    result = run_fit(x, y, ambiguity={"type": "trimming", "level": 0.08}, scale="auto")
    assert {1, 2, 3, 148, 149, 150} <= set(result.values["trimmed_rows"])


def test_stored_model_predicts_probabilities_and_labels(tmp_path):
    x, y = make_classes()
    labels = np.array(["low", "mid", "top"])
    fit = ambiset.run({"task": "fit", "loss": "multinomial"}, (x, labels[y]), out=tmp_path)
    assert list(fit.values["coefficients"]) == list(fit.values["intercept"]) == list(labels)
    slopes, intercepts = get_model(fit)
    expected = softmax(x @ slopes.T + intercepts, axis=1)
    spec = {"task": {"type": "predict", "model": tmp_path}}
    result = ambiset.run(spec, (x, labels[y]), out=tmp_path / "scored")
    table = result.tables["predictions"]
    np.testing.assert_allclose(table[[f"probability={label}" for label in labels]], expected)
    assert table["prediction"].to_list() == list(labels[expected.argmax(axis=1)])
    assert result.values["mean_loss"] == pytest.approx(metrics.log_loss(y, expected))
    assert result.values["constant"]["accuracy"] == pytest.approx(np.bincount(y).max() / len(y))


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"order": "inf"}, "order 1 with any `norm`, or order 2 with norm 2"),
        ({"norm": 1}, "order 1 with any `norm`, or order 2 with norm 2"),
        ({"label": 1}, "cannot flip classes"),
    ],
)
def test_unsupported_cost_is_refused(cost, message):
    with pytest.raises(ambiset.SpecError, match=message):
        run_fit(*make_classes(), 0.1, **cost)


@pytest.mark.parametrize(
    ("signal", "radius", "expected"), [(1, 0.05, "exact"), (100, 0.02, "local")]
)
def test_fit_is_exact_only_where_each_rows_maximisation_is_concave(signal, radius, expected):
    assert run_fit(*make_classes(signal=signal), radius).guarantee == expected


@pytest.mark.parametrize("radius", [0.0415, 0.0125])
def test_nearly_separable_classes_are_solved_from_a_cold_start(radius):
    x, y = load_iris(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    objectives = [run_fit(x, y, each).values["objective"] for each in (radius, 1.001 * radius)]
    assert objectives[0] < objectives[1] < 1.002 * objectives[0]
