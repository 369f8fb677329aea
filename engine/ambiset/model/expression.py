"""Symbolic arrays that are piecewise linear in the variables and in one row of the data.

Each element is a sum of monomials: coefficient · symbol · column. A symbol is the number 1, a
decision variable, a recourse variable, or the maximum of earlier elements. Only the first two may
multiply a column, so an element is convex in the variables, and in the row, exactly if each of its
maxima has a positive coefficient.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ambiset.errors import SpecError, suggest_match
from ambiset.numerics.arrays import Array
from ambiset.numerics.monomials import Monomials, match_keys

MAX_EXPRESSION_SIZE = 2_000_000
"""The limit on the elements of an expression, on its monomials, and on a table's symbols."""

_NOT_CONVEX_HINT = (
    "a loss, and the smaller side of a constraint, may add maxima and absolute values, and "
    "subtract minima, but not the reverse"
)


class SymbolKind(IntEnum):
    CONSTANT = 0
    DECISION = 1
    RECOURSE = 2
    MAXIMUM = 3


@dataclass(frozen=True, eq=False)
class Maxima:
    """Symbols of which the j-th is the largest of rows j·K to j·K + K − 1 of `pieces`."""

    symbols: Array
    piece_count: int
    """K."""
    pieces: Monomials
    source: str
    """How errors refer to the subexpression that made them."""

    def evaluate_pieces(self, symbol_values: Array) -> Array:
        values = self.pieces.evaluate(symbol_values, len(self.symbols) * self.piece_count)
        return values.reshape(-1, self.piece_count)


