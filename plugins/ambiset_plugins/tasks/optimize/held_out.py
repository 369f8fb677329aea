"""A decision's losses and constraints on held-out rows, for `validation`."""

import numpy as np

from ambiset import Array, Evaluation
from ambiset.problems.decision import DecisionProblem
from ambiset_plugins.algorithms.decisions.evaluator import get_evaluator


def evaluate_decision(problem: DecisionProblem, point: Array, has_recourse: bool) -> Evaluation:
    """Return each row's loss at `point`, with outputs that say whether its constraints hold."""
    evaluator = get_evaluator(problem)
    losses, violations = evaluator.compute_outcomes(problem, point)
    outputs = {}
    if has_recourse or evaluator.robust_rows:
        outputs["feasible_share"] = violations == 0
    for index, holds in enumerate(evaluator.compute_chance_outcomes(problem, point)):
        outputs[f"chance_constraint_{index}"] = holds
    return Evaluation(np.where(has_recourse & (violations > 0), np.inf, losses), outputs)
