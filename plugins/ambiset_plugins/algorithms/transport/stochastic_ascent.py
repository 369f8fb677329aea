"""Semidiscrete transport to a normal distribution, by averaged stochastic gradient ascent.

It maximizes the dual E[minᵢ c(xᵢ, Y) − fᵢ] + Σ fᵢpᵢ / (1 − level), over f ≤ 0 if level > 0, in
stages that double in length (Genevay, Cuturi, Peyré and Bach, 2016, with the step sizes below).
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import qmc

from ambiset import (
    Array,
    Context,
    Solution,
    SolveError,
    compute_trimmed_mean,
    compute_trimming_threshold,
)
from ambiset.problems.semidiscrete import Partition, SemidiscreteProblem
from ambiset.problems.transport import (
    TransportProblem,
)
from ambiset_plugins.algorithms.transport.coarsening import Clustering
from ambiset_plugins.algorithms.transport.pricing.search import create_pricer, find_best_rows

_DRAWS_PER_ROW = 2
_MIN_DRAWS = 2048
_INITIAL_STEPS = 8
_STEP_SCALE = 4
_COMPARISON_BATCHES = 4
_MIN_REPLICATES = 16
_MAX_BATCHES = 1 << 14


class StochasticAscent:
    """Each batch is an independently scrambled Sobol' set: unbiased, with a low variance."""

    def __init__(self, problem: SemidiscreteProblem, context: Context) -> None:
        self._problem, self._context = problem, context
        self._rng = context.rng("semidiscrete")
        points = problem.metric.embed(problem.x)
        self._clustering = Clustering.from_points(points, problem.mass, 1)
        self._x, self._mass = (
            points[self._clustering.representatives],
            self._clustering.cluster_mass,
        )
        self._capacities = self._mass / (1 - problem.level)
        self._exponent = math.ceil(math.log2(max(_MIN_DRAWS, _DRAWS_PER_ROW * len(self._x))))

    def solve(self, tolerance: float) -> Solution[Partition]:
        f, step_sizes = self._initialize_potentials()
        steps = _INITIAL_STEPS
        average = f
        while True:
            previous = average
            average, is_saturated = self._run_stage(
                previous, step_sizes * _STEP_SCALE / math.sqrt(steps), steps
            )
            values = np.array(
                [self._compare_dual_values(previous, average) for _ in range(_COMPARISON_BATCHES)]
            )
            increase = float(np.mean(values[:, 1] - values[:, 0]))
            # The suboptimality halves with each stage, so it is about the last increase.
            if steps > _INITIAL_STEPS and abs(increase) <= tolerance / 4 * values[:, 1].mean():
                break
            steps = _double_batch_count(steps)
        cost, error, marginal = self._estimate_cost(average, tolerance * 3 / 4)
        labels, mass = self._clustering.labels, self._problem.mass
        kept = (self._project_marginal(marginal, is_saturated) / self._mass)[labels] * mass
        return Solution(Partition(kept, average[labels], error + abs(increase)), cost)

    def _draw_batch(self) -> TransportProblem:
        problem, dimension = self._problem, self._x.shape[1]
        uniform = qmc.Sobol(dimension, rng=self._rng).random_base2(self._exponent)
        draws = ndtri(uniform + 2.0**-31)  # the middle of a Sobol' cell, which is never 0
        factor, location = (
            problem.reference.factor(dimension),
            problem.reference.location(dimension),
        )
        draws = draws if factor is None else draws @ factor.T
        y = problem.metric.embed(draws if location is None else draws + location)
        mass = np.full(len(y), 1 / len(y))
        return TransportProblem(self._x, self._mass, y, mass, problem.metric.cost, problem.level)

    def _find_best_rows(self, batch: TransportProblem, f: Array, count: int = 1) -> Array:
        """Return, for each draw, the `count` rows of least cost less potential."""
        return find_best_rows(create_pricer(batch), f, len(batch.y), count)

    def _initialize_potentials(self) -> tuple[Array, Array]:
        """Return the potentials of exact transport to one batch, and each row's step size.

        A row's mass changes by about itself when its potential moves by its draws' margin over
        their second-best row, so that margin over the mass is a Newton step.
        """
        f = self._context.solve(self._draw_batch()).point.duals[0]
        threshold = (
            compute_trimming_threshold(f, self._mass, self._problem.level)
            if self._problem.level
            else f @ self._mass
        )
        f = self._project_potentials(f - threshold)
        best = self._find_best_rows(self._draw_batch(), f, 2)
        if len(f) == 1:
            return f, np.zeros(1)
        margins = best["reduced_cost"][:, 1] - best["reduced_cost"][:, 0]
        log_margins = np.log(margins + 1e-9 * np.median(margins) + 1e-300)
        # A geometric mean over the row's draws, with the overall one counted as a further draw.
        rows = best["partner"].ravel()
        sums = np.bincount(rows, np.repeat(log_margins, 2), len(f)) + log_margins.mean()
        row_margins = np.exp(sums / (np.bincount(rows, minlength=len(f)) + 1))
        return f, row_margins / np.maximum(self._capacities, 1 / len(best))

    def _project_potentials(self, f: Array) -> Array:
        return np.minimum(f, 0) if self._problem.level else f

    def _compute_marginal(self, best: Array) -> Array:
        return np.bincount(best["partner"][:, 0], minlength=len(self._x)) / len(best)

    def _run_stage(self, f: Array, step_sizes: Array, steps: int) -> tuple[Array, Array]:
        """Return the mean of the iterates, and which rows were at capacity in all of them."""
        total, is_saturated = np.zeros_like(f), np.ones(len(f), bool)
        for _ in self._context.progress(range(steps), "fitting the potentials"):
            marginal = self._compute_marginal(self._find_best_rows(self._draw_batch(), f))
            f = self._project_potentials(f + step_sizes * (self._capacities - marginal))
            total += f
            is_saturated &= f < 0
        return total / steps, is_saturated

    def _compute_dual_value(self, f: Array, best: Array) -> float:
        return compute_trimmed_mean(f, self._mass, self._problem.level) + float(
            best["reduced_cost"].mean()
        )

    def _compare_dual_values(self, *potentials: Array) -> list[float]:
        """Return the dual value of each of `potentials`, on a common batch."""
        batch = self._draw_batch()
        return [self._compute_dual_value(f, self._find_best_rows(batch, f)) for f in potentials]

    def _estimate_cost(self, f: Array, tolerance: float) -> tuple[float, float, Array]:
        """Return the dual value on new batches, its standard error, and the rows' marginal."""
        values: list[float] = []
        marginal, replicate_count = np.zeros_like(f), _MIN_REPLICATES
        while True:
            for _ in self._context.progress(
                range(len(values), replicate_count), "estimating the cost"
            ):
                best = self._find_best_rows(self._draw_batch(), f)
                values.append(self._compute_dual_value(f, best))
                marginal += self._compute_marginal(best)
            mean, error = np.mean(values), np.std(values, ddof=1) / math.sqrt(replicate_count)
            if error <= tolerance * mean:
                return float(mean), float(error), marginal / replicate_count
            replicate_count = _double_batch_count(replicate_count)

    def _project_marginal(self, marginal: Array, is_saturated: Array) -> Array:
        """Return the trimming that is proportional to `marginal`, up to the capacities."""
        if not self._problem.level:
            return self._mass
        targets = np.where(is_saturated, 2 * self._capacities, marginal + 1e-12 * self._capacities)

        def scale_targets(log_factor: float) -> Array:
            return np.asarray(np.minimum(self._capacities, math.exp(log_factor) * targets))

        if scale_targets(30).sum() <= 1:
            return self._capacities
        return scale_targets(
            brentq(lambda log_factor: scale_targets(log_factor).sum() - 1, -60, 30)
        )


def _double_batch_count(batch_count: int) -> int:
    if batch_count >= _MAX_BATCHES:
        raise SolveError(
            f"the estimate did not reach its standard error in {batch_count:,} batches",
            hint="raise solver.tolerance",
        )
    return 2 * batch_count
