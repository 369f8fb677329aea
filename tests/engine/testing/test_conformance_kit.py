"""The conformance kit passes every built-in, and catches what is wrong."""

import math
from dataclasses import replace

import numpy as np
import pytest

import ambiset
from ambiset import testing
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.algorithms.decisions.evaluator import ModelEvaluator
from ambiset_plugins.solvers.cutting_plane import CuttingPlane
from tests.support import DATA

NOISE = np.random.default_rng(0).normal(size=(3, 60))
MOMENT_CASES = {
    "coefficients": ({"loss": "squared"}, (NOISE[0], NOISE[0] + NOISE[1])),
    "fairness": ({"data": {"target": "y"}}, {"x0": NOISE[0], "s": NOISE[1] > 0, "y": NOISE[2] > 0}),
}
REQUIRED = {
    "formula": {"expression": "abs(x[0] - order)"},
    "sql": {"url": "sqlite://", "query": "select 1 as x"},
    "coefficients": {"slopes": {"x0": 1.0}},
    "fairness": {"slopes": {"x0": 1.0}, "sensitive": "s"},
    "mean": {"of": [0, 0, 0]},
    "finite_sample": {"tail_bound": 2, "c0": 1, "c1": 50, "diameter": 1, "least_norm": 1},
    "cvar": {"tail": 0.5},
    "groups": {"column": "group"},
    "leave_group_out": {"column": "group"},
    "fixed": {"value": 0.1},
    "instrumental_variables": {"endogenous": ["x0"], "instruments": ["x1", "x2"]},
    "matrix": {"path": "costs.csv"},
    "piecewise_linear": {"slopes": [2, -1, 0, 0.5], "intercepts": [-3, 0, -9, 0]},
}
BUILT_IN = [entry.component for entry in ambiset.load_registry().entries()]


@pytest.mark.parametrize("component", BUILT_IN, ids=lambda c: f"{c.kind} {c.name}")
def test_every_built_in_conforms(component):
    if issubclass(component, ambiset.Task):
        testing.check_task(component)
    elif component.name == "eigendecomposition":
        ball = {"type": "wasserstein", "radius": 0.5}
        testing.check_solver(
            component, [{"task": "covariance", "data": DATA / "stackloss.csv", "ambiguity": ball}]
        )
    elif component.name in MOMENT_CASES:
        testing.check_moment(component(**REQUIRED[component.name]), *MOMENT_CASES[component.name])
    else:
        testing.check_component(component(**REQUIRED.get(component.name, {})))
    assert component.__doc__
    assert all(option.description for option in component.model_fields.values())


@pytest.mark.parametrize("norm", [1, 1.5, 3, math.inf])
def test_every_norm_conforms(norm):
    testing.check_cost(ambiset.load_registry().find(ambiset.Cost, "norm")(norm=norm, order=1.5))


class PseudoHuber(ambiset.ResidualLoss):
    name = "pseudo_huber"
    convex = True
    lipschitz = curvature = 1.0

    def value(self, u):
        return np.hypot(1, u) - 1

    def derivative(self, u):
        return u / np.hypot(1, u)

    def second_derivative(self, u):
        return np.hypot(1, u) ** -3


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ({"derivative": lambda self, u: np.tanh(u)}, "`derivative`"),
        ({"second_derivative": lambda self, u: np.hypot(1, u) ** -2}, "`second_derivative`"),
        ({"lipschitz": 0.5}, "`lipschitz`"),
        ({"lipschitz": 2.0}, "`lipschitz`"),
        ({"curvature": 0.5}, "`curvature`"),
        ({"value": lambda self, u: np.log1p(u**2)}, "`convex`"),
    ],
)
def test_a_wrong_loss_is_caught(fault, rule):
    testing.check_loss(PseudoHuber)
    with pytest.raises(testing.ConformanceError, match=rule):
        testing.check_loss(type("Wrong", (PseudoHuber,), {"__module__": __name__, **fault}))


def test_a_wrong_dual_norm_is_caught():
    class Taxicab(ambiset.ScaledCost):
        name = "taxicab"

        def length(self, moves):
            return np.abs(moves).sum(axis=-1)

        dual_norm = length

        def direction(self, gradients):
            return np.sign(gradients) / gradients.shape[-1]

    with pytest.raises(testing.ConformanceError, match="`dual_norm`"):
        testing.check_cost(Taxicab)


