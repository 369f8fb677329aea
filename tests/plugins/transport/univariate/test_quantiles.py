"""The cost from a point to distributions of `scipy.stats` with slow or inaccurate quantiles."""

import time

import numpy as np
import pytest
from scipy import stats

import ambiset


def run_distance(x, name, shapes, **spec):
    spec = {"task": "distance", "reference": {"distribution": name, **shapes}, **spec}
    return ambiset.run(spec, data={"v": x})


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mielke", {"k": 10.4, "s": 4.6}),
        ("exponnorm", {"K": 1.5}),
        ("jf_skew_t", {"a": 8, "b": 4}),
        ("t", {"df": 2.1}),
        ("fisk", {"c": 2.3}),
        ("lognorm", {"s": 3}),
        ("gamma", {"a": 0.05}),
        ("beta", {"a": 0.1, "b": 0.1}),
        ("pearson3", {"skew": -2}),
        ("gumbel_l", {}),
        ("dweibull", {"c": 2.07}),
        ("triang", {"c": 0.16}),
    ],
    ids=str,
)
def test_the_cost_from_one_point_is_the_second_moment(name, shapes):
    mean, variance = getattr(stats, name)(**shapes).stats()
    cost = run_distance([0.5], name, shapes).values["cost"]
    assert cost == pytest.approx(variance + (mean - 0.5) ** 2, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("skewcauchy", {"a": 0}), ("foldcauchy", {"c": 4}), ("fisk", {"c": 2}), ("landau", {})],
    ids=str,
)
def test_an_infinite_variance_is_refused(name, shapes):
    with pytest.raises(ambiset.SpecError, match=f"tails of '{name}' are too heavy"):
        run_distance([0.0, 1.0], name, shapes)


def test_a_slow_quantile_function_is_not_called_for_each_row(monkeypatch):
    x = stats.exponnorm(1.5).rvs(5000, random_state=0)
    sizes, ppf = [], stats.rv_continuous.ppf

    def record_size(self, levels, *args, **options):
        sizes.append(np.size(levels))
        return ppf(self, levels, *args, **options)

    monkeypatch.setattr(stats.rv_continuous, "ppf", record_size)
    trimming = {"type": "trimming", "level": 0.01}
    result = run_distance(np.r_[x, 1e3], "exponnorm", {"K": 1.5}, ambiguity=trimming)
    assert 5001 in result.values["trimmed_rows"]
    assert sum(sizes) < 1000


def test_the_time_limit_interrupts_the_tabulation():
    start_time = time.process_time()
    with pytest.raises(ambiset.TimeLimitError):
        run_distance(
            [0.0], "geninvgauss", {"p": 2.3, "b": 1.5}, solver={"type": "auto", "time_limit": 0.2}
        )
    assert time.process_time() - start_time < 2.2
