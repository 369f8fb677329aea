"""Worst-case risks from their definition, and fits from CVXPY. Nothing here imports ambiset."""

import gc
import math
import tracemalloc
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

INF = math.inf
LOSSES = {
    "squared": ("squared", lambda u: u**2),
    "huber": (
        {"type": "huber", "threshold": 0.7},
        lambda u: np.where(abs(u) < 0.7, u**2 / 2, 0.7 * (abs(u) - 0.35)),
    ),
    "logistic": ("logistic", lambda u: np.logaddexp(0, -u)),
    "squared_hinge": ("squared_hinge", lambda u: np.maximum(1 - u, 0) ** 2),
}
LINES = {
    "absolute": ("absolute", [(-1, 0), (1, 0)]),
    "quantile": ({"type": "quantile", "level": 0.8}, [(-0.2, 0), (0.8, 0)]),
    "epsilon_insensitive": (
        {"type": "epsilon_insensitive", "epsilon": 0.3},
        [(-1, -0.3), (0, 0), (1, -0.3)],
    ),
    "hinge": ("hinge", [(-1, 1), (0, 0)]),
    "piecewise_linear": (
        {"type": "piecewise_linear", "slopes": [-2, -0.5, 1], "intercepts": [-1, 0, 0]},
        [(-2, -1), (-0.5, 0), (1, 0)],
    ),
}
for _name, (_spec, _lines) in LINES.items():
    LOSSES[_name] = (_spec, lambda u, lines=_lines: np.max([a * u + b for a, b in lines], axis=0))
MARGINS = {"logistic", "squared_hinge", "hinge", "zero_one"}
SLOPES = {"huber": 0.7, "logistic": 1.0, "log_cosh": 1.0} | {
    name: max(abs(a) for a, _ in lines) for name, (_, lines) in LINES.items()
}
LOSSES["log_cosh"] = ("log_cosh", lambda u: np.logaddexp(u, -u) - math.log(2))
LOSSES["zero_one"] = ("zero_one", lambda u: 1.0 * (u <= 0))


def compute_conjugate(exponent):
    return INF if exponent == 1 else 1 if exponent == INF else exponent / (exponent - 1)