class LeastSquares(ambiset.Solver):
    name = "least_squares"
    solves = (ambiset.FitProblem,)
    shrink: float = 1.0
    understate: float = 1.0

    def objections(self, problem):
        return [] if problem.loss.quadratic and not problem.ambiguity else ["needs plain squares"]

    def solve(self, problem, context, start=None):
        beta = self.shrink * np.linalg.lstsq(problem.design.x, problem.design.y)[0]
        claimed = self.understate * problem.objective(beta)
        return ambiset.Solution(beta, claimed, bound=claimed)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [({"shrink": 0.9}, "claims an optimum"), ({"understate": 0.9}, "reported an objective")],
)
def test_a_wrong_optimum_is_caught(fault, rule):
    testing.check_solver(LeastSquares)
    with pytest.raises(testing.ConformanceError, match=rule):
        testing.check_solver(LeastSquares(**fault))


def test_solver_for_losses_of_one_argument_conforms():
    class GradientSolver(ambiset.Solver):
        name = "gradient"
        solves = (ambiset.FitProblem,)

        def objections(self, problem):
            is_plain = problem.loss.smooth and not problem.ambiguity
            return [] if is_plain else ["needs a smooth loss and no ambiguity"]

        def guarantee(self, problem):
            return "local"

        def solve(self, problem, context, start=None):
            beta = np.zeros(problem.design.length)
            losses = problem.loss.value(problem.design.argument(beta))
            return ambiset.Solution(beta, float(problem.design.mass @ losses))

    testing.check_solver(GradientSolver)
    spec = {"task": "fit", "loss": "poisson", "solver": "gradient"}
    data = np.arange(6.0)[:, None], np.array([1, 0, 2, 1, 4, 3])
    with pytest.raises(ambiset.SolveError, match="row_loss"):
        ambiset.run(spec, data, registry=testing.build_registry(GradientSolver))


def test_a_rule_with_its_own_random_numbers_is_caught():
    class Lottery(ambiset.RadiusRule):
        name = "lottery"

        def choose(self, problem, confidence, context):
            return ambiset.Radius(np.random.default_rng().random(), self.name, "luck")

    with pytest.raises(testing.ConformanceError, match=r"context\.rng"):
        testing.check_radius_rule(Lottery)


def test_a_set_that_leaves_out_the_sample_is_caught():
    class Hopeful(ambiset.Ambiguity):
        name = "hopeful"

        def risk(self, problem, beta):
            return problem.empirical_risk(beta) / 2

    with pytest.raises(testing.ConformanceError, match="at least the sample's"):
        testing.check_ambiguity(Hopeful)


def test_a_wrong_jacobian_is_caught():
    class UnitVariance(ambiset.Moment):
        name = "unit_variance"

        def value(self, x, sample):
            return x**2 - 1

    class Halved(UnitVariance):
        def jacobian(self, x, sample):
            return x[:, :, None] * np.eye(x.shape[1])

    testing.check_moment(UnitVariance)
    with pytest.raises(testing.ConformanceError, match="`jacobian`"):
        testing.check_moment(Halved)


@pytest.mark.parametrize(
    "omit",
    [
        lambda problem: replace(problem, ambiguity=None),
        lambda problem: replace(problem, tail=1.0),
        lambda problem: replace(problem, box=None),
    ],
    ids=["set", "tail", "bounds"],
)
def test_a_decision_solver_that_ignores_part_of_the_problem_is_caught(omit):
    class Partial(ambiset.Solver):
        name = "partial"
        solves = (DecisionProblem,)

        def objections(self, problem):
            return ["takes no chance constraint"] if problem.model.chance_constraints else []

        def solve(self, problem, context, start=None):
            evaluator = ModelEvaluator(problem.model, problem.sample.x)
            return CuttingPlane().solve(omit(replace(problem, evaluator=evaluator)), context)

    with pytest.raises(testing.ConformanceError, match="the engine's check"):
        testing.check_solver(Partial)
