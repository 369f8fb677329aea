"""The outer approximation of one risk in the master problem.

With the multiplier ν of the transport budget, the threshold τ of a CVaR at tail α, and gᵢ(θ, ν) row
i's value after its best move, the risk is the minimum over ν and τ of

    ν/α + τ + max over the set's weights q of Σ qᵢ (gᵢ − τ)₊ / α,

or of ν + Σ qᵢgᵢ for the mean. Where q is fixed, the sum splits into groups of rows, and for the
mean into terms too. Each such component gets its own variable and cuts.
"""

import math
from collections.abc import Sequence

import numpy as np

from ambiset import Array
from ambiset.problems.decision import Monomials
from ambiset_plugins.algorithms.decisions.aggregation import RowAggregator
from ambiset_plugins.algorithms.decisions.evaluator import Risk
from ambiset_plugins.algorithms.decisions.master import MasterProblem
from ambiset_plugins.algorithms.decisions.recourse import RecourseTerm
from ambiset_plugins.algorithms.decisions.terms import Cuts, MaxAffineTerms, Maximizers

_GROUPS_PER_VARIABLE = 2
_MAX_GROUP_COUNT = 40
_MAX_CUT_ENTRIES = 1_000_000
_MAX_MULTIPLIER_DECREASE = 0.1
"""Above order 1, ν falls by at most this factor in a round, since moves grow as it nears 0."""
_MAX_ROBUST_CUTS = 10
_ACTIVE_SLACK = 1e-2
_COMPONENT_RESOLUTION = 100
"""How much finer than the magnitude of a component its variable's unit is."""


