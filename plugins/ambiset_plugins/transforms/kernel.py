"""The Nyström approximation of a Gaussian kernel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ambiset import Array, Positive, Transform, mean_and_sd, require_memory

_RIDGE = 1e-6
_LANDMARK_SEED = 0


class Kernel(Transform):
    """Add Nyström features of the kernel k(u, v) = exp(−gamma·‖u − v‖²) on standardised columns.

    The features are k(x, L)·k(L, L)^(−1/2), for landmarks L drawn from the training rows
    (Williams and Seeger, 2001). The stored model therefore contains those rows.
    """

    name = "kernel"
    is_columnwise = False

    components: int = Field(100, ge=1, le=5000, description="The most landmarks, and so features.")
    gamma: Positive | None = Field(
        None, description="The kernel's inverse squared width. Default: 1 / (2 × column count)."
    )

    def is_suitable(self, column: Any) -> bool:
        return bool(np.ptp(column) > 0)

    def fit(self, columns: Mapping[str, Array], weights: Array) -> dict[str, Array]:
        # Sorted rows and columns make the draw independent of their order in the table.
        x = np.column_stack([columns[name] for name in sorted(columns)])
        center, scale = mean_and_sd(x, weights / weights.sum())
        scale = np.where(scale > 0, scale, 1.0)
        order = np.lexsort(x.T)
        starts = np.flatnonzero(np.append(True, np.diff(x[order], axis=0).any(axis=1)))
        mass = np.add.reduceat(weights[order], starts)
        chosen = np.random.default_rng(_LANDMARK_SEED).choice(
            starts, min(self.components, len(starts)), replace=False, p=mass / mass.sum()
        )
        return {"center": center, "scale": scale, "landmarks": (x[order[chosen]] - center) / scale}

    def transform_columns(self, columns: Mapping[str, Array], state: Any) -> dict[str, Array]:
        landmarks = np.array(state["landmarks"])
        x = np.column_stack([columns[name] for name in sorted(columns)])
        require_memory(
            32.0 * len(landmarks) * (len(x) + len(landmarks)),
            f"a table of {len(landmarks):,} kernel features",
            "lower the transform's `components`",
        )
        eigenvalues, eigenvectors = np.linalg.eigh(self._compute_kernel(landmarks, landmarks))
        whitening = (eigenvectors / np.sqrt(eigenvalues.clip(0) + _RIDGE)) @ eigenvectors.T
        features = whitening @ self._compute_kernel(
            landmarks, (x - state["center"]) / state["scale"]
        )
        label = "kernel" if self.columns is None else f"kernel({','.join(columns)})"
        return dict(columns) | {f"{label}[{k}]": row for k, row in enumerate(features, 1)}

    def _compute_kernel(self, left: Array, right: Array) -> Array:
        squared = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
        return np.asarray(np.exp(-(self.gamma or 0.5 / left.shape[1]) * squared.clip(0)))
