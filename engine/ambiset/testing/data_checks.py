"""Conformance checks of readers and transforms."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ambiset.data.columns import Column, Labels, get_column_type
from ambiset.data.files import read_files
from ambiset.data.fingerprint import compute_table_hash, run_reader
from ambiset.data.preprocessing import Preprocessor, PreprocessorFitter
from ambiset.data.reader import FileReader, Reader
from ambiset.data.source import Source
from ambiset.data.table import RowLocator
from ambiset.data.transform import Transform
from ambiset.testing.assertions import assert_close, assert_rule, build_instance, build_registry

_ROW_COUNT = 120


def check_reader(reader: Reader | type[Reader], path: Path | str | None = None) -> None:
    """Check that a reader gives the same table and fingerprint each time, also in a worker.

    Give a Reader options that name a source with some rows. Give a FileReader an example file as
    `path`; without one, only its declarations are checked.
    """
    instance = build_instance(reader)
    copy = pickle.loads(pickle.dumps(instance))
    if isinstance(instance, FileReader):
        are_valid = all(
            suffix[:1] == "." and suffix == suffix.lower() for suffix in instance.suffixes
        )
        assert_rule(instance, are_valid, "`suffixes` must be a tuple such as ('.csv',)")
        if path is None:
            return
        sources = [Source.model_validate({"path": path, "type": each}) for each in (instance, copy)]
        tables = [read_files(source, build_registry(instance))[0] for source in sources]
    else:
        fingerprint = instance.compute_fingerprint()
        tables = [run_reader(each) for each in (instance, instance, copy)]
        is_stable = fingerprint == instance.compute_fingerprint() == copy.compute_fingerprint()
        assert_rule(instance, is_stable, "its fingerprint must not change unless the table does")
        assert_rule(instance, isinstance(fingerprint, str | None), "its fingerprint must be text")
    assert_rule(instance, tables[0].names and tables[0].row_count, "its table must have cells")
    hashes = set(map(compute_table_hash, tables))
    assert_rule(instance, len(hashes) == 1, "it must return the same table on every read")


def check_transform(
    transform: Transform | type[Transform], columns: Mapping[str, Column] | None = None
) -> None:
    """Check that a transform is deterministic, is stored whole, and maps each row by itself.

    `columns` are the training columns. Default: random numbers, text and dates.
    """
    instance = build_instance(transform)
    if columns is None:
        instance, columns = instance.model_copy(update={"columns": None}), _make_columns()
    columns = {name: _make_read_only(column) for name, column in columns.items()}
    row_count = len(next(iter(columns.values())))
    preprocessor, expected = _fit_transform(instance, columns, row_count)
    assert_rule(
        instance, preprocessor.steps, "it must suit some column; pass `columns` that it does"
    )

    rule = "two fits on the same rows must give the same features"
    _assert_same_columns(instance, _fit_transform(instance, columns, row_count)[1], expected, rule)

    stored = json.loads(json.dumps(preprocessor.to_dict()))
    preprocessor = Preprocessor.from_dict(stored, build_registry(instance))
    for rows in (np.arange(row_count)[::-3], np.array([1])):
        _assert_same_columns(
            instance,
            preprocessor.transform_columns(
                {name: column[rows] for name, column in columns.items()}, None
            ),
            {name: column[rows] for name, column in expected.items()},
            "`transform_columns` must compute each row from that row and the stored state alone",
        )
    for step in preprocessor.steps if instance.is_invertible else ():
        outputs = step.transform_columns(columns, None)
        assert_rule(instance, len(outputs) == 1, "if invertible, it must return one column")
        inverse = step.transform.invert_values(np.asarray(outputs[step.outputs[0]]), step.state)
        rule = "`invert_values` must undo `transform_columns`"
        assert_close(instance, inverse, np.asarray(columns[step.inputs[0]]), rule)


def _make_columns() -> dict[str, Column]:
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 20_000, _ROW_COUNT).astype("timedelta64[h]")
    return {
        "amount": rng.lognormal(size=_ROW_COUNT),
        "change": rng.normal(size=_ROW_COUNT),
        "share": rng.uniform(size=_ROW_COUNT),
        "kind": Labels(list("abcdefgh"), rng.geometric(0.4, _ROW_COUNT).clip(max=8) - 1)[:],
        "day": np.datetime64("2024-01-01", "us") + hours,
    }


def _make_read_only(column: Column) -> Column:
    if isinstance(column, Labels):
        return Labels(tuple(column.levels), np.asarray(_make_read_only(column.codes)))
    view = np.asarray(column).view()
    view.flags.writeable = False
    return view


def _fit_transform(
    transform: Transform, columns: Mapping[str, Column], row_count: int
) -> tuple[Preprocessor, dict[str, Column]]:
    locator = RowLocator("columns", np.arange(1, row_count + 1))
    fitter = PreprocessorFitter(columns, {}, np.ones(row_count), locator)
    try:
        fitter.add_transform(transform, "transform")
    except (TypeError, ValueError) as error:
        rule = "it must not write to its inputs, and its state must be JSON"
        assert_rule(transform, False, f"{rule} ({type(error).__name__}: {error})")
    has_rows = all(len(column) == row_count for column in fitter.columns.values())
    assert_rule(transform, has_rows, "each output must have one value for each row")
    return fitter.get_preprocessor(), fitter.columns


def _assert_same_columns(
    transform: Transform, actual: Mapping[str, Any], expected: Mapping[str, Any], rule: str
) -> None:
    assert_rule(transform, actual.keys() == expected.keys(), f"{rule} (the names differ)")
    for name, column in expected.items():
        if get_column_type(column) == "number":
            assert_close(transform, actual[name], column, rule, tolerance=1e-6)
        elif isinstance(column, Labels):
            cells = [np.array([*c.levels, None])[c.codes] for c in (actual[name], column)]
            assert_rule(transform, np.array_equal(cells[0], cells[1]), rule)
        else:
            assert_rule(transform, np.array_equal(actual[name], column), rule)
