"""Optimal transport between two samples, either of which may be trimmed."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ambiset.errors import DataError, SolveError
from ambiset.model.cost import Cost
from ambiset.numerics.arrays import Array, row_blocks
from ambiset.numerics.trimming import compute_trimmed_mean
from ambiset.problems.base import Problem

_MARGINAL_TOLERANCE = 1e-9
_DUAL_TOLERANCE = 1e-10
_VERIFIED_ROWS = 256
"""`verify_bound` checks the pairs among this many rows of each side."""
_SOLVER_HINT = "set `solver` to another solver"


def check_trimming(kept: Array, mass: Array, level: float) -> None:
    """Raise SolveError unless the marginal `kept` is a trimming of `mass` at `level`."""
    excess, total = np.maximum(kept - mass / (1 - level), 0).sum(), kept.sum()
    if not (kept.min() >= 0 and max(excess, abs(total - 1)) <= _MARGINAL_TOLERANCE):
        raise SolveError(
            f"infeasible transport plan: a marginal exceeds mass / (1 - level) by {excess:.3g}, "
            f"sums to {total:.12g} and has a minimum of {kept.min():.3g} (level={level:g})",
            hint=_SOLVER_HINT,
        )


def compute_kept_fractions(marginal: Array, mass: Array, level: float) -> Array:
    """Return the fraction of each row, from 0 to 1, that a plan with this `marginal` keeps."""
    if not level:
        return np.ones(len(mass))
    fractions = marginal * (1 - level) / mass
    return np.where(fractions > 1 - _MARGINAL_TOLERANCE, 1.0, fractions)


def describe_trimming(level: float, sample_name: str) -> str:
    return f", setting aside {100 * level:.4g}% of the {sample_name}" if level else ""


@dataclass(frozen=True)
class Plan:
    """`mass[k]` goes from `rows[k]` to `reference_rows[k]`, both from 0. The masses sum to 1."""

    rows: Array
    reference_rows: Array
    mass: Array
    potentials: Array | None = None
    """f, with fᵢ + gⱼ ≤ cᵢⱼ for every pair. There are none at order inf."""
    reference_potentials: Array | None = None
    """g."""

    @property
    def duals(self) -> tuple[Array, Array]:
        """f and g, at a finite order."""
        assert self.potentials is not None and self.reference_potentials is not None
        return self.potentials, self.reference_potentials


@dataclass(frozen=True)
class TransportProblem(Problem[Plan]):
    """Minimise Σ πᵢⱼcᵢⱼ over π ≥ 0 of total 1, or at order inf the largest cᵢⱼ that π uses.

    Row sums are at most mass / (1 − level), and column sums likewise. Each side's masses sum
    to 1, and may be 0. The points are in the cost's coordinates (`Metric.embed`).
    """

    x: Array
    mass: Array
    y: Array
    reference_mass: Array
    cost: Cost
    level: float = 0.0
    reference_level: float = 0.0
    matrix: Array | None = None
    """Precomputed costs, where inf forbids a pair. Then x and y have no columns."""

    tolerance: ClassVar[float] = 1e-9

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @cached_property
    def is_on_line(self) -> bool:
        """Whether the cost is a multiple of |x − y| ^ order, in one dimension."""
        return self.cost.is_univariate_norm(self.x, self.y)

    @property
    def has_norm_costs(self) -> bool:
        """Whether the costs come from an ℓq norm, and so are finite and not negative."""
        return self.x.shape[1] > 0 and self.cost.lp_norm is not None

    @property
    def is_bottleneck(self) -> bool:
        return math.isinf(self.cost.order)

    @property
    def power(self) -> float:
        """The exponent that turns a distance into a cost."""
        return 1.0 if self.is_bottleneck else self.cost.order

    def describe(self) -> str:
        objective = "shortest longest move" if self.is_bottleneck else "least mean cost"
        return (
            f"Move {len(self.x):,} rows onto {len(self.y):,} with the {objective}"
            f"{describe_trimming(self.level, 'data')}"
            f"{describe_trimming(self.reference_level, 'reference')}."
        )

    def paired(self, rows: Array, reference_rows: Array) -> Array:
        """Return the cost from each of `rows` to the same entry of `reference_rows`."""
        if self.matrix is not None:
            return np.asarray(self.matrix[rows, reference_rows])
        costs = np.empty(len(rows))
        for part in row_blocks(len(rows), self.x.shape[1]):
            costs[part] = self.cost.paired(self.x[rows[part]], self.y[reference_rows[part]])
        if not self.has_norm_costs and (is_invalid := ~(costs > -np.inf)).any():
            index = is_invalid.argmax()
            raise self._make_cost_error(self.x[rows[index]], self.y[reference_rows[index]])
        return costs

    def block(self, rows: slice = slice(None), reference_rows: slice = slice(None)) -> Array:
        """Return the costs from each of `rows` to each of `reference_rows`, as read-only data."""
        if self.matrix is not None:
            return self.matrix[rows, reference_rows]
        if max(self.shape) <= _VERIFIED_ROWS:
            return self._all_costs[rows, reference_rows]
        return self._compute_costs(self.x[rows], self.y[reference_rows])

    @cached_property
    def _all_costs(self) -> Array:
        """Of a small problem, the costs that the solver and `verify_bound` both read."""
        costs = self._compute_costs(self.x, self.y)
        costs.flags.writeable = False
        return costs

    def _compute_costs(self, x: Array, y: Array) -> Array:
        costs = self.cost.pairwise(x, y)
        if not self.has_norm_costs and not costs.min() > -np.inf:
            row, column = np.argwhere(~(costs > -np.inf))[0]
            raise self._make_cost_error(x[row], y[column])
        return costs

    def _make_cost_error(self, source: Array, target: Array) -> DataError:
        return DataError(
            f"the cost '{self.cost.name}' is NaN or -inf from the point {source} to {target}",
            hint="remove the rows on which it is undefined",
        )

    def between(self, rows: Array, reference_rows: Array) -> Self:
        """Return the problem on some rows of each side, without renormalizing their masses."""
        return replace(
            self,
            x=self.x[rows],
            mass=self.mass[rows],
            y=self.y[reference_rows],
            reference_mass=self.reference_mass[reference_rows],
            matrix=None if self.matrix is None else self.matrix[np.ix_(rows, reference_rows)],
        )

    def kept(self, plan: Plan) -> tuple[Array, Array]:
        """Return the two marginals of `plan`: the trimmed distributions, which each sum to 1."""
        return (
            np.bincount(plan.rows, plan.mass, len(self.x)),
            np.bincount(plan.reference_rows, plan.mass, len(self.y)),
        )

    def dual_value(self, potentials: Array, reference_potentials: Array) -> float:
        """Return the lower bound that f and g give, provided that fᵢ + gⱼ ≤ cᵢⱼ for every pair."""
        value = compute_trimmed_mean(potentials, self.mass, self.level) + compute_trimmed_mean(
            reference_potentials, self.reference_mass, self.reference_level
        )
        return max(value, 0.0) if self.has_norm_costs else value

    def objective(self, point: Plan) -> float:
        kept, reference_kept = self.kept(point)
        check_trimming(kept, self.mass, self.level)
        check_trimming(reference_kept, self.reference_mass, self.reference_level)
        if point.mass.min() < 0:
            raise SolveError(
                f"infeasible transport plan: it has a mass of {point.mass.min():.3g}",
                hint=_SOLVER_HINT,
            )
        used = point.mass > 0
        costs = self.paired(point.rows[used], point.reference_rows[used])
        return float(costs.max() if self.is_bottleneck else point.mass[used] @ costs)

    def rounding(self, point: Plan) -> float:
        """Return the error in the dual value from rounding the potentials of the kept rows."""
        f, g = point.potentials, point.reference_potentials
        if f is None or g is None:
            return 0.0
        return 1e-14 * float(point.mass @ (np.abs(f[point.rows]) + np.abs(g[point.reference_rows])))

    def verify_bound(self, point: Plan, bound: float) -> None:
        """Raise SolveError if the plan refutes `bound`, or its potentials do not prove it.

        The check of fᵢ + gⱼ ≤ cᵢⱼ covers every pair up to 256 rows a side, and otherwise an evenly
        spaced subset of that size. A bound at order inf is not verified.
        """
        if self.is_bottleneck:
            return
        if point.potentials is None or point.reference_potentials is None:
            self._check_exchanges(point, bound)
            return
        f, g = point.duals
        rows, columns = (_select_evenly(size) for size in self.shape)
        costs = self.block(rows, columns)
        f_margin, g_margin = (
            side - _DUAL_TOLERANCE * np.abs(side) for side in (f[rows], g[columns])
        )
        slack = _DUAL_TOLERANCE * abs(bound) + self.rounding(point)
        if not (violation := -((costs - g_margin).min(axis=1) - f_margin).min()) <= slack:
            raise SolveError(
                f"the solver's potentials do not prove its bound: f + g exceeds the cost of a "
                f"pair by {violation:.3g}",
                hint=_SOLVER_HINT,
            )
        if not bound <= (dual_value := self.dual_value(f, g)) + 10 * slack:
            raise SolveError(
                f"the solver's bound of {bound:.10g} exceeds the dual value of its potentials, "
                f"{dual_value:.10g}",
                hint=_SOLVER_HINT,
            )

    def _check_exchanges(self, plan: Plan, bound: float) -> None:
        """Raise SolveError if exchanging the targets of two moves costs less than `bound`."""
        moves = np.flatnonzero(plan.mass)
        costs = self.paired(plan.rows[moves], plan.reference_rows[moves])
        objective, scale = plan.mass[moves] @ costs, plan.mass[moves] @ np.abs(costs)
        moves = moves[_select_evenly(len(moves))]
        crossed = self.between(plan.rows[moves], plan.reference_rows[moves]).block()
        changes = crossed - crossed.diagonal()
        mass = np.minimum.outer(plan.mass[moves], plan.mass[moves])
        improved = objective + (mass * (changes + changes.T)).min()
        if improved < bound - self.tolerance * scale:
            raise SolveError(
                f"the solver's bound of {bound:.10g} is false: exchanging the targets of two "
                f"moves gives a cost of {improved:.10g}",
                hint=_SOLVER_HINT,
            )


def _select_evenly(count: int) -> slice:
    return slice(None, None, math.ceil(count / _VERIFIED_ROWS))
