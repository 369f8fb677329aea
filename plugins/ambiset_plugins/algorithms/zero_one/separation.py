"""Find a separating hyperplane, or a set of rows that proves that none exists.

With aᵢ = yᵢxᵢ, Gordan's theorem gives either β with every aᵢ·β > 0, or λ ≥ 0 with Σλᵢaᵢ = 0 and
Σλᵢ = 1. One linear program finds both: maximise Σλ subject to Σλᵢaᵢ = 0 and Σλ ≤ 1.
"""

from dataclasses import dataclass

import highspy
import numpy as np

from ambiset import Array, Context, Design, SolveError
from ambiset_plugins.algorithms.highs import create_model, solve_model

_SUPPORT_TOLERANCE = 1e-12
_DEPENDENCE_TOLERANCE = 1e-13
"""Unit rows count as inseparable if their convex hull is this near to the origin."""
_MAX_RESCALINGS = 30


@dataclass(frozen=True)
class Separation:
    """Exactly one field is not None."""

    beta: Array | None = None
    inseparable_rows: Array | None = None


class SeparationOracle:
    """Separates subsets of one design's rows, to the precision of floats.

    HiGHS accepts a residual of 1e-7, so it reports a narrower margin as no margin. Each set that it
    returns is therefore verified. If the set is separable, the space is stretched along its
    separator, as in the rescaled perceptron of Dunagan and Vempala (2008), and solved again.
    """

    def __init__(self, design: Design, context: Context) -> None:
        self._context = context
        self._rows = _normalize_rows(design.y[:, None] * design.x)
        self._indices = np.arange(len(design.y), dtype=np.int32)
        self._costs = -np.ones(len(design.y))
        self._set_transform(np.eye(design.x.shape[1]))

    def randomize_costs(self, rng: np.random.Generator) -> None:
        """Perturb the objective, so that later calls find different inseparable sets."""
        self._costs = -1 - rng.random(len(self._indices))

    def separate_rows(self, is_excluded: Array) -> Separation:
        """Return a classifier of the rows that are not excluded, or an inseparable set of them."""
        row_count = len(self._indices)
        upper_bounds = np.where(is_excluded, 0.0, np.inf)
        for _ in range(_MAX_RESCALINGS):
            self._model.changeColsCost(row_count, self._indices, self._costs)
            self._model.changeColsBounds(
                row_count, self._indices, np.zeros(row_count), upper_bounds
            )
            solve_model(self._model, self._context, interruptible=False)
            solution = self._model.getSolution()
            is_in_support = np.array(solution.col_value) > _SUPPORT_TOLERANCE
            support = np.flatnonzero(is_in_support & ~is_excluded)
            if not len(support):
                return Separation(beta=self._transform @ -np.array(solution.row_dual[:-1]))
            if _is_inseparable(self._rows[support]):
                return Separation(inseparable_rows=support)
            self._rescale_space(support)
        raise SolveError(
            f"rows are too nearly collinear to separate after {_MAX_RESCALINGS} rescalings; "
            "use `solver: local_search`"
        )

    def _rescale_space(self, support: Array) -> None:
        """Rescale the space so that the rows in `support` have a margin near 1."""
        rows = _normalize_rows(self._rows[support] @ self._transform)
        separator = np.linalg.lstsq(rows, np.ones(len(rows)), rcond=1e-15)[0]
        stretch = np.outer(separator, separator) / (np.linalg.norm(separator) or 1.0)
        self._set_transform(self._transform + self._transform @ stretch)

    def _set_transform(self, transform: Array) -> None:
        self._transform = transform
        row_count = len(self._indices)
        self._model = create_model(presolve="off", small_matrix_value=1e-12)
        self._model.addVars(row_count, np.zeros(row_count), np.ones(row_count))
        for column in _normalize_rows(self._rows @ transform).T:
            self._model.addRow(0.0, 0.0, row_count, self._indices, column.copy())
        self._model.addRow(-highspy.kHighsInf, 1.0, row_count, self._indices, np.ones(row_count))


def _normalize_rows(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300))


def _is_inseparable(rows: Array) -> bool:
    """Return whether a convex combination of the unit `rows` is 0, up to rounding."""
    system = np.vstack([rows.T, np.ones(len(rows))])
    expected = np.append(np.zeros(rows.shape[1]), 1.0)
    weights = np.linalg.lstsq(system, expected)[0].clip(min=0.0)
    return bool(np.abs(system @ weights - expected).max() <= _DEPENDENCE_TOLERANCE)
