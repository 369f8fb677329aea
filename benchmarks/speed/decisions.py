"""Decision problems against the whole linear program on HiGHS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import ambiset
from benchmarks.timing import Race, name_peer, time_call, time_command, time_peer

MAX_DEMAND = 100.0
NORM_1 = {"norm": 1, "order": 1}


class Newsvendor:
    """Items with a common budget, and demands within [0, MAX_DEMAND]."""

    def __init__(self, row_count: int, item_count: int) -> None:
        rng = np.random.default_rng(0)
        self.demand = rng.uniform(0, MAX_DEMAND, (row_count, item_count))
        self.cost = rng.uniform(1, 2, item_count)
        self.price = self.cost * rng.uniform(1.5, 4, item_count)
        self.budget, self.radius = 60.0 * item_count, 5.0 * item_count
        self.columns = {f"x{j}": column for j, column in enumerate(self.demand.T)}
        self.spec = {
            "task": {
                "type": "optimize",
                "parameters": {"cost": self.cost.tolist(), "price": self.price.tolist()},
                "variables": {"order": {"size": item_count, "min": 0}},
                "constraints": [f"cost @ order <= {self.budget}"],
            },
            "loss": {"type": "formula", "expression": "cost @ order - price @ minimum(order, x)"},
            "cost": NORM_1,
            "ambiguity": {
                "type": "wasserstein",
                "radius": self.radius,
                "bounds": {name: [0, MAX_DEMAND] for name in self.columns},
            },
        }

    def solve(self) -> float:
        return float(ambiset.run(self.spec, data=self.demand).values["objective"])

    def solve_linear_program(self) -> float:
        """The variables are the orders, λ, and a term for each demand: it stays, or falls to 0."""
        row_count, item_count = self.demand.shape
        terms = -sparse.eye_array(self.demand.size)
        revenue = sparse.kron(np.ones((row_count, 1)), sparse.diags_array(-self.price))
        matrix = sparse.block_array(
            [
                [revenue, None, terms],
                [None, -self.demand.reshape(-1, 1), terms],
                [self.cost[None], None, None],
            ]
        )
        limits = np.append(np.zeros(2 * self.demand.size), self.budget)
        costs = np.r_[self.cost, self.radius, np.full(self.demand.size, 1 / row_count)]
        lower = np.append(np.zeros(item_count + 1), -(self.price * self.demand))
        bounds = np.column_stack([lower, np.full(len(lower), np.inf)])
        return float(linprog(costs, matrix, limits, bounds=bounds, method="highs-ipm").fun)


class LotSizing:
    """Stock each shop, and then ship between them or pay 30 for each unit short."""

    def __init__(self, row_count: int, shop_count: int) -> None:
        rng = np.random.default_rng(0)
        self.demand = rng.uniform(0, 40, (row_count, shop_count))
        locations = rng.uniform(0, 10, (shop_count, 2))
        self.route = np.linalg.norm(locations[:, None] - locations, axis=2)
        self.spec: dict[str, Any] = {
            "task": {
                "type": "optimize",
                "parameters": {"route": self.route.tolist()},
                "variables": {"stock": {"size": shop_count, "min": 0}},
                "recourse": {
                    "ship": {"size": [shop_count, shop_count], "min": 0},
                    "short": {"size": shop_count, "min": 0},
                },
                "constraints": ["stock + sum(ship, axis=0) - sum(ship, axis=1) + short >= x"],
            },
            "loss": {
                "type": "formula",
                "expression": "10 * sum(stock) + sum(route * ship) + 30 * sum(short)",
            },
            "cost": NORM_1,
            "ambiguity": {"type": "wasserstein", "radius": 2},
        }

    def solve(self) -> float:
        return float(ambiset.run(self.spec, data=self.demand).values["objective"])

    def solve_linear_program(self) -> float:
        """The extensive form, plus the radius times the steepest slope, which is 30."""
        row_count, count = self.demand.shape
        identity, ones = np.eye(count), np.ones((1, count))
        recourse = np.hstack([np.kron(ones, identity) - np.kron(identity, ones), identity])
        stock = sparse.kron(np.ones((row_count, 1)), identity)
        matrix = sparse.hstack([stock, sparse.kron(sparse.eye_array(row_count), recourse, "csr")])
        recourse_costs = np.append(self.route, np.full(count, 30.0)) / row_count
        costs = np.append(np.full(count, 10.0), np.tile(recourse_costs, row_count))
        return float(linprog(costs, -matrix, -self.demand.ravel(), method="highs-ds").fun) + 2 * 30


def race_linear_program(work: str, model: Newsvendor | LotSizing) -> Race:
    seconds, objective = time_call(model.solve)
    peer_seconds, expected = time_peer(
        model.solve_linear_program, type(model)(10, 2).solve_linear_program
    )
    agreement = f"objectives differ by {abs(objective / expected - 1):.0e}"
    columns = {f"x{j}": column for j, column in enumerate(model.demand.T)}
    command_seconds = time_command(model.spec, data=columns)
    return Race(
        work,
        f"the whole LP on HiGHS, {name_peer('scipy')}",
        seconds,
        peer_seconds,
        agreement,
        command_seconds,
    )


def iter_races() -> Iterator[Race]:
    yield race_linear_program("newsvendor with bounds, 1,000 × 20", Newsvendor(1000, 20))
    yield race_linear_program("two-stage lot sizing, 1,000 × 10", LotSizing(1000, 10))
