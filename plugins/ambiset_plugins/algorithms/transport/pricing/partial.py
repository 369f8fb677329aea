"""Partial pricing: after a full pass, price only the nodes whose potentials rose enough."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ambiset import Array
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.algorithms.transport.arcs import Arcs, concatenate_arcs, zero_infinities
from ambiset_plugins.algorithms.transport.pricing.candidate_lists import CandidateLists, Limits
from ambiset_plugins.algorithms.transport.pricing.search import create_pricer

_CANDIDATE_COUNT = 9
_MIN_PARTIAL_PAIRS = 250_000
_MAX_PARTIAL_FRACTION = 0.5
"""A partial pass that would price a larger fraction of the pairs becomes a full one."""


@dataclass(frozen=True)
class DualEstimate:
    """Approximate potentials, and for each node a reduced cost that covers its candidate arcs."""

    f: Array
    g: Array
    limits: Limits

    @classmethod
    def without_limits(cls, f: Array, g: Array) -> Self:
        return cls(f, g, (np.full(len(f), np.inf), np.full(len(g), np.inf)))

    @classmethod
    def from_costs(cls, costs: Array, f: Array, g: Array) -> Self:
        """Take the limits from a small matrix of `costs`: the range of each candidate list."""
        if min(costs.shape) <= _CANDIDATE_COUNT:
            return cls.without_limits(f, g)
        reduced_costs = costs - f[:, None] - g
        rows, columns = (
            np.sort(side)[:, [0, _CANDIDATE_COUNT]] for side in (reduced_costs, reduced_costs.T)
        )
        return cls(f, g, (rows[:, 1] - rows[:, 0], columns[:, 1] - columns[:, 0]))


class PartialPricer:
    """Prices one problem repeatedly. Every arc that it returns must be added to the pool."""

    def __init__(self, problem: TransportProblem, estimate: DualEstimate) -> None:
        self._problem, self._pricer = problem, create_pricer(problem)
        self.limits = estimate.limits

    def find_initial_arcs(self, f: Array, g: Array) -> tuple[Arcs, Array, Array]:
        """Return the first candidates, and f and g moved halfway to making each best arc tight."""
        lists = self._price_all_pairs(f, g)
        by_row, by_column = (side["reduced_cost"] for side in lists)
        self.limits = (
            _update_limits(by_row, self.limits[0]),
            _update_limits(by_column, self.limits[1]),
        )
        f_step, g_step = (zero_infinities(side[:, 0]) / 2 for side in (by_row, by_column))
        return lists.to_arcs(), f + f_step, g + g_step

    def find_arcs(self, f: Array, g: Array) -> Arcs:
        """Return arcs that, with the pool, include each row's worst violation of fᵢ + gⱼ ≤ cᵢⱼ."""
        if len(f) * len(g) > _MIN_PARTIAL_PAIRS and (masks := self._select_risen_nodes(f, g)):
            rows, columns = masks
            estimate = DualEstimate(f, g, self.limits)
            return concatenate_arcs(
                price_subproblem(self._problem, block, estimate, _CANDIDATE_COUNT)
                for block in ((rows, np.ones_like(columns)), (~rows, columns))
            )
        return self._price_all_pairs(f, g).to_arcs()

    def _price_all_pairs(self, f: Array, g: Array) -> CandidateLists:
        lists = self._pricer.find_candidates(f, g, _CANDIDATE_COUNT, self.limits)
        # A pair that is in neither of its lists has cᵢⱼ ≥ Fᵢ + Gⱼ, for these F and G.
        self._feasible_f = f + lists.of_rows["reduced_cost"][:, -1] / 2
        self._feasible_g = g + lists.of_columns["reduced_cost"][:, -1] / 2
        return lists

    def _select_risen_nodes(self, f: Array, g: Array) -> tuple[Array, Array] | None:
        """Return masks of few rows and columns such that all other pairs are feasible, or None."""
        row_rises, column_rises = f - self._feasible_f, g - self._feasible_g
        shifts = np.sort(row_rises)
        row_fractions = np.arange(len(f) - 1, -1, -1) / len(f)
        column_fractions = 1 - np.searchsorted(np.sort(column_rises), -shifts, "right") / len(g)
        fractions = row_fractions + column_fractions
        if fractions.min() > _MAX_PARTIAL_FRACTION:
            return None
        shift = shifts[fractions.argmin()]
        return row_rises > shift, column_rises > -shift


def price_subproblem(
    problem: TransportProblem, masks: tuple[Array, Array], estimate: DualEstimate, length: int
) -> Arcs:
    """Return up to `length` candidate arcs a node, among the rows and columns in `masks`."""
    rows, columns = map(np.flatnonzero, masks)
    if not (len(rows) and len(columns)):
        return Arcs(rows[:0], columns[:0], np.empty(0))
    pricer = create_pricer(problem.between(rows, columns))
    limits = estimate.limits[0][rows], estimate.limits[1][columns]
    arcs = pricer.find_candidates(estimate.f[rows], estimate.g[columns], length, limits).to_arcs()
    return Arcs(rows[arcs.rows], columns[arcs.columns], arcs.costs)


def _update_limits(reduced_costs: Array, limits: Array) -> Array:
    """Return the range of `reduced_costs` for each full list, and the old limit for the others."""
    first, last = reduced_costs[:, 0], reduced_costs[:, -1]
    return np.asarray(np.subtract(last, first, out=limits.copy(), where=last < limits))
