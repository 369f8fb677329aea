"""A plugin's problem gets trimming and `level: auto` from its losses and its plain solver."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest

import ambiset
from tests.support import make_registry


@dataclass(frozen=True)
class LocationProblem(ambiset.StochasticProblem):
    sample: ambiset.WeightedSample
    ambiguity: ambiset.Ambiguity | None = None

    def compute_losses(self, point):
        return np.square(self.sample.x - point).sum(axis=1)


class MeanSolver(ambiset.Solver):
    """The weighted mean."""

    name = "sample_mean"
    solves = (LocationProblem,)

    def objections(self, problem):
        return ["needs the plain sample"] if problem.ambiguity else []

    def solve(self, problem, context, start=None):
        mean = problem.row_mass @ problem.sample.x
        return ambiset.Solution(mean, problem.empirical_risk(mean), problem.empirical_risk(mean))


class Location(ambiset.Task):
    """The point of least mean squared distance."""

    name = "location"
    reads = frozenset({"ambiguity"})

    def pose(self, context):
        sample = ambiset.WeightedSample(context.sample.x, context.sample.mass)
        return LocationProblem(sample, context.spec.ambiguity)

    def answer(self, problem, context):
        settled = problem.ambiguity.settle(problem, context)
        solution = context.solve(problem.over(settled.ambiguity), settled.start)
        values = {"point": solution.point, "objective": solution.objective}
        return ambiset.Answer("Done.", values | settled.values, solution)


class HalfLevel(ambiset.LevelRule):
    """Always one half."""

    name = "half"

    def choose(self, problem, context):
        return ambiset.Level(0.5, "one half")


def estimate_location(x, level, solver="auto"):
    spec = {"task": "location", "ambiguity": {"type": "trimming", "level": level}, "solver": solver}
    return ambiset.run(spec, x, registry=make_registry(MeanSolver, Location, HalfLevel))


@pytest.mark.parametrize("solver", ["concentration", "enumeration"])
@pytest.mark.parametrize("level", [0.5, "half"])
def test_search_matches_brute_force(solver, level):
    x = np.random.default_rng(0).standard_t(2, size=(10, 2))
    expected = min(x[list(rows)].var(axis=0).sum() for rows in combinations(range(10), 5))
    if solver == "enumeration" and level == "half":
        solver = "auto"  # a named solver is checked before the level is known
    assert estimate_location(x, level, solver).values["objective"] == pytest.approx(expected)


def test_auto_level_finds_distant_rows():
    x = np.random.default_rng(1).normal(size=(2000, 3))
    x[:200] += 8
    values = estimate_location(x, "auto").values
    assert values["level"] == pytest.approx(0.1, abs=0.002)
    assert values["point"] == pytest.approx(x[200:].mean(axis=0), abs=0.01)
