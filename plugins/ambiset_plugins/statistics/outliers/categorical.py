"""The levels of a categorical column: how rare each is, and how it shifts the numeric columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.losses.residual_scale import MAD_TO_SD

MISSING = -1
_RARITY_SCALE = 0.8
"""Multiplies −ln p, so that a level as rare as 1 in 300 scores like a value 4.5 s.d. out."""
_MIN_LEVEL_SIZE = 5
_MAX_LEVELS_WITH_EFFECTS = 60
_MIN_COVERED_FRACTION = 0.8
_BACKFITTING_ROUNDS = 8
_HUBER_THRESHOLD = 2.0


@dataclass(frozen=True)
class CategoricalColumn:
    """A text column, or the atoms of a numeric one. The code len(levels) is any other value."""

    name: str
    levels: list[str] | list[float]
    """In decreasing order of frequency."""
    rarities: list[float]
    """The score of each code."""
    effects: list[list[float]] = field(default_factory=list)
    """For the first codes, the mean scores of the joint model's columns."""

    def encode_values(self, values: Array, level_names: Sequence[str] | None) -> Array:
        """Return the codes of `values`, which are indices into `level_names` if it is given."""
        is_missing, other = np.isnan(values), len(self.levels)
        if level_names is None:
            codes = np.full(len(values), other)
            for code, level in enumerate(self.levels):
                codes[values == level] = code
        else:
            known = {level: code for code, level in enumerate(self.levels)}
            lookup = np.array([*(known.get(name, other) for name in level_names), other])
            codes = lookup[np.where(is_missing, -1, values).astype(int)]
        return np.where(is_missing, MISSING, codes).astype(np.int32)


def fit_text_column(
    name: str, values: Array, level_names: Sequence[str], counts: Array
) -> CategoricalColumn:
    """Score each level by the mass of the levels that are no more common than it is."""
    is_present = ~np.isnan(values)
    totals = np.bincount(values[is_present].astype(int), counts[is_present], len(level_names))
    singleton = min(counts.min(), 1.0)
    # A level that occurs once is scored like an unseen one, so identifiers are not stored.
    order = np.argsort(-totals, kind="stable")[: np.sum(totals > singleton * (1 + 1e-9))]
    rarities = _compute_rarities(np.append(totals[order], singleton), totals)
    return CategoricalColumn(name, [level_names[index] for index in order], rarities)


def fit_atoms(name: str, values: Array, atoms: list[float], counts: Array) -> CategoricalColumn:
    codes = CategoricalColumn(name, atoms, []).encode_values(values, None)
    totals = np.bincount(codes[codes != MISSING], counts[codes != MISSING], len(atoms) + 1)
    return CategoricalColumn(name, atoms, _compute_rarities(totals, totals))


def _compute_rarities(sizes: Array, totals: Array) -> list[float]:
    """Return the scaled −ln p of levels of these `sizes`, among levels of the sizes `totals`."""
    ordered = np.sort(totals)
    cumulative = np.append(0.0, np.cumsum(ordered))
    masses = cumulative[np.searchsorted(ordered, sizes * (1 + 1e-9), side="right")]
    probabilities = np.maximum(masses, 1.0) / max(cumulative[-1], 1.0)
    return list((_RARITY_SCALE * np.abs(np.log(probabilities))).tolist())


def count_effects(column: CategoricalColumn, codes: Array, counts: Array) -> int:
    """Return how many of the first codes get effects: none unless they cover most of the rows."""
    totals = np.bincount(codes[codes != MISSING], counts[codes != MISSING], len(column.rarities))
    if not column.levels or isinstance(column.levels[0], str):
        totals = totals[:-1]
    count = int(np.cumprod(totals[:_MAX_LEVELS_WITH_EFFECTS] >= _MIN_LEVEL_SIZE).sum())
    is_covered = totals[:count].sum() >= _MIN_COVERED_FRACTION * counts.sum()
    return count if count > 1 and is_covered else 0


def fit_effects(
    scores: Array, counts: Array, codes: list[Array], effect_counts: list[int]
) -> list[Array]:
    """Fit an additive model of `scores`, which may hold NaN, by backfitting with Huber's loss.

    Return the effects of each categorical column, of shape (`effect_counts[k]`, columns).
    """
    effects = [np.zeros((count + 1, scores.shape[1])) for count in effect_counts]
    bins = [
        np.where((code == MISSING) | (code >= count), count, code)
        for code, count in zip(codes, effect_counts, strict=True)
    ]
    for index, column in enumerate(scores.T if any(effect_counts) else ()):
        check_time_limit()
        is_present = ~np.isnan(column)
        residuals, row_counts = column[is_present], counts[is_present]
        factors = [(e, b[is_present]) for e, b in zip(effects, bins, strict=True) if len(e) > 1]
        for _ in range(_BACKFITTING_ROUNDS):
            threshold = _HUBER_THRESHOLD * MAD_TO_SD * max(np.median(np.abs(residuals)), 1e-3)
            weights = row_counts * threshold / np.maximum(np.abs(residuals), threshold)
            for effect, rows in factors:
                totals = np.bincount(rows, weights, len(effect))
                update = np.bincount(rows, weights * residuals, len(effect)) / totals.clip(1e-300)
                update[-1] = 0.0
                effect[:, index] += update
                residuals -= update[rows]
    return [effect[:-1] for effect in effects]
