"""Piecewise linear constraints as linear ones in CVXPY, with a variable for each maximum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ambiset.problems.decision import Constraint, Monomials, SymbolTable


def build_matrix(monomials: Monomials, shape: tuple[int, int]) -> Any:
    """Return the sparse matrix from symbols to rows, for monomials that have no column."""
    return sparse.csr_array((monomials.coefficients, (monomials.rows, monomials.symbols)), shape)


def state_constraints(
    table: SymbolTable, constraints: Sequence[Constraint], symbols: Any
) -> list[Any]:
    """Return `constraints`, which depend on no outcome, on the CVXPY vector of all `symbols`."""
    stated, symbol_count = [], len(table.kinds)
    rows = [table.build_epigraph(np.flatnonzero(~table.find_outcome_symbols()))]
    equalities = [False]
    for constraint in constraints:
        rows.append(constraint.expression.monomials)
        equalities.append(constraint.is_equality)
    for monomials, is_equality in zip(rows, equalities, strict=True):
        if len(monomials):
            matrix = build_matrix(monomials, (monomials.rows.max() + 1, symbol_count))
            sizes = abs(matrix).max(axis=1).toarray().ravel()
            values = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1.0)) @ matrix @ symbols
            stated.append(values == 0 if is_equality else values <= 0)
    return stated
