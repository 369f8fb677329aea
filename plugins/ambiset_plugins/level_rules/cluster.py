"""`level: auto` for clusters."""

from ambiset import Context, Level, compute_trimmed_mean
from ambiset.problems.cluster import ClusterProblem
from ambiset_plugins.level_rules.readmission import choose_loss_level

_MIN_CLUSTER_MASS = 0.01
_PILOT_RATIO = 0.7
_MAX_OBJECTIVE_RATIO = 1.6
"""Splitting a normal cluster in the plane lowers its objective by a factor of 1.47."""


def choose_cluster_level(problem: ClusterProblem, context: Context) -> Level:
    """Return the mass beyond the tail of the distances to the centres.

    A high pilot level can trim a small cluster whole and split a large one instead. So a lower
    pilot follows, and is preferred if it keeps more rows in clusters that are about as tight.
    """

    def compute_objective(level: Level) -> float:
        losses = problem.compute_losses(level.start.point)
        return compute_trimmed_mean(losses, problem.row_mass, level.value)

    level = choose_loss_level(problem, context)
    max_objective = _MAX_OBJECTIVE_RATIO * compute_objective(level)
    while level.value >= _MIN_CLUSTER_MASS and problem.cluster_count > 1:
        lower = choose_loss_level(problem, context, _PILOT_RATIO * level.value)
        gain = level.value - lower.value
        is_larger = gain >= max(_MIN_CLUSTER_MASS, (1 - _PILOT_RATIO) * level.value)
        if not (is_larger and compute_objective(lower) <= max_objective):
            break
        level = lower
    return level
