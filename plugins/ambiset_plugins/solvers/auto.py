"""No solver in particular."""

from ambiset import Solver


class AutoSolver(Solver):
    """Leave each problem to the solver with the best guarantee, and then to the fastest."""

    name = "auto"
    solves = ()
