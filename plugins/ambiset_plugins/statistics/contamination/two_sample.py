"""The test of the total variation distance between two samples, by witness sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ambiset import Array, check_time_limit, get_core_count, thread_map
from ambiset_plugins.statistics.contamination import classifier
from ambiset_plugins.statistics.contamination.difference import WitnessSets
from ambiset_plugins.statistics.contamination.evidence import (
    ContaminationResult,
    Evidence,
    Settings,
    combine_evidence,
    rate_witnesses,
)
from ambiset_plugins.statistics.contamination.normal_scores import NormalScores, Score
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.permutation_test import run_permutation_test
from ambiset_plugins.statistics.contamination.pooled_column import PooledColumn, Split

_MIN_THREADED_ROWS = 20_000
_MIN_SPLIT_ROWS = 20
_MIN_CLASSIFIER_ROWS = 100
_MAX_TRAINING_ROWS = 8000
_MAX_TRAINING_CELLS = 400_000
_MAX_WITNESS_PAIRS = 15
_MIN_PAIR_CORRELATION = 0.2
_TIE_BREAK_SCALE = 1e-3

# Fractions of the significance. The columns take what these leave.
_PAIR_WEIGHT = 0.15
_CLASSIFIER_WEIGHT = 0.15
# At the claim 0, the witness sets share what these leave.
_PERMUTATION_WEIGHT = 0.88
_CLASSIFIER_RANK_WEIGHT = 0.04


@dataclass(frozen=True)
class _Arm:
    columns: tuple[int, ...]
    sets: WitnessSets
    score_rows: Callable[[], Sequence[Array]]
    gross_share: float = 0.0


def compare_samples(
    samples: Sequence[Observations],
    is_categorical: Sequence[bool],
    settings: Settings,
    rng: np.random.Generator,
) -> ContaminationResult:
    """Test the claim that the data and the reference differ by at most `settings.claim`."""

    def make_column(index: int) -> PooledColumn:
        check_time_limit()
        values = [sample.x[:, index] for sample in samples]
        return PooledColumn.from_values(samples, values, not is_categorical[index])

    is_large = sum(len(sample.x) for sample in samples) >= _MIN_THREADED_ROWS
    with thread_map(get_core_count() if is_large else 1) as map_in_threads:
        columns = list(map_in_threads(make_column, range(len(is_categorical))))
    scores, split = NormalScores(columns), _split_samples(samples, len(columns), rng)
    joint = [_prune_arm(arm, settings) for arm in _iter_pair_arms(scores)]
    column_weight, witness_weight, other_p_value = 1 - _PAIR_WEIGHT * bool(joint), 1.0, 1.0
    rank_p_value = np.inf
    if split and len(columns) > 1 and min(s.count for s in samples) >= _MIN_CLASSIFIER_ROWS:
        arm, rank_p_value = _make_classifier_arm(columns, split)
        joint.append(arm)
        column_weight -= _CLASSIFIER_WEIGHT
        witness_weight -= _CLASSIFIER_RANK_WEIGHT
    arms = []
    for index, column in enumerate(columns):
        check_time_limit()
        sets = column.make_witness_sets(column_weight / len(columns), split)
        arm = _Arm((index,), sets, column.score_rows, column.compute_gross_share())
        arms.append(_prune_arm(arm, settings))
    score_p_values = np.full(len(arms) + len(joint), np.inf)
    if all(sample.is_exchangeable for sample in samples):
        other_p_value, by_column = run_permutation_test(scores, settings.draw_count, rng)
        other_p_value /= _PERMUTATION_WEIGHT
        score_p_values[: len(arms)] = by_column / _PERMUTATION_WEIGHT
        witness_weight -= _PERMUTATION_WEIGHT
    score_p_values[-1] = min(score_p_values[-1], rank_p_value / _CLASSIFIER_RANK_WEIGHT)
    evidence = list(_evaluate_arms([*arms, *joint], witness_weight, score_p_values, settings))
    base_scores = [_score_extremes(columns, side) for side in range(2)]
    return combine_evidence(
        evidence[: len(arms)], evidence[len(arms) :], other_p_value, base_scores, settings
    )


def _prune_arm(arm: _Arm, settings: Settings) -> _Arm:
    return replace(arm, sets=arm.sets.select_best(settings.claim, settings.significance))


def _split_samples(
    samples: Sequence[Observations], column_count: int, rng: np.random.Generator
) -> Split | None:
    max_size = min(_MAX_TRAINING_ROWS, max(_MAX_TRAINING_CELLS // column_count, 200))
    training, counts = zip(*(sample.split_rows(max_size, rng) for sample in samples), strict=True)
    if 2 * min(*map(len, training), *map(np.sum, counts)) < _MIN_SPLIT_ROWS:
        return None
    held_out = [sample.take_counts(c) for sample, c in zip(samples, counts, strict=True)]
    return Split(training, counts, held_out)


def _iter_pair_arms(scores: NormalScores) -> Iterator[_Arm]:
    """Yield for the most correlated pairs the sets in which their normal scores disagree."""
    pairs = [
        ((scores.scores[first], scores.scores[second]), np.sign(correlation))
        for first, second, correlation in zip(*scores.pairs, strict=True)
        if abs(correlation) >= _MIN_PAIR_CORRELATION
    ][:_MAX_WITNESS_PAIRS]

    def make_column(pair: tuple[Score, Score], sign: float) -> PooledColumn:
        gaps = [
            scores.get_values(pair[0], k) - sign * scores.get_values(pair[1], k) for k in range(2)
        ]
        return PooledColumn.from_values(
            scores.columns[0].samples, [np.abs(g).round(2) for g in gaps]
        )

    def score_rows(pair: tuple[Score, Score], sign: float) -> list[Array]:
        return make_column(pair, sign).score_rows()

    for pair, sign in pairs:
        check_time_limit()
        sets = make_column(pair, sign).make_half_lines(_PAIR_WEIGHT / len(pairs))
        if len(sets.high):
            yield _Arm((pair[0].column, pair[1].column), sets, partial(score_rows, pair, sign))


def _make_classifier_arm(columns: Sequence[PooledColumn], split: Split) -> tuple[_Arm, float]:
    """Return the thresholds on the held-out score, and the p-value of its ranks."""
    log_ratios = classifier.predict_log_ratios(columns, split)
    held_out = [r[n > 0].round(6) for r, n in zip(log_ratios, split.held_out_counts, strict=True)]
    scores = PooledColumn.from_values(split.held_out, held_out)
    # Rows that both samples hold make the held-out difference negative, which shows no change.
    above = np.cumsum(scores.histograms[:, ::-1], axis=1)[:, 1:]
    shares = np.array([above.max(axis=0), above[1]])
    sets = WitnessSets.from_shares(shares, scores.sizes, 2 * _CLASSIFIER_WEIGHT / shares.shape[1])
    arm = _Arm((), sets, lambda: [log_ratios[0], -log_ratios[1]])
    return arm, classifier.compute_rank_p_value(scores)


def _evaluate_arms(
    arms: Sequence[_Arm], null_weight: float, score_p_values: Array, settings: Settings
) -> Iterator[Evidence]:
    """Test the sets of all arms in one batch. An arm's estimate is that of its best set."""
    sets = WitnessSets.concatenate([arm.sets for arm in arms])
    null_p_values = sets.compute_p_values(0.0) / null_weight
    claim_p_values = sets.compute_p_values(settings.claim)
    bounds = sets.compute_lower_bounds(settings.significance)
    merits = rate_witnesses(bounds, sets.high - sets.low)
    start = 0
    for arm, score_p_value in zip(arms, score_p_values, strict=True):
        own = slice(start, start := start + len(arm.sets.high))
        bound = max(float(bounds[own].max()), 0.0)
        best = merits[own].argmax() if bound else null_p_values[own].argmin()
        yield Evidence(
            arm.columns,
            float(min(null_p_values[own].min(), score_p_value)),
            float(claim_p_values[own].min()),
            bound,
            float(arm.sets.high[best] - arm.sets.low[best]),
            arm.score_rows,
            arm.gross_share,
        )


def _score_extremes(columns: Sequence[PooledColumn], side: int) -> Array:
    """Return how far each row lies beyond the other sample's range, on a logarithmic scale.

    Rows within the range are ordered by the rarity of their bins.
    """
    sample, other = columns[0].samples[side], columns[0].samples[1 - side]
    beyond, rarity = np.zeros((2, len(sample.mass)))
    for index, column in enumerate(columns):
        check_time_limit()
        shares = column.bin_counts / column.bin_counts.sum()
        if column.is_ordered:
            below = np.cumsum(shares)
            shares[:-1] = np.minimum(below, 1 - below + shares)[:-1]
            low, high = np.fmin.reduce(other.x[:, index]), np.fmax.reduce(other.x[:, index])
            if low < high:
                values = sample.x[:, index]
                rows = np.flatnonzero((values < low) | (values > high))
                distances = np.maximum(low - values[rows], values[rows] - high) / (high - low)
                beyond[rows] = np.maximum(beyond[rows], np.log1p(distances))
        rarity -= np.log(np.maximum(shares, 1e-12))[column.bins[side]]
    return np.asarray(beyond + _TIE_BREAK_SCALE * rarity / len(columns))
