"""`clusters: auto`."""

from dataclasses import replace

import numpy as np

from ambiset import Array, Context, TrimmingSet, WeightedSample, weighted_gram
from ambiset.problems.cluster import ClusterProblem
from ambiset_plugins.algorithms.concentration.subsets import draw_subsample
from ambiset_plugins.level_rules.readmission import choose_loss_level

_SUBSAMPLE_ROWS_PER_CLUSTER = 200
_MIN_ROWS_PER_CLUSTER = 5
_LEVEL_MARGIN = 0.01
"""Added to a chosen level, because spare centres can absorb a few outliers."""
_NULL_SAMPLE_COUNT = 6
_NULL_DEVIATIONS = 4.0
_MIN_UNEXPLAINED_FRACTION = 1e-12


def choose_cluster_count(
    problem: ClusterProblem, max_count: int, context: Context
) -> tuple[int, list[dict[str, float]]]:
    """Return the number of clusters of the largest variance ratio, and each number's ratio.

    The ratio is that of Caliński and Harabasz (1974), on the kept rows. The number is 1 if normal
    samples with the same covariance cluster about as tightly.
    """
    rng, row_count = context.rng("cluster count"), len(problem.row_mass)
    if row_count > (size := _SUBSAMPLE_ROWS_PER_CLUSTER * max_count):
        problem = problem.take(draw_subsample(row_count, size, None, rng))
    supported_count = max(int(problem.sample.effective_size / _MIN_ROWS_PER_CLUSTER), 2)
    if (max_count := min(max_count, supported_count, row_count - 1)) < 2:
        return 1, []
    if problem.ambiguity and problem.ambiguity.size is None:
        level = choose_loss_level(replace(problem, cluster_count=max_count), context).value
        problem = problem.over(problem.ambiguity.with_size(level + _LEVEL_MARGIN))
    counts = context.progress(range(2, max_count + 1), "Choosing the number of clusters")
    fits = {
        count: _fit_clusters(replace(problem, cluster_count=count), context) for count in counts
    }
    best = max(fits, key=lambda count: fits[count][0])
    table = [{"clusters": count, "variance_ratio": fit[0]} for count, fit in fits.items()]
    ratio, covariance = fits[best]
    null_ratios = _simulate_ratios(replace(problem, cluster_count=best), covariance, rng, context)
    limit = np.mean(null_ratios) + _NULL_DEVIATIONS * np.std(null_ratios, ddof=1)
    return best if ratio > limit else 1, table


def _fit_clusters(problem: ClusterProblem, context: Context) -> tuple[float, Array]:
    """Return the variance ratio of the best clustering, and the covariance of its kept rows."""
    solution, x, mass = context.solve(problem), problem.sample.x, problem.row_mass
    if isinstance(problem.ambiguity, TrimmingSet):
        mass = mass * problem.ambiguity.compute_kept(problem, solution.point)
    size, count = problem.sample.effective_size * mass.sum(), problem.cluster_count
    covariance = weighted_gram(x - mass @ x / mass.sum(), mass / mass.sum())
    total = float(covariance.trace())
    within = max(solution.objective, _MIN_UNEXPLAINED_FRACTION * total)
    return (total / within - 1) * (size - count) / (count - 1) if total else 0.0, covariance


def _simulate_ratios(
    problem: ClusterProblem, covariance: Array, rng: np.random.Generator, context: Context
) -> list[float]:
    """Return the variance ratios of normal samples, as in SigClust (Liu et al., 2008)."""
    deviations = np.sqrt(np.linalg.eigvalsh(covariance).clip(min=0.0))
    ratios = []
    for _ in range(_NULL_SAMPLE_COUNT):
        x = rng.standard_normal(problem.sample.x.shape) * deviations
        sample = WeightedSample(x, problem.row_mass, problem.sample.counts)
        ratio, _ = _fit_clusters(replace(problem, sample=sample), context)
        ratios.append(ratio)
    return ratios
