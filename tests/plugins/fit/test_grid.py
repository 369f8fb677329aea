"""Every loss × order × norm × label price is solved, or refused for a stated reason."""

import itertools

import numpy as np
import pytest

import ambiset
from tests.plugins.fit.reference import (
    INF,
    LINES,
    LOSSES,
    Case,
    compute_conjugate,
    get_coefficients,
)
from tests.plugins.inference.support import LogCosh

BUILT_IN = [loss for loss in LOSSES if loss not in ("log_cosh", "zero_one")]
CELLS = list(itertools.product([1, 1.5, 2, 3, INF], [1, 2, 3, INF], [INF, 0.5]))


def assert_optimal(case, result, **run):
    """The risk is as defined, and no β does better on the distribution that attains it."""
    beta, objective = get_coefficients(result), result.values["objective"]
    assert case.compute_risk(beta) == pytest.approx(objective, rel=1e-6)
    table = ambiset.run(case.make_worst_case_spec(beta), data=case.data, **run).tables[
        "distribution"
    ]
    assert case.compute_distance(table) <= case.radius * (1 + 1e-8)
    assert case.compute_table_risk(table, beta) == pytest.approx(objective, rel=1e-6)
    if case.loss in LINES or case.order == 1:
        return
    roles = {"target": "y", "weights": "mass", "features": case.names}
    plain = {"task": "fit", "loss": LOSSES[case.loss][0], "data": roles}
    refit = ambiset.run(plain, data=table, **run)
    assert refit.values["objective"] == pytest.approx(objective, rel=1e-6)
    assert get_coefficients(refit) == pytest.approx(beta, abs=2e-3)


@pytest.mark.parametrize("loss", BUILT_IN)
def test_fit_is_optimal_for_each_cost(loss):
    # Each loss takes every third cell, so that together they cover all of them.
    for order, norm, label in CELLS[BUILT_IN.index(loss) % 3 :: 3]:
        case = Case(loss, order, norm, label)
        if order == INF and label < INF:
            with pytest.raises(ambiset.SpecError, match="label price has no meaning at order inf"):
                ambiset.run(case.make_spec(), data=case.data)
        elif order < 2 and loss.startswith("squared"):
            with pytest.raises(ambiset.SpecError, match=r"worst case is infinite.*order 2 works"):
                ambiset.run(case.make_spec(), data=case.data)
        else:
            result = ambiset.run(case.make_spec(), data=case.data)
            assert result.guarantee == "exact"
            assert_optimal(case, result)
            if loss in LINES or order == 1:  # no refit proves these, so a conic program does
                conic = ambiset.run(case.make_spec() | {"solver": "cvxpy"}, data=case.data)
                assert result.values["objective"] == pytest.approx(
                    conic.values["objective"], rel=1e-6
                )


class Opaque(ambiset.ScaledCost):
    """An ℓq norm that does not say so."""

    name = "opaque"
    norm: float = 2

    def length(self, moves):
        return np.linalg.norm(moves, self.norm, axis=-1)

    def dual_norm(self, gradients):
        return np.linalg.norm(gradients, compute_conjugate(self.norm), axis=-1)

    def direction(self, gradients):
        moves = np.sign(gradients) * np.abs(gradients) ** (compute_conjugate(self.norm) - 1)
        return moves / np.maximum(self.length(moves), 1e-300)[..., None]


@pytest.fixture(scope="module")
def registry():
    registry = ambiset.Registry()
    built_in = [entry.component for entry in ambiset.load_registry().entries()]
    registry.add([c for c in built_in if c.name != "log_cosh"] + [LogCosh, Opaque], "tests")
    return registry


@pytest.mark.parametrize(("order", "norm"), list(itertools.product([1, 2, INF], [1, 2, 3, INF])))
def test_third_party_loss_needs_only_its_derivatives(order, norm, registry):
    case = Case("log_cosh", order, norm)
    result = ambiset.run(case.make_spec(), data=case.data, registry=registry)
    assert result.solver["name"] == "newton"
    assert_optimal(case, result, registry=registry)


@pytest.mark.parametrize(("loss", "order"), [("squared", 2), ("hinge", 1), ("logistic", 2)])
def test_third_party_cost_needs_only_its_dual_norm(loss, order, registry):
    case = Case(loss, order, 3, rows=40, width=6)
    spec = case.make_spec()
    expected = ambiset.run(spec, data=case.data).values["objective"]
    spec["cost"]["type"] = "opaque"
    result = ambiset.run(spec, data=case.data, registry=registry)
    assert result.values["objective"] == pytest.approx(expected, rel=1e-6)
