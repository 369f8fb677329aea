"""How radii fall with n, and their bias. `python -m benchmarks.studies.calibration [PART...]`"""

import sys
from itertools import product
from typing import Any

import numpy as np

import ambiset
from benchmarks.markdown import print_table
from benchmarks.studies.simulation import REPEAT_COUNT, Model, make_rng

ROW_COUNTS = (100, 400, 1600)


def print_rates() -> None:
    def measure_rule(rule: str, feature_count: int) -> list[Any]:
        rng, slopes, radii = make_rng(feature_count), Model().get_slopes(feature_count), []
        ball = {"type": "wasserstein", "radius": rule}
        spec = {"task": "fit", "loss": "squared", "ambiguity": ball}
        for row_count in ROW_COUNTS:
            repeats = range(50 if rule == "profile" else 1)
            samples = (Model().draw_sample(slopes, row_count, rng) for _ in repeats)
            radii.append(
                np.mean([ambiset.run(spec, data=(s.x, s.y)).values["radius"] for s in samples])
            )
        exponent = np.polyfit(np.log(ROW_COUNTS), np.log(radii), 1)[0]
        return [f"`{rule}`", feature_count, *(f"{r:.3f}" for r in radii), f"{exponent:.2f}"]

    print_table(
        ["rule", "d", *(f"n = {count:,}" for count in ROW_COUNTS), "exponent of n"],
        (measure_rule(*cell) for cell in product(("profile", "concentration"), (2, 20))),
    )


def draw_estimates() -> None:
    """Save Figures 1 and 2 of Blanchet, Murthy and Nguyen in docs/images/."""
    from matplotlib.figure import Figure

    ball = {"type": "wasserstein", "radius": "profile"}
    spec = {"task": {"type": "fit", "fit_intercept": False}, "loss": "squared", "ambiguity": ball}
    spec["cost"] = {"scale": "none"}
    figure, summary = Figure(figsize=(9, 6), layout="constrained"), []
    panels = figure.subplots(2, 3, sharex="row", sharey="row").ravel()
    cells = product([(0.5, 0.5), (1, 0)], (0.95, 0, -0.95))
    for axes, (truth, rho) in zip(panels, cells, strict=True):
        rng, fits = make_rng(truth, rho), []
        for _ in range(REPEAT_COUNT):
            x = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 100)
            y = x @ truth + rng.standard_normal(100)
            robust = ambiset.run(spec, data=(x, y)).values["coefficients"]
            fits.append([np.linalg.lstsq(x, y)[0], list(robust.values())])
        estimates = np.swapaxes(fits, 0, 1)
        styles = ("black", "ordinary"), ("red", "robust")
        for points, (color, label) in zip(estimates, styles, strict=True):
            axes.scatter(*points.T, s=4, color=color, alpha=0.35, linewidths=0, label=label)
        axes.plot(*truth, "+", color="deepskyblue", markersize=12, label="true")
        axes.set(title=f"θ = {truth}, ρ = {rho}", xlabel="θ₁", ylabel="θ₂")
        deviations = np.sqrt(estimates.var(axis=1).sum(axis=1))
        biases = np.linalg.norm(estimates.mean(axis=1) - truth, axis=1)
        summary.append([truth, rho, *(f"{number:.3f}" for number in (*deviations, *biases))])
    panels[1].legend(markerscale=1.5)
    figure.savefig("docs/images/robust-estimates.png", dpi=80)
    header = ["θ", "ρ", "s.d., ordinary", "s.d., robust", "bias, ordinary", "bias, robust"]
    print_table(header, summary)


PARTS = {"rates": print_rates, "figure": draw_estimates}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
