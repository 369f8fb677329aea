"""Explicit programs in CVXPY, and a check of a worst-case table. They import nothing of ambiset."""

import itertools
import warnings

import cvxpy as cp
import numpy as np
import pytest

INF = float("inf")


def conjugate_exponent(exponent):
    return {1: INF, INF: 1}.get(exponent) or exponent / (exponent - 1)


def solve_program(objective, constraints):
    program = cp.Problem(cp.Minimize(objective), constraints)
    with warnings.catch_warnings(action="ignore"):
        if program.is_mixed_integer():
            return program.solve("HIGHS", mip_rel_gap=1e-9)
        if program.is_lp():
            return program.solve("HIGHS")
        return program.solve("CLARABEL", tol_gap_rel=1e-10, tol_gap_abs=1e-10, tol_feas=1e-10)


def state_ball_risk(pieces, x, radius, norm, order, box=None, tail=1):
    """The worst-case CVaR of max over (a, b) in `pieces` of a·x + b, and its constraints.

    This is Theorem 4.2 of Mohajerin Esfahani and Kuhn (2018), at any order.
    """
    row_count, column_count = x.shape
    multiplier, threshold, terms = cp.Variable(nonneg=True), cp.Variable(), cp.Variable(row_count)
    constraints = [threshold == 0] if tail == 1 else [terms >= 0]
    for slope, intercept in pieces:
        values = x @ slope + intercept - threshold
        gradients = cp.reshape(slope, (1, column_count), order="C")
        for sign, bounds in zip((-1, 1), () if box is None else box, strict=False):
            duals = cp.Variable(x.shape, nonneg=True)
            constraints.append(cp.multiply(duals, np.tile(np.isinf(bounds), (row_count, 1))) == 0)
            slack = np.where(np.isinf(bounds), 0, np.abs(bounds - x))
            values += cp.sum(cp.multiply(duals, slack), axis=1)
            gradients = gradients - sign * duals
        sizes, gains = cp.Variable(gradients.shape[0]), cp.Variable(gradients.shape[0])
        power = conjugate_exponent(norm)
        if power in (1, 2, INF):
            constraints.append(radius * cp.norm(gradients, power, axis=1) <= sizes)
        else:
            constraints += [
                radius * cp.norm(row, power) <= s for row, s in zip(gradients, sizes, strict=True)
            ]
        if order == 1:
            constraints += [sizes <= multiplier, gains == 0]
        elif order == INF:
            constraints.append(sizes <= gains)
        else:
            scaled = order * multiplier * np.ones(sizes.shape)
            constraints.append(
                cp.PowCone3D(scaled, conjugate_exponent(order) * gains, sizes, 1 / order)
            )
        constraints.append(values + gains <= terms)
    return threshold + (multiplier + cp.mean(terms)) / tail, constraints


def multiply_out(maxima):
    """The pieces of a sum of maxima, each of which is a list of (slope, intercept)."""
    return [
        (sum(slope for slope, _ in choice), sum(intercept for _, intercept in choice))
        for choice in itertools.product(*maxima)
    ]


def compute_cvar(losses, mass, tail):
    return min(t + mass @ np.maximum(losses - t, 0) / tail for t in losses)


def check_distribution(result, x, compute_loss, radius, norm, order, box=None, tail=1):
    """Assert that the table lies in the ball around `x`, and has the reported risk."""
    table = result.tables["distribution"]
    rows, mass = table["row"].to_numpy() - 1, table["mass"].to_numpy()
    points = table.select(f"x{j}" for j in range(x.shape[1])).to_numpy()
    distances = np.linalg.norm(points - x[rows], norm, axis=1)
    distance = distances.max() if order == INF else (mass @ distances**order) ** (1 / order)
    losses = np.array([compute_loss(point) for point in points])
    assert mass.min() > 0
    assert np.bincount(rows, mass) == pytest.approx(np.full(len(x), 1 / len(x)), rel=1e-9)
    assert distance <= radius * (1 + 1e-7)
    assert box is None or ((box[0] <= points) & (points <= box[1])).all()
    assert table["loss"].to_numpy() == pytest.approx(losses, rel=1e-7, abs=1e-7)
    assert compute_cvar(losses, mass, tail) == pytest.approx(result.values["objective"], rel=1e-6)