@dataclass(eq=False)
class SymbolTable:
    """The symbols that the expressions of one model share."""

    kinds: Array = field(default_factory=lambda: np.array([SymbolKind.CONSTANT], np.int8))
    maxima: list[Maxima] = field(default_factory=list)
    source: str = "a maximum, minimum or absolute value"
    """The `source` of the next maxima. A parser sets it to the subexpression that it is reading."""

    def add_symbols(self, kind: SymbolKind, count: int) -> Array:
        _check_size(len(self.kinds) + count)
        self.kinds = np.append(self.kinds, np.full(count, kind, np.int8))
        return np.arange(len(self.kinds) - count, len(self.kinds))

    def add_variable(self, kind: SymbolKind, shape: tuple[int, ...]) -> Expression:
        symbols = self.add_symbols(kind, math.prod(shape))
        return Expression(self, shape, Monomials.build(np.arange(len(symbols)), symbols))

    def build_row(self, features: tuple[str, ...]) -> Expression:
        """Return the vector of one row's features. Feature j is column j + 1."""
        indices = np.arange(len(features))
        return Expression(self, indices.shape, Monomials.build(indices, 0, indices + 1), features)

    def convert(self, value: Any) -> Expression:
        """Return `value`, which is an expression, a number or an array, as an expression."""
        if isinstance(value, Expression):
            return value
        array = np.asarray(value, float)
        rows = np.flatnonzero(array)
        return Expression(self, array.shape, Monomials.build(rows, 0, 0, array.ravel()[rows]))

    def stack(self, values: Sequence[Any]) -> Expression:
        """Broadcast `values` to one shape, and join them along a new first axis."""
        parts = [self.convert(value) for value in values]
        shape = _broadcast_shapes(*parts)
        _check_size(len(parts) * math.prod(shape))
        blocks = [part.broadcast(shape) for part in parts]
        blocks = [b.with_rows(b.rows + j * math.prod(shape)) for j, b in enumerate(blocks)]
        return Expression(self, (len(parts), *shape), Monomials.concatenate(blocks))

    def find_outcome_symbols(self, includes_columns: bool = True) -> Array:
        """Return a mask of the symbols that depend on a recourse variable, or on a column."""
        is_random = self.kinds == SymbolKind.RECOURSE
        for block in self.maxima:
            pieces = block.pieces
            rows = pieces.rows[
                ((pieces.columns > 0) & includes_columns) | is_random[pieces.symbols]
            ]
            is_random[block.symbols[rows // block.piece_count]] = True
        return np.asarray(is_random)

    def build_epigraph(self, symbols: Array) -> Monomials:
        """Return piece − maximum for each piece of the maxima among `symbols`, in consecutive rows.

        Where the maxima have positive coefficients, requiring these to be ≤ 0 is equivalent.
        """
        is_selected = np.zeros(len(self.kinds), bool)
        is_selected[symbols] = True
        parts, row_count = [], 0
        for block in self.maxima:
            rows = np.flatnonzero(is_selected[block.symbols].repeat(block.piece_count))
            if len(rows):
                pieces, owners = (
                    block.pieces.take_rows(rows),
                    block.symbols[rows // block.piece_count],
                )
                parts.append(pieces.with_rows(row_count + pieces.rows))
                parts.append(Monomials.build(row_count + np.arange(len(rows)), owners, 0, -1.0))
                row_count += len(rows)
        return Monomials.concatenate(parts).coalesce()

    def evaluate_symbols(self, point: Array) -> Array:
        """Return the symbols at the decision `point`. Ignore those that depend on the row."""
        values = np.zeros(len(self.kinds))
        values[0], values[1 : len(point) + 1] = 1.0, point
        for block in self.maxima:
            values[block.symbols] = block.evaluate_pieces(values).max(axis=1)
        return values

    def check_convex(self, monomials: Monomials) -> None:
        """Raise SpecError, naming the subexpression, if a maximum has a negative coefficient."""
        is_maximum = self.kinds[monomials.symbols] == SymbolKind.MAXIMUM
        if len(concave := monomials.symbols[is_maximum & (monomials.coefficients < 0)]):
            source = next(block.source for block in self.maxima if concave[0] in block.symbols)
            raise SpecError(f"{source} is not convex with this sign", hint=_NOT_CONVEX_HINT)


@dataclass(frozen=True, eq=False)
class Expression:
    """An array with NumPy's `+ - * / @`, indexing, `abs`, `sum`, `max` and `min`.

    An operation whose result is not piecewise linear raises SpecError.
    """

    table: SymbolTable
    shape: tuple[int, ...]
    monomials: Monomials
    """Sorted by row, which is the element's index in C order."""
    labels: tuple[str, ...] = ()
    """The names by which a vector's elements can be indexed."""

    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __post_init__(self) -> None:
        if not np.isfinite(self.monomials.coefficients).all():
            raise SpecError("has a coefficient that is not a finite number")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def get_constant(self) -> Array | None:
        """Return the value, if it depends on no variable and no column."""
        if self.monomials.symbols.any() or self.monomials.columns.any():
            return None
        return self.monomials.evaluate(np.ones(1), self.size).reshape(self.shape)

    def broadcast(self, shape: tuple[int, ...]) -> Monomials:
        """Return the monomials of this array, broadcast to `shape`."""
        if shape == self.shape:
            return self.monomials
        return self._take_elements(np.broadcast_to(self._get_indices(), shape)).monomials

    def _get_indices(self) -> Array:
        return np.arange(self.size).reshape(self.shape)

    def _take_elements(self, indices: Array) -> Expression:
        _check_size(indices.size)
        _check_size(np.bincount(self.monomials.rows, minlength=self.size)[indices].sum())
        return Expression(self.table, indices.shape, self.monomials.take_rows(indices.ravel()))

    def __getitem__(self, index: Any) -> Expression:
        try:
            return self._take_elements(np.asarray(self._get_indices()[self._resolve_labels(index)]))
        except (IndexError, TypeError, ValueError, OverflowError) as error:
            raise SpecError(f"cannot index an array of shape {self.shape}: {error}") from None

    def _resolve_labels(self, index: Any) -> Any:
        if isinstance(index, list):
            return [self._resolve_labels(item) for item in index]
        if not isinstance(index, str):
            return index
        if index not in self.labels:
            raise SpecError(f"has no column '{index}'", hint=suggest_match(index, self.labels))
        return self.labels.index(index)

    def __add__(self, other: Any) -> Expression:
        return self.table.stack([self, other]).sum(0)

    __radd__ = __add__

    def __neg__(self) -> Expression:
        return Expression(self.table, self.shape, self.monomials.scale(-1.0))

    def __sub__(self, other: Any) -> Expression:
        return self + -self.table.convert(other)

    def __rsub__(self, other: Any) -> Expression:
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> Expression:
        other = self.table.convert(other)
        shape = _broadcast_shapes(self, other)
        left, right = self.broadcast(shape), other.broadcast(shape)
        _check_size(np.bincount(right.rows, minlength=math.prod(shape))[left.rows].sum())
        left_entries, right_entries = match_keys(left.rows, right.rows)
        left, right = left[left_entries], right[right_entries]
        if (left.symbols * right.symbols).any():
            raise SpecError("is not convex: it multiplies two variables, or maxima")
        if (left.columns * right.columns).any():
            raise SpecError("is not linear in the data: it multiplies two columns")
        product = replace(
            left, symbols=left.symbols + right.symbols, columns=left.columns + right.columns
        )
        if (self.table.kinds[product.symbols[product.columns > 0]] > SymbolKind.DECISION).any():
            raise SpecError(
                "is not convex in the data: it multiplies a column by a maximum, a minimum or a "
                "recourse variable"
            )
        with np.errstate(over="ignore"):
            return Expression(self.table, shape, product.scale(right.coefficients).coalesce())

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Expression:
        if (divisor := self.table.convert(other).get_constant()) is None:
            raise SpecError("is not piecewise linear: it divides by a variable or a column")
        if not divisor.all():
            raise SpecError("divides by 0")
        with np.errstate(over="ignore"):
            return self * (1 / divisor)

    def __matmul__(self, other: Any) -> Expression:
        other = self.table.convert(other)
        ranks = {len(self.shape), len(other.shape)}
        if not ranks <= {1, 2} or self.shape[-1] != other.shape[0]:
            raise SpecError(
                f"cannot multiply the shapes {self.shape} and {other.shape} with `@`",
                hint="it takes vectors or matrices whose inner sizes agree; use `*` for a scalar",
            )
        products: Expression = (self if len(other.shape) == 1 else self[..., None]) * other
        return products.sum(-len(other.shape))

    def __rmatmul__(self, other: Any) -> Expression:
        return self.table.convert(other) @ self

    def _group_indices(self, axis: int | None) -> tuple[tuple[int, ...], Array]:
        """Return the shape without `axis`, and the indices that reduce to each of its elements."""
        if axis is None:
            return (), self._get_indices().reshape(1, -1)
        try:
            indices = np.moveaxis(
                self._get_indices(), normalize_axis_index(axis, len(self.shape)), -1
            )
        except np.exceptions.AxisError, OverflowError:
            raise SpecError(f"an array of shape {self.shape} has no axis {axis}") from None
        shape = indices.shape[:-1]
        return shape, indices.reshape(math.prod(shape), indices.shape[-1])

    def sum(self, axis: int | None = None) -> Expression:
        shape, groups = self._group_indices(axis)
        group_indices = np.empty(self.size, np.intp)
        group_indices[groups] = np.arange(len(groups))[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            total = self.monomials.with_rows(group_indices[self.monomials.rows]).coalesce()
        return Expression(self.table, shape, total)

    def max(self, axis: int | None = None) -> Expression:
        shape, groups = self._group_indices(axis)
        if not groups.shape[1]:
            raise SpecError("takes the maximum or minimum of no elements")
        if (constant := self.get_constant()) is not None:
            return self.table.convert(constant.max(axis))
        pieces = self.monomials.take_rows(groups.ravel())
        if groups.shape[1] == 1:
            return Expression(self.table, shape, pieces)
        self.table.check_convex(pieces)
        result = self.table.add_variable(SymbolKind.MAXIMUM, shape)
        symbols = result.monomials.symbols
        self.table.maxima.append(Maxima(symbols, groups.shape[1], pieces, self.table.source))
        return result

    def min(self, axis: int | None = None) -> Expression:
        return -(-self).max(axis)

    def maximum(self, *others: Any) -> Expression:
        """Return the elementwise maximum of this array and `others`."""
        return self.table.stack([self, *others]).max(0)

    def minimum(self, *others: Any) -> Expression:
        """Return the elementwise minimum of this array and `others`."""
        return self.table.stack([self, *others]).min(0)

    def __abs__(self) -> Expression:
        return self.maximum(-self)


def _broadcast_shapes(*parts: Expression) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(part.shape for part in parts))
    except ValueError:
        shapes = " and ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise SpecError(f"has operands of the shapes {shapes}, which do not broadcast") from None


def _check_size(size: int | np.integer[Any]) -> None:
    if size > MAX_EXPRESSION_SIZE:
        raise SpecError(f"has {size:,} elements or terms, and the limit is {MAX_EXPRESSION_SIZE:,}")
