"""Which solver takes a plugin's problem, and the check that precedes every solve."""

from dataclasses import dataclass

import numpy as np
import pytest

import ambiset
from ambiset.problems.portfolio import PortfolioProblem
from ambiset.testing.assertions import build_registry

RETURNS = np.random.default_rng(0).normal(size=(50, 5)) * [0.002, 0.01, 0.01, 0.01, 0.01]


@dataclass(frozen=True)
class CappedProblem(PortfolioProblem):
    """Five assets of at most 20% each."""


class EqualWeights(ambiset.Solver):
    name = "equal_weights"
    solves = (CappedProblem,)

    def solve(self, problem, context, start=None):
        risk = problem.objective(holdings := np.full(5, 0.2))
        return ambiset.Solution(holdings, risk, risk)


class Capped(ambiset.Task):
    name = "capped"
    reads = frozenset({"cost", "ambiguity"})

    def pose(self, context):
        sample, ambiguity = context.sample, context.spec.ambiguity
        return CappedProblem(
            sample.x, sample.mass, None, sample.features, context.metric, ambiguity
        )

    def answer(self, problem, context):
        solution = context.solve(problem)
        return ambiset.Answer("Done.", {"holdings": solution.point}, solution)


@pytest.mark.parametrize("ambiguity", [None, {"type": "cvar", "tail": 0.5}])
def test_built_in_solvers_do_not_take_a_subclass_of_their_problem(ambiguity):
    spec = {"task": "capped", "ambiguity": ambiguity}
    result = ambiset.run(spec, RETURNS, registry=build_registry(Capped, EqualWeights))
    assert result.solver["name"] == "equal_weights" and max(result.values["holdings"]) == 0.2
    with pytest.raises(ambiset.SpecError, match="no solver takes this problem"):
        ambiset.run(spec, RETURNS, registry=build_registry(Capped()))


class UncheckedFit(ambiset.Task):
    """Calls neither `ambiguity.check` nor `ambiguity.settle`."""

    name = "unchecked_fit"
    reads = frozenset({"cost", "ambiguity", "loss", "data.target"})

    def answer(self, problem, context):
        design = ambiset.Design.of(context.sample, context.metric)
        fit = ambiset.FitProblem(design, context.spec.loss, context.spec.ambiguity)
        return ambiset.Answer("Done.", {"objective": context.solve(fit).objective})


@pytest.mark.parametrize(
    ("entries", "message_pattern"),
    [
        ({"radius": 0.1, "bounds": {"x0": [-9, 9]}}, r"ambiguity\.bounds.*not a convex problem"),
        ({"radius": "auto"}, r"must call `ambiguity\.settle`"),
    ],
)
def test_task_that_skips_check_or_settle_gets_a_message(entries, message_pattern):
    ball = {"type": "wasserstein", **entries}
    spec = {"task": "unchecked_fit", "loss": "squared", "ambiguity": ball}
    with pytest.raises(ambiset.AmbisetError, match=message_pattern):
        ambiset.run(spec, (RETURNS[:, :2], RETURNS[:, 2]), registry=build_registry(UncheckedFit()))


@pytest.mark.parametrize("radius", [10, "cross_validation"])
def test_ball_in_which_nothing_can_move_is_refused(radius):
    spec = {
        "task": "fit",
        "data": {"target": "demand", "features": []},
        "loss": {"type": "quantile", "level": 0.9},
        "ambiguity": {"type": "wasserstein", "radius": radius},
    }
    with pytest.raises(ambiset.SpecError, match=r"cost\.label"):
        ambiset.run(spec, {"demand": np.random.default_rng(0).gamma(4, 25, 20)})
