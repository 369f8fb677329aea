"""A sum of terms on a sample, and its worst case over a transport ball."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from ambiset import Array, compute_tail_weights
from ambiset.problems.decision import Monomials
from ambiset_plugins.algorithms.decisions.aggregation import RowAggregator
from ambiset_plugins.algorithms.decisions.recourse import Recourse, RecourseTerm
from ambiset_plugins.algorithms.decisions.terms import (
    SIGNS,
    Cuts,
    MaxAffineTerms,
    Maximizers,
    Pieces,
)
from ambiset_plugins.algorithms.decisions.transport import Coupling, Transport
from ambiset_plugins.algorithms.wasserstein.dual_search import (
    DualEvaluation,
    search_dual_multiplier,
)

MIN_MULTIPLIER = 1e-14
"""Relative to the function's magnitude. A search stops here, and the budget is then inactive."""
_MAX_SMALL_SYMBOLS = 4
_REFINEMENT_TOLERANCE = 2e-8
_JUMP_ELASTICITY = 1e5
"""At order 1 the cost jumps at the optimal ν, so a search that starts there takes tiny steps."""
_RAY_MARGIN = 1e-12
"""The relative amount by which ν stays above the steepest slope along an unbounded direction."""

_get_bound = attrgetter("bound")

type Bracket = tuple[DualEvaluation, DualEvaluation]


@dataclass(frozen=True)
class Rays:
    """Directions of cost 1 in which a row can move without limit, at order 1."""

    slopes: Monomials
    """Row r is a minorant of the asymptotic slope along direction r, exact where it was found."""
    directions: Monomials
    """Row r is direction r, as coefficients of the columns counted from 0."""
    count: int
    features: tuple[str, ...] = ()
    """Given if the directions are the axes."""
    infeasible: dict[int, frozenset[str]] = field(default_factory=dict)
    """The directions that can make the recourse infeasible, with the constraints at fault. Their
    rows of `slopes` are feasibility cuts instead."""

    def list_causes(self, ray: int) -> frozenset[str]:
        """Return the causes of a cut from direction `ray`."""
        limit = ("lower", "upper")[ray % 2]
        cause = f"a ball with no {limit} bound on '{self.features[ray // 2]}' in ambiguity.bounds"
        return self.infeasible.get(ray, frozenset()) | {cause}

    def compute_slopes(self, symbol_values: Array) -> Array:
        slopes = self.slopes.evaluate(symbol_values, self.count)
        slopes[list(self.infeasible)] = 0.0
        return slopes

    def compute_min_multiplier(self, symbol_values: Array) -> float:
        return float(self.compute_slopes(symbol_values).max(initial=0.0)) * (1 + _RAY_MARGIN)


