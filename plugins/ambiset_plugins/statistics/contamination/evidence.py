"""The evidence of each arm of a contamination test, and the combined result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ambiset import Array, compute_trimming_weights

MIN_P_VALUE = 1e-12
_DIGITS = 12


class Settings(NamedTuple):
    claim: float
    significance: float
    draw_count: int
    """The number of null draws of the score test."""


@dataclass(frozen=True)
class Evidence:
    """What one column, or one function of several, shows, adjusted for multiplicity."""

    columns: tuple[int, ...]
    """The columns that it depends on; empty for all."""
    null_p_value: float
    """For the claim of no contamination."""
    claim_p_value: float
    lower_bound: float
    estimate: float
    score_rows: Callable[[], Sequence[Array]]
    """Return, for each sample, a lower estimate of each row's log density ratio to the other."""
    gross_share: float = 0.0
    """The share of rows that lie so far out that they are set aside whatever the p-values."""


@dataclass(frozen=True)
class Verdict:
    level: float
    lower_bound: float
    p_value: float


@dataclass(frozen=True)
class ContaminationResult:
    overall: Verdict
    columns: Sequence[Verdict]
    joint_columns: tuple[int, ...] | None
    """If a function of several columns bounds the share best, those columns; empty for all."""
    outlyingness: Sequence[Array]
    """For each sample, a score of each row. The highest are set aside first."""
    standard_error: float
    """The Monte Carlo standard error of the overall p-value."""


def combine_evidence(
    columns: Sequence[Evidence],
    joint: Sequence[Evidence],
    other_p_value: float,
    base_scores: Sequence[Array],
    settings: Settings,
) -> ContaminationResult:
    """Combine the arms. `other_p_value` tests the claim 0 with statistics that belong to no arm.

    A claim is rejected only if the claim 0 is too, so the p-value rises with the claim.
    `base_scores` are added to the rows' log density ratios.
    """
    arms = [*columns, *joint]
    null_p_value = min(other_p_value, *(arm.null_p_value for arm in arms))
    verdicts = [_make_verdict(arm, settings) for arm in columns]
    best = max(arms, key=_rank_evidence)
    claim_p_value = min(arm.claim_p_value for arm in arms)
    lower_bound = max(arm.lower_bound for arm in arms)
    strongest = replace(
        best, null_p_value=null_p_value, claim_p_value=claim_p_value, lower_bound=lower_bound
    )
    overall = _make_verdict(strongest, settings)
    level = max(overall.level, *(verdict.level for verdict in verdicts))
    is_joint = overall.level > 0 and any(best is arm for arm in joint)
    changed = [arm for arm, verdict in zip(columns, verdicts, strict=True) if verdict.level]
    if overall.level and not any(best is arm for arm in changed):
        changed.append(best)
    log_ratios = [np.zeros(len(scores)) for scores in base_scores]
    for arm in changed:
        log_ratios = list(map(np.maximum, log_ratios, arm.score_rows(), strict=True))
    p_value = overall.p_value
    is_simulated = p_value == other_p_value < 1
    return ContaminationResult(
        replace(overall, level=level),
        verdicts,
        best.columns if is_joint else None,
        list(map(np.add, log_ratios, base_scores, strict=True)),
        float(np.sqrt(p_value * (1 - p_value) / settings.draw_count)) if is_simulated else 0.0,
    )


def rate_witnesses(bounds: Array, estimates: Array) -> Array:
    """Return the merit of each set as the source of an estimate: bound × √(bound / estimate).

    A wide set can have the best bound by chance, and then overestimates, so precision counts too.
    """
    return np.asarray(
        bounds.clip(0) * np.sqrt(bounds.clip(0) / np.maximum(estimates, bounds.clip(1e-300)))
    )


def _rank_evidence(arm: Evidence) -> tuple[float, float, float]:
    merit = rate_witnesses(np.array(arm.lower_bound), np.array(arm.estimate))
    return round(float(merit), _DIGITS), -arm.null_p_value, arm.estimate


def _make_verdict(arm: Evidence, settings: Settings) -> Verdict:
    p_value = max(arm.null_p_value, arm.claim_p_value if settings.claim else 0.0)
    p_value = float(np.clip(p_value, MIN_P_VALUE, 1.0))
    if arm.null_p_value > settings.significance:
        return Verdict(round(arm.gross_share, _DIGITS), 0.0, p_value)
    lower_bound = max(arm.lower_bound, 0.0)
    level = min(max(arm.estimate, arm.gross_share, lower_bound), 1.0)
    return Verdict(round(level, _DIGITS), round(lower_bound, _DIGITS), p_value)


def compute_kept_shares(outlyingness: Array, mass: Array, order: Array, level: float) -> Array:
    """Set aside `level` of the mass from the highest scores down, with ties broken by `order`."""
    if level >= 1:
        return np.zeros(len(mass))
    if not level:
        return np.ones(len(mass))
    ranks = np.empty(len(mass))
    ranks[order[np.argsort(outlyingness[order].round(9), kind="stable")]] = np.arange(len(mass))
    return compute_trimming_weights(ranks, mass, level).round(9)
