"""Fit a spec's imputation and transforms on training rows, and apply them to any rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ambiset.data.columns import Column, ColumnType, Labels, find_missing, get_column_type
from ambiset.data.imputation import Imputation, compute_median
from ambiset.data.parsing import normalize_name
from ambiset.data.table import RowLocator
from ambiset.data.transform import Transform
from ambiset.errors import DataError, SpecError, suggest_match
from ambiset.numerics.arrays import Array
from ambiset.plugin.registry import Registry
from ambiset.plugin.slot import build_component
from ambiset.runtime.time_limit import check_time_limit

_TYPE_NAMES = {"number": "numbers", "text": "text", "date": "dates"}


@dataclass(frozen=True)
class Step:
    """A transform that was fitted to the columns `inputs`, which it replaces with `outputs`."""

    transform: Transform
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    state: Any

    def transform_columns(
        self, columns: Mapping[str, Column], locator: RowLocator | None
    ) -> dict[str, Column]:
        """Return the outputs. With `locator`, raise DataError for a row outside the domain."""
        check_time_limit()
        inputs = {name: columns[name] for name in self.inputs}
        with np.errstate(all="ignore"):
            outputs = dict(self.transform.transform_columns(inputs, self.state))
        for name, output in outputs.items():
            if isinstance(output, Labels) or output.dtype.kind == "M":
                continue
            outputs[name] = output.astype(float, copy=False)
            if locator and not (is_valid := np.isfinite(output)).all():
                self._check_domain(inputs, is_valid, locator)
        return outputs

    def _check_domain(
        self, inputs: Mapping[str, Any], is_valid: Array, locator: RowLocator
    ) -> None:
        # Only a target can still be missing here, and it stays so.
        is_valid = is_valid | np.any([_find_nan(c) for c in inputs.values()], axis=0)
        if not is_valid.all():
            index, (name, column) = int(is_valid.argmin()), next(iter(inputs.items()))
            value = f"{column[index]:g}" if get_column_type(column) == "number" else "the cell"
            cause = f"the transform '{self.transform.name}' is not defined for {value}"
            raise locator.make_cell_error(index, name, cause, self.transform.domain_hint)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"transform": self.transform.dump()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], registry: Registry | None) -> Step:
        options = stored["transform"]
        try:
            transform = (
                Imputation()
                if options["type"] == Imputation.name
                else build_component(Transform, options, {"registry": registry})
            )
        except ValueError as error:
            raise SpecError(
                f"the model needs the transform '{options['type']}'",
                "task.model",
                hint="install the plugin that it was fitted with",
            ) from error
        return cls(transform, tuple(stored["inputs"]), tuple(stored["outputs"]), stored["state"])


def _find_nan(column: Column) -> Array:
    return np.zeros(len(column), dtype=bool) if isinstance(column, Labels) else np.isnan(column)


@dataclass(frozen=True)
class Preprocessor:
    """The fitted steps from a table's source columns to the columns that are encoded."""

    source_types: Mapping[str, ColumnType]
    steps: tuple[Step, ...]
    target_steps: tuple[Step, ...]
    summaries: Mapping[str, Any]
    """For each source column: its least, median and greatest value, or its commonest level."""

    @cached_property
    def imputes(self) -> bool:
        return any(isinstance(step.transform, Imputation) for step in self.steps)

    @property
    def transformed_columns(self) -> set[str]:
        """The outputs of every step but imputation."""
        steps = [
            s for s in self.steps + self.target_steps if not isinstance(s.transform, Imputation)
        ]
        return {name for step in steps for name in step.outputs}

    @cached_property
    def sources(self) -> dict[str, frozenset[str]]:
        """The source columns that each column, at any step, is computed from."""
        sources = {name: frozenset({name}) for name in self.source_types}
        for step in self.steps:
            inputs = frozenset().union(*(sources[name] for name in step.inputs))
            sources |= {name: inputs for name in step.outputs if name not in step.inputs}
        return sources

    def transform_columns(
        self, columns: Mapping[str, Column], locator: RowLocator | None
    ) -> dict[str, Column]:
        """Return the transformed columns, in no particular order."""
        columns = dict(columns)
        for step in self.steps:
            outputs = step.transform_columns(columns, locator)
            for name in step.inputs:
                del columns[name]
            columns |= outputs
        return columns

    def transform_target(self, target: Array, locator: RowLocator) -> Array:
        for step in self.target_steps:
            (output,) = step.transform_columns({step.inputs[0]: target}, locator).values()
            target = np.asarray(output)
        return target

    def invert_target(self, values: Array) -> Array:
        for step in reversed(self.target_steps):
            values = step.transform.invert_values(values, step.state)
        return values

    def to_dict(self) -> dict[str, Any]:
        return {
            "source_types": dict(self.source_types),
            "steps": [step.to_dict() for step in self.steps],
            "target_steps": [step.to_dict() for step in self.target_steps],
            "summaries": dict(self.summaries),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], registry: Registry | None) -> Preprocessor:
        steps, target_steps = (
            tuple(Step.from_dict(step, registry) for step in stored[key])
            for key in ("steps", "target_steps")
        )
        return cls(stored["source_types"], steps, target_steps, stored["summaries"])


