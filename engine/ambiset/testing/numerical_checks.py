"""Checks of losses and costs, against finite differences and the inequalities that define them."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from ambiset.model.cost import Cost
from ambiset.model.decision_loss import DecisionLoss
from ambiset.model.loss import Loss, ScoreLoss
from ambiset.numerics.arrays import Array
from ambiset.testing.assertions import assert_close, assert_rule, build_instance
from ambiset.testing.cases import resolve_on_example

_STEP = 1e-6


def check_loss(loss: Loss | type[Loss]) -> None:
    """Check its derivatives, its declared constants, and any pieces, expression or probability."""
    if isinstance(loss := build_instance(loss), DecisionLoss):
        # An `Expression` is convex and piecewise linear by construction.
        is_defined = type(loss).build_formula is not DecisionLoss.build_formula
        assert_rule(loss, is_defined, "a `DecisionLoss` must define `build_formula`")
        return
    loss = resolve_on_example(loss)
    if isinstance(loss, ScoreLoss):
        _check_score_loss(loss)
    elif loss.target_kind == "classes":
        _check_multiclass_loss(loss)
    else:
        _check_univariate_loss(loss)


def _check_multiclass_loss(loss: Loss) -> None:
    scores, direction = np.random.default_rng(0).normal(size=(2, 600, 3))
    classes = np.arange(600) % 3
    expected = _estimate_derivative(
        lambda step: loss.compute_losses(classes, scores + step[:, None] * direction), np.zeros(600)
    )
    slopes = (loss.compute_gradients(classes, scores) * direction).sum(axis=1)
    rule = "`compute_gradients` must be the gradient of `compute_losses`"
    assert_close(loss, slopes, expected, rule, 1e-5)
    if (probabilities := loss.probability(scores)) is not None:
        assert_close(loss, probabilities.sum(axis=1), np.ones(600), "`probability` must sum to 1")


def _check_univariate_loss(loss: Loss) -> None:
    u = np.sort(np.random.default_rng(0).normal(size=600) * np.tile([0.1, 1.0, 5.0], 200))
    given = u.copy()
    values = loss.value(u)
    assert_rule(
        loss,
        np.shape(values) == u.shape and np.isfinite(values).all(),
        "`value` must give a finite number for each u",
    )
    assert_close(
        loss,
        loss.value(u.reshape(2, -1)),
        values.reshape(2, -1),
        "`value` must work on any shape of array",
    )
    chords = np.diff(values) / np.diff(u)
    slack = 1e-7 * (1 + np.abs(chords).max())
    assert_rule(
        loss,
        not loss.convex or np.diff(chords).min() > -slack,
        "a `convex` loss has a slope that never falls",
    )
    assert_rule(
        loss, np.abs(chords).max() <= loss.lipschitz + slack, "no slope may exceed `lipschitz`"
    )
    if math.isfinite(loss.lipschitz):
        _check_tails(loss)
    if loss.smooth or loss.pieces() is not None:
        assert_close(
            loss,
            loss.derivative(u),
            _estimate_derivative(loss.value, u),
            "`derivative` must be the slope of `value`",
            1e-5,
        )
    if loss.smooth:
        second = loss.second_derivative(u)
        assert_close(
            loss,
            second,
            _estimate_derivative(loss.derivative, u),
            "`second_derivative` must be the slope of `derivative`",
            1e-5,
        )
        assert_rule(
            loss,
            second.max() <= loss.curvature * (1 + 1e-9),
            "no second derivative may exceed `curvature`",
        )
    _check_other_forms(loss, u, values)
    assert_rule(loss, np.array_equal(u, given), "no method may write to its argument")


def _check_score_loss(loss: ScoreLoss) -> None:
    scores, target_scores = np.random.default_rng(0).normal(size=(2, 600))
    predictions = loss.compute_predictions(target_scores)
    rule = "`compute_link` must invert `compute_predictions`"
    assert_close(loss, loss.compute_link(predictions), target_scores, rule)
    rule = "`is_valid_target` must accept every prediction"
    assert_rule(loss, loss.is_valid_target(predictions).all(), rule)
    rounded = np.round(predictions)  # includes the boundary of the domain, such as a count of 0
    target = np.where(loss.is_valid_target(rounded) & (np.arange(600) < 300), rounded, predictions)
    arguments = np.array([target, scores])
    values = loss.compute_losses(target, scores)
    rule = "`compute_losses` must give a finite number for each row"
    assert_rule(loss, np.shape(values) == scores.shape and np.isfinite(values).all(), rule)
    assert_rule(loss, values.min() >= 0, "`compute_losses` must not be negative")
    methods = loss.compute_losses, loss.compute_gradients, loss.compute_hessians
    for method in methods:
        expected = np.tile(method(target, scores), (2, 1))
        rule = f"`{method.__name__}` must broadcast the target over rows of scores"
        assert_close(loss, method(target, np.tile(scores, (2, 1))), expected, rule)
    for method, derivative in pairwise(methods):
        expected = _estimate_derivative(partial(method, target), scores)
        rule = f"`{derivative.__name__}` must be the slope of `{method.__name__}`"
        assert_close(loss, derivative(target, scores), expected, rule, 1e-5)
    is_convex = loss.compute_hessians(target, scores).min() >= 0
    assert_rule(loss, is_convex or not loss.convex, "a `convex` loss has no negative Hessian")
    if loss.has_expression:
        import cvxpy as cp

        expression = loss.build_expression(target, cp.Variable(len(scores), value=scores))
        assert_rule(loss, expression.is_convex(), "CVXPY must see `build_expression` as convex")
        assert_close(loss, expression.value, values, "`build_expression` must equal the loss")
    is_unchanged = np.array_equal(arguments, [target, scores])
    assert_rule(loss, is_unchanged, "no method may write to its arguments")


def _estimate_derivative(function: Callable[[Array], Array], u: Array) -> Array:
    return np.asarray((function(u + _STEP) - function(u - _STEP)) / (2 * _STEP))


def _check_tails(loss: Loss) -> None:
    far = np.array([-1e7, -1e6, 1e6, 1e7])
    with np.errstate(all="ignore"):
        values = loss.value(far)
    assert_rule(
        loss, np.isfinite(values).all(), "`value` must not overflow at a large u, such as 1e6"
    )
    if loss.convex:
        steepest = np.abs(np.diff(values) / np.diff(far)).max()
        assert_close(
            loss,
            np.array(loss.lipschitz),
            steepest,
            "`lipschitz` must be the largest slope itself",
            1e-3,
        )


def _check_other_forms(loss: Loss, u: Array, values: Array) -> None:
    if loss.quadratic:
        assert_close(loss, values, u**2, "a `quadratic` loss is u²")
    if loss.counts_errors:
        assert_close(
            loss, values, (u <= 0) * 1.0, "a loss that `counts_errors` is 1 for u ≤ 0, else 0"
        )
    if (pieces := loss.pieces()) is not None:
        slopes, intercepts = pieces
        assert_rule(loss, (np.diff(slopes) > 0).all(), "`pieces` must come by rising slope")
        assert_close(
            loss,
            (np.outer(u, slopes) + intercepts).max(axis=1),
            values,
            "`value` must be the largest of the `pieces`",
        )
    if loss.has_expression:
        import cvxpy as cp

        argument = cp.Variable(len(u), value=u)
        if (expression := loss.expression(argument)) is not None:
            assert_rule(loss, expression.is_convex(), "CVXPY must see `expression` as convex")
            assert_close(loss, expression.value, values, "`expression` must equal `value`")
    if (probabilities := loss.probability(u)) is not None:
        is_rising = (np.diff(np.concatenate([[0], probabilities, [1]])) >= 0).all()
        assert_rule(loss, is_rising, "`probability` must rise with the score, from 0 to 1")


def check_cost(cost: Cost | type[Cost]) -> None:
    """Check that `length` is a norm, and that `dual_norm`, `direction` and `pairwise` match it."""
    cost = build_instance(cost)
    if cost.is_precomputed:
        return
    rng = np.random.default_rng(0)
    if not cost.is_norm:
        a, b = rng.uniform(0.1, 1.0, size=(2, 9, 2))
        rule = "`pairwise` must agree with `paired`"
        assert_close(cost, cost.pairwise(a, b).diagonal(), cost.paired(a, b), rule)
        assert_rule(cost, cost.pairwise(a, b).min() >= 0, "no cost may be negative")
        return
    for width in (1, 2, 5):
        moves, others, gradients = rng.normal(size=(3, 200, width))
        lengths, duals, best = (
            cost.length(moves),
            cost.dual_norm(gradients),
            cost.direction(gradients),
        )
        assert_rule(
            cost,
            np.shape(lengths) == (200,) and (lengths > 0).all(),
            "`length` must give a positive number for each move",
        )
        assert_close(
            cost, cost.length(-2.5 * moves), 2.5 * lengths, "`length` must scale with the move"
        )
        triangle_slack = lengths + cost.length(others) - cost.length(moves + others)
        assert_rule(
            cost, triangle_slack.min() > -1e-9, "`length` must obey the triangle inequality"
        )
        assert_close(cost, cost.length(best), np.ones(200), "`direction` must have length 1")
        assert_close(
            cost,
            duals,
            (gradients * best).sum(axis=1),
            "`dual_norm` must be the gain along `direction`",
        )
        gains = (gradients @ (moves / lengths[:, None]).T).max(axis=1)
        assert_rule(
            cost,
            (gains <= duals * (1 + 1e-9)).all(),
            "no move of length 1 may gain more than `dual_norm`",
        )
        assert_close(
            cost,
            cost.direction(np.zeros(width)),
            np.zeros(width),
            "`direction` must be 0 for a gradient of 0",
        )
        distances = cost.length(moves[:7, None] - others[None, :9])
        costs = distances if math.isinf(cost.order) else distances**cost.order
        assert_close(
            cost, cost.pairwise(moves[:7], others[:9]), costs, "`pairwise` must be length ^ order"
        )
        if cost.lp_norm is not None:
            assert_close(
                cost,
                lengths,
                np.linalg.norm(moves, cost.lp_norm, axis=1),
                "`length` must be the norm that `lp_norm` names",
            )
        if (expression := cost.dual_expression(gradients[0])) is not None:
            assert_close(
                cost,
                np.array(expression.value),
                duals[0],
                "`dual_expression` must equal `dual_norm`",
                1e-4,
            )
