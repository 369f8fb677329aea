"""Generators of clean and contaminated rows, for the study of the contamination tests."""

from collections.abc import Callable

import numpy as np
from scipy import signal

from ambiset import Array

CLAIM = 0.1
CLUSTER_SIZE = 20
Generator = np.random.Generator
Shape = tuple[int, int]
Draw = Callable[[Generator, Shape], Array]


def draw_normal(rng: Generator, shape: Shape) -> Array:
    return rng.standard_normal(shape)


def change_first(change: Callable[[Generator, Array], Array], draw: Draw = draw_normal) -> Draw:
    """Return a generator of rows whose first column is `change` of the clean rows."""

    def draw_changed(rng: Generator, shape: Shape) -> Array:
        x = draw(rng, shape)
        x[:, 0] = change(rng, x)
        return x

    return draw_changed


def mix_first(change: Callable[[Array], Array], draw: Draw = draw_normal, share=CLAIM) -> Draw:
    return change_first(
        lambda rng, x: np.where(rng.random(len(x)) < share, change(x[:, 0]), x[:, 0]), draw
    )


def draw_series(rng: Generator, shape: Shape) -> Array:
    noise = rng.standard_normal((shape[0] + 100, shape[1]))
    return signal.lfilter([0.19**0.5], [1, -0.9], noise, axis=0)[100:]


def draw_clusters(rng: Generator, shape: Shape) -> Array:
    centers = rng.standard_normal((shape[0] // CLUSTER_SIZE, shape[1]))
    return (centers.repeat(CLUSTER_SIZE, axis=0) + rng.standard_normal(shape)) / 2**0.5


def draw_bad_clusters(rng: Generator, shape: Shape) -> Array:
    is_bad = (rng.random(shape[0] // CLUSTER_SIZE) < CLAIM).repeat(CLUSTER_SIZE)
    return change_first(lambda rng, x: x[:, 0] + 8 * is_bad, draw_clusters)(rng, shape)


def draw_lognormal(rng: Generator, shape: Shape) -> Array:
    return rng.lognormal(size=shape)


def draw_student(rng: Generator, shape: Shape) -> Array:
    return rng.standard_t(3, shape)


def draw_levels(rng: Generator, shape: Shape) -> Array:
    return rng.integers(0, 4, shape) * 1.0


def draw_gamma(rng: Generator, shape: Shape) -> Array:
    return rng.gamma(3, 2, shape)


def draw_poisson(rng: Generator, shape: Shape) -> Array:
    return rng.poisson(4, shape) * 1.0