class PreprocessorFitter:
    """Fits one transform after another, each on the output of the one before."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        target: Mapping[str, Column],
        weights: Array,
        locator: RowLocator,
    ) -> None:
        """`target` has one entry or none. A column of `columns` with no value is dropped."""
        self.columns = {
            k: column for k, column in columns.items() if not find_missing(column).all()
        }
        self._target, self._weights, self._locator = dict(target), weights, locator
        self._empty_columns = columns.keys() - self.columns.keys()
        self._source_columns = dict(self.columns)
        self._steps: list[Step] = []
        self._target_steps: list[Step] = []

    def get_preprocessor(self) -> Preprocessor:
        return Preprocessor(
            {name: get_column_type(column) for name, column in self._source_columns.items()},
            tuple(self._steps),
            tuple(self._target_steps),
            {name: self._summarize_column(column) for name, column in self._source_columns.items()},
        )

    def add_transform(
        self, transform: Transform, key: str, later: Sequence[Transform] = ()
    ) -> None:
        """Fit and apply `transform`, which is the spec's `key`.

        Without `columns`, it does not replace a column that one of `later` names.
        """
        reserved = {normalize_name(name) for each in later for name in each.columns or ()}
        names = list(dict.fromkeys(self._select_columns(transform, key)))
        for name in self._target.keys() & names:
            step, outputs = self._fit_step(transform, {name: self._target[name]})
            (self._target[name],) = outputs.values()
            self._target_steps.append(step)
            names.remove(name)
        replacements: dict[str, Mapping[str, Column]] = {name: {} for name in names}
        taken_names = self.columns.keys() - names
        for group in (
            [[name] for name in names] if transform.is_columnwise or not names else [names]
        ):
            step, outputs = self._fit_step(transform, {name: self.columns[name] for name in group})
            removed = {normalize_name(name) for name in group if name not in outputs}
            if transform.columns is None and transform.is_columnwise and removed & reserved:
                del replacements[group[0]]
                taken_names.add(group[0])
                continue
            if duplicates := taken_names.intersection(outputs):
                raise DataError(
                    f"'{min(duplicates)}' is both a column and an output of '{transform.name}'",
                    location=self._locator.origin,
                    hint="rename the column",
                )
            taken_names.update(outputs)
            replacements[group[0]] = outputs
            self._steps.append(step)
        self.columns = {
            output_name: output
            for name, column in self.columns.items()
            for output_name, output in replacements.get(name, {name: column}).items()
        }

    def _fit_step(
        self, transform: Transform, inputs: Mapping[str, Column]
    ) -> tuple[Step, dict[str, Column]]:
        # The round trip gives training rows exactly the state that a stored model will have.
        state = transform.fit(inputs, self._weights)
        state = json.loads(json.dumps(state, default=_convert_numpy, allow_nan=False))
        outputs = Step(transform, tuple(inputs), (), state).transform_columns(inputs, self._locator)
        return Step(transform, tuple(inputs), tuple(outputs), state), outputs

    def _select_columns(self, transform: Transform, key: str) -> Iterator[str]:
        if transform.columns is None:
            for name, column in self.columns.items():
                if get_column_type(column) in transform.column_types and transform.is_suitable(
                    column
                ):
                    yield name
            return
        available = self.columns | self._target
        for given in transform.columns:
            if given in self._empty_columns:
                continue
            name = _resolve_name(given, list(available), f"{key}.columns")
            if (actual := get_column_type(available[name])) not in transform.column_types:
                expected = " or ".join(sorted(_TYPE_NAMES[t] for t in transform.column_types))
                raise SpecError(
                    f"'{transform.name}' takes {expected}, not {_TYPE_NAMES[actual]} ('{name}')",
                    f"{key}.columns",
                )
            if name in self._target and not (transform.is_invertible and actual == "number"):
                raise SpecError(
                    f"'{transform.name}' cannot transform the target '{name}'", f"{key}.columns"
                )
            yield name

    def _summarize_column(self, column: Column) -> Any:
        if isinstance(column, Labels):
            return column.levels[int(column.sum_weights(self._weights).argmax())]
        low, high = np.array([np.nanmin(column), np.nanmax(column)]).astype(float).tolist()
        return [low, compute_median(column, self._weights), high]


def _convert_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"a transform's state must be JSON, but holds a {type(value).__name__}")
    return value.tolist()


def _resolve_name(name: str, names: Sequence[str], key: str) -> str:
    matches = (
        [name] if name in names else [n for n in names if normalize_name(n) == normalize_name(name)]
    )
    if len(matches) != 1:
        raise SpecError(
            f"'{name}' is not a feature at this step", key, hint=suggest_match(name, names)
        )
    return matches[0]
