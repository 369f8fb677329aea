"""Split a convex expression into terms whose worst moves can be found separately."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ambiset import Array, SpecError, check_time_limit, require_memory
from ambiset.problems.decision import DecisionModel, Monomials, SymbolKind
from ambiset_plugins.algorithms.decisions.dual_simplex import ParametricProgram
from ambiset_plugins.algorithms.decisions.expansion import MAX_PIECE_COUNT, Expander
from ambiset_plugins.algorithms.decisions.recourse import Recourse
from ambiset_plugins.algorithms.decisions.scaling import Scaling
from ambiset_plugins.algorithms.decisions.terms import Pieces
from ambiset_plugins.algorithms.decisions.transport import Coupling, Transport

_MAX_PIECES_BEFORE_RECOURSE = 256


class Decomposer:
    """Decompose expressions of `model` for the moves of `transport`, or for rows that stay."""

    def __init__(self, model: DecisionModel, scaling: Scaling, transport: Transport | None) -> None:
        self.model, self.scaling, self.transport = model, scaling, transport
        self.expander = Expander(model.table)
        self.is_random = self.expander.is_random
        self.is_movable = np.zeros(len(scaling.columns), bool)
        self.is_joint, self.allows_recourse = False, True
        if transport:
            self.is_movable[1:] = transport.metric.movable
            self.is_joint = transport.coupling is Coupling.JOINT
            is_unbounded = math.isinf(transport.order) and not transport.is_bounded.any()
            self.allows_recourse = (transport.order == 1 and transport.norm == 1) or (
                is_unbounded and (transport.norm == 1 or self.is_movable.sum() == 1)
            )

    def split_terms(
        self, function: Monomials, constraints: Monomials, causes: Sequence[str]
    ) -> list[Pieces | Recourse]:
        """Return terms that add up to the minimum of `function` over the recourse variables.

        The rows of `constraints`, which `causes` describe, must be at most 0.
        """
        maxima = self.expander.list_maxima(np.append(function.symbols, constraints.symbols))
        epigraph = self.model.table.build_epigraph(maxima)
        rows = Monomials.concatenate([constraints, epigraph.with_rows(epigraph.rows + len(causes))])
        function_labels, row_labels, symbol_labels = self._label_components(function, rows)
        recourses, batches = [], defaultdict(list)
        labels = np.unique(np.append(function_labels, row_labels))
        # A component with one maximum and no recourse needs no loop: its pieces are given.
        is_single = np.bincount(symbol_labels[maxima], minlength=labels.max(initial=0) + 1) == 1
        is_recourse = self.model.table.kinds == SymbolKind.RECOURSE
        is_single &= ~np.isin(np.arange(len(is_single)), symbol_labels[is_recourse])
        for block in self.model.table.maxima:
            symbols = np.intersect1d(block.symbols, maxima)
            symbols = symbols[is_single[symbol_labels[symbols]]]
            if len(own_labels := symbol_labels[symbols]):
                is_own = np.isin(function_labels, own_labels)
                parts = function[is_own].with_rows(function_labels[is_own])
                batches[block.piece_count].append(self.expander.expand_single_maxima(parts, block))
                labels = np.setdiff1d(labels, own_labels)
        for label in labels:
            check_time_limit()
            part, own_rows = function[function_labels == label], rows[row_labels == label]
            symbols = np.flatnonzero((symbol_labels == label) & self.is_random)
            symbols = np.intersect1d(symbols, np.append(part.symbols, own_rows.symbols))
            moves = self.is_movable[np.append(part.columns, own_rows.columns)].any()
            can_be_recourse = self.allows_recourse or not moves
            has_recourse = (self.model.table.kinds[symbols] == SymbolKind.RECOURSE).any()
            limit = _MAX_PIECES_BEFORE_RECOURSE if can_be_recourse else MAX_PIECE_COUNT
            expansion = (
                None if has_recourse else self.expander.expand_expression(part, symbols, limit)
            )
            if expansion:
                pieces, count = expansion
                batches[count].append(pieces.with_rows(pieces.rows + label * count))
            elif can_be_recourse:
                recourses.append(self._build_recourse(part, own_rows, symbols, causes))
            else:
                raise _make_cost_error(has_recourse)
        terms = (self._group_terms(Monomials.concatenate(m), k) for k, m in batches.items())
        return [*chain.from_iterable(terms), *recourses]

    def _label_components(self, function: Monomials, rows: Monomials) -> tuple[Array, Array, Array]:
        """Label the entries of `function` and `rows`, and the symbols, by connected component.

        The nodes are the row-dependent symbols and the movable columns, and each row joins its
        own. Label 0 is for the entries of `function` that have neither.
        """
        symbol_count = len(self.is_random)

        def find_nodes(entries: Monomials) -> Array:
            columns = np.where(self.is_movable[entries.columns], symbol_count + entries.columns, 0)
            return np.where(self.is_random[entries.symbols], entries.symbols, columns)

        labels, nodes = np.arange(symbol_count + len(self.is_movable)), find_nodes(rows)
        if self.is_joint:
            labels[1:] = 1
        linked_rows, nodes = rows.rows[nodes > 0], nodes[nodes > 0]
        while True:
            row_labels = np.full(rows.rows.max(initial=0) + 1, len(labels))
            np.minimum.at(row_labels, linked_rows, labels[nodes])
            if (row_labels[linked_rows] == labels[nodes]).all():
                return labels[find_nodes(function)], row_labels[rows.rows], labels[:symbol_count]
            np.minimum.at(labels, labels[nodes], row_labels[linked_rows])
            while not np.array_equal(roots := labels[labels], labels):
                labels = roots

    def _group_terms(self, monomials: Monomials, piece_count: int) -> Iterator[Pieces]:
        """Group terms by how many columns they use. Row t·`piece_count` + k is piece k of one."""
        terms = np.unique(monomials.rows // piece_count, return_inverse=True)[1]
        is_used = np.zeros((terms.max(initial=0) + 1, len(self.is_movable)), bool)
        is_used[terms, monomials.columns] = is_used[:, 0] = True
        if self.transport and not self.transport.norm:  # such a cost is defined on whole rows
            is_used[(is_used & self.is_movable).any(axis=1)] = True
        widths, order = is_used.sum(axis=1), np.lexsort((monomials.symbols, terms))
        for width in np.unique(widths):
            members, entries = np.flatnonzero(widths == width), order[widths[terms[order]] == width]
            own, indices = monomials[entries], np.searchsorted(members, terms[entries])
            cells = np.flatnonzero(is_used[members])
            local = np.searchsorted(cells, indices * is_used.shape[1] + own.columns) % width
            rows = indices * piece_count + own.rows % piece_count
            columns = (cells % is_used.shape[1]).reshape(-1, width)[:, 1:] - 1
            yield Pieces(
                columns, piece_count, Monomials(rows, own.symbols, local, own.coefficients)
            )

    def _build_recourse(
        self, function: Monomials, rows: Monomials, symbols: Array, causes: Sequence[str]
    ) -> Recourse:
        """State min `function` subject to `rows` ≤ 0 in standard form, over scaled `symbols`."""
        model, units = self.model, self.scaling.symbols[symbols]
        lower, upper = np.tile([[-np.inf], [np.inf]], len(symbols))
        variables = symbols[symbols < len(model.lower)]
        lower[: len(variables)], upper[: len(variables)] = (
            model.lower[variables],
            model.upper[variables],
        )
        names = [model.name_symbol(s) for s in variables] + ["a maximum"] * (
            len(symbols) - len(variables)
        )
        old_rows, new_rows = np.unique(rows.rows, return_inverse=True)
        capped = np.flatnonzero(np.isfinite(upper))
        cap_rows = len(old_rows) + np.arange(len(capped))
        row_causes = [causes[row] if row < len(causes) else "" for row in old_rows]
        row_causes += [f"the `max` of {names[index]}" for index in capped]
        row_causes = row_causes or [""]
        count = len(row_causes)
        entries = Monomials.concatenate(
            [
                rows.with_rows(new_rows),
                Monomials.build(cap_rows, symbols[capped]),
                Monomials.build(cap_rows, 0, 0, -upper[capped]),
                function.with_rows(count),
            ]
        )
        require_memory(50.0 * count * (count + len(symbols)), "the recourse", "use fewer variables")
        is_variable = self.is_random[entries.symbols]
        own, matrix = entries[is_variable], np.zeros((count + 1, len(symbols)))
        matrix[own.rows, np.searchsorted(symbols, own.symbols)] = own.coefficients
        offsets = Monomials.build(
            np.arange(count + 1), 0, 0, matrix @ np.where(np.isinf(lower), 0, lower)
        )
        free = np.flatnonzero(np.isinf(lower))
        matrix = np.hstack([matrix * units, -(matrix * units)[:, free]])
        sizes = np.abs(matrix).max(axis=1)
        sizes[sizes == 0] = 1.0
        affine = Monomials.concatenate([entries[~is_variable], offsets]).coalesce()
        affine = affine.scale(np.append(1 / sizes[:-1], 1.0)[affine.rows])
        program = ParametricProgram(-matrix[:-1] / sizes[:-1, None], matrix[-1] / sizes[-1])
        names += [names[index] for index in free]
        pieces = next(self._group_terms(affine, count + 1))
        return Recourse(pieces, program, float(sizes[-1]), row_causes, names)


def _make_cost_error(has_recourse: bool) -> SpecError:
    hint = "use `cost: {norm: 1, order: 1}`, or `{norm: 1, order: inf}` with no bounds"
    if has_recourse:
        return SpecError(
            "with recourse, the worst case under this cost is NP-hard", "cost", hint=hint
        )
    return SpecError(
        f"under this cost the formula's maxima do not separate, and multiplied out they have more "
        f"than {MAX_PIECE_COUNT:,} pieces",
        "cost",
        hint=f"{hint}; maxima that share no column also work where the norm equals the order",
    )
