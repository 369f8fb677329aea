"""Figures of loss distributions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ambiset import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINT_COUNT = 500


def draw_loss_tails(curves: Mapping[str, tuple[Array, Array]], axes: Axes) -> None:
    """Draw the upper quantiles of one or two distributions, each given as losses and masses."""
    tails = (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT
    for (label, (losses, mass)), color in zip(curves.items(), ("C2", "C0"), strict=False):
        quantiles = np.quantile(losses, 1 - tails, weights=mass, method="inverted_cdf")
        axes.plot(tails, quantiles, color=color, label=label)
    axes.set(xlabel="fraction of the mass with a higher loss", ylabel="loss")
    axes.legend()
