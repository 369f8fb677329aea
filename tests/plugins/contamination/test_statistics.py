"""The statistics on arrays, against exact probabilities and simulation."""

import numpy as np
import pytest
from scipy import optimize, stats

from ambiset import Distribution
from ambiset_plugins.statistics.contamination.difference import WitnessSets
from ambiset_plugins.statistics.contamination.evidence import Settings
from ambiset_plugins.statistics.contamination.observations import EffectiveSize, sort_by_content
from ambiset_plugins.statistics.contamination.one_sample import compare_with_model
from ambiset_plugins.statistics.contamination.two_sample import compare_samples
from ambiset_plugins.tasks.validate_model.model import make_families
from tests.plugins.contamination.support import (
    ESTIMATED,
    GIVEN,
    draw_contaminated,
    draw_series,
    make_observations,
)


def compute_two_sample_p_value(rng, data, reference, claim):
    samples = [make_observations(data), make_observations(reference)]
    kinds = [False] * samples[0].x.shape[1]
    return compare_samples(samples, kinds, Settings(claim, 0.2, 99), rng).overall.p_value


def compute_model_p_value(rng, sample, model, claim):
    families = make_families(Distribution(**model), 1)
    comparison = compare_with_model(
        sample, families, (None, None), None, Settings(claim, 0.2, 99), rng
    )
    return comparison.result.overall.p_value


@pytest.mark.parametrize(("n", "m"), [(30, 30), (12, 200), (150, 20)])
@pytest.mark.parametrize("claim", [0, 0.05, 0.3])
def test_a_difference_of_proportions_holds_its_size_exactly(n, m, claim):
    first, second = (grid.ravel() for grid in np.mgrid[: n + 1, : m + 1])
    sets = WitnessSets.from_shares(
        np.array([first / n, second / m]), [EffectiveSize(n), EffectiveSize(m)], 2.0
    )
    p_values = np.where(first / n > second / m, sets.compute_p_values(claim), 1.0)
    for significance in 0.05, 1e-4:
        sizes = [
            stats.binom.pmf(first, n, q + claim)
            * stats.binom.pmf(second, m, q)
            @ (p_values <= significance)
            for q in np.linspace(0, 1 - claim, 15)
        ]
        assert significance / 10 < max(sizes) <= 1.15 * significance


def test_the_bound_inverts_the_likelihood_ratio():
    sets = WitnessSets.from_shares(
        np.array([[0.4], [0.1]]), [EffectiveSize(100), EffectiveSize(50)], 2.0
    )
    bound = sets.compute_lower_bounds(0.01).item()

    def compute_deviance(q):
        cells = (
            (39.5, 0.395, q + bound),
            (60.5, 0.605, 1 - q - bound),
            (5.5, 0.11, q),
            (44.5, 0.89, 1 - q),
        )
        return 2 * sum(count * np.log(share / probability) for count, share, probability in cells)

    least = optimize.minimize_scalar(compute_deviance, bounds=(0.01, 0.5)).fun
    assert least == pytest.approx(stats.norm.isf(0.01) ** 2, rel=1e-6)
    assert sets.compute_p_values(bound).item() == pytest.approx(0.01, rel=1e-6)


def test_two_sample_p_values_are_nearly_uniform_without_change():
    rng = np.random.default_rng(0)
    p_values = [
        compute_two_sample_p_value(rng, *rng.lognormal(size=(2, 18, 3)), 0) for _ in range(200)
    ]
    assert 0.12 <= np.mean(np.less_equal(p_values, 0.2)) <= 0.25
    assert 0.36 <= np.mean(np.less_equal(p_values, 0.5)) <= 0.56


@pytest.mark.parametrize(("claim", "low", "high"), [(0.2, 0, 0.2), (0.05, 0.9, 1)])
def test_two_sample_size_and_power_with_distant_contamination(claim, low, high):
    rng = np.random.default_rng(1)
    pairs = (
        (draw_contaminated(rng, 150, rng.binomial(150, 0.2)), rng.normal(size=150))
        for _ in range(40)
    )
    assert (
        low
        <= np.mean([compute_two_sample_p_value(rng, *pair, claim) <= 0.2 for pair in pairs])
        <= high
    )


@pytest.mark.parametrize(("model", "step"), [(GIVEN, 0), (ESTIMATED, 0), (GIVEN, 0.5)])
def test_clean_data_reject_a_model_as_often_as_stated(model, step):
    rng = np.random.default_rng(2)
    samples = rng.standard_normal((150, 200))
    samples = step * np.round(samples / step) if step else samples
    p_values = [compute_model_p_value(rng, make_observations(x), model, 0) for x in samples]
    assert 0.1 <= np.mean(np.less_equal(p_values, 0.2)) <= 0.26


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_autocorrelated_data_seldom_reject_their_model(row_count):
    rng = np.random.default_rng(3)
    samples = (make_observations(draw_series(rng, row_count), is_timed=True) for _ in range(20))
    assert sum(compute_model_p_value(rng, sample, GIVEN, 0) <= 0.05 for sample in samples) <= 2


def test_effective_sizes_match_their_formulas():
    rng, halves = np.random.default_rng(4), np.eye(2)
    weights, bins = rng.lognormal(size=20_000), rng.integers(0, 2, 20_000)
    weighted = make_observations(bins, weights).estimate_size(bins, halves)
    assert weighted.size == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.05)
    clusters = np.arange(20_000) // 50
    clustered = make_observations(bins, clusters=clusters).estimate_size(bins[clusters], halves)
    assert clustered == pytest.approx((399, 399))
    signs = (draw_series(rng, 100_000) > 0).astype(int)
    time = 1 + 4 / np.pi * np.arcsin(0.9 ** np.arange(1, 200)).sum()
    timed = make_observations(signs, is_timed=True).estimate_size(signs, halves)
    assert timed.size == pytest.approx(100_000 / time, rel=0.15)


def test_the_content_order_is_lexicographic_by_column_name():
    x = np.random.default_rng(5).integers(0, 4, (200, 3)) * 1.0
    order = sort_by_content(x, np.ones(200), ("c", "a", "b"))
    assert (x[order] == x[np.lexsort((x[:, 0], x[:, 2], x[:, 1]))]).all()
