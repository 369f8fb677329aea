"""Specs that the tests of `optimize` share."""

import numpy as np

import ambiset

NEWSVENDOR = "cost @ order - price @ minimum(order, x)"


def make_spec(expression, ambiguity=None, cost=None, solver="auto", **task):
    return {
        "task": {"type": "optimize", **task},
        "loss": {"type": "formula", "expression": expression},
        "ambiguity": ambiguity,
        "cost": cost,
        "solver": solver,
    }


def run_optimize(x, expression, *args, **task):
    return ambiset.run(make_spec(expression, *args, **task), data=x)


def make_ball(radius, box=None):
    bounds = {} if box is None else {f"x{j}": list(pair) for j, pair in enumerate(box.T)}
    return {"type": "wasserstein", "radius": radius, "bounds": bounds}


def make_newsvendor(row_count=12, item_count=3, seed=0):
    """Return demands between 5 and 95, and the task's options."""
    rng = np.random.default_rng(seed)
    cost = rng.uniform(1, 2, item_count)
    return rng.uniform(5, 95, (row_count, item_count)), {
        "parameters": {"cost": cost, "price": cost * rng.uniform(1.5, 4, item_count)},
        "variables": {"order": {"size": item_count, "min": 0}},
        "constraints": [f"cost @ order <= {60 * item_count}"],
    }
