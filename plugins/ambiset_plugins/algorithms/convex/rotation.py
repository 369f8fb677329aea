"""A change of basis that removes surplus columns under ℓ2 norms, or conditions a plain fit."""

from dataclasses import dataclass, replace

import numpy as np

from ambiset import Array, Design, FitProblem, Solution, TransportBall
from ambiset_plugins.algorithms.convex.factorizations import (
    cache_per_design,
    compress_design,
    compute_truncated_svd,
)
from ambiset_plugins.algorithms.convex.working_set import SolveFunction
from ambiset_plugins.algorithms.wasserstein.adversaries import get_radius

_MIN_COLUMN_COUNT = 50
_MIN_COLUMNS_PER_ROW = 1.3
"""Above 1.25, so that five folds of a rotated design are not rotated again."""
_MAX_SCALE_RATIO = 1e4
_MIN_RELATIVE_EIGENVALUE = 1e-7


@dataclass(frozen=True)
class Rotation:
    """A design whose leading columns span the rotated ones, followed by the others unchanged."""

    design: Design
    is_rotated: Array
    axes: Array
    """β[is_rotated] = (the leading coefficients) @ axes."""

    def solve(self, problem: FitProblem, beta: Array, solve: SolveFunction) -> Solution[Array]:
        rank = len(self.axes)
        # This projection is exact only for orthogonal axes, which is enough for a start.
        projection = self.axes @ beta[self.is_rotated] / np.einsum("kj,kj->k", self.axes, self.axes)
        start = np.append(projection, beta[~self.is_rotated])
        solution = solve(replace(problem, design=self.design), start).solution
        beta = np.empty(len(beta))
        beta[self.is_rotated] = solution.point[:rank] @ self.axes
        beta[~self.is_rotated] = solution.point[rank:]
        return replace(solution, point=beta)


def find_rotation(problem: FitProblem) -> Rotation | None:
    design, metric, radius = problem.design, problem.design.metric, get_radius(problem)
    if not (radius or problem.penalty):
        return _build_whitening(design)
    is_euclidean = not radius or (metric.cost.lp_norm == 2 and metric.whitening is None)
    is_wide = metric.movable.sum() > max(_MIN_COLUMN_COUNT, _MIN_COLUMNS_PER_ROW * len(design.y))
    if is_euclidean and is_wide and not problem.penalty.l1:
        return _build_row_space_rotation(design)
    return None


def rotate_for_folds(problem: FitProblem) -> FitProblem:
    """Return a problem with the same scores at every radius, and no more columns than rows."""
    loss, ambiguity = problem.loss, problem.ambiguity
    if not isinstance(ambiguity, TransportBall) or ambiguity.bounds or not loss.convex:
        return problem
    if loss.quadratic or problem.design.operator.is_sparse:  # their solves need no rotation
        return problem
    rotation = find_rotation(problem.over(ambiguity.with_size(1.0)))
    return replace(problem, design=rotation.design) if rotation else problem


@cache_per_design
def _build_row_space_rotation(design: Design) -> Rotation | None:
    metric = design.metric
    scales = metric.scales[metric.movable]
    if scales.max() > _MAX_SCALE_RATIO * scales.min():
        return None
    is_rotated = np.append(metric.movable, np.zeros(int(design.has_intercept), dtype=bool))
    left, values, right = compute_truncated_svd(design.columns(is_rotated) / scales)
    return _build_rotation(design, is_rotated, right / scales, left * values)


@cache_per_design
def _build_whitening(design: Design) -> Rotation | None:
    row_count, length = len(design.y), design.length
    if not length:
        return None
    if row_count > length:
        eigenvalues = np.linalg.eigvalsh(design.gram)
        if eigenvalues[0] > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]:
            return None
    compressed = compress_design(design)
    _, values, right = compute_truncated_svd(compressed.x * np.sqrt(compressed.mass)[:, None])
    right[:, ~design.x.any(axis=0)] = 0.0
    axes, without_intercept = right / values[:, None], replace(design, has_intercept=False)
    return _build_rotation(without_intercept, np.ones(length, bool), axes, design.x @ axes.T)


def _build_rotation(design: Design, is_rotated: Array, axes: Array, columns: Array) -> Rotation:
    metric, rank, is_other = design.metric, len(axes), ~is_rotated[: design.width]
    if not is_rotated.all():
        columns = np.column_stack([columns, design.columns(~is_rotated)])
    rotated = replace(
        design,
        matrix=columns,
        metric=replace(
            metric,
            scales=np.append(np.ones(rank), metric.scales[is_other]),
            movable=np.append(np.ones(rank, dtype=bool), metric.movable[is_other]),
            whitening=None,
        ),
        features=("",) * rank + tuple(np.array(design.features, dtype=object)[is_other]),
    )
    return Rotation(rotated, is_rotated, axes)
