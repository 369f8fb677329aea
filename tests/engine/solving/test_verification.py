"""A faulty solver is refused, for every kind of problem."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

import ambiset
from ambiset.problems.portfolio import PortfolioProblem
from ambiset.problems.projection import ProjectionProblem
from ambiset.problems.semidiscrete import SemidiscreteProblem
from ambiset.problems.transport import TransportProblem
from ambiset.problems.worst_case import Stress, WorstCaseProblem
from ambiset.solving.selection import choose
from ambiset.testing.assertions import build_registry

X = np.random.default_rng(0).normal(size=(30, 3))
Y = X[:, 0] + X[::-1, 1]
BALL = {"type": "wasserstein", "radius": 0.1}
TRIMMING = {"type": "trimming", "level": 0.1}
MODEL = {"type": "worst_case", "coefficients": {"x0": 1, "x1": 0, "x2": 0}}


def make_point_mass(stress):
    return Stress(np.array([0]), np.array([1.0]))


@dataclass
class Case:
    problem_class: type
    spec: dict
    inputs: tuple
    make_infeasible: object
    infeasibility_pattern: str


def make_worst_case(ambiguity, make_infeasible=make_point_mass):
    spec = {"task": MODEL, "loss": "squared", "ambiguity": ambiguity}
    return Case(WorstCaseProblem, spec, ((X, Y),), make_infeasible, "outside")


CASES = {
    "fit": Case(
        ambiset.FitProblem,
        {"task": "fit", "loss": "squared", "ambiguity": BALL},
        ((X, Y),),
        lambda beta: beta * math.nan,
        "not finite",
    ),
    "reweighted fit": Case(
        ambiset.FitProblem,
        {"task": "fit", "loss": "absolute", "ambiguity": {"type": "cvar", "tail": 0.5}},
        ((X, Y),),
        lambda beta: beta + math.inf,
        "not finite",
    ),
    "portfolio": Case(
        PortfolioProblem,
        {"task": "portfolio", "ambiguity": BALL},
        (0.01 * X,),
        lambda holdings: 0.5 * holdings,
        "constraint",
    ),
    "worst case over a ball": make_worst_case(
        BALL, lambda stress: replace(stress, lengths=2 * stress.lengths)
    ),
    "worst case over trimmings": make_worst_case(TRIMMING),
    "worst case over weights": make_worst_case({"type": "chi_square", "radius": 0.1}),
    "transport": Case(
        TransportProblem,
        {"task": "distance", "ambiguity": TRIMMING},
        (X, X[:20] + 1),
        lambda plan: replace(plan, rows=0 * plan.rows),
        "plan",
    ),
    "semidiscrete": Case(
        SemidiscreteProblem,
        {"task": "distance", "reference": {"distribution": "normal", "mean": 0, "sd": 1}},
        (X[:, :1],),
        lambda partition: replace(partition, kept=np.eye(30)[0]),
        "plan",
    ),
    "projection": Case(
        ProjectionProblem,
        {"task": {"type": "profile_test", "mean": [1, 1, 1]}},
        (X,),
        lambda relocation: replace(relocation, moves=[move / 2 for move in relocation.moves]),
        "condition",
    ),
}


def run_with_fault(case, corrupt):
    """Run the case with a plugin's solver that passes a built-in's solution through `corrupt`."""

    class Faulty(ambiset.Solver):
        name = "faulty"
        solves = (case.problem_class,)

        def solve(self, problem, context, start=None):
            registry = ambiset.load_registry()
            solver = choose(problem, registry.find(ambiset.Solver, "auto")(), registry, True).solver
            solution = solver.solve(problem, context, start)
            return solution if self.is_nested(problem) else corrupt(solution)

        def is_nested(self, problem):
            return problem.__class__ is ambiset.FitProblem and problem.ambiguity is None

    registry = build_registry(Faulty())
    return ambiset.run(case.spec | {"solver": "faulty"}, *case.inputs, registry=registry)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
class TestFaultySolver:
    def test_correct_solution_is_accepted(self, case):
        result = run_with_fault(case, lambda solution: solution)
        assert (result.guarantee, result.solver["name"]) == ("exact", "faulty")

    @pytest.mark.parametrize("factor", [1 - 1e-5, 1 + 1e-5, math.nan, -math.inf])
    def test_wide_gap_is_refused(self, case, factor):
        with pytest.raises(ambiset.SolveError, match="'faulty' stopped at a gap"):
            run_with_fault(case, lambda s: replace(s, bound=factor * s.objective))

    def test_missing_bound_is_refused(self, case):
        with pytest.raises(ambiset.SolveError, match="'faulty' claims to be exact"):
            run_with_fault(case, lambda solution: replace(solution, bound=None))

    def test_wrong_objective_is_refused(self, case):
        with pytest.raises(ambiset.SolveError, match="'faulty' reported an objective"):
            run_with_fault(case, lambda s: replace(s, objective=s.objective / 2, bound=s.bound / 2))

    def test_infeasible_point_is_refused(self, case):
        with pytest.raises(ambiset.SolveError, match=case.infeasibility_pattern):
            run_with_fault(case, lambda s: replace(s, point=case.make_infeasible(s.point)))


@pytest.mark.parametrize(
    ("guarantee", "is_maximum", "expected"),
    [
        ("exact", False, "1.4"),
        ("bound", False, "at most 1.4"),
        ("bound", True, "at least 1.4"),
        ("estimate", False, "about 1.4"),
        ("local", False, "at most 1.4 (the best found)"),
    ],
)
def test_value_is_qualified_by_its_guarantee(guarantee, is_maximum, expected):
    assert ambiset.qualify_value("1.4", guarantee, is_maximum) == expected
