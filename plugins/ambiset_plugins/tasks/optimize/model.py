"""Build a `DecisionModel` from the options of `optimize`."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ambiset import (
    Array,
    DataError,
    DecisionLoss,
    Expression,
    Sample,
    SpecError,
    format_names,
    read_matrix,
    suggest_match,
)
from ambiset.problems.decision import Constraint, DecisionModel, SymbolKind, SymbolTable
from ambiset_plugins.formula import Formula
from ambiset_plugins.tasks.optimize.options import ChanceConstraint, RecourseVariable, Variable

_MAX_VARIABLE_COUNT = 100_000


class ModelBuilder:
    """Declare the variables, then the recourse variables, and then call `build_model`."""

    def __init__(self, parameters: Mapping[str, Any], sample: Sample) -> None:
        self.table, self.features = SymbolTable(), sample.features
        self.parameters = {
            name: _load_parameter(value, sample, f"task.parameters.{name}")
            for name, value in parameters.items()
        }
        self.names = {name: self.table.convert(value) for name, value in self.parameters.items()}
        self.names["x"] = self.table.build_row(self.features)
        self.variables: dict[str, Expression] = {}
        self.lower, self.upper, self.is_integer = [np.ones(1)], [np.ones(1)], [np.zeros(1, bool)]

    def declare_variable(self, name: str, options: RecourseVariable) -> None:
        kind, key, is_integer = SymbolKind.RECOURSE, f"task.recourse.{name}", False
        if isinstance(options, Variable):
            kind, key, is_integer = SymbolKind.DECISION, f"task.variables.{name}", options.integer
        if name in self.names:
            raise SpecError("a parameter or another variable has this name", key, hint="rename one")
        shape = options.get_shape(len(self.features))
        if (count := math.prod(shape)) > _MAX_VARIABLE_COUNT:
            raise SpecError(
                f"has {count:,} elements, and the limit is {_MAX_VARIABLE_COUNT:,}", key
            )
        lower = self._resolve_bound(options.min, -np.inf, shape, f"{key}.min")
        upper = self._resolve_bound(options.max, np.inf, shape, f"{key}.max")
        if is_integer:
            lower, upper = np.ceil(lower - 1e-9), np.floor(upper + 1e-9)
        if ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            subject = "whole number" if is_integer else "number"
            raise SpecError(f"no {subject} lies between `min` and `max`", key)
        labels = self.features if options.size == ("x",) else ()
        variable = replace(self.table.add_variable(kind, shape), labels=labels)
        self.names[name] = self.variables[name] = variable
        self.lower.append(lower)
        self.upper.append(upper)
        self.is_integer.append(np.full(len(lower), is_integer))

    def _resolve_bound(self, bound: Any, default: float, shape: tuple[int, ...], key: str) -> Array:
        if isinstance(bound, str):
            if bound not in self.parameters:
                hint = suggest_match(bound, self.parameters)
                raise SpecError(f"'{bound}' is neither a number nor a parameter", key, hint=hint)
            bound = self.parameters[bound]
        return broadcast_option(default if bound is None else bound, shape, key)

    def build_model(
        self,
        loss: DecisionLoss,
        constraints: Sequence[str],
        chance_constraints: Sequence[ChanceConstraint],
    ) -> DecisionModel:
        parsed = [
            constraint
            for index, text in enumerate(constraints)
            for constraint in Formula(
                text, f"task.constraints.{index}", self.names
            ).build_constraints()
        ]
        chances = tuple(
            (self._build_violation(chance.constraint, index), chance.probability)
            for index, chance in enumerate(chance_constraints)
        )
        return DecisionModel(
            self.variables,
            np.concatenate(self.lower),
            np.concatenate(self.upper),
            np.concatenate(self.is_integer),
            self._build_loss(loss),
            tuple(parsed),
            chances,
        )

    def _build_loss(self, loss: DecisionLoss) -> Expression:
        try:
            expression = self.table.convert(loss.build_formula(self.names))
            if expression.size != 1:
                raise SpecError(f"has the shape {expression.shape}, and must be one number")
            self.table.check_convex(expression.monomials)
        except SpecError as error:
            raise copy.replace(error, key=error.key or "loss") from None
        except KeyError as error:
            raise SpecError(
                f"'{loss.name}' needs {error} among task.variables or task.parameters", "loss"
            ) from None
        return expression.sum()

    def _build_violation(self, text: str, index: int) -> Constraint:
        """Return the largest violation among the elements of a chance constraint."""
        key = f"task.chance_constraints.{index}.constraint"
        parts = Formula(text, key, self.names).build_constraints()
        if any(part.is_equality for part in parts):
            raise SpecError("an equality cannot hold by chance", key, hint="use <= or >=")
        violation = self.table.stack([part.expression.max() for part in parts]).max()
        if self.table.find_outcome_symbols(includes_columns=False)[
            violation.monomials.symbols
        ].any():
            raise SpecError(
                "a chance constraint cannot have a recourse variable",
                key,
                hint="move it to task.constraints, with a recourse variable for the shortfall",
            )
        return Constraint(violation, text)


def broadcast_option(value: Any, shape: tuple[int, ...], key: str) -> Array:
    """Return numbers broadcast to a variable's `shape`, and flattened."""
    try:
        return np.broadcast_to(np.asarray(value, float), shape).ravel()
    except ValueError:
        raise SpecError(f"has the shape {np.shape(value)}, and the variable {shape}", key) from None


def _load_parameter(value: Any, sample: Sample, key: str) -> Array:
    """Return a parameter as an array. A file with one row or one column is a vector."""
    if isinstance(value, dict):
        by_index = {j: each for name, each in value.items() for j in sample.positions(name, key)}
        if missing := [name for j, name in enumerate(sample.features) if j not in by_index]:
            raise SpecError(
                f"has no value for {format_names(missing)}",
                key,
                hint="give one for each column of `x`, or list the columns in data.features",
            )
        value = [by_index[j] for j in range(len(sample.features))]
    if not isinstance(value, Path):
        return np.asarray(value, float)
    if not np.isfinite(matrix := read_matrix(value)).all():
        raise DataError("a parameter must be finite", location=value.name, hint="replace inf")
    return matrix.squeeze()
