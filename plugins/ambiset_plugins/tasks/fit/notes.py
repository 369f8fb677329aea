"""Notes on a fit's degenerate columns and slopes."""

from collections.abc import Iterator

import numpy as np

from ambiset import Array, Design, format_names
from ambiset_plugins.tasks.fit.results import FitResult

_MAX_FEATURES_FOR_RANK_CHECK = 200
_MAX_REPORTED_PAIRS = 5
_SINGULAR_EIGENVALUE = 1e-13
_MIN_NULL_VECTOR_ENTRY = 1e-4
_HASH_TOLERANCE = 1e-11
_HASHED_HEAD_ROWS = 32
_MAX_RELATIVE_MEAN_OF_ZERO = 1e-6


def iter_notes(result: FitResult) -> Iterator[str]:
    problem, design = result.problem, result.problem.design
    levels = result.sample.encoding.levels
    single_level_columns = [name for name in levels if len(levels[name]) == 1]
    if single_level_columns or not _has_independent_head(design):
        yield from _iter_column_notes(design, single_level_columns)
    is_regularized = bool(result.ball or problem.penalty)
    if design.width and is_regularized and not result.model.coefficients.any():
        cause = "radius" if result.ball else "penalty"
        yield f"Every slope is 0: no feature is worth using at this {cause}. Try a smaller one."
    if design.score_offset is not None and not is_regularized:
        yield from _iter_zero_mean_notes(result)


def _iter_zero_mean_notes(result: FitResult) -> Iterator[str]:
    design = result.problem.design
    means = result.problem.loss.compute_predictions(result.scores)
    is_zero = (design.y == 0) & (np.abs(means) < _MAX_RELATIVE_MEAN_OF_ZERO * np.abs(means).mean())
    if is_zero.any():
        yield (
            f"The features separate {is_zero.sum():,} rows whose target is 0 from the others, so "
            "their prediction is 0 and some slopes are arbitrarily large. A radius or task.penalty "
            "keeps those slopes finite."
        )


def _iter_column_notes(design: Design, single_level_columns: list[str]) -> Iterator[str]:
    names, row_count = design.features, len(design.y)
    hashes, tolerance = _hash_columns(design, _HASHED_HEAD_ROWS), _HASH_TOLERANCE * row_count**0.5
    if (np.diff(np.sort(hashes), prepend=0.0) < tolerance).any():
        hashes = _hash_columns(design, row_count)
    if constant := [*single_level_columns, *(names[j] for j in np.flatnonzero(hashes == 0))]:
        yield f"Constant, and so of no use to the fit: {format_names(constant)}."
    varying = np.flatnonzero(hashes)
    order = varying[np.argsort(hashes[varying], kind="stable")]
    matches = np.flatnonzero(np.diff(hashes[order]) < tolerance)
    pairs = [sorted(order[[k, k + 1]]) for k in matches[:_MAX_REPORTED_PAIRS] if row_count > 2]
    for first, second in pairs:
        yield (
            f"'{names[first]}' and '{names[second]}' are equal up to units, so only their joint "
            "effect is determined."
        )
    if design.width >= row_count:
        yield (
            f"There are {design.width:,} features and only {row_count:,} rows, so the data alone "
            "cannot determine the slopes."
        )
    elif (
        not pairs
        and 1 < len(varying) <= design.width <= _MAX_FEATURES_FOR_RANK_CHECK
        and len(dependent := _find_dependent_columns(design, varying))
    ):
        yield (
            f"{format_names([names[j] for j in dependent])} are linearly dependent, so their "
            "separate slopes are not determined."
        )


def _hash_columns(design: Design, row_count: int) -> Array:
    """Return random projections of the first rows, equal only for columns that are equal there."""
    matrix = design.operator
    if row_count < len(design.y):
        matrix = matrix.take_rows(np.arange(row_count))
    weights = np.random.default_rng(0).standard_normal(min(row_count, len(design.y)))
    return np.abs(matrix.multiply_transposed(weights)[: design.width])


def _has_independent_head(design: Design) -> bool:
    """Return whether the first rows already show that the columns are linearly independent."""
    if not 0 < design.width <= _MAX_FEATURES_FOR_RANK_CHECK:
        return False
    head = design.operator.take_rows(np.arange(min(4 * design.width, len(design.y)))).dense
    return bool(np.linalg.eigvalsh(_normalize_diagonal(head.T @ head))[0] > _SINGULAR_EIGENVALUE)


def _find_dependent_columns(design: Design, columns: Array) -> Array:
    """Return those of `columns` that occur in a constant linear combination."""
    used = np.append(columns, np.arange(design.width, design.length))
    eigenvalues, eigenvectors = np.linalg.eigh(_normalize_diagonal(design.gram[np.ix_(used, used)]))
    null_vectors = eigenvectors[: len(columns), eigenvalues < _SINGULAR_EIGENVALUE]
    return np.asarray(
        columns[np.abs(null_vectors).max(axis=1, initial=0.0) > _MIN_NULL_VECTOR_ENTRY]
    )


def _normalize_diagonal(gram: Array) -> Array:
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return np.asarray(gram / np.outer(norms, norms))
