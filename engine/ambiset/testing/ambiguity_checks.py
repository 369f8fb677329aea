"""Checks of ambiguity sets, and of the rules that choose their size."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ambiset.context import Context
from ambiset.errors import DataError, SolveError, SpecError
from ambiset.model.ambiguity import Ambiguity
from ambiset.model.ball import Ball, RadiusRule
from ambiset.model.loss import Loss
from ambiset.model.reweighting import ReweightingSet
from ambiset.model.trimming import LevelRule
from ambiset.plugin.registry import Registry
from ambiset.problems.fit import FitProblem
from ambiset.testing.assertions import assert_close, assert_rule, build_instance, build_registry
from ambiset.testing.cases import build_default_components, make_fit_case

_REPEATABLE = "it must draw its random numbers from `context.rng`"


def check_ambiguity(ambiguity: Ambiguity | type[Ambiguity]) -> None:
    """Check that it settles, and that its risk is at least the sample's.

    For a reweighting set, also check its worst weights, and solve a fit over it.
    """
    ambiguity = build_instance(ambiguity)
    assert_rule(ambiguity, isinstance(ambiguity.describe(), str), "`describe` must return text")
    fits = list(_iter_fits(build_registry(ambiguity), ambiguity=ambiguity))
    assert_rule(ambiguity, fits, "it must accept a fit with some smooth loss")
    for problem, context in fits:
        assert context.spec.ambiguity
        if isinstance(bound := context.spec.ambiguity, ReweightingSet):
            _check_worst_weights(_give_radius(bound), problem)
        settled = bound.settle(problem, context).ambiguity
        assert_rule(ambiguity, isinstance(settled, Ambiguity), "`settle` must give a set")
        _check_risk(settled, problem.over(settled))
        if isinstance(settled, ReweightingSet) and problem.loss.quadratic:
            try:
                context.solve(problem.over(settled))
            except SolveError as error:
                assert_rule(ambiguity, False, f"a fit over it must be solvable, but {error}")


def _give_radius(ambiguity: ReweightingSet) -> ReweightingSet:
    """Return the set with a small radius, if a rule would choose one."""
    return (
        ambiguity.with_size(0.1)
        if isinstance(ambiguity, Ball) and ambiguity.size is None
        else ambiguity
    )


def _check_risk(ambiguity: Ambiguity, problem: FitProblem) -> None:
    for point in np.random.default_rng(0).normal(size=(3, problem.parameter_count)):
        if (risk := ambiguity.risk(problem, point)) is None:
            continue
        empirical = problem.empirical_risk(point)
        assert_rule(ambiguity, math.isfinite(risk), "`risk` must be finite where `check` passes")
        rule = "the set contains the sample, so `risk` is at least the sample's"
        assert_rule(ambiguity, ambiguity.trims or risk >= empirical - 1e-9 * abs(empirical), rule)
        if ambiguity.is_trivial:
            assert_close(ambiguity, risk, empirical, "a trivial set has the sample's `risk`")


def _check_worst_weights(ambiguity: ReweightingSet, problem: FitProblem) -> None:
    rng, row_count = np.random.default_rng(0), len(problem.row_mass)
    losses = rng.normal(size=(8, row_count))
    losses[-2], losses[-1] = losses[-2].round(), 1.0
    for weights in (problem.row_mass, rng.dirichlet(np.full(row_count, 3.0))):
        worst = np.array([ambiguity.compute_worst_weights(row.copy(), weights) for row in losses])
        rule = "`compute_worst_weights` must return non-negative weights that sum to 1"
        assert_rule(ambiguity, worst.shape == losses.shape and (worst >= 0).all(), rule)
        assert_close(ambiguity, worst.sum(axis=1), np.ones(len(losses)), rule)
        risks = losses @ worst.T
        rule = "no member of the set may have a higher mean loss than the worst weights"
        assert_close(ambiguity, risks.diagonal(), risks.max(axis=1), rule, 1e-7)
        rule = "`contains_weights` must accept the worst weights"
        assert_rule(ambiguity, all(ambiguity.contains_weights(q, weights) for q in worst), rule)


def check_radius_rule(rule: RadiusRule | type[RadiusRule]) -> None:
    """Check that it gives a finite radius with a reason, and the same one each time."""
    rule = build_instance(rule)
    registry, ball = build_registry(rule), {"type": "wasserstein", "radius": rule}
    served_count = 0
    for norm, order in ((2, 2), ("inf", 2), ("inf", 1)):
        for problem, context in _iter_fits(
            registry, cost={"norm": norm, "order": order}, ambiguity=ball
        ):
            confidence = rule.default_confidence or 0.5
            try:
                first, second = (rule.choose(problem, confidence, context) for _ in range(2))
            except SpecError:
                continue
            served_count += 1
            assert_rule(rule, 0 <= first.value < math.inf, "a radius is a finite number from 0")
            assert_rule(rule, first.rule and first.reason, "it must give its name and a reason")
            assert_rule(rule, first.value == second.value, _REPEATABLE)
    assert_rule(rule, served_count, "it must serve a fit with some smooth loss")


def check_level_rule(rule: LevelRule | type[LevelRule]) -> None:
    """Check that it gives a level in [0, 1) with a reason, and the same one each time."""
    rule = build_instance(rule)
    fits = _iter_fits(build_registry(rule), ambiguity={"type": "trimming", "level": rule.name})
    pilots = [(fit.make_pilot(fit.ambiguity), context) for fit, context in fits if fit.ambiguity]
    served = [(pilot, context) for pilot, context in pilots if not rule.objections(pilot)]
    assert_rule(rule, served, "it must serve a fit with some smooth loss")
    for pilot, context in served[:2]:
        first, second = (rule.choose(pilot, context) for _ in range(2))
        assert_rule(rule, 0 <= first.value < 1, "a level is at least 0 and below 1")
        assert_rule(rule, first.reason, "it must give a reason")
        assert_rule(rule, first.value == second.value, _REPEATABLE)


def _iter_fits(registry: Registry, **entries: Any) -> Iterator[tuple[FitProblem, Context]]:
    """Yield the fit of a smooth regression loss and of a smooth classification loss."""
    losses = [loss for loss in build_default_components(registry, Loss) if loss.smooth]
    losses.sort(key=lambda loss: not loss.quadratic)
    for is_margin in (False, True):
        for loss in (loss for loss in losses if loss.is_margin == is_margin):
            try:
                context = make_fit_case(loss, **entries).make_context(registry)
                problem = context.spec.task.pose(context)
            except SpecError, DataError:
                continue
            assert isinstance(problem, FitProblem)
            yield problem, context
            break