class RandomFunction:
    """A convex function of the decision and the row, with the moves that `transport` allows."""

    def __init__(
        self, terms: list[Pieces | Recourse], x: Array, transport: Transport | None
    ) -> None:
        self.definitions, self.x, self.transport = terms, x, transport
        x_transposed = np.ascontiguousarray(x.T)
        self.blocks = [
            RecourseTerm(term, x_transposed, transport)
            if isinstance(term, Recourse)
            else MaxAffineTerms(term, x_transposed, transport)
            for term in terms
        ]
        self.has_recourse = any(isinstance(term, Recourse) for term in terms)
        self._aggregators: tuple[Array, list[RowAggregator | None]] | None = None
        self._refined_at: tuple[Array, float] | None = None
        """The latest symbols and ν at which `find_maximizers` is known to be exact."""
        self._latest_search: tuple[tuple[bytes, float], Array, Bracket] | None = None

    @property
    def has_multiplier(self) -> bool:
        return self.transport is not None and math.isfinite(self.transport.order)

    @cached_property
    def has_small_terms(self) -> bool:
        """Whether each maximum involves few variables."""
        pieces = (block.pieces for block in self.blocks)
        return all(p.max_symbol_count <= _MAX_SMALL_SYMBOLS for p in pieces if p.piece_count > 1)

    def find_maximizers(self, symbol_values: Array, multiplier: float) -> list[Maximizers]:
        return [block.find_maximizers(symbol_values, multiplier) for block in self.blocks]

    def add_values(self, maximizers: list[Maximizers]) -> Array:
        return sum((each.values.sum(axis=0) for each in maximizers), np.zeros(len(self.x)))

    def add_costs(self, maximizers: list[Maximizers]) -> Array:
        return sum((each.costs.sum(axis=0) for each in maximizers), np.zeros(len(self.x)))

    def add_moves(self, maximizers: list[Maximizers]) -> Array:
        moves = np.zeros(self.x.T.shape)
        for block, each in zip(self.blocks, maximizers, strict=True):
            if each.moves is not None:
                np.add.at(moves, block.pieces.columns, each.moves)
        return moves.T

    def compute_values(self, symbol_values: Array, x: Array | None = None) -> Array:
        """Return the function at each row, unmoved, or at the rows of `x`."""
        function = self if x is None else RandomFunction(self.definitions, x, None)
        return function.add_values(function.find_maximizers(symbol_values, math.inf))

    def refine_moves(self, symbol_values: Array, multiplier: float) -> bool:
        """Make `find_maximizers` exact at this point, and return whether it was not before."""
        if self._get_refined_multiplier(symbol_values) == multiplier:
            return False
        if sum(block.refine_moves(symbol_values, multiplier) for block in self.blocks):
            return True
        self._refined_at = symbol_values.copy(), multiplier
        return False

    def _get_refined_multiplier(self, symbol_values: Array) -> float | None:
        if self._refined_at is None:
            return None
        used = [block.pieces.monomials.symbols for block in self.blocks]
        refined_values, multiplier = self._refined_at
        is_same = all(np.allclose(refined_values[s], symbol_values[s], 1e-12, 0) for s in used)
        return multiplier if is_same else None

    def list_feasibility_cuts(self, maximizers: list[Maximizers], rays: Rays | None) -> list[Cuts]:
        """Return cuts from the moves, and the unbounded directions, that no recourse satisfies."""
        cuts = [each.feasibility_cuts for each in maximizers if each.feasibility_cuts]
        if rays and (indices := sorted(rays.infeasible)):
            cuts.append(
                Cuts(rays.slopes.take_rows(np.array(indices)), [*map(rays.list_causes, indices)])
            )
        return cuts

    def list_infeasibility_causes(self, symbol_values: Array) -> list[str]:
        maximizers, rays = (
            self.find_maximizers(symbol_values, math.inf),
            self.find_rays(symbol_values),
        )
        cuts = self.list_feasibility_cuts(maximizers, rays)
        return sorted({cause for each in cuts for cause in each.causes[0]})

    def find_rays(self, symbol_values: Array) -> Rays | None:
        transport = self.transport
        if transport is None or transport.order != 1:
            return None
        is_unbounded = ~transport.is_bounded & transport.metric.movable
        if not is_unbounded.any():
            return None
        if transport.coupling is Coupling.BY_COLUMN:
            return self._find_axis_rays(symbol_values, transport, is_unbounded)
        return self._find_steepest_ray(symbol_values, transport, is_unbounded)

    def _find_axis_rays(
        self, symbol_values: Array, transport: Transport, is_unbounded: Array
    ) -> Rays:
        """Return the direction 2·column + sign index for each sign of each column."""
        steps = (SIGNS[:, None] * transport.steps * is_unbounded).T.ravel()
        infeasible: dict[int, frozenset[str]] = {}
        parts = []
        for block in self.blocks:
            pieces = block.pieces
            if not is_unbounded[:, pieces.columns].any():
                continue
            weights, causes = block.weigh_axis_rays(symbol_values)
            infeasible |= {ray: cause for ray, cause in causes.items() if steps[ray]}
            for side in range(2):
                rays = 2 * pieces.data_columns + side
                part = pieces.monomials.with_rows(rays).scale(weights[side] * steps[rays])
                parts.append(part[pieces.data_columns >= 0])
        slopes, rays = Monomials.concatenate(parts), np.arange(len(steps))
        slopes = Monomials.build(slopes.rows, slopes.symbols, 0, slopes.coefficients).coalesce()
        directions = Monomials.build(rays, 0, rays // 2, steps)
        return Rays(slopes, directions, len(steps), transport.features, infeasible)

    def _find_steepest_ray(
        self, symbol_values: Array, transport: Transport, is_unbounded: Array
    ) -> Rays:
        """Take the steepest piece of each term. The terms share no movable column."""
        cost, gradient, chosen = transport.metric.cost, np.zeros(self.x.shape[1]), []
        for pieces in (block.pieces for block in self.blocks):
            if not transport.metric.movable[pieces.columns].any():
                continue
            gradients = transport.scale_slopes(
                pieces.compute_coefficients(symbol_values)[..., 1:], pieces.columns
            )
            if transport.is_bounded.any():
                gradients *= np.where(
                    gradients > 0, *is_unbounded[::-1, pieces.columns][:, :, None]
                )
            steepest = cost.dual_norm(gradients).argmax(axis=1)
            np.add.at(gradient, pieces.columns, gradients[np.arange(len(steepest)), steepest])
            is_chosen = pieces.monomials.rows % pieces.piece_count == steepest[pieces.terms]
            is_chosen &= pieces.data_columns >= 0
            chosen.append((pieces.monomials[is_chosen], pieces.data_columns[is_chosen]))
        columns = np.arange(len(gradient))
        direction = transport.unscale_moves(cost.direction(gradient)[None, None], columns[None])[
            0, 0
        ]
        slopes = Monomials.concatenate(
            [Monomials.build(0, m.symbols, 0, m.coefficients * direction[c]) for m, c in chosen]
        )
        return Rays(slopes.coalesce(), Monomials.build(0, 0, columns, direction), 1)

    def get_aggregators(self, mass: Array) -> list[RowAggregator | None]:
        """Return an aggregator for each block that can have one. They are cached for one `mass`."""
        if self._aggregators is None or self._aggregators[0] is not mass:
            self._aggregators = mass, [RowAggregator.from_block(b, mass) for b in self.blocks]
        return self._aggregators[1]

    def evaluate_worst_case(
        self, symbol_values: Array, mass: Array, tail: float, unit: float
    ) -> DualEvaluation:
        """Return the dual's minimum in ν. If rows aggregate, only its last step reads them all."""
        if self.has_recourse or not (
            tail == 1 and self.has_multiplier and any(self.get_aggregators(mass))
        ):
            return min(self.search_multiplier(symbol_values, mass, tail, unit), key=_get_bound)

        def evaluate_totals(multiplier: float) -> DualEvaluation:
            totals = np.zeros((2, 1))
            for block, aggregator in zip(self.blocks, self.get_aggregators(mass), strict=True):
                if aggregator:
                    means = aggregator.compute_means(symbol_values, multiplier)
                    totals[:, 0] += means.value, means.costs.sum()
                else:
                    best = block.find_maximizers(symbol_values, multiplier)
                    totals[:, 0] += (best.values @ mass).sum(), (best.costs @ mass).sum()
            return DualEvaluation(multiplier, totals[0], totals[1], np.ones(1), np.empty(0))

        minimum = self._compute_min_multiplier(symbol_values)
        bracket = self._search_dual(evaluate_totals, symbol_values, minimum, 1.0, unit)
        return self._evaluate_dual(symbol_values, mass, 1, min(bracket, key=_get_bound).multiplier)

    def _search_dual(
        self,
        evaluate: Callable[[float], DualEvaluation],
        symbol_values: Array,
        minimum: float,
        tail: float,
        unit: float,
    ) -> Bracket:
        """Search from the solver's ν at this point, if there is one."""
        assert self.transport
        known, order = self._get_refined_multiplier(symbol_values), self.transport.order
        elasticity = order / (order - 1) if order > 1 else _JUMP_ELASTICITY if known else 1.0
        initial = (known or 0.0) / tail or minimum or 0.1 * unit
        return search_dual_multiplier(
            evaluate, initial, max(minimum, MIN_MULTIPLIER * unit), elasticity
        )

    def _compute_min_multiplier(self, symbol_values: Array) -> float:
        rays = self.find_rays(symbol_values)
        return rays.compute_min_multiplier(symbol_values) if rays else 0.0

    def _evaluate_dual(
        self, symbol_values: Array, mass: Array, tail: float, scaled_multiplier: float
    ) -> DualEvaluation:
        maximizers = self.find_maximizers(symbol_values, tail * scaled_multiplier)
        values = self.add_values(maximizers)
        weights = mass if tail == 1 else compute_tail_weights(values, mass, tail)
        costs = tail * self.add_costs(maximizers)
        return DualEvaluation(scaled_multiplier, values, costs, weights, np.empty(0))

    def search_multiplier(
        self, symbol_values: Array, mass: Array, tail: float, unit: float
    ) -> Bracket:
        """Minimise ν/`tail` + CVaR(the rows' maxima at ν), the dual of the worst-case CVaR.

        Return the evaluations on either side of the optimal ν/`tail`. `unit` is the magnitude of
        the function, from which the search starts.
        """

        key = symbol_values.tobytes(), tail
        if self._latest_search and self._latest_search[0] == key and self._latest_search[1] is mass:
            return self._latest_search[2]
        bracket = self._bracket_multiplier(symbol_values, mass, tail, unit)
        self._latest_search = key, mass, bracket
        return bracket

    def _bracket_multiplier(
        self, symbol_values: Array, mass: Array, tail: float, unit: float
    ) -> Bracket:
        evaluate_dual = partial(self._evaluate_dual, symbol_values, mass, tail)
        minimum = self._compute_min_multiplier(symbol_values) / tail
        while True:
            if self.has_multiplier:
                lower, upper = self._search_dual(evaluate_dual, symbol_values, minimum, tail, unit)
            else:
                lower = upper = evaluate_dual(0.0)
            best, refined = (
                min(lower, upper, key=_get_bound),
                self._get_refined_multiplier(symbol_values),
            )
            # The dual's exact value at any ν is an upper bound, so a known one may be near enough.
            if self.has_recourse and refined and refined / tail >= minimum:
                excess = evaluate_dual(refined / tail).bound - best.bound
                if excess <= _REFINEMENT_TOLERANCE * abs(best.bound):
                    return lower, upper
            if not self.refine_moves(symbol_values, tail * best.multiplier):
                return lower, upper
