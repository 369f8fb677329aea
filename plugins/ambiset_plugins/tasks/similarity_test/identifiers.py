"""Columns that differ between any two batches by design: identifiers, counters and timestamps."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ambiset import Array, Sample

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].*)?)?")
_OTHER_DATE = re.compile(r"(\d\d?([-/.])\d\d?\2\d{4}|\d{4}/\d\d?/\d\d?|\d\d?/\d\d?/\d\d)([ T].*)?")
_MIN_IDENTIFIER_LEVELS = 50
_MAX_ROWS_PER_IDENTIFIER = 10
_MIN_COUNTER_ROWS = 10
_MIN_SHARE = 0.05
"""A value this frequent is no identifier, and dates have advanced if this many are new."""


def mask_identifiers(
    samples: Sequence[Sample], named: Collection[str]
) -> tuple[list[Sample], dict[str, str]]:
    """Return the samples as they are tested, and the kind of each column whose values are masked.

    A masked column keeps its missing cells, and an identifier its frequent values. Other dates
    become ordered numbers. Columns in `named`, and a table's only column, are never masked.
    """
    encoding = samples[0].encoding
    matrices, levels = [sample.x for sample in samples], dict(encoding.levels)
    kinds: dict[str, str] = {}
    for index, name in enumerate(encoding.columns):
        columns = [sample.x[:, index] for sample in samples]
        is_iso_date = name in levels and all(map(_ISO_DATE.fullmatch, levels[name]))
        is_protected = name in named or len(encoding.columns) == 1
        if is_protected or not (
            kind := _get_identifier_kind(samples, columns, levels.get(name), is_iso_date)
        ):
            if is_iso_date:
                del levels[name]
            continue
        if not kinds:
            matrices = [matrix.copy(order="K") for matrix in matrices]
        kinds[name] = kind
        frequent = _find_frequent_values(samples, columns) if kind == "identifiers" else np.empty(0)
        levels[name] = ("(other)", *(levels[name][int(code)] for code in frequent))
        for matrix, column in zip(matrices, columns, strict=True):
            codes = np.isin(column, frequent) * (1 + np.searchsorted(frequent, column))
            matrix[:, index] = np.where(np.isnan(column), np.nan, codes)
    encoding = replace(encoding, levels=levels)
    return [
        replace(s, x=x, encoding=encoding) for s, x in zip(samples, matrices, strict=True)
    ], kinds


def _get_identifier_kind(
    samples: Sequence[Sample],
    columns: Sequence[Array],
    levels: Sequence[str] | None,
    is_iso_date: bool,
) -> str | None:
    if levels is None:
        return "a counter" if _is_counter(columns) else None
    data, reference = (column[~np.isnan(column)] for column in columns)
    if not len(data) or not len(reference):
        return None
    if is_iso_date:  # Sorted levels are in the order of time.
        is_later = np.mean(data > reference.max()) >= _MIN_SHARE
        is_earlier = np.mean(reference > data.max()) >= 0.5 and np.ptp(data) > 0
        return "timestamps" if is_later or is_earlier else None
    if all(map(_OTHER_DATE.fullmatch, levels)):
        return "timestamps" if np.mean(~np.isin(data, reference)) >= _MIN_SHARE else None
    row_count = sum(len(s.x) if s.counts is None else s.counts.sum() for s in samples)
    is_identifier = len(levels) > max(_MIN_IDENTIFIER_LEVELS, row_count / _MAX_ROWS_PER_IDENTIFIER)
    return "identifiers" if is_identifier else None


def _is_counter(columns: Sequence[Array]) -> bool:
    """Return whether the integers are consecutive in each sample, or rise through both."""
    if any(len(c) < _MIN_COUNTER_ROWS or (c[:100] % 1).any() for c in columns):
        return False
    first, second = sorted(columns, key=lambda column: column[0])
    if (np.diff(np.r_[first, second]) > 0).all():
        return True
    return all(np.ptp(c) == len(c) - 1 and (np.diff(np.sort(c)) == 1).all() for c in columns)


def _find_frequent_values(samples: Sequence[Sample], columns: Sequence[Array]) -> Array:
    frequent = []
    for sample, column in zip(samples, columns, strict=True):
        codes, mass = column[is_present := ~np.isnan(column)].astype(int), sample.mass[is_present]
        is_repeated = np.bincount(codes) >= _MAX_ROWS_PER_IDENTIFIER
        frequent.append(np.flatnonzero(is_repeated & (np.bincount(codes, mass) >= _MIN_SHARE)))
    return np.union1d(*frequent)