class RiskCuts:
    """The variables and cuts of a risk with a positive tail. `expression` bounds it from below."""

    def __init__(self, risk: Risk, master: MasterProblem) -> None:
        self.risk, self.function = risk, risk.function
        self.splits_terms = risk.tail == 1 and not risk.reweighting
        row_count = len(risk.mass)
        blocks = self.function.blocks
        self.aggregators: Sequence[RowAggregator | None] = [None] * len(blocks)
        if self.splits_terms:
            self.aggregators = self.function.get_aggregators(risk.mass)
        counts = [
            1 if a else n for a, n in zip(self.aggregators, self._count_groups(), strict=True)
        ]
        sizes = [g * len(b.pieces.columns) for g, b in zip(counts, blocks, strict=True)]
        component_count = sum(sizes) if self.splits_terms else max(counts, default=1)
        self.unit = risk.unit / _COMPONENT_RESOLUTION / max(component_count, 1)
        lower = -np.inf if risk.tail == 1 else 0.0
        self.symbols = master.add_variables(np.full(component_count, self.unit), lower, np.inf)
        self.groups = [np.arange(row_count) * count // row_count for count in counts]
        self.offsets = np.cumsum([0, *sizes])
        self._negated_components = Monomials.build(
            np.arange(component_count), self.symbols, 0, -1.0
        )
        parts = [Monomials.build(0, self.symbols)]
        units = np.array([risk.unit / _COMPONENT_RESOLUTION])
        self.multiplier = self.threshold = 0
        """The symbols of ν and τ, or 0 where there is none."""
        if self.function.has_multiplier:
            self.multiplier = int(master.add_variables(units * risk.tail, 0.0, np.inf)[0])
            parts.append(Monomials.build(0, self.multiplier, 0, 1 / risk.tail))
        if risk.tail < 1:
            self.threshold = int(master.add_variables(units, -np.inf, np.inf)[0])
            parts.append(Monomials.build(0, self.threshold))
        self.expression = Monomials.concatenate(parts)
        self.latest_multiplier = risk.unit * risk.tail
        self._history: list[Monomials] = []

    def _count_groups(self) -> list[int]:
        """Return how many groups of rows each block has. A term with more variables needs more."""
        all_pieces = [block.pieces for block in self.function.blocks]
        counts = [pieces.max_symbol_count * (pieces.piece_count > 1) for pieces in all_pieces]
        if not self.splits_terms:
            counts = [sum(p.max_symbol_count * len(p.columns) for p in all_pieces)] * len(counts)
        limit = min(_MAX_GROUP_COUNT, len(self.risk.mass))
        limit = min(limit, _MAX_CUT_ENTRIES // (sum(len(p.monomials) for p in all_pieces) or 1))
        if self.risk.reweighting:
            limit = 1
        return [max(1, min(_GROUPS_PER_VARIABLE * (count - 1), limit)) for count in counts]

    @property
    def is_separable(self) -> bool:
        """Whether each cut involves few variables, so that little stabilisation is needed."""
        return self.splits_terms and self.function.has_small_terms

    def update_model(self) -> None:
        """Add any new variables to the master problem, before it is solved."""

    def make_initial_cuts(self, values: Array) -> list[Cuts]:
        """Return cuts that bound the master problem in ν and τ: no row moves, and all count."""
        if self.splits_terms:
            return self._cut_each_term(values, math.inf)[1]
        maximizers = self.function.find_maximizers(values, math.inf)
        return [self._cut_whole_rows(maximizers, self.risk.mass / self.risk.tail)]

    def make_rough_cuts(self, values: Array) -> Cuts:
        """Return cuts at a point whose ν may be far off. At order 1 most rows stay, so all do."""
        transport = self.function.transport
        if transport and transport.order == 1:
            return self.make_initial_cuts(values)[0]
        return self.evaluate_cuts(values)[1][0]

    def evaluate_cuts(self, values: Array) -> tuple[float, list[Cuts]]:
        """Return an upper bound on the risk, and cuts, of which the first are on its components.

        ν may be raised, in place, to get them.
        """
        risk, function, multiplier = self.risk, self.function, 0.0
        rays, cuts = function.find_rays(values), []
        if self.multiplier:
            multiplier = max(values[self.multiplier], 0.0)
            if rays:
                multiplier = max(multiplier, rays.compute_min_multiplier(values))
            elif function.transport and function.transport.order > 1:
                floor = max(_MAX_MULTIPLIER_DECREASE * self.latest_multiplier, 1e-14 * risk.unit)
                multiplier = max(multiplier, floor)
            values[self.multiplier] = self.latest_multiplier = multiplier
        make_cuts = self._cut_each_term if self.splits_terms else self._cut_weighted_rows
        bound, optimality_cuts, maximizers = make_cuts(values, multiplier)
        bound += multiplier / risk.tail
        cuts += optimality_cuts
        transport = function.transport
        if self.splits_terms and function.has_recourse and not (transport and transport.order > 1):
            self._history.append(cuts[0].monomials)
        if rays:
            ray_rows = np.setdiff1d(rays.slopes.rows, list(rays.infeasible))
            slopes = rays.slopes[np.isin(rays.slopes.rows, ray_rows)]
            limits = Monomials.build(ray_rows, self.multiplier, 0, -1.0)
            cuts.append(Cuts(Monomials.concatenate([slopes, limits]), unit=self.unit))
        feasibility_cuts = function.list_feasibility_cuts(maximizers, rays)
        return math.inf if feasibility_cuts else bound, cuts + feasibility_cuts

    def list_reusable_cuts(self, values: Array) -> Monomials:
        """Return the recourse's cuts that are active at `values` and move no row.

        They hold for the mean on the same rows at any radius.
        """
        cuts = Monomials.stack(self._history).coalesce()
        is_kept = cuts.evaluate(values, 0) > -_ACTIVE_SLACK * self.unit
        if self.multiplier:
            is_kept[cuts.rows[cuts.symbols == self.multiplier]] = False
        return cuts.take_rows(np.flatnonzero(is_kept))

    def _cut_each_term(
        self, values: Array, multiplier: float
    ) -> tuple[float, list[Cuts], list[Maximizers]]:
        """Return the mean of the rows' values, and cuts, where each term has its own components."""
        mean, parts, maximizers = 0.0, [self._negated_components], []
        for index, block in enumerate(self.function.blocks):
            if block.pieces.shape == (1, 1, 1):  # affine in the decision alone, so its own cut
                mean += float(block.pieces.compute_coefficients(values).sum())
                parts.append(block.pieces.monomials.with_rows(self.offsets[index]))
                continue
            if aggregator := self.aggregators[index]:
                value, costs, moments = aggregator.compute_means(values, multiplier)
                part = block.pieces.combine_entries(moments.reshape(1, -1)[:, block.pieces.slots])
                if self.multiplier:
                    rows = self.offsets[index] + np.arange(len(costs))
                    parts.append(Monomials.build(rows, self.multiplier, 0, -costs))
            else:
                maximizers.append(best := block.find_maximizers(values, multiplier))
                value = float((best.values @ self.risk.mass).sum())
                part = self._build_minorants(block, best, self.risk.mass, self.groups[index])
            mean += value
            parts.append(part.with_rows(part.rows + self.offsets[index]))
        return mean, [Cuts(Monomials.concatenate(parts), unit=self.unit)], maximizers

    def _cut_weighted_rows(
        self, values: Array, multiplier: float
    ) -> tuple[float, list[Cuts], list[Maximizers]]:
        """Return the same where the weights, or the tail, depend on each row's whole value."""
        value, weights, maximizers = self._weigh_rows(values, multiplier)
        return value, [self._cut_whole_rows(maximizers, weights)], maximizers

    def _weigh_rows(
        self, values: Array, multiplier: float
    ) -> tuple[float, Array, list[Maximizers]]:
        """Return the risk less ν's part, and the weights of the rows in its subgradient."""
        risk, maximizers = self.risk, self.function.find_maximizers(values, multiplier)
        terms, weights, threshold = self.function.add_values(maximizers), risk.mass, 0.0
        if self.threshold:
            threshold = values[self.threshold]
            terms = np.maximum(terms - threshold, 0.0) / risk.tail
        if risk.reweighting:
            weights = risk.reweighting.compute_worst_weights(terms, weights)
        value = threshold + float(weights @ terms)
        if self.threshold:
            weights = weights * (terms > 0) / risk.tail
        return value, weights, maximizers

    def _build_minorants(
        self, block: MaxAffineTerms | RecourseTerm, best: Maximizers, weights: Array, groups: Array
    ) -> Monomials:
        """Return `block.build_minorants`, less ν times the weighted costs of the moves."""
        part = block.build_minorants(best, weights, groups)
        if not self.multiplier or best.moves is None:
            return part
        starts = np.searchsorted(groups, np.arange(groups[-1] + 1))
        costs = np.add.reduceat(best.costs * weights, starts, axis=1).T.ravel()
        return Monomials.concatenate(
            [part, Monomials.build(np.arange(len(costs)), self.multiplier, 0, -costs)]
        )

    def _cut_whole_rows(self, maximizers: list[Maximizers], weights: Array) -> Cuts:
        parts = [self._negated_components]
        for block, best, groups in zip(self.function.blocks, maximizers, self.groups, strict=True):
            part = self._build_minorants(block, best, weights, groups)
            parts.append(part.with_rows(part.rows // len(best.values)))
        if self.threshold:
            totals = np.bincount(self.groups[0], weights) if self.groups else weights.sum()[None]
            parts.append(Monomials.build(np.arange(len(totals)), self.threshold, 0, -totals))
        return Cuts(Monomials.concatenate(parts), unit=self.unit)

    def refine_moves(self, values: Array) -> bool:
        return self.function.refine_moves(
            values, values[self.multiplier] if self.multiplier else 0.0
        )


class RobustCuts:
    """The cuts of a constraint that holds at every outcome. It has the methods of `RiskCuts`."""

    def __init__(self, risk: Risk) -> None:
        self.risk, self.function = risk, risk.function

    def evaluate_cuts(self, values: Array) -> tuple[float, list[Cuts]]:
        function, cause = self.function, frozenset({self.risk.cause})
        maximizers = function.find_maximizers(values, 0.0)
        row_values = function.add_values(maximizers)
        worst = np.sort(np.argsort(-row_values)[:_MAX_ROBUST_CUTS])
        weights = np.zeros(len(row_values))
        weights[worst] = 1.0
        groups = np.maximum(np.cumsum(weights).astype(np.intp) - 1, 0)
        parts = []
        for block, best in zip(function.blocks, maximizers, strict=True):
            part = block.build_minorants(best, weights, groups)
            parts.append(part.with_rows(part.rows // len(best.values)))
        cuts = [Cuts(Monomials.concatenate(parts), [cause] * len(worst))]
        excess = float(row_values.max())
        if rays := function.find_rays(values):
            causes = [cause | rays.list_causes(ray) for ray in range(rays.count)]
            cuts.append(Cuts(rays.slopes, causes))
            excess += rays.compute_min_multiplier(values)
        return excess, cuts

    def refine_moves(self, values: Array) -> bool:
        return self.function.refine_moves(values, 0.0)