@dataclass
class Case:
    """A small weighted sample, with a ball in the data's own units."""

    loss: str
    order: float = 2
    norm: float = 2
    label: float = INF
    radius: float = 0.15
    rows: int = 16
    width: int = 3
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.x = rng.normal(size=(self.rows, self.width)) * np.linspace(1, 2, self.width) + 0.5
        self.y = self.x @ np.resize([1.0, -0.6, 0.0], self.width) + rng.normal(size=self.rows)
        self.is_margin = self.loss in MARGINS
        if self.is_margin:
            self.y = np.where(self.y > np.median(self.y), 1.0, -1.0)
        self.mass = rng.uniform(0.5, 1.5, self.rows)
        self.mass /= self.mass.sum()
        self.names = [f"x{j}" for j in range(self.width)]
        self.value = LOSSES[self.loss][1]

    @property
    def data(self):
        return dict(zip(self.names, self.x.T, strict=True)) | {"y": self.y, "w": self.mass}

    def make_spec(self, task="fit", **ball):
        return {
            "task": task,
            "data": {"target": "y", "weights": "w"},
            "loss": LOSSES[self.loss][0],
            "cost": {"order": self.order, "norm": self.norm, "label": self.label, "scale": "none"},
            "ambiguity": {"type": "wasserstein", "radius": self.radius, **ball},
        }

    def make_worst_case_spec(self, beta, **ball):
        slopes = dict(zip(self.names, map(float, beta), strict=False))
        task = {"type": "worst_case", "coefficients": slopes, "intercept": float(beta[-1])}
        return self.make_spec(task, **ball)

    def compute_argument(self, beta, x=None, y=None):
        x, y = (self.x, self.y) if x is None else (x, y)
        scores = x @ beta[:-1] + beta[-1]
        return y * scores if self.is_margin else y - scores

    def compute_kappa(self, beta):
        kappa = np.linalg.norm(beta[:-1], compute_conjugate(self.norm))
        if self.is_margin or self.label == INF:
            return kappa
        return np.linalg.norm(
            [kappa, self.label ** (-1 / self.order)], compute_conjugate(self.order)
        )

    def compute_risk(self, beta):
        """min over λ of λεʳ + Σ pᵢ maxₜ {ℓ(uᵢ + κt) − λ|t|ʳ}, with t on ever finer grids."""
        u, kappa, order = self.compute_argument(beta), self.compute_kappa(beta), self.order
        if order == INF:
            shift = self.radius * kappa
            return self.mass @ np.maximum(self.value(u - shift), self.value(u + shift))
        flips = self.is_margin and self.label < INF
        both = np.concatenate([u, -u]) if flips else u

        def compute_bound(log_multiplier):
            multiplier = math.exp(log_multiplier)
            terms = (
                self.value(both) if order == 1 else self._compute_envelope(both, kappa, multiplier)
            )
            if flips:
                terms = np.maximum(terms[: len(u)], terms[len(u) :] - multiplier * self.label)
            return multiplier * self.radius**order + self.mass @ terms

        log_minimum = math.log(SLOPES[self.loss] * kappa + 1e-12) if order == 1 else -14
        best = _minimize_golden_section(compute_bound, log_minimum, 9)
        return min(best, compute_bound(log_minimum))

    def _compute_envelope(self, u, kappa, multiplier):
        half = np.geomspace(1e-4, 3e3, 60)
        grid = np.concatenate([-half[::-1], [0], half])

        def compute_gain(t):
            return self.value(u[:, None, None] + kappa * t) - multiplier * abs(t) ** self.order

        # Refine around the three highest local maxima of a coarse grid.
        coarse = compute_gain(grid[None, None])[:, 0]
        is_maximum = np.ones(coarse.shape, bool)
        is_maximum[:, 1:] &= coarse[:, 1:] >= coarse[:, :-1]
        is_maximum[:, :-1] &= coarse[:, :-1] >= coarse[:, 1:]
        t = grid[np.argsort(np.where(is_maximum, -coarse, INF), axis=1)[:, :3, None]]
        step = 0.4 * abs(t) + 1e-4
        for _ in range(6):
            trials = t + step * np.linspace(-1, 1, 17)
            t, step = (
                np.take_along_axis(trials, compute_gain(trials).argmax(2)[..., None], 2),
                step / 7,
            )
        return compute_gain(t).max(axis=(1, 2))

    def compute_distance(self, table):
        """The distance from the sample to a distribution's table, along its own plan."""
        rows, mass = table["row"].to_numpy() - 1, table["mass"].to_numpy()
        assert np.bincount(rows, mass, self.rows) == pytest.approx(self.mass, abs=1e-12)
        lengths = np.linalg.norm(table[self.names].to_numpy() - self.x[rows], self.norm, axis=1)
        changes = abs(table["y"].to_numpy() - self.y[rows])
        if self.label == INF:
            assert not changes.any()
        if self.order == INF:
            return lengths.max()
        costs = lengths**self.order
        if self.label < INF:
            costs += self.label * (changes > 0 if self.is_margin else changes**self.order)
        return (mass @ costs) ** (1 / self.order)

    def compute_table_risk(self, table, beta):
        u = self.compute_argument(beta, table[self.names].to_numpy(), table["y"].to_numpy())
        return table["mass"].to_numpy() @ self.value(u)

    def solve_bounded_program(self, low, high, beta=None):
        """The order-1 or order-2 program for a box, row by row, as its authors state it."""
        theta = cp.Variable(self.width + 1) if beta is None else cp.Constant(beta)
        multiplier, terms, constraints = cp.Variable(nonneg=True), cp.Variable(self.rows), []
        sides = [(1, 0), (-1, self.label)] if self.is_margin and self.label < INF else [(1, 0)]
        for i, (x, y) in enumerate(zip(self.x, self.y, strict=True)):
            score = x @ theta[:-1] + theta[-1]
            for side, flip_cost in sides:
                u, sign = (side * y * score, side * y) if self.is_margin else (y - score, -1)
                for a, b in LINES[self.loss][1]:
                    up, down = (cp.Variable(self.width, nonneg=True) for _ in range(2))
                    left = cp.norm(a * sign * theta[:-1] - up + down, compute_conjugate(self.norm))
                    term = a * u + b + up @ (high - x) + down @ (x - low) - flip_cost * multiplier
                    if self.order == 1:
                        constraints += [left <= multiplier, term <= terms[i]]
                    elif self.order == 2:
                        constraints += [
                            term
                            + cp.quad_over_lin(_add_epigraph(left, constraints), 4 * multiplier)
                            <= terms[i]
                        ]
                    else:
                        constraints += [term + self.radius * left <= terms[i]]
        budget = self.radius**self.order if self.order < INF else 1.0
        return cp.Problem(cp.Minimize(budget * multiplier + self.mass @ terms), constraints).solve(
            "CLARABEL"
        )


def _add_epigraph(convex, constraints):
    constraints.append(convex <= (variable := cp.Variable()))
    return variable


def _minimize_golden_section(function, low, high):
    inner = low + 0.382 * (high - low)
    value = function(inner)
    for _ in range(46):
        trial = inner + 0.382 * (high - inner)
        if (other := function(trial)) < value:
            low, inner, value = inner, trial, other
        else:
            low, high = trial, low
    return value


def get_coefficients(result):
    return np.array([*result.values["coefficients"].values(), result.values["intercept"]])


def measure_peak_bytes(call):
    gc.collect()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
