"""Select the concentration steps that suit a problem."""

from typing import Any

from ambiset import Context, FitProblem, StochasticProblem, TrimmingSet
from ambiset.problems.cluster import ClusterProblem
from ambiset.problems.covariance import CovarianceProblem
from ambiset_plugins.algorithms.concentration.covariance import CovarianceSteps
from ambiset_plugins.algorithms.concentration.kmeans import KMeansSteps
from ambiset_plugins.algorithms.concentration.linear import (
    LeastSquaresSteps,
    SurrogateSteps,
    is_tall,
)
from ambiset_plugins.algorithms.concentration.steps import ConcentrationSteps


def make_steps(problem: StochasticProblem, context: Context) -> ConcentrationSteps[Any]:
    """Return batched steps where there are some, and otherwise steps that solve each refit."""
    has_inner = isinstance(problem.ambiguity, TrimmingSet) and problem.ambiguity.inner
    if type(problem) is ClusterProblem:
        return KMeansSteps(problem, context)
    if type(problem) is CovarianceProblem and not has_inner:
        return CovarianceSteps(problem, context)
    if type(problem) is FitProblem and is_tall(problem):
        if problem.loss.quadratic and not (problem.penalty.l1 or has_inner):
            return LeastSquaresSteps(problem, context)
        if problem.loss.is_margin or problem.loss.is_residual:
            return SurrogateSteps(problem, context)
    return ConcentrationSteps(problem, context)
