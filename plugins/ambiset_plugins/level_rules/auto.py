"""`level: auto`: the rule for each kind of problem."""

from ambiset import Context, FitProblem, Level, LevelRule, StochasticProblem
from ambiset.problems.cluster import ClusterProblem
from ambiset.problems.covariance import CovarianceProblem
from ambiset.problems.fit import LinearModelProblem
from ambiset_plugins.level_rules.classification import choose_classification_level
from ambiset_plugins.level_rules.cluster import choose_cluster_level
from ambiset_plugins.level_rules.covariance import choose_covariance_level
from ambiset_plugins.level_rules.readmission import choose_loss_level
from ambiset_plugins.level_rules.regression import choose_regression_level


class AutoLevel(LevelRule):
    """The fraction of rows too far from the fit to be noise; for classes, cross-validation."""

    name = "auto"

    def objections(self, problem: object) -> list[str]:
        return [] if isinstance(problem, StochasticProblem) else ["needs a loss for each row"]

    def choose(self, problem: StochasticProblem, context: Context) -> Level:
        if isinstance(problem, LinearModelProblem) and problem.classes is not None:
            return choose_classification_level(problem, context)
        if isinstance(problem, FitProblem) and problem.loss.is_residual:
            return choose_regression_level(problem, context)
        if isinstance(problem, CovarianceProblem):
            return choose_covariance_level(problem, context)
        if isinstance(problem, ClusterProblem):
            return choose_cluster_level(problem, context)
        return choose_loss_level(problem, context)
