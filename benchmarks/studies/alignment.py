"""How the error of `align` falls with the number of rows, with and without outliers.

Run `python -m benchmarks.studies.alignment [DEFORMATION ...]`.
"""

import sys
from itertools import product

import numpy as np

import ambiset
from benchmarks.markdown import print_table

GROUPS = 5
CASES = {
    "shift": (1, (250, 1000, 4000), 12),
    "location_scale": (1, (250, 1000, 4000), 12),
    "rigid": (2, (60, 250, 1000), 5),
    "affine": (2, (60, 250, 1000), 5),
}
"""Each deformation's dimension, sizes of a group, and data sets."""


def draw_groups(
    rng: np.random.Generator, kind: str, row_count: int, dimension: int, outlier_fraction: float
):
    """Return columns for `align`, and each group's true shift and matrix."""
    samples, truth = [], []
    for group in range(GROUPS):
        shift, matrix = np.zeros(dimension), np.eye(dimension)
        if group:
            shift = rng.normal(0, 3, dimension)
            if kind in ("rigid", "affine") and dimension == 2:
                angle = rng.uniform(-np.pi, np.pi)
                matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            if kind in ("location_scale", "affine"):
                matrix = matrix * rng.uniform(0.5, 2, dimension)
        template = rng.gamma([4, 2][:dimension], 0.5, (row_count, dimension))
        template[:, 1:] += 2 * (template[:, :1] > 2.5)
        outlier_count, direction = (
            round(outlier_fraction * row_count),
            rng.standard_normal(dimension),
        )
        template[:outlier_count] = rng.normal(
            15 * direction / np.linalg.norm(direction), 1, (outlier_count, dimension)
        )
        samples.append(shift + template @ matrix.T)
        truth.append(np.r_[shift, matrix.ravel()])
    columns = {f"x{j}": column for j, column in enumerate(np.concatenate(samples).T)}
    return columns | {"group": np.repeat(np.arange(GROUPS), row_count)}, np.array(truth)


def measure_error(
    kind: str, dimension: int, row_count: int, outlier_fraction: float, repetitions: int
) -> float:
    """Return the root mean square error of the shifts and matrices of all groups but the first."""
    spec = {"task": {"type": "align", "deformation": kind}, "data": {"group": "group"}}
    if outlier_fraction:
        spec["ambiguity"] = {"type": "trimming", "level": 0.2}
    errors = []
    for seed in range(repetitions):
        columns, truth = draw_groups(
            np.random.default_rng(seed), kind, row_count, dimension, outlier_fraction
        )
        parameters = ambiset.run(spec, data=columns).values["parameters"].values()
        estimates = [np.r_[p["shift"], np.ravel(list(p.values())[1])] for p in parameters]
        errors.append((estimates - truth)[1:, : 1 if kind == "shift" else None])
    return float(np.sqrt(np.mean(np.square(errors))))


def make_row(kind: str, outlier_fraction: float) -> list[object]:
    dimension, sizes, repetitions = CASES[kind]
    errors = [
        measure_error(kind, dimension, row_count, outlier_fraction, repetitions)
        for row_count in sizes
    ]
    slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    cells = " / ".join(map(str, sizes)), " / ".join(f"{e:.3f}" for e in errors)
    return [f"`{kind}`", dimension, f"{outlier_fraction:.0%}", *cells, f"{slope:.2f}"]


if __name__ == "__main__":
    header = ["deformation", "columns", "outliers", "rows a group", "error", "exponent of n"]
    print_table(header, (make_row(*case) for case in product(sys.argv[1:] or CASES, (0, 0.1))))
