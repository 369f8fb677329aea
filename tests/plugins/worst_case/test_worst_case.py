import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import ambiset
from tests.plugins.fit.reference import INF, Case

BETA = np.array([1.0, -0.5, 0.2, 0.1])


def solve_support_program(losses, costs, mass, budget):
    """The whole LP, with a variable for every pair."""
    row_count, point_count = costs.shape
    bounds = [(0, None if np.isfinite(c) else 0) for c in costs.ravel()]
    cost_row = np.where(np.isfinite(costs), costs, 0).reshape(1, -1)
    sums = np.kron(np.eye(row_count), np.ones(point_count))
    gains = np.broadcast_to(losses, costs.shape).ravel()
    return -linprog(-gains, cost_row, [budget], sums, mass, bounds).fun


@pytest.mark.parametrize("order", [1, 2, 3, INF])
@pytest.mark.parametrize("label", [INF, 0.1])
def test_the_error_rate_is_a_knapsack(order, label):
    case = Case("zero_one", order, 3, label if order < INF else INF, radius=0.3, rows=40)
    u = case.compute_argument(BETA)
    distances = np.maximum(u, 0) / case.compute_kappa(BETA)
    costs = np.where(distances <= 0.3, 0, INF) if order == INF else distances**order
    costs = np.column_stack([0 * u, np.minimum(costs, case.label)])
    expected = solve_support_program(
        np.column_stack([u <= 0, 1 + 0 * u]), costs, case.mass, 0.3**order
    )
    result = ambiset.run(case.make_worst_case_spec(BETA), data=case.data)
    table = result.tables["distribution"]
    assert result.values["worst_case"] == pytest.approx(expected, rel=1e-9)
    assert case.compute_table_risk(table, BETA) == pytest.approx(expected, rel=1e-9)
    assert case.compute_distance(table) <= 0.3 * (1 + 1e-9)
    assert len(table) <= 41


def test_bounds_keep_rows_from_the_boundary():
    task = {"type": "worst_case", "coefficients": {"a": 1, "b": 1}}
    ball = {"type": "wasserstein", "radius": 1, "bounds": {"a": [0, 9]}}
    spec = {"task": task, "loss": "zero_one", "data": {"target": "y"}, "cost": {"scale": "none"}}
    data = {"a": [1.0, 0.0], "b": [5.0, -99.0], "y": [1, 0]}
    # The first row moves by (−1, −5), not (−3, −3).
    assert ambiset.run(spec | {"ambiguity": ball}, data=data).values["worst_case"] == pytest.approx(
        1 / 26
    )


@pytest.mark.parametrize(("loss", "attained"), [("logistic", False), ("absolute", True)])
def test_order_one_may_only_approach_its_worst_case(loss, attained):
    case = Case(loss, 1)
    result = ambiset.run(case.make_worst_case_spec(BETA), data=case.data)
    expected = case.mass @ case.value(case.compute_argument(BETA)) + 0.15 * case.compute_kappa(BETA)
    assert result.values["attained"] is attained
    assert result.values["worst_case"] == pytest.approx(expected, rel=1e-12)
    assert case.compute_table_risk(result.tables["distribution"], BETA) == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize(("loss", "order"), [("squared", 2), ("hinge", 3), ("huber", INF)])
def test_sensitivity_is_the_slope_at_radius_zero(loss, order):
    case = Case(loss, order, radius=1e-6)
    values = ambiset.run(case.make_worst_case_spec(BETA), data=case.data).values
    slope = (values["worst_case"] - values["empirical_risk"]) / 1e-6
    assert values["sensitivity"] == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("order", [1, 2, INF])
@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize("radius", [0.05, 0.8, 30])
@pytest.mark.parametrize("solver", ["price_search", "highs"])
def test_losses_alone_give_the_finite_lp(order, unit, radius, solver):
    case = Case("squared", rows=30)
    losses, group = case.y**2, np.arange(30) % 2
    data = dict(zip(case.names, unit * case.x.T, strict=True))
    spec = {
        "task": {"type": "worst_case", "losses": "l"},
        "data": {"weights": "w"},
        "cost": {"order": order, "scale": "none", "fixed": ["g"]},
        "ambiguity": {"type": "wasserstein", "radius": radius * unit},
        "solver": solver,
    }
    result = ambiset.run(spec, data=data | {"l": unit * losses, "w": case.mass, "g": group})
    distances = np.where(group[:, None] == group, cdist(case.x, case.x), INF) / radius
    costs = np.where(distances <= 1, 0, INF) if order == INF else distances**order
    assert result.values["worst_case"] / unit == pytest.approx(
        solve_support_program(losses, costs, case.mass, 1), rel=1e-8
    )


@pytest.mark.parametrize("has_target", [False, True])
def test_a_support_takes_its_losses_from_the_model(tmp_path, has_target):
    case, other = Case("huber", label=0.5, radius=2.5), Case("huber", rows=25, seed=1)
    support = pl.DataFrame(other.data).drop("w", *([] if has_target else ["y"]))
    support.write_csv(tmp_path / "support.csv")
    spec = case.make_worst_case_spec(BETA)
    spec["task"]["support"] = str(tmp_path / "support.csv")
    y = other.y if has_target else case.y[:, None]
    costs = cdist(case.x, other.x) ** 2 + 0.5 * (y - case.y[:, None]) ** 2
    expected = solve_support_program(
        case.value(case.compute_argument(BETA, other.x, y)), costs, case.mass, 2.5**2
    )
    table = ambiset.run(spec, data=case.data).tables["distribution"]
    assert case.compute_table_risk(table, BETA) == pytest.approx(expected, rel=1e-8)
    assert case.compute_distance(table) <= 2.5 * (1 + 1e-9)
    spec["ambiguity"]["radius"] = 0.01
    with pytest.raises(ambiset.SolveError, match="takes a radius of"):
        ambiset.run(spec, data=case.data)


def test_trimming_gives_cvar_and_the_trimmed_mean():
    spec = {"task": {"type": "worst_case", "losses": "l"}}
    trimming = {"ambiguity": {"type": "trimming", "level": 0.1}}
    values = ambiset.run(spec | trimming, data={"l": np.arange(1.0, 8)}).values
    assert values["worst_case"] == pytest.approx((28 - 0.7 * 1) / 6.3)
    assert values["best_case"] == pytest.approx((28 - 0.7 * 7) / 6.3)


def test_a_ball_around_the_worst_trimming():
    case = Case("squared", rows=20)
    spec = case.make_worst_case_spec(BETA) | {"data": {"target": "y", "exclude": ["w"]}}
    spec["ambiguity"] = {"type": "trimming", "level": 0.25, "then": spec["ambiguity"]}
    squares = np.sort(case.compute_argument(BETA) ** 2)[5:]
    expected = (squares.mean() ** 0.5 + 0.15 * case.compute_kappa(BETA)) ** 2
    assert ambiset.run(spec, data=case.data).values["worst_case"] == pytest.approx(expected)


def test_the_error_rate_takes_the_automatic_radius_of_the_logistic_loss():
    def choose_radius(loss):
        case = Case(loss, rows=80)
        spec = case.make_worst_case_spec(np.array([1.0, -0.6, 0.0, 0.0]), radius="auto")
        return ambiset.run(spec, data=case.data).values["radius"]

    assert choose_radius("zero_one") == choose_radius("logistic") > 0
