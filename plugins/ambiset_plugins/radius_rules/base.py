"""What the built-in radius rules share."""

from typing import Any

from ambiset import Context, Metric, StochasticProblem, TransportBall, WeightedSample
from ambiset_plugins.statistics.inference.sampling import SamplingScheme


def get_transport_metric(problem: Any) -> Metric | None:
    """Return the metric of a `StochasticProblem` over a `TransportBall`, and otherwise None."""
    if isinstance(problem, StochasticProblem) and isinstance(problem.ambiguity, TransportBall):
        return problem.sample_metric
    return None


def list_transport_objections(problem: Any) -> list[str]:
    if not isinstance(problem, StochasticProblem):
        return ["chooses a radius only for a task that optimises; give a number"]
    if get_transport_metric(problem) is None:
        return ["chooses only a Wasserstein radius; use `cross_validation` or a number"]
    return []


def get_sampling_scheme(sample: WeightedSample | Any, context: Context) -> SamplingScheme:
    """Return the scheme of a problem's rows. A subset of the run's rows has no clusters."""
    scheme = SamplingScheme.from_sample(context.sample)
    clusters = scheme.clusters if len(scheme.mass) == len(sample.mass) else None
    return SamplingScheme(sample.mass, sample.counts, clusters, scheme.is_timed)


def mark_seed_dependent(context: Context) -> None:
    """Record that the radius depends on the seed, so that the result is not `exact`."""
    context.guarantees.add("estimate")
