"""The choice of a Hessian's storage, and what one solve's successive Hessians share."""

from dataclasses import dataclass, field

from ambiset import Design
from ambiset_plugins.algorithms.convex.hessian import (
    Hessian,
    ImplicitHessian,
    LaggedGram,
    Preconditioner,
)

_MAX_DENSE_LENGTH = 200
_MIN_FLOPS_FOR_LAG = 1e7
_NEWTON_CG_TOLERANCE, _LOOSE_NEWTON_CG_TOLERANCE = 1e-4, 3e-2
_BARRIER_CG_TOLERANCE, _LOOSE_BARRIER_CG_TOLERANCE = 1e-7, 0.2
_MIN_LOOSE_MU = 1e-5
_MIN_SPARSE_CG_ITERATIONS = 300
_COLUMNS_PER_CG_ITERATION = 8
"""On a dense design, one iteration for this many columns costs as much as a factorisation."""


@dataclass(frozen=True)
class HessianFactory:
    design: Design
    is_loose: bool
    has_l1_norm: bool
    has_maximum_norm: bool
    _preconditioner: Preconditioner = field(default_factory=Preconditioner)
    _lagged_gram: LaggedGram = field(default_factory=LaggedGram)

    def make_hessian(self, size: int, relative_mu: float, is_smooth: bool) -> Hessian:
        """Return a Hessian of zeros. `is_smooth` says that no kink of a row is being smoothed."""
        design = self.design
        if design.length <= _MAX_DENSE_LENGTH or self.has_maximum_norm:
            is_tall = len(design.y) * design.length**2 > _MIN_FLOPS_FOR_LAG
            return Hessian(size, self._lagged_gram if is_tall and is_smooth else None)
        is_loose = self.is_loose or relative_mu > _MIN_LOOSE_MU
        if relative_mu:
            tolerance = _LOOSE_BARRIER_CG_TOLERANCE if is_loose else _BARRIER_CG_TOLERANCE
        else:
            tolerance = _LOOSE_NEWTON_CG_TOLERANCE if is_loose else _NEWTON_CG_TOLERANCE
        if design.operator.is_sparse:
            return ImplicitHessian(size, tolerance, max(_MIN_SPARSE_CG_ITERATIONS, size // 2))
        if self.has_l1_norm or (relative_mu and not is_loose):  # too ill-conditioned to iterate
            return Hessian(size)
        max_iterations = size // _COLUMNS_PER_CG_ITERATION
        return ImplicitHessian(size, tolerance, max_iterations, self._preconditioner)
