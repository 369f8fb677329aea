"""The share of two samples that differs, and the columns and rows in which it does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ambiset import (
    Answer,
    Context,
    DataError,
    Distribution,
    Metric,
    Needs,
    Sample,
    Source,
    Spec,
    SpecError,
    format_names,
)
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.tasks.contamination.base import (
    ContaminationTest,
    format_percent,
    get_stated_level,
    make_observations,
    require_clusters,
)
from ambiset_plugins.tasks.contamination.distances import (
    DistanceCurve,
    draw_subset,
    encode_indicators,
    make_curve_tables,
)
from ambiset_plugins.tasks.contamination.marginals import Marginal
from ambiset_plugins.tasks.contamination.report import Report
from ambiset_plugins.tasks.similarity_test.identifiers import mask_identifiers

_MAX_PERMUTED_COUNT = 5e8
"""NumPy's hypergeometric draws take fewer than 1e9 observations."""


@dataclass(frozen=True)
class _Comparison:
    samples: list[Sample]
    """The data and the reference, with identifiers masked."""
    observations: list[Observations]
    subsets: list[Sample]
    """The rows that are transported, with indicator columns."""
    metric: Metric
    drops_rows: bool


class SimilarityTest(ContaminationTest):
    """Find the share of rows in which two samples differ, and the columns: a check for drift."""

    name = "similarity_test"

    def complete(self, spec: Spec) -> Spec:
        if isinstance(spec.reference, Distribution):
            raise SpecError(
                "expected a second table",
                "reference",
                hint="to compare with a distribution, use the task 'validate_model'",
            )
        return super().complete(spec)

    def needs(self, spec: Spec) -> Needs:
        return Needs(uses_codes=True)

    def pose(self, context: Context) -> TransportProblem:
        comparison = self._prepare_comparison(context)
        (data, reference), metric = comparison.subsets, comparison.metric
        x, y = metric.embed(data.x), metric.embed(reference.x)
        return TransportProblem(x, data.mass, y, reference.mass, metric.cost)

    def answer(self, problem: TransportProblem, context: Context) -> Answer:
        from ambiset_plugins.statistics.contamination.complete_rows import compare_complete_rows
        from ambiset_plugins.statistics.contamination.two_sample import compare_samples

        comparison, samples = self._prepare_comparison(context), _get_samples(context)
        tested, encoding = comparison.samples, comparison.samples[0].encoding
        result = (compare_complete_rows if comparison.drops_rows else compare_samples)(
            comparison.observations,
            [name in encoding.levels for name in encoding.columns],
            self.make_settings(context.spec),
            context.rng("splits and permutations"),
        )
        marginals = [
            Marginal.from_samples(tested if name in encoding.levels else samples, j, "reference")
            for j, name in enumerate(encoding.columns)
        ]
        claim, level = get_stated_level(context.spec), result.overall.level
        report = Report(
            result, samples, comparison.observations, marginals, claim, self.significance
        )
        headline = "No drift was found, and no row is set aside."
        if level:
            headline = (
                f"Drift{report.describe_subject()}: an estimated {format_percent(level)} of each "
                "sample must be set aside for the rest to agree."
            )
        curve = DistanceCurve(problem, True, max(problem.shape), context)
        values = _compute_distances(curve, level, comparison)
        for prefix, sample in zip(("", "reference_"), samples, strict=True):
            used = len(_select_used_rows(sample, comparison.drops_rows))
            dropped = sample.rows_dropped + len(sample.x) - used
            values |= {f"{prefix}rows_used": used, f"{prefix}rows_dropped": dropped}
        tables = make_curve_tables(curve, max(level, claim or 0))
        own = Answer(headline, values, curve.solve(level), tables=tables, guarantee="estimate")
        return report.make_answer(own)

    def _prepare_comparison(self, context: Context) -> _Comparison:
        spec, samples = context.spec, _get_samples(context)
        assert isinstance(spec.reference, Source) and spec.cost
        if lost := samples[1].extra_columns:
            raise DataError(
                f"lacks {format_names(lost)}, which the reference has",
                location=samples[0].origin,
                hint="restore the column, or list it under `exclude`",
            )
        named = {name.casefold() for name in (*(spec.data.features or ()), *spec.data.categorical)}
        features = samples[0].features
        samples, kinds = mask_identifiers(samples, [n for n in features if n.casefold() in named])
        for name, kind in kinds.items():
            context.note(
                f"'{name}' holds {kind}, so only its missing cells"
                f"{' and frequent values' if kind == 'identifiers' else ''} are compared. To "
                "compare all its values, list it in data.features."
            )
        observations = list(map(make_observations, samples))
        side = int(observations[1].clusters is not None)
        if not side and observations[0].clusters is not None and observations[0].cluster_count == 1:
            raise SpecError(
                "the data is a single cluster, and the reference has none",
                "reference.cluster",
                hint="name the same column as data.cluster",
            )
        require_clusters(samples[side], observations[side])
        drops_rows = "drop" in (spec.data.missing, spec.reference.missing)
        rng, subsets = context.rng("transported rows"), []
        for sample, own in zip(samples, observations, strict=True):
            if len(rows := _select_used_rows(sample, drops_rows)) < len(sample.x):
                sample = sample.take(rows)
                own = make_observations(sample)
            subsets.append(draw_subset(sample, own, self.max_rows, rng))
        data, reference = subsets = encode_indicators(subsets)
        # A column that is constant in the reference has no scale there, and takes the data's moves.
        x, is_constant = reference.x.copy(), np.ptp(reference.x, axis=0) == 0
        x[::2, is_constant] = data.x[np.arange(0, len(x), 2) * len(data.x) // len(x)][
            :, is_constant
        ]
        metric = spec.cost.metric(replace(reference, x=x), "robust")
        return _Comparison(samples, observations, subsets, metric, drops_rows)


def _get_samples(context: Context) -> list[Sample]:
    assert isinstance(context.reference, Sample)
    return [context.sample, context.reference]


def _select_used_rows(sample: Sample, drops_rows: bool) -> Any:
    """Return the indices of the complete rows, if rows are dropped and any would be left."""
    complete = np.flatnonzero(~np.isnan(sample.x).any(axis=1)) if drops_rows else ()
    return complete if len(complete) else range(len(sample.x))


def _compute_distances(
    curve: DistanceCurve, level: float, comparison: _Comparison
) -> dict[str, Any]:
    from ambiset_plugins.statistics.cost_shares import compute_cost_shares

    problem, subsets, metric = curve.problem, comparison.subsets, comparison.metric
    shares = compute_cost_shares(problem, curve.solve(0.0).point, metric)
    points, mass = np.vstack([problem.x, problem.y]), np.r_[problem.mass, problem.reference_mass]
    counts = np.concatenate([np.ones(len(s.x)) if s.counts is None else s.counts for s in subsets])
    kept = np.concatenate(problem.kept(curve.solve(level).point)) / mass
    kept = np.ceil(counts * kept / kept.max() * min(1, _MAX_PERMUTED_COUNT / counts.sum()) - 1e-6)
    kept, rng = kept.astype(np.int64), curve.context.rng("clean distances")

    def draw_clean() -> TransportProblem:
        first = rng.multivariate_hypergeometric(kept, kept[: len(problem.x)].sum())
        p, q = (part / part.sum() for part in (first, kept - first))
        return TransportProblem(points[p > 0], p[p > 0], points[q > 0], q[q > 0], problem.cost)

    return curve.compute_values(level, draw_clean) | {
        "cost_shares": dict(zip(subsets[0].features, shares, strict=True)),
        "scales": metric.named_scales(subsets[1]),
    }
