"""A term that is the optimum of a linear program: min q·y subject to Wy ≥ h(θ, x), y ≥ 0.

By duality it is a maximum of affine functions, one for each vertex of the dual set. With norm 1, a
row's best move is to a corner: at order 1 each column stays or goes to a bound, and at order inf
one column moves by the radius (Hanasusanto and Kuhn, 2018; Xie, 2020). The term keeps a list of
candidate moves, which `refine_moves` extends by an exact search.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ambiset import Array, UnboundedError, row_blocks
from ambiset.problems.decision import Monomials
from ambiset_plugins.algorithms.decisions.corners import CornerSearch
from ambiset_plugins.algorithms.decisions.dual_simplex import (
    DualSolutions,
    ParametricProgram,
    UnboundedProgramError,
)
from ambiset_plugins.algorithms.decisions.terms import SIGNS, Cuts, Maximizers, Pieces
from ambiset_plugins.algorithms.decisions.transport import Transport

_MAX_FEASIBILITY_CUTS = 10
_IMPROVEMENT_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Recourse:
    """The term `cost_unit` × (the optimum of `program`) + an affine offset."""

    pieces: Pieces
    """The rows of h, and then the offset."""
    program: ParametricProgram
    cost_unit: float
    row_causes: list[str]
    """The constraint behind each row of h; empty for one that only defines a maximum."""
    variable_names: list[str]
    axis_ray_cache: dict[bytes, tuple[Array, DualSolutions]] = field(default_factory=dict)

    @property
    def columns(self) -> Array:
        return np.asarray(self.pieces.columns[0])

    def solve(
        self, coefficients: Array, points: Array, bases: Array | None = None
    ) -> tuple[Array, DualSolutions]:
        """Return the term at each row of `points`, and the programs' solutions.

        Where the program is infeasible, the value is that of some dual point.
        """
        affine = points @ coefficients[0, :, 1:].T + coefficients[0, :, 0]
        try:
            solutions = self.program.solve(affine[:, :-1], bases)
        except UnboundedProgramError as error:
            raise UnboundedError(
                f"the loss has no lower bound in the recourse variable "
                f"{self.variable_names[error.args[0]]}",
                hint="give it a `min`, a `max` or a constraint",
            ) from None
        optima = np.vecdot(solutions.duals, affine[:, :-1])
        return self.cost_unit * optima + affine[:, -1], solutions

    def get_piece_weights(self, solutions: DualSolutions, uses_rays: bool = False) -> Array:
        """Return the weights of `pieces` in a minorant of the term, or in a feasibility cut."""
        weights = np.pad(self.cost_unit * solutions.duals, ((0, 0), (0, 1)), constant_values=1.0)
        if uses_rays:
            is_infeasible = solutions.rays.any(axis=1)
            weights[is_infeasible] = np.pad(solutions.rays[is_infeasible], ((0, 0), (0, 1)))
        return weights

    def list_causes(self, ray: Array) -> frozenset[str]:
        return frozenset(self.row_causes[row] for row in np.flatnonzero(ray > 1e-9)) - {""}


class RecourseTerm:
    """A `Recourse` on the rows of a sample. It has the methods of `MaxAffineTerms`."""

    def __init__(
        self, recourse: Recourse, x_transposed: Array, transport: Transport | None
    ) -> None:
        self.recourse, self.pieces, self.transport = recourse, recourse.pieces, transport
        self.columns = recourse.columns
        self.points = np.ascontiguousarray(x_transposed[self.columns].T)
        # The candidate moves. The first for each row is to stay.
        self.rows, self.costs = np.arange(len(self.points)), np.zeros(len(self.points))
        self.moves = np.zeros(self.points.shape)
        self._bases: Array | None = None
        self._latest: tuple[Array, Array, DualSolutions] | None = None

    def _solve_candidates(self, coefficients: Array) -> tuple[Array, DualSolutions]:
        if self._latest is None or not np.array_equal(self._latest[0], coefficients):
            points = self.points[self.rows] + self.moves
            values, solutions = self.recourse.solve(coefficients, points, self._bases)
            self._latest, self._bases = (coefficients, values, solutions), solutions.bases
        return self._latest[1:]

    def _select_best(self, values: Array, multiplier: float) -> tuple[Array, Array]:
        """Return each row's best candidate, and its value less ν times its cost."""
        row_count = len(self.points)
        if math.isinf(multiplier) or len(values) == row_count:
            return np.arange(row_count), values[:row_count]
        net_values = values - multiplier * self.costs
        order = np.lexsort((-net_values, self.rows))
        best = order[np.searchsorted(self.rows[order], np.arange(row_count))]
        return best, net_values[best]

    def find_maximizers(self, symbol_values: Array, multiplier: float) -> Maximizers:
        coefficients = self.pieces.compute_coefficients(symbol_values)
        values, solutions = self._solve_candidates(coefficients)
        best, net_values = self._select_best(values, multiplier)
        moves = self.moves[best].T[None] if len(values) > len(best) else None
        weights = self.recourse.get_piece_weights(solutions)[best]
        cuts = self._make_feasibility_cuts(coefficients, solutions)
        return Maximizers(net_values[None], self.costs[best][None], moves, weights, cuts)

    def measure_infeasibility(self, symbol_values: Array) -> Array:
        """Return 0 for each unmoved row that has a feasible recourse, and over 1 for the others."""
        coefficients = self.pieces.compute_coefficients(symbol_values)
        rays = self._solve_candidates(coefficients)[1].rays[: len(self.points)]
        excess = np.vecdot(rays @ coefficients[0, :-1], _prepend_ones(self.points))
        return np.asarray(rays.any(axis=1) + excess)

    def _make_feasibility_cuts(self, coefficients: Array, solutions: DualSolutions) -> Cuts | None:
        if not len(infeasible := np.flatnonzero(solutions.rays.any(axis=1))):
            return None
        rays = np.pad(solutions.rays[infeasible], ((0, 0), (0, 1)))
        points = _prepend_ones(self.points[self.rows[infeasible]] + self.moves[infeasible])
        order = np.argsort(-np.vecdot(rays @ coefficients[0], points), kind="stable")
        distinct = np.unique(rays[order].round(9), axis=0, return_index=True)[1]
        chosen = order[np.sort(distinct)[:_MAX_FEASIBILITY_CUTS]]
        monomials = self.pieces.monomials
        weights = rays[chosen][:, monomials.rows] * points[chosen][:, monomials.columns]
        return Cuts(
            self.pieces.combine_entries(weights), list(map(self.recourse.list_causes, rays[chosen]))
        )

    def build_minorants(self, maximizers: Maximizers, weights: Array, groups: Array) -> Monomials:
        points = self.points if maximizers.moves is None else self.points + maximizers.moves[0].T
        monomials, weighted = self.pieces.monomials, _prepend_ones(points) * weights[:, None]
        entry_weights = np.zeros((groups[-1] + 1, len(monomials)))
        for rows in row_blocks(len(points), len(monomials), 1 << 18):
            products = maximizers.duals[rows, monomials.rows] * weighted[rows, monomials.columns]
            starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
            entry_weights[groups[rows][starts]] += np.add.reduceat(products, starts)
        return self.pieces.combine_entries(entry_weights)

    def _solve_axis_rays(self, coefficients: Array) -> tuple[Array, DualSolutions]:
        """Solve the homogeneous program for each sign and column, in that order.

        It seldom depends on the decision, so the latest result is cached.
        """
        homogeneous, cache = coefficients.copy(), self.recourse.axis_ray_cache
        homogeneous[..., 0] = 0.0
        if (result := cache.get(key := homogeneous.tobytes())) is None:
            sizes = np.abs(coefficients[0, :-1, 1:]).max(axis=0)
            sizes[sizes == 0] = 1.0
            directions = np.concatenate([np.diag(sign / sizes) for sign in SIGNS])
            slopes, solutions = self.recourse.solve(homogeneous, directions)
            slopes[solutions.rays.any(axis=1)] = np.inf
            cache.clear()
            result = cache[key] = slopes.reshape(2, -1) * sizes, solutions
        return result

    def weigh_axis_rays(self, symbol_values: Array) -> tuple[Array, dict[int, frozenset[str]]]:
        """The mapping has the key 2·column + sign index for each infeasible direction."""
        width, monomials = len(self.columns), self.pieces.monomials
        solutions = self._solve_axis_rays(self.pieces.compute_coefficients(symbol_values))[1]
        weights = self.recourse.get_piece_weights(solutions, uses_rays=True).reshape(2, width, -1)
        infeasible = {
            int(2 * self.columns[index % width] + index // width): self.recourse.list_causes(ray)
            for index, ray in enumerate(solutions.rays)
            if ray.any()
        }
        return weights[:, monomials.columns - 1, monomials.rows], infeasible

    def refine_moves(self, symbol_values: Array, multiplier: float) -> bool:
        """Add the moves that beat the candidates, and return whether there were any."""
        transport, coefficients = self.transport, self.pieces.compute_coefficients(symbol_values)
        if transport is None or not transport.steps[self.columns].any():
            return False
        if transport.order == 1 and not transport.is_bounded[:, self.columns].any():
            return False
        values, solutions = self._solve_candidates(coefficients)
        if solutions.rays.any():
            return False
        best_values = self._select_best(values, multiplier)[1]
        tolerance = _IMPROVEMENT_TOLERANCE * float(np.abs(values).mean() + self.recourse.cost_unit)
        row_count = len(self.points)
        search = CornerSearch(
            self.recourse,
            coefficients,
            transport,
            multiplier,
            self.points,
            solutions.bases[:row_count],
            best_values + tolerance,
        )
        if transport.order == 1:
            slopes = self._solve_axis_rays(coefficients)[0]
            search.search_box(
                values[:row_count], slopes, self.recourse.get_piece_weights(solutions)
            )
        else:
            search.search_axes()
        if not len(rows := np.flatnonzero(search.moves.any(axis=1))):
            return False
        self.rows = np.append(self.rows, rows)
        self.costs = np.append(self.costs, search.compute_costs(search.moves[rows]))
        self.moves = np.concatenate([self.moves, search.moves[rows]])
        self._bases, self._latest = np.concatenate([solutions.bases, solutions.bases[rows]]), None
        return True


def _prepend_ones(points: Array) -> Array:
    return np.column_stack([np.ones(len(points)), points])
