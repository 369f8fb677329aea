"""Fits whose units, radius or size are extreme."""

import os
import signal
import threading

import numpy as np
import pytest

import ambiset
from tests.plugins.fit.reference import Case, get_coefficients


def run_bounded_fit(case, unit=1.0):
    low, high = case.x.min(axis=0), case.x.max(axis=0)
    bounds = {name: [a, b] for name, a, b in zip(case.names, low, high, strict=True)}
    return ambiset.run(case.make_spec(bounds=bounds), data=case.data | {"y": unit * case.y})


@pytest.mark.parametrize("unit", [1e-4, 1e6])
@pytest.mark.parametrize("order", [1, 2])
def test_bounded_fit_is_equivariant_in_the_target(order, unit):
    case = Case("absolute", order, radius=1.0, rows=40)
    expected = run_bounded_fit(case).values["objective"]
    assert run_bounded_fit(case, unit).values["objective"] == pytest.approx(unit * expected)


def test_conic_solve_stops_for_an_interrupt(monkeypatch):
    import clarabel

    solvers, solver_class = [], clarabel.DefaultSolver

    def build_solver(*arguments):
        solvers.append(solver_class(*arguments))
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        return solvers[0]

    monkeypatch.setattr(clarabel, "DefaultSolver", build_solver)
    with pytest.raises(KeyboardInterrupt):
        run_bounded_fit(Case("absolute", radius=0.5, rows=400, width=15))
    assert "CallbackTerminated" in str(solvers[0].get_info().status)


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "logistic", "hinge"])
@pytest.mark.parametrize(("order", "norm"), [(2, 2), (2, "inf"), ("inf", 1)])
def test_radius_of_1e300_gives_the_intercept_only_fit(loss, order, norm):
    case = Case(loss, order, norm, radius=1e300)
    result = ambiset.run(case.make_spec(), data=case.data)
    spec = {key: case.make_spec()[key] for key in ("task", "data", "loss")}
    expected = ambiset.run(spec, data={"y": case.y, "w": case.mass})
    assert not get_coefficients(result)[:-1].any()
    assert result.values["objective"] == pytest.approx(expected.values["objective"])


def test_worst_case_beyond_the_range_of_floats_is_refused():
    case = Case("squared", label=1, radius=1e300)
    for spec in case.make_spec(), case.make_worst_case_spec(np.ones(4)):
        with pytest.raises(ambiset.SolveError, match=r"radius 1e\+300.*overflow"):
            ambiset.run(spec, data=case.data)


@pytest.mark.parametrize("loss", ["absolute", "quantile", "huber"])
def test_extreme_target_acts_like_any_other_outlier(loss):
    case = Case(loss, rows=50)
    fits = [
        ambiset.run(case.make_spec(), data=case.data | {"y": np.append(outlier, case.y[1:])})
        for outlier in (50.0, 1e15)
    ]
    assert get_coefficients(fits[1]) == pytest.approx(get_coefficients(fits[0]), abs=1e-3)


def test_wide_huber_fit_that_interpolates_matches_the_definition():
    case = Case("huber", radius=0.05, rows=12, width=70)
    result = ambiset.run(case.make_spec(), data=case.data)
    assert result.values["empirical_risk"] < 1e-8
    centered = case.x - case.x.mean(axis=0)
    min_norm = np.linalg.norm(np.linalg.lstsq(centered, case.y - case.y.mean())[0])
    assert result.values["objective"] == pytest.approx((0.05 * min_norm) ** 2 / 2, rel=1e-6)
