"""The worst-case risk as a CVXPY expression (Mohajerin Esfahani and Kuhn, 2018)."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from ambiset import (
    Array,
    FitProblem,
    SolveError,
    TransportBall,
    compute_conjugate_exponent,
    require_memory,
)
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius, make_box
from ambiset_plugins.algorithms.wasserstein.box import compute_bound_slack, compute_target_slack
from ambiset_plugins.algorithms.wasserstein.risk import compute_flip_cost

_BYTES_PER_CELL = 600.0
_BYTES_PER_MULTIPLIER = 4000.0
_MAX_BOUNDED_CELLS = 400_000


class Risk:
    """`expression` is the risk of β, when it is minimised subject to `constraints`.

    So that the program does not depend on the target's units, `beta` and u are in units of
    `argument_unit`, and `expression` is in units of `argument_unit * slope_unit`.
    """

    def __init__(
        self, problem: FitProblem, beta: Any, argument_unit: float = 1.0, slope_unit: float = 1.0
    ) -> None:
        self.design, self.loss, self.radius = problem.design, problem.loss, get_radius(problem)
        self.argument_unit, self.slope_unit = argument_unit, slope_unit
        design, self.order = self.design, problem.design.metric.order
        require_memory(_BYTES_PER_CELL * design.x.size, "the conic program", "use `solver: auto`")
        self.constraints: list[Any] = []
        self.u = design.offset / argument_unit + cp.multiply(design.sign, design.x @ beta)
        self.target_shift = design.label_reach / argument_unit
        pieces = self.loss.pieces() or ((), ())
        self.pieces = [
            (slope / slope_unit, intercept / (slope_unit * argument_unit))
            for slope, intercept in zip(*pieces, strict=True)
        ]
        if not self.radius:
            self.expression = design.mass @ self._build_losses(self.u)
            return
        if design.width:
            scaling, slopes = design.metric.reach, beta[: design.width]
            self.slopes = scaling @ slopes if scaling.ndim == 2 else cp.multiply(scaling, slopes)
        assert isinstance(problem.ambiguity, TransportBall)
        self.box = make_box(problem.ambiguity, design)
        if self.loss.quadratic and self.order == 2:
            error = cp.norm(cp.multiply(np.sqrt(design.mass), self.u))
            self.expression = argument_unit / slope_unit * cp.square(error + self._build_rho())
            return
        self.multiplier = cp.Variable(nonneg=True)
        list_terms = self._list_unbounded_terms if self.box is None else self._list_bounded_terms
        terms = list_terms(1)
        if math.isfinite(flip_cost := compute_flip_cost(design, self.radius)):
            terms += [term - flip_cost * self.multiplier for term in list_terms(-1)]
        self.expression = self.multiplier + design.mass @ _build_maximum(terms)

    def _build_losses(self, u: Any) -> Any:
        if self.pieces:
            return _build_maximum([slope * u + intercept for slope, intercept in self.pieces])
        unit = self.argument_unit
        if self.loss.quadratic:
            return unit / self.slope_unit * cp.square(u)
        if self.design.score_offset is not None:
            return self.loss.build_expression(self.design.y, unit * u) / (unit * self.slope_unit)
        losses: Any = self.loss.expression(unit * u)
        return losses / (unit * self.slope_unit)

    def _add_epigraph(self, convex: Any) -> Any:
        variable = cp.Variable(convex.shape, nonneg=True)
        self.constraints.append(convex <= variable)
        return variable

    def _build_rho(self) -> Any:
        """Return εκ."""
        cost = self.design.metric.cost
        kappa: Any = cost.dual_expression(self.slopes) if self.design.width else cp.Constant(0)
        if self.target_shift:
            parts = cp.reshape(
                cp.hstack([self._add_epigraph(kappa), self.target_shift]), (1, 2), "C"
            )
            kappa = self._build_row_norms(parts, compute_conjugate_exponent(self.order))[0]
        return self._add_epigraph(self.radius * kappa)

    def _build_gain(self, slope: Any) -> Any:
        """Return the maximum of slope·t − multiplier·tʳ over distances t ≥ 0, in radii."""
        if self.order == 1:
            self.constraints.append(slope <= self.multiplier)
            return 0.0
        if math.isinf(self.order):
            return slope
        gain, exponent = cp.Variable(slope.shape), compute_conjugate_exponent(self.order)
        multiplier = self.order * self.multiplier * np.ones(slope.shape)
        self.constraints.append(cp.PowCone3D(multiplier, exponent * gain, slope, 1 / self.order))
        return gain

    def _list_unbounded_terms(self, side: int) -> list[Any]:
        """Return the candidates for each row's term, unflipped (`side` 1) or flipped (−1)."""
        u, rho = side * self.u, self._build_rho()
        if self.order == 1:
            gain = self._build_gain(self.loss.lipschitz / self.slope_unit * rho)
            return [self._build_losses(u) + gain]
        if self.pieces:
            return [a * u + b + self._build_gain(abs(a) * rho) for a, b in self.pieces]
        return [self._build_losses(u - rho), self._build_losses(u + rho)]

    def _list_bounded_terms(self, side: int) -> list[Any]:
        design, terms = self.design, []
        assert self.box is not None
        slack = compute_bound_slack(design, self.box)
        for slope, intercept in self.pieces:
            term = slope * side * self.u + intercept
            if slope and design.width:
                term += self._build_bounded_gain(slope * side * design.sign, self.slopes, slack)
            if slope and self.target_shift:
                term += self._build_bounded_gain(
                    np.full(len(design.y), slope),
                    cp.Constant([self.target_shift]),
                    compute_target_slack(design, self.box),
                )
            terms.append(term)
        return terms

    def _build_bounded_gain(self, factors: Array, slopes: Any, slack: Array) -> Any:
        """Return the gain of the gradients `factors` ⊗ `slopes`, with a multiplier per bound."""
        row_count = len(factors)
        exponent = compute_conjugate_exponent(self.design.metric.cost.lp_norm or 2.0)
        has_bound = np.isfinite(slack[:, 0])
        bounded = np.flatnonzero(has_bound.any(axis=0) & slack.any(axis=(0, 1)))
        unbounded = np.flatnonzero(~has_bound.any(axis=0))
        _check_bounded_cells(row_count * len(bounded), len(self.pieces))
        blocks, bound_terms = [], 0.0
        if len(bounded):
            gradients = cp.outer(factors, slopes[bounded])
            for sign, side_slack, mask in zip(
                (-1, 1), slack[..., bounded], has_bound[:, bounded], strict=True
            ):
                if mask.any():
                    multipliers = cp.Variable((row_count, int(mask.sum())), nonneg=True)
                    gradients -= sign * multipliers @ np.eye(len(bounded))[mask]
                    bound_terms += cp.sum(cp.multiply(multipliers, side_slack[:, mask]), axis=1)
            blocks.append(gradients)
        if len(unbounded):
            row = cp.reshape(slopes[unbounded], (1, len(unbounded)), "C")
            blocks.append(cp.outer(np.abs(factors), self._build_row_norms(row, exponent)))
        if not blocks:
            return bound_terms
        norms = self._build_row_norms(cp.hstack(blocks), exponent)
        return bound_terms + self._build_gain(self.radius * norms)

    def _build_row_norms(self, matrix: Any, exponent: float) -> Any:
        if exponent in (1, 2, math.inf):
            return self._add_epigraph(cp.norm(matrix, exponent, axis=1))
        parts, norms = cp.Variable(matrix.shape), cp.Variable(matrix.shape[0])
        repeated = cp.outer(norms, np.ones(matrix.shape[1]))
        cone = (cp.vec(entries, order="C") for entries in (parts, repeated, matrix))
        self.constraints += [cp.PowCone3D(*cone, 1 / exponent), cp.sum(parts, axis=1) == norms]
        return norms


def _build_maximum(terms: list[Any]) -> Any:
    return cp.maximum(*terms) if len(terms) > 1 else terms[0]


def _check_bounded_cells(cell_count: int, piece_count: int) -> None:
    hint = "bound fewer columns, use fewer rows, or lower the radius"
    if cell_count > _MAX_BOUNDED_CELLS:
        raise SolveError(
            f"the bounds are active, which needs {cell_count:,} multipliers for each piece of the "
            f"loss, and the limit is {_MAX_BOUNDED_CELLS:,}",
            hint=hint,
        )
    require_memory(_BYTES_PER_MULTIPLIER * cell_count * piece_count, "the conic program", hint)
