"""Parse a formula into an `Expression`. The text is never compiled or executed."""

import ast
import copy
import operator
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from ambiset import SpecError, format_names, suggest_match
from ambiset.problems.decision import Constraint, Expression

MAX_FORMULA_LENGTH = 10_000
MAX_NESTING_DEPTH = 50
_MAX_QUOTED_LENGTH = 80

_PRODUCTS: dict[type, Callable[[Expression, Expression], Expression]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.MatMult: operator.matmul,
}
_REDUCTIONS = {"sum": Expression.sum, "max": Expression.max, "min": Expression.min}
_ELEMENTWISE = {"maximum": Expression.maximum, "minimum": Expression.minimum}
_FUNCTIONS = (*_REDUCTIONS, *_ELEMENTWISE, "abs")
_GRAMMAR = f"a formula has numbers, names, + - * / @, indices and {', '.join(_FUNCTIONS)}"


class Formula:
    """The syntax tree of `text`, which the spec gives under `key`.

    `names` maps each name to its expression. The elements of `names[vector]` also answer to their
    labels, as bare names.
    """

    def __init__(
        self, text: str, key: str, names: Mapping[str, Expression], vector: str = "x"
    ) -> None:
        self.text, self.key, self.vector = text.strip(), key, vector
        self.names = {_normalize_name(name): value for name, value in names.items()}
        self.labels = {_normalize_name(label): label for label in names[vector].labels}
        self.table = names[vector].table
        self.depth = 0
        self.root = self._parse_tree()

    def build_scalar(self) -> Expression:
        """Return the formula's value, which must be one convex number."""
        expression = self._read_node(self.root)
        with self._locate_errors(self.root):
            if expression.size != 1:
                raise SpecError(
                    f"has the shape {expression.shape}, and must be one number",
                    hint="add its elements with sum(...)",
                )
        self._check_convex(expression)
        return expression.sum()

    def build_constraints(self) -> list[Constraint]:
        """Return a convex constraint for each comparison: `0 <= a <= 1` has two."""
        constraints = []
        for comparison, difference in self._read_comparisons():
            with self._locate_errors(self.root):
                if not isinstance(comparison, ast.LtE | ast.GtE | ast.Eq):
                    raise SpecError("must compare with <=, >= or ==")
            self._check_convex(difference)
            if is_equality := isinstance(comparison, ast.Eq):
                self._check_convex(-difference)
            constraints.append(Constraint(difference, self.text, is_equality))
        return constraints

    def build_event(self) -> tuple[Expression, bool]:
        """Return a convex f, and whether the event is f > 0 rather than f ≥ 0."""
        (comparison, difference), *others = self._read_comparisons()
        with self._locate_errors(self.root):
            if not isinstance(comparison, ast.LtE | ast.GtE | ast.Lt | ast.Gt):
                raise SpecError("must compare with <=, >=, < or >")
            if others or difference.size != 1:
                raise SpecError(
                    "must be one inequality between two numbers",
                    hint="for any of several events, give a list or use max(...)",
                )
        self._check_convex(
            -difference,
            "it makes the event an intersection, and an event must be a union of half-spaces, "
            "such as max(x) >= 1 or min(x) <= 1",
        )
        return -difference.sum(), isinstance(comparison, ast.Lt | ast.Gt)

    def _parse_tree(self) -> ast.expr:
        if len(self.text) > MAX_FORMULA_LENGTH:
            raise SpecError(
                f"has {len(self.text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}",
                self.key,
                hint="use vectors, and move numbers to task.parameters",
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                # The parentheses let a formula span lines.
                root = ast.parse(f"(\n{self.text}\n)", mode="eval").body
            if root.lineno == 1:
                raise SyntaxError("expected one expression")
        except RecursionError, MemoryError:
            raise self._make_depth_error() from None
        except (SyntaxError, ValueError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else str(error)
            if "too many nested" in reason:
                raise self._make_depth_error() from None
            line, offset = getattr(error, "lineno", None) or 0, getattr(error, "offset", None) or 1
            position = ""
            if 2 <= line <= self.text.count("\n") + 2:
                position = f" at character {self._count_characters(line, offset)}"
            hint = f'write a name with spaces or symbols as {self.vector}["rye bread"]'
            if "'=='" in reason:  # Python's own diagnosis of a single `=`
                hint = "compare with `==`, `<=` or `>=`"
            raise SpecError(
                f"cannot parse {_quote_text(self.text)}{position}: {reason.partition('. ')[0]}",
                self.key,
                hint=hint,
            ) from None
        return root

    def _make_depth_error(self) -> SpecError:
        return SpecError(f"is nested deeper than the limit of {MAX_NESTING_DEPTH} levels", self.key)

    def _count_characters(self, line: int, offset: int) -> int:
        return sum(len(text) + 1 for text in self.text.split("\n")[: line - 2]) + offset

    def _describe_node(self, node: ast.expr) -> str:
        source = f"(\n{self.text}\n)"
        prefix = source.encode().splitlines()[node.lineno - 1][: node.col_offset].decode()
        position = self._count_characters(node.lineno, len(prefix) + 1)
        return f"{_quote_text(ast.get_source_segment(source, node) or '')} at character {position}"

    @contextmanager
    def _locate_errors(self, node: ast.expr) -> Iterator[None]:
        """Prefix an error with the innermost subexpression that raised it."""
        try:
            yield
        except SpecError as error:
            if error.key:
                raise
            cause = f"{self._describe_node(node)}: {error.cause}"
            raise copy.replace(error, cause=cause, key=self.key) from None

    def _check_convex(self, expression: Expression, hint: str | None = None) -> None:
        try:
            self.table.check_convex(expression.monomials)
        except SpecError as error:
            raise copy.replace(error, key=self.key, hint=hint or error.hint) from None

    def _read_comparisons(self) -> list[tuple[ast.cmpop, Expression]]:
        """Return each comparison's operator, and its smaller side minus its larger side."""
        root = self.root
        with self._locate_errors(root):
            if not isinstance(root, ast.Compare):
                raise SpecError("is not a comparison", hint="compare two sides with <= or >=")
            sides = pairwise(self._read_node(side) for side in (root.left, *root.comparators))
            return [
                (op, right - left if isinstance(op, ast.GtE | ast.Gt) else left - right)
                for op, (left, right) in zip(root.ops, sides, strict=True)
            ]

    @contextmanager
    def _enter_node(self, node: ast.expr) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING_DEPTH:
            raise self._make_depth_error()
        with self._locate_errors(node):
            yield
        self.depth -= 1

    def _read_node(self, node: ast.expr) -> Expression:
        with self._enter_node(node):
            match node:
                case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                    return self.table.convert(float(number) if abs(number) < 1e308 else "inf")
                case ast.Name(id=name):
                    return self._look_up(name)
                case ast.UnaryOp(op=ast.USub()):
                    return -self._read_node(node.operand)
                case ast.UnaryOp(op=ast.UAdd()):
                    return self._read_node(node.operand)
                case ast.BinOp(op=ast.Add() | ast.Sub()):
                    return self._read_sum(node)
                case ast.BinOp(op=op) if type(op) in _PRODUCTS:
                    return _PRODUCTS[type(op)](
                        self._read_node(node.left), self._read_node(node.right)
                    )
                case ast.Subscript():
                    return self._read_node(node.value)[self._read_index(node.slice)]
                case ast.List(elts=[_, *_]):
                    elements = [self._read_node(element) for element in node.elts]
                    if len({element.shape for element in elements}) > 1:
                        raise SpecError("has elements of different shapes")
                    return self.table.stack(elements)
                case ast.Call(func=ast.Name(id=name)):
                    return self._read_call(name, node)
                case ast.BinOp(op=ast.Pow()):
                    raise SpecError("is not piecewise linear: it takes a power", hint=_GRAMMAR)
            raise SpecError("is not allowed", hint=_GRAMMAR)

    def _look_up(self, name: str) -> Expression:
        if name in self.names:
            if name in self.labels and name != self.vector:
                raise SpecError(
                    "is both a column and a variable or parameter",
                    hint="rename the variable or parameter",
                )
            return self.names[name]
        if name in self.labels:
            return self.names[self.vector][self.labels[name]]
        raise SpecError("unknown name", hint=suggest_match(name, [*self.names, *self.labels]))

    def _read_sum(self, node: ast.expr) -> Expression:
        """Read a chain of + and − iteratively, so that its length does not count as nesting."""
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            term = self._read_node(node.right)
            terms.append(term if isinstance(node.op, ast.Add) else -term)
            node = node.left
        return self.table.stack([self._read_node(node), *reversed(terms)]).sum(0)

    def _read_index(self, node: ast.expr) -> Any:
        with self._enter_node(node):
            match node:
                case ast.Constant(value=str() | int() | None as value) if type(value) is not bool:
                    return value
                case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as value)):
                    return -value
                case ast.Slice():
                    parts = node.lower, node.upper, node.step
                    return slice(*(part and self._read_index(part) for part in parts))
                case ast.Tuple():
                    return tuple(self._read_index(element) for element in node.elts)
                case ast.List():
                    return [self._read_index(element) for element in node.elts]
            raise SpecError("expected an integer, a slice, None or a quoted name as an index")

    def _read_call(self, name: str, node: ast.Call) -> Expression:
        if name not in _FUNCTIONS:
            raise SpecError("unknown function", hint=f"choose from {format_names(_FUNCTIONS)}")
        arguments, axis = node.args, None
        if name in _REDUCTIONS and [keyword.arg for keyword in node.keywords] == ["axis"]:
            axis = self._read_index(node.keywords[0].value)
        elif node.keywords:
            raise SpecError("has an unknown keyword", hint="only sum, max and min take `axis`")
        elif name == "sum" and len(arguments) == 2:
            arguments, axis = arguments[:1], self._read_index(arguments[1])
        if not isinstance(axis, int | None):
            raise SpecError("expected an integer as `axis`")
        if name in _ELEMENTWISE and len(arguments) < 2:
            raise SpecError("takes two or more arrays", hint=f"for one, use {name[:3]}(...)")
        if name not in _ELEMENTWISE and len(arguments) != 1:
            hint = f"to compare arrays, use {name}imum(a, b)" if name in ("max", "min") else None
            raise SpecError("takes one array", hint=hint)
        first, *others = (self._read_node(argument) for argument in arguments)
        self.table.source = self._describe_node(node)
        if name in _ELEMENTWISE:
            return _ELEMENTWISE[name](first, *others)
        return _REDUCTIONS[name](first, axis) if name in _REDUCTIONS else abs(first)


def _normalize_name(name: str) -> str:
    """Return `name` in the normal form that Python's parser gives to identifiers."""
    return unicodedata.normalize("NFKC", name)


def _quote_text(text: str) -> str:
    text = " ".join(text.split())
    return f"`{text}`" if len(text) <= _MAX_QUOTED_LENGTH else f"`{text[:_MAX_QUOTED_LENGTH]}...`"
