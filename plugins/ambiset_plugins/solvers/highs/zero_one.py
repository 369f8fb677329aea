"""The fewest errors that a linear classifier can make, as a hitting-set MIP."""

import numpy as np

from ambiset import Array, Context, FitProblem, Solution, TrimmingSet
from ambiset_plugins.solvers.local_search import list_error_count_objections

SOLVES = (FitProblem,)

_MAX_ROWS = 200
_MAX_UNSCREENED_ROWS = 40
_MAX_ERRORS = 10


def objections(problem: FitProblem) -> list[str]:
    if reasons := list_error_count_objections(problem):
        return reasons
    ambiguity, design = problem.ambiguity, problem.design
    if ambiguity and (not isinstance(ambiguity, TrimmingSet) or ambiguity.inner):
        return ["counts errors on the sample or its trimmings, not over a ball"]
    if len(design.y) <= _MAX_UNSCREENED_ROWS:
        return []
    # The work is exponential in the number of errors, which least squares estimates.
    if len(design.y) <= _MAX_ROWS:
        error_count = (design.argument(np.linalg.lstsq(design.x, design.y)[0]) <= 0).sum()
        if error_count <= _MAX_ERRORS:
            return []
    return [
        f"counts errors exactly on up to {_MAX_UNSCREENED_ROWS} rows, or on up to {_MAX_ROWS} of "
        f"which least squares misclassifies at most {_MAX_ERRORS}"
    ]


def solve(
    problem: FitProblem, context: Context, start: Solution[Array] | None, tolerance: float
) -> Solution[Array]:
    from ambiset_plugins.algorithms.zero_one.hitting_set import minimize_errors_exactly

    return minimize_errors_exactly(problem, context)
