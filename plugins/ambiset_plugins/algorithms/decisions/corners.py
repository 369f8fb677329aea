"""The exact search for each row's best move under a recourse term, with norm 1."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ambiset import Array, SolveError, check_time_limit, get_seconds_left, row_blocks
from ambiset_plugins.algorithms.decisions.dual_simplex import DualSolutions, ParametricProgram
from ambiset_plugins.algorithms.decisions.terms import SIGNS
from ambiset_plugins.algorithms.decisions.transport import Transport

MAX_CORNER_COUNT = 1 << 16
"""The most corners for each row that are enumerated where no integer program applies."""
_MAX_PREFERRED_CORNER_COUNT = 1 << 12
_MAX_KNOWN_DUALS = 300
_MAX_ASCENT_STEPS = 5


class RecourseFunction(Protocol):
    """What the search needs of a `Recourse`."""

    @property
    def program(self) -> ParametricProgram: ...

    @property
    def cost_unit(self) -> float: ...

    @property
    def columns(self) -> Array: ...

    def solve(
        self, coefficients: Array, points: Array, bases: Array | None = None
    ) -> tuple[Array, DualSolutions]: ...


@dataclass
class CornerSearch:
    """Find, for each of `points`, the best move whose net value exceeds its `thresholds` entry.

    The net value is the term minus `multiplier` times the cost, and is infinite where the term is
    infeasible. The result is in `moves`, whose rows are 0 where there is no such move.
    """

    recourse: RecourseFunction
    coefficients: Array
    transport: Transport
    multiplier: float
    points: Array
    bases: Array
    thresholds: Array
    moves: Array = field(init=False)

    def __post_init__(self) -> None:
        self.moves = np.zeros(self.points.shape)
        self.steps = self.transport.steps[self.recourse.columns]
        self.inverse_steps = np.divide(1, self.steps, out=0 * self.steps, where=self.steps > 0)

    def compute_costs(self, moves: Array) -> Array:
        if math.isinf(self.transport.order):
            return np.zeros(len(moves))
        return np.asarray(np.abs(moves) @ self.inverse_steps)

    def _try_moves(self, rows: Array, moves: Array, bases: Array) -> tuple[Array, DualSolutions]:
        """Evaluate moves of `rows`, record the improvements, and return the net values."""
        values, solutions = self.recourse.solve(self.coefficients, self.points[rows] + moves, bases)
        values -= self.multiplier * self.compute_costs(moves)
        values[solutions.rays.any(axis=1)] = np.inf
        better = np.flatnonzero(values > self.thresholds[rows])
        better = better[np.argsort(values[better])]  # the last assignment to a row stays
        self.thresholds[rows[better]], self.moves[rows[better]] = values[better], moves[better]
        return values, solutions

    def search_axes(self) -> None:
        """Try moving each column by the radius: the corners of the ball at order inf."""
        rows = np.arange(len(self.points))
        for move in np.diag(self.steps)[self.steps > 0]:
            for sign in SIGNS:
                self._try_moves(rows, np.tile(sign * move, (len(rows), 1)), self.bases)

    def search_box(self, values: Array, max_slopes: Array, known_weights: Array) -> None:
        """Search the points whose columns each stay or lie at a bound, at order 1.

        `values` is the term at the unmoved points, and `max_slopes` its largest slope for each sign
        and column. `known_weights` are dual points, from which a local search runs first.
        """
        columns = self.recourse.columns
        with np.errstate(invalid="ignore"):
            max_gains = max_slopes - self.multiplier * self.inverse_steps
        is_useful = self.transport.is_bounded[:, columns] & (max_gains > 0)
        if not is_useful.any():
            return
        bounds = self.transport.box[:, None, columns]
        slack = np.where(is_useful[:, None], np.abs(bounds - self.points), 0.0)
        self._search_locally(slack, known_weights)
        if self.moves.any():
            return
        corner_count = math.prod(map(int, 1 + is_useful.sum(axis=0)))
        is_finite = np.isfinite(max_slopes[:, is_useful.any(axis=0)]).all()
        if corner_count > _MAX_PREFERRED_CORNER_COUNT and is_finite:
            self._solve_integer_programs(slack, max_slopes, is_useful)
            return
        if corner_count > MAX_CORNER_COUNT:
            raise SolveError(
                f"the recourse can be infeasible, so {corner_count:,} corners of ambiguity.bounds "
                f"need checking for each row, and the limit is {MAX_CORNER_COUNT:,}",
                hint="add a recourse variable that covers any shortfall at a price",
            )
        gain_bounds = slack * np.where(slack > 0, max_gains[:, None], 0.0)
        width = corner_count * (len(columns) + self.bases.shape[1])
        for block in row_blocks(len(values), width, 1 << 22):
            self._enumerate_corners(np.arange(len(values))[block], values, slack, gain_bounds)

    def _search_locally(self, slack: Array, known_weights: Array) -> None:
        """Alternate between the best move for a dual point, and the best dual point for a move."""
        stride = max(1, len(known_weights) // _MAX_KNOWN_DUALS)
        pieces = known_weights[::stride] @ self.coefficients[0]
        prices = self.multiplier * self.inverse_steps
        gains = np.maximum(SIGNS[:, None, None] * pieces[:, 1:] - prices, 0.0)
        rows, known_slopes = np.arange(len(self.points)), np.empty(self.points.shape)
        for block in row_blocks(len(rows), len(pieces)):
            net_values = pieces[:, 0] + self.points[block] @ pieces[:, 1:].T
            net_values += (slack[:, block] @ gains.swapaxes(1, 2)).sum(axis=0)
            known_slopes[block] = pieces[net_values.argmax(axis=1), 1:]
        extreme_slopes = (np.full(self.points.shape, sign * np.inf) for sign in SIGNS)
        for slopes in (known_slopes, *extreme_slopes):
            bases, previous = self.bases, np.zeros(self.points.shape)
            for _ in range(_MAX_ASCENT_STEPS):
                moves = slack[1] * (slopes > prices) - slack[0] * (slopes < -prices)
                if np.array_equal(moves, previous):
                    break
                solutions = self._try_moves(rows, moves, bases)[1]
                slopes = self.recourse.cost_unit * solutions.duals @ self.coefficients[0, :-1, 1:]
                slopes += self.coefficients[0, -1, 1:]
                bases, previous = solutions.bases, moves

    def _enumerate_corners(
        self, rows: Array, values: Array, slack: Array, gain_bounds: Array
    ) -> None:
        """Branch on one column at a time, and prune by the most that the others could add."""
        column_bounds = gain_bounds.max(axis=0)
        order = np.argsort(-column_bounds[rows].sum(axis=0))
        nodes = rows, np.zeros((len(rows), len(order))), values[rows], self.bases[rows]
        for depth, column in enumerate(order):
            rows, moves, values, bases = nodes
            remaining = column_bounds[rows][:, order[depth + 1 :]].sum(axis=1)
            branches = []
            for side, sign in enumerate(SIGNS):
                gains = gain_bounds[side, rows, column]
                is_open = (gains > 0) & (values + gains + remaining > self.thresholds[rows])
                if is_open.any():
                    open_rows, new_moves = rows[is_open], moves[is_open]
                    new_moves[:, column] = sign * slack[side, open_rows, column]
                    new_values, solutions = self._try_moves(open_rows, new_moves, bases[is_open])
                    branches.append((open_rows, new_moves, new_values, solutions.bases))
            is_open = values + remaining > self.thresholds[rows]
            branches.append((rows[is_open], moves[is_open], values[is_open], bases[is_open]))
            rows, moves, values, bases = map(np.concatenate, zip(*branches, strict=True))
            nodes = rows, moves, values, bases

    def _solve_integer_programs(self, slack: Array, max_slopes: Array, is_useful: Array) -> None:
        """Maximise over the dual point π and a binary b for each move of a column to a bound.

        A move's gain g for each unit of slack is at most b·(its largest), and at most its slope
        under π less the price, plus (1 − b) times the most by which that can be negative.
        """
        program, unit = self.recourse.program, self.recourse.cost_unit
        sides, columns = np.nonzero(is_useful)
        count, dual_count = len(sides), program.row_count
        sizes = slack[sides, :, columns].mean(axis=1) / unit + 1e-300
        prices = self.multiplier * self.inverse_steps[columns]
        upper = (max_slopes[sides, columns] - prices) * sizes
        lower = np.maximum(max_slopes[1 - sides, columns] + prices, 0.0) * sizes
        slopes = (self.coefficients[0][:, 1 + columns] * SIGNS[sides] * sizes).T
        identity = np.eye(count)
        matrix = np.block(
            [
                [program.matrix.T, np.zeros((program.column_count, 2 * count))],
                [np.zeros((count, dual_count)), identity, -np.diag(upper)],
                [-unit * slopes[:, :-1], identity, np.diag(lower)],
            ]
        )
        limits = np.concatenate([program.costs, 0 * lower, slopes[:, -1] - prices * sizes + lower])
        from ambiset_plugins.algorithms.highs import create_model  # `validate` loads no HiGHS

        model = create_model(
            mip_rel_gap=0.0, mip_abs_gap=1e-10, mip_feasibility_tolerance=1e-9, presolve="off"
        )
        variables, binaries = np.arange(matrix.shape[1]), dual_count + count + np.arange(count)
        upper_bounds = np.append(np.full(dual_count + count, np.inf), np.ones(count))
        model.addVars(len(variables), np.zeros(len(variables)), upper_bounds)
        model.changeColsIntegrality(count, binaries, np.ones(count, np.uint8))
        rows, entries = np.nonzero(matrix)
        starts = np.searchsorted(rows, np.arange(len(matrix)))
        no_limits = np.full(len(matrix), -np.inf)
        model.addRows(
            len(matrix), no_limits, limits, len(rows), starts, entries, matrix[rows, entries]
        )
        moves = np.zeros(self.points.shape)
        for row, point in enumerate(self.points):
            right_side = self.coefficients[0, :-1, 1:] @ point + self.coefficients[0, :-1, 0]
            row_slack = slack[sides, row, columns]
            objective = np.concatenate([right_side, row_slack / sizes / unit, np.zeros(count)])
            model.changeColsCost(len(variables), variables, -objective)
            model.setOptionValue("time_limit", model.getRunTime() + max(get_seconds_left(), 0.01))
            model.run()
            check_time_limit()
            if (status := model.getModelStatus().name) != "kOptimal":
                raise SolveError(f"HiGHS stopped on a row's worst move with status {status}")
            is_chosen = np.array(model.getSolution().col_value)[binaries] > 0.5
            np.add.at(moves[row], columns, SIGNS[sides] * row_slack * is_chosen)
        self._try_moves(np.arange(len(moves)), moves, self.bases)
